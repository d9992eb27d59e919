// Package homes turns the live nodes of this node's data center into a ring,
// and names the home of a key on it.
package homes

import (
	"sync/atomic"

	"github.com/hearth-workers/hearth/internal/peer"
	"github.com/hearth-workers/hearth/ring"
)

// Homes follows the cluster.
type Homes struct {
	cluster *peer.Cluster
	current atomic.Pointer[Rings]
}

// New returns the homes of a cluster.
func New(cluster *peer.Cluster) *Homes { return &Homes{cluster: cluster} }

// Rings is the homes at one moment.
type Rings struct {
	*peer.View
	workers *ring.Ring
}

// Change is a node's next weight.
type Change struct {
	Node       string `json:"node"`
	Datacenter string `json:"datacenter"`
	Weight     int    `json:"weight"`
}

// Now returns the homes as they are.
func (h *Homes) Now() *Rings {
	rings := h.current.Load()
	if view := h.cluster.View(); rings == nil || rings.View != view {
		rings = build(view, Change{})
		h.current.Store(rings)
	}
	return rings
}

// After returns the homes as they will be after a change.
func (h *Homes) After(change Change) *Rings { return build(h.cluster.View(), change) }

func build(view *peer.View, change Change) *Rings {
	var servers []ring.Server
	for _, p := range view.Peers {
		weight := p.Weight
		if p.Name == change.Node {
			weight = change.Weight
		}
		if weight > 0 && p.Datacenter == view.Self.Datacenter {
			servers = append(servers, ring.Server{Name: p.Name, Weight: weight})
		}
	}
	workers, err := ring.New(ring.Rendezvous, servers)
	if err != nil {
		panic(err) // Names are unique, and each node checks its own weight.
	}
	return &Rings{View: view, workers: workers}
}

// Ranked fills into, up to its capacity, with the nodes that a key prefers. It
// passes over those to which a send just failed.
func (r *Rings) Ranked(key string, into []*peer.Peer) []*peer.Peer {
	for name := range r.workers.Walk(key) {
		if p := r.Find(name); !p.Avoided() {
			if into = append(into, p); len(into) == cap(into) {
				break
			}
		}
	}
	return into
}

// Home is the key's first choice, or this node if there is none.
func (r *Rings) Home(key string) *peer.Peer {
	var one [1]*peer.Peer
	if ranked := r.Ranked(key, one[:0]); len(ranked) > 0 {
		return ranked[0]
	}
	return r.Self
}
