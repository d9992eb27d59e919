package group

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/backlog"
	"github.com/hearth-workers/hearth/internal/state/group/protocol"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
	"github.com/hearth-workers/hearth/internal/state/tunnel"
)

// member is a host on this node. It implements pool.Host.
type member struct {
	groups   *Groups
	instance *pool.Instance
	ref      catalog.Ref
	folders  layout.Group
	// firstClass is the unique key of the class in which it is probed.
	firstClass string

	// joining keeps the join apart from close, and guards these two.
	joining  sync.Mutex
	prepared *preparation
	isClosed bool

	// These are set during the start, before the host serves.
	joinTook time.Duration
	lease    *lease.Lease
	end      *tunnel.End
	roster   *roster.Roster
	pacer    *backlog.Pacer
	bucket   Bucket
	process  Process
	// unwatch undoes the watch on its lease.
	unwatch func() bool

	// wroteAt is when it last wrote to the store, by the clock of groups.
	wroteAt atomic.Int64

	// mu guards the rest.
	mu   sync.Mutex
	host *protocol.Host
	// changed, if something waits, is closed at the host's next event.
	changed chan struct{}
	// disk is as it was last measured.
	disk workerd.DiskUse
}

func (g *Groups) addMember(m *member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members[m.ref.Worker] = append(g.members[m.ref.Worker], m)
}

func (g *Groups) removeMember(m *member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	worker := m.ref.Worker
	g.members[worker] = slices.DeleteFunc(g.members[worker], func(other *member) bool { return other == m })
	if len(g.members[worker]) == 0 {
		delete(g.members, worker)
	}
}

// membersOf returns a Worker's members on this node that keep accepts.
func (g *Groups) membersOf(worker catalog.WorkerKey, keep func(*member) bool) (found []*member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range g.members[worker] {
		if keep(m) {
			found = append(found, m)
		}
	}
	return found
}

// workers lists those that have a member on this node.
func (g *Groups) workers() []catalog.WorkerKey {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.members))
}

// report tells the host of an event.
func (m *member) report(event func(now time.Duration)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	event(m.groups.now())
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// await asks the host after each of its events, and at the deadline that it gives, until the answer is yes.
func (m *member) await(ctx context.Context, isOver func(now time.Duration) (_ bool, deadline time.Duration)) error {
	for {
		m.mu.Lock()
		now := m.groups.now()
		over, deadline := isOver(now)
		if over {
			m.mu.Unlock()
			return nil
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(deadline - now):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *member) phase() protocol.Phase {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.host.Phase()
}

// Enter implements pool.Host.
func (m *member) Enter(ctx context.Context, fromGroup bool) (answered func(), _ error) {
	var admission protocol.Admission
	err := m.await(ctx, func(now time.Duration) (_ bool, deadline time.Duration) {
		admission, deadline = m.host.Admit(now, fromGroup)
		return admission != protocol.Held, deadline
	})
	switch {
	case err != nil:
		return nil, err
	case admission == protocol.Refused:
		return nil, pool.ErrLeaving
	}
	return sync.OnceFunc(func() { m.report(func(time.Duration) { m.host.Answered() }) }), nil
}

// Nodes implements pool.Host.
func (m *member) Nodes() []string { return m.roster.Nodes() }

// OtherMoves implements roster.Listener.
func (m *member) OtherMoves(other string, isMoving bool) {
	m.report(func(now time.Duration) {
		if isMoving {
			m.host.Moving(now, other)
		} else {
			m.host.Settled(other)
		}
	})
}

// AwaitCalls implements roster.Listener.
func (m *member) AwaitCalls(ctx context.Context) {
	began := m.groups.now()
	_ = m.await(ctx, func(now time.Duration) (bool, time.Duration) { return m.host.Drained(now, began) })
}

// IsLeaving implements roster.Listener. A host whose version is not live leaves at the next sweep, if nothing asks it sooner.
func (m *member) IsLeaving() bool { return m.phase() > protocol.Serving || !m.isLive() }

// Probe implements roster.Listener.
func (m *member) Probe(ctx context.Context, name string) {
	m.instance.AwaitStart(ctx)
	if m.phase() == protocol.Serving {
		_ = m.process.Probe(ctx, name)
	}
}

// Released implements roster.Listener.
func (m *member) Released() { m.report(m.host.Released) }

// isLive reports whether the member's version is in its Worker's deployment.
func (m *member) isLive() bool { return m.groups.config.Catalog.Snapshot().Serves(m.ref) }

// close undoes as much of the start as has happened. The process, if there was one, has ended.
func (m *member) close(ctx context.Context) {
	m.joining.Lock()
	defer m.joining.Unlock()
	m.isClosed = true
	m.groups.removeMember(m)
	if m.bucket != nil {
		// The bucket closes first, so that no late write of its record can follow its leaving.
		m.bucket.Close()
	}
	if m.end != nil {
		m.end.Close()
	}
	if m.roster != nil {
		m.roster.Close(ctx)
		m.groups.config.Alarms.Recheck(m.ref.Worker)
	}
	if m.unwatch != nil {
		m.unwatch()
	}
	if m.prepared != nil {
		m.prepared.cancel()
		if own := m.prepared.lease(); own.err == nil {
			own.lease.Release()
		}
	}
	m.Released()
}

// memberProcess is a member's process as the pool has it. Closing it closes the member too.
type memberProcess struct {
	Process
	member *member
}

func (p memberProcess) Close(ctx context.Context) {
	p.Process.Close(ctx)
	p.member.close(ctx)
}
