package core

import (
	"testing"
	"time"
)

const never = time.Duration(0)

// Each case runs a process flat out, and says how much CPU it has used by the time that it is killed.
func TestChargingCPU(t *testing.T) {
	lowLimit := 10 * time.Millisecond
	for _, c := range []struct {
		name     string
		host     bool
		requests int
		limit    *time.Duration
		// yields is whether the event loop answers pings.
		yields bool
		// progresses is whether some other request finishes in each tick.
		progresses bool
		// leaves is whether a visitor comes in each tick, and leaves with no answer.
		leaves   bool
		killedAt time.Duration
	}{
		{name: "one request that spins", requests: 1, killedAt: 175 * time.Millisecond},
		{name: "one request that yields", requests: 1, yields: true, killedAt: 175 * time.Millisecond},
		{name: "a dispatcher's lower limit", requests: 1, limit: &lowLimit, killedAt: 75 * time.Millisecond},
		{name: "two requests share the cost", requests: 2, yields: true, killedAt: 325 * time.Millisecond},
		{name: "work after the last response", yields: true, killedAt: 1175 * time.Millisecond},
		{name: "work that spins after the last response", killedAt: 200 * time.Millisecond},
		{name: "an idle request beside short ones", requests: 1, yields: true, progresses: true, killedAt: never},
		{name: "a ping that waits behind short requests", requests: 1, progresses: true, killedAt: never},
		{name: "a request that spins while visitors leave", requests: 1, leaves: true, killedAt: 200 * time.Millisecond},
		{name: "an object that yields", host: true, requests: 1, yields: true, killedAt: never},
		{name: "an object that spins", host: true, requests: 1, killedAt: 200 * time.Millisecond},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newDriver(t, 1)
			in := d.warm("a", c.host)
			for range c.requests {
				d.admit("a").CPULimit = c.limit
			}
			killedAt := never
			for used := TickEvery; used < 10*time.Second && killedAt == never; used += TickEvery {
				if c.progresses || c.leaves {
					other := d.admit("a")
					if c.progresses {
						d.Answered(other)
					}
					d.release(other)
				}
				d.tick(in, TickEvery)
				for _, action := range d.takeActions() {
					if action.Kind == Ping && c.yields {
						d.Pinged(d.now, in)
					}
					if action.Kind == Kill && in.Reason() == OverCPU {
						killedAt = used
					}
				}
			}
			if killedAt != c.killedAt {
				t.Errorf("killed at %v, want %v", killedAt, c.killedAt)
			}
		})
	}
}

func TestWaitingCostsNoCPU(t *testing.T) {
	d := newDriver(t, 1)
	in := d.warm("a", false)
	d.admit("a")
	for range time.Minute / TickEvery {
		d.tick(in, 0)
	}
	if in.State() != Serving {
		t.Errorf("it ended as %q", in.Reason())
	}
}

func TestTheMemoryLimit(t *testing.T) {
	d := newDriver(t, 100)
	in := d.warm("a", false)
	d.Tick(d.now, []Reading{{Instance: in, Memory: 3 * instanceMemory}})
	d.expect()
	d.Tick(d.now, []Reading{{Instance: in, Memory: 3*instanceMemory + 1}})
	d.expect("kill a")
	if in.Reason() != OverMemory {
		t.Errorf("it ended as %q", in.Reason())
	}
}
