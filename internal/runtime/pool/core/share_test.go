package core

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// busy starts an instance or a host that has a request which never ends.
func (d *driver) busy(key string, host bool) *Instance {
	r := new(Request)
	d.Admit(d.now, Arrival{Ref: catalog.Ref{Worker: catalog.WorkerKey(key), Manifest: "v1", Host: host}, Offer: admission.Insist}, r)
	d.Prepared(d.now, r.Instance(), instanceMemory)
	d.started(r.Instance())
	d.takeActions()
	return r.Instance()
}

func (d *driver) manyBusy(prefix string, count int) (all []*Instance) {
	for i := range count {
		all = append(all, d.busy(fmt.Sprint(prefix, i), false))
	}
	return all
}

// contend plays a kernel that shares the cores among the processes that are not paused. It returns the cores that each has had.
func (d *driver) contend(idle func(*Instance, int) bool) map[*Instance]float64 {
	const ticks = 2000
	cores := map[*Instance]float64{}
	paused := map[*Instance]bool{}
	for tick := range ticks {
		d.now += TickEvery
		readings := d.Due(d.now, nil, true)
		for i, reading := range readings {
			readings[i].Runnable = reading.AskIfRunnable && !idle(reading.Instance, tick)
		}
		d.Tick(d.now, readings)
		for _, action := range d.takeActions() {
			switch action.Kind {
			case Pause, Continue:
				paused[action.Instance] = action.Kind == Pause
			case Ping:
				d.Pinged(d.now, action.Instance)
			}
		}
		var running []*Instance
		for in := range d.Instances() {
			if !paused[in] && !idle(in, tick) {
				running = append(running, in)
			}
		}
		for _, in := range running {
			cores[in] += min(float64(d.config.Cores)/float64(len(running)), 1) / ticks
		}
	}
	return cores
}

func neverIdle(*Instance, int) bool { return false }

func expectCores(t *testing.T, cores map[*Instance]float64, prefix string, want float64) {
	t.Helper()
	got := 0.0
	for in, share := range cores {
		if strings.HasPrefix(string(in.Ref().Worker), prefix) {
			got += share
		}
	}
	if math.Abs(got-want) > want/20 {
		t.Errorf("%s had %.3f cores, want %.3f", prefix, got, want)
	}
}

func TestCoresAreSharedByAccount(t *testing.T) {
	d := newDriver(t, 100)
	d.manyBusy("many/w", 24)
	d.manyBusy("few/w", 2)
	cores := d.contend(neverIdle)
	expectCores(t, cores, "few/", 1)
	expectCores(t, cores, "many/", 1)
	expectCores(t, cores, "many/w7", 1.0/24)
}

func TestAnAccountHasEveryCoreThatOthersLeave(t *testing.T) {
	d := newDriver(t, 100)
	d.manyBusy("many/w", 24)
	light := d.busy("light/w", false)
	cores := d.contend(func(in *Instance, tick int) bool { return in == light && tick%50 != 0 })
	expectCores(t, cores, "many/", 2)
	// It was never paused, and had two others beside it.
	expectCores(t, cores, "light/", 2.0/3/50)
}

func TestANamespaceIsSharedByUserWorker(t *testing.T) {
	d := newDriver(t, 100)
	d.busy("platform:users/two", false)
	d.busy("platform:users/two", true)
	d.manyBusy("platform:users/w", 3)
	expectCores(t, d.contend(neverIdle), "platform:users/two", 0.5)

	// Beside another account, the dispatcher is the equal of all its user Workers together.
	d.busy("platform/dispatcher", false)
	d.busy("other/w", false)
	cores := d.contend(neverIdle)
	expectCores(t, cores, "other/", 1)
	expectCores(t, cores, "platform/dispatcher", 0.5)
}

func TestAPauseEndsInTime(t *testing.T) {
	d := newDriver(t, 300)
	instances := d.manyBusy("many/w", 200)
	host := d.busy("many/objects", true)
	d.busy("other/w", false)
	d.contend(func(in *Instance, _ int) bool {
		limit := map[bool]time.Duration{false: maxPause, true: maxHostPause}[in == host]
		if in.turns.paused && d.now-in.turns.lastTurn > limit {
			t.Fatalf("%s has been paused for %v", in.Ref().Worker, d.now-in.turns.lastTurn)
		}
		return false
	})
	for _, in := range instances {
		if in.turns.paused {
			d.Retire(d.now, in)
			d.expect("continue " + in.Ref().Worker.Name())
			return
		}
	}
	t.Error("none is paused")
}
