package core

import (
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/store/blob"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

const (
	// waitUntilLimit is how long waitUntil work may outlast an instance's last request.
	waitUntilLimit = 30 * time.Second
	// askAgainAfter spaces the questions to an instance that still has such work.
	askAgainAfter = 100 * time.Millisecond
)

// Retire takes a running instance out of service. It ends once its work is done.
// An instance that is still starting is left alone, and so is one that requests wait to have thawed.
func (c *Core) Retire(now time.Duration, in *Instance) {
	switch {
	case in.state.suspended() && in.inFlight == 0:
		c.end(now, in, Retired)
	case in.state == Evicting:
		c.setState(in, Finishing)
	case in.state == Serving && in.IsHost():
		c.handOver(in, Retired)
	case in.state == Serving:
		c.setState(in, Draining)
		c.finishIfDrained(now, in)
	}
}

// evictable reports whether the instance can be asked to end now.
func (in *Instance) evictable(now time.Duration) bool {
	return (in.state == Serving || in.state == Draining || in.state == Frozen) && in.inFlight == 0 && now >= in.keepUntil
}

func (c *Core) finishIfDrained(now time.Duration, in *Instance) {
	if in.state == Draining && in.evictable(now) {
		c.evict(now, in)
	}
}

// evict frees an evictable instance's memory, or begins to: it freezes the instance if it can, and
// else ends it. workerd does not wait for waitUntil work when it stops, so an instance that may have some is asked first.
func (c *Core) evict(now time.Duration, in *Instance) {
	reason := Evicted
	asking := Evicting
	if in.state == Draining {
		reason = Retired
		asking = Finishing
	}
	// Work that is past its limit may be ended. But it must not be frozen, and go on hours later.
	mayHaveWork := in.state != Frozen && !in.IsHost() && in.admitted > 0 && (now-in.lastUsed <= waitUntilLimit || c.freezable(in))
	switch {
	case in.IsHost() && in.state == Serving:
		c.handOver(in, reason)
	case mayHaveWork:
		in.admittedWhenAsked = in.admitted
		c.setState(in, asking)
		c.emit(AskIfDone, in)
	default:
		c.freezeOrEnd(now, in, reason)
	}
}

func (c *Core) freezeOrEnd(now time.Duration, in *Instance, reason Reason) {
	if !c.freeze(now, in) {
		c.end(now, in, reason)
	}
}

// AnsweredIfDone is the event that an instance has answered AskIfDone, or failed to.
// done is set if it said that it has no waitUntil work.
func (c *Core) AnsweredIfDone(now time.Duration, in *Instance, done bool) {
	if in.state == Ended {
		return
	}
	reason := Evicted
	spared := Serving
	if in.state == Finishing {
		reason = Retired
		spared = Draining
	}
	// A request that came after the question may have left work that the answer does not count.
	noRequestSince := in.admitted == in.admittedWhenAsked
	switch {
	case noRequestSince && done:
		c.freezeOrEnd(now, in, reason)
	case noRequestSince && now-in.lastUsed > waitUntilLimit:
		c.end(now, in, reason)
	default:
		in.keepUntil = now + askAgainAfter
		c.setState(in, spared)
	}
	c.findRoom(now)
}

// handOver begins to stop a host.
func (c *Core) handOver(in *Instance, reason Reason) {
	in.reason = reason
	c.setState(in, HandingOver)
	c.rejectQueued(in, Retry)
	c.emit(HandOver, in)
}

// HandedOver is the event that a host runs no objects any more. It ends once its answers have been read.
func (c *Core) HandedOver(now time.Duration, in *Instance) {
	if in.state == Ended {
		return
	}
	in.keepUntil = now
	// A host of this Worker has worked, so there is no reason to wait with parking the next.
	in.version.worker.reparkAt = 0
	c.setState(in, Draining)
	c.finishIfDrained(now, in)
	c.findRoom(now)
}

// Failed is the event that an instance could not be started, frozen or thawed. After a start the reason is BrokenStart,
// NodeFault, or Retired if its version was replaced meanwhile. After a freeze it is Evicted, and after a thaw LostFrozen.
func (c *Core) Failed(now time.Duration, in *Instance, reason Reason) {
	c.end(now, in, reason)
	c.findRoom(now)
}

// Exited is the event that an instance's process is gone.
func (c *Core) Exited(now time.Duration, in *Instance, outOfMemory bool) {
	switch {
	case in.state.suspended():
		c.end(now, in, LostFrozen)
	case outOfMemory:
		c.end(now, in, OverMemory)
	case in.IsHost() && !in.state.takesRequests():
		c.end(now, in, Retired)
	default:
		c.end(now, in, Exit)
	}
	c.findRoom(now)
}

// RetireFromNowOn makes each tick from now on retire every instance, so that the pool empties as its work ends.
// Instances still start, as that work may call other Workers.
func (c *Core) RetireFromNowOn() { c.closing = true }

// retireAll spares hosts while a request awaits its answer, as a handler may be about to call an object.
func (c *Core) retireAll(now time.Duration) {
	hostsAreNeeded := slices.ContainsFunc(c.instances, func(in *Instance) bool { return in.unanswered > 0 })
	for _, in := range slices.Clone(c.instances) {
		if !in.IsHost() || !hostsAreNeeded {
			c.Retire(now, in)
		}
	}
}

// EndAll ends every instance at once.
func (c *Core) EndAll(now time.Duration) {
	for _, in := range slices.Clone(c.instances) {
		c.end(now, in, NodeStopped)
	}
}

// end lets go of an instance, unless that has happened already.
func (c *Core) end(now time.Duration, in *Instance, reason Reason) {
	if in.state == Ended {
		return
	}
	// workerd ends a host when it loses its lease, which is not the Worker's fault.
	lostLease := reason == Exit && in.IsHost()
	if reason.IsCrash() && !lostLease && !in.ableToServe(reason) {
		in.version.noteCrash(now)
	}
	if in.inFlight-in.window.queued() == 1 {
		for r := in.oldest; r != nil; r = r.newer {
			r.wasAlone = true
		}
	}
	if in.state == AwaitingRoom || in.state == AwaitingThaw {
		c.awaitingRoom = slices.DeleteFunc(c.awaitingRoom, func(other *Instance) bool { return other == in })
	}
	c.book(in, -in.booked())
	c.setDisk(in, 0)
	if !in.state.running() {
		// A start may succeed where a thaw has failed, unless that was for lack of memory.
		outcome := NoInstance
		if in.state.suspended() && reason != NoRoom {
			outcome = Retry
		}
		for r := in.oldest; r != nil; r = r.newer {
			r.state = rejected
			c.resume(r, outcome)
		}
	}
	c.rejectQueued(in, Retry)
	in.reason = reason
	c.setState(in, Ended)
	c.unlist(in)
	c.emit(Kill, in)
}

func (in *Instance) noteServed() {
	in.hasServed = true
	if served := &in.version.worker.servedVersions; !slices.Contains(served[:], in.version.ref.Manifest) {
		*served = [2]blob.ID{in.version.ref.Manifest, served[0]}
	}
}

// ableToServe reports whether an instance's version has shown that it is, in spite of how the instance ends.
// One bad request can pass a limit in each new instance, and must not close the Worker to all others.
func (in *Instance) ableToServe(reason Reason) bool {
	if reason == OverCPU || reason == OverMemory {
		// A storage Worker's code is Hearth's own, so there it is always the query.
		w := in.version.worker
		return w.key.IsStorage() || slices.Contains(w.servedVersions[:], in.version.ref.Manifest)
	}
	return in.hasServed
}

func (v *version) noteCrash(now time.Duration) {
	w := v.worker
	if w.crashedVersion != v.ref {
		w.crashedVersion = v.ref
		w.backoff = admission.Backoff{}
	}
	w.backoff.Crashed(now)
}

// unlist takes an instance out of c.instances, by moving the last one into its place.
func (c *Core) unlist(in *Instance) {
	last := len(c.instances) - 1
	c.instances[last].index = in.index
	c.instances[in.index] = c.instances[last]
	c.ranks[in.index] = c.ranks[last]
	c.instances[last] = nil
	c.instances = c.instances[:last]
	c.ranks = c.ranks[:last]
	in.version.worker.instances--
}
