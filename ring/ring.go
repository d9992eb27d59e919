// Package ring gives every key a home among weighted servers, so that a change
// of servers moves as few keys as possible.
//
// A [Ring] is immutable. Lookups take no lock and allocate nothing, and the
// same servers give the same answers in any order and on any CPU.
package ring

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Scheme names a way to map keys to servers. A scheme's answers never change
// between releases.
type Scheme string

const (
	// Rendezvous is weighted highest-random-weight hashing. It has no points
	// and no built-in imbalance. A lookup scans the servers.
	Rendezvous Scheme = "rendezvous"
	// Ketama picks what nginx's "hash … consistent" picks.
	Ketama Scheme = "ketama"
	// KetamaCompact is Ketama with 6-byte points, for up to 65,536 servers.
	// Given the same number of points, the two give the same answers.
	KetamaCompact Scheme = "ketama-compact"
)

// Limits of a ring.
const (
	MaxServers        = 1 << 20
	MaxCompactServers = 1 << 16
	MaxWeight         = 1<<31 - 1
	MaxPoints         = 1 << 29
)

// Server is a member of a ring.
type Server struct {
	// Name identifies the server. To agree with nginx, write it exactly as the
	// upstream block does.
	Name string
	// Weight is the server's relative share of keys. Zero means 1.
	Weight int
	// Features are labels that [Ring.Having] selects by.
	Features []string
	// Down keeps the server in the ring but sends its keys to the next one.
	Down bool
}

// Ring maps keys to servers.
type Ring struct {
	servers []Server
	// Exactly one of circle and contest is set. They are not behind an
	// interface, since that would make every Walk's loop body escape.
	circle  *circle
	contest *contest
}

// New builds a ring. An empty list is valid, and gives a ring that picks nothing.
func New(scheme Scheme, servers []Server, options ...Option) (*Ring, error) {
	set := settings{pointsPerWeight: nginxPoints}
	for _, option := range options {
		if err := option(&set); err != nil {
			return nil, err
		}
	}
	servers, err := normalize(servers, set.listOrder)
	if err != nil {
		return nil, err
	}
	r := &Ring{servers: servers}
	switch scheme {
	case Rendezvous:
		r.contest = newContest(servers)
	case Ketama, KetamaCompact:
		r.circle, err = newCircle(servers, set, scheme == KetamaCompact)
	default:
		err = fmt.Errorf("ring: unknown scheme %q; use %s, %s or %s", scheme, Rendezvous, Ketama, KetamaCompact)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func normalize(given []Server, keepOrder bool) ([]Server, error) {
	if len(given) > MaxServers {
		return nil, fmt.Errorf("ring: %d servers; the limit is %d", len(given), MaxServers)
	}
	servers := slices.Clone(given)
	seen := make(map[string]bool, len(servers))
	for i := range servers {
		s := &servers[i]
		switch {
		case s.Name == "":
			return nil, errors.New("ring: a server has no name")
		case seen[s.Name]:
			return nil, fmt.Errorf("ring: server %q is listed twice; list it once with the sum of its weights", s.Name)
		case s.Weight < 0 || s.Weight > MaxWeight:
			return nil, fmt.Errorf("ring: server %q has weight %d; use 1 to %d", s.Name, s.Weight, MaxWeight)
		}
		seen[s.Name] = true
		s.Weight = max(s.Weight, 1)
		s.Features = slices.Clone(s.Features)
	}
	if !keepOrder {
		slices.SortFunc(servers, func(a, b Server) int { return strings.Compare(a.Name, b.Name) })
	}
	return servers, nil
}

// Pick returns the key's home. It reports false if no server is up.
func (r *Ring) Pick(key string) (name string, ok bool) {
	var i int
	if r.contest != nil {
		i = r.contest.pick(key)
	} else {
		i = r.circle.pick(key, r.servers)
	}
	if i < 0 {
		return "", false
	}
	return r.servers[i].Name, true
}

// Walk yields each server that is up once, in the key's order of preference:
// its home, then the server that takes over if the home is down, and so on.
func (r *Ring) Walk(key string) iter.Seq[string] {
	return func(yield func(string) bool) { r.walk(key, yield) }
}

func (r *Ring) walk(key string, yield func(string) bool) {
	if r.contest != nil {
		r.contest.walk(key, r.servers, yield)
	} else {
		r.circle.walk(key, r.servers, yield)
	}
}

// Having returns the ring of those servers that have all the features. Call it
// once for each set and keep the result: it costs a bit for each server under
// [Rendezvous], and a copy of the servers' points under the ketama schemes.
func (r *Ring) Having(features ...string) *Ring {
	keep := newBitset(len(r.servers))
	for i, s := range r.servers {
		if !slices.ContainsFunc(features, func(f string) bool { return !slices.Contains(s.Features, f) }) {
			keep.add(i)
		}
	}
	if r.contest != nil {
		return &Ring{servers: r.servers, contest: r.contest.subset(keep, r.servers)}
	}
	return &Ring{servers: r.servers, circle: r.circle.subset(keep, r.servers)}
}

type bitset []uint64

func newBitset(n int) bitset    { return make(bitset, (n+63)/64) }
func (b bitset) add(i int)      { b[i/64] |= 1 << (i % 64) }
func (b bitset) has(i int) bool { return b[i/64]&(1<<(i%64)) != 0 }
