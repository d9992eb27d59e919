package ticks

import (
	"fmt"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

var noon = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)

func minute(n float64) time.Time { return noon.Add(time.Duration(n * float64(time.Minute))) }

func never(Claim) bool { return false }

// take claims what is owed, and gives the ticks as minutes after noon.
func take(r *Record, now float64, isAbandoned func(Claim) bool, schedules ...catalog.Schedule) string {
	minutes := []float64{}
	for _, tick := range r.Take(minute(now), schedules, isAbandoned) {
		r.Claims = append(r.Claims, Claim{Tick: tick, Lease: fmt.Sprint("taken at ", now)})
		minutes = append(minutes, tick.Time().Sub(noon).Minutes())
	}
	return fmt.Sprint(minutes)
}

func expect(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

var eachMinute = catalog.Schedule{Cron: "* * * * *", Since: minute(0.5)}

func TestEachTickIsTakenOnce(t *testing.T) {
	var r Record
	expect(t, "before the first", take(&r, 0.9, never, eachMinute), "[]")
	expect(t, "on time", take(&r, 1, never, eachMinute), "[1]")
	expect(t, "again", take(&r, 1.5, never, eachMinute), "[]")
	expect(t, "by a clock that is behind", take(&r, 0.9, never, eachMinute), "[]")
	expect(t, "a little late", take(&r, 4.5, never, eachMinute), "[2 3 4]")
	expect(t, "after downtime", take(&r, 60.5, never, eachMinute), "[5]")
	expect(t, "the next", r.NextToTake([]catalog.Schedule{eachMinute}), minute(61))
}

func TestATriggerThatIsAddedAgainOwesNothingFromBetween(t *testing.T) {
	var r Record
	take(&r, 1, never, eachMinute)
	expect(t, "ticks", take(&r, 4, never, catalog.Schedule{Cron: eachMinute.Cron, Since: minute(3.5)}), "[4]")
}

func TestAnAbandonedTickIsTakenAgainUnlessItsTriggerHasGone(t *testing.T) {
	var r Record
	yearly := catalog.Schedule{Cron: "1 12 1 1 *", Since: noon}
	expect(t, "both", take(&r, 1, never, eachMinute, yearly), "[1 1]")
	take(&r, 2, never, eachMinute, yearly)
	isFirst := func(c Claim) bool { return c.Lease == "taken at 1" }
	expect(t, "taken again", take(&r, 2.5, isFirst, yearly), "[1]")
	expect(t, "claims", len(r.Claims), 2)
	expect(t, "triggers", len(r.Triggers), 1)
}

func TestATriggerWithTooManyClaimsWaitsForAnEnd(t *testing.T) {
	var r Record
	for now := range MaxOpen + 2 {
		take(&r, float64(now+1), never, eachMinute)
	}
	expect(t, "claims", len(r.Claims), MaxOpen)
	expect(t, "nothing is to be taken", r.NextToTake([]catalog.Schedule{eachMinute}).IsZero(), true)
	first := r.Claims[0].Tick
	second := r.Claims[1].Tick
	r.End(Ending{Tick: second, Outcome: "ok"})
	r.End(Ending{Tick: first, Outcome: "exception"})
	expect(t, "the last is the later one", r.Triggers[eachMinute.Cron].Last.Outcome, "ok")
	expect(t, "those that waited", take(&r, MaxOpen+3, never, eachMinute), "[21 22]")
}
