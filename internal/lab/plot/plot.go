// Package plot writes a table and line charts as one HTML file, which needs no script and no network.
package plot

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Page is a report.
type Page struct {
	Title, Description string
	// Table begins with its heading.
	Table  [][]string
	Charts []Chart
}

// Chart has lines over shared axes. A logarithmic axis leaves out what is not above zero.
type Chart struct {
	Title, XLabel string
	LogX, LogY    bool
	Lines         []Line
}

// Line is a named series.
type Line struct {
	Name   string
	Points []Point
}

// Point is a value.
type Point struct{ X, Y float64 }

//go:embed page.html
var pageHTML string

var pageTemplate = template.Must(template.New("page").Parse(pageHTML))

// Write writes the page.
func (p Page) Write(w io.Writer) error { return pageTemplate.Execute(w, p) }

// The plotting area within the SVG's box of 520 by 280.
const left, right, top, bottom = 60.0, 500.0, 10.0, 236.0

// Drawing is a chart in the SVG's coordinates.
type Drawing struct {
	XTicks, YTicks []Tick
	Paths          []string
}

// Tick is a labelled place on an axis.
type Tick struct {
	At    float64
	Label string
}

// Draw lays the chart out, for the template.
func (c Chart) Draw() Drawing {
	x := axis{log: c.LogX, from: left, to: right}
	y := axis{log: c.LogY, from: bottom, to: top}
	for _, line := range c.Lines {
		for _, p := range line.Points {
			x.cover(p.X)
			y.cover(p.Y)
		}
	}
	d := Drawing{XTicks: x.settle(), YTicks: y.settle()}
	for _, line := range c.Lines {
		var path strings.Builder
		pen := "M"
		for _, p := range line.Points {
			if !x.shows(p.X) || !y.shows(p.Y) {
				pen = "M"
				continue
			}
			// The empty stroke draws a point that stands alone as a dot.
			fmt.Fprintf(&path, "%s%.1f %.1fh0", pen, x.place(p.X), y.place(p.Y))
			pen = "L"
		}
		d.Paths = append(d.Paths, path.String())
	}
	return d
}

type axis struct {
	log       bool
	from, to  float64
	low, high float64 // scaled
	any       bool
}

func (a *axis) shows(value float64) bool {
	return !math.IsNaN(value) && !math.IsInf(value, 0) && (!a.log || value > 0)
}

func (a *axis) scale(value float64) float64 {
	if a.log {
		return math.Log10(value)
	}
	return value
}

func (a *axis) cover(value float64) {
	if !a.shows(value) {
		return
	}
	value = a.scale(value)
	if !a.any && a.log {
		a.low = value
		a.high = value
	}
	a.low = min(a.low, value)
	a.high = max(a.high, value)
	a.any = true
}

// settle widens the axis to round numbers, and returns those.
func (a *axis) settle() (ticks []Tick) {
	step := 1.0
	if span := a.high - a.low; !a.log && span > 0 {
		step = math.Pow(10, math.Floor(math.Log10(span/6)))
		for _, factor := range []float64{2, 2.5, 2} {
			if span/step > 6 {
				step *= factor
			}
		}
	}
	first := math.Floor(a.low / step)
	last := max(math.Ceil(a.high/step), first+1)
	a.low = first * step
	a.high = last * step
	for n := first; n <= last; n++ {
		value := n * step
		if a.log {
			value = math.Pow(10, value)
		}
		label := strconv.FormatFloat(value, 'g', 4, 64)
		if value >= 1000 {
			label = strings.ReplaceAll(humanize.SIWithDigits(value+0.5, 1, ""), " ", "")
		}
		ticks = append(ticks, Tick{math.Round(a.place(value)), label})
	}
	return ticks
}

func (a *axis) place(value float64) float64 {
	return a.from + (a.to-a.from)*(a.scale(value)-a.low)/(a.high-a.low)
}
