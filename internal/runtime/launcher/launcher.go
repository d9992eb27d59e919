// Package launcher makes the real process of an instance: it takes a spare workerd, loads a
// Worker into it, and connects its static files, its output and its calls to the node. It does
// not decide when a process starts or ends.
package launcher

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/assets"
	"github.com/hearth-workers/hearth/internal/runtime/freezer"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/python"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

const (
	// startSlack multiplies the CPU that top-level code may use, as this node may be slower than
	// the one that checked the deploy.
	startSlack = 3
	// HostMemoryFactor multiplies a host's memory limit. Many objects share a host, and storage Workers hold KV values.
	HostMemoryFactor = 4
	// loadsPerCore bounds the loads that are under way at once.
	loadsPerCore = 4
	// startOverhead is about what a start takes besides the process's CPU.
	startOverhead = 2 * time.Millisecond
)

// Config is what a Launcher is made from.
type Config struct {
	// Logs, Figures and Usage get what instances tell of their invocations.
	Usage   *usage.Log
	Logs    *logs.Keeper
	Figures *figures.Counter

	Engine  *workerd.Engine
	Freezer *freezer.Freezer
	Catalog *catalog.Catalog
	Blobs   *blob.Store
	Assets  *assets.Folders
	Calls   Calls
	Log     *slog.Logger

	Cores  int
	Spares int
	// Limits has the CPU for top-level code, and the memory for an instance at any time.
	Limits workerd.Limits
	// RequestCPU is the limit for a Worker that does not set its own.
	RequestCPU time.Duration
	// QueryCPU is the limit for a D1 query.
	QueryCPU time.Duration
	// Traces is set if the node has somewhere to send Workers' spans.
	Traces bool
	// OwnCodeOnly is set on a node that lacks the sandbox, unless the operator has turned that off.
	OwnCodeOnly bool
}

// Calls answers what instances send to the node.
type Calls interface {
	Serve(*invocation.Caller, http.ResponseWriter, *http.Request)
	ServeRPC(caller *invocation.Caller, binding string, conn net.Conn, in *bufio.Reader)
	// Logged gets console output that belongs to no trace. It must not block.
	Logged(caller *invocation.Caller, level, text string)
	// ObjectThrew gets an invocation of a Durable Object that has ended with an exception. It must not block.
	ObjectThrew(caller *invocation.Caller, ended *invocation.Ended)
}

