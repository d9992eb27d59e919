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
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/backlog"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
)

// Launch implements pool.Launcher. An instance has no group, and is only loaded.
func (g *Groups) Launch(ctx context.Context, in *pool.Instance, manifest *catalog.Manifest) (pool.Launched, error) {
	if !in.Ref().Host {
		process, startup, err := g.config.Load(ctx, in.Ref(), manifest, nil)
		return pool.Launched{Process: process, Startup: startup}, err
	}
	m := g.addMember(in)
	startup, err := m.start(ctx, manifest)
	if err != nil {
		// The requests that wait for this start must not wait for a failing store as well,
		// so the member's leaving gets one try at being recorded.
		once, cancel := context.WithCancel(ctx)
		cancel()
		m.close(once)
		return pool.Launched{}, err
	}
	return pool.Launched{Process: memberProcess{m.process, m}, Startup: startup, Host: m}, nil
}

// start takes a member through the phases of its start.
func (m *member) start(ctx context.Context, manifest *catalog.Manifest) (startup core.Startup, err error) {
	g := m.groups

	// Check. A member runs objects and alarms from the moment that it joins, so only live code
	// may. The member is listed already: a deploy that commits after this check will stop it.
	if !m.isLive() {
		return startup, pool.ErrReplaced
	}
	if !manifest.Stateful() {
		return startup, errNoClasses
	}

	// Get the node's lease.
	if g.config.Leases.CutOff() {
		return startup, fault.NoStore
	}
	m.lease, err = g.config.Leases.Acquire(ctx)
	if errors.Is(err, lease.ErrCutOff) {
		return startup, fault.NoStore
	}
	if err != nil {
		return startup, err
	}

	// Connect and load. The process writes its record, and so joins the group.
	m.process, startup, err = g.config.Load(ctx, m.ref, manifest, m.clusterSettings(manifest))
	if err != nil {
		return startup, err
	}
	m.unwatch = context.AfterFunc(m.lease.Life(), m.process.Kill)

	// Meet the other members. Its first call must know of those that are dead or leaving.
	// Should the store fail, members are found when workerd next asks for them.
	meeting, cancel := context.WithTimeout(ctx, g.config.Timing.Acknowledgement())
	defer cancel()
	_ = m.roster.CheckMembers(meeting)
	m.report(m.host.Joined)
	return startup, nil
}

var errNoClasses = &fault.Fault{
	Status:  http.StatusServiceUnavailable,
	Message: "The Worker's live version has no such class. It may be moving to another Worker. Try again.",
}

// clusterSettings says how the member reaches its bucket and the others of its group.
func (m *member) clusterSettings(manifest *catalog.Manifest) *workerd.Cluster {
	config := m.groups.config
	return &workerd.Cluster{
		Gate:          m.lease.Gate,
		StopWithin:    config.Timing.Stop,
		Connect:       func(network *sandbox.Network) (workerd.Connections, error) { return m.connect(manifest, network) },
		Secret:        config.Catalog.GroupSecret(m.ref.Worker),
		LocationHints: slices.ContainsFunc(config.Cluster.View().Peers, func(p *peer.Peer) bool { return len(p.Regions) > 0 }),
	}
}

// connect gives the member its roster, its end of the tunnels, its pacer and its bucket.
func (m *member) connect(manifest *catalog.Manifest, network *sandbox.Network) (c workerd.Connections, _ error) {
	folders := layout.GroupOf(m.ref.Worker, manifest.UniqueKeys())
	g := m.groups
	m.end = g.config.Tunnels.NewEnd(m.ref.Worker, m.lease, network)
	c.Bind = m.end.Bind.String()
	c.Advertise = m.end.Advertise.String()
	m.pacer = backlog.New(backlog.Config{
		Store:     g.config.Store,
		Group:     folders,
		Memory:    g.config.HostMemory,
		NearLimit: m.instance.NearMemoryLimit,
		MayWrite:  func() bool { return g.config.Catalog.Snapshot().MayWriteObjects(m.ref.Worker.Account()) },
		PutOff:    g.config.Alarms.CountPutOff,
	})
	m.roster = g.config.Rosters.Open(roster.Membership{
		Group:       folders,
		Lease:       m.lease,
		Address:     c.Advertise,
		OnMember:    m.end.Expose,
		Listener:    m,
		HasAlarms:   m.pacer.AlarmsRemain,
		ProbedClass: manifest.UniqueKeys()[0],
	})
	m.end.Start(m.roster.Find)
	bucket, err := g.config.OpenBucket(folders, operations{member: m, folders: folders, store: g.config.Store}, network)
	if err != nil {
		return c, err
	}
	m.bucket = bucket
	c.Endpoint, c.Bucket, c.AccessKey = bucket.Access()
	return c, nil
}

// Refresh has this node's members of a Worker read from the store who the others are. One that
// died unnoticed may have left alarms, which workerd adopts only from members that it knows.
func (g *Groups) Refresh(ctx context.Context, worker catalog.WorkerKey) {
	parallel.Each(g.servingMembers(worker), func(m *member) { _ = m.roster.Refresh(ctx) })
}
