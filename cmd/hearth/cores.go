package main

import (
	"context"
	"runtime"
	"time"
)

const (
	shareEvery = time.Second
	// Instances that use less than idleCPU in each of idleRounds rounds have no need of a core.
	idleCPU    = shareEvery / 20
	idleRounds = 5
)

// coreShare decides how many cores the node's own process runs on. It leaves one to its instances:
// with a thread on every core it keeps preempting the instance that it waits for, and serves a tenth
// less. While they are idle it takes that one too, for what it answers by itself, such as cache hits.
type coreShare struct {
	cores int
	// idleFor counts the rounds since the instances were last busy.
	idleFor int
}

func (s *coreShare) forNode() int {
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

func (s *coreShare) follow(ctx context.Context, instanceCPU func() time.Duration) {
	tick := time.NewTicker(shareEvery)
	defer tick.Stop()
	before := instanceCPU()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		now := instanceCPU()
		s.observe(now - before)
		before = now
		// That does nothing if the number is the same.
		runtime.GOMAXPROCS(s.forNode())
	}
}
