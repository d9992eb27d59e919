package admission

import (
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
)

var crashPause = backoff.Doubling{First: 500 * time.Millisecond, Max: 30 * time.Second}

const (
	freeCrashes = 2
	// forgiveAfter is how long a Worker must go without a crash for its count to clear.
	forgiveAfter = time.Minute
)

// Backoff spaces the starts of a Worker version that keeps crashing.
type Backoff struct {
	crashes      int
	pause, until time.Duration
}

// Crashed records a failed start, a crash, or a kill for exceeding a limit.
func (b *Backoff) Crashed(now time.Duration) {
	if now-b.until > forgiveAfter {
		*b = Backoff{}
	}
	b.crashes++
	if b.crashes > freeCrashes {
		b.pause = crashPause.After(b.pause)
	}
	b.until = now + b.pause
}

// Wait is how long until the Worker may start again.
func (b *Backoff) Wait(now time.Duration) time.Duration { return max(b.until-now, 0) }
