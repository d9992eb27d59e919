package core

import (
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
)

// FreezerConfig says when instances are frozen. With the zero value none is, and they are evicted.
type FreezerConfig struct {
	// After is how long an instance may be idle before it is frozen although there is room.
	After time.Duration `json:"after_ns"`
	// Disk is the budget for all images, in bytes.
	Disk int64 `json:"disk_bytes"`
}

// On reports whether instances are frozen at all.
func (f FreezerConfig) On() bool { return f.Disk > 0 }

// frozenTotals sums up the frozen instances.
type frozenTotals struct {
	count    int
	memory   int64
	memoryBy map[string]int64 // account
	// disk also has what is set aside for the images that are being written.
	// uncompressed is the part of it that such images take.
	disk, uncompressed int64
}

// countState adds an instance to the totals of its state, or with a sign of -1 takes it out.
// Its memory must not change while it is Frozen.
func (c *Core) countState(in *Instance, sign int) {
	switch in.state {
	case Freezing:
		c.freezing += sign
	case Frozen:
		c.frozen.count += sign
		c.frozen.memory += int64(sign) * in.memory
		addTo(c.frozen.memoryBy, in.account(), int64(sign)*in.memory)
	}
}

func (c *Core) setDisk(in *Instance, disk int64) {
	c.frozen.disk += disk - in.disk
	if !in.compressed {
		c.frozen.uncompressed += disk - in.disk
	}
	in.disk = disk
}

// compresses reports whether an instance's image should be small, or else quick to thaw. A large
// one is quick only from the page cache, so those take no more than the node's memory, nor more
// than a quarter of its disk. That is not spent on a Worker which nobody has asked for yet.
func (c *Core) compresses(in *Instance) bool {
	return !in.version.worker.hasBeenAsked || c.frozen.uncompressed+2*in.memory > min(c.config.Memory, c.config.Freezer.Disk/4)
}

// tooManyFrozen reports whether the frozen instances, with so much more, pass their half of the
// node's budget, or of an account's if one is named. The other half keeps busy Workers running.
func (c *Core) tooManyFrozen(account string, more int64) bool {
	if account == "" {
		return c.frozen.memory+more > c.config.Memory/2
	}
	return c.frozen.memoryBy[account]+more > c.quota(account)/2
}

// freezable reports whether an instance would be frozen in place of evicted. Only a version's last
// ordinary instance is. A host that has joined cannot be, as its own clock would end its lease.
func (c *Core) freezable(in *Instance) bool {
	inService := in.state == Serving || in.state == Evicting
	isLast := len(in.version.instances) == 1 && !in.version.quarantine
	return c.config.Freezer.On() && !c.closing && inService && (!in.IsHost() || in.parked) && isLast
}

// freeze begins to freeze an instance that has no work. It reports false if that cannot be done.
func (c *Core) freeze(now time.Duration, in *Instance) bool {
	if !c.freezable(in) || now < c.crowdedUntil && !c.isWorthAPlace(now, in) {
		return false
	}
	// The size is known only afterwards, and the instance may have grown since it was last measured.
	// But one large instance must not push out every other image.
	budget := c.config.Freezer.Disk
	atMost := min(2*in.memory, budget/4)
	for c.frozen.disk+atMost > budget {
		if !c.evictFrozen(now) {
			return false
		}
	}
	in.compressed = c.compresses(in)
	c.setDisk(in, atMost)
	in.thawWanted = false
	// No tick will find that its queue has gone.
	in.window.delay = admission.Queue{}
	c.setState(in, Freezing)
	c.emit(Freeze, in)
	return true
}

// isWorthAPlace reports whether an instance may be frozen although another must then end. A busy node does
// not spend a freeze on that for one that is worth less than twice as much.
func (c *Core) isWorthAPlace(now time.Duration, in *Instance) bool {
	if !c.tooManyFrozen("", FrozenInstance) {
		return true
	}
	least := c.chooseVictim(now, victimChoice{below: needed, frozen: true})
	return least == nil || eviction.Rank(c.config.Policy, in.version.worker.popularity, in.startCost/2, FrozenInstance) > c.rank(least)
}

// evictFrozen ends the frozen instance that is worth least, and reports whether there was one.
func (c *Core) evictFrozen(now time.Duration) bool {
	victim := c.chooseVictim(now, victimChoice{below: needed, frozen: true})
	if victim != nil {
		c.end(now, victim, Evicted)
	}
	return victim != nil
}

// EvictFrozen ends every frozen instance, to free the disk of their images.
func (c *Core) EvictFrozen(now time.Duration) {
	for _, in := range slices.Clone(c.instances) {
		if in.state == Frozen && in.inFlight == 0 {
			c.end(now, in, Evicted)
		}
	}
}

// Frozen is the event that an instance has been frozen, and now takes so much memory and disk.
func (c *Core) Frozen(now time.Duration, in *Instance, memory, disk int64) {
	if in.state == Ended {
		return
	}
	in.thawedMemory = in.memory
	c.resize(in, memory)
	c.setDisk(in, disk)
	c.setState(in, Frozen)
	if in.inFlight > 0 || in.thawWanted {
		c.thaw(now, in)
	}
	c.findRoom(now)
	c.freezeAhead(now, c.moreIdle)
}

