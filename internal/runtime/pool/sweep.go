package pool

import (
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
)

const (
	// replacedFor lets requests that were routed before a deploy find the old version.
	replacedFor = 200 * time.Millisecond
	// notLiveFor keeps a version that is previewed, or is about to be deployed.
	notLiveFor = 30 * time.Second
)

// Sweep retires instances that traffic has left: those of versions that are no
// longer live, strays, and a Worker's surplus. Call it a few times a second.
func (p *Pool) Sweep(atHome func(catalog.WorkerKey) bool) {
	snapshot := p.Catalog.Snapshot()
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	for ref, g := range p.groups {
		last, idle, claimed := g.instances[len(g.instances)-1], now, false
		for _, in := range g.instances {
			idle, claimed = min(idle, now-in.lastUsed), claimed || in.claimed
		}
		w := snapshot.Workers.Get(string(ref.Worker))
		live := w != nil && w.Serves(ref.Manifest)
		g.wasLive = g.wasLive || live
		switch calm := now - g.calmSince; {
		case !last.running:
		case w == nil || !live && (idle > notLiveFor || claimed && !g.previewed && idle > replacedFor):
			p.retire(last)
		case last.stateful():
			// It may have objects that are in use, so only a deploy or its sleep ends it.
			for !live && g.wasLive && len(g.instances) > 0 {
				p.retire(g.instances[0])
			}
		case eviction.Stray(p.Policy, idle, func() bool { return atHome(ref.Worker) }):
			p.retire(last)
		case admission.Surplus(len(g.instances), calm, float64(g.calmCPU)/float64(calm)):
			p.retire(last)
			fallthrough
		case calm >= admission.CalmFor:
			g.calmSince, g.calmCPU = now, 0
		}
	}
	// Map order is random, so each sweep looks at another sample.
	checked := 0
	for key, w := range p.workers {
		if w.groups == 0 && w.total == w.taken && w.usage.Forgettable(now) && w.backoff.Wait(now) == 0 {
			delete(p.workers, key)
		}
		if checked++; checked == 100 {
			break
		}
	}
}
