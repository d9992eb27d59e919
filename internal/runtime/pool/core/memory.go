package core

import (
	"maps"
	"math"
	"slices"
	"time"
)

// book adds to the memory that an instance's account and the node use.
func (c *Core) book(in *Instance, bytes int64) {
	c.used += bytes
	addTo(c.usedBy, in.account(), bytes)
}

func addTo(sums map[string]int64, account string, bytes int64) {
	sums[account] += bytes
	if sums[account] == 0 {
		delete(sums, account)
	}
}

// booked is what the instance counts for in the budget now.
func (in *Instance) booked() int64 {
	if in.state == AwaitingRoom {
		return 0
	}
	return in.memory
}

// wanted is what an instance that awaits room will count for once it has that.
func (in *Instance) wanted() int64 {
	if in.state == AwaitingThaw {
		return in.thawedMemory
	}
	return in.memory
}

// resize changes the memory of an instance that is counted in the budget.
func (c *Core) resize(in *Instance, memory int64) {
	if memory != in.memory {
		c.book(in, memory-in.memory)
		in.memory = memory
		c.ranks[in.index] = math.NaN()
	}
}

// quota is an account's share of the budget, in bytes. For one that has none it is without limit.
func (c *Core) quota(account string) int64 {
	percent := c.config.MemoryPercent(account)
	if percent == 0 {
		return math.MaxInt64
	}
	return c.config.Memory * int64(percent) / 100
}

func (c *Core) overQuota(account string) bool { return c.usedBy[account] > c.quota(account) }

// passes reports whether an instance that awaits room would take what is used past a limit.
// A Worker that is larger than the whole limit may run alone.
func (in *Instance) passes(limit, used int64) bool {
	others := used - in.booked()
	return others > 0 && others+in.wanted() > limit
}

// couldFit reports whether evicting every idle instance would make room.
func (c *Core) couldFit(memory int64) bool {
	remaining := c.used
	for _, in := range c.instances {
		if remaining+memory <= c.config.Memory {
			return true
		}
		if !in.state.starting() && in.inFlight == 0 {
			remaining -= in.memory
		}
	}
	return remaining == 0 || remaining+memory <= c.config.Memory
}

// holdsTwo reports whether two of a Worker's instances, as they start, are within the budget and its
// account's quota. If not, a quarantine would leave none for its ordinary requests.
func (c *Core) holdsTwo(w *worker) bool {
	return 2*w.memory <= min(c.config.Memory, c.quota(w.key.Account()))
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
			c.giveRoom(in)
		case victimBeingFreed:
			i++
		case noVictim:
			// Only a start or a thaw that a request waits for is worth waiting with. A quarantine is
			// not: its suspect can run in another instance, and holds up those behind it meanwhile.
			switch {
			case in.inFlight == 0 && in.state == AwaitingThaw:
				c.awaitingRoom = slices.Delete(c.awaitingRoom, i, i+1)
				in.victim = nil
				c.setState(in, Frozen)
			case in.inFlight == 0 || in.version.quarantine || now > in.waitingSince+roomTimeout:
				c.end(now, in, NoRoom) // This takes it off the list, so i is at the next one.
			default:
				i++
			}
		}
	}
}

// giveRoom reserves the memory that an instance has waited for.
func (c *Core) giveRoom(in *Instance) {
	in.victim = nil
	if in.state == AwaitingThaw {
		c.resize(in, in.thawedMemory)
		c.setState(in, Thawing)
		c.emit(Thaw, in)
		return
	}
	c.book(in, in.memory)
	c.setState(in, Loading)
	c.emit(Launch, in)
}

// roomSearch is how a search for memory ended.
type roomSearch uint8

const (
	fits roomSearch = iota
	victimBeingFreed
	noVictim
)

// evictFor evicts instances, one at a time, until the newcomer fits.
func (c *Core) evictFor(now time.Duration, newcomer *Instance, nothingToEvict *bool) roomSearch {
	for {
		choice := newcomer.mayDisplace()
		fitsWithoutFrozen := !newcomer.passes(c.config.Memory, c.used-c.frozen.memory)
		if account := newcomer.account(); newcomer.passes(c.quota(account), c.usedBy[account]) {
			choice.account = account
			fitsWithoutFrozen = !newcomer.passes(c.quota(account), c.usedBy[account]-c.frozen.memoryBy[account])
		} else if !newcomer.passes(c.config.Memory, c.used) {
			return fits
		}
		if beingFreed(newcomer.victim) {
			return victimBeingFreed
		}
		if *nothingToEvict {
			return noVictim
		}
		lastResort := fitsWithoutFrozen && now-newcomer.waitingSince >= lastResortAfter
		victim := c.chooseEitherKind(now, choice, lastResort)
		if victim == nil {
			mayEvictAny := choice == victimChoice{below: needed}
			*nothingToEvict = mayEvictAny
			return noVictim
		}
		if newcomer.unclaimed(ForHandOff) && c.rank(victim) > c.rank(newcomer) {
			return noVictim
		}
		if newcomer.inFlight > 0 {
			c.crowdedUntil = now + crowdedFor
		}
		newcomer.victim = victim
		c.evict(now, victim)
	}
}

// beingFreed reports whether an instance's memory will be free shortly, unless a request saves it. in may be nil.
func beingFreed(in *Instance) bool {
	return in != nil && (in.state == Evicting || in.state == Finishing || in.state == Freezing || in.state == HandingOver)
}

// trim evicts instances while those that have grown pass the budget, or an account's quota.
func (c *Core) trim(now time.Duration) {
	lastResort := now-c.lastWithinLimits >= lastResortAfter
	for c.used > c.config.Memory && len(c.instances) > 1 && !beingFreed(c.trimVictim) {
		c.trimVictim = c.chooseEitherKind(now, victimChoice{below: needed}, lastResort)
		if c.trimVictim == nil {
			break
		}
		c.evict(now, c.trimVictim)
	}
	var over []string
	for account := range maps.Keys(c.usedBy) {
		if c.overQuota(account) {
			over = append(over, account)
		}
	}
	slices.Sort(over)
	for _, account := range over {
		for c.overQuota(account) && !beingFreed(c.trimVictim) {
			victim := c.chooseEitherKind(now, victimChoice{below: needed, account: account}, lastResort)
			// An account's only instance may be larger than its quota.
			if victim == nil || victim.memory == c.usedBy[account] {
				break
			}
			c.trimVictim = victim
			c.evict(now, victim)
		}
	}
}
