package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/pool/pooltest"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/group/protocol"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
	"github.com/hearth-workers/hearth/internal/state/tunnel"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

const (
	sleepAfter  = 30 * time.Second
	accountDisk = 1 << 30
	// releaseTime is how long a process takes to give up its objects.
	releaseTime = 40 * time.Millisecond
)

var timing = protocol.DefaultTiming(sleepAfter)

// fixture is two nodes and a stateful Worker, on a fake clock.
type fixture struct {
	t        *testing.T
	network  peer.MemoryNetwork
	catalog  *catalogtest.Catalog
	launcher pooltest.Launcher
	ref      catalog.Ref
	a, b     *Groups
	// alarmIsNear is what DueSoon answers.
	alarmIsNear atomic.Bool

	mu        sync.Mutex
	processes []*process
}

func withGroup(t *testing.T, test func(*testing.T, *fixture)) {
	withGroupOn(t, new(memory.Store), test)
}

func withGroupOn(t *testing.T, s store.Backend, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, catalog: catalogtest.On(t, s)}
		t.Cleanup(f.network.Close)
		f.ref = hostOf(f.catalog.Deploy("app", "Counter"))
		f.a = f.addNode("a")
		f.b = f.addNode("b")
		test(t, f)
	})
}

func (f *fixture) Recheck(catalog.WorkerKey) {}
func (f *fixture) CountPutOff(string)        {}

func hostOf(ref catalog.Ref) catalog.Ref {
	ref.Host = true
	return ref
}

func (f *fixture) DueSoon(context.Context, catalog.WorkerKey) (bool, error) {
	return f.alarmIsNear.Load(), nil
}

func (f *fixture) addNode(name string) *Groups {
	cluster := f.network.Add(peer.Info{Name: name, Weight: 1})
	log := slog.New(slog.DiscardHandler)
	leases := lease.New(lease.Config{Store: f.catalog.Store, Cluster: cluster, Log: log, OnCutOff: func(bool) {}})
	f.t.Cleanup(leases.Close)
	tunnels := tunnel.New(cluster, leases, log)
	tunnels.Listen = func(string) (net.Listener, error) { return nil, errors.ErrUnsupported }
	// No test starts two instances on a node at once.
	var opened atomic.Pointer[bucket]
	g := New(Config{
		Store:       f.catalog.Store,
		Catalog:     f.catalog.Catalog,
		Cluster:     cluster,
		Pool:        pooltest.New(f.t, f.catalog.Catalog, 4),
		Leases:      leases,
		Rosters:     roster.New(roster.Config{Store: f.catalog.Store, Catalog: f.catalog.Catalog, Cluster: cluster, Leases: leases, Timing: protocol.DefaultTiming(0)}),
		Tunnels:     tunnels,
		Alarms:      f,
		Policy:      policy.Adaptive,
		Timing:      timing,
		HostMemory:  1 << 30,
		AccountDisk: accountDisk,
		Log:         log,
		OpenBucket: func(folders layout.Group, view store.Store, _ workerd.Connections) Bucket {
			opened.Store(&bucket{folders, view})
			return opened.Load()
		},
		Load: func(_ context.Context, ref catalog.Ref, m *catalog.Manifest, _ *workerd.Cluster) (Process, core.Startup, error) {
			inner, startup, err := f.launcher.Load(ref, m)
			p := &process{Process: inner, fixture: f, node: name, opened: &opened, id: catalog.NewID()}
			f.mu.Lock()
			f.processes = append(f.processes, p)
			p.address = netip.AddrPortFrom(netip.IPv6Loopback(), uint16(len(f.processes)))
			f.mu.Unlock()
			return p, startup, err
		},
	})
	g.config.Pool.Start(g, pooltest.NoCallees)
	return g
}

func (f *fixture) all() []*process {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.processes)
}

func (f *fixture) borrow(g *Groups) *pool.Loan {
	f.t.Helper()
	loan, err := g.config.Pool.Acquire(f.t.Context(), pooltest.Insist(f.ref))
	if err != nil {
		f.t.Fatal(err)
	}
	return loan
}

// startBoth returns a member on each node.
func (f *fixture) startBoth() (onA, onB *process) {
	f.borrow(f.a).Release()
	f.borrow(f.b).Release()
	return f.all()[0], f.all()[1]
}

type bucket struct {
	folders layout.Group
	view    store.Store
}

func (*bucket) Close() {}

// process stands in for a host's workerd: it keeps a record, and expires that when it is stopped.
type process struct {
	*pooltest.Process
	fixture *fixture
	bucket  *bucket
	node    string
	id      string
	address netip.AddrPort
	// opened has the bucket that its node opened last.
	opened *atomic.Pointer[bucket]
	// hangs makes it ignore Stop.
	hangs atomic.Bool
	// disk is the size of its one object.
	disk atomic.Int64
	// The fixture's lock guards this.
	stoppedAt time.Time
}

func (p *process) writeRecord(expiry int64) {
	value := fmt.Appendf(nil, `{"address":%q,"expires_ms":%d}`, p.address, expiry)
	if err := store.Put(context.Background(), p.bucket.view, p.bucket.folders.MemberKey(p.id), value); err != nil {
		p.fixture.t.Error(err)
	}
}

func (p *process) Connections() workerd.Connections { return workerd.Connections{Advertise: p.address} }

func (p *process) Join(context.Context, *gate.Gate) error {
	p.bucket = p.opened.Load()
	p.writeRecord(time.Now().Add(time.Hour).UnixMilli())
	return nil
}

func (p *process) Probe(context.Context, string) error { return nil }

func (p *process) Stop() {
	p.fixture.mu.Lock()
	defer p.fixture.mu.Unlock()
	p.stoppedAt = time.Now()
	if !p.hangs.Load() {
		time.AfterFunc(releaseTime, func() { p.writeRecord(0) })
	}
}

func (p *process) DiskUse() workerd.DiskUse {
	return workerd.DiskUse{Total: p.disk.Load(), Largest: p.disk.Load()}
}

// stopped returns the zero time if it has not been.
func (p *process) stopped() time.Time {
	p.fixture.mu.Lock()
	defer p.fixture.mu.Unlock()
	return p.stoppedAt
}
