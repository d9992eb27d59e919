package dispatch

// This file starts and freezes the Workers whose home this node has become, before their visitors come.

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

const (
	// recentUseLasts is how long what was read of Workers' use is good for.
	recentUseLasts   = 10 * time.Minute
	recentUseTimeout = 10 * time.Second
	// maxFillFailures in a row show that the trouble is the node's, such as a full disk.
	maxFillFailures = 16
)

// fillRetry spaces the fills in which some Workers failed.
var fillRetry = backoff.Doubling{First: 30 * time.Second, Max: time.Hour}

// KeepHomesFilled fills this node's homes after its start, and after each change of the ring, until ctx ends.
func (d *Dispatcher) KeepHomesFilled(ctx context.Context) {
	tick := time.NewTicker(admission.FillEvery)
	defer tick.Stop()
	var filled *homes.Rings
	var recent usage.Counts
	var readAt time.Time
	var retry <-chan time.Time
	var retryAfter time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-retry:
			filled = nil
		}
		rings := d.config.Homes.Now()
		if rings == filled || rings.Self.Weight == 0 {
			continue
		}
		filled = rings
		missing := d.missingAtHome(rings)
		if len(missing) > 1 && time.Since(readAt) > recentUseLasts {
			recent = d.readRecentUse(ctx)
			readAt = time.Now()
		}
		if failures := d.fill(ctx, rings, missing, recent); failures > 0 {
			retryAfter = fillRetry.After(retryAfter)
			d.config.Log.Warn("some Workers could not be started and frozen ahead of their visitors",
				"workers", failures, "retry", retryAfter)
			retry = time.After(retryAfter)
		} else {
			retryAfter = 0
		}
	}
}

// missingAtHome lists the Workers whose home is this node, and that have a live version with no instance here.
func (d *Dispatcher) missingAtHome(rings *homes.Rings) (missing []catalog.WorkerKey) {
	for text := range d.config.Catalog.Snapshot().Workers.Keys("") {
		key := catalog.WorkerKey(text)
		if !key.IsStorage() && rings.Workers.Home(text, homes.Warming).Self && len(d.missingVersions(key)) > 0 {
			missing = append(missing, key)
		}
	}
	return missing
}

// missingVersions lists those of a Worker's live versions of which this node has no instance.
func (d *Dispatcher) missingVersions(key catalog.WorkerKey) (missing []catalog.Ref) {
	snapshot := d.config.Catalog.Snapshot()
	w := snapshot.Workers.Get(string(key))
	if w == nil {
		return nil
	}
	for _, t := range w.Live {
		if ref := (catalog.Ref{Worker: key, Manifest: t.Manifest}); t.Percent > 0 && snapshot.Serves(ref) && !d.config.Pool.Has(ref) {
			missing = append(missing, ref)
		}
	}
	return missing
}

func (d *Dispatcher) readRecentUse(ctx context.Context) usage.Counts {
	limited, cancel := context.WithTimeout(ctx, recentUseTimeout)
	defer cancel()
	recent, err := d.config.RecentUse(limited)
	if err != nil && ctx.Err() == nil {
		d.config.Log.Warn("cannot read Workers' recent use, so they are started in the order of their names", "error", err)
	}
	return recent
}

// fill takes the busiest Workers first. It ends early if the ring changes, the node has no more room,
// or too many fail. It returns how many did.
func (d *Dispatcher) fill(ctx context.Context, rings *homes.Rings, workers []catalog.WorkerKey, recent usage.Counts) (failures int64) {
	slices.SortStableFunc(workers, func(a, b catalog.WorkerKey) int { return cmp.Compare(recent[b].Requests, recent[a].Requests) })
	queue := make(chan catalog.WorkerKey, len(workers))
	for _, key := range workers {
		queue <- key
	}
	close(queue)
	var failed, failedInARow atomic.Int64
	goesOn := func() bool {
		stillDue := ctx.Err() == nil && d.config.Homes.Now() == rings
		return stillDue && d.config.Pool.RoomToFill() && failedInARow.Load() < maxFillFailures
	}
	var lanes sync.WaitGroup
	for range admission.FillLanes(d.config.Cores) {
		lanes.Go(func() {
			for key := range queue {
				for _, ref := range d.missingVersions(key) {
					if !goesOn() {
						return
					}
					if d.fillOne(ctx, core.FromDailyUse(ref, float64(recent[key].Requests))) {
						failed.Add(1)
						failedInARow.Add(1)
					} else {
						failedInARow.Store(0)
					}
				}
			}
		})
	}
	lanes.Wait()
	return failed.Load()
}

func (d *Dispatcher) fillOne(ctx context.Context, r core.Resident) (failed bool) {
	took, failed := d.config.Pool.Fill(ctx, r)
	select {
	case <-time.After(admission.FillPause(took, d.config.Cores)):
	case <-ctx.Done():
	}
	return failed
}
