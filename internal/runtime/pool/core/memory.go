package core

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
)

// book adds to the memory that an instance's account and the node use.
func (c *Core) book(in *Instance, bytes int64) {
	account := in.account()
	c.used += bytes
	c.usedBy[account] += bytes
	if c.usedBy[account] == 0 {
		delete(c.usedBy, account)
	}
}

// resize changes the memory of an instance that is counted in the budget.
func (c *Core) resize(in *Instance, memory int64) {
	if memory != in.memory {
		c.book(in, memory-in.memory)
		in.memory = memory
		c.ranks[in.index] = math.NaN()
	}
}

// overBudget reports whether more memory would not fit. A Worker that is larger than the whole budget may run alone.
func (c *Core) overBudget(more int64) bool { return c.used > 0 && c.used+more > c.config.Memory }

// overQuota is overBudget for an account's share of the node.
func (c *Core) overQuota(account string, more int64) bool {
	percent := c.config.MemoryPercent(account)
	if percent == 0 {
		return false
	}
	used := c.usedBy[account]
	return used > 0 && used+more > c.config.Memory*int64(percent)/100
}

// couldFit reports whether evicting every idle instance would make room.
func (c *Core) couldFit(memory int64) bool {
	remaining := c.used
	for _, in := range c.instances {
		if remaining+memory <= c.config.Memory {
			return true
		}
		if in.state.running() && in.inFlight == 0 {
			remaining -= in.memory
		}
	}
	return remaining == 0 || remaining+memory <= c.config.Memory
}

// findRoom goes through the instances that await room, oldest first. It runs after each event
// that may have freed memory, or made an instance idle.
func (c *Core) findRoom(now time.Duration) {
	// Once a start that may evict anything has found nothing, the others need not search.
	nothingToEvict := false
	for i := 0; i < len(c.awaitingRoom); {
		in := c.awaitingRoom[i]
		switch c.evictFor(now, in, &nothingToEvict) {
		case fits:
			c.awaitingRoom = slices.Delete(c.awaitingRoom, i, i+1)
			in.victim = nil
			c.book(in, in.memory)
			c.setState(in, Loading)
			c.emit(Launch, in)
		case victimAsked:
			i++
		case noVictim:
			// Only a start that a request waits for is worth waiting with.
			if in.inFlight == 0 || now > in.giveUpAt {
				c.end(now, in, NoRoom) // This takes it off the list, so i is at the next one.
			} else {
				i++
			}
		}
	}
}

// roomSearch is how a search for memory ended.
type roomSearch uint8

const (
	fits roomSearch = iota
	victimAsked
	noVictim
)

// evictFor evicts instances, one at a time, until the newcomer fits.
func (c *Core) evictFor(now time.Duration, newcomer *Instance, nothingToEvict *bool) roomSearch {
	for {
		choice := victimChoice{sparingBusy: newcomer.unclaimed(ForHandshake)}
		if c.overQuota(newcomer.account(), newcomer.memory) {
			choice.account = newcomer.account()
		} else if !c.overBudget(newcomer.memory) {
			return fits
		}
		if beingAsked(newcomer.victim) {
			return victimAsked
		}
		if *nothingToEvict {
			return noVictim
		}
		victim := c.chooseVictim(now, choice)
		if victim == nil {
			mayEvictAny := choice.account == "" && !choice.sparingBusy
			*nothingToEvict = mayEvictAny
			return noVictim
		}
		if newcomer.unclaimed(ForHandOff) && c.rank(victim) > c.rank(newcomer) {
			return noVictim
		}
		newcomer.victim = victim
		c.evict(now, victim)
	}
}

func beingAsked(in *Instance) bool {
	return in != nil && (in.state == Evicting || in.state == Finishing)
}

// trim evicts instances while those that have grown pass the budget, or an account's quota.
func (c *Core) trim(now time.Duration) {
	for c.used > c.config.Memory && len(c.instances) > 1 && !beingAsked(c.trimVictim) {
		c.trimVictim = c.chooseVictim(now, victimChoice{})
		if c.trimVictim == nil {
			break
		}
		c.evict(now, c.trimVictim)
	}
	var over []string
	for account := range maps.Keys(c.usedBy) {
		if c.overQuota(account, 0) {
			over = append(over, account)
		}
	}
	slices.Sort(over)
	for _, account := range over {
		for c.overQuota(account, 0) && !beingAsked(c.trimVictim) {
			victim := c.chooseVictim(now, victimChoice{account: account})
			// An account's only instance may be larger than its quota.
			if victim == nil || victim.memory == c.usedBy[account] {
				break
			}
			c.trimVictim = victim
			c.evict(now, victim)
		}
	}
}

// victimChoice narrows which instances may be evicted.
type victimChoice struct {
	// account, if it is set, allows only that account's.
	account string
	// sparingBusy leaves out those that are in regular use, or were just started for a request to come.
	sparingBusy bool
}

func (choice victimChoice) allows(now time.Duration, in *Instance) bool {
	if !in.evictable(now) || choice.account != "" && in.account() != choice.account {
		return false
	}
	if !choice.sparingBusy {
		return true
	}
	awaitsFirstRequest := in.admitted == 0 && now-in.lastUsed < admission.ClaimWithin
	return !awaitsFirstRequest && !in.version.worker.popularity.Busy(now)
}

// chooseVictim returns the allowed instance of the lowest rank, or nil.
func (c *Core) chooseVictim(now time.Duration, choice victimChoice) *Instance {
	var victim *Instance
	lowest := math.Inf(1)
	for i, rank := range c.ranks {
		if math.IsNaN(rank) {
			rank = c.rank(c.instances[i])
			c.ranks[i] = rank
		}
		if rank < lowest && choice.allows(now, c.instances[i]) {
			victim = c.instances[i]
			lowest = rank
		}
	}
	return victim
}

func (c *Core) rank(in *Instance) float64 {
	if in.state == Draining {
		return math.Inf(-1) // It is leaving anyway.
	}
	w := in.version.worker
	return eviction.Rank(c.config.Policy, w.popularity, in.startCost, cmp.Or(in.memory, w.memory))
}

func (c *Core) popularityChanged(w *worker) {
	for _, v := range w.versions {
		for _, in := range v.instances {
			c.ranks[in.index] = math.NaN()
		}
	}
}
