package pool

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/freezer"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

func (in *Instance) beginFreezeLocked() {
	ctx, cancel := context.WithCancel(in.pool.life)
	in.cancelFreeze = cancel
	plan := freezer.Plan{MaxDisk: in.core.Disk(), Compress: in.core.Compressed()}
	in.pool.tasks.Go(func() {
		defer cancel()
		in.freeze(ctx, plan)
	})
}

func (in *Instance) freeze(ctx context.Context, plan freezer.Plan) {
	p := in.pool
	cost, err := in.freezeInTurn(ctx, plan)
	canceled := errors.Is(err, freezer.ErrIntact) && ctx.Err() != nil
	if err != nil && !canceled {
		in.noteFailure("freeze", "cannot freeze an instance, so it is evicted", err)
	}
	if canceled {
		p.mu.Lock()
		p.core.FreezeCanceled(in.core)
		p.actAndUnlock()
		in.resume(nil)
		return
	}

	p.mu.Lock()
	defer p.actAndUnlock()
	if err != nil {
		p.core.Failed(p.now(), in.core, core.Evicted)
	} else {
		p.metrics.freezes.Inc()
		p.core.Frozen(p.now(), in.core, cost.Memory, cost.Disk)
	}
	in.noteFreezerDoneLocked()
}

func (in *Instance) noteFreezerDoneLocked() {
	if in.freezeOver != nil {
		close(in.freezeOver)
		in.freezeOver = nil
	}
}

func (in *Instance) freezeInTurn(ctx context.Context, plan freezer.Plan) (freezer.Cost, error) {
	select {
	case in.pool.freezeSlots <- struct{}{}:
		defer func() { <-in.pool.freezeSlots }()
		return in.process.Freeze(ctx, plan)
	case <-ctx.Done():
		return freezer.Cost{}, freezer.ErrIntact
	}
}

func (in *Instance) thaw() {
	p := in.pool
	if in.ref.Host {
		in.host.PrepareToJoin()
	}
	p.prewarmCallees(in.ref, false)
	err := in.process.Thaw()
	if err != nil {
		in.noteFailure("thaw", "cannot thaw an instance, so it starts anew", err)
	} else {
		p.metrics.thaws.Inc()
	}
	in.resume(err)
}

// resume tells the core of a process that runs again, or has failed to. A parked host joins first.
// If that fails, its requests start another host, and get the reason from there.
func (in *Instance) resume(err error) {
	p := in.pool
	if err == nil && in.ref.Host {
		ctx, cancel := context.WithTimeout(p.life, startTimeout)
		defer cancel()
		err = in.host.Join(ctx)
	}
	cpu := in.process.CPU()

	p.mu.Lock()
	defer p.actAndUnlock()
	if err != nil {
		p.core.Failed(p.now(), in.core, core.LostFrozen)
	} else {
		p.core.Thawed(p.now(), in.core, cpu)
	}
	in.noteFreezerDoneLocked()
}

// noteFailure reports a failed freeze or thaw, unless the pool itself ended the instance under it.
func (in *Instance) noteFailure(step, message string, err error) {
	select {
	case <-in.ended:
	default:
		in.pool.metrics.freezerFailures.WithLabelValues(step).Inc()
		in.pool.log.Warn(message, "worker", in.ref.Worker, "error", err)
	}
}

// RoomToFill reports whether one more frozen instance would displace no other.
func (p *Pool) RoomToFill() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.core.RoomToFill()
}

// Fill starts a version and freezes it, unless the node has it or has no room. It returns how long
// that took, and whether it failed in a way that is not the Worker's fault, and may pass.
func (p *Pool) Fill(ctx context.Context, r core.Resident) (took time.Duration, failed bool) {
	began := p.now()
	started := p.begin(r.Worker, func(now time.Duration) []*core.Instance { return []*core.Instance{p.core.Fill(now, r)} })
	if len(started) == 0 || started[0] == nil {
		return 0, false
	}
	in := instanceOf(started[0])
	in.AwaitStart(ctx)
	in.awaitFreezer(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	reason := in.core.Reason()
	return p.now() - began, reason == core.Evicted || reason == core.NoRoom || reason == core.NodeFault
}

// awaitFreezer waits until no freeze and no thaw is under way.
func (in *Instance) awaitFreezer(ctx context.Context) {
	for ctx.Err() == nil {
		in.pool.mu.Lock()
		if state := in.core.State(); state != core.Freezing && state != core.Thawing {
			in.pool.mu.Unlock()
			return
		}
		if in.freezeOver == nil {
			in.freezeOver = make(chan struct{})
		}
		done := in.freezeOver
		in.pool.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// EvictFrozen ends every frozen instance, to free the disk of their images.
func (p *Pool) EvictFrozen() {
	p.mu.Lock()
	defer p.actAndUnlock()
	p.core.EvictFrozen(p.now())
}
