package group

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/backlog"
	"github.com/hearth-workers/hearth/internal/state/group/protocol"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
)

// Launch implements pool.Launcher. An instance has no group, and is only loaded. A host is loaded and parked.
func (g *Groups) Launch(ctx context.Context, in *pool.Instance, manifest *catalog.Manifest) (pool.Launched, error) {
	if !in.Ref().Host {
		process, startup, err := g.config.Load(ctx, in.Ref(), manifest, nil)
		return pool.Launched{Process: process, Startup: startup}, err
	}
	m := g.newMember(in, manifest)
	switch {
	case !m.isLive():
		return pool.Launched{}, pool.ErrReplaced
	case !manifest.Stateful():
		return pool.Launched{}, errNoClasses
	case in.StaysParked():
	case g.config.Leases.CutOff():
		return pool.Launched{}, fault.NoStore
	default:
		m.PrepareToJoin()
	}
	process, startup, err := g.config.Load(ctx, m.ref, manifest, &workerd.Cluster{
		StopWithin:    g.config.Timing.Stop,
		Secret:        g.config.Catalog.GroupSecret(m.ref.Worker),
		LocationHints: slices.ContainsFunc(g.config.Cluster.View().Peers, func(p *peer.Peer) bool { return len(p.Regions) > 0 }),
	})
	if err != nil {
		m.close(ctx)
		return pool.Launched{}, err
	}
	m.process = process
	return pool.Launched{Process: memberProcess{process, m}, Startup: startup, Host: m}, nil
}

var errNoClasses = &fault.Fault{
	Status:  http.StatusServiceUnavailable,
	Message: "The Worker's live version has no such class. It may be moving to another Worker. Try again.",
}

// preparation is what a host needs of the store before it joins. It is fetched while the host loads or thaws.
type preparation struct {
	cancel context.CancelFunc
	// lease waits until the node has one, and earlier until the group's records have been read.
	lease   func() acquired
	earlier func() roster.Census
}

type acquired struct {
	lease *lease.Lease
	err   error
}

// PrepareToJoin implements pool.Host.
func (m *member) PrepareToJoin() {
	m.joining.Lock()
	defer m.joining.Unlock()
	if m.prepared != nil || m.isClosed {
		return
	}
	config := &m.groups.config
	m.groups.addMember(m)
	ctx, cancel := context.WithCancel(context.Background())
	m.prepared = &preparation{
		cancel: cancel,
		lease: parallel.Ahead(func() (got acquired) {
			got.lease, got.err = config.Leases.Acquire(ctx)
			return got
		}),
		earlier: parallel.Ahead(func() roster.Census { return config.Rosters.TakeCensus(ctx, m.folders) }),
	}
}

// Join implements pool.Host.
func (m *member) Join(ctx context.Context) error {
	g := m.groups
	began := g.now()
	m.PrepareToJoin()
	m.joining.Lock()
	defer m.joining.Unlock()
	// A member runs objects and alarms from the moment that it joins, so only live code
	// may. The member is listed already: a deploy that commits after this check will stop it.
	if m.isClosed || !m.isLive() {
		return pool.ErrReplaced
	}
	defer context.AfterFunc(ctx, m.prepared.cancel)()
	own := m.prepared.lease()
	if errors.Is(own.err, lease.ErrCutOff) {
		return fault.NoStore
	}
	if own.err != nil {
		return own.err
	}
	m.lease = own.lease
	if err := m.connect(); err != nil {
		return err
	}
	m.unwatch = context.AfterFunc(m.lease.Life(), m.process.Kill)
	// The process writes its record, and so joins the group.
	if err := m.process.Join(ctx, m.lease.Gate); err != nil {
		return err
	}

	// Meet the other members. Its first call must know of those that are dead or leaving.
	// Should the store fail, members are found when workerd next asks for them.
	meeting, cancel := context.WithTimeout(ctx, g.config.Timing.Acknowledgement())
	defer cancel()
	defer context.AfterFunc(meeting, m.prepared.cancel)()
	_ = m.roster.CheckMembers(meeting, m.prepared.earlier())
	m.joinTook = g.now() - began
	m.instance.SetWakeCost(m.wakeCost(0))
	m.report(m.host.Joined)
	return nil
}

// connect gives the member its roster, its end of the tunnels, its pacer and its bucket.
func (m *member) connect() (err error) {
	g := m.groups
	connections := m.process.Connections()
	if m.end, err = g.config.Tunnels.NewEnd(m.ref.Worker, m.lease, connections); err != nil {
		return err
	}
	m.pacer = backlog.New(backlog.Config{
		Store:     g.config.Store,
		Group:     m.folders,
		Memory:    g.config.HostMemory,
		NearLimit: m.instance.NearMemoryLimit,
		KeepsOpen: m.ref.Worker.IsKVOrD1(),
		MayWrite: func() bool {
			account := m.ref.Worker.Account()
			return g.config.Catalog.Snapshot().MayWriteObjects(account) && g.HasDisk(account)
		},
		HasDisk: func() bool { return g.HasDisk(m.ref.Worker.Account()) },
		PutOff:  g.config.Alarms.CountPutOff,
	})
	m.roster = g.config.Rosters.Open(roster.Membership{
		Group:       m.folders,
		Lease:       m.lease,
		Address:     connections.Advertise.String(),
		OnMember:    m.end.Expose,
		Listener:    m,
		HasAlarms:   m.pacer.AlarmsRemain,
		ProbedClass: m.firstClass,
	})
	m.end.Start(m.roster.Find)
	m.bucket = g.config.OpenBucket(m.folders, operations{member: m, store: g.objects.ForHost()}, connections)
	return nil
}

// ExpectCall says that the object in a folder of the store is about to be called, and that its host is waking.
func (g *Groups) ExpectCall(folder string) { g.objects.Expect(folder) }

// Refresh has this node's members of a Worker read from the store who the others are. One that
// died unnoticed may have left alarms, which workerd adopts only from members that it knows.
func (g *Groups) Refresh(ctx context.Context, worker catalog.WorkerKey) {
	parallel.Each(g.servingMembers(worker), func(m *member) { _ = m.roster.Refresh(ctx) })
}

// newMember returns one that is in no group yet.
func (g *Groups) newMember(in *pool.Instance, manifest *catalog.Manifest) *member {
	m := &member{groups: g, instance: in, ref: in.Ref(), host: protocol.NewHost(g.config.Timing)}
	classes := manifest.UniqueKeys()
	m.folders = layout.GroupOf(m.ref.Worker, classes)
	if len(classes) > 0 {
		m.firstClass = classes[0]
	}
	return m
}
