package group

import (
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/state/group/protocol"
)

// HandOver implements pool.Host.
func (m *member) HandOver(ctx context.Context) {
	m.report(m.host.Retire)
	m.pacer.Lift()
	telling, cancel := context.WithTimeout(ctx, m.groups.config.Timing.Acknowledgement())
	defer cancel()
	go func() {
		m.roster.TellOfLeaving(telling)
		m.report(func(time.Duration) { m.host.Acknowledged() })
	}()
	if !m.isLive() {
		go m.groups.startSuccessor(ctx, m.ref.Worker)
	}
	for {
		var step protocol.Step
		err := m.await(ctx, func(now time.Duration) (_ bool, deadline time.Duration) {
			step, deadline = m.host.Next(now)
			return step != protocol.Wait, deadline
		})
		switch {
		case err != nil, step == protocol.Done:
			return
		case step == protocol.Stop:
			m.process.Stop()
		case step == protocol.Kill:
			m.process.Kill()
		}
	}
}

// startSuccessor starts a host of a Worker's live version, in the place of one that a deploy has replaced.
func (g *Groups) startSuccessor(ctx context.Context, worker catalog.WorkerKey) {
	snapshot := g.config.Catalog.Snapshot()
	ref, deployed := snapshot.LiveRef(catalog.Ref{Worker: worker, Host: true}, 0)
	if deployed && snapshot.Workers.Get(string(worker)).Stateful() && g.config.Policy.WarmsAhead() {
		g.config.Pool.Ensure(ctx, ref, core.ForDeploy, 0)
	}
}

// handOverAll retires members, and waits until their objects have left them.
func handOverAll(ctx context.Context, members []*member) {
	parallel.Each(members, func(m *member) {
		m.instance.AwaitStart(ctx)
		m.instance.Retire()
		_ = m.await(ctx, func(time.Duration) (bool, time.Duration) { return m.host.Phase() == protocol.Left, protocol.Never })
	})
}

// HandOverAll stops every host, so that other nodes have their objects before this one drains.
func (g *Groups) HandOverAll(ctx context.Context) {
	var members []*member
	for _, worker := range g.workers() {
		members = append(members, g.membersOf(worker, func(*member) bool { return true })...)
	}
	handOverAll(ctx, members)
}

// supersedeRequest asks a node to hand over a Worker's hosts whose versions are no longer live.
type supersedeRequest struct {
	Worker catalog.WorkerKey `json:"worker"`
	// Catalog is the change that replaced them, or a later one.
	Catalog uint64 `json:"catalog"`
}

var supersedeMethod = peer.Method[supersedeRequest, struct{}]("supersede")

// Supersede follows a deploy's commit. It returns once the hosts of the versions that are no longer live have
// given up their objects, or after Timing.Move. A node that it does not reach retires those hosts at its next sweep.
func (g *Groups) Supersede(ctx context.Context, worker catalog.WorkerKey) {
	ctx, cancel := context.WithTimeout(ctx, g.config.Timing.Move())
	defer cancel()
	nodes, err := g.config.Rosters.NodesOf(ctx, worker)
	request := supersedeRequest{Worker: worker, Catalog: g.config.Catalog.Snapshot().Number}
	if answers := supersedeMethod.CallAll(ctx, g.config.Cluster.View().Answering(nodes), request); err != nil || len(answers) < len(nodes) {
		g.config.Log.Warn("a node has not confirmed a deploy; the old version's objects may run there for a little longer",
			"worker", worker)
	}
	g.config.Alarms.Recheck(worker)
}

func (g *Groups) answerSupersede(ctx context.Context, request supersedeRequest) (struct{}, error) {
	snapshot := g.config.Catalog.CatchUp(ctx, request.Catalog, g.config.Timing.Message)
	handOverAll(ctx, g.membersOf(request.Worker, func(m *member) bool { return !snapshot.Serves(m.ref) }))
	return struct{}{}, nil
}
