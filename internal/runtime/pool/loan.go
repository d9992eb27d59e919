package pool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// exitNoticeDelay is how long after a process's sockets close its end may become known.
const exitNoticeDelay = 100 * time.Millisecond

// Refusal is a verdict other than Accept, as an error.
type Refusal admission.Verdict

func (r Refusal) Error() string { return "refused: " + admission.Verdict(r).String() }

// Loan is one request's use of an instance, which is not evicted meanwhile.
type Loan struct {
	Warmth core.Warmth
	// Wait is how long the request waited for a start or a thaw. After Do, both also tell of its calls that were cold.
	Wait time.Duration
	// StartCost and Memory describe the instance.
	StartCost time.Duration
	Memory    int64
	// Members is set for a host. See Host.Nodes.
	Members []string
	// WasAlone is set when Do fails because the instance has ended, and it had been sent no other request.
	WasAlone bool
	// OnRelease, if it is set, gets the response's status, or 0, and an outcome if the request failed.
	OnRelease func(status int, outcome string)

	instance *Instance
	request  core.Request
	// resumed is made if the request must wait, and closed when its wait is over.
	resumed chan struct{}
	// answered tells a host that the call needs it no longer. It may be called more than once.
	answered func()

	// callWaits is the part of Wait that went to its calls.
	callWaits invocation.Waits

	// isUncounted is as in Claim, and enteredAt is when the request had its instance.
	isUncounted bool
	enteredAt   time.Duration

	// invocation is nil for a visitor's request that needs none.
	invocation *invocation.Invocation
	// The pool's lock guards these, as an RPC session may fail on another goroutine.
	tally   core.Tally
	outcome string // for the trace of a request that failed
	status  int
	// isCounted is set once the request is in the metrics.
	isCounted bool
	// began is when the request came to the pool, and latency the time from then to its response's head.
	began, latency time.Duration
}

var errRetry = errors.New("choose an instance again")

// Pin says what a request does if its version is not live.
type Pin uint8

const (
	// Unpinned takes the live version instead, so that a request which was routed before a deploy
	// does not bring old code back.
	Unpinned Pin = iota
	// Pinned keeps to the version. It is for a call that a running request makes to its own version.
	Pinned
	// Previewed keeps to the version, and its instances then stay for a while for the next visit.
	Previewed
)

// Claim is a request for an instance or a host.
type Claim struct {
	core.Arrival
	Pin Pin
	// FromGroup is as in Host.Enter.
	FromGroup bool
	// Uncounted keeps the request out of its Worker's figures, as it is part of another.
	Uncounted bool
	// OnWake, if it is set, is called when the request begins to wait for a start or a thaw. It must not block.
	OnWake func()
}

// AcquireForSuspect is Acquire for a request that may have made an instance pass a limit. It lends an
// instance in quarantine, whose end would fail no ordinary request. It lends an ordinary one if no
// quarantine can be had. Hosts have none: an object runs where it is, whichever host is called.
func (p *Pool) AcquireForSuspect(ctx context.Context, claim Claim) (*Loan, error) {
	if !claim.Ref.Host {
		apart := claim
		apart.Quarantine = true
		apart.Patient = true
		if loan, err := p.Acquire(ctx, apart); err == nil || ctx.Err() != nil {
			return loan, err
		}
	}
	return p.Acquire(ctx, claim)
}

// Acquire lends an instance to a request, and starts one if need be. The error is a Refusal, a
// fault, or that of ctx.
func (p *Pool) Acquire(ctx context.Context, claim Claim) (*Loan, error) {
	claim.Count = 1
	var waited time.Duration // for starts, on whichever instances
	began := p.now()
	for {
		loan, err := p.admit(claim)
		if err != nil {
			return nil, err
		}
		err = loan.awaitTurn(ctx)
		if err == nil && claim.Ref.Host {
			err = loan.enterHost(ctx, claim.FromGroup)
		}
		waited += loan.Wait
		if err == nil {
			loan.Wait = waited
			loan.began = began
			loan.isUncounted = claim.Uncounted
			loan.enteredAt = p.now()
			loan.tally = core.Tally{Served: true, Uncounted: claim.Uncounted}
			return loan, nil
		}
		loan.Release()
		switch {
		case errors.Is(err, ErrReplaced):
			// A version has hosts only while it is live.
			if _, deployed := p.catalog.Snapshot().LiveRef(claim.Ref, 0); !deployed {
				return nil, fault.NoCode
			}
			claim.Pin = Unpinned
		case errors.Is(err, ErrLeaving), errors.Is(err, errRetry) && claim.Ref.Host:
			return nil, Refusal(admission.Moved)
		case !errors.Is(err, errRetry):
			return nil, err
		}
	}
}