// thaw sets a suspended instance on its way to running again, unless it is on it.
func (c *Core) thaw(now time.Duration, in *Instance) {
	switch in.state {
	case Freezing:
		in.thawWanted = true
		c.emit(CancelFreeze, in)
	case Frozen:
		in.waitingSince = now
		c.setState(in, AwaitingThaw)
		c.awaitingRoom = append(c.awaitingRoom, in)
		c.findRoom(now)
	}
}

// FreezeCanceled is the event that a freeze has left the process as it was. Thawed or Failed follows.
func (c *Core) FreezeCanceled(in *Instance) {
	if in.state != Ended {
		c.setState(in, Thawing)
	}
}

// Thawed is the event that a suspended instance runs again, and has used so much CPU in all.
func (c *Core) Thawed(now time.Duration, in *Instance, cpu time.Duration) {
	if in.state == Ended {
		return
	}
	c.setDisk(in, 0)
	c.setState(in, Serving)
	if in.parked {
		in.parked = false
		in.freezeAtOnce = false
	}
	// Collecting its garbage counts as the Worker's use, but toward no request's limit.
	c.AddCPU(in, max(cpu-in.meter.cpu, 0))
	in.meter.cpu = max(cpu, in.meter.cpu)
	in.meter.backgroundCPU = 0
	// The time that it was frozen is no queueing delay, for a ping that has waited through it.
	in.window.delay = admission.Queue{}
	in.window.pingSentAt = now
	in.lastUsed = now
	in.justThawed = in.inFlight == 0
	c.admitWaiting(now, in)
	c.findRoom(now)
	c.freezeAhead(now, false)
}

// crowdedFor is how long a node takes itself to have too little memory, after a request has had to wait for some.
const crowdedFor = time.Minute

// headroom is the memory that is kept free, so that a thaw or a start need not wait for a freeze.
func (c *Core) headroom() int64 {
	const aFewInstances = 32 << 20
	return min(max(c.config.Memory/32, aFewInstances), c.config.Memory/4)
}

// freezeAhead freezes an instance, or has a host sleep, before its memory is needed: to keep the headroom, or with
// idleToo an instance that has been idle for long. It does one at a time, to leave the CPU to requests.
func (c *Core) freezeAhead(now time.Duration, idleToo bool) {
	if !c.config.Freezer.On() || c.freezing > 0 || beingFreed(c.aheadVictim) {
		return
	}
	shortOfMemory := func() bool { return c.used > c.config.Memory-c.headroom() }
	for shortOfMemory() && c.tooManyFrozen("", 0) {
		if !c.evictFrozen(now) {
			break
		}
	}
	// A frozen instance can give up its process at once, when another needs that.
	shortOfProcesses := len(c.instances)-c.frozen.count > c.config.MaxInstances/2
	c.aheadVictim = nil
	if shortOfMemory() || shortOfProcesses {
		choice := victimChoice{below: popular, onlyFreezable: true, idleHostsToo: true}
		// Popular instances that only just fit are left to run. Once they do not, some must be frozen anyway.
		if now < c.crowdedUntil {
			choice.below = awaited
		}
		c.aheadVictim = c.chooseVictim(now, choice)
	}
	if c.aheadVictim == nil && idleToo {
		c.aheadVictim = c.longIdle(now)
		c.moreIdle = c.aheadVictim != nil
	}
	switch victim := c.aheadVictim; {
	case victim == nil:
	case victim.IsHost():
		// The pool does not see an alarm or a step that is running there.
		victim.noteSuggestion(now)
		c.emit(SuggestSleep, victim)
	default:
		c.evict(now, victim)
	}
}

// longIdle returns an instance that is due to be frozen, or nil.
func (c *Core) longIdle(now time.Duration) *Instance {
	for _, in := range c.instances {
		if now-in.lastUsed >= c.config.Freezer.After && c.freezable(in) && in.evictable(now) {
			return in
		}
	}
	return nil
}

// RoomToFill reports whether one more frozen instance would displace no other.
func (c *Core) RoomToFill() bool {
	return c.config.Freezer.On() && !c.closing &&
		!c.tooManyFrozen("", FrozenInstance) &&
		c.frozen.disk <= c.config.Freezer.Disk*3/4 &&
		len(c.instances) < c.config.MaxInstances*3/4
}

// Fill starts a version that has its home here, only to freeze it. It returns the instance, or nil
// if there is one already, or no room.
func (c *Core) Fill(now time.Duration, r Resident) *Instance {
	if c.Has(r.Ref) || !c.RoomToFill() || c.tooManyFrozen(r.Worker.Account(), FrozenInstance) {
		return nil
	}
	c.workerFor(r.Worker).popularity.Adopt(r.popularity(now))
	in := c.ensure(now, r.Ref, ForFill)
	if in != nil {
		in.freezeAtOnce = true
	}
	return in
}
