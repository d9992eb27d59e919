package ring

import (
	"math"
	"unsafe"
)

// Stats describes how a ring spreads keys, and what it costs.
type Stats struct {
	// Bytes is the size of the lookup tables, without the list of servers.
	Bytes int
	// Points and Collisions are zero under [Rendezvous]. A collision is a point
	// that gets no key because another has the same 32-bit hash.
	Points, Collisions int
	// Shares is each server's exact share of all keys. It leaves out servers
	// that are down or outside the subset.
	Shares map[string]float64
	// Error is the root mean square of share ÷ fair share − 1 over those
	// servers: for equal weights, the coefficient of variation.
	Error float64
	// PredictedError is the Error to expect if points were random and never collided.
	PredictedError float64
	// Peak is the largest share ÷ fair share.
	Peak float64
}

// Stats measures the ring. It reads every point.
func (r *Ring) Stats() Stats {
	stats := Stats{Shares: map[string]float64{}}
	var members []int
	weight := 0.0
	points := 0.0
	for i, s := range r.servers {
		if r.contest != nil && r.contest.mask.has(i) || r.circle != nil && r.circle.points[i] > 0 && !s.Down {
			members = append(members, i)
			weight += float64(s.Weight)
		}
	}
	if r.contest != nil {
		stats.Bytes = len(r.contest.blocks)*int(unsafe.Sizeof(block{})) + 8*len(r.contest.mask)
		for _, i := range members {
			stats.Shares[r.servers[i].Name] = float64(r.servers[i].Weight) / weight
			stats.Peak = 1
		}
		return stats
	}

	c := r.circle
	stats.Points = len(c.hashes)
	stats.Bytes = 4*len(c.hashes) + 4*len(c.wide) + 2*len(c.narrow)
	if len(members) == 0 {
		return stats
	}
	arcs, collisions := c.arcs(r.servers)
	stats.Collisions = collisions
	for _, i := range members {
		points += float64(c.points[i])
	}
	for _, i := range members {
		share := float64(arcs[i]) / (1 << 32)
		load := share / (float64(r.servers[i].Weight) / weight)
		own := float64(c.points[i])
		stats.Shares[r.servers[i].Name] = share
		stats.Peak = max(stats.Peak, load)
		stats.Error += (load - 1) * (load - 1)
		stats.PredictedError += (points - own) / (own * (points + 1))
	}
	stats.Error = math.Sqrt(stats.Error / float64(len(members)))
	stats.PredictedError = math.Sqrt(stats.PredictedError / float64(len(members)))
	return stats
}

// arcs counts the key hashes that go to each server. Some server must be up.
func (c *circle) arcs(servers []Server) (arcs []int64, collisions int) {
	arcs = make([]int64, len(servers))
	owner := c.live(0, servers)
	for p := len(c.hashes) - 1; p >= 0; p-- {
		if c.hidden(p) {
			collisions++
			continue
		}
		if !servers[c.owner(p)].Down {
			owner = c.owner(p)
		}
		previous := int64(c.hashes[len(c.hashes)-1]) - 1<<32
		if p > 0 {
			previous = int64(c.hashes[p-1])
		}
		arcs[owner] += int64(c.hashes[p]) - previous
	}
	return arcs, collisions
}
