package core

import (
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// window lets requests into an instance no faster than its event loop takes them up.
//
// workerd cannot give back a request that it has read, so only a few are sent at a time. The
// rest queue here, where they can still be refused or go to another instance. A request that was
// sent counts against the window until its response begins, or until a ping that was sent after
// it comes back. The ping waits in the same event loop, so by then the request has been taken up.
type window struct {
	size admission.Window
	// queue has the requests that wait, and patient those that wait behind all of these.
	queue, patient []*Request

	pings uint64 // sent so far
	// sentSincePing counts the unanswered requests that were sent after the last ping, and
	// aheadOfPing those that were sent before the ping that is under way.
	sentSincePing, aheadOfPing int
	// opening counts the WebSockets among all unanswered requests that were sent.
	opening int

	pinging    bool
	pingSentAt time.Duration
	delay      admission.Queue

	// turn is the request that has a quarantine to itself, until it is released or until turnEnds.
	turn     *Request
	turnEnds time.Duration
}

const (
	// turnLimit keeps a stream or a WebSocket in a quarantine from holding up the requests behind it.
	turnLimit = 2 * time.Second
	// maxOpening bounds the WebSockets that an instance is opening. After a deploy, thousands reconnect at
	// once, and each would wait in the instance's memory for its object to start.
	maxOpening = 128
)

func (w *window) isFull() bool { return w.sentSincePing+w.aheadOfPing >= w.size.Size() }

func (r *Request) opensSocket() bool { return r.patient && !r.instance.IsHost() }

func (w *window) hasRoomFor(now time.Duration, r *Request) bool {
	return !w.isFull() && (w.turn == nil || now >= w.turnEnds) && (w.opening < maxOpening || !r.opensSocket())
}

func (w *window) send(now time.Duration, r *Request) {
	r.state = sent
	r.sentAfterPing = w.pings
	if r.instance.Quarantined() {
		w.turn = r
		w.turnEnds = now + turnLimit
	}
	w.sentSincePing++
	if r.opensSocket() {
		w.opening++
	}
}

// queueOf returns the queue that a request waits in.
func (w *window) queueOf(r *Request) *[]*Request {
	if r.patient {
		return &w.patient
	}
	return &w.queue
}

func (w *window) queued() int { return len(w.queue) + len(w.patient) }

func (w *window) dequeue(r *Request) {
	queue := w.queueOf(r)
	*queue = slices.DeleteFunc(*queue, func(other *Request) bool { return other == r })
}

// longestWait is how long the first request in a queue has waited.
func longestWait(now time.Duration, queue []*Request) time.Duration {
	if len(queue) == 0 {
		return 0
	}
	return now - queue[0].since
}

// delayForNewcomer is the queueing delay of a request that is not patient, and so passes those that are.
func (w *window) delayForNewcomer(now time.Duration) time.Duration {
	if len(w.patient) == 0 {
		return w.delay.Delay
	}
	return max(w.pingWait(now), longestWait(now, w.queue))
}

func (w *window) pingWait(now time.Duration) time.Duration {
	if !w.pinging {
		return 0
	}
	return now - w.pingSentAt
}

// currentDelay is the longer of the waits of the ping that is under way and of the queues.
func (w *window) currentDelay(now time.Duration) time.Duration {
	return max(now-w.pingSentAt, longestWait(now, w.queue), longestWait(now, w.patient))
}

// enter lets a request into its running instance and reports true, or else queues it.
func (c *Core) enter(now time.Duration, r *Request) bool {
	w := &r.instance.window
	if w.hasRoomFor(now, r) && len(w.queue) == 0 && len(*w.queueOf(r)) == 0 {
		w.send(now, r)
		return true
	}
	r.state = queued
	r.since = now
	queue := w.queueOf(r)
	*queue = append(*queue, r)
	c.ping(now, r.instance)
	return false
}

// leaveWindow frees the place of a request that was sent, if a ping has not freed it already.
func (c *Core) leaveWindow(now time.Duration, r *Request) {
	w := &r.instance.window
	if r.opensSocket() {
		w.opening--
	}
	switch {
	case r.sentAfterPing == w.pings:
		w.sentSincePing--
	case r.sentAfterPing == w.pings-1 && w.pinging:
		w.aheadOfPing--
	}
	c.advanceQueue(now, r.instance)
}

func (c *Core) advanceQueue(now time.Duration, in *Instance) {
	w := &in.window
	for _, queue := range []*[]*Request{&w.queue, &w.patient} {
		for len(*queue) > 0 && w.hasRoomFor(now, (*queue)[0]) {
			r := (*queue)[0]
			(*queue)[0] = nil
			*queue = (*queue)[1:]
			w.send(now, r)
			c.resume(r, Proceed)
		}
	}
	if w.queued() > 0 && w.isFull() {
		c.ping(now, in)
	}
}

// ping asks for a ping, unless one is under way.
func (c *Core) ping(now time.Duration, in *Instance) {
	w := &in.window
	if w.pinging {
		return
	}
	w.pinging = true
	w.pingSentAt = now
	w.pings++
	w.aheadOfPing = w.sentSincePing
	w.sentSincePing = 0
	in.meter.stalledCPU = 0
	c.emit(Ping, in)
}

// Pinged is the event that a ping has come back, or failed.
func (c *Core) Pinged(now time.Duration, in *Instance) {
	w := &in.window
	w.pinging = false
	w.aheadOfPing = 0
	w.size.Adjust(now-w.pingSentAt, w.queued() > 0)
	w.delay.Observe(now, w.currentDelay(now))
	c.advanceQueue(now, in)
}

// rejectQueued ends the wait of every request in an instance's queue.
func (c *Core) rejectQueued(in *Instance, outcome Outcome) {
	for _, r := range slices.Concat(in.window.queue, in.window.patient) {
		r.state = rejected
		c.resume(r, outcome)
	}
	in.window.queue = nil
	in.window.patient = nil
}

// activity is what an instance did between two ticks.
type activity struct {
	arrivals bool // it was given new requests
	working  bool // it used enough CPU that it may have a queue
	// inFlight and unanswered are its counts of requests now.
	inFlight, unanswered int
}

// mayHaveQueue reports whether a ping is worth its cost. It is not for an instance that is
// idle, or whose requests all came and went within the tick.
func (a activity) mayHaveQueue() bool {
	fallingBehind := a.arrivals && a.unanswered > 0
	workingOnRequests := a.working && a.inFlight > 0
	workingInBackground := a.working && !a.arrivals
	return fallingBehind || workingOnRequests || workingInBackground
}

// measureQueue brings an instance's queueing delay up to date, at a tick.
func (c *Core) measureQueue(now time.Duration, in *Instance, did activity) {
	w := &in.window
	switch {
	case w.pinging:
		// The delay is at least what the ping has waited so far. A long delay is recorded again
		// even if it has not grown, as saturation depends on how long it lasts.
		waited := w.currentDelay(now)
		if waited > w.delay.Delay || w.delay.Delay > admission.Target {
			w.delay.Observe(now, max(waited, w.delay.Delay))
		}
	case did.mayHaveQueue():
		c.ping(now, in)
	default:
		w.delay.Observe(now, 0)
		if !did.arrivals {
			w.size = 0 // Back to the first size: the next requests may cost more than the last ones did.
		}
	}
}

// shedQueue relieves a queue that has stood for a while. Its requests go to another instance of
// the version if one is free. Otherwise those that have waited too long are refused.
func (c *Core) shedQueue(now time.Duration, in *Instance) {
	w := &in.window
	if max(longestWait(now, w.queue), longestWait(now, w.patient)) <= admission.Interval {
		return
	}
	isFree := func(other *Instance) bool { return other.state.running() && other.unanswered == 0 }
	if !in.IsHost() && slices.ContainsFunc(in.version.instances, isFree) {
		c.rejectQueued(in, Retry)
		return
	}
	for longestWait(now, w.patient) > admission.Patience {
		w.patient[0].state = rejected
		c.resume(w.patient[0], QueueTooLong)
		w.patient = w.patient[1:]
	}
	ahead := 0
	w.queue = slices.DeleteFunc(w.queue, func(r *Request) bool {
		if !admission.GivesUp(now-r.since, ahead) {
			ahead++
			return false
		}
		r.state = rejected
		c.resume(r, QueueTooLong)
		return true
	})
}
