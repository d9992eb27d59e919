package core

import (
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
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
	// Cold means that the request waited for a start that a request caused, or for an object to be opened.
	Cold Warmth = "cold"
	// Thawed means an instance that was frozen until this request came, or until just before.
	Thawed Warmth = "thawed"
)

// Outcome is how a request's wait ended. After any but Proceed, the driver releases the request.
type Outcome uint8

const (
	// Proceed means that the request may be sent to its instance.
	Proceed Outcome = iota
	// Retry means that it should be admitted again: its instance is leaving, or another is free.
	Retry
	// QueueTooLong means that it is refused, as busy.
	QueueTooLong
	// NoInstance means that its instance did not start, for that one's Reason.
	NoInstance
)

func (o Outcome) String() string {
	return [...]string{"proceed", "retry", "queue-too-long", "no-instance"}[o]
}

type requestState uint8

const (
	awaitingStart requestState = iota
	queued
	sent
	responding
	// rejected means that its wait ended with another outcome than Proceed.
	rejected
)

// Request is one request, from Admit to Release. The driver allocates it, and must not move it meanwhile.
type Request struct {
	// Driver is for the driver's own data. The core does not read it.
	Driver any
	// CPULimit, if it is set, lowers the Worker's own limit for this request.
	CPULimit *time.Duration

	instance     *Instance
	older, newer *Request
	patient      bool
	state        requestState
	outcome      Outcome
	warmth       Warmth
	wasAlone     bool
	object       uint64

	since     time.Duration // when its current wait began
	startWait time.Duration
	// sentAfterPing is how many pings the instance had been sent when this request was.
	sentAfterPing uint64
	cpu           time.Duration // charged to it so far
}

// Instance is the one that the request was given to.
func (r *Request) Instance() *Instance { return r.instance }

// Waiting reports whether the request must wait for a Resume action before it is sent.
func (r *Request) Waiting() bool { return r.state == awaitingStart || r.state == queued }

// AwaitsStart reports whether the request waits for its instance to start or thaw.
func (r *Request) AwaitsStart() bool { return r.state == awaitingStart }

// Outcome is how its wait ended.
func (r *Request) Outcome() Outcome { return r.outcome }

// WasAlone reports whether its instance had no other request when it ended.
func (r *Request) WasAlone() bool { return r.wasAlone }

// Warmth is what it found.
func (r *Request) Warmth() Warmth { return r.warmth }

// StartWait is how long it waited for its instance to start or thaw.
func (r *Request) StartWait() time.Duration { return r.startWait }

// Arrival describes a request that is offered to the node.
type Arrival struct {
	Ref   catalog.Ref
	Offer admission.Offer
	// Preview keeps the version's instances for a while, although it is not live.
	Preview bool
	// Quarantine keeps it apart from the version's ordinary requests, as it may have made an instance pass a limit.
	Quarantine bool
	// Patient makes it wait behind the others, and for longer, before it is refused.
	Patient bool
	// Object is a hash of the one that a call to a host is for.
	Object uint64
	// Count is how many requests it stands for. Only the simulator has more than 1.
	Count float64
	// Queues, if it is set, takes the place of what pings have measured. The simulator has no
	// event loop to ping, so it models the queues, and fills them in here.
	Queues func(*admission.Load)
}

// Decision is the answer to an arrival.
type Decision struct {
	Verdict admission.Verdict
	// Backoff, if it is not 0, overrides the verdict: the version keeps crashing, and may start again after this long.
	Backoff time.Duration
}

// Accepted reports whether the request has been given an instance.
func (d Decision) Accepted() bool { return d == Decision{Verdict: admission.Accept} }

