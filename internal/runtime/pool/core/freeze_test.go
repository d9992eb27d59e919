package core

import (
	"fmt"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

const (
	frozenMemory = instanceMemory / 20
	imageSize    = instanceMemory / 5
	freezeAfter  = time.Minute
)

var liveAtHome = standing{Live, true}

// newFreezingDriver has room for so many running instances, and disk for so many images.
func newFreezingDriver(t *testing.T, room, images int64) *driver {
	d := newDriver(t, room)
	d.config.Freezer = FreezerConfig{After: freezeAfter, Disk: images * imageSize}
	return d
}

// freezing starts a Worker for one request, and leaves it idle until its freeze begins.
func (d *driver) freezing(name string) *Instance {
	d.t.Helper()
	in := d.warm(name, false)
	d.now += freezeAfter
	d.Sweep(d.now, liveAtHome)
	d.AnsweredIfDone(d.now, in, true)
	d.expect("ask-if-done "+name, "freeze "+name)
	return in
}

func (d *driver) frozenOne(name string) *Instance {
	d.t.Helper()
	in := d.freezing(name)
	d.Frozen(d.now, in, frozenMemory, imageSize)
	d.expect()
	return in
}

func TestAnIdleInstanceIsFrozenAndARequestThawsIt(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	in := d.frozenOne("a")
	if got := d.Totals(); got.Frozen != 1 || got.Memory != frozenMemory || got.Disk != imageSize {
		t.Fatalf("the pool has %+v", got)
	}
	first := d.admit("a")
	second := d.admit("a")
	d.expect("thaw a")
	d.now += 5 * time.Millisecond
	d.Thawed(d.now, in, 0)
	d.expect("resume a", "resume a")
	for _, r := range []*Request{first, second} {
		if r.Outcome() != Proceed || r.Warmth() != Thawed || r.StartWait() != 5*time.Millisecond {
			t.Errorf("got %s, %s after %v", r.Outcome(), r.Warmth(), r.StartWait())
		}
	}
	if got := d.Totals(); got.Frozen != 0 || got.Memory != instanceMemory || got.Disk != 0 {
		t.Errorf("the pool has %+v", got)
	}
	if warmth := d.admit("a").Warmth(); warmth != Warm {
		t.Errorf("a later request found it %s", warmth)
	}
}

func TestAHostIsNeverFrozen(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	d.warm("a", true)
	d.now += 2 * freezeAfter
	d.Sweep(d.now, liveAtHome)
	d.expect()
}

func TestAFreezeWaitsForBackgroundWork(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	d.config.Freezer.After = time.Second
	in := d.warm("a", false)
	for _, done := range []bool{false, true} {
		d.now += time.Second
		d.Sweep(d.now, liveAtHome)
		d.expect("ask-if-done a")
		d.AnsweredIfDone(d.now, in, done)
	}
	d.expect("freeze a")
}

func TestBackgroundWorkPastItsLimitIsEndedAndNotFrozen(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	in := d.warm("a", false)
	d.now += freezeAfter
	d.Sweep(d.now, liveAtHome)
	d.AnsweredIfDone(d.now, in, false)
	d.expect("ask-if-done a", "kill a")
}

func TestAnInstanceThatWasSaturatedIsNotOnceItIsFrozen(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	in := d.warm("a", false)
	for range 2 {
		d.now += freezeAfter
		in.window.delay.Observe(d.now, time.Second)
	}
	d.Sweep(d.now, liveAtHome)
	d.AnsweredIfDone(d.now, in, true)
	d.Frozen(d.now, in, frozenMemory, imageSize)
	d.admit("a")
	d.expect("ask-if-done a", "freeze a", "thaw a")
}

func TestARequestDuringAFreeze(t *testing.T) {
	t.Run("cancels it", func(t *testing.T) {
		d := newFreezingDriver(t, 10, 100)
		in := d.freezing("a")
		d.admit("a")
		d.expect("cancel-freeze a")
		d.FreezeCanceled(in)
		d.Thawed(d.now, in, 0)
		d.expect("resume a")
	})
	t.Run("that comes too late thaws it", func(t *testing.T) {
		d := newFreezingDriver(t, 10, 100)
		in := d.freezing("a")
		d.admit("a")
		d.Frozen(d.now, in, frozenMemory, imageSize)
		d.expect("cancel-freeze a", "thaw a")
	})
}

func TestRequestsTryAgainWhenAFrozenInstanceIsLost(t *testing.T) {
	for name, lose := range map[string]func(*driver, *Instance){
		"damaged": func(d *driver, in *Instance) { d.Failed(d.now, in, LostFrozen) },
		"killed":  func(d *driver, in *Instance) { d.Exited(d.now, in, false) },
	} {
		t.Run(name, func(t *testing.T) {
			d := newFreezingDriver(t, 10, 100)
			in := d.frozenOne("a")
			r := d.admit("a")
			lose(d, in)
			d.expect("thaw a", "resume a", "kill a")
			if r.Outcome() != Retry || in.Reason().IsCrash() {
				t.Errorf("got %s, and the instance ended as %s", r.Outcome(), in.Reason())
			}
		})
	}
}

func TestAHandshakeThawsAheadOfItsRequest(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	in := d.frozenOne("a")
	d.Prewarm(d.now, refOf("a"))
	d.expect("thaw a")
	d.Thawed(d.now, in, 0)
	if r := d.admit("a"); r.Waiting() || r.Warmth() != Thawed {
		t.Errorf("the request found it %s, and waits: %t", r.Warmth(), r.Waiting())
	}
}

func TestAStartFreezesItsVictim(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	old := d.warm("old", false)
	d.Prepared(d.now, d.admit("large").Instance(), 10*instanceMemory-frozenMemory)
	d.AnsweredIfDone(d.now, old, true)
	d.expect("prepare large", "ask-if-done old", "freeze old")
	d.Frozen(d.now, old, frozenMemory, imageSize)
	d.expect("launch large")
}

func TestImagesStayWithinTheirBudget(t *testing.T) {
	d := newFreezingDriver(t, 100, 4)
	for i := range 4 {
		d.frozenOne(fmt.Sprint("w", i))
	}
	last := d.warm("last", false)
	d.now += freezeAfter
	d.Sweep(d.now, liveAtHome)
	d.AnsweredIfDone(d.now, last, true)
	d.expect("ask-if-done last", "kill w0", "freeze last")
}

func TestAFrozenInstanceGivesUpItsProcess(t *testing.T) {
	d := newFreezingDriver(t, 100, 100)
	d.frozenOne("old")
	d.config.MaxInstances = 1
	d.admit("new")
	d.expect("kill old", "prepare new")
	decision := d.Admit(d.now, Arrival{Ref: refOf("more"), Offer: admission.Insist}, new(Request))
	if decision.Verdict != admission.Full {
		t.Errorf("with no process left, got %+v", decision)
	}
}

func TestAFillIsFrozenAtOnce(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	in := d.Fill(d.now, FromDailyUse(refOf("a"), 100))
	d.Prepared(d.now, in, instanceMemory)
	d.started(in)
	d.expect("prepare a", "launch a", "freeze a")
	if d.Fill(d.now, FromDailyUse(refOf("a"), 100)) != nil {
		t.Error("it was filled twice")
	}
}

func TestImagesAreCompressedOnceTheOthersWouldFillThePageCache(t *testing.T) {
	d := newFreezingDriver(t, 4, 1000)
	for i, want := range []bool{false, false, false, true} {
		in := d.freezing(fmt.Sprint("w", i))
		if in.Compressed() != want {
			t.Errorf("image %d is compressed: %t", i, in.Compressed())
		}
		d.Frozen(d.now, in, frozenMemory, instanceMemory)
	}
}

func TestAFrozenInstanceIsEndedForMemoryOnlyAsALastResort(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	d.frozenOne("frozen")
	d.warm("busy", false)
	d.admit("busy")
	d.Prepared(d.now, d.admit("large").Instance(), 9*instanceMemory)
	d.expect("prepare large")
	d.now += lastResortAfter
	d.Tick(d.now, nil)
	d.expect("kill frozen", "launch large")
}
