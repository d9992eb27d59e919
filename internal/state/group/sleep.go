package group

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/state/group/protocol"
)

const (
	findIdleEvery = 250 * time.Millisecond
	// minSleepRetry is the least time between two tries to put one Worker to sleep. Each reads the store.
	minSleepRetry    = 4 * time.Second
	sleepTriesAtOnce = 16
	// maxSilentWork is how long a promise that was given to waitUntil keeps an idle host awake. It is
	// Cloudflare's limit for background work. The promise of an object that was reset never settles.
	maxSilentWork = 15 * time.Minute
)

// sleeper is a group that may go to sleep.
type sleeper struct {
	Worker catalog.WorkerKey `json:"worker"`
	// ForMemory is set if a node wants the memory of its member, which then need not have been idle for long.
	ForMemory bool `json:"for_memory,omitempty"`
}

// busyMethod asks whether a node has a member of the group that is not idle.
var busyMethod = peer.Method[sleeper, bool]("busy")

// Run puts idle groups to sleep, until ctx ends. A member that is awake takes memory, and
// keeps its node renewing a lease.
func (g *Groups) Run(ctx context.Context) {
	var tries errgroup.Group
	tries.SetLimit(sleepTriesAtOnce)
	defer func() { _ = tries.Wait() }()
	ticker := time.NewTicker(findIdleEvery)
	defer ticker.Stop()

	retryAfter := max(minSleepRetry, g.config.Timing.Idle/4)
	lastTried := map[catalog.WorkerKey]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		maps.DeleteFunc(lastTried, func(_ catalog.WorkerKey, at time.Time) bool { return time.Since(at) > retryAfter })
		for _, worker := range g.workers() {
			g.relieveMemory(worker)
			_, triedLately := lastTried[worker]
			if triedLately || len(g.servingMembers(worker)) == 0 || g.isBusy(sleeper{Worker: worker}) {
				continue
			}
			lastTried[worker] = time.Now()
			tries.Go(func() error {
				g.trySleep(ctx, sleeper{Worker: worker})
				return nil
			})
		}
	}
}

func (g *Groups) servingMembers(worker catalog.WorkerKey) []*member {
	return g.membersOf(worker, func(m *member) bool { return m.phase() == protocol.Serving })
}

// isBusy reports whether one of a Worker's members on this node is starting, or has lately had
// a request, made a call or written to the store.
func (g *Groups) isBusy(s sleeper) bool {
	members := g.membersOf(s.Worker, func(m *member) bool { return m.phase() <= protocol.Serving })
	return slices.ContainsFunc(members, func(m *member) bool { return m.phase() == protocol.Starting || m.idleFor() < m.sleepAfter(s) })
}

// SleepIfIdle implements pool.Host.
func (m *member) SleepIfIdle(ctx context.Context) {
	if s := (sleeper{Worker: m.ref.Worker, ForMemory: true}); !m.groups.isBusy(s) {
		m.groups.trySleep(ctx, s)
	}
}

func (m *member) sleepAfter(s sleeper) time.Duration {
	if s.ForMemory {
		return core.SleepsAfter
	}
	return m.groups.config.Timing.SleepAfter(m.diskUse().Largest)
}

// hasWorkInFlight asks the process, as the node sees nothing of work that only waits for a timer. Alarms, batches
// and Workflows' steps need no asking: each keeps an alarm near for as long as it runs.
func (m *member) hasWorkInFlight(ctx context.Context) bool {
	pending, _ := m.process.Ping(ctx)
	return pending > 0 && m.idleFor() < maxSilentWork
}

func (g *Groups) answerBusy(_ context.Context, s sleeper) (bool, error) {
	return g.isBusy(s), nil
}

// trySleep retires a Worker's idle members on this node. It leaves them if an alarm is near, or
// if another node's member is busy, as that one's requests may be reading objects that live here.
func (g *Groups) trySleep(ctx context.Context, s sleeper) {
	ctx, cancel := context.WithTimeout(ctx, g.config.Timing.Move())
	defer cancel()
	if dueSoon, err := g.config.Alarms.DueSoon(ctx, s.Worker); err != nil || dueSoon {
		return
	}
	members := g.servingMembers(s.Worker)
	if slices.ContainsFunc(members, func(m *member) bool { return m.hasWorkInFlight(ctx) }) {
		return
	}
	if len(members) == 0 || slices.Contains(busyMethod.CallAll(ctx, g.config.Cluster.View().Answering(members[0].Nodes()), s), true) {
		return
	}
	for _, m := range members {
		// It may have opened a large object since it was last measured.
		m.measureDisk()
		m.instance.RetireIfIdle(m.sleepAfter(s))
	}
}
