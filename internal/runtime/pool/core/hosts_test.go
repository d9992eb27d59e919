package core

import (
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

func TestAHostIsHandedOverBeforeItsMemoryIsUsed(t *testing.T) {
	d := newDriver(t, 1)
	old := d.warm("old", true)
	d.Prepared(d.now, d.admit("new").Instance(), instanceMemory)
	d.expect("prepare new", "hand-over old")
	d.HandedOver(d.now, old)
	d.expect("kill old", "launch new")
	if old.Reason().IsCrash() {
		t.Errorf("its end counts as the crash %q", old.Reason())
	}
}

func TestAHostKeepsItsMemoryLimitWhileItHandsOver(t *testing.T) {
	d := newDriver(t, 10)
	host := d.warm("a", true)
	d.Retire(d.now, host)
	d.Tick(d.now, []Reading{{Instance: host, Memory: 4 * instanceMemory}})
	d.expect("hand-over a", "kill a")
	if host.Reason() != OverMemory {
		t.Errorf("it ended as %q", host.Reason())
	}
}

func TestAClosingPoolKeepsItsHostsWhileAHandlerRuns(t *testing.T) {
	d := newDriver(t, 10)
	host := d.warm("objects", true)
	d.warm("handlers", false)
	request := d.admit("handlers")
	d.RetireFromNowOn()
	d.tick(host, 0)
	d.expect()
	d.Responded(d.now, request)
	d.tick(host, 0)
	d.expect("hand-over objects")
}

// fill makes a host use nearly all the memory that it may.
func (d *driver) fill(host *Instance) {
	d.Tick(d.now, []Reading{{Instance: host, Memory: 3*instanceMemory - 1}})
}

func TestAFullHostGetsASecondAndEachObjectKeepsToOne(t *testing.T) {
	d := newDriver(t, 10)
	d.fill(d.warm("a", true))
	call := func(object uint64) *Instance {
		r := d.admitAs("a", Arrival{Object: object})
		d.release(r)
		return r.Instance()
	}
	call(1)
	call(1)
	d.expect()
	call(2)
	second := d.expect("prepare a")[0].Instance
	d.Prepared(d.now, second, instanceMemory)
	d.started(second)
	inSecond := 0
	for object := range uint64(100) {
		host := call(object)
		if call(object) != host {
			t.Fatalf("the calls for object %d went to two hosts", object)
		}
		if host == second {
			inSecond++
		}
	}
	if inSecond < 30 || inSecond > 70 {
		t.Errorf("the second host has %d of 100 objects", inSecond)
	}
}

func TestPatientRequestsWaitLongerAndBehindTheOthers(t *testing.T) {
	d := newDriver(t, 1)
	in := d.warm("a", false)
	var waiting []*Request
	for len(waiting) < 200 {
		if r := d.admitAs("a", Arrival{Patient: true}); r.Waiting() {
			waiting = append(waiting, r)
		}
	}
	last := waiting[len(waiting)-1]
	for began := d.now; d.now-began < 3*admission.MaxDelay; {
		d.tick(in, 0)
	}
	d.Pinged(d.now, in)
	page := d.admit("a")
	d.Pinged(d.now, in)
	if page.Waiting() || !last.Waiting() {
		t.Fatalf("the page waits: %t; the last patient request: %t", page.Waiting(), last.Waiting())
	}
	d.now += admission.Patience + time.Second
	d.tick(in, 0)
	if last.Outcome() != QueueTooLong {
		t.Errorf("in the end it got %s", last.Outcome())
	}
}
