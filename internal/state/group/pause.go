package group

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// A pause stops a group's members from sending calls to Durable Objects, while objects move.
// runtime/workerd/js/pause.ts says why, and is the part that runs in the isolate.

const (
	// pauseLimit is how long a pause lasts unless it is ended or renewed, in case its node dies.
	// An object that is still busy by then moves while calls to it are no longer paused, and those can fail.
	pauseLimit = 3 * time.Second
	// answerLimit bounds the wait for a process, or for a node, to confirm a pause.
	answerLimit = time.Second
)

// pause names one. Several may cover a member at once, and it is paused until the last has ended.
type pause struct {
	Worker catalog.WorkerKey `json:"worker"`
	ID     string            `json:"id"`
	// Only, if it is set, limits the pause to one version.
	Only blob.ID `json:"only,omitempty"`
}

func (p pause) covers(m *member) bool {
	return p.Worker == m.ref.Worker && (p.Only == "" || p.Only == m.ref.Manifest)
}

// pauseMessage begins, renews or ends a pause.
type pauseMessage struct {
	pause
	End bool `json:"end,omitempty"`
}

// pauseEnd is when a pause ends, or has ended.
type pauseEnd struct {
	at time.Time
	// final is set once its sender has ended it, so that a renewal which arrives late cannot bring it back.
	final bool
}

// pauseMethod fails unless each of the node's members that the pause affects has confirmed it.
var pauseMethod = peer.Method[pauseMessage, struct{}]("pause")

// beginPause reports whether every node has confirmed the pause.
func (g *Groups) beginPause(p pause) (confirmed bool) {
	_, confirmed = broadcast(g, answerLimit, pauseMethod, g.answerPause, pauseMessage{pause: p})
	return confirmed
}

func (g *Groups) endPause(p pause) {
	broadcast(g, answerLimit, pauseMethod, g.answerPause, pauseMessage{pause: p, End: true})
}

func (g *Groups) answerPause(ctx context.Context, message pauseMessage) (struct{}, error) {
	end := pauseEnd{at: time.Now().Add(pauseLimit)}
	if message.End {
		end = pauseEnd{at: time.Now(), final: true}
	}
	_, err := g.applyPause(ctx, message.pause, end)
	return struct{}{}, err
}

// turnOnProbes makes this node's members of a group probe before they call, for a while. That
// is what follows any pause, so a pause of no length does it.
func (g *Groups) turnOnProbes(ctx context.Context, worker catalog.WorkerKey) ([]*member, error) {
	return g.applyPause(ctx, pause{Worker: worker, ID: "probes"}, pauseEnd{at: time.Now()})
}

var errUnconfirmed = errors.New("an instance did not confirm the pause")

// applyPause sets when a pause ends, and tells this node's members. It returns those that it covers.
func (g *Groups) applyPause(ctx context.Context, p pause, end pauseEnd) ([]*member, error) {
	now := time.Now()
	g.mu.Lock()
	// A pause that has ended is kept for a while, so that a member which starts just after it probes too.
	maps.DeleteFunc(g.pauses, func(_ pause, old pauseEnd) bool { return now.Sub(old.at) > pauseLimit })
	if !g.pauses[p].final {
		g.pauses[p] = end
	}
	g.mu.Unlock()

	// A member that is still loading is told in the last phase of its start.
	covered := g.membersOf(p.Worker, func(m *member) bool { return p.covers(m) && m.phase != loading })
	var unconfirmed atomic.Bool
	each(covered, func(m *member) {
		// One that has handed over is about to exit, and may have closed its sockets.
		if m.tellPauses(ctx) != nil && m.runsObjects() {
			unconfirmed.Store(true)
		}
	})
	if unconfirmed.Load() {
		return covered, errUnconfirmed
	}
	return covered, nil
}

func (m *member) runsObjects() bool {
	select {
	case <-m.objectsGone:
		return false
	default:
		return true
	}
}

// tellPauses tells the member's process when the last pause that covers it ends.
func (m *member) tellPauses(ctx context.Context) error {
	// A caller that hangs up must not cut off a message, since others may rely on its having been sent.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerLimit)
	defer cancel()
	select {
	case m.telling <- struct{}{}:
		defer func() { <-m.telling }()
	case <-ctx.Done():
		return ctx.Err()
	}
	end, covered := m.refreshPauseEnd()
	if !covered {
		return nil
	}
	return m.process.PauseCalls(ctx, max(time.Until(end), 0))
}

// refreshPauseEnd works out when the last pause that covers the member ends, and records that.
func (m *member) refreshPauseEnd() (last time.Time, covered bool) {
	m.groups.mu.Lock()
	defer m.groups.mu.Unlock()
	for p, ending := range m.groups.pauses {
		if !p.covers(m) {
			continue
		}
		covered = true
		end := ending.at
		if p.ID == m.id && m.ownPauseEnds.Before(end) {
			end = m.ownPauseEnds
		}
		if end.After(last) {
			last = end
		}
	}
	m.pausedUntil = last
	return last, covered
}

func (m *member) isPaused() bool {
	m.groups.mu.Lock()
	defer m.groups.mu.Unlock()
	return time.Now().Before(m.pausedUntil)
}
