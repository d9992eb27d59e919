package main

import (
	"context"
	"runtime"
	"runtime/metrics"
	"time"
)

const (
	shareEvery = time.Second / 4
	// Instances that use less than idleCPU in each of idleRounds rounds have no need of a core.
	idleCPU    = shareEvery / 20
	idleRounds = 20
	// With more than maxRunnable goroutines waiting for a core, the node is behind, and counts as that for behindRounds.
	maxRunnable  = 64
	behindRounds = 20
)

// coreShare decides how many cores the node's own process runs on. It leaves one to its instances:
// with a thread on every core it keeps preempting the instance that it waits for, and serves a tenth
// less. While they are idle it takes that one too, for what it answers by itself, such as cache hits.
//
// Heartbeats and the lease's renewal wait for a core in the same line as all else. So a node that is
// behind takes twice as many threads as there are cores, which slows the instances that make its work.
// Otherwise its peers could take it for dead.
type coreShare struct {
	cores int
	// idleFor counts the rounds since the instances were last busy.
	idleFor int
	// behindFor counts down the rounds after the node was last behind.
	behindFor int
}

func (s *coreShare) forNode() int {
	if s.behindFor > 0 {
		return 2 * s.cores
	}
	if s.idleFor >= idleRounds {
		return s.cores
	}
	return max(s.cores-1, 1)
}

// observe takes the CPU that instances have used in a round.
func (s *coreShare) observe(used time.Duration) {
	s.idleFor++
	if used >= idleCPU {
		s.idleFor = 0
	}
}

// observeRunnable takes the number of goroutines that wait for a core at the end of a round.
func (s *coreShare) observeRunnable(count uint64) {
	s.behindFor = max(s.behindFor-1, 0)
	if count > maxRunnable {
		s.behindFor = behindRounds
	}
}

func (s *coreShare) follow(ctx context.Context, instanceCPU func() time.Duration) {
	tick := time.NewTicker(shareEvery)
	defer tick.Stop()
	before := instanceCPU()
	runnable := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		now := instanceCPU()
		s.observe(now - before)
		before = now
		metrics.Read(runnable)
		s.observeRunnable(runnable[0].Value.Uint64())
		// That does nothing if the number is the same.
		runtime.GOMAXPROCS(s.forNode())
	}
}
