package core

import (
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

func (d *driver) offerSuspect(name string) (*Request, Decision) {
	r := new(Request)
	return r, d.Admit(d.now, Arrival{Ref: refOf(name), Offer: admission.Insist, Count: 1, Quarantine: true}, r)
}

// firstSuspect starts a Worker's quarantine, and returns the request that runs in it.
func (d *driver) firstSuspect(name string) *Request {
	d.t.Helper()
	r, _ := d.offerSuspect(name)
	d.Prepared(d.now, r.Instance(), instanceMemory)
	d.started(r.Instance())
	d.expect("prepare "+name, "launch "+name, "resume "+name)
	return r
}

func TestAQuarantineTakesOnlySuspectsAndEndsAfterThem(t *testing.T) {
	d := newDriver(t, 2)
	suspect := d.firstSuspect("a")
	quarantine := suspect.Instance()
	if d.Has(refOf("a")) || len(d.Residents(d.now, nil)) > 0 {
		t.Error("the quarantine counts as an instance for ordinary requests")
	}
	ordinary := d.warm("a", false)

	d.now += time.Second
	d.Sweep(d.now, liveAtHome)
	d.expect()
	d.release(suspect)
	next, _ := d.offerSuspect("a")
	if next.Instance() != quarantine {
		t.Fatal("the next suspect went elsewhere")
	}
	d.release(next)

	d.now += 2 * keepQuarantine
	d.Sweep(d.now, liveAtHome)
	d.expect("ask-if-done a")
	d.AnsweredIfDone(d.now, quarantine, true)
	if quarantine.State() != Ended || ordinary.State() != Serving {
		t.Errorf("the quarantine is %s, and the other instance %s", quarantine.State(), ordinary.State())
	}
}

func TestAQuarantineIsEndedAndNotFrozenForItsMemory(t *testing.T) {
	d := newFreezingDriver(t, 2, 40)
	suspect := d.firstSuspect("a")
	d.release(suspect)
	d.Prepared(d.now, d.admit("b").Instance(), 2*instanceMemory)
	d.AnsweredIfDone(d.now, suspect.Instance(), true)
	d.expect("prepare b", "ask-if-done a", "kill a", "launch b")
}

func TestAQuarantineNeverTakesAWorkersOnlyRoom(t *testing.T) {
	d := newDriver(t, 1)
	d.warm("a", false)
	if _, decision := d.offerSuspect("a"); decision.Verdict != admission.Full {
		t.Errorf("got %+v", decision)
	}
	d.expect()
}

func TestAQuarantineDoesNotWaitForMemory(t *testing.T) {
	d := newDriver(t, 2)
	for _, busy := range []string{"a", "b"} {
		d.warm(busy, false)
		d.admit(busy)
	}
	suspect, _ := d.offerSuspect("a")
	d.Prepared(d.now, suspect.Instance(), instanceMemory)
	if suspect.Outcome() != NoInstance || suspect.Instance().Reason() != NoRoom {
		t.Errorf("its wait is %s, and its instance %s", suspect.Outcome(), suspect.Instance().State())
	}
}

func TestAQuarantineRunsOneRequestAtATime(t *testing.T) {
	d := newDriver(t, 2)
	first := d.firstSuspect("a")
	second, _ := d.offerSuspect("a")
	third, _ := d.offerSuspect("a")
	d.Responded(d.now, first)
	if !second.Waiting() {
		t.Fatal("the second could cut off the body of the first")
	}
	d.release(first)
	if second.Waiting() || !third.Waiting() {
		t.Fatal("the second does not have the quarantine to itself")
	}
	d.now += turnLimit
	d.tick(second.Instance(), 0)
	if third.Waiting() {
		t.Error("a long response holds up the next for ever")
	}
}
