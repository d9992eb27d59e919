package tickets

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

// world is a ledger and its gates, any of which can be cut off.
type world struct {
	Settings
	now    Time
	ledger *Ledger
	stored Record
	gates  []*Gate
	cut    map[int]bool
	// storeless has the gates that, while they are cut off, cannot leave signs either.
	storeless map[int]bool
	// gateless names the live nodes that have no gate.
	gateless []string
	// contact is when each gate last reported or left a sign, and signs when it last did the latter.
	contact, signs map[int]Time
	rand           *rand.Rand
}

func newWorld(s Settings, seed uint64, datacenters ...string) *world {
	w := &world{Settings: s, now: time.Hour, cut: map[int]bool{}, rand: rand.New(rand.NewPCG(seed, 0))}
	w.storeless = map[int]bool{}
	w.contact = map[int]Time{}
	w.signs = map[int]Time{}
	w.ledger = NewLedger(1, Record{}, s, w.now)
	localCounters := map[string]int{}
	for i, datacenter := range datacenters {
		if _, ok := localCounters[datacenter]; !ok {
			localCounters[datacenter] = i
		}
		localCounter := localCounters[datacenter]
		w.gates = append(w.gates, NewGate(Holder{Name: fmt.Sprint(i), Datacenter: datacenter}, Links{
			Now: func() Time { return w.now }, Rand: w.rand, IsLocalCounter: func() bool { return i == localCounter },
			IsIsolated:      func() bool { return w.cut[i] && w.now-w.contact[i] >= FenceAfter },
			AskLocalCounter: func(a Ask) (Reply, bool) { return w.gates[localCounter].Serve(a, w.Settings), true },
			AskLedger:       func(a Ask) (Reply, bool) { return w.call(i, func() Reply { return w.ledger.Ask(a, w.now) }) },
		}))
	}
	return w
}

func (w *world) call(from int, do func() Reply) (Reply, bool) {
	if w.cut[from] {
		return Reply{}, false
	}
	reply := do()
	if len(reply.Tickets) > 0 {
		w.stored = w.ledger.Record()
	}
	return reply, true
}

func (w *world) report() {
	for _, holder := range w.ledger.Silent(w.now) {
		i, _ := strconv.Atoi(holder.Name)
		w.ledger.Judge(holder, Sighting{Live: !w.cut[i], Sign: w.signs[i]}, w.now)
	}
	for i, g := range w.gates {
		if !w.cut[i] || !w.storeless[i] {
			w.contact[i] = w.now
		}
		if w.cut[i] && !w.storeless[i] {
			w.signs[i] = w.now
		}
		g.Report(false, func(r Report) (Reply, bool) { return w.call(i, func() Reply { return w.ledger.Report(r, w.now) }) })
	}
}

func (w *world) pass(d Time) {
	for range d / time.Second {
		w.now += time.Second
		var live []string
		for i := range w.gates {
			if !w.cut[i] {
				live = append(live, strconv.Itoa(i))
			}
		}
		w.ledger.NoteLive(append(live, w.gateless...))
		w.ledger.Tick(w.Settings, w.now)
		w.stored = w.ledger.Record()
		w.report()
	}
}

func (w *world) arrive(gate, count int) (admitted []Visitor) {
	for range count {
		if v, in := w.gates[gate].Visit(Visitor{}, w.Settings); in {
			admitted = append(admitted, v)
		}
	}
	return admitted
}

// planned returns a world whose gates have just heard a plan.
func planned(policy Policy, p Plan, datacenters ...string) *world {
	w := newWorld(Settings{Policy: policy, Total: p.Limit, PerMinute: p.Limit, Session: time.Minute}, 1, datacenters...)
	p.Round = w.now
	w.ledger.state.Plan = p.Divide()
	w.ledger.anywhere = w.ledger.state.Plan.Anywhere
	w.report()
	return w
}

func want(t *testing.T, what string, got, want int) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %d, want %d", what, got, want)
	}
}

