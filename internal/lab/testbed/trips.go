package testbed

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
)

// tripTakes is long beside all else that a node does between two requests to the store.
const tripTakes = 250 * time.Millisecond

// CountTrips returns how many round trips for Workers' state something waits for, one after another. It holds
// requests back, and lets them through together at each tick. A busy machine can make the count too high.
func (f *FarS3) CountTrips(do func()) (trips int) {
	var mu sync.Mutex
	released := make(chan struct{})
	isForState := false
	f.Hold(func(r *http.Request) <-chan struct{} {
		mu.Lock()
		defer mu.Unlock()
		isForState = isForState || strings.Contains(r.URL.Path+r.URL.Query().Get("prefix"), layout.Root)
		return released
	})
	done := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for {
			select {
			case <-done:
				f.Hold(nil)
				close(released)
				return
			case <-time.After(tripTakes):
			}
			mu.Lock()
			if isForState {
				trips++
			}
			isForState = false
			close(released)
			released = make(chan struct{})
			mu.Unlock()
		}
	})
	do()
	close(done)
	ticking.Wait()
	f.AwaitHeld()
	return trips
}
