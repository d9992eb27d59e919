package sim

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/traffic"
)

// Scenario is what happens while figures are taken. Several can be combined.
type Scenario string

const (
	// Steady is traffic alone.
	Steady Scenario = "steady"
	// Deploys deploys every Worker once, at a random time.
	Deploys Scenario = "deploys"
	// Restarts restarts every node once, evenly spaced.
	Restarts Scenario = "restart"
	// Failures kills one node in twenty, at random times.
	Failures Scenario = "failures"
	// Spikes gives ten random Workers each a node's worth of CPU and half again, for the middle third.
	Spikes Scenario = "spikes"
)

// samplesPerPair is how many requests a second are simulated for each heavy Worker on each node.
const samplesPerPair = 3

// Equal returns so many nodes like the model, each with a name and a weight of 1.
func Equal(count int, model Node) []Node {
	nodes := make([]Node, count)
	for i := range nodes {
		nodes[i] = model
		nodes[i].Name = fmt.Sprint("node-", i)
		nodes[i].Weight = 1
	}
	return nodes
}

// UseModel gives a setup, whose nodes and times are set, its Workers and requests.
func (s *Setup) UseModel(model traffic.Model) {
	s.Seed = model.Seed
	s.Workers = model.Population()
	// A sample must also be small beside what an instance does in one loadWindow.
	samples := max(float64(samplesPerPair*model.Heavy*len(s.Nodes)),
		model.Rate*s.RequestCPU.Seconds()/(loadWindow/10).Seconds())
	s.Requests = model.Requests(s.Warmup+s.Duration, samples)
}

// Add makes a scenario happen.
func (s *Setup) Add(scenario Scenario) {
	rng := rand.New(rand.NewPCG(s.Seed, 4))
	sometime := func() time.Duration { return s.Warmup + time.Duration(rng.Float64()*float64(s.Duration)) }
	switch scenario {
	case Deploys:
		for worker := range s.Workers {
			s.Events = append(s.Events, Event{sometime(), Deploy, worker})
		}
	case Restarts:
		for node := range s.Nodes {
			s.Events = append(s.Events,
				Event{s.Warmup + s.Duration/time.Duration(len(s.Nodes))*time.Duration(node), Restart, node})
		}
	case Failures:
		for _, node := range rng.Perm(len(s.Nodes))[:(len(s.Nodes)+19)/20] {
			s.Events = append(s.Events, Event{sometime(), Fail, node})
		}
	case Spikes:
		s.Requests = s.withSpikes(s.Requests, rng.Perm(len(s.Workers))[:min(10, len(s.Workers))])
	}
}

func (s Setup) withSpikes(base iter.Seq[traffic.Request], workers []int) iter.Seq[traffic.Request] {
	rate := 1.5 * float64(s.Nodes[0].Cores*len(workers)) / max(s.RequestCPU, time.Microsecond).Seconds()
	count := max(1, rate/20_000)
	return func(yield func(traffic.Request) bool) {
		rng := rand.New(rand.NewPCG(s.Seed, 5))
		next := s.Warmup + s.Duration/3
		for request := range base {
			for ; next < min(request.At,
				s.Warmup+2*s.Duration/3); next += time.Duration(rng.ExpFloat64() * count / rate * 1e9) {
				if !yield(traffic.Request{
					At:     next,
					Worker: int32(workers[rng.IntN(len(workers))]),
					Entry:  rng.Uint32(),
					Count:  float32(count),
				}) {
					return
				}
			}
			if !yield(request) {
				return
			}
		}
	}
}
