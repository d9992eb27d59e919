// Package homes turns the live nodes of this node's data center into rings,
// one for Workers and one for cached URLs, and names the home of a key. During
// a migration there are two of each, side by side.
package homes

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/ring"
)

// Homes follows the cluster and the catalog.
type Homes struct {
	cluster  *peer.Cluster
	catalog  *catalog.Catalog
	lookups  *prometheus.CounterVec
	current  atomic.Pointer[Rings]
	building sync.Mutex
}

// New returns the homes of a cluster.
func New(cluster *peer.Cluster, c *catalog.Catalog, metrics prometheus.Registerer) *Homes {
	return &Homes{cluster: cluster, catalog: c, lookups: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_ring_requests_total", Help: "Requests that this node placed, by the ring's use and version.",
	}, []string{"use", "version"})}
}

// Rings is the homes at one moment.
type Rings struct {
	*peer.View
	State   *catalog.Rings
	Workers *Pair

	everywhere func() *ring.Ring
	regions    func() map[string]*ring.Ring
	cache      *Pair
	subsets    sync.Map // features, joined, to *Pair
}

// Pair is a ring, and during a migration the one that is to replace it.
type Pair struct {
	view    *peer.View
	percent float64
	current *Ring
	next    *Ring // nil outside a migration
}

// Ring is a ring of live nodes.
type Ring struct {
	catalog.RingVersion
	view     *peer.View
	ring     *ring.Ring
	requests prometheus.Counter
}

// Change is what is about to move homes: a node's next weight, or the next state of the rings.
type Change struct {
	Node   string         `json:"node,omitempty"`
	Weight int            `json:"weight,omitempty"`
	Rings  *catalog.Rings `json:"rings,omitempty"`
}

// Now returns the homes as they are.
func (h *Homes) Now() *Rings {
	rings := h.current.Load()
	view := h.cluster.View()
	state := h.catalog.Snapshot().Rings()
	if rings != nil && rings.View == view && rings.State == state {
		return rings
	}
	// A ketama ring takes a while to build, and requests use the old one meanwhile.
	if rings == nil {
		h.building.Lock()
	} else if !h.building.TryLock() {
		return rings
	}
	defer h.building.Unlock()
	rings = h.After(Change{})
	h.current.Store(rings)
	return rings
}

// After returns the homes as they will be after a change.
func (h *Homes) After(change Change) *Rings {
	r := &Rings{View: h.cluster.View(), State: change.Rings}
	if r.State == nil {
		r.State = h.catalog.Snapshot().Rings()
	}
	var all, workers, caches []ring.Server
	for _, p := range r.Peers {
		weight := p.Weight
		if p.Name == change.Node {
			weight = change.Weight
		}
		if weight > 0 {
			all = append(all, ring.Server{Name: p.Name, Weight: 1})
		}
		if p.Datacenter != r.Self.Datacenter {
			continue
		}
		if weight > 0 {
			workers = append(workers, ring.Server{Name: p.Name, Weight: weight})
		}
		if p.CacheMiB > 0 {
			caches = append(caches, ring.Server{Name: p.Name, Weight: p.CacheMiB, Features: p.Features})
		}
	}
	r.everywhere = sync.OnceValue(func() *ring.Ring {
		built, _ := ring.New(ring.Rendezvous, all)
		return built
	})
	r.regions = sync.OnceValue(func() map[string]*ring.Ring { return buildRegions(r.View) })
	r.Workers = h.pair(r, "workers", workers, 1024)
	r.cache = h.pair(r, "cache", caches, 1)
	return r
}

// maxPoints bounds a ketama ring. Past it every node's points are halved.
const maxPoints = 1 << 21

func (h *Homes) pair(r *Rings, use string, servers []ring.Server, pointsPerWeight float64) *Pair {
	total := 0.0
	for _, s := range servers {
		total += float64(s.Weight)
	}
	for total*pointsPerWeight > maxPoints {
		pointsPerWeight /= 2
	}
	build := func(version catalog.RingVersion) *Ring {
		built, err := ring.New(version.Scheme, servers, ring.WithPoints(pointsPerWeight))
		if err != nil {
			// Names and weights were checked, so the scheme is from a later release.
			built, _ = ring.New(ring.Rendezvous, servers)
		}
		return &Ring{version, r.View, built, h.lookups.WithLabelValues(use, strconv.Itoa(version.Version))}
	}
	p := &Pair{view: r.View, percent: r.State.PercentIn(r.Self.Datacenter), current: build(r.State.Current)}
	if r.State.Next != nil {
		p.next = build(*r.State.Next)
	}
	return p
}

// Cache returns the rings of the caching nodes that have all the features.
func (r *Rings) Cache(features []string) *Pair {
	if len(features) == 0 {
		return r.cache
	}
	name := strings.Join(features, ",")
	if subset, ok := r.subsets.Load(name); ok {
		return subset.(*Pair)
	}
	having := func(all *Ring) *Ring {
		if all == nil {
			return nil
		}
		return &Ring{all.RingVersion, all.view, all.ring.Having(features...), all.requests}
	}
	subset := &Pair{r.View, r.cache.percent, having(r.cache.current), having(r.cache.next)}
	r.subsets.Store(name, subset)
	return subset
}

