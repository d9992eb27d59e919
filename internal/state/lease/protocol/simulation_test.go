package protocol

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

// The simulation runs a holder and three observers on one record. Each has a clock of its own,
// which is hours off and drifts. Requests and answers are delayed and lost, a write can land long
// after its sender gave up, the store stalls, nodes are paused, and observers are wrong about who
// can be reached.

const (
	// Faults end after stormFor. The holder then either lives or dies, for calmFor.
	stormFor = 30 * time.Second
	calmFor  = 15 * time.Second
	// patience is how long a node waits for an answer.
	patience = time.Second
	// maxDrift is for each clock, either way. Two can then differ by all that Default allows.
	maxDrift = 0.05
)

func seeds() uint64 {
	if testing.Short() {
		return 500
	}
	return 10_000
}

// flaw breaks the protocol on purpose.
type flaw struct {
	timing func(*Timing)
	// ignoresCondition picks the writes that land whatever the store holds.
	ignoresCondition func(Request) bool
	// answer changes what a node is told.
	answer func(Request, Answer) Answer
}

type event struct {
	at time.Duration
	do func()
}

type world struct {
	random *rand.Rand
	flaw   flaw
	now    time.Duration
	events []event // in order of time

	record       *Record
	tag          int
	stalledUntil time.Duration

	holder     *Holder
	holderNode *node
	// held is set once the holder has had a valid lease. Nobody can know of the lease before.
	held bool
	// takenAt is when an observer first learned that the lease had ended, or 0.
	takenAt time.Duration
}

type node struct {
	offset      time.Duration
	rate        float64
	pausedUntil time.Duration
	dead        bool
}

func (w *world) clock(n *node) time.Time {
	return time.Unix(1e9, 0).Add(n.offset + time.Duration(float64(w.now)*n.rate))
}

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit)))
}

func (w *world) chance(p float64) bool { return w.now < stormFor && w.random.Float64() < p }

func (w *world) after(delay time.Duration, do func()) {
	at := w.now + delay
	i, _ := slices.BinarySearchFunc(w.events, at+1, func(e event, at time.Duration) int { return int(e.at - at) })
	w.events = slices.Insert(w.events, i, event{at, do})
}

// on runs something on a node, as soon as that is not paused.
func (w *world) on(n *node, delay time.Duration, do func()) {
	w.after(delay, func() {
		if w.chance(0.01) {
			n.pausedUntil = w.now + w.upTo(5*time.Second)
		}
		if w.now < n.pausedUntil {
			w.on(n, n.pausedUntil-w.now, do)
		} else if !n.dead {
			do()
		}
	})
}

func (w *world) latency() time.Duration {
	if w.chance(0.05) {
		return w.upTo(4 * time.Second)
	}
	return w.upTo(60 * time.Millisecond)
}

func (w *world) apply(request Request) Answer {
	current := ""
	if w.record != nil {
		current = strconv.Itoa(w.tag)
	}
	switch {
	case request.Write == nil && w.record == nil:
		return Answer{Outcome: Absent}
	case request.Write == nil:
		return Answer{Outcome: Done, Record: *w.record, Tag: current}
	case request.IfTag != current && (w.flaw.ignoresCondition == nil || !w.flaw.ignoresCondition(request)):
		return Answer{Outcome: Failed}
	}
	w.record = request.Write
	w.tag++
	return Answer{Outcome: Done, Tag: strconv.Itoa(w.tag)}
}

// send gives the node exactly one answer: the store's, or a failure when its patience ends.
func (w *world) send(n *node, request Request, answered func(Answer)) {
	done := false
	deliver := func(delay time.Duration, answer Answer) {
		w.on(n, delay, func() {
			if done {
				return
			}
			done = true
			if w.flaw.answer != nil {
				answer = w.flaw.answer(request, answer)
			}
			answered(answer)
		})
	}
	deliver(patience, Answer{Outcome: Failed})
	if w.chance(0.003) {
		w.stalledUntil = w.now + w.upTo(8*time.Second)
	}
	if w.chance(0.05) {
		return
	}
	w.after(max(w.stalledUntil-w.now, 0)+w.latency(), func() {
		answer := w.apply(request)
		if !w.chance(0.05) {
			deliver(w.latency(), answer)
		}
	})
}

