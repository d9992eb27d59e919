package group

import (
	"context"
	"time"
)

// A leaving member may still have work after the drain: a slow request, one that another member's
// hand-over has paused, or a promise given to waitUntil. That work may yet call objects. A member
// that has stopped can only pass such calls on, so they fail unless the group has another.

const (
	// replaceLimit bounds the wait for the start of a member's replacement.
	replaceLimit = 2 * time.Second
	// lingerLimit bounds how long a member that cannot be replaced keeps its objects for its own work.
	// A WebSocket counts as work, and may never end.
	lingerLimit = 5 * time.Second
)

// provideForWork sees to it that the member's work, if it has any, will find the objects running somewhere.
// The group's other members may be leaving too, so it counts on them only if the member cannot be replaced.
func (m *member) provideForWork(ctx context.Context) {
	if !m.hasWork(ctx) || m.replace(ctx) {
		return
	}
	// A version that is no longer live must not hold up the deploy.
	if m.isLive() {
		m.linger(ctx)
	}
}

// hasWork reports whether the member has a request or waitUntil work. One too busy to answer counts as having some.
func (m *member) hasWork(ctx context.Context) bool {
	if m.instance.HasRequests() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	pending, _ := m.process.Ping(ctx)
	return pending > 0 || ctx.Err() != nil
}

// replace starts another member on this node, unless the node has left the ring. It reports whether one is there.
func (m *member) replace(ctx context.Context) bool {
	config := m.groups.config
	ref, deployed := config.Catalog.Snapshot().LiveRef(m.ref, 0)
	if !deployed || config.Cluster.View().Self.Weight == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, replaceLimit)
	defer cancel()
	return config.Pool.Replace(ctx, ref, exitLimit)
}

// linger waits until the member's work is done, or the group has another member.
func (m *member) linger(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lingerLimit)
	defer cancel()
	for m.monitor.Alone() && m.hasWork(ctx) {
		select {
		case <-time.After(exitCheckEvery):
		case <-m.process.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}
