package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/ring"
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

// deploy gives a Worker a new version. Where the policy warms ahead, the Worker's home and
// the nodes that have it start that version first, as in Dispatcher.Prestart.
func (s *simulation) deploy(worker int32) {
	s.deploys++
	next := catalog.Ref{Worker: s.refs[worker].Worker, Manifest: blob.ID(strconv.Itoa(s.deploys))}
	starting := false
	if s.policy.WarmsAhead() {
		for _, n := range s.entries {
			atHome := s.homes.home(worker, nil) == n
			starting = len(n.core.Prestart(s.now, next, atHome)) > 0 || starting
			n.perform()
		}
	}
	if starting {
		s.at(s.now+s.Workers[worker].StartCost, func() { s.goLive(worker, next) })
	} else {
		s.goLive(worker, next)
	}
}

func (s *simulation) goLive(worker int32, next catalog.Ref) {
	old := s.refs[worker]
	s.refs[worker] = next
	for _, n := range s.entries {
		n.core.RetireVersion(s.now, old)
		n.core.RetireVersion(s.now, old.Hosts())
		n.perform()
	}
}

func (s *simulation) stop(n *node, lasts time.Duration) {
	if !n.up {
		return
	}
	n.up = false
	n.weight = 0
	n.core.EndAll(s.now)
	n.perform()
	n.reset()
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

// move is a warm Worker on its way to its next home.
type move struct {
	core.Resident
	to *node
	// place is its place among those that its node sends.
	place int
}

// handOff starts Workers on the homes that they will have once a node has another weight, as
// Dispatcher.PrepareMove does. It returns how long that takes.
func (s *simulation) handOff(changed *node, weight int) (takes time.Duration) {
	if !s.policy.WarmsAhead() {
		return 0
	}
	next := s.homes.with(changed, weight)
	var moves []move
	for _, from := range s.entries {
		// A node that leaves sends its own Workers. One that joins gets them from all the others.
		if (from == changed) == (weight == 0) {
			moves = append(moves, s.movesFrom(from, changed, next)...)
		}
	}
	// The nodes send at the same time, each its busiest first.
	slices.SortStableFunc(moves, func(a, b move) int { return a.place - b.place })
	for _, m := range moves {
		wait := m.to.core.PlanAdoption(s.now, m.Resident)
		if wait >= admission.HandOffFor {
			continue
		}
		takes = max(takes, wait+m.StartCost)
		s.at(s.now+wait, func() {
			if m.to.up {
				m.to.core.Adopt(s.now, m.Resident)
				m.to.perform()
			}
		})
	}
	return takes
}

// movesFrom lists the Workers on a node whose home is another on the next ring.
func (s *simulation) movesFrom(from, changed *node, next *ring.Ring) (moves []move) {
	targets := map[catalog.WorkerKey]*node{}
	residents := slices.DeleteFunc(from.core.Residents(s.now, nil), func(r core.Resident) bool {
		// The hosts of a node that leaves are not started ahead.
		if !r.WorthHandingOff() || r.Host && from == changed {
			return true
		}
		name, _ := next.Pick(s.workerOf(r.Worker).Key)
		to := s.homes.byName[name]
		involvesChanged := to == changed || from == changed
		if to == nil || to == from || !involvesChanged || to == s.homes.home(indexOf(r.Worker), from) {
			return true
		}
		targets[r.Worker] = to
		return false
	})
	core.SortBusiestFirst(residents)
	for place, r := range residents {
		moves = append(moves, move{Resident: r, to: targets[r.Worker], place: place})
	}
	return moves
}
