package pool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// gate lets requests into an instance no faster than its event loop takes them up.
// A request counts against the window until it is answered, or until a ping
// that was sent after it is. A ping is a status question, which waits in the
// same queue inside the process.
type gate struct {
	window  admission.Window
	waiting []*Lease

	batch  uint64 // counts pings
	fresh  int    // requests let in since the last ping was sent
	pinged int    // requests let in before the ping that is under way

	pinging bool
	pingAt  time.Duration
	queue   admission.Queue
}

// errChooseAgain means that a queued request's instance has ended, or that another is idle.
var errChooseAgain = errors.New("choose an instance again")

// The methods of this file, but for pass and ping, need the lock.

func (g *gate) open() bool { return g.fresh+g.pinged < g.window.Size() }

func (g *gate) letIn(l *Lease) {
	l.inside, l.batch = true, g.batch
	g.fresh++
}

// enter lets a request in, or queues it.
func (p *Pool) enter(l *Lease) {
	in := l.in
	if in.open() && len(in.waiting) == 0 {
		in.letIn(l)
		return
	}
	l.turn, l.since = make(chan error, 1), p.now()
	in.waiting = append(in.waiting, l)
	p.sendPing(in)
}

// pass waits until a queued request is let in, or turned away.
func (l *Lease) pass(ctx context.Context) error {
	if l.turn == nil {
		return nil
	}
	select {
	case err := <-l.turn:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// leave takes a request out of the window or the queue.
func (p *Pool) leave(l *Lease) {
	switch in := l.in; {
	case !l.inside:
		if l.turn != nil {
			in.waiting = slices.DeleteFunc(in.waiting, func(other *Lease) bool { return other == l })
		}
		return
	case l.batch == in.batch:
		in.fresh--
	case l.batch == in.batch-1 && in.pinging:
		in.pinged--
	}
	p.advance(l.in)
}

func (p *Pool) advance(in *instance) {
	for len(in.waiting) > 0 && in.open() {
		in.letIn(in.waiting[0])
		in.waiting[0].turn <- nil
		in.waiting[0], in.waiting = nil, in.waiting[1:]
	}
	if len(in.waiting) > 0 {
		p.sendPing(in)
	}
}

// turnAway ends the wait of the queued requests for which why gives an error.
func (g *gate) turnAway(why func(l *Lease, ahead int) error) {
	ahead := 0
	g.waiting = slices.DeleteFunc(g.waiting, func(l *Lease) bool {
		err := why(l, ahead)
		if err != nil {
			l.turn <- err
		} else {
			ahead++
		}
		return err != nil
	})
}

// queued is how long the first request in the queue has waited.
func (g *gate) queued(now time.Duration) time.Duration {
	if len(g.waiting) == 0 {
		return 0
	}
	return now - g.waiting[0].since
}

func (p *Pool) sendPing(in *instance) {
	if !in.pinging && !in.removed {
		in.pinging, in.pingAt, in.stalled = true, p.now(), 0
		in.batch, in.pinged, in.fresh = in.batch+1, in.fresh, 0
		p.tasks.Go(func() { p.ping(in) })
	}
}

func (p *Pool) ping(in *instance) {
	if _, err := in.process.Status(p.life); err != nil {
		time.Sleep(watchEvery) // Worker code can break the answer, and must not make the node spin.
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	in.pinging, in.pinged = false, 0
	in.window.Turned(now-in.pingAt, len(in.waiting) > 0)
	in.queue.Observe(now, max(now-in.pingAt, in.queued(now)))
	p.advance(in)
}

// measureQueue runs in each round of the watch.
func (p *Pool) measureQueue(in *instance, now, used time.Duration) {
	arrivals := in.uses != in.seenUses
	if in.seenUses = in.uses; used > working {
		in.lastWorked = now
	}
	switch {
	case in.pinging:
		if waited := max(now-in.pingAt, in.queued(now)); waited > in.queue.Delay || in.queue.Delay > admission.Target {
			in.queue.Observe(now, max(waited, in.queue.Delay))
		}
	case in.unanswered > 0 && arrivals || used > working && (in.inFlight > 0 || !arrivals):
		p.sendPing(in)
	default:
		if in.queue.Observe(now, 0); !arrivals {
			in.window = 0 // The next requests may cost more than the last ones did.
		}
	}
	if in.queued(now) > admission.Interval {
		sibling := slices.ContainsFunc(in.group.instances, func(other *instance) bool { return other.running && other.unanswered == 0 })
		in.turnAway(func(l *Lease, ahead int) error {
			if sibling {
				return errChooseAgain
			} else if admission.GivesUp(now-l.since, ahead) {
				return Refusal(admission.Busy)
			}
			return nil
		})
	}
	if in.queue.Saturated() {
		p.saturated++
		in.group.calmSince, in.group.calmCPU = now, 0
	}
}
