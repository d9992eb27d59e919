package pool

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// workers/handover.ts says why a group's instances hold their calls while one hands over.
const (
	// holdLimit bounds a hold. An object that stays busy for longer is handed over without one.
	holdLimit = 3 * time.Second
	// ownHold is for the instance that hands over, whose objects may need to call each other to finish.
	ownHold = 700 * time.Millisecond
	// finishWithin bounds the wait for its own requests, some of which may be WebSockets.
	finishWithin = 500 * time.Millisecond
	// arriveWithin lets the calls that were on their way arrive. Another instance may
	// first have to ask the store where the object is.
	arriveWithin, ownArriveWithin = 300 * time.Millisecond, 30 * time.Millisecond
)

// Hold begins or ends a hold on a Worker's calls to its objects.
type Hold struct {
	Worker catalog.WorkerKey `json:"worker"`
	ID     string            `json:"id"`
	// Only limits it to one version.
	Only blob.ID `json:"only,omitempty"`
	End  bool    `json:"end,omitempty"`
}

func (h Hold) covers(in *instance) bool {
	return h.Worker == in.group.ref.Worker && (h.Only == "" || h.Only == in.group.ref.Manifest)
}

// Supersede stops a Worker's stateful instances whose versions are no longer live, and waits until they have handed over.
func (p *Pool) Supersede(ctx context.Context, worker catalog.WorkerKey) {
	snapshot := p.Catalog.Snapshot()
	p.handOverAll(ctx, func(ref Ref) bool { return ref.Worker == worker && !snapshot.Serves(worker, ref.Manifest) })
}

func (p *Pool) handOverAll(ctx context.Context, chosen func(Ref) bool) {
	var stopping []chan struct{}
	p.mu.Lock()
	for in := range p.instances {
		if in.stateful() && chosen(in.group.ref) {
			p.handOver(in)
			stopping = append(stopping, in.handedOver)
		}
	}
	p.mu.Unlock()
	for _, done := range stopping {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// stopProcess asks a stateful process to end, within a hold unless nothing can be calling it.
func (p *Pool) stopProcess(in *instance, quiet bool) {
	defer close(in.handedOver)
	if quiet {
		in.process.Stop()
		return
	}
	p.awaitRequests(in)
	hold := Hold{Worker: in.group.ref.Worker, ID: in.holdID}
	if p.Spread(hold) {
		time.Sleep(arriveWithin)
	} else {
		time.Sleep(ownArriveWithin)
	}
	in.process.Stop()
	for began := time.Now(); time.Since(began) < holdLimit && !in.bucket.Activity().Left; {
		select {
		case <-in.process.Done():
			began = time.Time{}
		case <-time.After(2 * time.Millisecond):
		}
	}
	hold.End = true
	p.Spread(hold)
}

// awaitRequests gives the requests that the instance has already a moment to end, before a hold catches them.
func (p *Pool) awaitRequests(in *instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for in.inFlight > 0 && p.now() < in.stopAt+finishWithin {
		p.mu.Unlock()
		time.Sleep(2 * time.Millisecond)
		p.mu.Lock()
	}
	in.stopAt = p.now()
}

// Hold tells this node's instances of the Worker, and those that start meanwhile.
// It reports whether one besides that which hands over was free to call until now.
func (p *Pool) Hold(hold Hold) (free bool) {
	p.mu.Lock()
	now := p.now()
	maps.DeleteFunc(p.holds, func(_ Hold, until time.Duration) bool { return until < now-holdLimit })
	until := now + holdLimit
	if hold.End {
		hold.End, until = false, now
	}
	p.holds[hold] = until
	affected := slices.DeleteFunc(slices.Collect(maps.Keys(p.instances)), func(in *instance) bool {
		return !hold.covers(in) || in.process == nil || in.bucket == nil
	})
	free = slices.ContainsFunc(affected, func(in *instance) bool { return in.holdID != hold.ID && in.heldCalls <= now })
	p.mu.Unlock()
	var told sync.WaitGroup
	for _, in := range affected {
		told.Go(func() { p.tellHolds(in) })
	}
	told.Wait()
	return free
}

// tellHolds tells an instance when its last hold ends.
func (p *Pool) tellHolds(in *instance) {
	in.telling.Lock()
	defer in.telling.Unlock()
	p.mu.Lock()
	left, held := time.Duration(0), false
	for hold, until := range p.holds {
		if hold.ID == in.holdID {
			until = min(until, in.stopAt+ownHold)
		}
		if hold.covers(in) {
			left, held = max(left, until-p.now()), true
		}
	}
	in.heldCalls = p.now() + left
	p.mu.Unlock()
	if held {
		ctx, cancel := context.WithTimeout(p.life, time.Second)
		defer cancel()
		in.process.HoldCalls(ctx, left)
	}
}
