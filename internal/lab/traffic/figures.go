package traffic

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// Figures is what a stretch of traffic cost.
type Figures struct {
	Requests float64 `json:"requests"`
	// Waited counts the requests that waited for a start, a thaw or an object's opening, and Wait adds their waits up.
	Waited float64 `json:"waited"`
	Wait   float64 `json:"wait_seconds"`
	// ColdStarts were caused by a request, which waited. EarlyStarts were made in the background.
	ColdStarts  float64 `json:"cold_starts"`
	EarlyStarts float64 `json:"background_starts"`
	Evictions   float64 `json:"evictions"`
	Forwards    float64 `json:"forwards"`
	Refusals    float64 `json:"refusals"`
	// Failed counts the requests that got no answer from their Worker.
	Failed float64 `json:"failed"`
	Thaws  float64 `json:"thaws"`
	// HopWait adds up the time that requests spent between nodes, in seconds.
	HopWait float64 `json:"hop_seconds"`
}

// Plus returns f + scale × g.
func (f Figures) Plus(scale float64, g Figures) Figures {
	return Figures{
		f.Requests + scale*g.Requests, f.Waited + scale*g.Waited, f.Wait + scale*g.Wait,
		f.ColdStarts + scale*g.ColdStarts, f.EarlyStarts + scale*g.EarlyStarts, f.Evictions + scale*g.Evictions,
		f.Forwards + scale*g.Forwards, f.Refusals + scale*g.Refusals, f.Failed + scale*g.Failed,
		f.Thaws + scale*g.Thaws, f.HopWait + scale*g.HopWait,
	}
}

// Added is all the latency that starts, thaws and hops added, in seconds.
func (f Figures) Added() float64 { return f.Wait + f.HopWait }

// WarmRate is the share of requests that waited for no start and no thaw.
func (f Figures) WarmRate() float64 { return 1 - f.Waited/max(f.Requests, 1) }

// Columns names the cells of Cells.
var Columns = []string{"requests", "warm", "cold starts", "background starts", "total wait", "evictions", "forwarded",
	"refusals", "failed", "thaws", "latency added"}

// Cells is a row of a table.
func (f Figures) Cells() []string {
	count := func(n float64) string { return humanize.Comma(int64(math.Round(n))) }
	return []string{
		count(f.Requests), fmt.Sprintf("%.4f%%", 100*f.WarmRate()), count(f.ColdStarts), count(f.EarlyStarts),
		fmt.Sprintf("%.1f s", f.Wait), count(f.Evictions), fmt.Sprintf("%.1f%%", 100*f.Forwards/max(f.Requests, 1)),
		count(f.Refusals), count(f.Failed), count(f.Thaws), fmt.Sprintf("%.1f s", f.Added()),
	}
}
