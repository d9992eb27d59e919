package core

import (
	"testing"
	"time"
)

// parked leaves the Worker that has classes with a running instance, and a frozen host.
func (d *driver) parked() *Instance {
	d.t.Helper()
	d.warm(withClasses, false)
	d.Sweep(d.now, liveAtHome)
	host := d.expect("prepare stateful")[0].Instance
	d.Prepared(d.now, host, instanceMemory)
	d.started(host)
	d.expect("launch stateful", "freeze stateful")
	d.Frozen(d.now, host, frozenMemory, imageSize)
	d.hosts[withClasses] = true
	return host
}

func TestACallOrAnAlarmWakesAParkedHost(t *testing.T) {
	for _, wake := range []func(*driver, *Instance){
		func(d *driver, _ *Instance) { d.admit(withClasses) },
		func(d *driver, host *Instance) { d.Ensure(d.now, host.Ref(), ForAlarm, time.Second) },
		func(d *driver, host *Instance) { d.Prewarm(d.now, host.Ref()) },
	} {
		d := newFreezingDriver(t, 10, 100)
		host := d.parked()
		d.Sweep(d.now, liveAtHome)
		wake(d, host)
		d.expect("thaw stateful")
		d.Thawed(d.now, host, 0)
		if d.freezable(host) {
			t.Error("a host that has joined can be frozen")
		}
	}
}

func TestTheParkedHostOfAWorkerInUseIsQuickToThaw(t *testing.T) {
	if newFreezingDriver(t, 10, 100).parked().Compressed() {
		t.Error("its image is compressed")
	}
}

func TestAHostIsParkedAgainAfterItsSleepButNotSoonAfterAFailure(t *testing.T) {
	d := newFreezingDriver(t, 10, 100)
	host := d.parked()
	d.Prewarm(d.now, host.Ref())
	d.Thawed(d.now, host, 0)
	d.Retire(d.now, host)
	d.HandedOver(d.now, host)
	d.takeActions()
	d.Sweep(d.now, liveAtHome)
	d.Failed(d.now, d.expect("prepare stateful")[0].Instance, NodeFault)
	d.Sweep(d.now+time.Second, liveAtHome)
	d.expect("kill stateful")
	d.config.Freezer.After = time.Hour
	d.Sweep(d.now+reparkAfter, liveAtHome)
	d.expect("prepare stateful")
}

// sixIdleHosts has just enough memory for them.
func sixIdleHosts(t *testing.T) *driver {
	d := newFreezingDriver(t, 8, 100)
	d.config.Freezer.After = 24 * time.Hour
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		d.warm(name, true)
	}
	d.now += time.Hour
	return d
}

func TestAnIdleHostIsAskedToSleepOnlyWhenMemoryIsShort(t *testing.T) {
	d := sixIdleHosts(t)
	d.Sweep(d.now, liveAtHome)
	d.expect()
	d.config.Memory -= instanceMemory
	// One that stays awake for its work is passed over for a while.
	for _, want := range []string{"a", "b"} {
		d.Sweep(d.now, liveAtHome)
		d.expect("suggest-sleep " + want)
	}
}

func TestHostsThatStayAwakeLeaveTurnsForFreezes(t *testing.T) {
	d := sixIdleHosts(t)
	d.config.Memory -= instanceMemory
	for range 600 {
		d.now += time.Second
		d.Sweep(d.now, liveAtHome)
	}
	if asked := len(d.takeActions()); asked != 6*6 {
		t.Errorf("six hosts were asked %d times in ten minutes", asked)
	}
}

func TestACallIsColdWhileItsObjectMustBeOpened(t *testing.T) {
	d := newDriver(t, 10)
	d.warm("a", true)
	for _, call := range []struct {
		after  time.Duration
		object uint64
		want   Warmth
	}{{0, 1, Cold}, {0, 1, Warm}, {0, 2, Cold}, {time.Minute, 1, Warm}, {time.Minute, 1, Warm}, {3 * time.Minute, 1, Cold}} {
		d.now += call.after
		r := d.admitAs("a", Arrival{Object: call.object})
		if r.Warmth() != call.want {
			t.Errorf("%+v was %s", call, r.Warmth())
		}
		d.Answered(r)
		d.release(r)
	}
}
