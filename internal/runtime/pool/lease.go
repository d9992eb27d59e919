package pool

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// Warmth is what a request found.
type Warmth string

const (
	// Warm means an instance that had served before.
	Warm Warmth = "warm"
	// Prewarmed means an instance that was started ahead of this request. The
	// request may still have waited for the rest of the start.
	Prewarmed Warmth = "prewarmed"
	// Cold means that the request waited for a start that a request caused.
	Cold Warmth = "cold"
)

// Refusal is a verdict other than Accept, as an error.
type Refusal admission.Verdict

func (r Refusal) Error() string { return "refused: " + admission.Verdict(r).String() }

// Lease is a request's hold on an instance, which is not evicted meanwhile.
type Lease struct {
	Warmth Warmth
	// Wait is how long the request waited for a start.
	Wait time.Duration
	// StartCost and Memory describe the instance.
	StartCost time.Duration
	Memory    int64

	pool           *Pool
	in             *instance
	older, younger *Lease
	answered       bool
	cpu            time.Duration          // charged to this request
	invocation     *invocation.Invocation // nil for a visitor's request that needs no context
	outcome        string                 // of one that failed

	served, failed bool // for its Worker's usage
	inside         bool // has passed the gate
	batch          uint64
	turn           chan error // set if it had to queue
	since          time.Duration
}

// Has reports whether the node has an instance of the version, ready or starting.
func (p *Pool) Has(ref Ref) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.groups[ref] != nil
}

// Acquire lends an instance to a request, starting one if need be. The error
// is a Refusal, a fault, or that of ctx. preview keeps a version that is not live.
func (p *Pool) Acquire(ctx context.Context, ref Ref, offer admission.Offer, preview bool) (*Lease, error) {
	var waited time.Duration // for starts, on whichever instances
	for {
		lease, starting, err := p.admit(ref, offer, preview)
		if err != nil {
			return nil, err
		}
		if starting {
			err = lease.awaitStart(ctx)
		}
		if waited += lease.Wait; err == nil {
			lease.Wait, err = waited, lease.pass(ctx)
		}
		if err == nil {
			p.count(lease)
			return lease, nil
		}
		if lease.Release(); err != errChooseAgain {
			return nil, err
		}
	}
}

func (l *Lease) awaitStart(ctx context.Context) error {
	p, in, began := l.pool, l.in, l.pool.now()
	select {
	case <-in.ready:
	case <-ctx.Done():
		return ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch l.Wait, l.StartCost, l.Memory = p.now()-began, in.startCost, in.memory; {
	case !in.running:
		return in.failure
	case in.removed:
		return errChooseAgain
	}
	p.enter(l)
	return nil
}

func (p *Pool) admit(ref Ref, offer admission.Offer, preview bool) (lease *Lease, starting bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return nil, false, Refusal(admission.Gone)
	}
	now, g := p.now(), p.groups[ref]
	if g == nil {
		// A request that was routed before a deploy must not bring old code back into the group.
		if w := p.Catalog.Snapshot().Workers.Get(string(ref.Worker)); w != nil && len(w.Classes) > 0 && !preview && !w.Serves(ref.Manifest) {
			ref.Manifest = w.Choose(0).Manifest
			g = p.groups[ref]
		}
	}
	var w *worker
	if g != nil {
		w = g.worker
	} else {
		w = p.worker(ref.Worker)
	}
	backoff := w.wait(now, ref)
	if g == nil && backoff > 0 {
		return nil, false, &fault.Fault{
			Status: http.StatusServiceUnavailable, RetryAfter: backoff,
			Message: fmt.Sprintf("This Worker keeps crashing or exceeding its limits. It starts again in %.1f s.", backoff.Seconds()),
		}
	}
	load, in := p.load(g, w)
	verdict, start := admission.Decide(offer, load)
	if verdict == admission.Accept || verdict == admission.Cold {
		w.usage.Add(now, 1)
	}
	if start && backoff == 0 {
		if len(p.instances) >= maxInstances {
			if g == nil {
				return nil, false, Refusal(admission.Full)
			}
		} else if in != nil || verdict != admission.Accept {
			p.begin(ref, w, ForLoad)
		} else {
			in = p.begin(ref, w, ForRequest)
		}
	}
	if verdict != admission.Accept {
		return nil, false, Refusal(verdict)
	}

	lease = &Lease{Warmth: Warm, StartCost: in.startCost, Memory: in.memory, pool: p, in: in, older: in.youngest}
	if in.cause == ForRequest && !in.running {
		lease.Warmth = Cold
	} else if in.cause != ForRequest && (!in.claimed || !in.running) {
		lease.Warmth = Prewarmed
	}
	if in.youngest != nil {
		in.youngest.younger = lease
	}
	in.youngest, in.claimed, in.lastUsed, in.background = lease, true, now, 0
	in.group.previewed = in.group.previewed || preview
	in.uses++
	in.inFlight++
	in.unanswered++
	if in.running {
		p.enter(lease)
	}
	return lease, !in.running, nil
}

func (w *worker) wait(now time.Duration, ref Ref) time.Duration {
	if w.crashed != ref.Manifest {
		return 0
	}
	return w.backoff.Wait(now)
}

// load describes a group, which may be nil, and picks the instance for its next request.
func (p *Pool) load(g *group, w *worker) (load admission.Load, best *instance) {
	load = admission.Load{Cores: p.Cores, NodeSaturated: p.saturated >= p.Cores}
	if g != nil {
		for _, in := range g.instances {
			load.InFlight += in.inFlight
			load.Unanswered += in.unanswered
			if best == nil || in.betterThan(best) {
				best = in
			}
			if !in.running {
				load.Starting++
				continue
			}
			if load.Ready++; load.Ready == 1 || in.queue.Delay < load.Delay {
				load.Delay = in.queue.Delay
			}
			if in.queue.Saturated() {
				load.Saturated++
			}
		}
	}
	if load.Starting == 0 && load.Saturated == load.Ready {
		load.NoRoom = !p.couldFit(max(w.memory, smallestInstance))
	}
	return load, best
}

func (in *instance) betterThan(other *instance) bool {
	switch {
	case in.running != other.running:
		return in.running
	case in.queue.Saturated() != other.queue.Saturated():
		return other.queue.Saturated()
	}
	return in.unanswered < other.unanswered
}

func (l *Lease) answer() {
	if !l.answered {
		l.answered = true
		l.in.unanswered--
		l.pool.leave(l)
	}
	l.in.progressed = l.in.progressed || l.inside
}

// Release ends the lease. Call it once.
func (l *Lease) Release() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.invocation != nil {
		l.invocation.Release(l.outcome)
	}
	l.answer()
	if l.older != nil {
		l.older.younger = l.younger
	}
	if l.younger != nil {
		l.younger.older = l.older
	} else {
		l.in.youngest = l.older
	}
	l.in.inFlight--
	l.tally()
	l.in.lastUsed, l.in.lastLimit = l.pool.now(), l.in.limitOf(l)
}
