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
	// turnLimit bounds the wait for a turn.
	turnLimit = 2 * time.Second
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

		endTurn := func() {}
		if overLimit && !cleared {
			endTurn = d.suspects.awaitTurn(ctx, call.Worker)
		}
		var err error
		if loan, err = d.config.Pool.Acquire(ctx, call.Ref, admission.Insist, call.Pin); err != nil {
			endTurn()
			return Result{}, notResent(failure, overLimit, mayHaveRun)
		}
		result, failure = d.invoke(ctx, call, loan)
		endTurn()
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

// suspects lets a Worker have one suspect request at a time.
type suspects struct {
	mu sync.Mutex
	// last has, for each Worker, what is closed when the turn of its newest suspect is over.
	last map[catalog.WorkerKey]chan struct{}
}

func (s *suspects) awaitTurn(ctx context.Context, worker catalog.WorkerKey) (endTurn func()) {
	over := make(chan struct{})
	s.mu.Lock()
	if s.last == nil {
		s.last = map[catalog.WorkerKey]chan struct{}{}
	}
	before := s.last[worker]
	s.last[worker] = over
	s.mu.Unlock()

	if before != nil {
		select {
		case <-before:
		case <-time.After(turnLimit):
		case <-ctx.Done():
		}
	}
	return func() {
		close(over)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.last[worker] == over {
			delete(s.last, worker)
		}
	}
}
