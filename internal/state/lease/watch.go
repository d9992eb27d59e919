package lease

import (
	"context"
	"iter"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/state/lease/protocol"
)

// Standing is what this node knows of a lease.
type Standing uint8

const (
	unknown Standing = iota
	// Held means that its node answers, and says that it holds it.
	Held
	// Missing means that its node is silent, or is gone, or no longer names it. It may be revoked soon.
	Missing
	// Ended means that it was revoked or given up, so that nothing more comes out of its hosts.
	Ended
)

const (
	// lookEvery keeps the heartbeats to a lease's node frequent.
	lookEvery = time.Second
	// findLateEvery spaces the searches for nodes whose heartbeats are late.
	findLateEvery = 250 * time.Millisecond
)

// watch follows one lease, for all who ask about it. The lock of Leases guards it.
type watch struct {
	users    int
	stop     context.CancelFunc
	standing Standing
	// changed is closed at the next change of standing.
	changed chan struct{}
}

// Watch yields a lease's standing when that is first known, and at each change. It revokes the
// lease if its node is dead. It ends after Ended, or with ctx.
func (l *Leases) Watch(ctx context.Context, holder Holder) iter.Seq[Standing] {
	return func(yield func(Standing) bool) {
		w := l.openWatch(holder)
		defer l.closeWatch(holder, w)
		for {
			l.mu.Lock()
			standing := w.standing
			changed := w.changed
			l.mu.Unlock()
			if standing != unknown && !yield(standing) {
				return
			}
			if standing == Ended {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

func (l *Leases) openWatch(holder Holder) *watch {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.watches[holder]
	if w == nil {
		ctx, stop := context.WithCancel(l.life)
		w = &watch{stop: stop, changed: make(chan struct{})}
		l.watches[holder] = w
		if ctx.Err() == nil {
			l.tasks.Go(func() { l.follow(ctx, holder, w) })
		}
	}
	w.users++
	return w
}

func (l *Leases) closeWatch(holder Holder, w *watch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.users--
	if w.users == 0 {
		w.stop()
		delete(l.watches, holder)
	}
}

func (l *Leases) setStanding(w *watch, standing Standing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.standing != standing {
		w.standing = standing
		close(w.changed)
		w.changed = make(chan struct{})
	}
}

// follow asks the store only while there is doubt, so a healthy cluster reads no leases.
func (l *Leases) follow(ctx context.Context, holder Holder, w *watch) {
	began := time.Now()
	l.Recheck(holder)
	observer := protocol.NewObserver(protocol.Default)
	for ctx.Err() == nil {
		view := l.config.Cluster.View()
		node := view.Find(holder.Node)
		standing := Missing
		late := false
		var outdated <-chan struct{}
		if node != nil {
			health := node.Health()
			standing = judge(holder, health, node.Self || health.Asked.After(began))
			late = health.Late
			outdated = health.Outdated()
		}
		l.setStanding(w, standing)

		pause := lookEvery
		if standing == Missing || late {
			answer, _ := l.ask(ctx, holder, observer.Next(time.Now(), standing != Missing))
			pause = observer.Answered(time.Now(), answer)
		}
		if observer.Revoked() {
			l.abandon(node)
		}
		if observer.Ended() {
			l.setStanding(w, Ended)
			return
		}
		select {
		case <-time.After(pause):
		case <-outdated:
		case <-view.Outdated():
		case <-ctx.Done():
		}
	}
}

// judge takes a node's health, and whether its status is from after the lease was first heard of.
func judge(holder Holder, health *peer.Health, recent bool) Standing {
	switch {
	case health.Silent:
		return Missing
	case health.Lease == holder.Lease:
		return Held
	case recent:
		return Missing
	}
	return unknown
}

// abandon fails the requests that wait for a silent node whose lease has been revoked. The store has then confirmed
// what gossip would take some seconds more to declare. A node that is stopping is silent too, but finishes its requests.
func (l *Leases) abandon(node *peer.Peer) {
	if node != nil && node.LastHealth().Silent {
		l.config.Log.Warn("a silent node's lease is revoked, and its objects start elsewhere", "node", node.Name)
		node.Client.Abort()
	}
}

// Recheck has the lease's node asked again at once, as after a connection to it has broken.
func (l *Leases) Recheck(holder Holder) {
	if node := l.config.Cluster.View().Find(holder.Node); node != nil {
		node.BeatNow()
	}
}

// watchLateNodes watches the lease of any node whose heartbeat is late. The wait for that lease
// so begins before a request has come for one of its objects.
func (l *Leases) watchLateNodes() {
	watching := map[Holder]context.CancelFunc{}
	for sleep(l.life, findLateEvery) {
		late := map[Holder]bool{}
		for _, node := range l.config.Cluster.View().Peers {
			if health := node.LastHealth(); health.Late && health.Lease != "" {
				late[Holder{Lease: health.Lease, Node: node.Name}] = true
			}
		}
		for holder, stop := range watching {
			if !late[holder] {
				stop()
				delete(watching, holder)
			}
		}
		for holder := range late {
			if watching[holder] == nil {
				w := l.openWatch(holder)
				watching[holder] = func() { l.closeWatch(holder, w) }
			}
		}
	}
}