// The figures are from Cloudflare's post "How Waiting Room makes queueing
// decisions on Cloudflare's highly distributed network".
func TestCloudflaresExamples(t *testing.T) {
	plan := func() Plan {
		return Plan{Limit: 200, Active: 50, Free: 150, Shares: map[string]Share{"sjc": {Nodes: 3, History: 20}, "lhr": {Nodes: 7, History: 30}}}
	}
	divided := plan().Divide()
	want(t, "San Jose", divided.Shares["sjc"].Reserved, 15)
	want(t, "Anywhere", divided.Anywhere, 113)
	want(t, "even", len(planned(Even, plan(), "sjc").arrive(0, 200)), 16)
	want(t, "curve", len(planned(Curve, plan(), "del").arrive(0, 200)), 45)
	want(t, "counters", len(planned(Counters, plan(), "sjc", "sjc").arrive(1, 200)), 128)
	for _, c := range []struct {
		policy              Policy
		first, second, want int
	}{{Even, 7, 1, 6}, {Counters, 7, 1, 8}, {Counters, 8, 7, 10}} {
		w := planned(c.policy, Plan{Limit: 10, Free: 10, Shares: map[string]Share{"sjc": {Nodes: 2, History: 10}}}, "sjc", "sjc")
		want(t, fmt.Sprint(c), len(w.arrive(0, c.first))+len(w.arrive(1, c.second)), c.want)
	}
}

var small = Settings{Policy: Leases, Method: FIFO, Total: 50, PerMinute: 1000, Session: time.Minute}

func TestUnusedTicketsComeBack(t *testing.T) {
	w := newWorld(small, 1, "a", "b", "c")
	w.pass(3 * time.Second)
	if len(w.gates[0].stock) == 0 {
		t.Fatal("an idle gate holds nothing")
	}
	admitted := 0
	waiting := make([]Visitor, 60)
	for range 2 {
		for i, v := range waiting {
			var in bool
			waiting[i], in = w.gates[2].Visit(v, small)
			if in && v.Until == 0 {
				admitted++
			}
		}
		w.pass(Refresh)
	}
	want(t, "admitted", admitted, 50)
}

func TestAnEarlyTurnChangesNothing(t *testing.T) {
	w := newWorld(small, 1, "a")
	w.Closed = true
	v, _ := w.gates[0].Visit(Visitor{}, w.Settings)
	w.Closed = false
	w.pass(10 * time.Second)
	if again, in := w.gates[0].Visit(v, w.Settings); in || again != v {
		t.Fatalf("%v became %v", v, again)
	}
	w.pass(10 * time.Second)
	if _, in := w.gates[0].Visit(v, w.Settings); !in {
		t.Fatal("the visitor was not let in on their turn")
	}
}

func TestThoseWhoLeaveDoNotHoldUpTheQueue(t *testing.T) {
	w := newWorld(small, 1, "a")
	w.Closed = true
	w.arrive(0, 1000)
	w.Closed = false
	w.pass(30 * time.Second)
	want(t, "admitted", len(w.arrive(0, 10)), 10)
}

func TestSessionsEndAndAreRevoked(t *testing.T) {
	w := newWorld(small, 1, "a", "b")
	admitted := w.arrive(0, 2)
	w.gates[0].Revoke(admitted[0])
	w.pass(3 * time.Second)
	want(t, "active", w.ledger.State().Active, 1)
	w.Closed = true
	if _, in := w.gates[1].Visit(admitted[0], w.Settings); in {
		t.Error("a revoked cookie works at another node")
	}
	for _, noRenewal := range []bool{false, true} {
		w.NoRenewal = noRenewal
		in := false
		for range 3 {
			w.pass(40 * time.Second)
			admitted[1], in = w.gates[1].Visit(admitted[1], w.Settings)
		}
		if in == noRenewal {
			t.Errorf("renewal disabled: %v, still in: %v", noRenewal, in)
		}
	}
	want(t, "active", w.ledger.State().Active, 0)
}

