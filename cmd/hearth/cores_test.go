package main

import (
	"slices"
	"testing"
	"time"
)

func TestTheNodeTakesTheLastCoreOnlyWhileInstancesAreIdle(t *testing.T) {
	share := coreShare{cores: 4}
	var got []int
	for _, used := range []time.Duration{0, 0, 0, time.Millisecond, 0, 0, time.Second, 0} {
		share.observe(used)
		got = append(got, share.forNode())
	}
	if want := []int{3, 3, 3, 3, 4, 4, 3, 3}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
