package core

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// chaos is a driver that carries out actions late and in any order, with failures in between.
type chaos struct {
	*driver
	random *rand.Rand
	// pending has the events that are still to be reported.
	pending []func()
	// waiting has the requests that have not been resumed or released.
	waiting map[*Request]bool
	killed  map[*Instance]bool
}

func (c *chaos) later(event func()) { c.pending = append(c.pending, event) }

func (c *chaos) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c *chaos) arrive() {
	r := new(Request)
	arrival := Arrival{Ref: refOf(fmt.Sprint(c.random.IntN(6))), Offer: admission.Offer(c.random.IntN(3)), Count: 1}
	arrival.Ref.Host = arrival.Ref.Worker.Name() < "2" && c.oneIn(2)
	arrival.Quarantine = !arrival.Ref.Host && c.oneIn(8)
	arrival.Patient = c.oneIn(3)
	arrival.Object = c.random.Uint64N(3)
	if !c.Admit(c.now, arrival, r).Accepted() {
		return
	}
	if r.Instance().Quarantined() != arrival.Quarantine {
		c.t.Fatal("a suspect and an ordinary request may meet")
	}
	if !r.Waiting() {
		c.later(func() { c.release(r) })
		return
	}
	c.waiting[r] = true
	if c.oneIn(5) {
		c.later(func() { c.hangUp(r) })
	}
}

func (c *chaos) hangUp(r *Request) {
	if c.waiting[r] {
		delete(c.waiting, r)
		c.release(r)
	}
}

func (c *chaos) perform(action Action) {
	in := action.Instance
	switch action.Kind {
	case Prepare:
		c.later(func() { c.Prepared(c.now, in, instanceMemory) })
	case Launch:
		if c.oneIn(10) {
			c.later(func() { c.Failed(c.now, in, BrokenStart) })
		} else {
			c.later(func() { c.started(in) })
		}
	case Ping:
		c.later(func() { c.Pinged(c.now, in) })
	case AskIfDone:
		c.later(func() { c.AnsweredIfDone(c.now, in, !c.oneIn(3)) })
	case HandOver:
		c.later(func() { c.HandedOver(c.now, in) })
		if c.oneIn(2) {
			c.later(func() { c.Exited(c.now, in, false) })
		}
	case Freeze:
		c.later(c.anyEndOfFreeze(in))
	case Thaw:
		if c.oneIn(10) {
			c.later(func() { c.Failed(c.now, in, LostFrozen) })
		} else {
			c.later(func() { c.Thawed(c.now, in, 0) })
		}
	case SuggestSleep:
		c.later(func() { c.Retire(c.now, in) })
	case Kill:
		c.checkKill(in)
	case Resume:
		if !c.waiting[action.Request] {
			c.t.Fatal("a request was resumed that does not wait")
		}
		delete(c.waiting, action.Request)
		c.later(func() { c.release(action.Request) })
	}
}

func (c *chaos) anyEndOfFreeze(in *Instance) func() {
	if in.IsHost() && !in.parked {
		c.t.Fatal("a host that has joined is being frozen")
	}
	return func() {
		switch {
		case in.thawWanted && c.oneIn(2):
			c.FreezeCanceled(in)
			c.Thawed(c.now, in, 0)
		case c.oneIn(10):
			c.Failed(c.now, in, Evicted)
		default:
			c.Frozen(c.now, in, frozenMemory, min(imageSize, in.Disk()))
		}
	}
}

func (c *chaos) checkKill(in *Instance) {
	if c.killed[in] {
		c.t.Fatal("an instance was killed twice")
	}
	c.killed[in] = true
	wasSent := in.oldest != nil && in.oldest.state != rejected
	if !in.IsHost() && wasSent && (in.Reason() == Evicted || in.Reason() == Retired) {
		c.t.Fatalf("an instance was %s under a request", in.Reason())
	}
}

func (c *chaos) disturb() {
	switch c.random.IntN(12) {
	case 0:
		c.Prewarm(c.now, refOf(fmt.Sprint(c.random.IntN(6))))
	case 1:
		c.Sweep(c.now, standing{Standing(c.random.IntN(3)), c.oneIn(2)})
	case 2:
		if len(c.instances) > 0 && !c.instances[0].state.starting() && c.oneIn(5) {
			c.Exited(c.now, c.instances[0], false)
		}
	case 3:
		for range 30 {
			c.arrive()
		}
	case 4:
		c.Fill(c.now, FromDailyUse(refOf(fmt.Sprint(2+c.random.IntN(4))), 1))
	case 5:
		c.Ensure(c.now, refOf(fmt.Sprint(c.random.IntN(2))).Hosts(), ForAlarm, 0)
	case 6:
		c.Prewarm(c.now, refOf(fmt.Sprint(c.random.IntN(2))).Hosts())
	default:
		c.arrive()
	}
}

// step reports some pending events and a tick, and checks the books after each.
func (c *chaos) step() {
	c.settle()
	for len(c.pending) > 0 && !c.oneIn(8) {
		i := c.random.IntN(len(c.pending))
		event := c.pending[i]
		c.pending = slices.Delete(c.pending, i, i+1)
		event()
		c.settle()
	}
	c.now += time.Duration(c.random.IntN(80)) * time.Millisecond
	c.Tick(c.now, c.Due(c.now, nil, true))
	c.settle()
}

func (c *chaos) settle() {
	for _, action := range c.takeActions() {
		c.perform(action)
	}
	var booked, disk int64
	for _, in := range c.instances {
		disk += in.disk
		if in.state.suspended() && in.oldest != nil && !in.oldest.Waiting() {
			c.t.Fatalf("an instance is %s under a request", in.state)
		}
		if in.parked && in.state.running() {
			c.t.Fatalf("a host that has not joined is %s", in.state)
		}
		if in.state >= Loading {
			booked += in.memory
		}
		if in.window.sentSincePing < 0 || in.window.aheadOfPing < 0 || in.unanswered < 0 {
			c.t.Fatalf("a count is negative: %+v", in.window)
		}
	}
	if disk != c.frozen.disk || disk > c.config.Freezer.Disk {
		c.t.Fatalf("images have %d bytes, and the books say %d", disk, c.frozen.disk)
	}
	if booked != c.used || c.used > c.config.Memory {
		c.t.Fatalf("instances have %d bytes, the books say %d, and the budget is %d", booked, c.used, c.config.Memory)
	}
}

func TestAnyOrderOfEventsKeepsTheBooksAndEndsEveryWait(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			images := int64(seed % 2 * 4) // Every other pool freezes.
			c := &chaos{
				driver:  newFreezingDriver(t, 3, images),
				random:  rand.New(rand.NewPCG(seed, 0)),
				waiting: map[*Request]bool{},
				killed:  map[*Instance]bool{},
			}
			c.config.Freezer.After = 100 * time.Millisecond
			for range 300 {
				c.disturb()
				c.step()
			}
			c.RetireFromNowOn()
			for range 1000 {
				c.step()
			}
			if len(c.waiting) > 0 || c.Totals() != (Totals{}) {
				t.Errorf("%d requests still wait, and the pool has %+v", len(c.waiting), c.Totals())
			}
		})
	}
}
