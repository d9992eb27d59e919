package sim

import (
	"fmt"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/plot"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
)

// Mean averages the runs of one policy.
func Mean(runs []Result) Result {
	mean := Result{Policy: runs[0].Policy, Timeline: make([]traffic.Figures, stretches)}
	share := 1 / float64(len(runs))
	for _, run := range runs {
		mean.Figures = mean.Plus(share, run.Figures)
		for i, stretch := range run.Timeline {
			mean.Timeline[i] = mean.Timeline[i].Plus(share, stretch)
		}
	}
	return mean
}

// Table has a heading, and a row for each policy.
func Table(results []Result) [][]string {
	table := [][]string{append([]string{"policy"}, traffic.Columns...)}
	for _, r := range results {
		table = append(table, append([]string{string(r.Policy)}, r.Cells()...))
	}
	return table
}

// Page plots the results over the time in which figures were taken.
func Page(results []Result, duration time.Duration, description string) plot.Page {
	page := plot.Page{Title: "Hearth: policies compared", Description: description, Table: Table(results)}
	seconds := duration.Seconds() / stretches
	for _, chart := range []struct {
		title string
		log   bool
		value func(traffic.Figures) float64
	}{
		{"Requests that waited for a start or a thaw (%)", true, func(f traffic.Figures) float64 {
			return 100 * (1 - f.WarmRate())
		}},
		{"Wait on starts and thaws (seconds each second)", true, func(f traffic.Figures) float64 { return f.Wait / seconds }},
		{"Latency added in all (seconds each second)", true, func(f traffic.Figures) float64 { return f.Added() / seconds }},
		{"Evictions each second", true, func(f traffic.Figures) float64 { return f.Evictions / seconds }},
		{"Requests forwarded (%)", false, func(f traffic.Figures) float64 { return 100 * f.Forwards / max(f.Requests, 1) }},
	} {
		c := plot.Chart{Title: chart.title, XLabel: "seconds", LogY: chart.log}
		for _, r := range results {
			line := plot.Line{Name: fmt.Sprint(r.Policy)}
			for i, stretch := range r.Timeline {
				line.Points = append(line.Points, plot.Point{X: (float64(i) + 0.5) * seconds, Y: chart.value(stretch)})
			}
			c.Lines = append(c.Lines, line)
		}
		page.Charts = append(page.Charts, c)
	}
	return page
}
