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

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/cluster/homes"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/edge"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/runtime/bindings"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/alarms"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/upkeep"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
	"github.com/hearth-workers/hearth/internal/telemetry/tails"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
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

	log         *slog.Logger
	metrics     *prometheus.Registry
	data        dataDir
	key         clusterkey.Key
	store       store.Store
	blobs       *blob.Store
	gateway     *s3gateway.Gateway
	waker       *alarms.Waker
	catalog     *catalog.Catalog
	cluster     *peer.Cluster
	homes       *homes.Homes
	pool        *pool.Pool
	shard       *dispatch.Shard
	tails       *tails.Tails
	rooms       *room.Rooms
	edge        *edge.Edge
	cache       *cache.Cache
	calls       bindings.Calls
	usage       usage.Log
	tracer      *spans.Tracer
	confinement workerd.Confinement

	visitors, secure, api net.Listener
	healthy, drained      atomic.Bool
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
		func(ctx context.Context) error { return n.startPool(ctx, progress) },
		n.join,
		n.serve,
	} {
		if err := step(ctx); err != nil {
			n.close(ctx)
			return nil, err
		}
	}
	n.shard.SetWeight(ctx, n.Weight)
	n.background(n.waker.Run)
	n.background(func(ctx context.Context) {
		upkeep.KeepCollecting(ctx, n.store, func() bool { return n.homes.Now().Workers.Home("upkeep").Self }, n.log)
	})
	n.every(time.Minute, func(ctx context.Context) {
		if n.homes.Now().Workers.Home("upkeep").Self {
			n.complain("measuring storage", upkeep.JudgeStorage(ctx, n.store, n.catalog))
		}
	})
	n.every(usage.FlushEvery, n.flushUsage)
	n.healthy.Store(true)
	return n, nil
}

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

func (n *Node) complain(doing string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		n.log.Warn(doing+" failed", "error", err)
	}
}

func (n *Node) flushUsage(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	n.complain("writing usage", n.usage.Flush(ctx, time.Now()))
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

func (n *Node) join(ctx context.Context) (err error) {
	n.cluster, err = peer.Listen(peer.Config{
		Name: n.Name, Datacenter: n.Datacenter, Listen: n.PeerListen, Advertise: n.PeerAdvertise,
		CacheMiB: int(n.CacheSize >> 20), Features: n.Features, Regions: n.Region, Key: n.key, Store: n.store, Log: n.log,
	})
	if err != nil {
		return err
	}
	n.onClose(n.cluster.Leave)
	n.PeerListen, n.homes = n.cluster.View().Self.Address, homes.New(n.cluster, n.catalog, n.metrics)
	n.tails = tails.New(tails.Config{Catalog: n.catalog, Cluster: n.cluster, Homes: n.homes, Log: n.log, Metrics: n.metrics})
	n.onClose(n.tails.Close)
	n.shard = dispatch.New(dispatch.Config{
		Tails: n.tails, Policy: n.Policy, Pool: n.pool, Catalog: n.catalog, Cluster: n.cluster, Homes: n.homes,
		Log: n.log, Metrics: n.metrics, RefuseAll: n.DebugRefuse, Tracer: n.tracer,
	})
	n.tails.Invoke = n.shard.Invoke
	n.calls.Catalog, n.calls.Shard, n.calls.Origins = n.catalog, n.shard, origin.New(n.AllowOutbound)
	n.cache, err = cache.Open(cache.Config{
		Dir: n.data.path("cache"), Size: int64(n.CacheSize), Catalog: n.catalog, Cluster: n.cluster, Homes: n.homes,
		Origins: n.calls.Origins, Metrics: n.metrics, DebugHeaders: n.DebugHeaders,
	})
	if err != nil {
		return err
	}
	n.calls.Cache = n.cache
	n.background(n.shard.Run)
	n.waker = alarms.New(alarms.Config{Catalog: n.catalog, Cluster: n.cluster, Homes: n.homes, Gateway: n.gateway, Pool: n.pool, SleepAfter: n.SleepAfter})
	n.rooms = room.New(room.Config{Catalog: n.catalog, Cluster: n.cluster, Homes: n.homes, Store: n.store, Key: n.key, Log: n.log, Metrics: n.metrics})
	n.onClose(n.rooms.Close)
	n.answerPeers()
	if err := n.cluster.Join(ctx); err != nil {
		return err
	}
	// A change that was announced before the others knew this node is not missed.
	_, err = n.catalog.Sync(ctx)
	return err
}
