// Package sim runs the real pool core, placement and ring on a simulated clock. It
// stands in for processes, CPUs and the network, and for nothing that decides:
// a policy sees only what the node that runs it could know.
package sim

import (
	"container/heap"
	"context"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// Setup is a cluster and what happens to it.
type Setup struct {
	Nodes []Node
	// RequestCPU is what every request costs.
	RequestCPU time.Duration
	// Hop is what an offer to another node adds to a request.
	Hop time.Duration
	// StoreTrip is a round trip to the store.
	StoreTrip time.Duration
	// Busy is the share of the time in which a node is saturated by work that the model leaves out.
	Busy float64
	Seed uint64

	Workers  []traffic.Worker
	Requests iter.Seq[traffic.Request]
	Events   []Event
	// Figures are taken for Duration, after Warmup.
	Warmup, Duration time.Duration
}

// Node is a member of the simulated cluster.
type Node struct {
	Name   string
	Weight int
	Memory int64
	Cores  int
	// Freezer is used only by a policy that freezes.
	Freezer core.FreezerConfig
}

// DefaultHop is about what `scripts/bench hop` measures.
const DefaultHop = 300 * time.Microsecond

// DefaultStoreTrip is about that to a directory, or to PostgreSQL nearby.
const DefaultStoreTrip = 2 * time.Millisecond

// Result is one policy's run.
type Result struct {
	Policy policy.Name `json:"policy"`
	traffic.Figures
	// Timeline splits the figures into equal stretches.
	Timeline []traffic.Figures `json:"timeline,omitempty"`
}

const (
	stretches  = 60
	sweepEvery = 5 * time.Second
)

type simulation struct {
	Setup
	policy  policy.Name
	now     time.Duration
	rng     *rand.Rand
	nodes   []*node
	entries []*node // those that visitors can reach
	homes   *homes
	agenda  agenda
	figures *traffic.Figures // of the current stretch
	// refs has each Worker's live version.
	refs []catalog.Ref
	// requestsBy stands for the usage that the cluster has recorded for each Worker.
	requestsBy []float64
	deploys    int
	spareVisit *visit
}

// Run simulates one policy. It tells progress the share that is done, now and then.
func Run(ctx context.Context, name policy.Name, setup Setup, progress func(float64)) (Result, error) {
	s := &simulation{Setup: setup, policy: name, rng: rand.New(rand.NewPCG(setup.Seed, 3)), figures: new(traffic.Figures)}
	for i := range setup.Workers {
		s.refs = append(s.refs, catalog.Ref{Worker: keyOf(i)})
	}
	s.requestsBy = make([]float64, len(setup.Workers))
	for i, config := range setup.Nodes {
		s.nodes = append(s.nodes, newNode(s, i, config))
	}
	s.homes = newHomes(s)
	s.membersChanged()
	result := Result{Policy: name, Timeline: make([]traffic.Figures, stretches)}
	for i := range result.Timeline {
		s.at(setup.Warmup+setup.Duration/stretches*time.Duration(i), func() { s.figures = &result.Timeline[i] })
	}
	for _, event := range setup.Events {
		s.at(event.At, func() { s.happen(event) })
	}
	s.at(sweepEvery, s.sweep)
	if name.Freezes() {
		s.at(admission.FillEvery, s.keepHomesFilled)
	}

	handled := 0
	for request := range setup.Requests {
		s.advance(request.At)
		s.arrive(request)
		handled++
		if handled%(1<<16) == 0 {
			if ctx.Err() != nil {
				return result, ctx.Err()
			}
			progress(float64(s.now) / float64(setup.Warmup+setup.Duration))
		}
	}
	// The last requests may still wait for their starts.
	s.advance(s.now + time.Minute)
	for _, stretch := range result.Timeline {
		result.Figures = result.Plus(1, stretch)
	}
	return result, nil
}

// advance moves the clock on, and does what is due on the way.
func (s *simulation) advance(to time.Duration) {
	for len(s.agenda.items) > 0 && s.agenda.items[0].at <= to {
		next := heap.Pop(&s.agenda).(appointment)
		s.now = next.at
		next.do()
	}
	s.now = to
}

func (s *simulation) sweep() {
	for _, n := range s.nodes {
		n.sweep()
	}
	if s.now < s.Warmup+s.Duration {
		s.at(s.now+sweepEvery, s.sweep)
	}
}

func (s *simulation) at(at time.Duration, do func()) {
	s.agenda.made++
	heap.Push(&s.agenda, appointment{at, s.agenda.made, do})
}

type appointment struct {
	at    time.Duration
	order int
	do    func()
}

// agenda is a heap of what is to happen. Ties keep their order, so a run repeats exactly.
type agenda struct {
	items []appointment
	made  int
}

func (a *agenda) Len() int      { return len(a.items) }
func (a *agenda) Swap(i, j int) { a.items[i], a.items[j] = a.items[j], a.items[i] }
func (a *agenda) Push(item any) { a.items = append(a.items, item.(appointment)) }

func (a *agenda) Less(i, j int) bool {
	x := a.items[i]
	y := a.items[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda) Pop() any {
	last := a.items[len(a.items)-1]
	a.items = a.items[:len(a.items)-1]
	return last
}
