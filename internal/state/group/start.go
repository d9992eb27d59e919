package group

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/layout"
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
		// so the member's lease gets one try at being expired.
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

	// Open the bucket.
	folders := layout.GroupOf(m.ref.Worker, manifest.UniqueKeys())
	m.monitor = g.config.Leases.Monitor(folders, func() {
		_, _ = g.turnOnProbes(context.Background(), m.ref.Worker)
	})
	bucket, err := g.config.OpenBucket(folders, m.monitor)
	if err != nil {
		return startup, err
	}
	m.bucket = bucket

	// Load. The process writes its lease, and so joins the group.
	m.process, startup, err = g.config.Load(ctx, m.ref, manifest, m.clusterSettings())
	if err != nil {
		return startup, err
	}

	// Check the other members, and apply pauses. Its first call must know of dead instances, and of hand-overs under way.
	<-m.monitor.MembersChecked()
	m.setPhase(serving)
	_ = m.tellPauses(ctx) // If it does not answer, the pool finds it dead or over its limits.
	return startup, nil
}

// clusterSettings says how the member reaches its bucket and the others of its group.
func (m *member) clusterSettings() *workerd.Cluster {
	view := m.groups.config.Cluster.View()
	settings := &workerd.Cluster{
		// An IPv6 address keeps its brackets.
		Host:          view.Self.Address[:strings.LastIndexByte(view.Self.Address, ':')],
		Secret:        hex.EncodeToString(m.groups.config.Key.Derive("group/" + string(m.ref.Worker))),
		LocationHints: slices.ContainsFunc(view.Peers, func(p *peer.Peer) bool { return len(p.Regions) > 0 }),
	}
	settings.Endpoint, settings.Bucket, settings.AccessKey = m.bucket.Access()
	return settings
}
