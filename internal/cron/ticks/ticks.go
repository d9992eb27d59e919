// Package ticks decides which of a Worker's cron ticks are to run. It has no clock and does no I/O.
//
// All that is known of a Worker's ticks is one Record in the store, which is only written on the
// condition that it is unchanged. A node runs a tick after it has written a claim for it there, in
// the name of its lease, and removes the claim when the tick has ended. So each tick is claimed once,
// and a claim whose lease has ended is a tick that was cut off. That one is claimed again.
package ticks

import (
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/cronexpr"
)

const (
	// CatchUp is how late a trigger may be and still get every tick. Beyond that it has had downtime,
	// and gets only the first that it missed.
	CatchUp = 5 * time.Minute
	// RunLimit is how long a tick may run, as at Cloudflare.
	RunLimit = 15 * time.Minute
	// MaxOpen bounds the claims of one trigger. One that ticks each minute and runs to its limit stays below.
	MaxOpen = 20
)

// Tick is one time at which a trigger is due.
type Tick struct {
	Cron string `json:"cron"`
	// Scheduled is in Unix milliseconds.
	Scheduled int64 `json:"scheduledTime"`
}

// Time is when the tick is due.
func (t Tick) Time() time.Time { return time.UnixMilli(t.Scheduled).UTC() }

// Claim is a tick that a node is running, or is trying to.
type Claim struct {
	Tick
	Node  string `json:"node"`
	Lease string `json:"lease"`
}

// Ending is how a tick has ended.
type Ending struct {
	Tick
	// Began is when its last try did.
	Began time.Time `json:"began"`
	// Outcome is in the words of traces, such as "ok" or "exception".
	Outcome string `json:"outcome"`
}

// Trigger is what a record has of one.
type Trigger struct {
	// Through is the time up to which its ticks have been claimed, or passed over after downtime.
	Through time.Time `json:"through"`
	// Last is the latest of its ticks that have ended.
	Last Ending `json:"last,omitzero"`
}

// Record is a Worker's.
type Record struct {
	// Triggers are by their expressions.
	Triggers map[string]Trigger `json:"triggers,omitempty"`
	Claims   []Claim            `json:"claims,omitempty"`
}

// End removes a tick's claim, whoever has that now.
func (r *Record) End(ending Ending) {
	r.Claims = slices.DeleteFunc(r.Claims, func(c Claim) bool { return c.Tick == ending.Tick })
	if trigger, found := r.Triggers[ending.Cron]; found && ending.Scheduled >= trigger.Last.Scheduled {
		trigger.Last = ending
		r.Triggers[ending.Cron] = trigger
	}
}

// Take returns the ticks that are due, and those whose claims are abandoned. The record then counts
// them as claimed: add a claim for each, or discard it.
func (r *Record) Take(now time.Time, schedules []catalog.Schedule, isAbandoned func(Claim) bool) (taken []Tick) {
	isScheduled := map[string]bool{}
	for _, schedule := range schedules {
		isScheduled[schedule.Cron] = true
		taken = append(taken, r.takeDue(now, schedule)...)
	}
	maps.DeleteFunc(r.Triggers, func(cron string, _ Trigger) bool { return !isScheduled[cron] })
	r.Claims = slices.DeleteFunc(r.Claims, func(c Claim) bool {
		abandoned := isAbandoned(c)
		if abandoned && isScheduled[c.Cron] {
			taken = append(taken, c.Tick)
		}
		return abandoned
	})
	return taken
}

func (r *Record) takeDue(now time.Time, schedule catalog.Schedule) (due []Tick) {
	for room := r.roomFor(schedule); len(due) < room; {
		next := r.Next(schedule)
		if next.IsZero() || next.After(now) {
			break
		}
		due = append(due, Tick{Cron: schedule.Cron, Scheduled: next.UnixMilli()})
		trigger := r.Triggers[schedule.Cron]
		trigger.Through = next
		if now.Sub(next) > CatchUp {
			trigger.Through = now.UTC()
		}
		if r.Triggers == nil {
			r.Triggers = map[string]Trigger{}
		}
		r.Triggers[schedule.Cron] = trigger
	}
	return due
}

// roomFor is how many more claims a trigger may have.
func (r *Record) roomFor(schedule catalog.Schedule) int {
	room := MaxOpen
	for _, claim := range r.Claims {
		if claim.Cron == schedule.Cron {
			room--
		}
	}
	return room
}

// Next returns a trigger's first tick that has not been claimed. That may be in the past.
func (r *Record) Next(schedule catalog.Schedule) time.Time {
	// The catalog has checked the expression.
	expression, err := cronexpr.Parse(schedule.Cron)
	if err != nil {
		return time.Time{}
	}
	after := r.Triggers[schedule.Cron].Through
	if schedule.Since.After(after) {
		after = schedule.Since
	}
	return expression.Next(after)
}

// NextToTake returns when Take will next find a tick due, or the zero time if it will not before a claim ends.
func (r *Record) NextToTake(schedules []catalog.Schedule) (first time.Time) {
	for _, schedule := range schedules {
		next := r.Next(schedule)
		if r.roomFor(schedule) > 0 && !next.IsZero() && (first.IsZero() || next.Before(first)) {
			first = next
		}
	}
	return first
}
