// Package eviction decides which instance goes when memory is short.
package eviction

import (
	"math"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
)

// HalfLife is how long it takes for a request to count half.
const HalfLife = time.Hour

// enough is the count past which more requests say nothing new about whether
// another will come. It lets a Worker that was hot, and then stopped, go in hours.
const enough = 64

// Usage is how much a Worker is asked for on one node. A node keeps it after
// an eviction, so that a Worker which returns has its record.
type Usage struct {
	// Count is the decayed number of requests, as of Last.
	Count float64
	Last  time.Duration
}

// CountAt is the decayed number of requests.
func (u Usage) CountAt(now time.Duration) float64 {
	return u.Count * math.Exp2(-float64(now-u.Last)/float64(HalfLife))
}

// Add counts requests.
func (u *Usage) Add(now time.Duration, requests float64) {
	*u = Usage{Count: u.CountAt(now) + requests, Last: now}
}

// Adopt takes over the record that another node had of the Worker, if that says more.
func (u *Usage) Adopt(other Usage) {
	if now := max(u.Last, other.Last); other.CountAt(now) > u.CountAt(now) {
		*u = other
	}
}

// Forgettable reports whether the record no longer affects any decision.
func (u Usage) Forgettable(now time.Duration) bool { return u.CountAt(now) < 1.0/64 }

// Rank orders instances: the lowest is evicted first. It does not depend on
// the time at which it is asked, so it needs working out only after a request.
//
// Under Adaptive it is the logarithm of frequency × start cost ÷ memory: the
// wait that each byte is expected to save. Otherwise it is the time of last use.
func Rank(p policy.Name, u Usage, startCost time.Duration, memory int64) float64 {
	if p != policy.Adaptive {
		return float64(u.Last)
	}
	return math.Log2(min(u.Count, enough)*float64(startCost)/float64(max(memory, 1))) + float64(u.Last)/float64(HalfLife)
}

// Busy reports whether a Worker is safe from a start that only a TLS handshake
// asked for: it had a request in the last second, or has regular ones.
func (u Usage) Busy(now time.Duration) bool {
	idle := now - u.Last
	return u.Count > 0 && idle < time.Second || u.Count >= 10 && idle < 30*time.Second
}

// StrayFor is how long an idle instance stays on a node that is not its home.
// It outlasts a hand-off, which starts Workers on their next home.
const StrayFor = 30 * time.Second

// Stray reports whether an idle instance should go although there is room.
func Stray(p policy.Name, idle time.Duration, atHome func() bool) bool {
	return p == policy.Adaptive && idle >= StrayFor && !atHome()
}

// ThawCost is about the wait that a thaw adds for an instance of so much memory, as `scripts/bench thaw` measures it.
func ThawCost(memory int64, compressed bool) time.Duration {
	const fixed = 2 * time.Millisecond
	perMegabyte := 800 * time.Microsecond
	if compressed {
		perMegabyte = 1300 * time.Microsecond
	}
	return fixed + perMegabyte*time.Duration(memory>>10)>>10
}