func (w *world) newNode() *node {
	drift := []float64{-maxDrift, maxDrift, maxDrift * (2*w.random.Float64() - 1)}[w.random.IntN(3)]
	return &node{offset: w.upTo(24 * time.Hour), rate: 1 + drift}
}

func (w *world) hold() {
	n := w.holderNode
	w.send(n, w.holder.Next(w.clock(n)), func(answer Answer) {
		pause := w.holder.Answered(w.clock(n), answer)
		if !w.holder.Ended() {
			w.on(n, pause, w.hold)
		}
	})
}

func (w *world) observe(n *node, o *Observer) {
	reachable := !w.holderNode.dead && !w.holder.Ended() && !w.chance(0.7)
	w.send(n, o.Next(w.clock(n), reachable), func(answer Answer) {
		pause := o.Answered(w.clock(n), answer)
		if !o.Ended() {
			w.on(n, pause, func() { w.observe(n, o) })
		} else if w.takenAt == 0 {
			w.takenAt = w.now
		}
	})
}

// serves reports whether the holder's node would let its instances answer now.
func (w *world) serves() bool {
	return !w.holderNode.dead && !w.holder.Ended() && w.clock(w.holderNode).Before(w.holder.ValidUntil())
}

// simulate returns the world at its end, and the promise that was broken in it, if any.
func simulate(seed uint64, f flaw) (*world, error) {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), flaw: f}
	timing := Default
	if f.timing != nil {
		f.timing(&timing)
	}
	w.holderNode = w.newNode()
	w.holder = NewHolder(timing, w.clock(w.holderNode))
	w.hold()
	dies := w.random.IntN(2) == 0
	w.after(stormFor, func() { w.holderNode.dead = dies })

	for len(w.events) > 0 && w.events[0].at < stormFor+calmFor {
		next := w.events[0]
		w.events = w.events[1:]
		w.now = next.at
		next.do()
		// The holder can only begin to serve, and an observer to take over, in an event.
		if w.serves() && w.takenAt != 0 {
			return w, fmt.Errorf("at %v the holder serves, though its objects were taken over at %v", w.now, w.takenAt)
		}
		if w.serves() && !w.held {
			w.held = true
			for range 3 {
				observer := w.newNode()
				w.on(observer, w.upTo(stormFor), func() { w.observe(observer, NewObserver(timing)) })
			}
		}
	}
	if w.held && !w.serves() && w.takenAt == 0 {
		return w, fmt.Errorf("%v after the last fault, nobody serves", calmFor)
	}
	return w, nil
}

func TestNobodyTakesOverFromAHolderThatServes(t *testing.T) {
	var kept, takenInTheStorm, takenAtDeath int
	for seed := range seeds() {
		w, err := simulate(seed, flaw{})
		switch {
		case err != nil:
			t.Fatalf("seed %d: %v", seed, err)
		case w.serves():
			kept++
		case w.takenAt > stormFor:
			takenAtDeath++
		case w.takenAt > 0:
			takenInTheStorm++
		}
	}
	t.Logf("kept in %d runs, taken from a live holder in %d, and later in %d", kept, takenInTheStorm, takenAtDeath)
	if min(kept, takenInTheStorm, takenAtDeath) < int(seeds()/20) {
		t.Error("one of the outcomes is too rare to have been tested")
	}
}

func TestTheSimulationCatchesABrokenProtocol(t *testing.T) {
	for name, f := range map[string]flaw{
		"nothing is allowed for drift": {timing: func(t *Timing) { t.ValidFor = t.Length }},
		"a renewal has no condition":   {ignoresCondition: func(r Request) bool { return !r.Write.Revoked }},
		"a revocation has no condition": {
			ignoresCondition: func(r Request) bool { return r.Write.Revoked },
		},
		"a write with no answer counts as done": {answer: func(r Request, a Answer) Answer {
			if r.Write != nil && a.Outcome == Failed {
				return Answer{Outcome: Done, Tag: r.IfTag}
			}
			return a
		}},
		"a holder overlooks its revocation": {answer: func(_ Request, a Answer) Answer {
			a.Record.Revoked = false
			return a
		}},
		"nobody ever revokes": {timing: func(t *Timing) { t.Length = time.Hour }},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range seeds() {
				if _, err := simulate(seed, f); err != nil {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Error("no seed caught it")
		})
	}
}