func (l *Loan) enterHost(ctx context.Context, fromGroup bool) error {
	answered, err := l.instance.host.Enter(ctx, fromGroup)
	if err == nil {
		l.answered = answered
		l.Members = l.instance.host.Nodes()
	}
	return err
}

func (p *Pool) admit(claim Claim) (*Loan, error) {
	arrival := claim.Arrival
	snapshot := p.catalog.Snapshot()
	isLive := false
	switch claim.Pin {
	case Previewed:
		isLive = snapshot.Serves(arrival.Ref)
		arrival.Preview = !isLive
	case Unpinned:
		arrival.Ref, isLive = snapshot.LiveRef(arrival.Ref, rand.Float64())
	}
	// A suspended Worker has no live version, so most requests need no second look at the catalog.
	if !isLive && snapshot.IsSuspended(arrival.Ref.Worker) {
		return nil, fault.Suspended
	}
	loan := &Loan{answered: func() {}}
	loan.request.Driver = loan

	p.mu.Lock()
	if p.life.Err() != nil {
		p.mu.Unlock()
		return nil, Refusal(admission.Gone)
	}
	decision := p.core.Admit(p.now(), arrival, &loan.request)
	if decision.Accepted() && loan.request.Waiting() {
		loan.resumed = make(chan struct{})
	} else if decision.Accepted() {
		loan.describeLocked()
	}
	isWaking := decision.Accepted() && loan.request.AwaitsStart()
	p.actAndUnlock()

	switch {
	case decision.Backoff > 0:
		return nil, backoffFault(decision.Backoff)
	case !decision.Accepted():
		return nil, Refusal(decision.Verdict)
	}
	if isWaking && claim.OnWake != nil {
		claim.OnWake()
	}
	loan.instance = instanceOf(loan.request.Instance())
	return loan, nil
}

func backoffFault(wait time.Duration) error {
	return &fault.Fault{
		Status:     http.StatusServiceUnavailable,
		RetryAfter: wait,
		Message: fmt.Sprintf(
			"This Worker keeps crashing or exceeding its limits. It starts again in %.1f s.", wait.Seconds()),
	}
}

func (l *Loan) describeLocked() {
	in := l.request.Instance()
	l.Warmth = l.request.Warmth()
	l.Wait = l.request.StartWait()
	l.StartCost = in.StartCost()
	l.Memory = in.Memory()
}

// awaitTurn waits until the instance runs and has room for the request.
func (l *Loan) awaitTurn(ctx context.Context) error {
	if l.resumed == nil {
		return nil
	}
	select {
	case <-l.resumed:
	case <-ctx.Done():
		return ctx.Err()
	}
	p := l.instance.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	l.describeLocked()
	switch l.request.Outcome() {
	case core.Retry:
		return errRetry
	case core.QueueTooLong:
		return Refusal(admission.Busy)
	case core.NoInstance:
		if explained, ok := errors.AsType[*fault.Fault](l.instance.startError); ok {
			return explained
		}
		return startError(l.instance.core.Reason())
	}
	return nil
}

// startError is what the requests get that waited for an instance which did not start.
func startError(reason core.Reason) error {
	switch reason {
	case core.BrokenStart:
		return fault.NoStart
	case core.NoRoom:
		return Refusal(admission.Full)
	case core.NodeStopped:
		return Refusal(admission.Gone)
	case core.Retired:
		return ErrReplaced
	}
	return fault.NoCode
}

// Caller is the instance as a source of calls.
func (l *Loan) Caller() *invocation.Caller { return l.instance.process.Caller() }

// Bind makes the request an invocation, which ends with the loan.
func (l *Loan) Bind(in *invocation.Invocation) {
	l.invocation = in
	if millis := in.Limits.CPUMillis; millis != nil {
		limit := time.Duration(min(*millis, math.MaxInt32)) * time.Millisecond
		l.instance.pool.mu.Lock()
		defer l.instance.pool.mu.Unlock()
		l.request.CPULimit = &limit
	}
}

// Do sends the request to the instance. If the instance was killed for
// exceeding a limit, the error is the fault that says so.
func (l *Loan) Do(ctx context.Context, req *relay.Request, extra ...relay.Field) (*relay.Response, error) {
	resp, err := l.instance.process.Fetch(ctx, l.invocation, req, extra...)
	if err != nil {
		return nil, l.fail(ctx, err)
	}
	l.status = resp.Status
	l.CountBytesOf(resp)
	l.addColdCalls()
	l.noteAnswer()
	l.responded(resp.Status >= http.StatusInternalServerError)
	return resp, nil
}

