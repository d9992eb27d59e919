// Package backoff spaces the tries of work that keeps failing.
package backoff

import (
	"context"
	"time"
)

// Doubling is a pause that doubles after each failure, from First up to Max.
type Doubling struct{ First, Max time.Duration }

// Brief is for a server or a peer that should be back in a moment.
var Brief = Doubling{First: 50 * time.Millisecond, Max: time.Second}

// After returns the pause that follows the last. Before the first, that is 0.
func (d Doubling) After(last time.Duration) time.Duration { return min(max(2*last, d.First), d.Max) }

// Retry calls try until that reports true, and at least once. It reports false if ctx ended first.
func (d Doubling) Retry(ctx context.Context, try func() (done bool)) bool {
	for pause := d.First; !try(); pause = d.After(pause) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
	return true
}
