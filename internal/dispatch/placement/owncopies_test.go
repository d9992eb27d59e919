package placement

import (
	"testing"
	"time"
)

const copyMemory = 10 << 20

// serve sends a Worker's requests at a steady rate for some minutes, and returns the time after that.
func serve(o *OwnCopies[int], now time.Duration, worker int, perSecond float64) time.Duration {
	for end := now + 3*time.Minute; now < end; now += time.Duration(float64(time.Second) / perSecond) {
		o.Served(now, worker, 1, copyMemory)
	}
	return now
}

func TestACopyComesWithTrafficAndGoesWithIt(t *testing.T) {
	o := NewOwnCopies[int](1 << 30)
	var now time.Duration
	for _, step := range []struct {
		perSecond float64
		kept      bool
	}{{1, false}, {5, true}, {1, true}, {0.2, false}, {5, true}} {
		now = serve(o, now, 0, step.perSecond)
		if o.Keeps(0) != step.kept {
			t.Fatalf("at %v requests a second, it is kept: %t", step.perSecond, o.Keeps(0))
		}
	}
	o.Sweep(now + rateWindow)
	if o.Keeps(0) || o.used != 0 {
		t.Errorf("with no traffic, copies still count for %d bytes", o.used)
	}
}

func TestCopiesTakeAQuarterOfTheMemoryAtMost(t *testing.T) {
	o := NewOwnCopies[int](4 * 3 * copyMemory)
	kept := 0
	for worker := range 10 {
		serve(o, 0, worker, 100)
		if o.Keeps(worker) {
			kept++
		}
	}
	if kept != 3 {
		t.Errorf("%d copies are kept", kept)
	}
}