func TestASilentGatesSlotsComeBackOnlyIfItCannotRenewThem(t *testing.T) {
	for _, isolated := range []bool{false, true} {
		w := newWorld(small, 1, "a", "b")
		w.pass(3 * time.Second)
		var inside []Visitor
		for range 15 {
			inside = append(inside, w.arrive(1, 10)...)
			w.pass(time.Second)
		}
		w.cut[1] = true
		w.storeless[1] = isolated
		w.ledger = NewLedger(2, w.stored, small, w.now)
		for range 90 {
			w.pass(time.Second)
			inside = slices.DeleteFunc(inside, func(v Visitor) bool { return v.Until <= w.now })
			for i, v := range inside {
				inside[i], _ = w.gates[1].Visit(v, small)
			}
			if w.ledger.State().Active < len(inside) {
				t.Fatalf("%d are inside, and %d counted", len(inside), w.ledger.State().Active)
			}
		}
		if active := w.ledger.State().Active; isolated && active > 0 || !isolated && len(inside) < 40 {
			t.Errorf("isolated: %t; %d are inside, and %d counted", isolated, len(inside), active)
		}
	}
}

func TestSlotsThatWereRenewedThroughALongOutageStayTaken(t *testing.T) {
	w := newWorld(small, 1, "a", "b")
	w.pass(3 * time.Second)
	inside := 0
	for range 15 {
		inside += len(w.arrive(1, 10))
		w.pass(time.Second)
	}
	w.now += 2 * presumedDead
	if active := NewLedger(2, w.stored, small, w.now).State().Active; active < inside {
		t.Errorf("%d may be inside, and %d are counted", inside, active)
	}
}

func TestASlotComesFreeSoonerWhileEveryNodeReports(t *testing.T) {
	rest := func(gateless ...string) Time {
		w := newWorld(small, 1, "a", "b")
		w.gateless = gateless
		w.pass(3 * time.Second)
		visitor := w.arrive(1, 1)[0]
		w.pass(3 * time.Second)
		for w.ledger.State().Active > 0 {
			w.pass(time.Second)
		}
		return w.now - visitor.Until
	}
	all := rest()
	some := rest("other")
	if all <= 0 || all > 2*ReportEvery || some <= margin {
		t.Errorf("it came free after %v, and after %v beside a node that could have renewed it", all, some)
	}
}

func TestFaultsNeverOverfill(t *testing.T) {
	for seed := range uint64(40) {
		s := small
		s.PerMinute = 40
		w := newWorld(s, seed, "a", "a", "b", "b", "c", "c")
		visitors := make([]Visitor, 200)
		entered := []Time{}
		for range 900 {
			gate := w.rand.IntN(6)
			switch w.rand.IntN(40) {
			case 0:
				w.cut[gate] = true
			case 1:
				// With odd seeds, cuts outlast sessions.
				if seed%2 == 0 || w.rand.IntN(6) == 0 {
					clear(w.cut)
				}
			case 2:
				w.ledger = NewLedger(w.rand.Uint64(), w.stored, s, w.now)
			case 3, 4:
				w.storeless[gate] = !w.storeless[gate]
			}
			active := 0
			recent := 0
			for i, v := range visitors {
				if v.Until != 0 && w.rand.IntN(45) == 0 || v.Until == 0 && v.HasTurn(w.now) {
					visitors[i], _ = w.gates[i%6].Visit(v, s)
					if visitors[i].Since == w.now {
						entered = append(entered, w.now)
					}
				}
				if visitors[i].Until > w.now {
					active++
				}
			}
			for _, at := range entered {
				if at > w.now-time.Minute {
					recent++
				}
			}
			if active > s.Total || recent > s.PerMinute {
				t.Fatalf("seed %d: %d active and %d in a minute", seed, active, recent)
			}
			w.pass(time.Second)
		}
		// A gate that stays cut off through takeovers keeps its share of the rate.
		if len(entered) < 100 && seed%2 == 0 || len(entered) < s.PerMinute {
			t.Errorf("seed %d: only %d got in", seed, len(entered))
		}
	}
}

func TestTheWaitFollowsThePace(t *testing.T) {
	state := State{Line: Line{{1, 300}, {2, 200}}}
	if _, known := state.Wait(small, 2, 0.5); known {
		t.Error("a queue that has not moved has an estimate")
	}
	state.Pace = 100
	wait, _ := state.Wait(small, 2, 0.5)
	want(t, "minutes", int(wait.Minutes()), 4)
}