// Admit is the event that a request arrives. It may start an instance, even for a request that it refuses.
// If the request is accepted, r stands for it from now until Release.
func (c *Core) Admit(now time.Duration, arrival Arrival, r *Request) Decision {
	w := c.workerFor(arrival.Ref.Worker)
	v := w.findKind(arrival.Ref, arrival.Quarantine)
	backoff := w.backoffLeft(now, arrival.Ref)
	if v == nil && backoff > 0 {
		// It may crash only here, and the node that spilled has another to ask.
		if arrival.Offer == admission.Spill {
			return Decision{Verdict: admission.Starting}
		}
		return Decision{Backoff: backoff}
	}

	if arrival.Quarantine && !c.holdsTwo(w) {
		return Decision{Verdict: admission.Full}
	}
	if best := v.bestInstance(); best != nil && best.fullOfBuffers() {
		return Decision{Verdict: admission.Full}
	}

	load := c.load(now, w, v, arrival.Queues)
	load.Patient = arrival.Patient
	load.OneObject = v != nil && v.ref.Host && v.noteObject(now, arrival.Object)
	verdict, wantsStart := admission.Decide(arrival.Offer, load)
	if verdict == admission.Accept || verdict == admission.Starting {
		w.popularity.Add(now, arrival.Count)
		c.popularityChanged(w)
	}
	mayStart := wantsStart && backoff == 0 && c.findProcess(now)
	v = w.findKind(arrival.Ref, arrival.Quarantine) // The process that was given up may have been its own.
	if v == nil && wantsStart && !mayStart {
		return Decision{Verdict: admission.Full}
	}

	in := v.bestInstance()
	if arrival.Ref.Host && in != nil && in.state.running() {
		in = v.hostOf(arrival.Object)
	}
	switch {
	case in == nil && verdict == admission.Accept:
		in = c.beginKind(now, w, arrival.Ref, arrival.Quarantine, ForRequest)
	case mayStart:
		c.beginKind(now, w, arrival.Ref, arrival.Quarantine, ForLoad)
	}
	if verdict == admission.Accept {
		in.version.previewed = in.version.previewed || arrival.Preview
		c.attach(now, in, r, arrival)
	}
	return Decision{Verdict: verdict}
}

func (c *Core) nodeSaturated() bool { return c.saturated >= c.config.Cores }

// load sums up the node and a version, which is nil if it has no instance.
func (c *Core) load(now time.Duration, w *worker, v *version, queues func(*admission.Load)) admission.Load {
	load := admission.Load{Cores: c.config.Cores, NodeSaturated: c.nodeSaturated()}
	if v != nil {
		for _, in := range v.instances {
			in.addTo(now, &load)
		}
	}
	if queues != nil {
		modelled := load // A copy, so that load does not escape to the heap on a node.
		queues(&modelled)
		load = modelled
		if load.Saturated > 0 {
			v.restartCalm(now)
		}
	}
	// The search takes time, and its answer matters only when another instance may be wanted.
	if load.Starting == 0 && load.Saturated == load.Ready {
		load.NoRoom = !c.couldFit(max(w.memory, SmallestInstance))
	}
	return load
}

func (in *Instance) addTo(now time.Duration, load *admission.Load) {
	load.InFlight += in.inFlight
	load.Unanswered += in.unanswered
	if in.state.starting() {
		load.Starting++
		return
	}
	load.Ready++
	if delay := in.window.delayForNewcomer(now); load.Ready == 1 || delay < load.Delay {
		load.Delay = delay
	}
	if in.window.delay.Saturated() || in.IsHost() && in.NearMemoryLimit() {
		load.Saturated++
	}
}

// bestInstance picks the instance for the version's next request. It returns nil if v is nil.
func (v *version) bestInstance() *Instance {
	if v == nil {
		return nil
	}
	best := v.instances[0]
	for _, in := range v.instances[1:] {
		if in.betterThan(best) {
			best = in
		}
	}
	return best
}

func (in *Instance) betterThan(other *Instance) bool {
	switch {
	case in.state.running() != other.state.running():
		return in.state.running()
	case in.window.delay.Saturated() != other.window.delay.Saturated():
		return other.window.delay.Saturated()
	}
	return in.unanswered < other.unanswered
}

