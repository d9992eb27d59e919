package core

import (
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// A host that has loaded its code and has not joined its group is parked, and can be frozen. A sleeping
// Worker keeps one at its home, so that a wake is a thaw and a join. To the core, that join is part of the thaw.

const (
	// parkEvery spaces the hosts that each of admission.FillLanes parks. That takes about a quarter of a core.
	parkEvery = 250 * time.Millisecond
	// maxParksPerSweep is for the first sweep after a long pause.
	maxParksPerSweep = 64
	// reparkAfter is when a Worker gets another parked host, if its last was lost or has failed.
	reparkAfter = 5 * time.Minute
)

// StaysParked reports whether a host that is starting is to be frozen, and not to join.
func (in *Instance) StaysParked() bool { return in.IsHost() && in.freezeAtOnce && in.admitted == 0 }

// parksAllowed is how many hosts a sweep may begin to park.
func (c *Core) parksAllowed(now time.Duration) int {
	turns := min(max(int((now-c.sweptAt)/parkEvery), 1), maxParksPerSweep)
	allowed := turns * admission.FillLanes(c.config.Cores)
	if c.nodeSaturated() || !c.RoomToFill() {
		return 0
	}
	for _, in := range c.instances {
		if in.state != Frozen && in.StaysParked() {
			allowed--
		}
	}
	return allowed
}

// lacksParkedHost reports whether a version has instances at its home, and classes that no host here is ready to run.
func (c *Core) lacksParkedHost(now time.Duration, v *version, cluster Cluster) bool {
	return !v.ref.Host && !v.quarantine && (v.worker.parkedFor != v.ref.Manifest || now >= v.worker.reparkAt) &&
		v.worker.find(v.ref.Hosts()) == nil && cluster.HasClasses(v.ref) && cluster.Standing(v.ref) == Live && cluster.IsHome(v.worker.key)
}

// park starts a host for a version, only to freeze it.
func (c *Core) park(now time.Duration, ref catalog.Ref) {
	w := c.workerFor(ref.Worker)
	w.parkedFor = ref.Manifest
	w.reparkAt = now + reparkAfter
	c.Fill(now, Resident{Ref: ref.Hosts()})
}

// wake makes an instance run that is frozen, or is starting in order to be.
func (c *Core) wake(now time.Duration, in *Instance) {
	in.freezeAtOnce = false
	c.thaw(now, in)
}
