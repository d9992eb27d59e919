package node

import (
	"cmp"
	"context"
	"encoding/hex"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/node/version"
	"github.com/hearth-workers/hearth/internal/runtime/assets"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
)

func (n *Node) startEngine(ctx context.Context, progress io.Writer, assets string) (_ *workerd.Engine, err error) {
	if n.Workerd, err = workerd.Locate(ctx, n.Workerd, progress); err != nil {
		return nil, err
	}
	n.confinement.Assets = assets
	if n.confinement.Sandbox, n.SandboxGot, err = sandbox.Open(n.Sandbox, n.Workerd, "--version"); err != nil {
		return nil, err
	} else if n.confinement.Sandbox == nil && n.Sandbox == sandbox.Auto {
		n.log.Warn("instances run as the node's user, with all its files and its network", "sandbox", n.SandboxGot)
	}
	n.confinement.Cgroups, n.CgroupsGot = sandbox.OpenCgroups(cmp.Or(n.Cgroup, sandbox.OwnCgroup()))
	return workerd.New(n.Workerd, n.data.path("run"), n.confinement)
}

func (n *Node) startPool(ctx context.Context, progress io.Writer) error {
	n.Cores, n.Memory = cmp.Or(n.Cores, runtime.GOMAXPROCS(0)), cmp.Or(n.Memory, machineMemory()/2)
	folders, err := assets.New(n.data.path("assets"), n.catalog, n.blobs)
	if err != nil {
		return err
	}
	n.onClose(func(context.Context) { folders.Close() })
	e, err := n.startEngine(ctx, progress, folders.Root)
	if err != nil {
		return err
	}
	n.gateway = s3gateway.New(n.store, n.data.path("leases"), func(account string) catalog.Fullness {
		return cmp.Or(n.catalog.Snapshot().Accounts.Get(account), new(catalog.Account)).Fullness
	}, n.log, n.metrics)
	n.gateway.FenceEarlier()
	n.pool = pool.New(pool.Config{
		State: pool.State{
			Gateway: n.gateway, Assets: folders, Surround: n.surround,
			Ended: func(key catalog.WorkerKey) { n.waker.Look(key) }, Spread: func(hold pool.Hold) bool { return n.waker.Spread(hold) },
		},
		Engine: e, Calls: &n.calls, Catalog: n.catalog, Policy: n.Policy, Log: n.log, Metrics: n.metrics,
		Memory: int64(n.Memory), Cores: n.Cores, Spares: n.Spares, RequestCPU: n.RequestCPU,
		Startup: workerd.Limits{CPU: n.StartupCPU, Memory: int64(n.InstanceMemory)},
	})
	n.usage.Store, n.usage.Take = n.store, n.pool.TakeUsage
	n.onClose(n.flushUsage)
	n.tracer = spans.New(n.OTLPEndpoint, n.TraceShare, "service.name", "hearth", "service.version", version.Hearth(), "service.instance.id", n.Name)
	n.onClose(n.tracer.Close)
	n.onClose(func(ctx context.Context) {
		// waitUntil work may use the cache until the last instance has ended.
		if n.pool.Close(ctx); n.cache != nil {
			n.cache.Close()
			n.cache.Origins.Close()
		}
		_ = e.Close()
	})
	return nil
}

// surround says how a stateful instance reaches the others of its group.
func (n *Node) surround(worker catalog.WorkerKey, around *workerd.Surroundings) {
	view := n.cluster.View()
	around.Cluster.Host = view.Self.Address[:strings.LastIndexByte(view.Self.Address, ':')]
	around.Cluster.Secret = hex.EncodeToString(n.key.Derive("group/" + string(worker)))
	around.Hints = slices.ContainsFunc(view.Peers, func(p *peer.Peer) bool { return len(p.Regions) > 0 })
}
