package ring

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"unsafe"
)

// circle holds the sorted points of both ketama schemes. Hashes and owners are
// apart, so a point has no padding and a search touches only hashes. Points
// that collide are all kept, in server order, because a subset may drop the
// one that hides the others.
type circle struct {
	hashes []uint32
	wide   []uint32 // owners under Ketama
	narrow []uint16 // owners under KetamaCompact
	points []int    // for each server; 0 outside the subset
	up     int      // servers that have points and are not down
}

func newCircle(servers []Server, set settings, compact bool) (*circle, error) {
	if compact && len(servers) > MaxCompactServers {
		return nil, fmt.Errorf("ring: %d servers; %s holds at most 65,536. Use %s or %s", len(servers), KetamaCompact,
			Rendezvous, Ketama)
	}
	points := make([]int, len(servers))
	total := 0.0
	for i, s := range servers {
		n := max(math.Round(float64(s.Weight)*set.pointsPerWeight), 1)
		total += n
		if total > MaxPoints {
			return nil, fmt.Errorf("ring: the weights need over %d points; lower the weights or the points, or use %s",
				MaxPoints, Rendezvous)
		}
		points[i] = int(n)
	}
	c := emptyCircle(points, servers, compact)
	for _, p := range sortedPoints(servers, points, int(total)) {
		c.add(uint32(p>>32), int(uint32(p)))
	}
	return c, nil
}

func emptyCircle(points []int, servers []Server, compact bool) *circle {
	c := &circle{points: points}
	total := 0
	for i, n := range points {
		total += n
		if n > 0 && !servers[i].Down {
			c.up++
		}
	}
	c.hashes = make([]uint32, 0, total)
	if compact {
		c.narrow = make([]uint16, 0, total)
	} else {
		c.wide = make([]uint32, 0, total)
	}
	return c
}

// sortedPoints returns hash<<32|server for every point. It deals them into
// buckets by their top bits first, so that each sort fits the CPU's cache.
func sortedPoints(servers []Server, points []int, total int) []uint64 {
	const bucketBits = 12
	var ends [1<<bucketBits + 1]int
	for i, s := range servers {
		eachPoint(s.Name, points[i], func(h uint32) { ends[h>>(32-bucketBits)+1]++ })
	}
	for b := range 1 << bucketBits {
		ends[b+1] += ends[b]
	}
	all := make([]uint64, total)
	for i, s := range servers {
		eachPoint(s.Name, points[i], func(h uint32) {
			at := &ends[h>>(32-bucketBits)]
			all[*at] = uint64(h)<<32 | uint64(i)
			*at++
		})
	}
	start := 0
	for _, end := range ends {
		slices.Sort(all[start:end])
		start = end
	}
	return all
}

// eachPoint derives points as nginx does: each is the CRC-32 of the host, a
// zero byte, the port and the point before it.
func eachPoint(name string, n int, visit func(uint32)) {
	host := name
	port := ""
	if len(name) >= 5 && strings.EqualFold(name[:5], "unix:") {
		host = name[5:]
	} else if rest := strings.TrimRight(name, "0123456789"); strings.HasSuffix(rest, ":") {
		host = rest[:len(rest)-1]
		port = name[len(rest):]
	}
	base := crc32.ChecksumIEEE([]byte(host + "\x00" + port))
	previous := make([]byte, 4)
	for range n {
		h := crc32.Update(base, crc32.IEEETable, previous)
		binary.LittleEndian.PutUint32(previous, h)
		visit(h)
	}
}

func (c *circle) add(hash uint32, owner int) {
	c.hashes = append(c.hashes, hash)
	if c.narrow != nil {
		c.narrow = append(c.narrow, uint16(owner))
	} else {
		c.wide = append(c.wide, uint32(owner))
	}
}

func (c *circle) owner(point int) int {
	if c.narrow != nil {
		return int(c.narrow[point])
	}
	return int(c.wide[point])
}

// hidden reports whether an earlier point has the same hash.
func (c *circle) hidden(point int) bool {
	return point > 0 && c.hashes[point] == c.hashes[point-1]
}

func (c *circle) subset(keep bitset, servers []Server) *circle {
	points := slices.Clone(c.points)
	for i := range points {
		if !keep.has(i) {
			points[i] = 0
		}
	}
	sub := emptyCircle(points, servers, c.narrow != nil)
	for p, h := range c.hashes {
		if owner := c.owner(p); keep.has(owner) {
			sub.add(h, owner)
		}
	}
	return sub
}

// first returns the first point at or after the key. The circle must have one.
func (c *circle) first(key string) int {
	hash := crc32.ChecksumIEEE(unsafe.Slice(unsafe.StringData(key), len(key)))
	p, _ := slices.BinarySearch(c.hashes, hash)
	return p % len(c.hashes)
}

// step returns the point that a walk from start meets n-th, or -1 if it passes
// over that one. A walk goes round twice: first over the points that nginx
// keeps, then over the hidden ones, so that it finds every server.
func (c *circle) step(start, n int) int {
	p := (start + n) % len(c.hashes)
	if c.hidden(p) != (n >= len(c.hashes)) {
		return -1
	}
	return p
}

// live returns the owner of the first point from start whose server is up.
func (c *circle) live(start int, servers []Server) int {
	for n := 0; ; n++ {
		if p := c.step(start, n); p >= 0 && !servers[c.owner(p)].Down {
			return c.owner(p)
		}
	}
}

func (c *circle) pick(key string, servers []Server) int {
	if c.up == 0 {
		return -1
	}
	return c.live(c.first(key), servers)
}

func (c *circle) walk(key string, servers []Server, yield func(string) bool) {
	if c.up == 0 {
		return
	}
	// The set lives on the stack. Past its size servers share bits, and a hit
	// is checked against the points already passed.
	var words [MaxCompactServers / 64]uint64
	seen := bitset(words[:])
	start := c.first(key)
	for n, left := 0, c.up; left > 0; n++ {
		p := c.step(start, n)
		if p < 0 || servers[c.owner(p)].Down {
			continue
		}
		owner := c.owner(p)
		if seen.has(owner%MaxCompactServers) && (len(servers) <= MaxCompactServers || c.passed(owner, start, n)) {
			continue
		}
		seen.add(owner % MaxCompactServers)
		left--
		if !yield(servers[owner].Name) {
			return
		}
	}
}

func (c *circle) passed(owner, start, steps int) bool {
	for n := range steps {
		if p := c.step(start, n); p >= 0 && c.owner(p) == owner {
			return true
		}
	}
	return false
}
