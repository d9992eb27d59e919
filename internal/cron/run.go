package cron

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cron/ticks"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// maxDeaths is how often a tick is tried whose instance dies, or cannot start. A tick that finds no room waits without limit.
const maxDeaths = 7

// tryPause spaces a tick's tries.
var tryPause = backoff.Doubling{First: 500 * time.Millisecond, Max: 15 * time.Second}

// overRunLimit is the outcome of a tick that was ended at ticks.RunLimit.
const overRunLimit = "exceededWallTime"

// Called is what came of a tick that its Worker ran to the end.
type Called struct {
	// Wait is how long the tick waited for a start or a thaw.
	Wait  time.Duration
	Threw bool
}

// Call runs a Worker's handler for a tick. It calls placed once the tick needs no more room on this node.
type Call func(ctx context.Context, worker catalog.WorkerKey, tick ticks.Tick, placed func()) (Called, error)

// CallBy returns a Call that runs ticks wherever requests would run.
func CallBy(dispatcher *dispatch.Dispatcher) Call {
	return func(ctx context.Context, worker catalog.WorkerKey, tick ticks.Tick, placed func()) (Called, error) {
		c := invocation.Root(worker)
		c.Entry.Event = invocation.EventScheduled
		c.Entry.Detail, _ = json.Marshal(tick)
		call := dispatch.EventCall(worker, c, nil)
		call.OnPlaced = placed
		result, err := dispatcher.Call(ctx, call)
		if err != nil {
			return Called{}, err
		}
		defer result.Close()
		return Called{Wait: result.Wait, Threw: result.Status != http.StatusNoContent || result.Header[workerd.ThrowHeader] != nil}, nil
	}
}

// runTick tries a tick until it has an ending. If the node stops first, the claim is left for another.
func (t *tracker) runTick(tick ticks.Tick) {
	ending, hasEnded := t.tryUntilEnded(tick)
	t.change(func() {
		if hasEnded {
			t.running[tick] = &ending
		} else {
			delete(t.running, tick)
		}
	})
}

func (t *tracker) tryUntilEnded(tick ticks.Tick) (_ ticks.Ending, hasEnded bool) {
	var pause time.Duration
	for deaths := 0; ; {
		ending, err := t.try(tick)
		if err == nil {
			t.scheduler.lateness.Observe(ending.Began.Sub(tick.Time()).Seconds())
			return ending, true
		}
		// Only a fault that comes before any of the Worker's code has run says when to try again.
		reason := "room"
		if fault.Of(err).RetryAfter == 0 {
			reason = "death"
			deaths++
		}
		if deaths == maxDeaths && t.scheduler.open.Err() == nil {
			t.scheduler.config.Log.Warn("a cron tick is given up, as its Worker keeps dying", "worker", t.worker, "cron", tick.Cron, "error", err)
			return ending, true
		}
		t.scheduler.putOff.WithLabelValues(reason).Inc()
		pause = tryPause.After(pause)
		select {
		// Ticks that were refused together must not all come back together.
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-t.scheduler.open.Done():
			return ending, false
		}
		if !slices.ContainsFunc(t.schedules(), func(schedule catalog.Schedule) bool { return schedule.Cron == tick.Cron }) {
			ending.Outcome = invocation.Canceled
			return ending, true
		}
	}
}

// try calls the Worker once. A tick that throws, or runs too long, has ended all the same.
func (t *tracker) try(tick ticks.Tick) (ticks.Ending, error) {
	placed := t.scheduler.starts.await(t.scheduler.life, t.scheduler.config.IsResident(t.worker))
	defer placed()
	ctx, cancel := context.WithTimeout(t.scheduler.life, ticks.RunLimit)
	defer cancel()
	began := time.Now().UTC()
	called, err := t.scheduler.config.Call(ctx, t.worker, tick, placed)
	ending := ticks.Ending{Tick: tick, Began: began.Add(called.Wait)}
	switch {
	case err == nil && called.Threw:
		ending.Outcome = invocation.Threw
	case err == nil:
		ending.Outcome = invocation.OK
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		t.scheduler.config.Log.Warn("a cron tick was ended at its time limit", "worker", t.worker, "cron", tick.Cron, "limit", ticks.RunLimit)
		ending.Outcome = overRunLimit
		err = nil
	case errors.Is(err, fault.OverCPU):
		ending.Outcome = invocation.ExceededCPU
	case errors.Is(err, fault.OverMemory):
		ending.Outcome = invocation.ExceededMemory
	default:
		ending.Outcome = invocation.Unknown
	}
	return ending, err
}
