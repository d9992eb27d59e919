package cron

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cron/ticks"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

// updateTimeout bounds one reading and writing of a record.
const updateTimeout = 10 * time.Second

// storePause spaces the updates of a record that fail.
var storePause = backoff.Doubling{First: 100 * time.Millisecond, Max: 10 * time.Second}

// tracker keeps one Worker's record up to date. It lasts while the node has ticks of
// the Worker under way, or is its home and waits for another node's.
type tracker struct {
	scheduler *Scheduler
	worker    catalog.WorkerKey
	key       string
	// woken has a value when the record must be updated again.
	woken chan struct{}

	// lease is the one that this tracker's claims name. It is nil before the first.
	lease *lease.Lease
	// isUnsure is set after a write that got no clear answer. It may still land, with claims that
	// nobody else would run, until a later write has been answered.
	isUnsure bool
	// isFailing is set from a failed update until one succeeds, so that the log is told once.
	isFailing bool
	// watches follows the leases of other nodes' claims.
	watches map[lease.Holder]context.CancelFunc

	// mu guards the rest.
	mu sync.Mutex
	// running has the ticks that this node has begun, until their ends are in the store. An ending is nil until there is one.
	running     map[ticks.Tick]*ticks.Ending
	endedLeases map[string]bool
}

func newTracker(s *Scheduler, w *catalog.Worker) *tracker {
	return &tracker{
		scheduler:   s,
		worker:      w.Key,
		key:         layout.TicksKey(w),
		woken:       make(chan struct{}, 1),
		watches:     map[lease.Holder]context.CancelFunc{},
		running:     map[ticks.Tick]*ticks.Ending{},
		endedLeases: map[string]bool{},
	}
}

func (t *tracker) wake() {
	select {
	case t.woken <- struct{}{}:
	default:
	}
}

// change makes a change under the lock, and has the record updated.
func (t *tracker) change(edit func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit()
	t.wake()
}

func (t *tracker) run() {
	defer t.releaseLease()
	defer t.watchOnly(nil)
	closing := t.scheduler.open.Done()
	for {
		if !storePause.Retry(t.scheduler.life, t.tryUpdate) {
			return
		}
		if !t.hasTicks() && len(t.watches) == 0 && t.scheduler.endTracker(t) {
			return
		}
		select {
		case <-t.woken:
		case <-closing:
			closing = nil
		case <-t.scheduler.life.Done():
			return
		}
	}
}

func (t *tracker) hasTicks() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.running) > 0
}

// schedules returns the Worker's triggers. It has none once it is deleted, or while it is out of service.
func (t *tracker) schedules() []catalog.Schedule {
	w := t.scheduler.config.Catalog.Snapshot().Workers.Get(string(t.worker))
	if w == nil || len(w.Live) == 0 || layout.TicksKey(w) != t.key {
		return nil
	}
	return w.Schedules
}

// tryUpdate reports whether the record is up to date.
func (t *tracker) tryUpdate() bool {
	// Claims that a stopping node leaves behind are taken over when its lease has ended.
	if t.scheduler.open.Err() != nil && !t.hasTicks() {
		t.watchOnly(nil)
		return true
	}
	err := t.update()
	isFailing := err != nil && !errors.Is(err, store.ErrConflict) && t.scheduler.life.Err() == nil
	if isFailing {
		t.scheduler.putOff.WithLabelValues("store").Inc()
	}
	if isFailing && !t.isFailing {
		t.scheduler.config.Log.Warn("cannot update a Worker's record of cron ticks; they wait", "worker", t.worker, "error", err)
	}
	t.isFailing = isFailing
	return err == nil
}

