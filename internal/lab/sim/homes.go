package sim

import "github.com/hearth-workers/hearth/ring"

// homes is the ring. A node has either its whole weight or none, so a Worker's ranking among
// those on the ring is its ranking among all nodes, with the others left out.
type homes struct {
	sim    *simulation
	byName map[string]*node
	// whole has every node, and members counts those that are on the ring now.
	whole   *ring.Ring
	members int
	// epoch counts the changes of the ring.
	epoch    int
	rankings []ranking
}

// ranking is the start of a Worker's, among all nodes and among those on the ring in an epoch.
type ranking struct {
	all    []*node
	epoch  int
	onRing []*node
}

func newHomes(s *simulation) *homes {
	h := &homes{sim: s, byName: map[string]*node{}, rankings: make([]ranking, len(s.Workers))}
	for _, n := range s.nodes {
		h.byName[n.Name] = n
	}
	h.whole = h.with(nil, 0)
	return h
}

// with returns the ring as it is, except for one node's weight.
func (h *homes) with(changed *node, weight int) *ring.Ring {
	var servers []ring.Server
	for _, n := range h.sim.nodes {
		server := ring.Server{Name: n.Name, Weight: n.weight}
		if n == changed {
			server.Weight = weight
		}
		if server.Weight > 0 {
			servers = append(servers, server)
		}
	}
	r, err := ring.New(ring.Rendezvous, servers)
	if err != nil {
		panic(err) // A Setup's nodes have distinct names.
	}
	return r
}

func (s *simulation) membersChanged() {
	s.entries = s.entries[:0]
	s.homes.members = 0
	for _, n := range s.nodes {
		if n.up {
			s.entries = append(s.entries, n)
		}
		if n.weight > 0 {
			s.homes.members++
		}
	}
	s.homes.epoch++
}

// ranked returns the first nodes of a Worker's ranking among those on the ring.
func (h *homes) ranked(worker int32, depth int) []*node {
	r := &h.rankings[worker]
	depth = min(depth, h.members)
	if r.epoch == h.epoch && len(r.onRing) >= depth {
		return r.onRing[:depth]
	}
	r.epoch = h.epoch
	// A visit that waits still has the old slice.
	r.onRing = make([]*node, 0, depth)
	for rank := 0; len(r.onRing) < depth; rank++ {
		if rank == len(r.all) {
			r.all = h.rankAll(worker, 2*max(rank, depth))
		}
		if r.all[rank].weight > 0 {
			r.onRing = append(r.onRing, r.all[rank])
		}
	}
	return r.onRing
}

func (h *homes) rankAll(worker int32, depth int) (nodes []*node) {
	for name := range h.whole.Walk(h.sim.Workers[worker].Key) {
		nodes = append(nodes, h.byName[name])
		if len(nodes) == depth {
			break
		}
	}
	return nodes
}

// home is the Worker's, or the node that asks if the ring is empty.
func (h *homes) home(worker int32, asking *node) *node {
	if all := h.rankings[worker].all; len(all) > 0 && all[0].weight > 0 {
		return all[0]
	}
	if ranked := h.ranked(worker, 1); len(ranked) > 0 {
		return ranked[0]
	}
	return asking
}
