package main

import (
	"slices"
	"testing"
	"time"
)

func TestTheNodeTakesTheLastCoreOnlyWhileInstancesAreIdle(t *testing.T) {
	share := coreShare{cores: 4}
	for range idleRounds - 5 {
		share.observe(0)
	}
	var got []int
	for _, used := range []time.Duration{0, 0, 0, time.Millisecond, 0, 0, time.Second, 0} {
		share.observe(used)
		got = append(got, share.forNode())
	}
	if want := []int{3, 3, 3, 3, 4, 4, 3, 3}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestANodeThatIsBehindTakesMoreThreadsForAWhile(t *testing.T) {
	share := coreShare{cores: 2}
	share.observeRunnable(maxRunnable)
	if got := share.forNode(); got != 1 {
		t.Fatalf("a node that keeps up has %d threads", got)
	}
	share.observeRunnable(maxRunnable + 1)
	for range behindRounds {
		if got := share.forNode(); got != 4 {
			t.Fatalf("a node that is behind has %d threads", got)
		}
		share.observeRunnable(0)
	}
	if got := share.forNode(); got != 1 {
		t.Fatalf("a node that has caught up has %d threads", got)
	}
}
