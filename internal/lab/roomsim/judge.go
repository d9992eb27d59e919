package roomsim

import (
	"time"

	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// Result is what an observer of all cookies saw.
type Result struct {
	Admitted int
	// MostActive and MostPerMinute are peaks, the second over any 60 seconds.
	MostActive, MostPerMinute int
	// LeastFill is the lowest share of the slots in use, leaving out slots that have been
	// free for less than a refresh interval, or for which nobody or no rate was there.
	LeastFill float64
	// Overtaken counts turns refused to someone after a visitor got in who came over a minute later.
	Overtaken int
	// FarCalls counts calls for a ticket to another data center. Reports are the same for all policies.
	FarCalls int
	Samples  []Sample
}

// Sample is one second.
type Sample struct {
	At                        time.Duration
	Active, Waiting, FarCalls int
}

type judge struct {
	Result
	limits          tickets.Settings
	active, waiting int
	// ending counts sessions by their last step, and entered admissions by theirs.
	ending, entered map[time.Duration]int
	lastMinute      int
	latestAdmitted  time.Duration
	// usable and admissions hold, for each second, the slots that waiting visitors
	// could have had, and the admissions so far.
	usable, admissions []int
}

func newJudge(s tickets.Settings) judge {
	return judge{
		Result:  Result{LeastFill: 1},
		limits:  s,
		ending:  map[time.Duration]int{},
		entered: map[time.Duration]int{},
	}
}

func (j *judge) expire(now time.Duration) {
	j.active = j.active - j.ending[now]
	j.lastMinute = j.lastMinute - j.entered[now-time.Minute]
	delete(j.ending, now)
	delete(j.entered, now-time.Minute)
}

func lastStep(until time.Duration) time.Duration { return (until + step - 1).Truncate(step) }

func (j *judge) observe(now, arrived time.Duration, before, after tickets.Visitor) {
	if before.Due != 0 {
		j.waiting--
	}
	if after.Until == 0 {
		j.waiting++
		if arrived+time.Minute < j.latestAdmitted {
			j.Overtaken++
		}
		return
	}
	j.ending[lastStep(after.Until)]++
	if before.Until > now {
		j.ending[lastStep(before.Until)]--
		return
	}
	j.Admitted = j.Admitted + 1
	j.active = j.active + 1
	j.lastMinute = j.lastMinute + 1
	j.entered[now]++
	j.latestAdmitted = max(j.latestAdmitted, arrived)
	j.MostActive = max(j.MostActive, j.active)
	j.MostPerMinute = max(j.MostPerMinute, j.lastMinute)
}

func (j *judge) sample(now time.Duration) {
	j.Samples = append(j.Samples, Sample{now, j.active, j.waiting, j.FarCalls})
	usable := max(min(j.limits.Total-j.active, j.limits.PerMinute-j.lastMinute, j.waiting), 0)
	j.usable = append(j.usable, usable)
	j.admissions = append(j.admissions, j.Admitted)
	if then := len(j.usable) - 1 - int(tickets.Refresh/time.Second); then >= 0 {
		unfilled := min(j.usable[then]-(j.Admitted-j.admissions[then]), usable)
		j.LeastFill = min(j.LeastFill, 1-float64(unfilled)/float64(j.limits.Total))
	}
}
