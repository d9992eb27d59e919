package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

const (
	instanceMemory = 10 << 20
	cpuLimit       = 100 * time.Millisecond
)

// driver plays the pool's part by hand. Its clock moves only when a test says so.
type driver struct {
	*Core
	t   *testing.T
	now time.Duration
	// hosts has the Workers whose requests are for their hosts.
	hosts map[string]bool
}

// newDriver has room for so many instances.
func newDriver(t *testing.T, room int64) *driver {
	config := Config{
		Policy:        policy.Adaptive,
		Memory:        room * instanceMemory,
		Cores:         2,
		MemoryPercent: func(string) int { return 0 },
	}
	return &driver{Core: New(config), t: t, now: time.Hour, hosts: map[string]bool{}}
}

// storage names the account's storage Worker.
const storage = "/storage"

func refOf(name string) catalog.Ref {
	if name == storage {
		return catalog.Ref{Worker: catalog.StorageOf("account"), Manifest: "v1"}
	}
	return catalog.Ref{Worker: catalog.KeyOf("account", name), Manifest: "v1"}
}

func (d *driver) takeActions() (actions []Action) {
	for {
		action, ok := d.NextAction()
		if !ok {
			return actions
		}
		actions = append(actions, action)
	}
}

// expect checks the actions since it was last called. Each is written as its kind and its Worker.
func (d *driver) expect(want ...string) []Action {
	d.t.Helper()
	actions := d.takeActions()
	var got []string
	for _, action := range actions {
		got = append(got, fmt.Sprint(action.Kind, " ", action.Instance.Ref().Worker.Name()))
	}
	if !slices.Equal(got, want) {
		d.t.Fatalf("got the actions %q, want %q", got, want)
	}
	return actions
}

func (d *driver) admit(name string) *Request {
	d.t.Helper()
	return d.admitAs(name, Arrival{})
}

func (d *driver) admitAs(name string, arrival Arrival) *Request {
	d.t.Helper()
	arrival.Ref = refOf(name)
	arrival.Ref.Host = d.hosts[name]
	arrival.Offer = admission.Insist
	arrival.Count = 1
	r := new(Request)
	decision := d.Admit(d.now, arrival, r)
	if !decision.Accepted() {
		d.t.Fatalf("%s was refused: %+v", name, decision)
	}
	return r
}

func (d *driver) release(r *Request) { d.Release(d.now, r, Tally{Served: true}) }

func (d *driver) started(in *Instance) {
	startup := Startup{Cost: time.Millisecond, Memory: instanceMemory, CPULimit: cpuLimit, MemoryLimit: 3 * instanceMemory}
	startup.Parked = in.StaysParked()
	d.Started(d.now, in, startup)
}

// warm starts a Worker for one request, and leaves it idle.
func (d *driver) warm(name string, host bool) *Instance {
	d.t.Helper()
	d.hosts[name] = host
	r := d.admit(name)
	in := r.Instance()
	d.Prepared(d.now, in, instanceMemory)
	d.started(in)
	d.expect("prepare "+name, "launch "+name, "resume "+name)
	d.release(r)
	d.tick(in, 0)
	return in
}

// tick moves the clock by one tick, in which the instance has used so much CPU.
func (d *driver) tick(in *Instance, used time.Duration) {
	d.now += TickEvery
	d.Tick(d.now, []Reading{{Instance: in, CPU: in.meter.cpu + used, Memory: in.memory}})
}

func TestRequestsShareAStart(t *testing.T) {
	d := newDriver(t, 1)
	first := d.admit("a")
	second := d.admit("a")
	d.expect("prepare a")
	d.Prepared(d.now, first.Instance(), instanceMemory)
	d.expect("launch a")
	d.now += 30 * time.Millisecond
	d.started(first.Instance())
	d.expect("resume a", "resume a")
	for _, r := range []*Request{first, second} {
		if r.Outcome() != Proceed || r.Warmth() != Cold || r.StartWait() != 30*time.Millisecond {
			t.Errorf("got %s, %s after %v", r.Outcome(), r.Warmth(), r.StartWait())
		}
	}
	third := d.admit("a")
	if third.Waiting() || third.Warmth() != Warm {
		t.Errorf("a later request found the instance %s", third.Warmth())
	}
}

func TestEvictionWaitsForBackgroundWork(t *testing.T) {
	d := newDriver(t, 1)
	old := d.warm("old", false)
	d.Prepared(d.now, d.admit("new").Instance(), instanceMemory)
	d.expect("prepare new", "ask-if-done old")
	d.AnsweredIfDone(d.now, old, false)
	d.expect()
	d.now += askAgainAfter
	d.Tick(d.now, nil)
	d.expect("ask-if-done old")
	d.AnsweredIfDone(d.now, old, true)
	d.expect("kill old", "launch new")
}

