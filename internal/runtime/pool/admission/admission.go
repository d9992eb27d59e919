// Package admission decides whether a node takes a request for a Worker, and
// how many instances the Worker gets there.
package admission

import "time"

// Offer is how firmly a request is put to a node.
type Offer uint8

const (
	// Ask is for a home: it starts the Worker if need be, and refuses when saturated.
	Ask Offer = iota
	// Spill is for a further copy: a node that lacks one starts it in the
	// background, and refuses meanwhile.
	Spill
	// Insist is the last resort: the node queues the request, up to a bound.
	Insist
)

// Verdict is a node's answer, given before any Worker code runs.
type Verdict uint8

const (
	// Accept means that the node runs the request.
	Accept Verdict = iota
	// Busy means that the node has the Worker, but too long a queue or no free core.
	Busy
	// Starting means that the node is starting the Worker. Metrics call it "cold".
	Starting
	// Full means that the node lacks the Worker and will not start it: it has no memory or no free
	// core, it cannot read the code, or its catalog is behind.
	Full
	// Gone means that the node cannot be reached, or is stopping.
	Gone
	// Moved means that the host which the call waited for is leaving. The call is placed anew.
	Moved
)

func (v Verdict) String() string {
	return [...]string{"accept", "busy", "cold", "full", "gone", "moved"}[v]
}

// Bounds on what waits.
const (
	// MaxDelay is the queueing delay past which even an insistent request is refused.
	MaxDelay = time.Second
	// Patience takes its place for a call to a host, and for a WebSocket's handshake. A Worker may make hundreds of
	// such calls at once, and all its visitors reconnect after a deploy. They expect to be slowed down, and not to fail.
	Patience = 20 * time.Second
	// MaxInFlight is the most requests and WebSockets of one Worker version on a node.
	MaxInFlight = 16_384
	// shortQueue is how many may wait for an instance whatever its delay, since
	// a single slow request is not an overload.
	shortQueue = 4
)

// Load is what a node knows of itself and of one Worker version.
type Load struct {
	Cores int
	// NodeSaturated is set when the node has as many saturated instances as cores.
	NodeSaturated bool
	// NoRoom is set when not even evictions would make room for an instance.
	NoRoom bool

	Ready, Starting, Saturated int // instances
	InFlight                   int // requests
	Unanswered                 int // requests whose response has not begun
	// Delay is the shortest queueing delay among the ready instances.
	Delay time.Duration

	// Patient is set if the request may wait for Patience.
	Patient bool
	// OneObject is set if the calls to these hosts are all for one object, which no further host could help with.
	OneObject bool
}

// Decide gives the verdict, and whether to start an instance.
func Decide(offer Offer, l Load) (verdict Verdict, start bool) {
	if l.InFlight >= MaxInFlight {
		return Busy, false
	}
	if l.Ready == 0 {
		start = l.Starting == 0
		switch {
		case start && offer != Insist && (l.NodeSaturated || l.NoRoom):
			return Full, false
		case offer == Spill:
			return Starting, start
		}
		return Accept, start
	}
	if l.OneObject {
		return Accept, false
	}
	saturated := l.Saturated == l.Ready
	start = saturated && l.Starting == 0 && l.Ready < l.Cores && !l.NodeSaturated && !l.NoRoom
	switch {
	case saturated && !l.Patient && l.Delay > MaxDelay && l.Unanswered >= shortQueue*l.Ready:
		// Only the Worker's own queue counts, so the one that causes the load is refused first.
		return Busy, start
	case offer == Insist:
		return Accept, start
	case l.NodeSaturated || saturated && !start && l.Starting == 0:
		return Busy, start
	}
	return Accept, start
}

// CalmFor is how long a Worker must go unsaturated before it loses an instance.
const CalmFor = 10 * time.Second

// Surplus reports whether one instance fewer would do. cores is the CPU that
// all of them used while calm.
func Surplus(instances int, calm time.Duration, cores float64) bool {
	return instances > 1 && calm >= CalmFor && cores < 0.6*float64(instances-1)
}
