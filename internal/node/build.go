package node

import (
	"cmp"
	"context"
	"io"
	"net"
	"runtime"
	"time"

	"github.com/hearth-workers/hearth/internal/bindings"
	"github.com/hearth-workers/hearth/internal/bindings/ratelimit"
	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cron"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/node/version"
	"github.com/hearth-workers/hearth/internal/runtime/assets"
	"github.com/hearth-workers/hearth/internal/runtime/hyperdrive"
	"github.com/hearth-workers/hearth/internal/runtime/kvcache"
	"github.com/hearth-workers/hearth/internal/runtime/launcher"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/queues"
	"github.com/hearth-workers/hearth/internal/tails"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// build makes the parts that run Workers, each after those that it uses. They are closed in the
// opposite order, so a part's onClose is registered before those of the parts that need it.
func (n *Node) build(ctx context.Context, progress io.Writer) error {
	n.Cores = cmp.Or(n.Cores, runtime.GOMAXPROCS(0))
	n.Memory = cmp.Or(n.Memory, machineMemory()/2)

	folders, err := assets.New(n.data.path("assets"), n.catalog, n.blobs)
	if err != nil {
		return err
	}
	n.onClose(func(context.Context) { folders.Close() })
	engine, err := n.openEngine(ctx, progress, folders.Root)
	if err != nil {
		return err
	}
	n.onClose(func(context.Context) { _ = engine.Close() })

	n.freezing = tryFreezing(ctx, n.Config, engine, n.data.path("run"))
	n.FreezingGot = n.freezing.got
	if n.freezing.unavailable {
		n.log.Warn("idle instances are evicted, and start cold", "freezing", n.FreezingGot)
	}
	if err := n.openPeerPort(); err != nil {
		return err
	}
	origins := origin.New(n.AllowOutbound)
	n.onClose(func(context.Context) { origins.Close() })
	if err := n.openCache(origins); err != nil {
		n.gossip.Leave(ctx)
		return err
	}

	n.buildDispatch()
	n.buildValues()
	n.databases = &hyperdrive.Databases{Dial: func(ctx context.Context, address string) (net.Conn, error) {
		return origins.Dial(ctx, address, false)
	}}
	n.calls = &bindings.Calls{
		Databases:     n.databases,
		Tracer:        n.tracer,
		Catalog:       n.catalog,
		Cache:         n.cache,
		Origins:       origins,
		Dispatcher:    n.dispatcher,
		Tails:         n.tails,
		Buckets:       n.r2,
		RateLimits:    ratelimit.New(n.cluster, n.homes),
		Usage:         &n.usage,
		Log:           n.log,
		KV:            kvcache.New(n.storeIsDown, n.metrics),
		BatchLateness: bindings.NewBatchLateness(n.metrics),
	}
	n.launcher = launcher.New(launcher.Config{
		Engine:     engine,
		Freezer:    n.freezing.freezer,
		Catalog:    n.catalog,
		Blobs:      n.blobs,
		Assets:     folders,
		Calls:      n.calls,
		Log:        n.log,
		Cores:      n.Cores,
		Spares:     n.Spares,
		Limits:     workerd.Limits{CPU: n.StartupCPU, Memory: int64(n.InstanceMemory)},
		RequestCPU: n.RequestCPU,
		QueryCPU:   n.QueryCPU,
		Traces:     n.tracer != nil,
		Logs:       n.observer.logs,
		Figures:    n.observer.Counter,
		Usage:      &n.usage,

		OwnCodeOnly: n.runsOwnCodeOnly(),
	})
	n.onClose(func(context.Context) { n.launcher.Close() })
	n.buildState()
	n.buildBuckets()

	// Workers call Workers, and Tail Workers are Workers, so these two close a circle.
	n.pool.Start(n.groups, n.dispatcher.PrewarmCallees)
	n.tails.Start(n.dispatcher.Invoke)

	// Each of these needs the ones after it: peers' requests run in instances, instances make
	// traces until their waitUntil work ends, and delivering those may start Tail Workers.
	n.onClose(func(ctx context.Context) {
		n.gossip.Leave(ctx)
		n.pool.Drain(ctx)
		n.tails.Close(ctx)
		n.pool.Close(ctx)
	})
	n.crons = cron.New(cron.Config{
		Catalog:    n.catalog,
		Homes:      n.homes,
		Leases:     n.leases,
		Store:      n.store,
		Log:        n.log,
		Metrics:    n.metrics,
		Call:       cron.CallBy(n.dispatcher),
		IsResident: n.dispatcher.IsResident,
		Cores:      n.Cores,
	})
	n.onClose(n.crons.Close)
	n.queues = &queues.Sender{Catalog: n.catalog, Homes: n.homes, Log: n.log, Call: n.callState}
	return nil
}

func (n *Node) openEngine(ctx context.Context, progress io.Writer, assetRoot string) (_ *workerd.Engine, err error) {
	n.Workerd, err = workerd.Locate(ctx, n.Workerd, progress)
	if err != nil {
		return nil, err
	}
	n.confinement.Assets = assetRoot
	n.confinement.Sandbox, n.SandboxGot, err = sandbox.Open(n.Sandbox, n.Workerd, "--version")
	if err != nil {
		return nil, err
	}
	if n.runsOwnCodeOnly() {
		n.log.Warn("instances run as the node's user, so only the first account's Workers run here; see docs/security.md", "sandbox", n.SandboxGot)
	}
	n.confinement.Cgroups, n.CgroupsGot = sandbox.OpenCgroups(cmp.Or(n.Cgroup, sandbox.OwnCgroup()))
	return workerd.New(n.Workerd, n.data.path("run"), n.confinement)
}

func (n *Node) runsOwnCodeOnly() bool {
	return n.confinement.Sandbox == nil && n.Sandbox != sandbox.Off
}

func (n *Node) openPeerPort() (err error) {
	n.gossip, err = peer.Listen(peer.Config{
		Name:       n.Name,
		Datacenter: n.Datacenter,
		Listen:     n.PeerListen,
		Advertise:  n.PeerAdvertise,
		CacheMiB:   int(n.CacheSize >> 20),
		Features:   n.Features,
		Regions:    n.Region,
		Key:        n.key,
		Store:      n.store,
		Log:        n.log,
	})
	if err != nil {
		return err
	}
	n.cluster = n.gossip.Cluster()
	n.PeerListen = n.cluster.View().Self.Address
	n.homes = homes.New(n.cluster, n.catalog, n.metrics)
	return nil
}

func (n *Node) openCache(origins *origin.Origins) (err error) {
	n.cache, err = cache.Open(cache.Config{
		Dir:          n.data.path("cache"),
		Size:         int64(n.CacheSize),
		Catalog:      n.catalog,
		Cluster:      n.cluster,
		Homes:        n.homes,
		Origins:      cacheOrigins{n, origins},
		Metrics:      n.metrics,
		DebugHeaders: n.DebugHeaders,
	})
	if err == nil {
		n.onClose(func(context.Context) { n.cache.Close() })
	}
	return err
}

// buildDispatch makes the pool, what places requests on it, and what records them.
func (n *Node) buildDispatch() {
	n.tracer = spans.New(n.OTLPEndpoint, n.TraceShare,
		"service.name", "hearth", "service.version", version.Hearth(), "service.instance.id", n.Name)
	n.onClose(n.tracer.Close)
	n.buildObserver(n.tracer)
	n.pool = pool.New(pool.Config{
		Observer:     n.observer,
		Catalog:      n.catalog,
		Policy:       n.Policy,
		Memory:       int64(n.Memory),
		Cores:        n.Cores,
		MaxInstances: n.freezing.maxInstances,
		Freezer:      n.freezing.config,
		Log:          n.log,
		Metrics:      n.metrics,
	})
	n.usage.Store = n.store
	n.onClose(n.flushUsage)

	n.tails = tails.New(tails.Config{
		Catalog: n.catalog,
		Cluster: n.cluster,
		Homes:   n.homes,
		Log:     n.log,
		Metrics: n.metrics,
	})

	n.dispatcher = dispatch.New(dispatch.Config{
		Policy:     n.Policy,
		Pool:       n.pool,
		Catalog:    n.catalog,
		Cluster:    n.cluster,
		Homes:      n.homes,
		Tails:      n.tails,
		Tracer:     n.tracer,
		Logs:       n.observer.logs,
		Log:        n.log,
		Metrics:    n.metrics,
		ExpectCall: func(folder string) { n.groups.ExpectCall(folder) },
		RefuseAll:  n.DebugRefuse,
		Memory:     int64(n.Memory),
		Cores:      n.Cores,
		SpaceOf:    n.spaceForObjects,
		RecentUse: func(ctx context.Context) (usage.Counts, error) {
			byMeter, err := usage.Recent(ctx, n.store, time.Now())
			return byMeter.ByWorker(n.catalog.Snapshot()), err
		},
	})
}

// join makes the node answer its peers, and meets them.
func (n *Node) join(ctx context.Context) error {
	n.background(n.dispatcher.Run)
	n.rooms = room.New(room.Config{
		Catalog: n.catalog,
		Cluster: n.cluster,
		Homes:   n.homes,
		Store:   n.store,
		Key:     n.key,
		Log:     n.log,
		Metrics: n.metrics,
	})
	n.onClose(n.rooms.Close)
	if err := n.buildEdge(); err != nil {
		return err
	}
	n.answerPeers()
	catalogPeers := n.homes.CatalogPeers()
	if err := n.gossip.Join(ctx); err != nil {
		return err
	}
	// A change that was announced before the others knew this node is not missed.
	if _, err := n.catalog.Sync(ctx); err != nil {
		return err
	}
	n.catalog.Connect(catalogPeers)
	n.every(time.Second, func(context.Context) {
		n.tellIfCutOff()
		n.gossip.UseCurrentKey()
	})
	return nil
}
