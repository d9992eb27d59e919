package core

import (
	"math"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

const (
	// SmallestInstance is about the private memory of a Worker that does nothing.
	SmallestInstance = 9 << 20
	// FrozenInstance is about what one takes while it is frozen, nearly all of it in the kernel.
	FrozenInstance = 850 << 10
	// MaxInstances bounds processes and waiting starts, whatever the budget.
	MaxInstances = 20_000
	// roomTimeout is how long a start waits for some instance to become idle.
	roomTimeout = 5 * time.Second
)

// findProcess reports whether the node may have one more instance. It ends a frozen one for that if need be.
func (c *Core) findProcess(now time.Duration) bool {
	return len(c.instances) < c.config.MaxInstances || c.evictFrozen(now)
}

// begin adds an instance for ordinary requests, and asks for it to be prepared.
func (c *Core) begin(now time.Duration, w *worker, ref catalog.Ref, cause Cause) *Instance {
	return c.beginKind(now, w, ref, false, cause)
}

// beginKind is begin, in the version's quarantine or outside it.
func (c *Core) beginKind(now time.Duration, w *worker, ref catalog.Ref, quarantine bool, cause Cause) *Instance {
	v := w.findKind(ref, quarantine)
	if v == nil {
		v = &version{ref: ref, worker: w, quarantine: quarantine}
		w.versions = append(w.versions, v)
	}
	c.begun++
	in := &Instance{version: v, serial: c.begun, index: len(c.instances), cause: cause, lastUsed: now}
	v.instances = append(v.instances, in)
	v.restartCalm(now)
	w.instances++
	c.instances = append(c.instances, in)
	c.ranks = append(c.ranks, math.NaN())
	c.emit(Prepare, in)
	return in
}

// Prepared is the event that an instance's manifest has been read. The estimate of its memory
// is used unless the Worker has started on this node before.
func (c *Core) Prepared(now time.Duration, in *Instance, estimate int64) {
	if in.state == Ended {
		return
	}
	if known := in.version.worker.memory; known > 0 {
		estimate = known
	}
	in.memory = estimate
	in.waitingSince = now
	c.setState(in, AwaitingRoom)
	c.awaitingRoom = append(c.awaitingRoom, in)
	c.findRoom(now)
}

// Startup describes a process that has loaded its Worker.
type Startup struct {
	// Cost is how long the start took, without the time that it waited for a core.
	Cost time.Duration
	// CPU and Memory are what the process has used so far.
	CPU    time.Duration
	Memory int64
	// CPULimit is for each request, and MemoryLimit for the whole process.
	CPULimit    time.Duration
	MemoryLimit int64
	// Parked is set for a host that has not joined, as StaysParked said.
	Parked bool
}

// Started is the event that an instance's process is ready for requests. If the instance has
// ended meanwhile, it reports false, and the driver must kill the process.
func (c *Core) Started(now time.Duration, in *Instance, startup Startup) bool {
	if in.state == Ended {
		return false
	}
	c.setState(in, Serving)
	in.startCost = startup.Cost
	in.lastUsed = now
	in.meter = newMeter(startup)
	in.version.worker.memory = startup.Memory
	c.resize(in, startup.Memory)
	in.parked = startup.Parked
	switch {
	case in.parked && !c.freeze(now, in):
		c.end(now, in, Evicted)
	case in.parked:
	case in.freezeAtOnce && in.admitted == 0 && !in.IsHost():
		c.freeze(now, in)
	default:
		c.admitWaiting(now, in)
	}
	c.findRoom(now)
	c.freezeAhead(now, false)
	return true
}

// ensure returns an instance of the version, which it starts if there is none. It returns nil if none may start.
func (c *Core) ensure(now time.Duration, ref catalog.Ref, cause Cause) *Instance {
	w := c.workerFor(ref.Worker)
	if v := w.find(ref); v != nil {
		// Traffic is on its way, so a sweep must not take the instance for one that traffic has left.
		v.instances[0].lastUsed = now
		return v.instances[0]
	}
	if w.backoffLeft(now, ref) > 0 || !c.findProcess(now) {
		return nil
	}
	return c.begin(now, w, ref, cause)
}

// Ensure starts a version unless the node has it, or wakes its parked host, and keeps it from being evicted for a while.
// It returns the instance, or nil if none may start.
func (c *Core) Ensure(now time.Duration, ref catalog.Ref, cause Cause, keepFor time.Duration) *Instance {
	in := c.ensure(now, ref, cause)
	if in != nil {
		in.keepUntil = max(in.keepUntil, now+keepFor)
	}
	if in != nil && (in.parked || in.StaysParked()) {
		in.cause = cause
		c.wake(now, in)
	}
	return in
}

// Prestart starts as many instances of a version as the node has of another version of the
// same Worker, and returns them. A node that does not run the Worker starts one only if it is the home.
func (c *Core) Prestart(now time.Duration, ref catalog.Ref, atHome bool) []*Instance {
	if known := c.workers[ref.Worker]; !atHome && (known == nil || len(known.versions) == 0) {
		return nil
	}
	w := c.workerFor(ref.Worker)
	wanted := 0
	for _, v := range w.versions {
		if !v.ref.Host {
			wanted = max(wanted, len(v.instances))
		}
	}
	first := c.ensure(now, ref, ForDeploy)
	if first == nil {
		return nil
	}
	for len(first.version.instances) < wanted {
		c.begin(now, w, ref, ForDeploy)
	}
	return slices.Clone(first.version.instances)
}

// PlanAdoption takes over what another node knows of a version that is about to move here.
// Such starts are spaced out, so it returns how long to wait before calling Adopt.
func (c *Core) PlanAdoption(now time.Duration, r Resident) time.Duration {
	w := c.workerFor(r.Worker)
	w.popularity.Adopt(r.popularity(now))
	c.popularityChanged(w)
	if w.memory == 0 && r.Frozen == 0 {
		w.memory = r.Memory / int64(max(r.Instances, 1))
	}
	if w.find(r.Ref) != nil {
		return 0
	}
	return c.handOffStarts.Reserve(now)
}

// Adopt starts a version that is about to move here. It may displace only instances that are
// worth less, and is frozen here if it was there. It returns the instance, or nil if none may start.
func (c *Core) Adopt(now time.Duration, r Resident) *Instance {
	in := c.ensure(now, r.Ref, ForHandOff)
	if in == nil {
		return nil
	}
	if in.startCost == 0 {
		in.startCost = r.StartCost
	}
	if r.Frozen == 0 {
		c.wake(now, in)
	} else if in.unclaimed(ForHandOff) {
		in.freezeAtOnce = true
	}
	return in
}

// Prewarm starts or thaws a version because a request for it is likely: a TLS handshake named it, or a
// Worker that has a binding to it is starting. A handshake costs its sender little, so such
// starts are bounded in rate and in number, and cannot displace an instance that is in use.
//
// It returns the version's instance if it has one now. wasQuiet is set if that was running, and had
// had neither a request nor such a hint for a while, so that the hosts which it uses may have gone to sleep.
func (c *Core) Prewarm(now time.Duration, ref catalog.Ref) (_ *Instance, wasQuiet bool) {
	existing := c.workers[ref.Worker].find(ref).bestInstance()
	onItsWay := existing != nil && existing.state != Frozen && existing.state != Freezing
	if onItsWay {
		existing.freezeAtOnce = false
		if wasQuiet = existing.state.running() && now-max(existing.lastUsed, existing.hintedAt) >= time.Second; wasQuiet {
			existing.hintedAt = now
		}
		return existing, wasQuiet
	}
	if c.nodeSaturated() || !c.handshakeStarts.Take(now) {
		return nil, false
	}
	if existing != nil {
		c.thaw(now, existing)
		return existing, false
	}
	count, oldest := c.unclaimedPrewarms()
	if count >= admission.MaxUnclaimed {
		if oldest.state.starting() || now-oldest.lastUsed < admission.ClaimWithin {
			return nil, false
		}
		c.end(now, oldest, Retired)
	}
	return c.ensure(now, ref, ForHandshake), false
}

// unclaimedPrewarms counts the pre-warmed instances that have done nothing. A host is
// left out: it runs alarms and other hosts' calls, which the pool does not see.
func (c *Core) unclaimedPrewarms() (count int, oldest *Instance) {
	for _, in := range c.instances {
		if !in.unclaimed(ForHandshake) || in.IsHost() || in.state.suspended() {
			continue
		}
		count++
		if oldest == nil || in.lastUsed < oldest.lastUsed {
			oldest = in
		}
	}
	return count, oldest
}
