// Package protocol is how a node holds its lease, and how another node takes it away. It is told
// the time and the store's answers, and does no I/O.
//
// A lease is one record in the store, which its Holder rewrites about once a second, each time on
// the condition that nobody else has. An Observer that has seen the record unchanged for Length
// may revoke it, on the same condition. So:
//
//   - A holder counts ValidFor from the moment at which it sent a write that was then acknowledged.
//   - An observer counts Length from the moment at which it first read that write, which is later.
//
// ValidFor is the shorter, so the holder has stopped before its lease can be revoked. No two
// clocks are compared: they need only run at about the same rate.
package protocol

import "time"

// Timing is the protocol's durations. Every node of a cluster must have the same.
type Timing struct {
	// Length is how long a record must stay unchanged before it may be revoked.
	Length time.Duration
	// ValidFor is how long a holder trusts a write. What it lacks of Length allows for clocks that drift.
	ValidFor time.Duration
	// RenewAfter is the pause after a write. Some servers take only one write a second to a key.
	RenewAfter time.Duration
	// RetryAfter is the pause after a failure, and between an observer's reads.
	RetryAfter time.Duration
	// GiveUpAfter is how long a holder goes on trying once its lease is no longer valid.
	GiveUpAfter time.Duration
}

// Default allows one clock to run a tenth slower than another.
var Default = Timing{
	Length:      2500 * time.Millisecond,
	ValidFor:    2250 * time.Millisecond,
	RenewAfter:  time.Second,
	RetryAfter:  200 * time.Millisecond,
	GiveUpAfter: 10 * time.Second,
}

// Record is what the store holds. A lease whose record is absent has ended, so a holder must tell
// nobody of its lease until that has first been valid.
type Record struct {
	// Serial makes each write differ from all the others, so that no tag comes back.
	Serial  uint64 `json:"serial"`
	Revoked bool   `json:"revoked,omitempty"`
}

// Request is what to ask of the store next. Only one is under way at a time.
type Request struct {
	// Write is nil for a read.
	Write *Record
	// IfTag is the write's condition. If it is empty, the record must be absent.
	IfTag string
}

// Outcome is how a request ended.
type Outcome uint8

const (
	// Failed covers a condition that did not hold, and no answer. A write may have landed, or may yet.
	Failed Outcome = iota
	// Absent means that a read found no record.
	Absent
	// Done means that a read found a record, or that a write landed.
	Done
)

// Answer is the store's answer to a request.
type Answer struct {
	Outcome Outcome
	// Record is what a read found.
	Record Record
	Tag    string
}
