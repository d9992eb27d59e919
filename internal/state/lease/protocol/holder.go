package protocol

import "time"

// Holder takes a new lease, and keeps it. A lease that has ended is never held again.
type Holder struct {
	timing Timing
	serial uint64
	// tag is that of the record as it was last seen. It is empty until there has been one.
	tag string
	// unsure is set after a write has failed, until a read has shown what the store holds.
	unsure bool
	// sent is when the request under way was sent.
	sent            time.Time
	validUntil      time.Time
	revoked, gaveUp bool
}

// NewHolder returns a holder whose lease is not valid yet.
func NewHolder(timing Timing, now time.Time) *Holder { return &Holder{timing: timing, validUntil: now} }

// Next returns the request to send now.
func (h *Holder) Next(now time.Time) Request {
	h.sent = now
	if h.unsure {
		return Request{}
	}
	h.serial++
	return Request{Write: &Record{Serial: h.serial}, IfTag: h.tag}
}

// Answered takes the answer to that request, and returns how long to wait before the next.
func (h *Holder) Answered(now time.Time, answer Answer) (pause time.Duration) {
	wrote := !h.unsure
	switch {
	case answer.Outcome == Failed:
		h.unsure = true
		pause = h.timing.RetryAfter
	case wrote:
		h.tag = answer.Tag
		h.validUntil = h.sent.Add(h.timing.ValidFor)
		pause = h.timing.RenewAfter
	case answer.Outcome == Absent:
		h.unsure = false
		h.revoked = h.tag != ""
	default:
		// Any record but a revoked one is this holder's own. Reading it extends nothing, as observers see no change.
		h.unsure = false
		h.tag = answer.Tag
		h.revoked = answer.Record.Revoked
	}
	h.gaveUp = now.Sub(h.validUntil) > h.timing.GiveUpAfter
	return pause
}

// ValidUntil is the time until which nobody can have revoked the lease.
func (h *Holder) ValidUntil() time.Time { return h.validUntil }

// Ended reports whether the lease was revoked, or could not be renewed for too long. The holder then has no more requests.
func (h *Holder) Ended() bool { return h.revoked || h.gaveUp }

// Revoked reports whether another node has revoked the lease.
func (h *Holder) Revoked() bool { return h.revoked }
