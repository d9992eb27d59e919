package pool

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Resident describes a version that has instances on a node.
type Resident struct {
	Ref
	Instances int           `json:"instances"`
	PIDs      []int         `json:"pids,omitempty"`
	InFlight  int           `json:"in_flight"`
	Memory    int64         `json:"memory_bytes"`
	StartCost time.Duration `json:"start_ns"`
	// Total is the use of all the Worker's versions, for as long as the node has remembered it.
	Total usage.Count `json:"total"`
	// Requests is the Worker's decayed count as of its last request, which was Idle ago.
	Requests float64       `json:"requests"`
	Idle     time.Duration `json:"idle_ns"`
}

// Residents lists what the node has warm, busiest first.
func (p *Pool) Residents() []Resident {
	p.mu.Lock()
	now, all := p.now(), make([]Resident, 0, len(p.groups))
	for ref, g := range p.groups {
		r := Resident{Ref: ref, Total: g.worker.total, Requests: g.worker.usage.Count, Idle: now - g.worker.usage.Last}
		for _, in := range g.instances {
			if in.running {
				r.Instances++
				r.PIDs = append(r.PIDs, in.process.PID())
				r.InFlight, r.Memory, r.StartCost = r.InFlight+in.inFlight, r.Memory+in.memory, in.startCost
			}
		}
		if r.Instances > 0 {
			all = append(all, r)
		}
	}
	p.mu.Unlock()
	slices.SortFunc(all, func(a, b Resident) int { return cmp.Compare(b.usage(0).CountAt(0), a.usage(0).CountAt(0)) })
	return all
}

func (r Resident) usage(now time.Duration) eviction.Usage {
	return eviction.Usage{Count: r.Requests, Last: now - r.Idle}
}

// Adopt starts a version that is warm on another node, at a bounded rate and
// only in the place of instances that are worth less. It waits for the start.
func (p *Pool) Adopt(ctx context.Context, r Resident) {
	p.mu.Lock()
	w := p.worker(r.Worker)
	w.usage.Adopt(r.usage(p.now()))
	if w.memory == 0 {
		w.memory = r.Memory / int64(max(r.Instances, 1))
	}
	var turn time.Duration
	if p.groups[r.Ref] == nil {
		turn = p.handOffs.Reserve(p.now())
	}
	p.mu.Unlock()
	select {
	case <-time.After(turn):
	case <-ctx.Done():
		return
	}
	p.mu.Lock()
	in := p.ensure(r.Ref, ForHandOff)
	if in != nil && in.startCost == 0 {
		in.startCost = r.StartCost
	}
	p.mu.Unlock()
	in.await(ctx)
}

// Replace starts as many instances of a version as the node has of another of
// the same Worker, and waits for them.
func (p *Pool) Replace(ctx context.Context, ref Ref) {
	var starting []*instance
	p.mu.Lock()
	if w := p.workers[ref.Worker]; w != nil && w.groups > 0 {
		wanted := 1
		for other, g := range p.groups {
			if other.Worker == ref.Worker {
				wanted = max(wanted, len(g.instances))
			}
		}
		if first := p.ensure(ref, ForDeploy); first != nil {
			for len(first.group.instances) < wanted {
				p.begin(ref, w, ForDeploy)
			}
			starting = slices.Clone(first.group.instances)
		}
	}
	p.mu.Unlock()
	for _, in := range starting {
		in.await(ctx)
	}
}

// Prewarm starts a version because a TLS handshake named it. A handshake costs
// its sender little, so such starts are bounded in rate and number, and cannot
// displace an instance that is in use.
func (p *Pool) Prewarm(ref Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	if p.groups[ref] != nil || p.saturated >= p.Cores || !p.handshakes.Take(now) {
		return
	}
	var oldest *instance
	unclaimed := 0
	for in := range p.instances {
		if in.onlyHandshake() {
			if unclaimed++; oldest == nil || in.lastUsed < oldest.lastUsed {
				oldest = in
			}
		}
	}
	if unclaimed >= admission.MaxUnclaimed {
		if !oldest.running || now-oldest.lastUsed < admission.ClaimWithin {
			return
		}
		p.remove(oldest)
	}
	p.ensure(ref, ForHandshake)
}

// ensure returns an instance of the version, or nil if none may start. It needs the lock.
func (p *Pool) ensure(ref Ref, cause Cause) *instance {
	if g := p.groups[ref]; g != nil {
		// It must not pass for a stray before its traffic comes.
		g.instances[0].lastUsed = p.now()
		return g.instances[0]
	}
	w := p.worker(ref.Worker)
	if p.life.Err() != nil || len(p.instances) >= maxInstances || w.wait(p.now(), ref) > 0 {
		return nil
	}
	return p.begin(ref, w, cause)
}

func (in *instance) await(ctx context.Context) {
	if in != nil {
		select {
		case <-in.ready:
		case <-ctx.Done():
		}
	}
}
