package core

import (
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

const (
	// cpuGrace is added to each limit. It covers the garbage collector and the compiler, whose threads count too.
	cpuGrace = 50 * time.Millisecond
	// backgroundGrace is added again when no request is in flight, as V8 tidies up in an idle process.
	backgroundGrace = time.Second
	// maxQueuedCPU is the most of a stall that is put down to other requests ahead in the event loop.
	maxQueuedCPU = 2 * admission.MaxDelay
)

// meter enforces an instance's limits.
//
// One process serves several requests, and tells nothing of their shares of its CPU. So a request
// that passes its limit is found from outside, in two ways. One that never yields stalls the event
// loop, and a ping does not come back. One that yields keeps using CPU while no response begins or ends.
type meter struct {
	cpuLimit    time.Duration // the Worker's, for each request
	memoryLimit int64
	// allowance is added to that limit, for buffers. allowanceSet is when it was last fitted to the need.
	allowance    int64
	allowanceSet time.Duration
	// lastRequestLimit is that of the request that ended last. It bounds that one's waitUntil work.
	lastRequestLimit time.Duration

	cpu        time.Duration // the process's total, at the last tick
	lastWorked time.Duration
	// lastRan is the last tick at which it had used any CPU at all.
	lastRan        time.Duration
	admittedAtTick uint64

	// turnover is set if a request was answered or ended since the last tick, for whatever reason.
	turnover bool
	// answered is set if the instance itself began a response since the last tick. Only that, or a
	// ping that comes back, shows that its event loop turns. A visitor who leaves shows nothing.
	answered bool
	// stalledCPU is what was used since the ping that is under way was sent, or since the last answer.
	stalledCPU time.Duration
	// backgroundCPU is what was used since the last request, with none in flight.
	backgroundCPU time.Duration
}

func newMeter(startup Startup) meter {
	return meter{
		cpuLimit:         startup.CPULimit,
		memoryLimit:      startup.MemoryLimit,
		lastRequestLimit: startup.CPULimit,
		cpu:              startup.CPU,
	}
}

func (in *Instance) cpuLimitOf(r *Request) time.Duration {
	if r.CPULimit != nil {
		return min(in.meter.cpuLimit, *r.CPULimit)
	}
	return in.meter.cpuLimit
}

// chargeCPU books the CPU that was used since the last tick, and reports whether a limit has been passed.
func (in *Instance) chargeCPU(used time.Duration) (overLimit bool) {
	m := &in.meter
	answered := m.answered
	turnover := m.turnover
	m.answered = false
	m.turnover = false
	if answered {
		m.stalledCPU = 0
	} else if in.window.pinging {
		m.stalledCPU += used
		if in.stalledTooLong() {
			return true
		}
	}
	if turnover {
		// The CPU may have gone to the requests that finished, so nobody is charged for it.
		return false
	}
	if in.IsHost() {
		// A host's CPU may be for an alarm, a WebSocket's message or another host's call.
		return false
	}
	if in.newest == nil {
		m.backgroundCPU += used
		return m.backgroundCPU > m.lastRequestLimit+cpuGrace+backgroundGrace
	}
	return in.chargeNewest(used)
}

// stalledTooLong reports whether the event loop has been stuck for more CPU than the requests
// that it has taken up could use within their limits.
func (in *Instance) stalledTooLong() bool {
	stalled := in.meter.stalledCPU
	// Any request in flight may be the one that runs, so the highest of their limits counts.
	// There may be thousands, and the search ends once a limit covers the stall.
	limit := in.meter.lastRequestLimit + cpuGrace
	if in.newest != nil {
		limit = 0
	}
	for r := in.newest; r != nil && limit < stalled; r = r.older {
		limit = max(limit, in.cpuLimitOf(r)+cpuGrace)
	}
	othersAhead := time.Duration(max(in.window.aheadOfPing-1, 0))
	return stalled > limit+min(othersAhead*limit, maxQueuedCPU)
}

// chargeNewest gives the newest request an equal share of the CPU. Charging only the newest
// spares an old, idle WebSocket the cost of the requests that come and go beside it.
func (in *Instance) chargeNewest(used time.Duration) (overLimit bool) {
	r := in.newest
	sharers := in.unanswered
	if r.state == responding {
		sharers = in.inFlight
	}
	r.cpu += used / time.Duration(sharers)
	return r.cpu > in.cpuLimitOf(r)+cpuGrace
}
