package sim

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// Event is something that happens to a Worker or a node, by its index.
type Event struct {
	At      time.Duration
	Kind    Kind
	Subject int
}

// Kind is what happens.
type Kind int

const (
	// Deploy gives a Worker a new version.
	Deploy Kind = iota
	// Restart sends a node SIGTERM, and starts it again.
	Restart
	// Fail kills a node, which returns a minute later.
	Fail
)

const (
	// restartTakes is from a node's leaving the ring until its next process joins.
	restartTakes = 5 * time.Second
	failureLasts = time.Minute
)

func (s *simulation) happen(e Event) {
	if e.Kind == Deploy {
		s.deploy(int32(e.Subject))
		return
	}
	switch n := s.nodes[e.Subject]; {
	case !n.up:
	case e.Kind == Fail:
		s.stop(n, failureLasts)
	default:
		s.at(s.now+s.handOff(n, 0), func() { s.stop(n, restartTakes) })
	}
}

// deploy is shard.PrepareDeploy and what follows it.
func (s *simulation) deploy(worker int32) {
	for _, n := range s.nodes {
		switch r := n.records[worker]; {
		case r == nil || r.instances == 0:
		case s.policy.WarmsAhead():
			// For a moment the node holds both versions.
			n.makeRoom(int64(r.instances)*s.Workers[worker].Memory, r, math.Inf(1))
			s.figures.EarlyStarts += float64(r.instances)
		default:
			n.end(r, r.instances)
		}
	}
}

func (s *simulation) stop(n *node, lasts time.Duration) {
	if !n.up {
		return
	}
	n.up, n.weight = false, 0
	n.forget()
	s.membersChanged()
	s.at(s.now+lasts, func() {
		n.up = true
		s.membersChanged()
		s.at(s.now+s.handOff(n, n.Weight), func() {
			if n.up {
				n.weight = n.Weight
				s.membersChanged()
			}
		})
	})
}

// handOff is shard.Prepare for a node's next weight. It returns how long that takes.
func (s *simulation) handOff(changed *node, weight int) (takes time.Duration) {
	if !s.policy.WarmsAhead() {
		return 0
	}
	type move struct {
		record
		to    *node
		place int // in its sender's queue for that node
	}
	var moves []move
	next, _ := s.homes.build(changed, weight)
	for _, from := range s.entries {
		if (from == changed) != (weight == 0) {
			continue
		}
		own := len(moves)
		for _, r := range from.resident {
			name, _ := next.Pick(s.Workers[r.worker].Key)
			if to := s.homes.byName[name]; to != nil && to != from && (to == changed || from == changed) && to != s.homes.home(r.worker, from) {
				moves = append(moves, move{record: *r, to: to})
			}
		}
		slices.SortStableFunc(moves[own:], func(a, b move) int { return cmp.Compare(b.usage.CountAt(s.now), a.usage.CountAt(s.now)) })
		for i := range moves[own:] {
			moves[own+i].place = i
		}
	}
	slices.SortStableFunc(moves, func(a, b move) int { return a.place - b.place })
	for _, m := range moves {
		if turn := m.to.handOffs.Reserve(s.now); turn < admission.HandOffFor {
			takes = max(takes, turn+s.Workers[m.worker].StartCost)
			s.at(s.now+turn, func() { m.to.adopt(m.record) })
		}
	}
	return takes
}

// adopt is pool.Adopt.
func (n *node) adopt(from record) {
	if !n.up {
		return
	}
	r := n.record(from.worker)
	if r.usage.Adopt(from.usage); r.instances > 0 {
		r.lastUsed, n.ranks[r.slot] = n.sim.now, math.NaN()
	} else if n.makeRoom(n.sim.Workers[r.worker].Memory, r, n.rank(r)) {
		n.start(r, false)
	}
}
