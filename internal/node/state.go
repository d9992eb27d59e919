package node

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/hearth-workers/hearth/internal/state/r2"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/launcher"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/alarms"
	"github.com/hearth-workers/hearth/internal/state/group"
	"github.com/hearth-workers/hearth/internal/state/group/protocol"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
	"github.com/hearth-workers/hearth/internal/state/tunnel"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

// buildValues makes the two ways in which values reach the store.
func (n *Node) buildValues() {
	n.gateway = s3gateway.New(s3gateway.Config{
		Chunks:    n.chunks,
		SpaceOf:   n.spaceForObjects,
		DeletedOf: func(account string) []catalog.Deleted { return n.catalog.Snapshot().DeletedOf(account) },
		Log:       n.log,
		Metrics:   n.metrics,
	})
	n.r2 = r2.New(r2.Config{
		Store:           n.store,
		Chunks:          n.chunks,
		IsRemote:        n.backend.IsRemote,
		IsBeingRestored: func(account string) bool { return n.catalog.Snapshot().IsBeingRestored(account) },
		SpaceOf:         func(account string) catalog.Space { return n.catalog.Snapshot().SpaceOf(account) },
	})
	n.quotas = &upkeep.Quotas{Store: n.store, Catalog: n.catalog, Written: n.writes.Share(n.cluster), SizeOf: n.dispatcher.SizeOf}
}

// buildState makes what stateful Workers need.
func (n *Node) buildState() {
	n.leases = lease.New(lease.Config{Store: n.store, Cluster: n.cluster, Log: n.log, OnCutOff: func(bool) { n.tellIfCutOff() }})
	n.onClose(func(context.Context) { n.leases.Close() })
	n.alarms = alarms.New(alarms.Config{
		Catalog:      n.catalog,
		Cluster:      n.cluster,
		Homes:        n.homes,
		Store:        n.store,
		Metrics:      n.metrics,
		CountRequest: n.gateway.CountRequest,
		Wake: func(ctx context.Context, ref catalog.Ref, keepFor time.Duration) {
			n.pool.Ensure(ctx, ref, core.ForAlarm, keepFor)
		},
		Overdue: func(ctx context.Context, worker catalog.WorkerKey) { n.groups.Refresh(ctx, worker) },
	})
	timing := protocol.DefaultTiming(n.SleepAfter)
	n.groups = group.New(group.Config{
		Store:       n.store,
		Catalog:     n.catalog,
		Cluster:     n.cluster,
		Pool:        n.pool,
		Leases:      n.leases,
		Rosters:     roster.New(roster.Config{Store: n.store, Catalog: n.catalog, Cluster: n.cluster, Leases: n.leases, Timing: timing}),
		Tunnels:     tunnel.New(n.cluster, n.leases, n.log),
		Alarms:      n.alarms,
		Policy:      n.Policy,
		Timing:      timing,
		HostMemory:  int64(n.InstanceMemory) * launcher.HostMemoryFactor,
		AccountDisk: cmp.Or(int64(n.AccountDisk), n.diskSpace().Size/4, math.MaxInt64),
		Log:         n.log,
		Load: func(ctx context.Context, ref catalog.Ref, m *catalog.Manifest, c *workerd.Cluster) (group.Process, core.Startup, error) {
			return n.launcher.Load(ctx, ref, m, c)
		},
		OpenBucket: func(folders layout.Group, view store.Store, host workerd.Connections) group.Bucket {
			return n.gateway.Open(folders, view, host)
		},
	})
}

// spaceForObjects is what an account's quota allows, unless its share of this node's disk allows less.
func (n *Node) spaceForObjects(account string) catalog.Space {
	if !n.groups.HasDisk(account) {
		return catalog.Space{Fullness: catalog.TwiceOver, Refusal: "The account's open objects and databases take all that it may have of a node's disk. " +
			"Ask the operator for a larger --account-disk."}
	}
	return n.catalog.Snapshot().SpaceOf(account)
}

// storeIsDown reports whether this node cannot use the store. One that holds no lease knows by its catalog.
func (n *Node) storeIsDown() bool { return n.leases.CutOff() || n.catalog.Failing() }

// tellIfCutOff lets other nodes know of that.
func (n *Node) tellIfCutOff() {
	cutOff := n.storeIsDown()
	n.cluster.SetStatus(func(s *peer.Status) { s.CutOff = cutOff })
}