func TestARequestSavesAnInstanceThatIsBeingEvicted(t *testing.T) {
	d := newDriver(t, 1)
	old := d.warm("old", false)
	waiting := d.admit("new")
	d.Prepared(d.now, waiting.Instance(), instanceMemory)
	d.expect("prepare new", "ask-if-done old")
	d.admit("old")
	d.AnsweredIfDone(d.now, old, true)
	d.expect()

	d.now += roomTimeout + 1
	d.Tick(d.now, nil)
	d.expect("resume new", "kill new")
	if waiting.Outcome() != NoInstance || waiting.Instance().Reason() != NoRoom || old.State() != Serving {
		t.Errorf("got %s for %s, and the old instance is %s", waiting.Outcome(), waiting.Instance().Reason(), old.State())
	}
}

func TestARetiredInstanceFinishesItsRequests(t *testing.T) {
	d := newDriver(t, 2)
	old := d.warm("a", false)
	r := d.admit("a")
	d.Retire(d.now, old)
	d.expect()
	if d.admit("a").Instance() == old {
		t.Error("it took a new request")
	}
	d.release(r)
	d.expect("prepare a", "ask-if-done a")
}

// crashUnder starts a request's instance, and has it exit before it answers.
func (d *driver) crashUnder(r *Request, outOfMemory bool) {
	d.Prepared(d.now, r.Instance(), SmallestInstance)
	d.started(r.Instance())
	d.Exited(d.now, r.Instance(), outOfMemory)
	d.Release(d.now, r, Tally{Served: true, Failed: true})
	d.takeActions()
}

func TestAVersionThatHasServedNeverWaitsForPassingALimit(t *testing.T) {
	d := newDriver(t, 1)
	d.Exited(d.now, d.warm("a", false), false)
	for range 10 {
		d.crashUnder(d.admit("a"), true)
	}
}

func TestStorageNeverWaitsForPassingALimit(t *testing.T) {
	d := newDriver(t, 1)
	for range 10 {
		d.crashUnder(d.admit(storage), true)
	}
}

func TestAnInstanceThatKeepsItsBuffersIsReplacedAndNotKilled(t *testing.T) {
	d := newDriver(t, 1)
	in := d.warm("a", false)
	download := d.admit("a")
	d.Responded(d.now, download)
	measure := func(after time.Duration) {
		d.now += after
		d.Tick(d.now, []Reading{{Instance: in, CPU: in.meter.cpu, Memory: in.meter.memoryLimit + largeBuffer}})
	}
	measure(TickEvery)
	d.release(download)
	measure(giveBackWithin)
	if in.State() != Serving {
		t.Fatalf("it is %v, for %q", in.State(), in.Reason())
	}
	measure(TickEvery)
	if in.State() == Serving || in.Reason() == OverMemory {
		t.Fatalf("it is %v, for %q", in.State(), in.Reason())
	}
}

func TestAnAllowanceFallsLateAndLeavesRoomToGrow(t *testing.T) {
	d := newDriver(t, 100)
	in := d.warm("a", false)
	var downloads []*Request
	for range FullSpeedCalls {
		r := d.admit("a")
		d.Responded(d.now, r)
		downloads = append(downloads, r)
	}
	measure := func(overLimit int64) {
		d.Tick(d.now, []Reading{{Instance: in, CPU: in.meter.cpu, Memory: in.meter.memoryLimit + overLimit}})
	}
	measure(0)
	for _, r := range downloads[1:] {
		d.release(r)
	}
	measure(0)
	measure(FullSpeedCalls * largeBuffer)
	if in.State() != Serving {
		t.Fatalf("the allowance fell at once: it is %v, for %q", in.State(), in.Reason())
	}
	d.now += giveBackWithin + TickEvery
	measure(largeBuffer)
	measure(largeBuffer + roomToGrow)
	if in.State() != Serving {
		t.Fatalf("the allowance left no room: it is %v, for %q", in.State(), in.Reason())
	}
	measure(largeBuffer + roomToGrow + 1)
	if in.Reason() != OverMemory {
		t.Errorf("past that room it is %v", in.State())
	}
}

func TestARequestKnowsWhetherItWasAloneInItsInstance(t *testing.T) {
	for _, count := range []int{1, 2} {
		d := newDriver(t, 1)
		in := d.warm("a", false)
		var last *Request
		for range count {
			last = d.admit("a")
		}
		d.tick(in, TickEvery)
		d.tick(in, time.Hour)
		if in.Reason() != OverCPU || last.WasAlone() != (count == 1) {
			t.Errorf("with %d: ended for %q, and alone is %t", count, in.Reason(), last.WasAlone())
		}
	}
}

