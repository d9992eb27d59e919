package admission

import "time"

// An instance is saturated once its queueing delay has stayed above Target for
// Interval. As in CoDel, that tells a standing queue from a burst, whatever
// the Worker's requests cost.
const (
	Target   = 20 * time.Millisecond
	Interval = 100 * time.Millisecond
)

// Queue follows one instance's queueing delay.
type Queue struct {
	// Delay is the last that was observed.
	Delay time.Duration
	since time.Duration // when the delay rose above Target
	last  time.Duration
}

// Observe records how long something that just got its turn had waited.
func (q *Queue) Observe(now, delay time.Duration) {
	if q.Delay <= Target {
		q.since = now - delay
	}
	q.Delay, q.last = delay, now
}

// Saturated reports whether the queue is a standing one.
func (q *Queue) Saturated() bool { return q.Delay > Target && q.last-q.since >= Interval }
