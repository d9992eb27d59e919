package core

import "time"

// workerd buffers each response for a visitor who is slow, which is none of the Worker's doing.
// So an instance has an allowance for that, on top of its memory limit.

const (
	// FullSpeedCalls is how many of an instance's calls the node answers at full speed. workerd buffers
	// about 1.7 MiB of each that it passes on to a slow visitor, and much less of the further ones.
	FullSpeedCalls = 128
	// largeBuffer is the allowance for each of that many responses that are under way, and smallBuffer
	// for each further one, up to MaxBuffers.
	largeBuffer = 2 << 20
	smallBuffer = 512 << 10
	// MaxBuffers is the largest allowance.
	MaxBuffers = 1 << 30
	// giveBackWithin is how long a process may take to return the memory of buffers that it no longer needs.
	giveBackWithin = 30 * time.Second
	// roomToGrow is left above an instance's memory when its allowance falls. Without it, one that
	// still holds old buffers would be killed for the next byte.
	roomToGrow = 32 << 20
)

// buffersNeeded is the allowance for the responses and WebSockets that are under way now.
func (in *Instance) buffersNeeded() int64 {
	responding := in.inFlight - in.unanswered
	large := min(responding, FullSpeedCalls)
	return min(int64(large)*largeBuffer+int64(responding-large)*smallBuffer, MaxBuffers)
}

// allowForBuffers sets the allowance, which rises at once and falls only after giveBackWithin.
// It reports whether the instance has not given the memory back by then, and should be replaced.
func (in *Instance) allowForBuffers(now time.Duration) (keepsTooMuch bool) {
	m := &in.meter
	needed := in.buffersNeeded()
	switch {
	case needed >= m.allowance:
		m.allowance = needed
	case now-m.allowanceSet <= giveBackWithin:
		return false
	case in.memory > m.memoryLimit+needed:
		return true
	default:
		stillUsed := min(m.allowance, in.memory+roomToGrow-m.memoryLimit)
		m.allowance = max(needed, stillUsed)
	}
	m.allowanceSet = now
	return false
}

// fullOfBuffers reports whether further responses could soon get the instance killed.
func (in *Instance) fullOfBuffers() bool {
	return in.buffersNeeded() == MaxBuffers && in.memory > in.meter.memoryLimit+MaxBuffers*3/4
}
