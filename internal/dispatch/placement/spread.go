package placement

import (
	"math"
	"time"
)

// ShrinkEvery is how long an entry node must go unrefused before it uses a
// quarter fewer of a Worker's copies. The copies that get no traffic then end.
const ShrinkEvery = 10 * time.Second

// Spread is an entry node's estimate of how many of the nodes at the top of a
// Worker's ranking it should use. The zero value means the home alone.
type Spread struct {
	copies int
	at     time.Duration
}

// Copies is the estimate now.
func (s Spread) Copies(now time.Duration) int {
	if s.copies <= 1 {
		return 1
	}
	return max(int(float64(s.copies)*math.Pow(0.75, float64((now-s.at)/ShrinkEvery))), 1)
}

// Need records a Plan's Needed.
func (s *Spread) Need(now time.Duration, copies int) {
	*s = Spread{copies: max(copies, s.Copies(now)), at: now}
}
