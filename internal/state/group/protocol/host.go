package protocol

import (
	"math"
	"time"
)

// Phase is where a host is in its life. It only moves forward.
type Phase uint8

const (
	// Starting means that it is loading its code, or has not yet met the other members.
	Starting Phase = iota
	// Serving means that it takes calls, unless they are held.
	Serving
	// Leaving, Stopping and Left are the phases of its move.
	Leaving
	Stopping
	Left
)

// Never is the deadline of a wait that only an event can end.
const Never = time.Duration(math.MaxInt64)

// Host is the state of one member. It is not safe for concurrent use.
type Host struct {
	timing Timing
	phase  Phase
	// since is when the phase began.
	since        time.Duration
	acknowledged bool
	// calls counts those that it has taken, and not yet answered.
	calls int
	// holds has each member whose objects are on the move, with the time at which calls stop waiting for it.
	holds map[string]time.Duration
}

// NewHost returns a host that is starting.
func NewHost(timing Timing) *Host { return &Host{timing: timing, holds: map[string]time.Duration{}} }

// Phase is where it is now.
func (h *Host) Phase() Phase { return h.phase }

func (h *Host) advance(now time.Duration, next Phase) {
	if next > h.phase {
		h.phase = next
		h.since = now
	}
}

// Joined is the event that it knows the members that were there before it, and which of them are on the move.
func (h *Host) Joined(now time.Duration) { h.advance(now, Serving) }

// Moving is the event that another member is leaving, or that its node is missing.
func (h *Host) Moving(now time.Duration, member string) {
	if _, known := h.holds[member]; !known {
		h.holds[member] = now + h.timing.Hold()
	}
}

// Settled is the event that such a member has left, or is back.
func (h *Host) Settled(member string) { delete(h.holds, member) }

// Admission is what becomes of a call.
type Admission uint8

const (
	// Taken means that the call is sent to the host. Report Answered.
	Taken Admission = iota
	// Held means that it is to be offered again after the next event, or at the deadline.
	Held
	// Refused means that it must find another host.
	Refused
)

// Admit decides about a call. fromGroup is set if one of the group's own objects caused the call, by way of
// a handler. Such a call is not held, as the move may be waiting for that object.
func (h *Host) Admit(now time.Duration, fromGroup bool) (_ Admission, deadline time.Duration) {
	if h.phase > Serving {
		return Refused, Never
	}
	for _, until := range h.holds {
		deadline = max(deadline, until)
	}
	if now < deadline && !fromGroup {
		return Held, deadline
	}
	h.calls++
	return Taken, Never
}

// Answered is the event that a call which was taken is over for the purpose of a move: a fetch has its
// response's headers, an RPC call has returned, or the call has failed.
func (h *Host) Answered() { h.calls-- }

// Drained reports whether a move that began at some time need wait no longer for this host's calls.
func (h *Host) Drained(now, began time.Duration) (drained bool, deadline time.Duration) {
	deadline = began + h.timing.Drain
	return h.calls == 0 || now >= deadline, deadline
}

// Retire begins its move. Tell the other members' nodes, and report Acknowledged.
func (h *Host) Retire(now time.Duration) { h.advance(now, Leaving) }

// Acknowledged is the event that all of those have answered.
func (h *Host) Acknowledged() { h.acknowledged = true }

// Released is the event that it has left the group, or that its process has ended.
func (h *Host) Released(now time.Duration) { h.advance(now, Left) }

// Step is what a move needs next.
type Step uint8

const (
	// Wait means nothing, until the next event or the deadline.
	Wait Step = iota
	// Stop asks workerd to give up its objects.
	Stop
	// Kill ends a process that has not done so in time.
	Kill
	// Done means that the move is over.
	Done
)

// Next returns the next step of a host that has been retired.
func (h *Host) Next(now time.Duration) (_ Step, deadline time.Duration) {
	switch h.phase {
	case Leaving:
		drained, deadline := h.Drained(now, h.since)
		if drained {
			deadline = h.since + h.timing.Acknowledgement()
		}
		if drained && (h.acknowledged || now >= deadline) {
			h.advance(now, Stopping)
			return Stop, Never
		}
		return Wait, deadline
	case Stopping:
		if deadline := h.since + h.timing.Stop; now < deadline {
			return Wait, deadline
		}
		h.advance(now, Left)
		return Kill, Never
	}
	return Done, Never
}
