// Package protocol decides when a host takes calls, stops and sleeps. It does no I/O and is told the
// time, as a duration since any fixed moment, so package group and a simulation run the same code.
//
// A host passes a call on if the object runs in another. workerd may fail a call that is passed to a
// host which is stopping, with the same error as for a call that has run. So a host stops only
// once no call is on its way to it:
//
//	Leaving   It takes no more calls, and tells the other members' nodes. Their hosts hold new calls,
//	          and acknowledge when those that they had taken are answered.
//	Stopping  workerd lets the objects finish their work, releases them, and leaves the group.
//	Left      The others hear of that, and let the held calls in once their workerd knows it too.
//
// A phase ends when it is acknowledged. Its time limit is for when no acknowledgement comes.
// No write depends on any of this: it only keeps calls from failing.
package protocol

import (
	"time"
)

// Timing has the time limits of a move, and of a host's sleep. Limits that must outlast others are worked out from them.
type Timing struct {
	// Drain is how long a move waits for the calls that a host had taken. A call that takes longer goes on into Stop.
	Drain time.Duration
	// Message is how long a message to a node and its answer may take.
	Message time.Duration
	// Stop is workerd's limit for its stop. Work in an object gets half of it.
	Stop time.Duration
	// Idle is how long a group must have had nothing to do before it sleeps.
	Idle time.Duration
}

// DefaultTiming returns the timing of a node whose groups sleep after so long.
func DefaultTiming(idle time.Duration) Timing {
	return Timing{Drain: time.Second, Message: time.Second, Stop: 8 * time.Second, Idle: idle}
}

// Acknowledgement is how long a leaving host waits for the other members' nodes.
func (t Timing) Acknowledgement() time.Duration { return t.Drain + t.Message }

// Move is the longest time from a host's retirement until the others know that it has left.
func (t Timing) Move() time.Duration { return t.Acknowledgement() + t.Stop + t.Message }

// Hold is how long calls are held at most. After a move, the others wait once more for their own calls.
func (t Timing) Hold() time.Duration { return t.Move() + t.Drain }

const (
	// cheapToWake is the size of an object that adds little to the start of a host.
	cheapToWake = 8 << 20
	maxAwake    = 24 * time.Hour
)

// SleepAfter is Idle for each cheapToWake of a host's largest object, as the next host must read that whole.
func (t Timing) SleepAfter(largestObject int64) time.Duration {
	scaled := float64(t.Idle) * float64(largestObject) / cheapToWake
	return max(t.Idle, time.Duration(min(scaled, float64(maxAwake))))
}
