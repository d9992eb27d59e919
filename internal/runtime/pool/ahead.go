package pool

import (
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// This file starts instances ahead of their requests. The methods of the same names in package core have the rules.

// Prewarm starts or thaws a version because a request for it is likely. It does not wait, and returns the instance if that is starting.
func (p *Pool) Prewarm(ref catalog.Ref) *Instance {
	var wasQuiet bool
	starting := p.begin(ref.Worker, func(now time.Duration) []*core.Instance {
		var in *core.Instance
		if in, wasQuiet = p.core.Prewarm(now, ref); in != nil && in.State() < core.Serving {
			return []*core.Instance{in}
		}
		return nil
	})
	if wasQuiet && !ref.Host {
		p.prewarmCallees(ref, true)
	}
	if starting == nil {
		return nil
	}
	return instanceOf(starting[0])
}

// Ensure starts a version unless the node has it, and keeps it from being evicted for a while. It waits for the start.
func (p *Pool) Ensure(ctx context.Context, ref catalog.Ref, cause core.Cause, keepFor time.Duration) {
	awaitStarts(ctx, p.begin(ref.Worker, func(now time.Duration) []*core.Instance {
		return []*core.Instance{p.core.Ensure(now, ref, cause, keepFor)}
	}))
}

// Prestart starts as many instances of a version as the node has of the Worker's other versions, or at
// its home at least one, and waits for them.
func (p *Pool) Prestart(ctx context.Context, ref catalog.Ref, atHome bool) {
	awaitStarts(ctx, p.begin(ref.Worker, func(now time.Duration) []*core.Instance { return p.core.Prestart(now, ref, atHome) }))
}

// Adopt starts a version that is warm on another node and about to move here. It waits for the start.
func (p *Pool) Adopt(ctx context.Context, r core.Resident) {
	p.mu.Lock()
	wait := p.core.PlanAdoption(p.now(), r)
	p.actAndUnlock()
	select {
	case <-time.After(wait):
	case <-ctx.Done():
		return
	}
	awaitStarts(ctx, p.begin(r.Worker, func(now time.Duration) []*core.Instance {
		return []*core.Instance{p.core.Adopt(now, r)}
	}))
}

// begin reports an event that may start instances, unless the Worker is suspended or the pool has closed.
func (p *Pool) begin(worker catalog.WorkerKey, event func(now time.Duration) []*core.Instance) []*core.Instance {
	p.mu.Lock()
	defer p.actAndUnlock()
	if p.life.Err() != nil || p.catalog.Snapshot().IsSuspended(worker) {
		return nil
	}
	return event(p.now())
}

// awaitStarts passes over nil, which stands for an instance that was not allowed to start.
func awaitStarts(ctx context.Context, instances []*core.Instance) {
	for _, in := range instances {
		if in != nil {
			instanceOf(in).AwaitStart(ctx)
		}
	}
}
