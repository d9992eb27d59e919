// Package alarms puts idle stateful Workers to sleep, and wakes them in time for
// their alarms, of which queues and cron triggers are made. A Worker's home keeps
// the time of its next alarm in memory, so a sleeping Worker costs the store nothing.
package alarms

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/homes"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	// lead is how long before an alarm its Worker starts. workerd adopts alarms
	// 5 s after its start, and misses some in its first round.
	lead = 12 * time.Second
	// lookAgain spaces the looks at a Worker whose alarm is near or running, or whose store failed.
	lookAgain  = 4 * time.Second
	round      = 250 * time.Millisecond
	atOnce     = 16
	askTimeout = 5 * time.Second
)

// Config is what a Waker is made from.
type Config struct {
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Homes   *homes.Homes
	Gateway *s3gateway.Gateway
	Pool    *pool.Pool
	// SleepAfter is how long a Worker must have been idle.
	SleepAfter time.Duration
}

// Waker is a node's part.
type Waker struct {
	Config
	mu sync.Mutex
	// agenda has what is to be done about each Worker, and when.
	agenda map[catalog.WorkerKey]item
	// awake has the time before which a Worker is not considered for sleep again.
	awake map[catalog.WorkerKey]time.Time
}

type item struct {
	at time.Time
	// start is set to start the Worker whatever its alarms, so that it sets them.
	start bool
}

// Notice tells a Worker's home to look at it.
type Notice struct {
	Worker  catalog.WorkerKey `json:"worker"`
	Start   bool              `json:"start,omitempty"`
	Catalog uint64            `json:"catalog"`
}

type none = struct{}

var (
	noticeMethod    = peer.Method[Notice, none]("alarms")
	holdMethod      = peer.Method[pool.Hold, bool]("hold")
	supersedeMethod = peer.Method[Notice, none]("supersede")
	busyMethod      = peer.Method[catalog.WorkerKey, bool]("busy")
)

// New returns a Waker that answers its peers once the node has joined.
func New(config Config) *Waker {
	w := &Waker{Config: config, agenda: map[catalog.WorkerKey]item{}, awake: map[catalog.WorkerKey]time.Time{}}
	noticeMethod.Handle(config.Cluster, func(ctx context.Context, n Notice) (none, error) {
		w.Catalog.CatchUp(ctx, n.Catalog, time.Second)
		w.plan(n.Worker, item{start: n.Start})
		return none{}, nil
	})
	busyMethod.Handle(config.Cluster, func(_ context.Context, worker catalog.WorkerKey) (bool, error) {
		for _, g := range w.Pool.Groups() {
			if g.Worker == worker && g.Idle < w.SleepAfter {
				return true, nil
			}
		}
		return false, nil
	})
	holdMethod.Handle(config.Cluster, func(_ context.Context, hold pool.Hold) (bool, error) {
		return w.Pool.Hold(hold), nil
	})
	supersedeMethod.Handle(config.Cluster, func(ctx context.Context, n Notice) (none, error) {
		w.Catalog.CatchUp(ctx, n.Catalog, time.Second)
		w.Pool.Supersede(ctx, n.Worker)
		return none{}, nil
	})
	return w
}

// Succeed makes a stateful Worker's version live by commit. Its instances call no
// object until those of the version before have handed theirs over, and then it returns.
func (w *Waker) Succeed(worker catalog.WorkerKey, next blob.ID, commit func() error) error {
	hold := pool.Hold{Worker: worker, ID: catalog.NewID(), Only: next}
	w.Spread(hold)
	err := commit()
	if err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		defer cancel()
		peer.Each(w.Cluster.View().Peers, func(p *peer.Peer) {
			if !p.Avoided() {
				_, _ = supersedeMethod.Call(ctx, p, Notice{Worker: worker, Catalog: w.Catalog.Snapshot().Number})
			}
		})
		w.Look(worker)
	}
	hold.End = true
	w.Spread(hold)
	return err
}

// Spread gives a hold to every node, and reports whether any pool said true.
func (w *Waker) Spread(hold pool.Hold) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// This node may have closed its port already.
	var free atomic.Bool
	peer.Each(w.Cluster.View().Peers, func(p *peer.Peer) {
		said := p.Self && w.Pool.Hold(hold)
		if !p.Self && !p.Avoided() {
			said, _ = holdMethod.Call(ctx, p, hold)
		}
		if said {
			free.Store(true)
		}
	})
	return free.Load()
}