// warmth is what the instance's next request finds.
func (in *Instance) warmth() Warmth {
	switch {
	case in.state.suspended() || in.justThawed:
		return Thawed
	case in.cause == ForRequest && in.state.starting():
		return Cold
	case in.cause != ForRequest && (in.state.starting() || in.admitted == 0):
		return Prewarmed
	}
	return Warm
}

// attach gives a request to an instance.
func (c *Core) attach(now time.Duration, in *Instance, r *Request, arrival Arrival) {
	*r = Request{
		Driver:   r.Driver,
		instance: in,
		older:    in.newest,
		patient:  arrival.Patient,
		warmth:   in.warmth(),
		object:   arrival.Object,
		since:    now,
	}
	if in.IsHost() && in.mustOpen(now, arrival.Object) {
		r.warmth = Cold
	}
	if in.newest != nil {
		in.newest.newer = r
	} else {
		in.oldest = r
	}
	in.newest = r
	in.admitted++
	in.version.worker.hasBeenAsked = true
	in.inFlight++
	in.unanswered++
	in.lastUsed = now
	in.meter.backgroundCPU = 0
	in.justThawed = false
	if in.state.running() {
		c.enter(now, r)
	} else if in.state.suspended() {
		c.thaw(now, in)
	}
}

// admitWaiting lets in the requests that have waited for an instance to start or thaw.
func (c *Core) admitWaiting(now time.Duration, in *Instance) {
	for r := in.oldest; r != nil; r = r.newer {
		r.startWait = now - r.since
		if c.enter(now, r) {
			c.resume(r, Proceed)
		}
	}
}

// Answered is the event that the instance has sent the first bytes of its answer to a request.
func (c *Core) Answered(r *Request) {
	r.instance.meter.answered = true
	if r.instance.IsHost() {
		r.instance.objects.add(r.object)
	}
}

// Responded is the event that a request no longer waits for its instance: its response has begun,
// its RPC session is open, or it has failed.
func (c *Core) Responded(now time.Duration, r *Request) {
	in := r.instance
	switch r.state {
	case responding:
		in.meter.turnover = true
		return
	case sent:
		in.meter.turnover = true
		c.leaveWindow(now, r)
	case queued:
		in.window.dequeue(r)
	}
	r.state = responding
	in.unanswered--
}

// Tally is what a finished request adds to its Worker's usage. Canceled is set if its caller left before
// the response began. Uncounted is set if it is part of another request.
type Tally struct{ Served, Waited, Failed, Canceled, Uncounted bool }

// Release is the event that a request is over, in whatever state it was.
func (c *Core) Release(now time.Duration, r *Request, tally Tally) {
	c.Responded(now, r)
	in := r.instance
	in.unlink(r)
	in.inFlight--
	in.lastUsed = now
	in.meter.lastRequestLimit = in.cpuLimitOf(r)
	in.version.worker.count(tally)
	if tally.Served && !tally.Failed && !tally.Canceled && in.state != Ended {
		in.noteServed()
	}
	if in.window.turn == r {
		in.window.turn = nil
		c.advanceQueue(now, in)
	}
	if in.inFlight == 0 {
		c.finishIfDrained(now, in)
		c.findRoom(now)
	}
}

func (in *Instance) unlink(r *Request) {
	if r.older != nil {
		r.older.newer = r.newer
	} else {
		in.oldest = r.newer
	}
	if r.newer != nil {
		r.newer.older = r.older
	} else {
		in.newest = r.older
	}
}

func (w *worker) count(tally Tally) {
	if tally.Uncounted {
		return
	}
	if tally.Served {
		w.total.Requests++
	}
	if tally.Waited {
		w.total.Waited++
	}
	if tally.Failed {
		w.total.Errors++
	}
}
