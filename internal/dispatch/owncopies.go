package dispatch

import (
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/dispatch/placement"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
)

// mayCopy reports whether this node could run a call on a copy of its own, to spare the hop.
// A node of weight 0 runs nothing.
func (d *Dispatcher) mayCopy(call *Call, request placement.Request[*peer.Peer]) bool {
	awayFromHome := len(request.Ranked) > 0 && !request.Ranked[0].Self
	if request.Policy != policy.Adaptive || !awayFromHome || request.Self.Weight == 0 || call.Pin != pool.Unpinned {
		return false
	}
	// Without the store, a new copy would fail the KV reads that its home can still answer from memory.
	return homes.Storing.Fits(request.Self) || d.config.Pool.Has(call.Ref)
}

func (d *Dispatcher) keepsCopy(key catalog.WorkerKey) bool {
	d.ownCopiesMu.Lock()
	defer d.ownCopiesMu.Unlock()
	return d.ownCopies.Keeps(key)
}

func (d *Dispatcher) countForCopy(key catalog.WorkerKey, memory int64) {
	d.ownCopiesMu.Lock()
	defer d.ownCopiesMu.Unlock()
	d.ownCopies.Served(time.Since(d.epoch), key, 1, memory)
}

func (d *Dispatcher) sweepCopies() {
	d.ownCopiesMu.Lock()
	defer d.ownCopiesMu.Unlock()
	d.ownCopies.Sweep(time.Since(d.epoch))
}
