package pool

import (
	"math"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

const (
	watchEvery = 25 * time.Millisecond
	// An instance that had no request and used no CPU for a while is looked at less often.
	restAfter  = time.Second
	restRounds = 20
	// working is the CPU in one round above which an instance may have a queue.
	working = 2 * time.Millisecond
	// cpuGrace covers the garbage collector and the compiler, whose threads count too.
	cpuGrace = 50 * time.Millisecond
	// queuedCPU is the most that a stall is put down to other requests ahead in the queue.
	queuedCPU = 2 * admission.MaxDelay
)

// meter is what the watch knows of an instance. One process serves several
// requests and tells nothing of their shares, so CPU is judged from outside in
// two ways: by how long the event loop stalls, and by what is used while no
// request makes progress.
type meter struct {
	cpuLimit    time.Duration
	lastLimit   time.Duration // of the request that ended last, for its waitUntil work
	memoryLimit int64

	cpu        time.Duration // at the last look
	lastWorked time.Duration
	seenUses   uint64
	progressed bool          // a response began or ended since the last look
	background time.Duration // CPU since the last request, with none in flight
	stalled    time.Duration // CPU since the last ping was sent, or since progress
}

type reading struct {
	in     *instance
	cpu    time.Duration
	memory int64
}

// watch enforces limits, measures queueing delay and ends retired instances.
func (p *Pool) watch() {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	var readings []reading
	for round := 0; ; round++ {
		select {
		case <-p.life.Done():
			return
		case <-tick.C:
		}
		readings = p.due(readings[:0], round%restRounds == 0)
		for i := range readings {
			// Memory does not change in a process that does not run.
			r := &readings[i]
			if cpu := r.in.process.CPU(); cpu > r.cpu {
				r.cpu, r.memory = cpu, r.in.process.Memory()
			}
		}
		p.judge(readings)
		clear(readings)
	}
}

func (p *Pool) due(readings []reading, all bool) []reading {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	for in := range p.instances {
		if in.running && (all || in.retiring || in.pinging || in.inFlight > 0 || now-max(in.lastUsed, in.lastWorked) < restAfter) {
			readings = append(readings, reading{in, in.cpu, in.memory})
		}
	}
	return readings
}

func (p *Pool) judge(readings []reading) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	p.saturated = 0
	grown := false
	for _, r := range readings {
		in, used := r.in, r.cpu-r.in.cpu
		if r.memory > 0 {
			p.resize(in, r.memory)
			grown = grown || p.overShare(in.group.ref.Worker.Account(), 0)
		}
		in.cpu = r.cpu
		in.group.calmCPU += used
		in.group.worker.total.CPU += max(used, 0)
		switch {
		case in.removed:
		case in.retiring && in.stateful():
			p.windDown(in, now)
		case in.memory > in.memoryLimit:
			p.crash(in, "memory", fault.OverMemory)
		case in.charge(used):
			p.crash(in, "cpu", fault.OverCPU)
		default:
			p.measureQueue(in, now, used)
			if in.retiring && in.idle(now) {
				in.probing = true
				p.tasks.Go(func() {
					p.mu.Lock()
					defer p.mu.Unlock()
					p.endIfDone(in)
				})
			}
		}
	}
	if (grown || p.used > p.Memory) && !p.trimming {
		p.trimming = true
		p.tasks.Go(p.trim)
	}
}

// limitOf is a request's CPU limit, which its context may have lowered.
func (in *instance) limitOf(l *Lease) time.Duration {
	if l.invocation != nil && l.invocation.Limits.CPUMillis != nil {
		return min(in.cpuLimit, time.Duration(min(*l.invocation.Limits.CPUMillis, math.MaxInt32))*time.Millisecond)
	}
	return in.cpuLimit
}

// charge books a round's CPU, and reports whether some request is over the limit.
func (in *instance) charge(used time.Duration) bool {
	if in.progressed {
		in.progressed, in.stalled = false, 0
		return false
	}
	limit := in.lastLimit + cpuGrace
	if in.youngest != nil {
		limit = in.limitOf(in.youngest) + cpuGrace
	}
	if in.pinging {
		in.stalled += used
		// Any request in flight may be the one that runs.
		most := limit
		for l := in.youngest; l != nil && in.stalled > most; l = l.older {
			most = max(most, in.limitOf(l)+cpuGrace)
		}
		if in.stalled > most+min(time.Duration(max(in.pinged-1, 0))*most, queuedCPU) {
			return true
		}
	}
	if in.bucket != nil {
		return false // The CPU may be for an alarm, a WebSocket's message or another instance's request.
	}
	// Charging the youngest request spares an old, idle WebSocket the cost of
	// the requests that come and go beside it.
	switch l := in.youngest; {
	case l == nil:
		in.background += used
		return in.background > limit+time.Second // V8 tidies up in an idle process.
	case l.answered:
		l.cpu += used / time.Duration(in.inFlight)
	default:
		l.cpu += used / time.Duration(in.unanswered)
	}
	return in.youngest.cpu > limit
}
