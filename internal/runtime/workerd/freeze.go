package workerd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/freezer"
)

const (
	// collectTimeout bounds the collection of garbage before a freeze. Worker code can take part in that.
	collectTimeout = 5 * time.Second
	freezeTimeout  = 10 * time.Second
)

var collectRequest = &relay.Request{Method: http.MethodDelete, Target: "/", Host: "hearth"}

// Freeze takes the memory from an idle process. No request may be sent until Thaw has returned.
// After an error that is no freezer.ErrIntact, the process must be killed.
func (p *Process) Freeze(ctx context.Context, with *freezer.Freezer, plan freezer.Plan) (freezer.Cost, error) {
	plan.InWrite = p.isParked()
	if err := p.collectGarbage(ctx); err != nil {
		return freezer.Cost{}, err
	}
	if ctx.Err() != nil {
		return freezer.Cost{}, fmt.Errorf("%w: %w", freezer.ErrIntact, ctx.Err())
	}
	// workerd's timers for these would be overdue at the thaw, and close them under the first request.
	for _, client := range p.clients {
		client.CloseIdle()
	}
	p.RPC.CloseIdle()

	p.freezing.Lock()
	defer p.freezing.Unlock()
	if p.reaped {
		return freezer.Cost{}, errReaped
	}
	// A stray SIGCONT can undo the stop that the freezer waits for.
	watchdog := time.AfterFunc(freezeTimeout, p.Kill)
	defer watchdog.Stop()
	frozen, err := with.Freeze(ctx, p.PID(), plan)
	if err != nil {
		return freezer.Cost{}, err
	}
	p.frozen = frozen
	return frozen.Cost, nil
}

var errReaped = errors.New("the process has ended")

// collectGarbage does that if the process has grown by half since the last time. V8 also drops the
// code of functions that have run only a few times, which the next request must compile again.
func (p *Process) collectGarbage(ctx context.Context) error {
	if p.isParked() || p.Memory() < p.withoutGarbage*3/2 {
		return nil
	}
	// V8 cannot be interrupted, and a request that came meanwhile would be charged for the rest.
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), collectTimeout)
	defer cancel()
	resp, err := p.clients[controlSocket].Do(limited, collectRequest)
	if err != nil {
		return fmt.Errorf("collecting its garbage: %w", err)
	}
	resp.Close()
	p.withoutGarbage = p.Memory()
	return nil
}

// Thaw lets a frozen process go on. After an error it must be killed.
func (p *Process) Thaw() error {
	p.freezing.Lock()
	defer p.freezing.Unlock()
	if p.reaped {
		return errReaped
	}
	frozen := p.frozen
	p.frozen = nil
	return frozen.Thaw()
}

// reap collects a process that has been killed. Its ID may then go to another, so no freeze or thaw may be under way.
func (p *Process) reap() {
	p.freezing.Lock()
	defer p.freezing.Unlock()
	_ = p.cmd.Wait()
	p.reaped = true
	if p.frozen != nil {
		p.frozen.Discard()
	}
}

// TryFreezing freezes and thaws a Worker that does nothing, to learn whether this machine allows
// that. It returns what the frozen process took.
func (e *Engine) TryFreezing(ctx context.Context, with *freezer.Freezer) (freezer.Cost, error) {
	const date, size = "2026-01-01", 256 << 20
	p, err := e.startEmptyWorker(ctx, date, nil, Limits{CPU: loadTimeout, Memory: size})
	if err != nil {
		return freezer.Cost{}, err
	}
	defer func() {
		p.Kill()
		<-p.done
	}()
	defer context.AfterFunc(ctx, p.Kill)()
	cost, err := p.Freeze(ctx, with, freezer.Plan{MaxDisk: size})
	if err == nil {
		err = p.Thaw()
	}
	if err == nil {
		_, err = p.Status(ctx)
	}
	return cost, err
}
