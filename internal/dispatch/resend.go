package dispatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// When an instance ends, so does every request in it. Those that can safely run twice are sent to
// the next one. One of them may end that too. So a request that may have been the cause gets only one
// more try. After a kill for a limit, such requests also take turns, lest they meet again.

const (
	// maxResends bounds a request's further tries, however often it is cleared.
	maxResends = 3
	// turnLimit bounds the wait for the suspect before, from when that one has an instance. Counted from
	// earlier, it would let both wait for one slow start, and so meet again.
	turnLimit = 2 * time.Second
	// allTurnsLimit bounds the whole wait, behind however many suspects.
	allTurnsLimit = 10 * time.Second
)

// resend is for a call whose loan has failed. It returns that failure if the call may not be sent again.
func (d *Dispatcher) resend(ctx context.Context, call *Call, loan *pool.Loan, failure error) (result Result, _ error) {
	hadLastChance := false
	mayHaveRun := false
	for range maxResends {
		overLimit := errors.Is(failure, fault.OverCPU) || errors.Is(failure, fault.OverMemory)
		cleared := overLimit && loan.Blame == core.Cleared
		var allowed bool
		if overLimit {
			allowed = loan.Blame != core.Guilty && ctx.Err() == nil && call.Request.Idempotent() && call.Request.Rewind()
		} else {
			allowed = mayResend(ctx, call.Request, failure)
		}
		if !allowed || hadLastChance && !cleared {
			break
		}
		hadLastChance = hadLastChance || !cleared
		mayHaveRun = mayHaveRun || !errors.Is(failure, relay.ErrNotSent)

		own := newTurn()
		if overLimit && !cleared {
			d.suspects.await(call.Worker, own)
		}
		var err error
		loan, err = d.config.Pool.Acquire(ctx, call.Ref, admission.Insist, call.Pin)
		close(own.running)
		if err != nil {
			d.suspects.end(call.Worker, own)
			return Result{}, notResent(failure, overLimit, mayHaveRun)
		}
		result, failure = d.invoke(ctx, call, loan)
		d.suspects.end(call.Worker, own)
		if failure == nil {
			break
		}
	}
	return result, failure
}

// notResent is the error for a call that found no further instance. It is too late to refuse
// it, as the entry node may have sent more of the body than it keeps.
func notResent(failure error, overLimit, mayHaveRun bool) error {
	switch {
	case overLimit:
		return failure
	case mayHaveRun:
		return fault.Lost
	}
	return fault.NoCode
}

// turn is one further try of a request. running is closed when its wait for an instance has ended, and over when the try has.
type turn struct{ running, over chan struct{} }

func newTurn() *turn { return &turn{running: make(chan struct{}), over: make(chan struct{})} }

// suspects lets a Worker have one suspect request at a time.
type suspects struct {
	mu sync.Mutex
	// last has the turn of each Worker's newest suspect.
	last map[catalog.WorkerKey]*turn
}

// await puts a turn behind the Worker's others, and waits for it. It waits even if the visitor has gone,
// since the next turn watches only this one, and would otherwise run beside the one before.
func (s *suspects) await(worker catalog.WorkerKey, own *turn) {
	s.mu.Lock()
	if s.last == nil {
		s.last = map[catalog.WorkerKey]*turn{}
	}
	before := s.last[worker]
	s.last[worker] = own
	s.mu.Unlock()
	if before == nil {
		return
	}

	ctx, cancel := context.WithTimeout(context.Background(), allTurnsLimit)
	defer cancel()
	select {
	case <-before.running:
	case <-ctx.Done():
	}
	select {
	case <-before.over:
	case <-time.After(turnLimit):
	case <-ctx.Done():
	}
}

func (s *suspects) end(worker catalog.WorkerKey, own *turn) {
	close(own.over)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last[worker] == own {
		delete(s.last, worker)
	}
}