// rolloutPoint is the percentage of a migration above which a key uses the next ring.
// It never changes, so raising the percentage only adds keys.
func rolloutPoint(key string) float64 {
	const salt = 0x6469616c
	return 100 * float64(xxh3.HashStringSeed(key, salt)>>11) / (1 << 53)
}

// Choose returns the ring that places a key, and the other one, which may be nil.
func (p *Pair) Choose(key string) (chosen, other *Ring) {
	if p.percent > 0 && rolloutPoint(key) < p.percent {
		return p.next, p.current
	}
	return p.current, p.next
}

// Place is Ranked on the key's ring, and counts a request for that ring.
func (p *Pair) Place(key string, into []*peer.Peer) []*peer.Peer {
	chosen, _ := p.Choose(key)
	chosen.requests.Inc()
	return chosen.Ranked(key, into)
}

// Home is the first node in the key's ranking that can do the job.
func (p *Pair) Home(key string, job Job) *peer.Peer {
	chosen, _ := p.Choose(key)
	return job.first(p.view, chosen.ring.Walk(key))
}

// Ranked fills into, up to its capacity, with the nodes that a key prefers, and that can serve.
func (r *Ring) Ranked(key string, into []*peer.Peer) []*peer.Peer {
	for name := range r.ring.Walk(key) {
		if p := r.view.Find(name); Serving.Fits(p) {
			into = append(into, p)
			if len(into) == cap(into) {
				break
			}
		}
	}
	return into
}

// Explanation says why a key goes where it does.
type Explanation struct {
	Key        string   `json:"key"`
	Datacenter string   `json:"datacenter"`
	Features   []string `json:"features,omitempty"`
	// The key uses the next ring while its RolloutPoint is below Percent.
	RolloutPoint float64      `json:"dial"`
	Percent      float64      `json:"percent"`
	Rings        []RingAnswer `json:"rings"`
}

// Why is where a URL leads: through which waiting room, by which route, to which Worker, and to which node.
type Why struct {
	Room   string            `json:"room,omitempty"`
	Route  string            `json:"route"`
	Worker catalog.WorkerKey `json:"worker,omitempty"`
	Explanation
}

// RingAnswer is one ring's answer.
type RingAnswer struct {
	catalog.RingVersion
	Chosen bool `json:"chosen"`
	// Ranking has the first few nodes, and Avoided those of them to which a send just failed.
	Ranking []string `json:"ranking"`
	Avoided []string `json:"avoided,omitempty"`
}

// Explain explains a key.
func (p *Pair) Explain(key string) Explanation {
	t := Explanation{
		Key:          key,
		Datacenter:   p.view.Self.Datacenter,
		RolloutPoint: math.Floor(rolloutPoint(key)*1000) / 1000,
		Percent:      p.percent,
	}
	chosen, _ := p.Choose(key)
	for _, r := range slices.DeleteFunc([]*Ring{p.current, p.next}, func(r *Ring) bool { return r == nil }) {
		answer := RingAnswer{RingVersion: r.RingVersion, Chosen: r == chosen}
		for name := range r.ring.Walk(key) {
			if !Serving.Fits(p.view.Find(name)) {
				answer.Avoided = append(answer.Avoided, name)
			}
			answer.Ranking = append(answer.Ranking, name)
			if len(answer.Ranking) == 3 {
				break
			}
		}
		t.Rings = append(t.Rings, answer)
	}
	return t
}

// InRegion returns a key's home among the nodes of a region. It returns nil if the region has
// no node, or includes this node's data center.
func (r *Rings) InRegion(region, key string) *peer.Peer {
	if region == "" {
		return nil
	}
	regional := r.regions()[region]
	if regional == nil {
		return nil
	}
	for name := range regional.Walk(key) {
		if p := r.Find(name); Storing.Fits(p) {
			return p
		}
	}
	return nil
}

// buildRegions returns a ring for each region that has no node in this data center.
func buildRegions(view *peer.View) map[string]*ring.Ring {
	servers := map[string][]ring.Server{}
	local := map[string]bool{}
	for _, p := range view.Peers {
		if p.Weight == 0 {
			continue
		}
		for _, region := range slices.Compact(slices.Sorted(slices.Values(p.Regions))) {
			servers[region] = append(servers[region], ring.Server{Name: p.Name, Weight: 1})
			local[region] = local[region] || p.Datacenter == view.Self.Datacenter
		}
	}
	rings := map[string]*ring.Ring{}
	for region := range servers {
		if !local[region] {
			rings[region], _ = ring.New(ring.Rendezvous, servers[region])
		}
	}
	return rings
}

// Global returns a key's one home among all data centers. A draining node has none, unless it is alone.
func (h *Homes) Global(key string) *peer.Peer {
	r := h.Now()
	name, _ := r.everywhere().Pick(key)
	return cmp.Or(r.Find(name), r.Self)
}

// GlobalFor is Global for work that any node can take over at any moment. It passes over those that cannot do the job.
func (h *Homes) GlobalFor(key string, job Job) *peer.Peer {
	r := h.Now()
	return job.first(r.View, r.everywhere().Walk(key))
}
