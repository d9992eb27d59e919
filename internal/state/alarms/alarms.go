// Package alarms starts sleeping Workers in time for their alarms. Queues are
// built on alarms, so it wakes those too. A Worker's home keeps the time of its next alarm in
// memory, so a sleeping Worker costs the store nothing.
package alarms

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// startAhead is how long before an alarm its Worker starts. workerd adopts alarms
	// 5 s after its start, and misses some in its first round.
	startAhead = 12 * time.Second
	// recheckAfter spaces the checks of a Worker whose alarm is near or running, or whose last check failed.
	recheckAfter = 4 * time.Second
	// keepAwake is how long a Worker that was started for an alarm is spared. It outlasts the next check.
	keepAwake = 2 * recheckAfter
	// overdueAfter is longer than an alarm that has run stays in the index.
	overdueAfter = 5 * time.Second

	tickEvery    = 250 * time.Millisecond
	checksAtOnce = 16
)

// Config is what a Scheduler is made from.
type Config struct {
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Homes   *homes.Homes
	Store   store.Store
	Metrics prometheus.Registerer
	// CountRequest is called for each look at the store.
	CountRequest func()
	// Wake starts a version on this node, keeps it from being evicted for a while, and waits for the start.
	Wake func(ctx context.Context, ref catalog.Ref, keepFor time.Duration)
	// Overdue is told of a Worker whose first alarm should have run by now.
	Overdue func(context.Context, catalog.WorkerKey)
}

// Scheduler is a node's part.
type Scheduler struct {
	config Config
	putOff *prometheus.CounterVec

	mu sync.Mutex
	// checks has the time of the next look at each Worker's alarms, if it needs one.
	checks map[catalog.WorkerKey]time.Time
	// overdue has the time of the first alarm of each Worker that had one due at its last check.
	overdue map[catalog.WorkerKey]time.Time
}

// checkRequest asks a Worker's home to make a check.
type checkRequest struct {
	Worker catalog.WorkerKey `json:"worker"`
	// Catalog is the change that the asking node has reached.
	Catalog uint64 `json:"catalog"`
}

var checkMethod = peer.Method[checkRequest, struct{}]("alarms")

// New returns a Scheduler that answers its peers once the node has joined.
func New(config Config) *Scheduler {
	s := &Scheduler{config: config, checks: map[catalog.WorkerKey]time.Time{}, overdue: map[catalog.WorkerKey]time.Time{}}
	s.register(config.Metrics)
	checkMethod.Handle(config.Cluster, func(ctx context.Context, r checkRequest) (struct{}, error) {
		config.Catalog.CatchUp(ctx, r.Catalog, time.Second)
		s.Recheck(r.Worker)
		return struct{}{}, nil
	})
	return s
}

// Recheck has a Worker's home look at its alarms again, as after one of its hosts has ended. It does not wait.
func (s *Scheduler) Recheck(worker catalog.WorkerKey) { s.schedule(worker, time.Time{}) }

// DueSoon reports whether a Worker that went to sleep now would have to start again almost at once.
func (s *Scheduler) DueSoon(ctx context.Context, key catalog.WorkerKey) (bool, error) {
	snapshot := s.config.Catalog.Snapshot()
	if mustWait(snapshot, key) {
		return false, nil
	}
	due, err := s.Next(ctx, snapshot.Workers.Get(string(key)))
	return !due.IsZero() && time.Until(due) < startAhead+keepAwake, err
}

// mustWait reports whether a Worker's alarms cannot run, for lack of room or for a suspension. They need no host meanwhile.
func mustWait(snapshot *catalog.Snapshot, key catalog.WorkerKey) bool {
	return !snapshot.MayWriteObjects(key.Account()) || snapshot.IsSuspended(key)
}

// mayHaveAlarms takes nil, for a Worker that has been deleted.
func mayHaveAlarms(w *catalog.Worker) bool {
	return w != nil && len(w.Live) > 0 && len(w.Classes) > 0 && !w.Key.IsDatabase()
}

// schedule has a Worker checked no later than a time.
func (s *Scheduler) schedule(worker catalog.WorkerKey, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.checks[worker]; !ok || at.Before(old) {
		s.checks[worker] = at
	}
}

// Run makes the checks as they come due, until ctx ends.
func (s *Scheduler) Run(ctx context.Context) {
	var running errgroup.Group
	running.SetLimit(checksAtOnce)
	defer func() { _ = running.Wait() }()
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()

	moves := homes.Moves{Job: homes.Upkeep}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if rings := s.config.Homes.Now(); moves.Happened(rings) {
			s.checkAllAtHome(rings)
		}
		for _, worker := range s.takeDue() {
			running.Go(func() error {
				s.check(ctx, worker)
				return nil
			})
		}
	}
}

// checkAllAtHome follows a move of homes. A node may have died with hosts whose end nobody will report.
func (s *Scheduler) checkAllAtHome(rings *homes.Rings) {
	for _, worker := range s.config.Catalog.Snapshot().Workers.Mentioning("", "classes") {
		if mayHaveAlarms(worker) && rings.Workers.Home(string(worker.Key), homes.Upkeep).Self {
			s.Recheck(worker.Key)
		}
	}
}

func (s *Scheduler) takeDue() (due []catalog.WorkerKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for worker, at := range s.checks {
		if !at.After(now) {
			due = append(due, worker)
			delete(s.checks, worker)
		}
	}
	return due
}

// check starts a Worker whose alarm is near, and schedules its next check.
// If this node is not the Worker's home, it passes the check on.
func (s *Scheduler) check(ctx context.Context, key catalog.WorkerKey) {
	ctx, cancel := context.WithTimeout(ctx, recheckAfter)
	defer cancel()
	var due time.Time
	defer func() { s.noteFirstAlarm(key, due) }()
	snapshot := s.config.Catalog.Snapshot()
	worker := snapshot.Workers.Get(string(key))
	if !mayHaveAlarms(worker) {
		return
	}
	soon := time.Now().Add(recheckAfter)
	if home := s.config.Homes.Now().Workers.Home(string(key), homes.Upkeep); !home.Self {
		request := checkRequest{Worker: key, Catalog: snapshot.Number}
		if _, err := checkMethod.Call(ctx, home, request); err != nil {
			s.schedule(key, soon)
		}
		return
	}

	if mustWait(snapshot, key) {
		s.schedule(key, soon)
		return
	}
	due, err := s.Next(ctx, worker)
	switch {
	case err != nil:
		s.schedule(key, soon)
	case !due.IsZero() && time.Until(due) <= startAhead:
		ref, _ := snapshot.LiveRef(catalog.Ref{Worker: key, Host: true}, 0)
		s.config.Wake(ctx, ref, keepAwake)
		if time.Since(due) > overdueAfter {
			s.config.Overdue(ctx, key)
		}
		s.schedule(key, soon)
	case !due.IsZero():
		s.schedule(key, due.Add(-startAhead))
	}
}