// Look has a Worker's home look at its alarms. It does not wait.
func (w *Waker) Look(worker catalog.WorkerKey) { w.plan(worker, item{}) }

// Start has a Worker's home start it. It does not wait.
func (w *Waker) Start(worker catalog.WorkerKey) { w.plan(worker, item{start: true}) }

func (w *Waker) plan(worker catalog.WorkerKey, next item) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if old, ok := w.agenda[worker]; ok {
		if next.start = next.start || old.start; old.at.Before(next.at) {
			next.at = old.at
		}
	}
	w.agenda[worker] = next
}

// Run works until ctx ends.
func (w *Waker) Run(ctx context.Context) {
	var tasks errgroup.Group
	tasks.SetLimit(atOnce)
	defer func() { _ = tasks.Wait() }()
	tick := time.NewTicker(round)
	defer tick.Stop()
	for seen := (*homes.Rings)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		// Homes have moved, or a node has died with instances that nobody will report.
		if rings := w.Homes.Now(); rings != seen {
			seen = rings
			for _, worker := range w.Catalog.Snapshot().Workers.Prefix("") {
				if len(worker.Classes) > 0 && rings.Workers.Home(string(worker.Key)).Self {
					w.plan(worker.Key, item{start: worker.Delivers})
				}
			}
		}
		for worker, it := range w.due() {
			tasks.Go(func() error {
				w.attend(ctx, worker, it.start)
				return nil
			})
		}
		for _, g := range w.Pool.Groups() {
			if g.Idle >= w.SleepAfter && w.mayConsider(g.Worker) {
				tasks.Go(func() error {
					w.considerSleep(ctx, g)
					return nil
				})
			}
		}
	}
}

func (w *Waker) due() map[catalog.WorkerKey]item {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, due := time.Now(), map[catalog.WorkerKey]item{}
	for worker, it := range w.agenda {
		if !it.at.After(now) {
			due[worker] = it
			delete(w.agenda, worker)
		}
	}
	for worker, until := range w.awake {
		if until.Before(now) {
			delete(w.awake, worker)
		}
	}
	return due
}

// attend starts a Worker whose alarm is near, and plans the next look.
func (w *Waker) attend(ctx context.Context, key catalog.WorkerKey, start bool) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	snapshot := w.Catalog.Snapshot()
	worker, again := snapshot.Workers.Get(string(key)), item{at: time.Now().Add(lookAgain)}
	if worker == nil || len(worker.Classes) == 0 {
		return
	}
	if home := w.Homes.Now().Workers.Home(string(key)); !home.Self {
		if _, err := noticeMethod.Call(ctx, home, Notice{key, start, snapshot.Number}); err != nil {
			again.start = start
			w.plan(key, again)
		}
		return
	}
	next, err := w.Gateway.NextAlarm(ctx, s3gateway.Group{Worker: key, Classes: worker.Classes})
	switch {
	case err != nil:
		again.start = start
		w.plan(key, again)
	case start || !next.IsZero() && time.Until(next) <= lead:
		w.Pool.Wake(ctx, pool.Ref{Worker: key, Manifest: worker.Choose(0).Manifest}, 2*lookAgain)
		w.plan(key, again)
	case !next.IsZero():
		w.plan(key, item{at: next.Add(-lead)})
	}
}

func (w *Waker) mayConsider(worker catalog.WorkerKey) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, spared := w.awake[worker]
	if !spared {
		w.awake[worker] = time.Now().Add(max(lookAgain, w.SleepAfter/4))
	}
	return !spared
}

// considerSleep stops a Worker's idle instances, unless an alarm is near or they
// may have objects that requests reach through another node.
func (w *Waker) considerSleep(ctx context.Context, g pool.Group) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if worker := w.Catalog.Snapshot().Workers.Get(string(g.Worker)); worker != nil {
		next, err := w.Gateway.NextAlarm(ctx, s3gateway.Group{Worker: g.Worker, Classes: worker.Classes})
		if err != nil || !next.IsZero() && time.Until(next) < lead+2*lookAgain {
			return
		}
	}
	var busy atomic.Bool
	if !g.Alone {
		peer.Each(w.Cluster.View().Peers, func(p *peer.Peer) {
			if is, _ := busyMethod.Call(ctx, p, g.Worker); is {
				busy.Store(true)
			}
		})
	}
	if !busy.Load() {
		w.Pool.Sleep(g.Worker, w.SleepAfter)
	}
}
