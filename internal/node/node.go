// Package node builds the parts of a node and joins them. It is the only
// package that knows them all.
package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/control/rotation"
	"github.com/hearth-workers/hearth/internal/node/disk"

	"github.com/hearth-workers/hearth/internal/state/r2"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/hearth-workers/hearth/internal/bindings"
	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/control/s3api"
	"github.com/hearth-workers/hearth/internal/cron"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/edge"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/node/stores"
	"github.com/hearth-workers/hearth/internal/runtime/hyperdrive"
	"github.com/hearth-workers/hearth/internal/runtime/launcher"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/alarms"
	"github.com/hearth-workers/hearth/internal/state/chunks"
	"github.com/hearth-workers/hearth/internal/state/group"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/queues"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/tails"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

// Node is a running node.
type Node struct {
	// Config has the defaults filled in, and the addresses as they were bound.
	Config
	Access Access
	// KeyFile is where the cluster key is, if this start made it. CAFile is set with TLS.
	KeyFile, CAFile string
	// SandboxGot and CgroupsGot say how instances are confined.
	SandboxGot, CgroupsGot string
	// FreezingGot says whether idle instances are frozen.
	FreezingGot string

	log         *slog.Logger
	metrics     *prometheus.Registry
	data        dataDir
	key         clusterkey.Key
	backend     *stores.Store
	store       store.Backend
	writes      *upkeep.WriteCounter
	quotas      *upkeep.Quotas
	r2          *r2.Buckets
	blobs       *blob.Store
	chunks      *chunks.Cache
	catalog     *catalog.Catalog
	gossip      *peer.Gossip
	cluster     *peer.Cluster
	homes       *homes.Homes
	confinement workerd.Confinement
	freezing    freezing
	launcher    *launcher.Launcher
	pool        *pool.Pool
	dispatcher  *dispatch.Dispatcher
	groups      *group.Groups
	leases      *lease.Leases
	gateway     *s3gateway.Gateway
	buckets     *s3api.Server
	alarms      *alarms.Scheduler
	crons       *cron.Scheduler
	queues      *queues.Sender
	tails       *tails.Tails
	observer    observer
	rooms       *room.Rooms
	edge        *edge.Edge
	certFiles   *certs.Files
	uploads     *certs.Uploads
	calls       *bindings.Calls
	databases   *hyperdrive.Databases
	cache       *cache.Cache
	usage       usage.Log
	tracer      *spans.Tracer

	visitors, secure, api net.Listener
	healthy, drained      atomic.Bool
	// wantedWeight is the operator's last word. The node has it whenever it is in the ring.
	wantedWeight atomic.Int64
	disk         disk.Watch
	rotator      *rotation.Rotator
	// undo takes the parts down, last first.
	undo []func(context.Context)
}

// Start returns a node that serves. It tells the user of slow steps on progress.
func Start(ctx context.Context, config Config, log *slog.Logger, progress io.Writer) (_ *Node, err error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	n := &Node{Config: config, log: log, metrics: prometheus.NewRegistry(), data: dataDir(config.Data)}
	n.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, step := range []func(context.Context) error{
		n.openData,
		n.listen,
		n.openCatalog,
		func(ctx context.Context) error { return n.build(ctx, progress) },
		n.join,
		n.serve,
	} {
		if err := step(ctx); err != nil {
			n.close(ctx)
			return nil, err
		}
	}
	n.wantedWeight.Store(int64(n.Weight))
	n.enterRing(ctx)
	if n.freezing.config.On() {
		n.background(n.dispatcher.KeepHomesFilled)
	}
	n.background(n.alarms.Run)
	n.background(n.crons.Run)
	n.background(n.queues.Run)
	n.background(n.groups.Run)
	n.background(n.groups.BoundDisks)
	myTurn := func() bool { return doesUpkeep(n.homes) }
	n.background(func(ctx context.Context) { upkeep.KeepCollecting(ctx, n.store, n.catalog, myTurn, n.log) })
	n.everyInTurn(upkeep.QuotasEvery, func(ctx context.Context) { n.logFailure("measuring storage", n.quotas.Update(ctx)) })
	n.keepHostnames()
	purger := &upkeep.Purger{Store: n.store, Catalog: n.catalog, Log: n.log, PurgeCertificates: n.certificateSweeper().Purge}
	n.everyInTurn(upkeep.PurgeEvery, purger.PurgeDue)
	n.keepExpiring()
	n.keepObserving()
	n.every(usage.FlushEvery, n.flushUsage)
	n.healthy.Store(true)
	n.watchDisk()
	return n, nil
}

// doesUpkeep reports whether this node looks after the store. All data centers
// share that, so one node of them all does.
func doesUpkeep(h *homes.Homes) bool { return h.GlobalFor("upkeep", homes.Upkeep).Self }

func (n *Node) onClose(undo func(context.Context)) { n.undo = append(n.undo, undo) }

// background runs a loop until the node closes.
func (n *Node) background(loop func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	n.onClose(func(context.Context) {
		stop()
		running.Wait()
	})
}

// every repeats work until the node closes.
func (n *Node) every(period time.Duration, work func(context.Context)) {
	n.background(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(period):
				work(ctx)
			}
		}
	})
}

// everyInTurn is every for work that only the node which looks after the store does.
func (n *Node) everyInTurn(period time.Duration, work func(context.Context)) {
	n.every(period, func(ctx context.Context) {
		if doesUpkeep(n.homes) {
			work(ctx)
		}
	})
}

func (n *Node) logFailure(doing string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		n.log.Warn(doing+" failed", "error", err)
	}
}

func (n *Node) flushUsage(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	n.countUsage()
	err := n.usage.Flush(ctx, time.Now())
	// While the store is down, that has been logged once.
	if !n.storeIsDown() {
		n.logFailure("writing usage", err)
	}
}

func (n *Node) close(ctx context.Context) {
	for _, undo := range slices.Backward(n.undo) {
		undo(ctx)
	}
}

func (n *Node) openData(context.Context) error {
	lock, err := n.data.lock()
	if err != nil {
		return err
	}
	n.onClose(func(context.Context) { _ = lock.Close() })
	if n.Name == "" {
		n.Name, _, err = n.data.remembered(nameFile, freshName)
	}
	return cmp.Or(err, n.check())
}

// InstanceCPU returns what the node's instances have used so far.
func (n *Node) InstanceCPU() time.Duration { return n.pool.CPU() }
