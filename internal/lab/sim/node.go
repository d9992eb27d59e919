package sim

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/dispatch/placement"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
)

// demand is CPU asked for, in cores, averaged over the last loadWindow or so.
// It stands in for queueing delay: a queue stands when demand passes capacity.
type demand struct {
	cores float64
	at    time.Duration
}

const (
	loadWindow = 500 * time.Millisecond
	// busySpell is how long a node stays saturated by other work.
	busySpell = 250 * time.Millisecond
)

func (d *demand) read(now time.Duration) float64 {
	d.cores, d.at = d.cores*math.Exp(-float64(now-d.at)/float64(loadWindow)), now
	return d.cores
}

// node is a pool.Pool.
type node struct {
	Node
	sim      *simulation
	index    int
	up       bool
	weight   int // on the ring now
	used     int64
	demand   demand
	records  map[int32]*record
	resident []*record
	ranks    []float64 // of resident; NaN if a request has changed it
	spreads  map[int32]placement.Spread
	handOffs admission.Bucket

	spell int64
	busy  bool
}

// record is a Worker on a node. It outlives the instances, as in the pool.
type record struct {
	worker    int32
	slot      int32 // in resident
	instances int
	readyAt   time.Duration // of the newest instance
	lastUsed  time.Duration
	calmSince time.Duration
	usage     eviction.Usage
	demand    demand
}

func newNode(s *simulation, index int, config Node) *node {
	n := &node{Node: config, sim: s, index: index, up: true, weight: config.Weight, spell: -1}
	n.forget()
	return n
}

// forget loses what a process loses when it ends.
func (n *node) forget() {
	n.records, n.spreads, n.handOffs = map[int32]*record{}, map[int32]placement.Spread{}, admission.HandOffStarts()
	n.resident, n.ranks, n.used, n.demand = nil, nil, 0, demand{}
}

func (n *node) has(worker int32) bool {
	r := n.records[worker]
	return r != nil && r.instances > 0
}

func (n *node) record(worker int32) *record {
	r := n.records[worker]
	if r == nil {
		r = &record{worker: worker}
		n.records[worker] = r
	}
	return r
}

func (n *node) copies(worker int32) int { return n.spreads[worker].Copies(n.sim.now) }

func (n *node) spread(worker int32, needed int) {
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
		n.spell, n.busy = spell, float64(draw.Uint64()>>11)/(1<<53) < n.sim.Busy
	}
	return n.busy
}

func (n *node) load(r *record) admission.Load {
	now, cores := n.sim.now, float64(n.Cores)
	asked := n.demand.read(now)
	load := admission.Load{Cores: n.Cores, NodeSaturated: asked > cores || n.otherwiseBusy(), Ready: r.instances}
	if r.instances > 0 && now < r.readyAt {
		load.Ready, load.Starting = r.instances-1, 1
	}
	if own, capacity := r.demand.read(now), float64(load.Ready)*min(cores/asked, 1); load.Ready > 0 && own > capacity {
		load.Saturated, load.Delay = load.Ready, time.Duration((own/capacity-1)*float64(time.Second))
		load.Unanswered = min(int(load.Delay/max(n.sim.RequestCPU, 1))*load.Ready, admission.MaxInFlight-1)
		r.calmSince = now
	}
	return load
}

// offer is pool.Acquire, for count requests at once.
func (n *node) offer(worker int32, offer admission.Offer, count float64) admission.Verdict {
	s, r := n.sim, n.record(worker)
	load := n.load(r)
	verdict, start := admission.Decide(offer, load)
	if verdict == admission.Accept || verdict == admission.Cold {
		if r.usage.Add(s.now, count); r.instances > 0 {
			n.ranks[r.slot] = math.NaN()
		}
	}
	waits := verdict == admission.Accept && load.Ready == 0
	if start {
		n.start(r, waits)
	}
	if verdict != admission.Accept {
		return verdict
	}
	work := count * float64(s.RequestCPU) / float64(loadWindow)
	r.lastUsed, r.demand.cores, n.demand.cores = s.now, r.demand.cores+work, n.demand.cores+work
	if waits {
		// One request causes a start. Those that join it are sampled like any others.
		if start {
			count = 1
		}
		s.figures.Waited += count
		s.figures.Wait += count * (r.readyAt - s.now).Seconds()
	}
	return verdict
}

func (n *node) start(r *record, cold bool) {
	s := n.sim
	w := &s.Workers[r.worker]
	n.makeRoom(w.Memory, r, math.Inf(1))
	if cold {
		s.figures.ColdStarts++
	} else {
		s.figures.EarlyStarts++
	}
	if r.instances == 0 {
		r.slot, n.resident, n.ranks = int32(len(n.resident)), append(n.resident, r), append(n.ranks, math.NaN())
	}
	r.instances++
	r.readyAt, r.lastUsed, r.calmSince, n.used = s.now+w.StartCost, s.now, s.now, n.used+w.Memory
}

func (n *node) rank(r *record) float64 {
	w := &n.sim.Workers[r.worker]
	return eviction.Rank(n.sim.policy, r.usage, w.StartCost, w.Memory)
}

// makeRoom evicts other Workers' instances, of ranks up to ceiling, and reports whether that was enough.
func (n *node) makeRoom(memory int64, spare *record, ceiling float64) bool {
	for n.used > 0 && n.used+memory > n.Memory {
		lowest := -1
		for i, rank := range n.ranks {
			if math.IsNaN(rank) {
				rank = n.rank(n.resident[i])
				n.ranks[i] = rank
			}
			if (lowest < 0 || rank < n.ranks[lowest]) && n.resident[i] != spare && n.resident[i].readyAt <= n.sim.now {
				lowest = i
			}
		}
		if lowest < 0 || n.ranks[lowest] > ceiling {
			return false
		}
		n.sim.figures.Evictions++
		n.end(n.resident[lowest], 1)
	}
	return true
}

// end ends some of a Worker's instances.
func (n *node) end(r *record, instances int) {
	n.used -= int64(instances) * n.sim.Workers[r.worker].Memory
	if r.instances -= instances; r.instances > 0 {
		return
	}
	last := len(n.resident) - 1
	n.resident[last].slot = r.slot
	n.resident[r.slot], n.ranks[r.slot] = n.resident[last], n.ranks[last]
	n.resident, n.ranks = n.resident[:last], n.ranks[:last]
	if n.sim.policy != policy.Adaptive {
		delete(n.records, r.worker) // Only Adaptive reads an evicted Worker's record.
	}
}

// sweep is pool.Sweep.
func (n *node) sweep() {
	s := n.sim
	for i := len(n.resident) - 1; i >= 0; i-- {
		r := n.resident[i]
		if eviction.Stray(s.policy, s.now-r.lastUsed, func() bool { return s.homes.home(r.worker, n) == n }) {
			n.end(r, r.instances)
		} else if r.instances > 1 && admission.Surplus(r.instances, s.now-r.calmSince, r.demand.read(s.now)) {
			r.calmSince = s.now
			n.end(r, 1)
		}
	}
}
