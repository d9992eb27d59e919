package protocol

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const (
	tick = 5 * time.Millisecond
	// Hosts join and retire, and calls begin, only for so long. The world then has time to come to rest.
	busyFor = 20 * time.Second
	objects = 6
)

// world is a group whose hosts come and go, with a model of workerd and of the messages between nodes.
type world struct {
	t      *testing.T
	timing Timing
	random *rand.Rand
	now    time.Duration
	// lose is the share of messages that never arrive. With hangs, some processes never finish their stop.
	lose  float64
	hangs bool
	// silent makes hosts leave without telling anyone. deaf makes them join without asking who is leaving.
	silent, deaf bool

	hosts  []*simulated
	owners [objects]*simulated
	// waits are asked at each tick, until they report that they are over.
	waits []func() bool
	// begun, answered and failed count calls.
	begun, answered, failed int
	longestHold             time.Duration
}

type simulated struct {
	*Host
	name  string
	known []*simulated
}

func (w *world) until(isOver func() bool) { w.waits = append(w.waits, isOver) }

func (w *world) within(limit time.Duration, event func()) {
	at := w.now + time.Duration(w.random.Int64N(int64(limit)))
	w.until(func() bool {
		if w.now >= at {
			event()
		}
		return w.now >= at
	})
}

// send delivers a message in time for its answer to be back within Timing.Message, or loses it.
func (w *world) send(deliver func()) {
	if w.random.Float64() >= w.lose {
		w.within(w.timing.Message/4, deliver)
	}
}

func (h *simulated) meet(other *simulated) {
	if !slices.Contains(h.known, other) {
		h.known = append(h.known, other)
	}
}

// hearOf is how a roster acts on news that may be out of date: a member that has left stays so.
func (w *world) hearOf(h, leaving *simulated, ended map[*simulated]bool) {
	if !ended[leaving] {
		h.Moving(w.now, leaving.name)
	}
}

func (w *world) join(ended map[*simulated]map[*simulated]bool) {
	h := &simulated{Host: NewHost(w.timing), name: fmt.Sprint("host ", len(w.hosts))}
	ended[h] = map[*simulated]bool{}
	owed := 0
	for _, other := range w.hosts {
		if other.Phase() == Left {
			continue
		}
		h.meet(other)
		owed++
		w.send(func() {
			other.meet(h)
			phase := other.Phase()
			w.send(func() {
				owed--
				if phase > Serving && phase < Left && !w.deaf {
					w.hearOf(h, other, ended[h])
				}
			})
		})
	}
	w.hosts = append(w.hosts, h)
	limit := w.now + w.timing.Message
	w.until(func() bool {
		met := owed == 0 || w.now >= limit
		if met {
			h.Joined(w.now)
		}
		return met
	})
}

func (w *world) retire(h *simulated, ended map[*simulated]map[*simulated]bool) {
	h.Retire(w.now)
	retired := w.now
	owed := 0
	for _, other := range h.known {
		if w.silent || other.Phase() == Left {
			continue
		}
		owed++
		w.send(func() {
			other.meet(h)
			w.hearOf(other, h, ended[other])
			began := w.now
			w.until(func() bool {
				drained, _ := other.Drained(w.now, began)
				if drained {
					w.send(func() { owed-- })
				}
				return drained
			})
		})
	}
	w.until(func() bool {
		if owed == 0 {
			h.Acknowledged()
		}
		step, _ := h.Next(w.now)
		if step == Stop && (!w.hangs || w.random.IntN(2) == 0) {
			w.within(w.timing.Stop/8, func() { h.Released(w.now) })
		}
		if step != Done {
			return false
		}
		if took := w.now - retired; took > w.timing.Acknowledgement()+w.timing.Stop+3*tick {
			w.t.Fatalf("a move took %v", took)
		}
		for _, other := range h.known {
			w.send(func() {
				ended[other][h] = true
				other.Settled(h.name)
			})
		}
		return true
	})
}

