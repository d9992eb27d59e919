package group

import (
	"context"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

// A call that reaches an instance while it stops fails, and cannot be sent again, as it may have
// run. So a member stops only once no call is on its way to it:
//
//	drain   Every member turns on probes, and finishes the requests that began without them.
//	        From now on a call is sent only just after its object has answered a probe.
//	        If the leaving member still has work after that, see leftover.go.
//	pause   Every member confirms that it sends no more calls.
//	settle  The leaving member answers a ping, so it has read the calls that were sent before.
//	stop    It gives up its objects. Leaving the group is the acknowledgement.
//	resume  The pause ends. Each call's probes find its object's new place.
//	exit    Its process ends.
const (
	// drainLimit bounds the wait for requests, some of which may be WebSockets.
	drainLimit = 500 * time.Millisecond
	// settleLimit bounds the ping. It is also how long calls get to arrive if some member has
	// not acknowledged: it is slow, or its node is out of reach.
	settleLimit = 300 * time.Millisecond
	// ownPauseLimit is for the leaving member, whose objects may need to call each other to finish.
	ownPauseLimit = 700 * time.Millisecond
	// releaseLimit bounds the wait for it to leave the group. The pause has run out by then.
	releaseLimit = pauseLimit
	// exitLimit is beyond the 8 s that workerd takes at most to stop.
	exitLimit = 10 * time.Second
	// exitCheckEvery spaces the questions whether a member that has handed over still has work.
	exitCheckEvery = 50 * time.Millisecond
	// quietAfter is how long a lone member must have had no request for its hand-over to need no pause.
	quietAfter = time.Second
)

// drainMethod's answer says whether the node's members finished in time.
var drainMethod = peer.Method[pause, bool]("drain-calls")

// handOver is called by the pool, once it gives the member no more requests.
func (m *member) handOver(ctx context.Context) {
	m.setPhase(leaving)
	m.pacer.Lift()
	live := m.isLive()
	if !live {
		m.groups.startSuccessor(m.ref.Worker)
	}

	var stopped time.Time
	if live && m.monitor.Alone() && m.instance.IdleFor() > quietAfter && !m.hasWork(ctx) {
		// Nothing can be calling it.
		stopped = time.Now()
		m.process.Stop()
	} else {
		own := pause{Worker: m.ref.Worker, ID: m.id}
		drained := m.drainGroup(own)
		m.provideForWork(ctx)
		paused := m.pauseGroup(own)
		m.settle(ctx, drained && paused)
		stopped = time.Now()
		m.stop(ctx)
		m.groups.endPause(own)
	}
	m.markObjectsGone()
	m.exit(ctx, stopped.Add(exitLimit))
}

// drainGroup reports whether every member has acknowledged.
func (m *member) drainGroup(own pause) bool {
	g := m.groups
	answers, complete := broadcast(g, answerLimit+drainLimit, drainMethod, g.answerDrain, own)
	return complete && !slices.Contains(answers, false)
}

func (g *Groups) answerDrain(ctx context.Context, p pause) (drained bool, _ error) {
	members, err := g.turnOnProbes(ctx, p.Worker)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	for _, m := range members {
		// A member that is paused already sends nothing, and its requests cannot finish.
		if m.isPaused() {
			continue
		}
		// Alarms and WebSockets call objects outside any request. Only their lookups can be seen.
		if !m.instance.AwaitRequests(ctx) || !m.monitor.AwaitLookups(ctx) {
			return false, nil
		}
	}
	return true, nil
}

// pauseGroup reports whether every member has acknowledged.
func (m *member) pauseGroup(own pause) bool {
	m.groups.mu.Lock()
	m.ownPauseEnds = time.Now().Add(ownPauseLimit)
	m.groups.mu.Unlock()
	return m.groups.beginPause(own)
}

func (m *member) settle(ctx context.Context, acknowledged bool) {
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	if acknowledged {
		_, _ = m.process.Ping(ctx)
		return
	}
	select {
	case <-ctx.Done():
	case <-m.process.Done():
	}
}

func (m *member) stop(ctx context.Context) {
	m.process.Stop()
	select {
	case <-m.monitor.Released():
	case <-m.process.Done():
	case <-time.After(releaseLimit):
	case <-ctx.Done():
	}
}

// exit returns when the process has ended or been killed. workerd stays for 5 s after it has
// handed over, for callers that it cannot see. The node knows of every caller but the group's
// other members, so it need not wait that long for a member that is alone.
func (m *member) exit(ctx context.Context, deadline time.Time) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	defer m.process.Kill()
	select {
	case <-m.monitor.Released():
	case <-m.process.Done():
	case <-ctx.Done():
	}
	for !m.isFinished(ctx) {
		select {
		case <-time.After(exitCheckEvery):
		case <-m.process.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// isFinished reports whether the member is alone in its group, and has no requests and no waitUntil work.
func (m *member) isFinished(ctx context.Context) bool {
	if !m.monitor.Alone() || !m.instance.AwaitRequests(ctx) {
		return false
	}
	pending, err := m.process.Ping(ctx)
	return err == nil && pending == 0
}

// handOverAll retires members, and waits until their objects have left them.
func handOverAll(ctx context.Context, members []*member) {
	each(members, func(m *member) {
		m.instance.AwaitStart(ctx)
		m.instance.Retire()
		select {
		case <-m.objectsGone:
		case <-ctx.Done():
		}
	})
}

// HandOverAll stops every stateful instance, so that other nodes have their objects before this one drains.
func (g *Groups) HandOverAll(ctx context.Context) {
	var members []*member
	for _, worker := range g.workers() {
		members = append(members, g.membersOf(worker, func(*member) bool { return true })...)
	}
	handOverAll(ctx, members)
}

// startSuccessor starts a Worker's live version in the place of a member that a deploy has replaced.
func (g *Groups) startSuccessor(worker catalog.WorkerKey) {
	ref, deployed := g.config.Catalog.Snapshot().LiveRef(catalog.Ref{Worker: worker}, 0)
	if deployed && g.config.Policy.WarmsAhead() {
		g.config.Pool.StartSuccessor(ref)
	}
}
