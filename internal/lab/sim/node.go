package sim

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/dispatch/placement"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

const (
	// loadWindow is about how far back demand reaches.
	loadWindow = 500 * time.Millisecond
	// busySpell is how long a node stays saturated by other work.
	busySpell = 250 * time.Millisecond
)

// demand is CPU asked for, in cores, as a moving average.
// It stands in for queueing delay: a queue stands when demand passes capacity.
type demand struct {
	cores float64
	at    time.Duration
}

func (d *demand) read(now time.Duration) float64 {
	d.cores *= math.Exp(-float64(now-d.at) / float64(loadWindow))
	d.at = now
	return d.cores
}

func (d *demand) add(now, cpu time.Duration) {
	d.cores = d.read(now) + float64(cpu)/float64(loadWindow)
}

// node drives the same core as a real node's pool, with modelled processes.
type node struct {
	Node
	sim    *simulation
	index  int
	up     bool
	weight int // on the ring now

	core    *core.Core
	spreads map[int32]placement.Spread
	// ownCopies is nil unless the policy keeps any.
	ownCopies *placement.OwnCopies[int32]
	fill      fill
	demand    demand
	// demandBy has each Worker's part of demand, while that is large enough to matter.
	demandBy map[int32]demand

	// offered is the Worker of the request that is being admitted. modelQueues is n.fillQueues, made once.
	offered     int32
	modelQueues func(*admission.Load)

	// busy says whether other work saturates the node in the spell with that number.
	spell int64
	busy  bool
}

func newNode(s *simulation, index int, config Node) *node {
	n := &node{Node: config, sim: s, index: index, up: true, weight: config.Weight, spell: -1}
	n.modelQueues = n.fillQueues
	n.reset()
	return n
}

// reset loses what a node's process loses when it ends.
func (n *node) reset() {
	n.core = core.New(core.Config{
		Policy:        n.sim.policy,
		Memory:        n.Memory,
		Cores:         n.Cores,
		MemoryPercent: func(string) int { return 0 },
		Freezer:       n.Freezer,
	})
	if n.sim.policy == policy.Adaptive {
		n.ownCopies = placement.NewOwnCopies[int32](n.Memory)
	}
	n.fill = fill{}
	n.spreads = map[int32]placement.Spread{}
	n.demand = demand{}
	n.demandBy = map[int32]demand{}
}

func (n *node) copies(worker int32) int { return n.spreads[worker].Copies(n.sim.now) }

func (n *node) noteCopiesNeeded(worker int32, needed int) {
	if needed > 1 {
		spread := n.spreads[worker]
		spread.Need(n.sim.now, needed)
		n.spreads[worker] = spread
	}
}

// otherwiseBusy depends only on the seed, the node and the time, so every policy meets the same spells.
func (n *node) otherwiseBusy() bool {
	if spell := int64(n.sim.now / busySpell); spell != n.spell && n.sim.Busy > 0 {
		draw := rand.NewPCG(n.sim.Seed<<20+uint64(n.index), uint64(spell))
		n.spell = spell
		n.busy = float64(draw.Uint64()>>11)/(1<<53) < n.sim.Busy
	}
	return n.busy
}

// fillQueues works out from demand what pings would measure on a real node.
func (n *node) fillQueues(load *admission.Load) {
	now := n.sim.now
	cores := float64(n.Cores)
	asked := n.demand.read(now)
	load.NodeSaturated = asked > cores || n.otherwiseBusy()
	if load.Ready == 0 {
		return
	}
	own := n.demandBy[n.offered]
	// Each instance can use one core, or its share of one if the node is short.
	capacity := float64(load.Ready) * min(cores/asked, 1)
	if own.read(now) > capacity {
		load.Saturated = load.Ready
		load.Delay = time.Duration((own.cores/capacity - 1) * float64(time.Second))
		load.Unanswered = min(int(load.Delay/max(n.sim.RequestCPU, 1))*load.Ready, admission.MaxInFlight-1)
	}
}

// admit offers a visit to the node. If it is accepted, the node takes it from there.
func (n *node) admit(v *visit) admission.Verdict {
	n.offered = v.worker
	arrival := core.Arrival{Ref: n.sim.refs[v.worker], Offer: v.plan.Offer, Count: v.count, Queues: n.modelQueues}
	decision := n.core.Admit(n.sim.now, arrival, &v.request)
	if decision.Accepted() && !v.request.Waiting() {
		n.run(v)
	} else if decision.Accepted() {
		in := v.request.Instance()
		// One request causes a start or a thaw. Those that join it are sampled like any others.
		causedStart := in.Cause() == core.ForRequest && in.Admitted() == 1
		causedThaw := v.request.Warmth() == core.Thawed && in.InFlight() == 1
		v.causedWait = causedStart || causedThaw
	}
	n.perform()
	return decision.Verdict
}

