// Package core is the bookkeeping of a node's pool of instances: which exist, what state each
// is in, which requests they have, and how much memory they take.
//
// It is a pure state machine. A driver tells it of an event by calling a method with the
// current time, and then carries out the actions that NextAction returns. The core starts no
// process, reads no clock and takes no lock, so package pool and the simulator run the same
// code. A time is a duration since any fixed moment.
package core

import (
	"cmp"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Config describes the node.
type Config struct {
	Policy policy.Name
	// Memory is the budget for all instances, in bytes.
	Memory int64
	Cores  int
	// MemoryPercent returns an account's quota as a share of Memory, or 0 if it has none.
	MemoryPercent func(account string) int
	// MaxInstances is how many the machine's limits on processes and descriptors allow. 0 means that they are not known.
	MaxInstances int
	Freezer      FreezerConfig
}

// Core is the state of one node's pool. It is not safe for concurrent use.
type Core struct {
	config Config

	workers map[catalog.WorkerKey]*worker
	// workerList has the same Workers in a fixed order, so that a run of the simulator repeats.
	workerList []*worker
	// forgetCursor is where in workerList the next sweep goes on looking for Workers to forget.
	forgetCursor int

	// instances has all that have not ended. ranks[i] is the eviction rank of instances[i], or
	// NaN if it must be worked out again. It is kept apart so that the search for a victim is quick.
	instances []*Instance
	ranks     []float64

	// cpu is what all instances have used so far.
	cpu time.Duration

	used   int64 // bytes, by all instances
	usedBy map[string]int64
	// awaitingRoom has the instances that wait for memory, to start or to thaw.
	awaitingRoom []*Instance
	// trimVictim is the instance that was last chosen to bring the node back within its budget.
	trimVictim *Instance
	// lastWithinLimits is the last tick at which neither the node nor an account had too much memory.
	lastWithinLimits time.Duration

	frozen frozenTotals
	// freezing counts the instances in that state.
	freezing int
	// aheadVictim was last chosen to be frozen before its memory was needed. moreIdle is set if that
	// was for being idle, as then there may be more.
	aheadVictim *Instance
	moreIdle    bool
	// crowdedUntil is crowdedFor after a request last had to wait for memory.
	crowdedUntil time.Duration
	// sweeps counts the calls of Sweep, and sweptAt is the time of the last.
	sweeps  int
	sweptAt time.Duration
	// begun counts the instances that were ever added.
	begun uint64

	saturated       int // instances, at the last tick
	closing         bool
	handOffStarts   admission.Bucket
	handshakeStarts admission.Bucket

	actions    []Action
	nextAction int

	// replaced has what deleted Workers had used, and was not yet reported when others took their keys.
	replaced usage.Counts
}

// worker is what the node remembers of a Worker, also while it has no instance.
type worker struct {
	key      catalog.WorkerKey
	index    int // in workerList
	versions []*version
	// instances counts those that have not ended, including those that take no more requests.
	instances int
	// popularity decides how late its instances are evicted.
	popularity eviction.Usage
	// hasBeenAsked is set once any of its instances or hosts has had a request.
	hasBeenAsked bool
	// memory is what an instance took when it last started.
	memory int64
	// meter is the name under which its use is reported. It is empty until SetMeter.
	meter catalog.WorkerKey
	// total is its use on this node. reported is the part of that which TakeUsage has returned.
	total, reported usage.Count
	// backoff spaces the starts of crashedVersion.
	backoff        admission.Backoff
	crashedVersion catalog.Ref
	// servedVersions are the last two that have answered a request well, as a gradual deployment has two.
	servedVersions [2]blob.ID
	// parkedFor is the version that a host was last parked for. It gets no other before reparkAt.
	parkedFor blob.ID
	reparkAt  time.Duration
}

// version is the instances, or else the hosts, of one version of a Worker that take new requests, or will once they have started.
type version struct {
	ref       catalog.Ref
	worker    *worker
	instances []*Instance
	// quarantine is set if these take only suspects of passing a limit. The version's other instances
	// have a record of their own, so that neither kind of request ever meets the other.
	quarantine bool
	// previewed is set once a request has asked for it although it was not live.
	previewed bool
	// calmSince is when an instance was last saturated or added, and calmCPU what all have used since.
	calmSince, calmCPU time.Duration
	// lastObject is the one that its hosts were last called for, and otherObjectAt when they were for another.
	lastObject    uint64
	otherObjectAt time.Duration
}

// New returns a core with no instances.
func New(config Config) *Core {
	config.MaxInstances = min(cmp.Or(config.MaxInstances, MaxInstances), MaxInstances)
	if !config.Policy.Freezes() {
		config.Freezer = FreezerConfig{}
	}
	return &Core{
		replaced:        usage.Counts{},
		frozen:          frozenTotals{memoryBy: map[string]int64{}},
		config:          config,
		workers:         map[catalog.WorkerKey]*worker{},
		usedBy:          map[string]int64{},
		handOffStarts:   admission.HandOffStarts(),
		handshakeStarts: admission.HandshakeStarts(),
	}
}

// workerFor returns the record of a Worker, and makes one if there is none.
func (c *Core) workerFor(key catalog.WorkerKey) *worker {
	w := c.workers[key]
	if w == nil {
		w = &worker{key: key, index: len(c.workerList)}
		c.workers[key] = w
		c.workerList = append(c.workerList, w)
	}
	return w
}

// find returns the version if it has an instance that takes ordinary requests, and nil otherwise. w may be nil.
func (w *worker) find(ref catalog.Ref) *version { return w.findKind(ref, false) }

// findKind is find, for the version's quarantine or for its other instances.
func (w *worker) findKind(ref catalog.Ref, quarantine bool) *version {
	if w == nil {
		return nil
	}
	for _, v := range w.versions {
		if v.ref == ref && v.quarantine == quarantine {
			return v
		}
	}
	return nil
}

// backoffLeft is how long a version that keeps crashing must wait before it starts again.
func (w *worker) backoffLeft(now time.Duration, ref catalog.Ref) time.Duration {
	if w.crashedVersion != ref {
		return 0
	}
	return w.backoff.Wait(now)
}

func (v *version) restartCalm(now time.Duration) {
	v.calmSince = now
	v.calmCPU = 0
}
