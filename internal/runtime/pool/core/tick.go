package core

import (
	"time"
)

const (
	// TickEvery is how often a driver measures its processes.
	TickEvery = 25 * time.Millisecond
	// An instance that has had no request and used no CPU for restAfter is measured at only one tick in RestTicks.
	restAfter = time.Second
	RestTicks = 20
	// workingCPU is the CPU in one tick above which an instance may have a queue.
	workingCPU = 2 * time.Millisecond
)

// Reading is a measurement of an instance's process.
type Reading struct {
	Instance *Instance
	// CPU is its total so far, and Memory its private memory.
	CPU    time.Duration
	Memory int64
	// Runnable says that the process is on a core, or waits for one. The driver finds out only with AskIfRunnable.
	AskIfRunnable, Runnable bool
}

// Due appends a reading for each instance that the next tick needs, with its last values.
// The driver brings them up to date. includeResting must be set at one tick in RestTicks.
func (c *Core) Due(now time.Duration, readings []Reading, includeResting bool) []Reading {
	for _, in := range c.instances {
		if in.state.running() && (includeResting || !in.resting(now)) {
			readings = append(readings, Reading{Instance: in, CPU: in.meter.cpu, Memory: in.memory})
		}
	}
	c.chooseWhomToAsk(now, readings)
	return readings
}

func (in *Instance) resting(now time.Duration) bool {
	quietFor := now - max(in.lastUsed, in.meter.lastWorked)
	return in.state == Serving && in.inFlight == 0 && !in.window.pinging && in.turns.demand == 0 && quietFor >= restAfter
}

// Tick is the event that the processes have been measured. It enforces limits, measures queues,
// and does whatever had to wait for time to pass.
func (c *Core) Tick(now time.Duration, readings []Reading) {
	c.saturated = 0
	grown := false
	for _, reading := range readings {
		in := reading.Instance
		if in.state.suspended() {
			continue // It began to freeze while it was being measured.
		}
		used := reading.CPU - in.meter.cpu
		in.meter.cpu = reading.CPU
		if used > 0 {
			in.meter.lastRan = now
		}
		c.AddCPU(in, used)
		if in.state == Ended {
			continue
		}
		// A process that has just died reads as having no memory.
		if reading.Memory > 0 {
			c.resize(in, reading.Memory)
			grown = grown || c.overQuota(in.account())
		}
		c.supervise(now, in, used)
	}
	c.shareCores(now, readings)
	if grown || c.used > c.config.Memory {
		c.trim(now)
	} else {
		c.lastWithinLimits = now
	}
	if c.closing {
		c.retireAll(now)
	}
	c.findRoom(now)
}

// AddCPU counts CPU toward a Worker's usage, and toward whether it needs all its instances.
// Tick does so for what it has measured.
func (c *Core) AddCPU(in *Instance, used time.Duration) {
	in.version.calmCPU += used
	in.version.worker.total.CPU += used
	c.cpu += used
}

// supervise checks one instance at a tick.
func (c *Core) supervise(now time.Duration, in *Instance, used time.Duration) {
	keepsTooMuch := in.allowForBuffers(now)
	if in.memory > in.meter.memoryLimit+in.meter.allowance {
		c.end(now, in, OverMemory)
		return
	}
	if in.chargeCPU(used) {
		c.end(now, in, OverCPU)
		return
	}
	did := activity{
		arrivals:   in.admitted != in.meter.admittedAtTick,
		working:    used > workingCPU,
		inFlight:   in.inFlight,
		unanswered: in.unanswered,
	}
	in.meter.admittedAtTick = in.admitted
	if did.working {
		in.meter.lastWorked = now
	}
	c.measureQueue(now, in, did)
	if in.Quarantined() {
		c.advanceQueue(now, in)
	}
	c.shedQueue(now, in)
	if in.window.delay.Saturated() && in.state != HandingOver {
		c.saturated++
		in.version.restartCalm(now)
	}
	c.finishIfDrained(now, in)
	if keepsTooMuch {
		c.Retire(now, in)
	}
}
