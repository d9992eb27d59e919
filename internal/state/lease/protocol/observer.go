package protocol

import "time"

// Observer follows the lease of a node that may be dead.
type Observer struct {
	timing Timing
	// tag is that of the record as it was last read, and since is when a read first showed it.
	tag   string
	since time.Time
	// confirmed is set if the last request was a read that showed the tag.
	confirmed bool
	revoking  bool
	ended     bool
	revoked   bool
}

// NewObserver returns an observer that has read nothing yet.
func NewObserver(timing Timing) *Observer { return &Observer{timing: timing} }

// Next returns the request to send now. A holder that can be reached is left alone even if its
// record does not change: it is more likely the store that is slow, and then for everyone.
func (o *Observer) Next(now time.Time, reachable bool) Request {
	o.revoking = !reachable && o.confirmed && now.Sub(o.since) >= o.timing.Length
	if o.revoking {
		return Request{Write: &Record{Revoked: true}, IfTag: o.tag}
	}
	return Request{}
}

// Answered takes the answer to that request, and returns how long to wait before the next.
func (o *Observer) Answered(now time.Time, answer Answer) (pause time.Duration) {
	o.confirmed = false
	switch {
	case answer.Outcome == Failed:
		return o.timing.RetryAfter
	case o.revoking, answer.Outcome == Absent, answer.Record.Revoked:
		o.ended = true
		o.revoked = answer.Outcome != Absent
		return 0
	case answer.Tag != o.tag:
		o.tag = answer.Tag
		o.since = now
	}
	o.confirmed = true
	if left := o.timing.Length - now.Sub(o.since); left > 0 {
		return min(left, o.timing.RetryAfter)
	}
	return o.timing.RetryAfter
}

// Ended reports whether the lease is over, so that its holder's objects may run elsewhere.
func (o *Observer) Ended() bool { return o.ended }

// Revoked reports whether it ended because its holder was taken for dead. A holder that gives its lease up is alive.
func (o *Observer) Revoked() bool { return o.revoked }
