package core

import "time"

// workerd buffers each response for a visitor who is slow, which is none of the Worker's doing.
// So an instance has an allowance for that, on top of its memory limit.

const (
	// bufferEach is the allowance for each response that is under way, up to MaxBuffers.
	bufferEach = 512 << 10
	// MaxBuffers is the largest allowance.
	MaxBuffers = 1 << 30
	// giveBackWithin is how long a process may take to return the memory of buffers that it no longer needs.
	giveBackWithin = 30 * time.Second
)

// buffersNeeded is the allowance for the responses and WebSockets that are under way now.
func (in *Instance) buffersNeeded() int64 {
	responding := in.inFlight - in.unanswered
	return min(int64(responding)*bufferEach, MaxBuffers)
}

// allowForBuffers sets the allowance, which falls only as the instance's memory does.
// It reports whether that has taken too long, so that the instance should be replaced.
func (in *Instance) allowForBuffers(now time.Duration) (keepsTooMuch bool) {
	m := &in.meter
	if needed := in.buffersNeeded(); needed >= m.allowance || in.memory <= m.memoryLimit+needed {
		m.allowance = needed
		m.allowanceSet = now
	}
	return now-m.allowanceSet > giveBackWithin
}

// fullOfBuffers reports whether further responses could soon get the instance killed.
func (in *Instance) fullOfBuffers() bool {
	return in.buffersNeeded() == MaxBuffers && in.memory > in.meter.memoryLimit+MaxBuffers*3/4
}