// Launcher makes a node's processes.
type Launcher struct {
	config Config
	spares map[workerd.Kind]*spares
	// storageHosts maps the ID of a storage Worker's class to its *spares.
	storageHosts sync.Map
	// loadSlots has a slot for each load of an instance that is under way, and checkSlots for each check of a deploy.
	loadSlots, checkSlots chan struct{}

	python python.Runtime
	// snapshots has those that are being made for a start, by their inputs. snapshotSlots has a slot for each that has a process.
	snapshots     singleflight.Group
	snapshotSlots chan struct{}

	life  context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// New returns a Launcher that has begun to fill its spares.
func New(config Config) *Launcher {
	l := &Launcher{
		config:        config,
		loadSlots:     make(chan struct{}, loadsPerCore*config.Cores),
		checkSlots:    make(chan struct{}, config.Cores),
		snapshotSlots: make(chan struct{}, config.Cores),
	}
	l.life, l.stop = context.WithCancel(context.Background())
	spawn := func(kind workerd.Kind) func(context.Context) (spare, error) {
		return func(context.Context) (spare, error) {
			process, err := config.Engine.Spawn(kind)
			return spare{Process: process}, err
		}
	}
	l.spares = map[workerd.Kind]*spares{
		workerd.Stateless: newSpares(config.Spares, refillAfter, spawn(workerd.Stateless)),
		workerd.Stateful:  newSpares(min(config.Spares, 1), refillHostAfter, spawn(workerd.Stateful)),
	}
	l.refill(l.spares[workerd.Stateless])
	return l
}

// Close ends the spares.
func (l *Launcher) Close() {
	l.stop()
	l.tasks.Wait()
}

// Load makes the process of an instance or a host. cluster is nil for an instance. A host is parked.
// An error that the Worker's own code caused wraps pool.ErrBrokenCode.
func (l *Launcher) Load(
	ctx context.Context, ref catalog.Ref, m *catalog.Manifest, cluster *workerd.Cluster,
) (_ *Process, _ core.Startup, err error) {
	// The code is not at fault, so another node may run it.
	if err := l.checkSandboxed(m.Worker); err != nil {
		return nil, core.Startup{}, err
	}
	if lost := m.LostSecrets(); len(lost) > 0 {
		return nil, core.Startup{}, fmt.Errorf("%w: the secrets %s were lost with an earlier cluster key. Set each again with: wrangler secret put",
			pool.ErrBrokenCode, strings.Join(lost, ", "))
	}
	began := time.Now()
	p := &Process{launcher: l, caller: invocation.NewCaller(m, ref)}
	p.caller.MapStack = l.sourceMapper(m.SourceMaps)
	attachments := workerd.Attachments{Cluster: cluster, GrantKey: l.config.Catalog.GrantKey(m.Worker)}
	w := l.config.Catalog.Snapshot().Workers.Get(string(m.Worker))
	attachments.Observed = m.LogRate > 0 || w != nil && w.LogRate > 0
	if w != nil && l.config.Traces {
		attachments.TraceRate = cmp.Or(m.TraceRate, w.TraceRate)
		if w.Serves(ref.Manifest) {
			attachments.TraceRate = cmp.Or(w.TraceRate, m.TraceRate)
		}
	}
	if m.Assets != nil {
		p.assets, err = l.config.Assets.Open(m.Assets.Index)
		if err != nil {
			return nil, core.Startup{}, err
		}
		p.assetRewrites = m.Assets.Rewrites
		attachments.Assets = p.assets.Path
	}

	limits := l.config.Limits
	limits.CPU *= startSlack
	if m.IsPython() {
		if attachments.Python, err = l.programToStart(ctx, m, limits); err != nil {
			p.Close(ctx)
			return nil, core.Startup{}, blameCode(err)
		}
	}
	if ref.Host {
		limits.Memory *= HostMemoryFactor
	}
	var loaded workerd.Startup
	onLog := l.newOutput(p.caller).take
	if ref.Host && m.Worker.IsKVOrD1() {
		p.Process, loaded, err = l.takeStorageHost(ctx, m, limits, cluster, onLog)
	} else {
		p.Process, loaded, err = l.load(ctx, l.loadSlots, m, limits, attachments, onLog)
	}
	if err != nil {
		p.Close(ctx)
		return nil, core.Startup{}, blameCode(err)
	}

	startup := core.Startup{
		// Time spent waiting for a core says nothing about the Worker.
		Cost:        min(time.Since(began), loaded.CPU+startOverhead),
		CPU:         p.CPU(),
		Memory:      loaded.Memory,
		CPULimit:    l.config.RequestCPU,
		MemoryLimit: limits.MemoryLimit(m),
	}
	if m.CPUMillis > 0 {
		startup.CPULimit = time.Duration(m.CPUMillis) * time.Millisecond
	}
	if m.Worker.IsDatabase() {
		startup.CPULimit = l.config.QueryCPU
	}
	return p, startup, nil
}

// blameCode marks an error that the Worker's own code caused.
func blameCode(err error) error {
	if _, broken := errors.AsType[*workerd.StartError](err); broken {
		return fmt.Errorf("%w: %w", pool.ErrBrokenCode, err)
	}
	return err
}

// Check runs a Worker's top-level code once, in a process that has no state and then ends.
func (l *Launcher) Check(ctx context.Context, m *catalog.Manifest) (workerd.Startup, error) {
	if err := l.checkSandboxed(m.Worker); err != nil {
		return workerd.Startup{}, &workerd.StartError{Message: err.Error()}
	}
	if _, err := python.ReleaseFor(m); m.IsPython() && err != nil {
		return workerd.Startup{}, &workerd.StartError{Message: err.Error()}
	}
	if err := l.config.Engine.CheckFlags(ctx, m, l.config.Limits); err != nil {
		return workerd.Startup{}, err
	}
	var attachments workerd.Attachments
	var snapshot *catalog.PythonSnapshot
	if m.IsPython() {
		var err error
		if attachments.Python, snapshot, err = l.programToCheck(ctx, m); err != nil {
			return workerd.Startup{}, err
		}
	}
	var dropped []string
	process, startup, err := l.load(ctx, l.checkSlots, m, l.config.Limits, attachments, func(entry workerd.Log) {
		if rules := entry.DroppedRules(); rules != "" {
			dropped = append(dropped, rules)
		}
	})
	if err != nil {
		return workerd.Startup{}, err
	}
	process.Kill()
	// All its output has been read by then.
	<-process.Done()
	startup.DroppedRules = dropped
	startup.Python = snapshot
	return startup, nil
}

// checkSandboxed keeps other people's code from running with the node's files and network.
// The operator's own is that of the first account, outside its dispatch namespaces.
func (l *Launcher) checkSandboxed(worker catalog.WorkerKey) error {
	if !l.config.OwnCodeOnly || worker.Account() == l.config.Catalog.Snapshot().FirstAccount() && worker.Namespace() == "" {
		return nil
	}
	return errors.New("this node has no sandbox, so it runs no Worker of a further account or of a dispatch namespace. " +
		"The operator can allow it user namespaces, as docs/security.md says, or start it with --sandbox off")
}

// load gives a Worker to a spare, once one of the slots is free.
func (l *Launcher) load(
	ctx context.Context,
	slots chan struct{},
	m *catalog.Manifest,
	limits workerd.Limits,
	attachments workerd.Attachments,
	onLog func(workerd.Log),
) (*workerd.Process, workerd.Startup, error) {
	free, err := l.awaitTurn(ctx, slots, m)
	if err != nil {
		return nil, workerd.Startup{}, err
	}
	defer free()
	return l.loadSpare(ctx, m, limits, attachments, onLog)
}

// awaitTurn takes one of the slots, and only then brings the version's content into memory.
func (l *Launcher) awaitTurn(ctx context.Context, slots chan struct{}, m *catalog.Manifest) (free func(), _ error) {
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := l.config.Catalog.ReadContent(ctx, m); err != nil {
		<-slots
		return nil, err
	}
	return func() { <-slots }, nil
}

// loadSpare is load, once it is the Worker's turn.
func (l *Launcher) loadSpare(
	ctx context.Context, m *catalog.Manifest, limits workerd.Limits, attachments workerd.Attachments, onLog func(workerd.Log),
) (*workerd.Process, workerd.Startup, error) {
	spares := l.spares[workerd.Stateless]
	if attachments.Cluster != nil {
		spares = l.spares[workerd.Stateful]
	}
	process, err := spares.take(ctx)
	if err != nil {
		return nil, workerd.Startup{}, err
	}
	defer l.refill(spares)
	startup, err := process.Load(ctx, m, limits, attachments, onLog)
	return process.Process, startup, err
}

// takeStorageHost returns a parked host for KV or D1. Its config has nothing of the account or of the database.
func (l *Launcher) takeStorageHost(
	ctx context.Context, m *catalog.Manifest, limits workerd.Limits, cluster *workerd.Cluster, onLog func(workerd.Log),
) (*workerd.Process, workerd.Startup, error) {
	anyones := *m
	anyones.Worker = catalog.KVStorageOf("")
	kept, _ := l.storageHosts.LoadOrStore(m.Classes[0].ID,
		newSpares(min(l.config.Spares, 1), refillHostAfter, func(ctx context.Context) (host spare, err error) {
			// It passes no stub to another process, so its key need be no other's.
			attachments := workerd.Attachments{Cluster: cluster, GrantKey: l.config.Catalog.GrantKey(anyones.Worker)}
			host.Process, host.loaded, err = l.load(ctx, l.loadSlots, &anyones, limits, attachments, nil)
			return host, err
		}))
	hosts := kept.(*spares)
	defer l.refill(hosts)
	host, err := hosts.take(ctx)
	if err == nil {
		host.SetOutput(onLog)
	}
	return host.Process, host.loaded, err
}
