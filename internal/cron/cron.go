// Package cron runs Workers' cron triggers. A trigger needs no process between its ticks: its
// Worker's home knows when the next is due, claims it in the store, and calls the Worker.
//
//	cron.go     which Workers are at home here, and when each must be looked at
//	tracker.go  keeps one Worker's record up to date while it has ticks under way
//	run.go      calls the Worker, and tries again
//	turns.go    spaces the starts of ticks that are due together
//	ticks/      decides what is due, and has the protocol
package cron

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

// updatesAtOnce bounds the records that are being read or written. Most triggers are due at the same moments.
const updatesAtOnce = 64

// startsPerCore bounds the ticks that wait for an instance at once.
const startsPerCore = 4

// Config is what a Scheduler is made from.
type Config struct {
	Catalog *catalog.Catalog
	Homes   *homes.Homes
	Leases  *lease.Leases
	Store   store.Store
	Log     *slog.Logger
	Metrics prometheus.Registerer
	Call    Call
	// IsResident reports whether this node has a Worker running or frozen.
	IsResident func(catalog.WorkerKey) bool
	Cores      int
}

// Scheduler is a node's part.
type Scheduler struct {
	config   Config
	lateness prometheus.Histogram
	putOff   *prometheus.CounterVec
	updates  chan struct{}
	starts   *turns
	// open ends when the node begins to stop, and life when it can wait no longer for ticks in flight.
	open, life  context.Context
	close, kill context.CancelFunc
	tasks       sync.WaitGroup

	// mu guards these. Both are by the keys of records, as a Worker's name can pass to another.
	mu       sync.Mutex
	plans    map[string]*plan
	trackers map[string]*tracker
}

// plan is for a Worker with cron triggers whose home this node is.
type plan struct {
	worker *catalog.Worker
	// lookAt is when its record must next be read. It is zero while a tracker has yet to say.
	lookAt time.Time
}

// New returns a Scheduler that does nothing until Run.
func New(config Config) *Scheduler {
	metrics := promauto.With(config.Metrics)
	s := &Scheduler{
		config: config,
		lateness: metrics.NewHistogram(prometheus.HistogramOpts{
			Name:    "hearth_tick_lateness_seconds",
			Help:    "The time from when a cron tick was due until its Worker got it. It is counted when the tick ends.",
			Buckets: []float64{0.25, 1, 5, 15, 30, 60, 300},
		}),
		putOff: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "hearth_ticks_put_off_total", Help: "Tries to claim, run or record a cron tick that had to be made again.",
		}, []string{"reason"}),
		updates:  make(chan struct{}, updatesAtOnce),
		starts:   newTurns(startsPerCore * config.Cores),
		trackers: map[string]*tracker{},
	}
	s.life, s.kill = context.WithCancel(context.Background())
	s.open, s.close = context.WithCancel(s.life)
	return s
}

// Run looks at each Worker when its time comes, until ctx ends.
func (s *Scheduler) Run(ctx context.Context) {
	var lastSnapshot *catalog.Snapshot
	moves := homes.Moves{Job: homes.Upkeep}
	for {
		snapshot := s.config.Catalog.Snapshot()
		if moves.Happened(s.config.Homes.Now()) || snapshot != lastSnapshot {
			s.replan(snapshot)
			lastSnapshot = snapshot
		}
		s.lookAtDue(time.Now())
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(time.Now().Truncate(time.Second).Add(time.Second))):
		}
	}
}

// Close claims no more ticks, and waits for those in flight until ctx ends. Other nodes take over what is left.
func (s *Scheduler) Close(ctx context.Context) {
	s.close()
	defer context.AfterFunc(ctx, s.kill)()
	s.tasks.Wait()
	s.kill()
}

// isHome reports whether this node claims a Worker's ticks. Each data center has a home for the Worker, and one of those does.
// None does for a suspended Worker. That keeps the claims that it has, and those ticks wait as they do for room.
func (s *Scheduler) isHome(worker catalog.WorkerKey) bool {
	rings := s.config.Homes.Now()
	return rings.Workers.Home(string(worker), homes.Upkeep).Self &&
		s.config.Homes.GlobalFor(string(worker), homes.Upkeep).Datacenter == rings.Self.Datacenter &&
		!s.config.Catalog.Snapshot().IsSuspended(worker)
}

// replan has a Worker looked at now if its triggers have changed, or this node has become its home.
func (s *Scheduler) replan(snapshot *catalog.Snapshot) {
	plans := map[string]*plan{}
	for w := range snapshot.Scheduled() {
		if len(w.Live) > 0 && s.isHome(w.Key) {
			plans[layout.TicksKey(w)] = &plan{worker: w, lookAt: time.Now()}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, p := range plans {
		if old := s.plans[key]; old != nil && slices.Equal(old.worker.Schedules, p.worker.Schedules) {
			p.lookAt = old.lookAt
		}
	}
	s.plans = plans
}

// lookAgain has a Worker looked at no later than a time, if that is not zero and this node is its home.
func (s *Scheduler) lookAgain(key string, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.plans[key]; p != nil && !at.IsZero() && (p.lookAt.IsZero() || at.Before(p.lookAt)) {
		p.lookAt = at
	}
}

func (s *Scheduler) lookAtDue(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, p := range s.plans {
		if p.lookAt.IsZero() || p.lookAt.After(now) {
			continue
		}
		p.lookAt = time.Time{}
		if running := s.trackers[key]; running != nil {
			running.wake()
		} else {
			s.trackers[key] = newTracker(s, p.worker)
			s.tasks.Go(s.trackers[key].run)
		}
	}
}

// endTracker reports false if the tracker has been woken meanwhile, and must go on.
func (s *Scheduler) endTracker(ending *tracker) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(ending.woken) > 0 {
		return false
	}
	delete(s.trackers, ending.key)
	return true
}