func TestAVersionThatKeepsCrashingWaits(t *testing.T) {
	d := newDriver(t, 1)
	for range 3 {
		d.crashUnder(d.admit("a"), false)
	}
	decision := d.Admit(d.now, Arrival{Ref: refOf("a"), Offer: admission.Insist}, new(Request))
	if decision.Backoff == 0 {
		t.Fatal("it may start again at once")
	}
	fixed := catalog.Ref{Worker: refOf("a").Worker, Manifest: "v2"}
	if !d.Admit(d.now, Arrival{Ref: fixed, Offer: admission.Insist}, new(Request)).Accepted() {
		t.Error("a new version waits too")
	}
	d.now += decision.Backoff
	d.admit("a")
}

func TestAQueueThatStandsIsRefusedFromItsEnd(t *testing.T) {
	d := newDriver(t, 1)
	in := d.warm("a", false)
	var requests []*Request
	for range 200 {
		requests = append(requests, d.admit("a"))
	}
	d.expect("ping a")
	for range 3 * time.Second / TickEvery {
		d.tick(in, 0)
	}
	last := requests[len(requests)-1]
	if requests[0].Outcome() != Proceed || last.Outcome() != QueueTooLong {
		t.Errorf("the first got %s, and the last %s", requests[0].Outcome(), last.Outcome())
	}
	if d.Totals().Saturated != 1 {
		t.Error("the instance does not count as saturated")
	}
}

// A host runs objects for other nodes without ever being lent to a request.
func TestPrewarmsDisplaceNoHost(t *testing.T) {
	d := newDriver(t, 100)
	var ended []string
	for i := range admission.MaxUnclaimed + 2 {
		d.now += time.Second
		ref := refOf(fmt.Sprint("w", i))
		ref.Host = i == 0
		d.Prewarm(d.now, ref)
		for _, action := range d.takeActions() {
			switch action.Kind {
			case Prepare:
				d.Prepared(d.now, action.Instance, instanceMemory)
				d.started(action.Instance)
			case Kill:
				ended = append(ended, action.Instance.Ref().Worker.Name())
			}
		}
	}
	if strings.Join(ended, " ") != "w1" {
		t.Errorf("ended %q, want only the oldest instance", ended)
	}
}

// standing is a Cluster in which every version stands alike.
// withClasses names a Worker that has any. So do the first two of the property test.
const withClasses = "stateful"

type standing struct {
	all  Standing
	home bool
}

func (s standing) HasClasses(ref catalog.Ref) bool {
	return slices.Contains([]string{withClasses, "0", "1"}, ref.Worker.Name())
}
func (s standing) Standing(catalog.Ref) Standing { return s.all }
func (s standing) IsHome(catalog.WorkerKey) bool { return s.home }

func TestSweep(t *testing.T) {
	for _, c := range []struct {
		name    string
		cluster standing
		host    bool
		idle    time.Duration
		want    []string
	}{
		{"idle at home", standing{Live, true}, false, time.Hour, nil},
		{"idle away from home", standing{Live, false}, false, time.Hour, []string{"kill a"}},
		{"a host away from home", standing{Live, false}, true, time.Hour, nil},
		{"just replaced", standing{NotLive, true}, false, 0, nil},
		{"replaced", standing{NotLive, true}, false, time.Second, []string{"ask-if-done a"}},
		{"a host that was just replaced", standing{NotLive, true}, true, 0, []string{"hand-over a"}},
		{"deleted", standing{WorkerDeleted, true}, false, 0, []string{"ask-if-done a"}},
		{"suspended", standing{WorkerSuspended, true}, false, 0, []string{"kill a"}},
		{"a suspended host", standing{WorkerSuspended, true}, true, 0, []string{"hand-over a"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newDriver(t, 1)
			d.warm("a", c.host)
			d.Sweep(d.now+c.idle, c.cluster)
			d.expect(c.want...)
		})
	}
}

func TestSocketsOpenAFewAtATimeAndHoldUpNoOtherRequest(t *testing.T) {
	d := newDriver(t, 1)
	in := d.warm("a", false)
	sockets := make([]Request, maxOpening+1)
	for i := range sockets {
		d.Admit(d.now, Arrival{Ref: refOf("a"), Offer: admission.Insist, Count: 1, Patient: true}, &sockets[i])
		if in.window.pinging {
			d.Pinged(d.now, in)
		}
	}
	if sockets[maxOpening-1].Waiting() || !sockets[maxOpening].Waiting() || d.admit("a").Waiting() {
		t.Fatal("the last socket, and nothing else, should wait")
	}
	d.Responded(d.now, &sockets[0])
	if sockets[maxOpening].Waiting() {
		t.Error("it still waits")
	}
}
