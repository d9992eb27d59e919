package core

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Has reports whether the node has an instance of the version that takes ordinary requests, or is starting one.
func (c *Core) Has(ref catalog.Ref) bool { return c.workers[ref.Worker].find(ref) != nil }

// IsRunning reports whether a request for the version would wait for no start and no thaw.
func (c *Core) IsRunning(ref catalog.Ref) bool {
	in := c.workers[ref.Worker].find(ref).bestInstance()
	return in != nil && in.state.running()
}

// Instances yields all that have not ended. No event may be reported during the loop.
func (c *Core) Instances() iter.Seq[*Instance] { return slices.Values(c.instances) }

// Totals sums up the node.
type Totals struct {
	Instances, Saturated int
	Memory               int64
	// Frozen is how many of the instances are, and Disk what their images take.
	Frozen int
	Disk   int64
}

// Totals returns the node's sums.
func (c *Core) Totals() Totals {
	return Totals{
		Instances: len(c.instances),
		Saturated: c.saturated,
		Memory:    c.used,
		Frozen:    c.frozen.count,
		Disk:      c.frozen.disk,
	}
}

// Resident describes a version that is running or frozen on a node. Nodes send it to each other, and the API shows it.
type Resident struct {
	catalog.Ref
	Instances int           `json:"instances"`
	PIDs      []int         `json:"pids,omitempty"`
	InFlight  int           `json:"in_flight"`
	Memory    int64         `json:"memory_bytes"`
	StartCost time.Duration `json:"start_ns"`
	// Frozen is how many of the instances are.
	Frozen int `json:"frozen,omitempty"`
	// Total is the use of all the Worker's versions, for as long as the node has remembered it.
	Total usage.Count `json:"total"`
	// Requests is the Worker's decayed count as of its last request, which was Idle ago.
	Requests float64       `json:"requests"`
	Idle     time.Duration `json:"idle_ns"`
}

// FromDailyUse describes a version that is not on the node, and has had so many requests in about a day.
func FromDailyUse(ref catalog.Ref, requests float64) Resident {
	const day = 24 * time.Hour
	return Resident{Ref: ref, Requests: requests * float64(eviction.HalfLife) / float64(day), Idle: eviction.HalfLife}
}

func (r Resident) popularity(now time.Duration) eviction.Usage {
	return eviction.Usage{Count: r.Requests, Last: now - r.Idle}
}

// Residents lists the versions that are running or frozen, in no useful order. pid may be nil.
func (c *Core) Residents(now time.Duration, pid func(*Instance) int) []Resident {
	all := make([]Resident, 0, len(c.instances))
	for _, in := range c.instances {
		if !in.state.takesRequests() || in.version.quarantine || in != in.version.instances[0] {
			continue
		}
		if r := in.version.describe(now, pid); r.Instances > 0 {
			all = append(all, r)
		}
	}
	return all
}

func (v *version) describe(now time.Duration, pid func(*Instance) int) Resident {
	w := v.worker
	r := Resident{Ref: v.ref, Total: w.total, Requests: w.popularity.Count, Idle: now - w.popularity.Last}
	for _, in := range v.instances {
		if in.state.starting() {
			continue
		}
		r.Instances++
		if in.state == Frozen || in.parked {
			r.Frozen++
		}
		r.InFlight += in.inFlight
		r.Memory += in.memory
		r.StartCost = in.startCost
		if pid != nil {
			r.PIDs = append(r.PIDs, pid(in))
		}
	}
	return r
}

// WorthHandingOff reports whether the version should start on its next home before a change of
// the ring. One that is frozen and seldom asked for does not hold that up, and is filled in later, as is a parked host.
func (r Resident) WorthHandingOff() bool {
	return r.Frozen == 0 || !r.Host && r.popularity(0).CountAt(0) >= 1
}

// SortBusiestFirst orders residents by their decayed counts of requests.
func SortBusiestFirst(residents []Resident) {
	slices.SortStableFunc(residents, func(a, b Resident) int {
		return cmp.Compare(b.popularity(0).CountAt(0), a.popularity(0).CountAt(0))
	})
}

// SetMeter gives the name under which the use of an instance's Worker is reported.
// Another name than before means another Worker, which starts at zero.
func (c *Core) SetMeter(in *Instance, meter catalog.WorkerKey) {
	w := in.version.worker
	if w.meter != "" && w.meter != meter {
		c.replaced[w.meter] = c.replaced[w.meter].Plus(w.total, 1).Plus(w.reported, -1)
		w.total = usage.Count{}
		w.reported = usage.Count{}
	}
	w.meter = meter
}

// TakeUsage returns what Workers have used since it was last called, by their meters.
func (c *Core) TakeUsage() usage.Counts {
	counts := usage.Counts{}
	maps.Copy(counts, c.replaced)
	clear(c.replaced)
	for _, w := range c.workerList {
		if w.total != w.reported {
			meter := cmp.Or(w.meter, w.key)
			counts[meter] = counts[meter].Plus(w.total, 1).Plus(w.reported, -1)
			w.reported = w.total
		}
	}
	return counts
}

// CPU returns what all instances have used so far.
func (c *Core) CPU() time.Duration { return c.cpu }
