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
	q.Delay = delay
	q.last = now
}

// Saturated reports whether the queue is a standing one.
func (q *Queue) Saturated() bool { return q.Delay > Target && q.last-q.since >= Interval }

// Window is how many requests an instance is given before it has shown that its
// event loop got to them. workerd runs all that it has read before it answers
// any, and nothing can be taken back from it. So the rest wait in the node,
// where they can still be refused, or go to another instance.
type Window int

const (
	firstWindow Window = 4
	minWindow   Window = 2
	maxWindow   Window = 128
)

// Size is the number of requests.
func (w Window) Size() int { return int(w + firstWindow) }

// Adjust fits the window to how long one turn of the event loop took. full
// says that the window held requests back.
func (w *Window) Adjust(took time.Duration, full bool) {
	switch size := *w + firstWindow; {
	case took > 2*Target:
		*w = max(size/2, minWindow) - firstWindow
	case took < Target && full:
		*w = min(2*size, maxWindow) - firstWindow
	}
}

// GivesUp reports whether a request that has waited in the node, with so many ahead of it, is refused.
func GivesUp(waited time.Duration, ahead int) bool { return waited > MaxDelay && ahead >= shortQueue }
