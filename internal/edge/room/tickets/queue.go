package tickets

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// The queue is counts, not names, so its memory does not grow with the crowd.

// dueStep is the grain of a cell's time. A visitor who is that much later than their turn is thought gone.
const dueStep = 3 * time.Second

// Cell holds the visitors of one place whose turns fall together.
type Cell struct {
	Minute Minute `json:"minute"`
	Due    Time   `json:"due"`
}

func (v Visitor) cell() Cell { return Cell{v.Minute, v.Due.Truncate(dueStep)} }

// Move changes a cell's count.
type Move struct {
	Cell
	By int `json:"by"`
}

type queue map[Cell]int

func (q queue) move(m Move) {
	q[m.Cell] += m.By
	if q[m.Cell] <= 0 {
		delete(q, m.Cell)
	}
}

func (q queue) moves() (moves []Move) {
	for cell, by := range q {
		if by != 0 {
			moves = append(moves, Move{cell, by})
		}
	}
	return moves
}

// line forgets those who missed their turns, and counts the rest.
func (q queue) line(now Time) (line Line) {
	counts := map[Minute]int{}
	for cell, count := range q {
		if cell.Due+2*dueStep < now {
			delete(q, cell)
		} else {
			counts[cell.Minute] += count
		}
	}
	for minute, count := range counts {
		line = append(line, Place{minute, count})
	}
	slices.SortFunc(line, func(a, b Place) int { return cmp.Compare(a.Minute, b.Minute) })
	return line
}

// latestDue is the latest place in which someone's turn is about to come.
func (q queue) latestDue(now Time) (latest Minute) {
	for cell := range q {
		if cell.Due < now+dueStep {
			latest = max(latest, cell.Minute)
		}
	}
	return latest
}

// Place is how many wait who came in one minute.
type Place struct {
	Minute Minute
	Count  int
}

// Line is the queue, earliest first.
type Line []Place

// Before counts those with earlier places.
func (l Line) Before(minute Minute) (count int) {
	for _, p := range l {
		if p.Minute < minute {
			count += p.Count
		}
	}
	return count
}

// Len counts everyone.
func (l Line) Len() int { return l.Before(anyone) }

// lastReserved is the last place that the free slots cover whole.
func (l Line) lastReserved(free int) (last Minute) {
	for _, p := range l {
		free -= p.Count
		if free < 0 {
			return p.Minute - 1
		}
		last = p.Minute
	}
	if free > 0 {
		return anyone
	}
	return last
}

// pace measures how fast the queue moves. Older minutes count less.
type pace struct{ admitted, minutes float64 }

func (p *pace) observe(admitted int, elapsed Time) {
	keep := math.Exp(-elapsed.Minutes() / 5)
	p.admitted = p.admitted*keep + float64(admitted)
	p.minutes = p.minutes*keep + elapsed.Minutes()
}

func (p pace) perMinute() float64 {
	if p.minutes < 0.5 || p.admitted < 1 {
		return 0
	}
	return p.admitted / p.minutes
}

// Wait estimates the time within which a share of the visitors at a place get
// in. It reports false while the queue has not been seen to move.
func (s *State) Wait(settings Settings, place Minute, share float64) (Time, bool) {
	if s.Pace == 0 || settings.Closed || settings.Method == Reject {
		return 0, false
	}
	before := s.Line.Before(place)
	ahead := float64(before) + share*float64(s.Line.Before(place+1)-before)
	if settings.Method == Random {
		ahead = -math.Log(1-share) * float64(s.Line.Len())
	}
	return Time(min(ahead/min(s.Pace, float64(settings.PerMinute)), 1e6) * float64(time.Minute)), true
}