// CountBytesOf makes what a response sends part of the Worker's usage.
func (l *Loan) CountBytesOf(resp *relay.Response) {
	if !l.isUncounted {
		resp.Counter = &l.instance.bytesOut
	}
}

// addColdCalls makes a request cold if a call that it made was.
func (l *Loan) addColdCalls() {
	if waited := l.Caller().ColdCalls.Take(l.instance.pool.epoch.Add(l.began)); waited != (invocation.Waits{}) {
		l.Warmth = core.Cold
		l.Wait += waited.Code + waited.Data
		l.callWaits = waited
	}
}

// Waits divides Wait by what was waited for.
func (l *Loan) Waits() invocation.Waits {
	waits := l.callWaits
	waits.Add(l.Wait-waits.Code-waits.Data, l.instance.ref.Host)
	return waits
}

// Session begins an RPC session, and returns what the instance sends. Closing that releases the loan.
func (l *Loan) Session(ctx context.Context, frames io.Reader) (io.ReadCloser, error) {
	explain := func() error { return l.fail(ctx, io.ErrUnexpectedEOF) }
	answers, err := l.instance.process.OpenSession(ctx, l.invocation, frames, explain, l.noteAnswer)
	if err != nil {
		return nil, l.fail(ctx, err)
	}
	l.responded(false)
	return &session{ReadCloser: answers, loan: l}, nil
}

// noteAnswer records that the process itself has answered: with a response's head, or by returning from a session's first call.
func (l *Loan) noteAnswer() {
	l.answered()
	l.instance.pool.mu.Lock()
	defer l.instance.pool.mu.Unlock()
	l.instance.pool.core.Answered(&l.request)
	// The node's own questions to a host are no calls of the Worker's.
	if l.instance.ref.Host && l.invocation != nil && (!l.isUncounted || l.invocation.CallsObject()) {
		l.instance.objectTime += l.instance.pool.now() - l.enteredAt
	}
}

type session struct {
	io.ReadCloser
	loan *Loan
}

func (s *session) Close() error {
	defer s.loan.Release()
	return s.ReadCloser.Close()
}

func (l *Loan) responded(withError bool) {
	p := l.instance.pool
	p.mu.Lock()
	defer p.actAndUnlock()
	l.tally.Failed = l.tally.Failed || withError
	now := p.now()
	l.latency = now - l.began
	p.countRequestLocked(l)
	p.core.Responded(now, &l.request)
}

// fail records that the request got no answer, and returns the best explanation.
func (l *Loan) fail(ctx context.Context, err error) error {
	in := l.instance
	_, explained := errors.AsType[*fault.Fault](err)
	if !explained && ctx.Err() == nil {
		select {
		case <-in.process.Done():
			in.exited()
		case <-time.After(exitNoticeDelay):
		}
	}
	l.responded(ctx.Err() == nil)

	in.pool.mu.Lock()
	defer in.pool.mu.Unlock()
	l.tally.Canceled = ctx.Err() != nil
	l.outcome = invocation.Canceled
	if in.core.State() != core.Ended {
		return err
	}
	l.outcome = outcomeOf(in.core.Reason())
	l.WasAlone = l.request.WasAlone()
	switch reason := in.core.Reason(); {
	case errors.Is(err, relay.ErrNotSent):
		return err
	case reason == core.OverCPU && in.ref.Worker.IsDatabase():
		return fault.OverQueryTime
	case reason == core.OverCPU:
		return fault.OverCPU
	case reason == core.OverMemory:
		return fault.OverMemory
	}
	return err
}

// outcomeOf is what traces say of the invocations in an instance that has ended.
func outcomeOf(reason core.Reason) string {
	switch reason {
	case core.OverCPU:
		return invocation.ExceededCPU
	case core.OverMemory:
		return invocation.ExceededMemory
	}
	return invocation.Unknown
}

// Release ends the loan. Call it once.
func (l *Loan) Release() {
	l.answered()
	p := l.instance.pool
	p.mu.Lock()
	if l.invocation != nil {
		l.invocation.Release(l.outcome)
	}
	p.countRequestLocked(l)
	p.core.Release(p.now(), &l.request, l.tally)
	tally := l.tally
	latency := l.latency
	outcome := l.outcome
	p.actAndUnlock()

	if tally.Served && !tally.Uncounted {
		p.observer.Served(l.instance.ref.Worker, latency, tally.Failed, l.Waits())
	}
	if l.OnRelease != nil {
		l.OnRelease(l.status, outcome)
	}
}
