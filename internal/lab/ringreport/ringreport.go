// Package ringreport measures rings, for `hearth ring`.
package ringreport

import (
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/hearth-workers/hearth/internal/lab/plot"
	"github.com/hearth-workers/hearth/ring"
)

// Report is ring.Stats, with names for JSON.
type Report struct {
	Scheme         ring.Scheme        `json:"scheme"`
	Bytes          int                `json:"bytes"`
	Points         int                `json:"points"`
	Collisions     int                `json:"collisions"`
	PredictedError float64            `json:"predicted_error"`
	Error          float64            `json:"error"`
	Peak           float64            `json:"peak"`
	Shares         map[string]float64 `json:"shares"`
}

// Measure reports on a ring.
func Measure(scheme ring.Scheme, r *ring.Ring) Report {
	s := r.Stats()
	return Report{scheme, s.Bytes, s.Points, s.Collisions, s.PredictedError, s.Error, s.Peak, s.Shares}
}

// Percent writes a share.
func Percent(share float64) string { return strconv.FormatFloat(100*share, 'f', 3, 64) + "%" }

// Table has a row for each figure.
func (r Report) Table() [][]string {
	return [][]string{
		{"scheme", string(r.Scheme)},
		{"servers", humanize.Comma(int64(len(r.Shares)))},
		{"points", humanize.Comma(int64(r.Points))},
		{"memory", humanize.Bytes(uint64(r.Bytes))},
		{"predicted error", Percent(r.PredictedError)},
		{"exact error", Percent(r.Error)},
		{"busiest server", fmt.Sprintf("%.4f of its fair share", r.Peak)},
		{"32-bit collisions",
			fmt.Sprintf("%s (%s of points)", humanize.Comma(int64(r.Collisions)),
				Percent(float64(r.Collisions)/float64(max(r.Points, 1))))},
	}
}

// PointsPerWeight gives the average server so many points.
func PointsPerWeight(servers []ring.Server, each int) float64 {
	weight := 0.0
	for _, s := range servers {
		weight += float64(s.Weight)
	}
	return float64(each) * float64(len(servers)) / weight
}

// plottedPoints bounds the rings that are built only for the plot.
const plottedPoints = 32 << 20

// Page plots the error of a ketama ring of these servers against its points.
func (r Report) Page(servers []ring.Server, progress func(float64)) (plot.Page, error) {
	predicted := plot.Line{Name: "predicted"}
	exact := plot.Line{Name: "exact"}
	mark := func(r Report) {
		each := float64(r.Points) / float64(len(servers))
		predicted.Points = append(predicted.Points, plot.Point{X: each, Y: 100 * r.PredictedError})
		exact.Points = append(exact.Points, plot.Point{X: each, Y: 100 * r.Error})
	}
	last := min(100_000, plottedPoints/len(servers))
	for _, each := range []int{1, 3, 10, 30, 160, 500, 1000, 3000, 10_000, 30_000, 100_000} {
		if each > last {
			break
		}
		built, err := ring.New(ring.Ketama, servers, ring.WithPoints(PointsPerWeight(servers, each)))
		if err != nil {
			return plot.Page{}, err
		}
		mark(Measure(ring.Ketama, built))
		progress(float64(each) / float64(last))
	}
	if r.Points > last*len(servers) {
		mark(r)
	}
	return plot.Page{
		Title: "Hearth: ring report", Table: r.Table(),
		Description: "Error is how far servers' shares are from their fair ones, as a root mean square. Rendezvous has no points and no such error.",
		Charts: []plot.Chart{{
			Title:  "Error of a ketama ring (%)",
			XLabel: "points for each server",
			LogX:   true,
			LogY:   true,
			Lines:  []plot.Line{predicted, exact},
		}},
	}, nil
}

// Diff is what a change moves.
type Diff struct {
	Keys  int     `json:"sampled_keys"`
	Moved float64 `json:"moved"`
	// Least is the share that must move for the servers' shares to change as they do.
	Least float64 `json:"least"`
}

// Compare samples keys, since two schemes share no circle to measure on.
func Compare(before, after *ring.Ring) Diff {
	d := Diff{Keys: 1_000_000}
	moved := 0
	for i := range d.Keys {
		key := "/" + strconv.FormatUint(uint64(i)*0x9e3779b97f4a7c15, 36)
		from, _ := before.Pick(key)
		if to, _ := after.Pick(key); to != from {
			moved++
		}
	}
	d.Moved = float64(moved) / float64(d.Keys)
	next := after.Stats().Shares
	for name, share := range before.Stats().Shares {
		d.Least += max(share-next[name], 0)
	}
	return d
}
