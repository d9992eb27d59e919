package admission

import (
	"fmt"
	"testing"
	"time"
)

const ms = time.Millisecond

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		load Load
		want string // for Ask, Spill and Insist; + starts an instance
	}{
		"cold":                      {Load{}, "accept+ cold+ accept+"},
		"starting":                  {Load{Starting: 1}, "accept cold accept"},
		"cold, no room":             {Load{NoRoom: true}, "full full accept+"},
		"cold, node saturated":      {Load{NodeSaturated: true}, "full full accept+"},
		"waiting on I/O":            {Load{Ready: 1, InFlight: 5000, Unanswered: 5000}, "accept accept accept"},
		"saturated, a core free":    {Load{Ready: 1, Saturated: 1}, "accept+ accept+ accept+"},
		"saturated, growing":        {Load{Ready: 1, Saturated: 1, Starting: 1}, "accept accept accept"},
		"saturated on every core":   {Load{Ready: 2, Saturated: 2}, "busy busy accept"},
		"one slow request":          {Load{Ready: 2, Saturated: 2, Delay: time.Minute, Unanswered: 2}, "busy busy accept"},
		"a long queue":              {Load{Ready: 2, Saturated: 2, Delay: 2 * time.Second, Unanswered: 50}, "busy busy busy"},
		"beside a Worker that hogs": {Load{Ready: 1, NodeSaturated: true}, "busy busy accept"},
		"too many in flight":        {Load{Ready: 1, InFlight: MaxInFlight}, "busy busy busy"},
	} {
		c.load.Cores = 2
		got := ""
		for offer := Ask; offer <= Insist; offer++ {
			verdict, start := Decide(offer, c.load)
			got += fmt.Sprint(" ", verdict, map[bool]string{true: "+"}[start])
		}
		if got[1:] != c.want {
			t.Errorf("%s: got%s, want %s", name, got, c.want)
		}
	}
}

func TestOnlyAStandingQueueSaturates(t *testing.T) {
	var q Queue
	for i, step := range []struct {
		now, delay time.Duration
		want       bool
	}{{100 * ms, 60 * ms, false}, {125 * ms, ms, false}, {200 * ms, 30 * ms, false}, {250 * ms, 30 * ms, false}, {275 * ms, 30 * ms, true}, {300 * ms, 5 * ms, false}} {
		q.Observe(step.now, step.delay)
		if q.Saturated() != step.want {
			t.Errorf("step %d: want %v", i, step.want)
		}
	}
}

func TestBackoffGrowsAndIsForgiven(t *testing.T) {
	var b Backoff
	var waits []time.Duration
	now := time.Duration(0)
	for range 10 {
		b.Crashed(now)
		waits = append(waits, b.Wait(now))
		now += b.Wait(now)
	}
	now += 2 * time.Minute
	b.Crashed(now)
	if got := fmt.Sprint(waits, b.Wait(now)); got != "[0s 0s 500ms 1s 2s 4s 8s 16s 30s 30s] 0s" {
		t.Fatal(got)
	}
}

func TestBucketAllowsItsBurstThenItsRate(t *testing.T) {
	b := Bucket{Every: 100 * ms, Burst: 3}
	taken := 0
	for now := time.Duration(0); now <= time.Second; now += ms {
		if b.Take(now) {
			taken++
		}
	}
	if wait := b.Reserve(time.Second); taken != 13 || wait != 100*ms {
		t.Fatal(taken, wait)
	}
}

func TestWindowFollowsTheEventLoop(t *testing.T) {
	var w Window
	var sizes []int
	for _, took := range []time.Duration{ms, ms, 30 * ms, time.Second, time.Second, time.Second, time.Second} {
		w.Adjust(took, true)
		sizes = append(sizes, w.Size())
	}
	w.Adjust(ms, false)
	if fmt.Sprint(sizes, w.Size()) != "[8 16 16 8 4 2 2] 2" {
		t.Fatal(sizes, w.Size())
	}
}
