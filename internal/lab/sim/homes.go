package sim

import "github.com/hearth-workers/hearth/ring"

// homes is the ring, with each Worker's ranking kept until the ring changes.
type homes struct {
	sim      *simulation
	byName   map[string]*node
	ring     *ring.Ring
	members  int
	epoch    int
	rankings []ranking
}

type ranking struct {
	epoch int
	nodes []*node
}

func newHomes(s *simulation) *homes {
	h := &homes{sim: s, byName: map[string]*node{}, rankings: make([]ranking, len(s.Workers))}
	for _, n := range s.nodes {
		h.byName[n.Name] = n
	}
	return h
}

// build returns the ring as it is, except for one node's weight.
func (h *homes) build(changed *node, weight int) (r *ring.Ring, members int) {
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
	return r, len(servers)
}

func (s *simulation) membersChanged() {
	s.entries = s.entries[:0]
	for _, n := range s.nodes {
		if n.up {
			s.entries = append(s.entries, n)
		}
	}
	s.homes.ring, s.homes.members = s.homes.build(nil, 0)
	s.homes.epoch++
}

func (h *homes) ranked(worker int32, depth int) []*node {
	r := &h.rankings[worker]
	depth = min(depth, h.members)
	if r.epoch != h.epoch || len(r.nodes) < depth {
		// A visit that waits still has the old slice.
		r.epoch = h.epoch
		r.nodes = make([]*node, 0, depth)
		for name := range h.ring.Walk(h.sim.Workers[worker].Key) {
			r.nodes = append(r.nodes, h.byName[name])
			if len(r.nodes) == depth {
				break
			}
		}
	}
	return r.nodes[:depth]
}

// home is the Worker's, or the node that asks if the ring is empty.
func (h *homes) home(worker int32, asking *node) *node {
	if ranked := h.ranked(worker, 1); len(ranked) > 0 {
		return ranked[0]
	}
	return asking
}
