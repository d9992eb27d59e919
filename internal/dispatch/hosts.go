package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/dispatch/placement"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// Any host of a group can take any call, but passes it on if the object runs in another. An object
// starts in the host that first calls it. So its calls all go to one member's node, chosen by
// rendezvous hashing, and to the Worker's home while no other member is known.

const (
	// maxMoves bounds how often one call is placed anew because its host was leaving.
	maxMoves = 8
	// membersLast is how long what a host has said of its group is good for. It is shorter than a group stays awake.
	membersLast = 10 * time.Second
)

// members is what this node knows of a group that has hosts on several nodes, or is busy.
type members struct {
	mu      sync.Mutex
	nodes   []string
	heardAt time.Time
	// busy has the nodes that have refused a call since they last took one at once.
	busy map[string]bool
}

// objectHash tells apart the objects that calls to a Worker's hosts are for. A Workflow's instances all count as one.
func (c *Call) objectHash() uint64 {
	switch {
	case c.Context == nil || !c.Host:
		return 0
	case c.Worker.IsKVOrD1():
		// Several entrypoints lead to one namespace or database.
		return xxh3.Hash(c.Context.Entry.Props)
	case c.Context.Entry.Object != nil:
		return xxh3.HashString(c.Context.Entry.Object.ID)
	}
	return xxh3.HashString(c.Context.Entry.Entrypoint) ^ xxh3.Hash(c.Context.Entry.Props)
}

// callHost runs a call in one of its Worker's hosts.
func (d *Dispatcher) callHost(ctx context.Context, call *Call) (Result, error) {
	nodes := d.placeHost(call)
	offer := admission.Ask
	for moves := 0; len(nodes) > 0 && moves <= maxMoves; {
		if len(nodes) == 1 {
			offer = admission.Insist
		}
		result, err := d.offer(ctx, call, nodes[0], offer, len(nodes) > 1)
		refusal, refused := errors.AsType[pool.Refusal](err)
		if !refused {
			if err == nil {
				d.noteMembers(call.Worker, result, offer)
			}
			return result, err
		}
		switch verdict := admission.Verdict(refusal); {
		case !call.Request.Rewind(), verdict == admission.Busy && offer == admission.Insist:
			nodes = nil
		case verdict == admission.Busy:
			d.growIfAllAreBusy(call.Ref, nodes)
			offer = admission.Insist
		case verdict == admission.Moved:
			moves++
			nodes = d.placeHost(call)
		default:
			nodes = nodes[1:]
			offer = admission.Ask
		}
	}
	d.metrics.shed.Inc()
	return Result{}, fault.Overloaded
}

// placeHost lists the nodes to offer a call to: the members', then those of the Worker's ranking, and at last this one.
func (d *Dispatcher) placeHost(call *Call) []*peer.Peer {
	rings := d.config.Homes.Now()
	if d.config.Policy == policy.Local && homes.Storing.Fits(rings.Self) {
		return []*peer.Peer{rings.Self}
	}
	var nodes []*peer.Peer
	if regional := rings.InRegion(call.Region, string(call.Worker)); regional != nil {
		nodes = append(nodes, regional)
	}
	nodes = append(nodes, d.membersFor(call, rings)...)
	nodes = append(nodes, rings.Workers.Place(string(call.Worker), make([]*peer.Peer, 0, len(nodes)+1+placement.Reach))...)
	var usable []*peer.Peer
	for _, p := range nodes {
		if homes.Storing.Fits(p) && !slices.Contains(usable, p) {
			usable = append(usable, p)
		}
	}
	if !slices.Contains(usable, rings.Self) {
		usable = append(usable, rings.Self)
	}
	return usable
}

// membersFor returns the known members' nodes in this data center, in the order in which the call's object prefers them.
func (d *Dispatcher) membersFor(call *Call, rings *homes.Rings) (nodes []*peer.Peer) {
	known, ok := d.members.Load(call.Worker)
	if !ok {
		return nil
	}
	group := known.(*members)
	group.mu.Lock()
	names := group.nodes
	group.mu.Unlock()
	for _, name := range names {
		if p := rings.Find(name); p != nil && p.Datacenter == rings.Self.Datacenter {
			nodes = append(nodes, p)
		}
	}
	object := call.objectHash()
	slices.SortFunc(nodes, func(a, b *peer.Peer) int {
		return cmp.Compare(xxh3.HashStringSeed(b.Name, object), xxh3.HashStringSeed(a.Name, object))
	})
	return nodes
}

// lockMembers returns a Worker's record, locked and marked as fresh.
func (d *Dispatcher) lockMembers(worker catalog.WorkerKey) *members {
	known, ok := d.members.Load(worker)
	if !ok {
		known, _ = d.members.LoadOrStore(worker, &members{busy: map[string]bool{}})
	}
	group := known.(*members)
	group.mu.Lock()
	group.heardAt = time.Now()
	return group
}

func (d *Dispatcher) noteMembers(worker catalog.WorkerKey, result Result, offer admission.Offer) {
	if _, known := d.members.Load(worker); !known && len(result.Members) == 0 {
		return
	}
	group := d.lockMembers(worker)
	defer group.mu.Unlock()
	group.nodes = result.Members
	if offer == admission.Ask {
		delete(group.busy, result.Node)
	}
}

// growIfAllAreBusy notes that the first of the nodes is busy. If all members are, the next node that has no host starts one.
func (d *Dispatcher) growIfAllAreBusy(ref catalog.Ref, nodes []*peer.Peer) {
	group := d.lockMembers(ref.Worker)
	defer group.mu.Unlock()
	group.busy[nodes[0].Name] = true
	for _, p := range nodes[1:] {
		if !slices.Contains(group.nodes, p.Name) {
			if p.Weight > 0 && d.config.Policy == policy.Adaptive {
				d.hintAt(p, hint{Ref: ref})
			}
			return
		}
		if !group.busy[p.Name] {
			return
		}
	}
}

func (d *Dispatcher) forgetMembers() {
	for worker, known := range d.members.Range {
		group := known.(*members)
		group.mu.Lock()
		if time.Since(group.heardAt) > membersLast {
			d.members.Delete(worker)
		}
		group.mu.Unlock()
	}
}
