package core

import (
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
)

const (
	// keepReplaced is how long a version that a deploy has replaced is kept after its last request.
	keepReplaced = 200 * time.Millisecond
	// keepNotLive is how long one stays that is previewed, or was started for a deploy to come.
	keepNotLive = 30 * time.Second
	// keepQuarantine is how long a quarantine stays idle, for the suspect whose turn is next.
	keepQuarantine = 200 * time.Millisecond
	// forgetPerSweep bounds the Workers that one sweep considers forgetting.
	forgetPerSweep = 100
	// frozenPerSweep is about the most frozen instances that one sweep considers.
	frozenPerSweep = 64
)

// Standing is a version's place in the catalog.
type Standing uint8

// The standings.
const (
	Live Standing = iota
	NotLive
	WorkerDeleted
	WorkerSuspended
)

// Cluster is what a sweep needs to know from outside the pool.
type Cluster interface {
	Standing(catalog.Ref) Standing
	// IsHome reports whether this node is the Worker's home.
	IsHome(catalog.WorkerKey) bool
	// HasClasses reports whether a live version needs a host of its own code.
	HasClasses(catalog.Ref) bool
}

// Sweep retires the instances that traffic has left: those of versions that are not live, those
// that are idle away from their home or in quarantine, and those of a Worker that has more than it needs.
// It also freezes those that have been idle for long, and parks hosts for the Workers that sleep.
func (c *Core) Sweep(now time.Duration, cluster Cluster) {
	var unneeded []*Instance
	var unparked []catalog.Ref
	c.sweeps++
	c.cutSuspended(now, cluster)
	turns := 1 + c.frozen.count/frozenPerSweep
	for i, in := range c.instances {
		due := in.state == Serving || in.state == Frozen && i%turns == c.sweeps%turns
		// Each version is considered once, at its newest instance.
		if v := in.version; due && in == v.instances[len(v.instances)-1] {
			unneeded = append(unneeded, c.unneeded(now, v, cluster)...)
			if c.config.Freezer.On() && c.lacksParkedHost(now, v, cluster) {
				unparked = append(unparked, v.ref)
			}
		}
	}
	for _, in := range unneeded {
		c.Retire(now, in)
	}
	if len(unparked) > 0 {
		for _, ref := range unparked[:min(len(unparked), max(c.parksAllowed(now), 0))] {
			c.park(now, ref)
		}
	}
	c.sweptAt = now
	c.forgetSome(now)
	c.findRoom(now)
	c.freezeAhead(now, true)
}

// cutSuspended ends the instances of suspended Workers without waiting for their requests, which a WebSocket could
// keep open for ever. A host first hands its objects over, as it does when it is unneeded.
func (c *Core) cutSuspended(now time.Duration, cluster Cluster) {
	var cut []*Instance
	for _, in := range c.instances {
		mayBeCut := in.state == Draining || in.state == Finishing || in.state == Serving && !in.IsHost()
		if mayBeCut && cluster.Standing(in.version.ref) == WorkerSuspended {
			cut = append(cut, in)
		}
	}
	for _, in := range cut {
		c.end(now, in, Retired)
	}
}

// unneeded returns the instances that a version can do without.
func (c *Core) unneeded(now time.Duration, v *version, cluster Cluster) []*Instance {
	idle := now
	used := false
	unanswered := 0
	for _, in := range v.instances {
		idle = min(idle, now-in.lastUsed)
		used = used || in.admitted > 0
		unanswered += in.unanswered
	}
	newest := v.instances[len(v.instances)-1:]
	standing := cluster.Standing(v.ref)

	keepFor := keepNotLive
	if used && !v.previewed {
		keepFor = keepReplaced
	}
	switch {
	case standing == WorkerDeleted, standing == WorkerSuspended:
		return v.instances
	case v.quarantine && unanswered == 0 && idle > keepQuarantine:
		return v.instances
	case standing == NotLive && idle > keepFor:
		return v.instances
	case newest[0].IsHost() && standing == NotLive:
		// Old code must not go on running objects, even if this node missed the deploy's call to hand over.
		return v.instances
	case newest[0].IsHost() && !newest[0].parked:
		// It may have objects that are in use through other nodes, so only sleep or eviction ends it.
		return nil
	case eviction.Stray(c.config.Policy, idle, func() bool { return cluster.IsHome(v.worker.key) }):
		return v.instances
	}

	calm := now - v.calmSince
	if calm < admission.CalmFor {
		return nil
	}
	cores := float64(v.calmCPU) / float64(calm)
	v.restartCalm(now)
	if admission.Surplus(len(v.instances), calm, cores) {
		return newest
	}
	return nil
}

// RetireVersion retires a version's running instances without waiting for a sweep.
// The simulator does this at a deploy.
func (c *Core) RetireVersion(now time.Duration, ref catalog.Ref) {
	if v := c.workers[ref.Worker].find(ref); v != nil {
		for _, in := range slices.Clone(v.instances) {
			c.Retire(now, in)
		}
	}
}

// forgetSome drops the records of some Workers that no longer affect any decision.
func (c *Core) forgetSome(now time.Duration) {
	for range min(forgetPerSweep, len(c.workerList)) {
		c.forgetCursor = (c.forgetCursor + 1) % len(c.workerList)
		w := c.workerList[c.forgetCursor]
		if w.instances == 0 && w.total == w.reported && w.backoff.Wait(now) == 0 && w.popularity.Forgettable(now) {
			c.Forget(w.key)
		}
	}
}

// Forget drops what the node remembers of a Worker, unless it has an instance.
// The simulator does this to save memory.
func (c *Core) Forget(key catalog.WorkerKey) {
	w := c.workers[key]
	if w == nil || w.instances > 0 {
		return
	}
	last := len(c.workerList) - 1
	c.workerList[last].index = w.index
	c.workerList[w.index] = c.workerList[last]
	c.workerList[last] = nil
	c.workerList = c.workerList[:last]
	delete(c.workers, key)
}