func (w *world) serving() (hosts []*simulated) {
	for _, h := range w.hosts {
		if h.Phase() == Serving {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// call offers a call to any host that serves, until one takes it.
func (w *world) call() {
	w.begun++
	began := w.now
	var at *simulated
	w.until(func() bool {
		if hosts := w.serving(); at == nil && len(hosts) > 0 {
			at = hosts[w.random.IntN(len(hosts))]
		}
		if at == nil {
			return false
		}
		admission, _ := at.Admit(w.now, false)
		switch admission {
		case Refused:
			at = nil
		case Taken:
			w.longestHold = max(w.longestHold, w.now-began)
			w.run(at, w.random.IntN(objects))
		}
		return admission == Taken
	})
}

// run looks up where the object is, and passes the call on. As in workerd, that fails at a host which has begun to stop.
func (w *world) run(at *simulated, object int) {
	const step = 100 * time.Millisecond
	w.within(step, func() {
		if owner := w.owners[object]; owner == nil || owner.Phase() == Left {
			w.owners[object] = at
		}
		owner := w.owners[object]
		w.within(step, func() {
			if owner.Phase() >= Stopping {
				w.failed++
			}
			w.within(step, func() {
				at.Answered()
				w.answered++
			})
		})
	})
}

func (w *world) simulate(t *testing.T, seed uint64) *world {
	w.t = t
	w.timing = DefaultTiming(time.Minute)
	w.random = rand.New(rand.NewPCG(seed, 0))
	// ended has, for each host, the members whose end it has heard of.
	ended := map[*simulated]map[*simulated]bool{}
	for ; w.now < busyFor || len(w.waits) > 0; w.now += tick {
		if w.now > 10*busyFor {
			t.Fatalf("seed %d: %d of %d calls were answered", seed, w.answered, w.begun)
		}
		serving := w.serving()
		isStarting := slices.ContainsFunc(w.hosts, func(h *simulated) bool { return h.Phase() == Starting })
		switch draw := w.random.IntN(1000); {
		case len(serving) == 0 && !isStarting, w.now < busyFor && draw < 4 && len(serving) < 4:
			w.join(ended)
		case w.now >= busyFor:
		case draw < 7 && len(serving) > 0:
			w.retire(serving[w.random.IntN(len(serving))], ended)
		case draw < 100:
			w.call()
		}
		due := w.waits
		w.waits = nil
		w.waits = append(slices.DeleteFunc(due, func(isOver func() bool) bool { return isOver() }), w.waits...)
	}
	return w
}

func TestNoMoveFailsACall(t *testing.T) {
	for seed := range uint64(60) {
		w := new(world).simulate(t, seed)
		if w.failed > 0 || w.answered < 200 || len(w.hosts) < 3 {
			t.Fatalf("seed %d: %d calls failed and %d were answered, in %d hosts", seed, w.failed, w.answered, len(w.hosts))
		}
	}
}

func TestEachOfAMovesMessagesIsNeeded(t *testing.T) {
	for name, flawed := range map[string]world{"leaving": {silent: true}, "joining": {deaf: true}} {
		failed := 0
		for seed := range uint64(20) {
			failed += new(flawed).simulate(t, seed).failed
		}
		if failed == 0 {
			t.Errorf("no call fails without the news on %s", name)
		}
	}
}

func TestEveryMoveAndEveryHoldEndsWhateverIsLost(t *testing.T) {
	var longest time.Duration
	for seed := range uint64(20) {
		w := (&world{lose: 0.3, hangs: true}).simulate(t, seed)
		longest = max(longest, w.longestHold)
		if w.answered != w.begun {
			t.Fatalf("seed %d: %d of %d calls were answered", seed, w.answered, w.begun)
		}
	}
	if longest < DefaultTiming(0).Hold() {
		t.Errorf("no hold ran to its limit; the longest took %v", longest)
	}
}

func TestACallFromTheGroupItselfIsNotHeld(t *testing.T) {
	h := NewHost(DefaultTiming(time.Minute))
	h.Joined(0)
	h.Moving(0, "other")
	fromOutside, _ := h.Admit(0, false)
	fromGroup, _ := h.Admit(0, true)
	if fromOutside != Held || fromGroup != Taken {
		t.Errorf("got %v from outside, and %v from the group", fromOutside, fromGroup)
	}
}
