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
// more try. After a kill for a limit, such suspects take turns, lest they meet again. Where the pool
// can, it gives them a quarantine: an instance that takes no other request. There a try harms nobody
// else, so a suspect that is not found guilty may have more than one.

const (
	// maxResends bounds a request's further tries, however often it is cleared.
	maxResends = 3
	// turnLimit bounds the wait for the suspect before, from when that one has an instance. Counted from
	// earlier, it would let both wait for one slow start, and so meet again.
	turnLimit = 2 * time.Second
	// allTurnsLimit bounds the whole wait, behind however many suspects.
	allTurnsLimit = 10 * time.Second
)

// resend is for a call whose loan has failed. It returns the last failure if the call may not be sent again.
func (d *Dispatcher) resend(ctx context.Context, call *Call, loan *pool.Loan, failure error) (result Result, _ error) {
	var past failures
	for past.allowAnotherTry(failure, loan.Blame, loan.Quarantined) && mayResend(ctx, call.Request, failure) {
		own := newTurn()
		var err error
		if past.suspect {
			d.suspects.await(call.Worker, own)
			loan, err = d.config.Pool.AcquireForSuspect(ctx, call.claim(admission.Insist))
		} else {
			loan, err = d.config.Pool.Acquire(ctx, call.claim(admission.Insist))
		}
		close(own.running)
		if err != nil {
			d.suspects.end(call.Worker, own)
			return Result{}, past.withNoInstance(failure)
		}
		result, failure = d.invoke(ctx, call, loan)
		if failure != nil {
			d.suspects.end(call.Worker, own)
			continue
		}
		if loan.Quarantined && result.Response != nil {
			// The next suspect would cut off a body that is still on its way.
			d.suspects.endOnClose(call.Worker, own, result.Response)
		} else {
			d.suspects.end(call.Worker, own)
		}
		return result, nil
	}
	if errors.Is(failure, relay.ErrNotSent) && ctx.Err() == nil {
		return Result{}, past.withNoInstance(failure)
	}
	return Result{}, failure
}

func isOverLimit(failure error) bool {
	return errors.Is(failure, fault.OverCPU) || errors.Is(failure, fault.OverMemory)
}

// failures is what a request's failed tries have shown.
type failures struct {
	count int
	// suspect is set once it may have made an instance pass a limit.
	suspect bool
	// mayHaveEndedOne is set once it may have ended an instance in any way.
	mayHaveEndedOne bool
	mayHaveRun      bool
}

// allowAnotherTry notes one more failed try, and reports whether a further one may follow.
// blame and quarantined are those of the try's loan.
func (f *failures) allowAnotherTry(failure error, blame core.Blame, quarantined bool) bool {
	f.count++
	triesLeft := f.count <= maxResends
	if errors.Is(failure, relay.ErrNotSent) {
		return triesLeft
	}
	f.mayHaveRun = true
	switch blame {
	case core.Guilty:
		return false
	case core.Cleared:
		return triesLeft
	case core.Suspect:
		f.suspect = true
	}
	hadLastChance := f.mayHaveEndedOne
	f.mayHaveEndedOne = true
	return triesLeft && (!hadLastChance || blame == core.Suspect && quarantined)
}

// withNoInstance is the error for a call that found no further instance to run in. It is too late to
// refuse it, as the entry node may have sent more of the body than it keeps.
func (f *failures) withNoInstance(last error) error {
	switch {
	case isOverLimit(last):
		return last
	case f.mayHaveRun:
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

// endOnClose makes a turn last until its response is closed.
func (s *suspects) endOnClose(worker catalog.WorkerKey, own *turn, response *relay.Response) {
	release := response.OnClose
	response.OnClose = func() {
		release()
		s.end(worker, own)
	}
}
