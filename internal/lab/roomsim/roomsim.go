// Package roomsim runs a waiting room's real gates and ledger against a simulated crowd.
package roomsim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// Crowd is a pattern of arrivals.
type Crowd string

// The crowds.
const (
	// Steady comes evenly, to all data centers alike.
	Steady Crowd = "steady"
	// Skewed comes evenly, by Zipf's law, and the busiest data center changes every five minutes.
	Skewed Crowd = "skewed"
	// Sudden is a quiet spell, and then nine tenths of the visitors within two minutes.
	Sudden Crowd = "sudden"
)

// Setup is one run.
type Setup struct {
	tickets.Settings
	Crowd                        Crowd
	Visitors, Datacenters, Nodes int
	// Arrivals is the time over which they come. The run goes on for half as long again.
	Arrivals time.Duration
	// Leave is the chance that a waiting visitor does not come back for their next turn.
	Leave float64
	Seed  uint64
}

// step is the grain of time. The gates' reports are spread over the steps of a second.
const step = 100 * time.Millisecond

type visitor struct {
	cookie  tickets.Visitor
	arrived time.Duration
	// done is when an admitted visitor makes their last request.
	done       time.Duration
	datacenter int
}

type run struct {
	Setup
	judge
	now      time.Duration
	rand     *rand.Rand
	ledger   *tickets.Ledger
	gates    []*tickets.Gate
	visitors []visitor
	// agenda lists who makes a request in each step.
	agenda [][]int32
}

// Run simulates. A call takes no time, and a gate's view is up to two seconds old.
func Run(s Setup) Result {
	end := s.Arrivals * 3 / 2
	r := &run{
		Setup:  s,
		judge:  newJudge(s.Settings),
		now:    step,
		rand:   rand.New(rand.NewPCG(s.Seed, 1)),
		agenda: make([][]int32, end/step),
	}
	r.ledger = tickets.NewLedger(1, tickets.Record{}, s.Settings, r.now)
	r.build()
	r.gather()
	for i := 1; i < len(r.agenda); i++ {
		r.now = time.Duration(i) * step
		const steps = int(tickets.ReportEvery / step)
		if i%steps == 0 {
			r.ledger.Tick(s.Settings, r.now)
		}
		for g := i % steps; g < len(r.gates); g += steps {
			r.gates[g].Report(false, func(report tickets.Report) (tickets.Reply, bool) {
				return r.ledger.Report(report, r.now), true
			})
		}
		r.expire(r.now)
		r.rand.Shuffle(len(r.agenda[i]), func(a, b int) { r.agenda[i][a], r.agenda[i][b] = r.agenda[i][b], r.agenda[i][a] })
		for _, v := range r.agenda[i] {
			r.visit(v)
		}
		r.agenda[i] = nil
		if i%steps == 0 {
			r.sample(r.now)
		}
	}
	return r.Result
}

// build makes the gates. The ledger is in the first data center.
func (r *run) build() {
	for i := range r.Datacenters * r.Nodes {
		datacenter := i / r.Nodes
		r.gates = append(r.gates, tickets.NewGate(tickets.Holder{
			Name:       fmt.Sprint(i),
			Datacenter: fmt.Sprint(datacenter),
		}, tickets.Links{
			Now: func() time.Duration { return r.now }, Rand: r.rand, IsLocalCounter: func() bool { return i%r.Nodes == 0 },
			AskLocalCounter: func(ask tickets.Ask) (tickets.Reply, bool) {
				return r.gates[datacenter*r.Nodes].Serve(ask, r.Settings), true
			},
			AskLedger: func(ask tickets.Ask) (tickets.Reply, bool) {
				r.FarCalls += min(datacenter, 1)
				return r.ledger.Ask(ask, r.now), true
			},
		}))
	}
}

// gather draws the crowd, which is the same for every policy.
func (r *run) gather() {
	draw := rand.New(rand.NewPCG(r.Seed, 2))
	zipf := make([]float64, r.Datacenters)
	sum := 0.0
	for i := range zipf {
		sum += 1 / float64(i+1)
		zipf[i] = sum
	}
	const settled = 10 * time.Second
	for i := range r.Visitors {
		at := draw.Float64() * float64(r.Arrivals)
		if r.Crowd == Sudden && i%10 != 0 {
			at = float64(r.Arrivals/3) + draw.Float64()*float64(min(2*time.Minute, r.Arrivals/2))
		}
		v := visitor{arrived: settled + time.Duration(at), datacenter: draw.IntN(r.Datacenters)}
		if r.Crowd == Skewed {
			v.datacenter = (sort.SearchFloat64s(zipf, draw.Float64()*sum) + 1 +
				7*int(v.arrived/(5*time.Minute))) % r.Datacenters
		}
		r.visitors = append(r.visitors, v)
		r.schedule(int32(i), v.arrived)
	}
	r.visitors = slices.Clip(r.visitors)
}

func (r *run) schedule(v int32, at time.Duration) {
	if i := int(math.Ceil(float64(at) / float64(step))); i < len(r.agenda) {
		r.agenda[i] = append(r.agenda[i], v)
	}
}

// visit makes a request, to any node of the visitor's data center. Once in, a visitor stays for two minutes on average.
func (r *run) visit(index int32) {
	v := &r.visitors[index]
	before := v.cookie
	after, admitted := r.gates[v.datacenter*r.Nodes+r.rand.IntN(r.Nodes)].Visit(before, r.Settings)
	v.cookie = after
	r.observe(r.now, v.arrived, before, after)
	switch {
	case admitted:
		if before.Until == 0 {
			v.done = r.now + time.Duration(r.rand.ExpFloat64()*float64(2*time.Minute))
		}
		if next := r.now + r.Session/2; next < v.done && next < after.Until {
			r.schedule(index, next)
		}
	case r.rand.Float64() >= r.Leave:
		r.schedule(index, after.Due)
	default:
		r.waiting--
	}
}
