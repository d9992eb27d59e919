package disk

import (
	"testing"
	"time"
)

func TestANodeStaysLowForLongerEachTimeItsDiskSoonFillsAgain(t *testing.T) {
	short := Space{Size: 100, Free: 4, MinFree: 5}
	scarce := Space{Size: 100, Free: 9, MinFree: 5}
	plenty := Space{Size: 100, Free: 10, MinFree: 5}
	var w Watch
	now := time.Now()
	for i, step := range []struct {
		after time.Duration
		space Space
		isLow bool
	}{
		{0, Space{MinFree: 5}, false}, {0, scarce, false},
		{0, short, true}, {9 * time.Second, plenty, true}, {time.Minute, scarce, true}, {0, plenty, false},
		{time.Minute, short, true}, {19 * time.Second, plenty, true}, {time.Second, plenty, false},
		{2 * time.Hour, short, true}, {10 * time.Second, plenty, false},
	} {
		now = now.Add(step.after)
		wasLow := w.IsLow()
		if changed := w.Update(now, step.space); w.IsLow() != step.isLow || changed != (wasLow != step.isLow) {
			t.Fatalf("step %d: low is %t, and changed %t", i, w.IsLow(), changed)
		}
	}
}
