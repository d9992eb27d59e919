package group

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/backlog"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
)

// Launch implements pool.Launcher. A stateless instance has no group, and is only loaded.
func (g *Groups) Launch(ctx context.Context, in *pool.Instance, manifest *catalog.Manifest) (pool.Launched, error) {
	if !manifest.Stateful() {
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
	return pool.Launched{Process: memberProcess{m.process, m}, Startup: startup, HandOver: m.handOver}, nil
}

// start takes a member through the phases of its start.
func (m *member) start(ctx context.Context, manifest *catalog.Manifest) (startup core.Startup, err error) {
	g := m.groups

	// Check. A member runs objects and alarms from the moment that it joins, so only live code
	// may. The member is listed already: a deploy that commits after this check will stop it.
	if !m.isLive() {
		return startup, pool.ErrReplaced
	}

	// Get the node's lease.
	if !g.config.Leases.CutOff() {
		m.lease, err = g.config.Leases.Acquire(ctx)
		if err != nil && !errors.Is(err, lease.ErrCutOff) {
			return startup, err
		}
	}

	// Connect and load. The process writes its record, and so joins the group.
	m.process, startup, err = g.config.Load(ctx, m.ref, manifest, m.clusterSettings(manifest))
	if err != nil {
		return startup, err
	}
	if m.lease != nil {
		m.unwatch = context.AfterFunc(m.lease.Life(), m.process.Kill)
	}

	// Check the other members, and apply pauses. Its first call must know of dead instances, and of
	// hand-overs under way. Should the store fail, members are found when workerd next asks for them.
	checking, cancel := context.WithTimeout(ctx, checkMembersLimit)
	defer cancel()
	_ = m.monitor.CheckMembers(checking)
	m.setPhase(serving)
	_ = m.tellPauses(ctx) // If it does not answer, the pool finds it dead or over its limits.
	return startup, nil
}

const (
	checkMembersLimit = 2 * time.Second
	// nearLimitPercent is the share of its memory from which a member opens objects slowly.
	nearLimitPercent = 80
)

// clusterSettings says how the member reaches its bucket and the others of its group.
func (m *member) clusterSettings(manifest *catalog.Manifest) *workerd.Cluster {
	config := m.groups.config
	folders := layout.GroupOf(m.ref.Worker, manifest.UniqueKeys())
	settings := &workerd.Cluster{
		Connect:       func(network *sandbox.Network) (workerd.Connections, error) { return m.connect(folders, network) },
		Secret:        config.Catalog.GroupSecret(m.ref.Worker),
		LocationHints: slices.ContainsFunc(config.Cluster.View().Peers, func(p *peer.Peer) bool { return len(p.Regions) > 0 }),
	}
	if m.lease != nil {
		settings.Gate = m.lease.Gate
	}
	return settings
}

// connect gives the member its monitor, its end of the tunnels, its pacer and its bucket.
func (m *member) connect(folders layout.Group, network *sandbox.Network) (c workerd.Connections, _ error) {
	g := m.groups
	m.end = g.config.Tunnels.NewEnd(m.ref.Worker, m.lease, network)
	c.Bind = m.end.Bind.String()
	c.Advertise = m.end.Advertise.String()
	m.monitor = g.config.Rosters.Open(roster.Membership{
		Group:    folders,
		Lease:    m.lease,
		Address:  c.Advertise,
		OnMember: m.end.Expose,
		OnLoss:   func() { _, _ = g.turnOnProbes(context.Background(), m.ref.Worker) },
	})
	m.end.Start(m.monitor.Find)
	m.pacer = backlog.New(backlog.Config{
		Store:         m.monitor,
		Group:         folders,
		Memory:        g.config.InstanceMemory,
		NearLimit:     func() bool { return m.instance.Memory() > g.config.InstanceMemory*nearLimitPercent/100 },
		RunsElsewhere: m.monitor.RunsElsewhere,
	})
	bucket, err := g.config.OpenBucket(folders, m.pacer, network)
	if err != nil {
		return c, err
	}
	m.bucket = bucket
	c.Endpoint, c.Bucket, c.AccessKey = bucket.Access()
	return c, nil
}

// retireOutdated hands over the members that have no lease, once the store is back. The next request starts another.
func (g *Groups) retireOutdated(worker catalog.WorkerKey) {
	for _, m := range g.servingMembers(worker) {
		if m.lease == nil && !g.config.Leases.CutOff() {
			m.instance.Retire()
		}
	}
}

// Refresh has this node's members of a Worker read from the store who the others are. One that
// died unnoticed may have left alarms, which workerd adopts only from members that it knows.
func (g *Groups) Refresh(ctx context.Context, worker catalog.WorkerKey) {
	each(g.servingMembers(worker), func(m *member) { _ = m.monitor.Refresh(ctx) })
}