// run serves a visit. It takes no time, but adds to the demand.
func (n *node) run(v *visit) {
	s := n.sim
	cpu := time.Duration(v.count * float64(s.RequestCPU))
	n.demand.add(s.now, cpu)
	own := n.demandBy[v.worker]
	own.add(s.now, cpu)
	n.demandBy[v.worker] = own
	n.core.AddCPU(v.request.Instance(), cpu)
	if v.mayCopy {
		v.entry.ownCopies.Served(s.now, v.worker, v.count, v.request.Instance().Memory())
	}
	n.core.Release(s.now, &v.request, core.Tally{})
	if s.Workers[v.worker].HasData {
		s.callObject(v, n)
	}
	s.served(v, n)
}

// perform carries out the core's actions, as package pool does with real processes.
func (n *node) perform() {
	s := n.sim
	for {
		action, ok := n.core.NextAction()
		if !ok {
			return
		}
		in := action.Instance
		switch action.Kind {
		case core.Prepare:
			n.core.Prepared(s.now, in, s.workerOf(in.Ref().Worker).Memory)
		case core.Launch:
			n.launch(in)
		case core.Ping:
			n.core.Pinged(s.now, in)
		case core.AskIfDone:
			n.core.AnsweredIfDone(s.now, in, true)
		case core.Kill:
			n.ended(in)
		case core.Resume:
			if call, isToObject := action.Request.Driver.(*objectCall); isToObject {
				n.answer(call)
			} else {
				n.resume(action.Request.Driver.(*visit))
			}
		case core.Freeze:
			n.freeze(in)
		case core.CancelFreeze:
		case core.Thaw:
			n.thaw(in)
		case core.HandOver:
			n.after(joinTrips*s.StoreTrip, func() { n.core.HandedOver(s.now, in) })
		case core.SuggestSleep:
			n.core.Retire(s.now, in)
		}
	}
}

func (n *node) launch(in *core.Instance) {
	s := n.sim
	if in.Cause() == core.ForRequest {
		s.figures.ColdStarts++
		n.prewarmHost(in)
	} else {
		s.figures.EarlyStarts++
	}
	w := s.workerOf(in.Ref().Worker)
	n.after(w.StartCost, func() {
		// No modelled process comes near a limit.
		startup := core.Startup{Cost: w.StartCost, Memory: w.Memory, MemoryLimit: math.MaxInt32, Parked: in.StaysParked()}
		if !in.IsHost() || startup.Parked {
			n.core.Started(s.now, in, startup)
			return
		}
		n.after(n.join(in), func() { n.core.Started(s.now, in, startup) })
	})
}

// after reports an event to the core later, unless the node has stopped meanwhile.
func (n *node) after(delay time.Duration, event func()) {
	current := n.core
	n.sim.at(n.sim.now+delay, func() {
		if n.core == current {
			event()
			n.perform()
		}
	})
}

func (n *node) ended(in *core.Instance) {
	if in.Reason() == core.Evicted {
		n.sim.figures.Evictions++
	}
	if n.sim.policy != policy.Adaptive {
		// Only Adaptive reads the record of a Worker that has no instance, and millions of them take memory.
		n.core.Forget(in.Ref().Worker)
	}
}

// resume goes on with a visit that has waited.
func (n *node) resume(v *visit) {
	s := n.sim
	if wait := v.request.StartWait(); wait > 0 {
		count := v.count
		if v.causedWait {
			count = 1
		}
		s.figures.Waited += count
		s.figures.Wait += count * wait.Seconds()
	}
	if v.request.Outcome() == core.Proceed {
		n.run(v)
		return
	}
	// No modelled queue is ever too long, so its instance found no memory, or its node has stopped.
	verdict := admission.Full
	if !n.up {
		verdict = admission.Gone
	}
	n.core.Release(s.now, &v.request, core.Tally{})
	s.at(s.now, func() { s.refused(v, verdict) })
}

// sweep retires what traffic has left, and drops the demand that has died away.
func (n *node) sweep() {
	n.core.Sweep(n.sim.now, n)
	n.perform()
	if n.ownCopies != nil {
		n.ownCopies.Sweep(n.sim.now)
	}
	for worker, d := range n.demandBy {
		if n.sim.now-d.at > 10*loadWindow {
			delete(n.demandBy, worker)
		}
	}
}

// Standing implements core.Cluster. A deploy retires the old version itself, as sweeps are far apart here.
func (n *node) Standing(catalog.Ref) core.Standing { return core.Live }

// IsHome implements core.Cluster.
func (n *node) IsHome(key catalog.WorkerKey) bool { return n.sim.homes.home(indexOf(key), n) == n }