// update records the ticks that have ended, and at the Worker's home claims those that are owed. It then begins this node's.
func (t *tracker) update() error {
	t.scheduler.updates <- struct{}{}
	defer func() { <-t.scheduler.updates }()
	ctx, cancel := context.WithTimeout(t.scheduler.life, updateTimeout)
	defer cancel()
	record, err := readRecord(ctx, t.scheduler.config.Store, t.key)
	if err != nil {
		return err
	}
	if t.lease != nil && t.lease.Life().Err() != nil {
		t.releaseLease()
	}

	endings := t.endings()
	for _, ending := range endings {
		record.End(ending)
	}
	schedules := t.schedules()
	isHome := len(schedules) > 0 && t.scheduler.open.Err() == nil && t.scheduler.isHome(t.worker)
	claimsBefore := len(record.Claims)
	var owed []ticks.Tick
	if isHome {
		owed = record.Take(time.Now(), schedules, t.isAbandoned)
	}
	if err := t.claim(ctx, record, owed); err != nil {
		return err
	}
	if len(endings) > 0 || len(owed) > 0 || len(record.Claims) != claimsBefore || t.isUnsure {
		err := record.write(ctx, t.scheduler.config.Store, t.key)
		t.isUnsure = err != nil && (!errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrMaybeWritten))
		if err != nil {
			return err
		}
	}

	others := t.begin(record.Claims, endings)
	if !isHome {
		others = nil
	}
	t.watchOnly(others)
	t.scheduler.lookAgain(t.key, record.NextToTake(schedules))
	// Nobody tells this node when another's tick ends, or that it is the home again after a moment's doubt.
	if len(others) > 0 || !isHome {
		t.scheduler.lookAgain(t.key, time.Now().Truncate(time.Minute).Add(time.Minute))
	}
	return nil
}

func (t *tracker) endings() (endings []ticks.Ending) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ending := range t.running {
		if ending != nil {
			endings = append(endings, *ending)
		}
	}
	return endings
}

// isAbandoned reports whether nobody will end a claim. One that names this node's lease and not
// this tracker's has come from a backup.
func (t *tracker) isAbandoned(claim ticks.Claim) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.endedLeases[claim.Lease] || t.lease == nil && t.scheduler.config.Leases.Holds(claim.Lease)
}

func (t *tracker) claim(ctx context.Context, record *storedRecord, owed []ticks.Tick) (err error) {
	if len(owed) > 0 && t.lease == nil {
		if t.lease, err = t.scheduler.config.Leases.Acquire(ctx); err != nil {
			return err
		}
	}
	for _, tick := range owed {
		record.Claims = append(record.Claims, ticks.Claim{Tick: tick, Node: t.lease.Node, Lease: t.lease.Lease})
	}
	return nil
}

func (t *tracker) releaseLease() {
	if t.lease != nil {
		t.lease.Release()
		t.lease = nil
	}
}

// begin takes the claims and endings that the store now has. It runs the ticks that this node has
// claimed and not begun, and returns the holders of the other claims.
func (t *tracker) begin(claims []ticks.Claim, recorded []ticks.Ending) (others []lease.Holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ending := range recorded {
		delete(t.running, ending.Tick)
	}
	for _, claim := range claims {
		_, hasBegun := t.running[claim.Tick]
		if t.lease == nil || claim.Lease != t.lease.Lease {
			others = append(others, lease.Holder{Lease: claim.Lease, Node: claim.Node})
		} else if !hasBegun && t.scheduler.open.Err() == nil {
			t.running[claim.Tick] = nil
			t.scheduler.tasks.Go(func() { t.runTick(claim.Tick) })
		}
	}
	return others
}

// watchOnly follows these leases and no others, and wakes the tracker when one ends.
func (t *tracker) watchOnly(holders []lease.Holder) {
	maps.DeleteFunc(t.watches, func(holder lease.Holder, stop context.CancelFunc) bool {
		isWanted := slices.Contains(holders, holder)
		if !isWanted {
			stop()
		}
		return !isWanted
	})
	for _, holder := range holders {
		if t.watches[holder] != nil {
			continue
		}
		ctx, stop := context.WithCancel(t.scheduler.life)
		t.watches[holder] = stop
		t.scheduler.tasks.Go(func() {
			for standing := range t.scheduler.config.Leases.Watch(ctx, holder) {
				if standing == lease.Ended {
					t.change(func() { t.endedLeases[holder.Lease] = true })
				}
			}
		})
	}
}
