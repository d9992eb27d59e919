package ring

import (
	"math"
	"math/bits"
)

// contest is weighted rendezvous hashing. For a key, each server draws a
// uniform x and finishes at −ln(1−x)/weight; the earliest wins.
//
// A logarithm for each server would be slow. But −ln(1−x) ≥ x, so a server can
// finish by time t only if x ≤ t×weight. The sieve tests that for all servers at
// once, and only the few that pass are timed. The sieve never drops a winner,
// so answers do not depend on which sieve the CPU runs.
type contest struct {
	blocks []block // shared by all subsets
	mask   bitset  // servers in the subset that are up
	weight float64 // of those servers
}

// block holds 64 servers, a column for each field, as the vector sieve reads them.
type block struct {
	seedA, seedB [64]uint32
	weight       [64]float32
}

const (
	mixA = 0x9e3779b1
	mixB = 0x85ebca77
	// drawRange is one more than the largest draw.
	drawRange = 1 << 31
	// firstPass is how many servers are expected to pass the first sieve. With
	// none, about one time in twenty, the sieve runs again with a later deadline.
	firstPass = 3
	// sieveSlack covers the sieve's float32 rounding.
	sieveSlack = 1.0001
)

func newContest(servers []Server) *contest {
	all := &contest{blocks: make([]block, (len(servers)+63)/64), mask: newBitset(len(servers))}
	for i, s := range servers {
		b := &all.blocks[i/64]
		seed := hashString(s.Name, serverSalt)
		b.seedA[i%64] = uint32(seed)
		b.seedB[i%64] = uint32(seed >> 32)
		b.weight[i%64] = float32(s.Weight)
		if !s.Down {
			all.mask.add(i)
			all.weight += float64(s.Weight)
		}
	}
	return all
}

func (c *contest) subset(keep bitset, servers []Server) *contest {
	sub := &contest{blocks: c.blocks, mask: keep}
	for i := range keep {
		keep[i] &= c.mask[i]
	}
	for i, s := range servers {
		if keep.has(i) {
			sub.weight += float64(s.Weight)
		}
	}
	return sub
}

func (b *block) draw(key uint64, lane int) uint32 {
	h := (uint32(key) ^ b.seedA[lane]) * mixA
	h ^= h >> 15
	h += uint32(key>>32) ^ b.seedB[lane]
	return h * mixB >> 1
}

// sievePlain sets a bit in passed for each server whose draw is at most limit × its weight.
func sievePlain(blocks []block, key uint64, limit float32, passed []uint64) {
	for i := range blocks {
		b := &blocks[i]
		var word uint64
		for lane := range 64 {
			if float32(int32(b.draw(key, lane))) <= limit*b.weight[lane] {
				word |= 1 << lane
			}
		}
		passed[i] = word
	}
}

// finish is a server's result. Equal times go to the lower index.
type finish struct {
	time   float64
	server int
}

var beforeAll = finish{time: -1, server: -1}

func (f finish) before(g finish) bool {
	return f.time < g.time || f.time == g.time && f.server < g.server
}

// next returns the server that finishes first after last, or -1 as its server.
func (c *contest) next(key uint64, last finish) finish {
	if c.weight == 0 {
		return beforeAll
	}
	const never = 32 // later than any finish: −ln(2⁻³²) is 22.2
	for lead := firstPass / c.weight; ; lead *= 3 {
		deadline := max(last.time, 0) + lead
		best := c.earliest(key, last, deadline)
		if best.server >= 0 || deadline > never {
			return best
		}
	}
}

func (c *contest) earliest(key uint64, last finish, deadline float64) finish {
	best := finish{time: deadline, server: -1}
	limit := float32(deadline * drawRange * sieveSlack)
	var passed [32]uint64
	for base := 0; base < len(c.blocks); base += len(passed) {
		blocks := c.blocks[base:min(base+len(passed), len(c.blocks))]
		sieve(blocks, key, limit, passed[:])
		for i := range blocks {
			for word := passed[i] & c.mask[base+i]; word != 0; word &= word - 1 {
				lane := bits.TrailingZeros64(word)
				x := (float64(blocks[i].draw(key, lane)) + 0.5) / drawRange
				weight := float64(blocks[i].weight[lane])
				if x > best.time*weight*sieveSlack {
					continue
				}
				f := finish{negLog(1-x) / weight, (base+i)*64 + lane}
				if last.before(f) && f.before(best) {
					best = f
				}
			}
		}
	}
	return best
}

func (c *contest) pick(key string) int {
	return c.next(hashString(key, keySalt), beforeAll).server
}

func (c *contest) walk(key string, servers []Server, yield func(string) bool) {
	hash := hashString(key, keySalt)
	for f := c.next(hash, beforeAll); f.server >= 0; f = c.next(hash, f) {
		if !yield(servers[f.server].Name) {
			return
		}
	}
}

// negLog is −ln(u) for 0 < u < 1, to nine digits. math.Log may differ in its
// last bit between CPUs. Here every product is rounded by a conversion, which
// forbids fused instructions, so the result is the same everywhere.
func negLog(u float64) float64 {
	halvings := 0.0
	for u < math.Sqrt2/2 {
		u *= 2
		halvings++
	}
	s := (1 - u) / (1 + u)
	square := float64(s * s)
	sum := 2.0 / 11
	for _, coefficient := range [...]float64{2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2} {
		sum = float64(sum*square) + coefficient
	}
	return float64(sum*s) + float64(halvings*math.Ln2)
}
