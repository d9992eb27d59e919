package admission

import "time"

const (
	freeCrashes  = 2
	firstBackoff = 500 * time.Millisecond
	maxBackoff   = 30 * time.Second
	// forgiveAfter is how long a Worker must go without a crash for its count to clear.
	forgiveAfter = time.Minute
)

// Backoff spaces the starts of a Worker version that keeps crashing.
type Backoff struct {
	crashes int
	until   time.Duration
}

// Crashed records a failed start, a crash, or a kill for exceeding a limit.
func (b *Backoff) Crashed(now time.Duration) {
	if now-b.until > forgiveAfter {
		b.crashes = 0
	}
	b.crashes++
	b.until = now
	if b.crashes > freeCrashes {
		b.until += min(firstBackoff<<min(b.crashes-freeCrashes-1, 10), maxBackoff)
	}
}

// Wait is how long until the Worker may start again.
func (b *Backoff) Wait(now time.Duration) time.Duration { return max(b.until-now, 0) }
