package group

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/backlog"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
	"github.com/hearth-workers/hearth/internal/state/tunnel"
)

// phase is where a member is in its life. It only moves forward.
type phase uint8

const (
	// loading means that it has no process yet that could be told of a pause.
	loading phase = iota
	serving
	// leaving means that its hand-over has begun.
	leaving
)

// member is a stateful instance on this node.
type member struct {
	groups   *Groups
	instance *pool.Instance
	ref      catalog.Ref
	// id names the pause of its own hand-over.
	id string

	// These are set during the start, before the phase becomes serving.
	// lease is nil on a node that is cut off from the store. The member then joins nobody, and its
	// calls to objects fail, but the Worker's other routes answer.
	lease   *lease.Lease
	end     *tunnel.End
	monitor *roster.Monitor
	pacer   *backlog.Pacer
	bucket  Bucket
	process Process
	// unwatch undoes the watch on its lease.
	unwatch func() bool

	// objectsGone is closed once it runs no objects: it has handed them over, or it has ended.
	objectsGone     chan struct{}
	markObjectsGone func()
	// telling is held while its process is told of pauses, so that the messages keep their order.
	telling chan struct{}

	// The lock of groups guards the rest.
	phase phase
	// pausedUntil is what its process was last told.
	pausedUntil time.Time
	// ownPauseEnds cuts short, for this member alone, the pause of its own hand-over.
	ownPauseEnds time.Time
	// disk is as it was last measured.
	disk workerd.DiskUse
}

func (g *Groups) addMember(in *pool.Instance) *member {
	m := &member{
		groups:      g,
		instance:    in,
		ref:         in.Ref(),
		id:          catalog.NewID(),
		objectsGone: make(chan struct{}),
		telling:     make(chan struct{}, 1),
	}
	m.markObjectsGone = sync.OnceFunc(func() { close(m.objectsGone) })
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members[m.ref.Worker] = append(g.members[m.ref.Worker], m)
	return m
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

// membersOf returns a Worker's members on this node that keep accepts. keep runs under the lock.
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
func (g *Groups) workers() (keys []catalog.WorkerKey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for key := range g.members {
		keys = append(keys, key)
	}
	return keys
}

func (m *member) setPhase(next phase) {
	m.groups.mu.Lock()
	defer m.groups.mu.Unlock()
	m.phase = next
}

// isLive reports whether the member's version is in its Worker's deployment.
func (m *member) isLive() bool { return m.groups.config.Catalog.Snapshot().Serves(m.ref) }

// close undoes as much of the start as has happened. The process, if there was one, has ended.
func (m *member) close(ctx context.Context) {
	m.groups.removeMember(m)
	if m.bucket != nil {
		// The bucket closes first, so that no late write of its record can follow its leaving.
		m.bucket.Close()
	}
	if m.end != nil {
		m.end.Close()
	}
	if m.monitor != nil {
		m.monitor.Close(ctx)
		m.groups.config.Alarms.Recheck(m.ref.Worker)
	}
	if m.unwatch != nil {
		m.unwatch()
	}
	if m.lease != nil {
		m.lease.Release()
	}
	m.markObjectsGone()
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

// each does something to several members at once, and waits.
func each(members []*member, do func(*member)) {
	var work sync.WaitGroup
	for _, m := range members {
		work.Go(func() { do(m) })
	}
	work.Wait()
}
