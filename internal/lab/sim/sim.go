// Package sim runs the real policy and ring code on a simulated clock. It
// stands in for processes, CPUs and the network, and for nothing that decides:
// a policy sees only what the node that runs it could know.
package sim

import (
	"container/heap"
	"context"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/dispatch/placement"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// Setup is a cluster and what happens to it.
type Setup struct {
	Nodes []Node
	// RequestCPU is what every request costs.
	RequestCPU time.Duration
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
}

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
}

// Run simulates one policy. It tells progress the share that is done, now and then.
func Run(ctx context.Context, name policy.Name, setup Setup, progress func(float64)) (Result, error) {
	s := &simulation{Setup: setup, policy: name, rng: rand.New(rand.NewPCG(setup.Seed, 3)), figures: new(traffic.Figures)}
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

	handled := 0
	for request := range setup.Requests {
		for len(s.agenda.items) > 0 && s.agenda.items[0].at <= request.At {
			next := heap.Pop(&s.agenda).(appointment)
			s.now = next.at
			next.do()
		}
		s.now = request.At
		s.serve(request)
		if handled++; handled%(1<<16) == 0 {
			if ctx.Err() != nil {
				return result, ctx.Err()
			}
			progress(float64(s.now) / float64(setup.Warmup+setup.Duration))
		}
	}
	for _, stretch := range result.Timeline {
		result.Figures = result.Plus(1, stretch)
	}
	return result, nil
}

// serve is shard.Do.
func (s *simulation) serve(r traffic.Request) {
	count := float64(r.Count)
	if s.figures.Requests += count; len(s.entries) == 0 {
		s.figures.Failed += count
		return
	}
	entry := s.entries[r.Entry%uint32(len(s.entries))]
	request := placement.Request[*node]{Policy: s.policy, Self: entry, Copies: entry.copies(r.Worker)}
	request.WarmHere = request.AsksWarmth() && entry.has(r.Worker)
	if request.AsksRanking() {
		request.Ranked, request.Draw = s.homes.ranked(r.Worker, request.Copies+placement.Reach), s.rng.Float64()
	}
	plan := placement.Begin(request)
	for {
		verdict := plan.Node.offer(r.Worker, plan.Offer, count)
		if verdict == admission.Accept {
			if plan.Node != entry {
				s.figures.Forwards += count
			}
			break
		}
		if plan.Node != entry {
			s.figures.Refusals += count
		}
		if !plan.Refused(verdict) {
			s.figures.Failed += count
			break
		}
	}
	entry.spread(r.Worker, plan.Needed())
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
	x, y := a.items[i], a.items[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda) Pop() any {
	last := a.items[len(a.items)-1]
	a.items = a.items[:len(a.items)-1]
	return last
}
