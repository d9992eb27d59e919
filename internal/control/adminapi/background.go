package adminapi

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/cron"
	"github.com/hearth-workers/hearth/internal/parallel"
)

const (
	// withBackground is how many of an overview's Workers can have their background work described.
	withBackground = 20
	// backgroundLimit is for an overview, whose other parts are needed most when the store is slow.
	backgroundLimit = 3 * time.Second
	// queueIsNear is more than a queue with work in flight keeps its alarm ahead.
	queueIsNear = 15 * time.Second
)

func (a *api) getBackground(c *rest.Call, w *catalog.Worker) (any, error) {
	release, err := a.histories.Take(c.Ctx, c.Token.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	return a.describeBackground(c.Ctx, c.Snapshot, w)
}

// addBackground leaves out what it cannot learn.
func (a *api) addBackground(c *rest.Call, states []apitypes.WorkerState) {
	ctx, cancel := context.WithTimeout(c.Ctx, backgroundLimit)
	defer cancel()
	release, err := a.histories.Take(ctx, c.Token.Account)
	if err != nil {
		return
	}
	defer release()
	var chosen []*apitypes.WorkerState
	for i := range min(len(states), withBackground) {
		chosen = append(chosen, &states[i])
	}
	parallel.Each(chosen, func(state *apitypes.WorkerState) {
		if found, err := a.describeBackground(ctx, c.Snapshot, c.Snapshot.Workers.Get(string(state.Key))); err == nil {
			state.Background = &found
		}
	})
}

func (a *api) describeBackground(ctx context.Context, snapshot *catalog.Snapshot, w *catalog.Worker) (found apitypes.Background, _ error) {
	var cronsErr, alarmErr, queuesErr error
	found.Crons, cronsErr = a.describeCrons(ctx, w)
	found.Queues, queuesErr = a.describeQueues(ctx, snapshot, w)
	found.NextAlarm, alarmErr = a.NextAlarm(ctx, w)
	if !found.NextAlarm.IsZero() {
		found.AlarmLateMillis = max(time.Since(found.NextAlarm).Milliseconds(), 0)
	}
	return found, errors.Join(cronsErr, alarmErr, queuesErr)
}

// describeQueues starts no host: a queue with no alarm near has nothing due.
func (a *api) describeQueues(ctx context.Context, snapshot *catalog.Snapshot, w *catalog.Worker) (views []apitypes.ConsumedQueue, _ error) {
	consumed := snapshot.ConsumedBy(w.Key)
	views = make([]apitypes.ConsumedQueue, len(consumed))
	if len(consumed) == 0 {
		return views, nil
	}
	next, err := a.NextAlarm(ctx, snapshot.Workers.Get(string(catalog.StorageOf(w.Key.Account()))))
	for i, r := range consumed {
		views[i] = apitypes.ConsumedQueue{Name: r.Name, Paused: r.Queue.Paused}
		if err == nil && !snapshot.Suspends(w) && !next.IsZero() && time.Until(next) < queueIsNear {
			var late time.Duration
			late, err = a.QueueLateness(ctx, r)
			views[i].LateMillis = late.Milliseconds()
		}
	}
	return views, err
}

func (a *api) describeCrons(ctx context.Context, w *catalog.Worker) ([]apitypes.Cron, error) {
	if len(w.Schedules) == 0 {
		return []apitypes.Cron{}, nil
	}
	record, err := cron.Read(ctx, a.Store, w)
	if err != nil {
		return nil, err
	}
	views := []apitypes.Cron{}
	for _, schedule := range w.Schedules {
		view := apitypes.Cron{Cron: schedule.Cron, Next: record.Next(schedule)}
		if !view.Next.IsZero() {
			view.NextLateMillis = max(time.Since(view.Next).Milliseconds(), 0)
		}
		if last := record.Triggers[schedule.Cron].Last; last.Outcome != "" {
			view.Last = &apitypes.Tick{Scheduled: last.Time(), LateMillis: last.Began.Sub(last.Time()).Milliseconds(), Outcome: last.Outcome}
		}
		for _, claim := range record.Claims {
			if claim.Cron == schedule.Cron {
				view.UnderWay++
			}
		}
		views = append(views, view)
	}
	return views, nil
}
