package dispatch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// prestartTimeout is the longest that a deploy waits for its instances.
const prestartTimeout = 5 * time.Second

type none = struct{}

var (
	prestartMethod = peer.Method[[]catalog.Ref, none]("prestart")
	handOffMethod  = peer.Method[homes.Change, none]("hand-off")
	adoptMethod    = peer.Method[core.Resident, none]("adopt")
)

func (d *Dispatcher) handleWarming() {
	prewarmMethod.Handle(d.config.Cluster, func(_ context.Context, h hint) (none, error) {
		d.takeHint(h)
		return none{}, nil
	})
	prestartMethod.Handle(d.config.Cluster, func(ctx context.Context, refs []catalog.Ref) (none, error) {
		d.prestartHere(ctx, refs)
		return none{}, nil
	})
	handOffMethod.Handle(d.config.Cluster, func(ctx context.Context, change homes.Change) (none, error) {
		d.handOff(ctx, change)
		return none{}, nil
	})
	adoptMethod.Handle(d.config.Cluster, func(ctx context.Context, r core.Resident) (none, error) {
		d.config.Pool.Adopt(ctx, r)
		return none{}, nil
	})
}

// Prestart starts instances of the versions at their Worker's homes, and on every node that has it.
func (d *Dispatcher) Prestart(ctx context.Context, key catalog.WorkerKey, traffic []catalog.Traffic) {
	d.prestartOn(ctx, d.config.Cluster.View().Peers, key, traffic)
}

// PrestartNew is Prestart for a Worker that no node has yet. In this data center only its home
// is called. The homes in others are known only there.
func (d *Dispatcher) PrestartNew(ctx context.Context, key catalog.WorkerKey, traffic []catalog.Traffic) {
	rings := d.config.Homes.Now()
	nodes := []*peer.Peer{rings.Workers.Home(string(key), homes.Serving)}
	for _, p := range rings.Peers {
		if p.Datacenter != rings.Self.Datacenter {
			nodes = append(nodes, p)
		}
	}
	d.prestartOn(ctx, nodes, key, traffic)
}

func (d *Dispatcher) prestartOn(ctx context.Context, nodes []*peer.Peer, key catalog.WorkerKey, traffic []catalog.Traffic) {
	if !d.config.Policy.WarmsAhead() {
		return
	}
	var refs []catalog.Ref
	for _, t := range traffic {
		if t.Percent > 0 {
			refs = append(refs, catalog.Ref{Worker: key, Manifest: t.Manifest})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, prestartTimeout)
	defer cancel()
	isUnfit := func(p *peer.Peer) bool { return !p.Self && !homes.Warming.Fits(p) }
	prestartMethod.CallAll(ctx, slices.DeleteFunc(slices.Clone(nodes), isUnfit), refs)
}

func (d *Dispatcher) prestartHere(ctx context.Context, refs []catalog.Ref) {
	rings := d.config.Homes.Now()
	for _, ref := range refs {
		atHome := rings.Self.Weight > 0 && rings.Workers.Home(string(ref.Worker), homes.Warming).Self
		d.config.Pool.Prestart(ctx, ref, atHome)
	}
}

// SetWeight changes this node's share of the ring, after the Workers that will
// move have been started on their next homes. 0 drains the node.
func (d *Dispatcher) SetWeight(ctx context.Context, weight int) {
	d.reweighing.Lock()
	defer d.reweighing.Unlock()
	self := d.config.Cluster.View().Self
	change := homes.Change{Node: self.Name, Weight: weight}
	// Less weight moves only this node's Workers. More may draw any node's.
	shrinking := weight < self.Weight
	d.PrepareMove(ctx, change, func(p *peer.Peer) bool { return p.Self == shrinking && p.Datacenter == self.Datacenter })
	d.config.Cluster.SetWeight(weight)
}

// PrepareMove has the chosen nodes hand off the Workers that a change will move away from them.
func (d *Dispatcher) PrepareMove(ctx context.Context, change homes.Change, choose func(*peer.Peer) bool) {
	if !d.config.Policy.WarmsAhead() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, admission.HandOffFor)
	defer cancel()
	isPassedOver := func(p *peer.Peer) bool { return !choose(p) }
	handOffMethod.CallAll(ctx, slices.DeleteFunc(slices.Clone(d.config.Cluster.View().Peers), isPassedOver), change)
}

// handOff starts this node's warm Workers on their next homes: on all of those
// at once, and on each in turn, busiest first.
func (d *Dispatcher) handOff(ctx context.Context, change homes.Change) {
	now := d.config.Homes.Now().Workers
	next := d.config.Homes.After(change).Workers
	snapshot := d.config.Catalog.Snapshot()
	moves := map[*peer.Peer][]core.Resident{}
	for _, r := range d.config.Pool.Residents() {
		home := next.Home(string(r.Worker), homes.Serving)
		moving := !home.Self && home.Name != now.Home(string(r.Worker), homes.Serving).Name
		// A draining node's hosts are not started ahead. A successor would pass calls on to the host that is about to stop.
		isHandedOver := r.Host && change.Node != "" && change.Weight == 0
		moving = moving && !isHandedOver
		if moving && snapshot.Serves(r.Ref) && r.WorthHandingOff() {
			moves[home] = append(moves[home], r)
		}
	}
	parallel.Each(slices.Collect(maps.Keys(moves)), func(home *peer.Peer) {
		for _, r := range moves[home] {
			if _, err := adoptMethod.Call(ctx, home, r); err != nil {
				d.config.Log.Warn("a hand-off stopped early; the rest will start cold", "to", home.Name, "error", err)
				return
			}
		}
	})
}
