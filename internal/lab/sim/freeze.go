package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
)

// About what `scripts/bench thaw` measures. A thaw's own cost is eviction.ThawCost.
const (
	// freezeToThaw is how many times as long a freeze takes.
	freezeToThaw = 4
	// memoryToImage is how many times as large an instance is as its compressed image.
	memoryToImage = 4
)

func freezeCost(memory int64, compressed bool) time.Duration {
	return freezeToThaw * eviction.ThawCost(memory, compressed)
}

// freeze never gives up half-way, so a request that comes meanwhile waits for the rest of it, and for a thaw.
func (n *node) freeze(in *core.Instance) {
	image := in.Memory()
	if in.Compressed() {
		image = min(image/memoryToImage, in.Disk())
	}
	n.after(freezeCost(in.Memory(), in.Compressed()), func() { n.core.Frozen(n.sim.now, in, core.FrozenInstance, image) })
}

func (n *node) thaw(in *core.Instance) {
	n.sim.figures.Thaws++
	n.prewarmHost(in)
	n.after(eviction.ThawCost(in.Memory(), in.Compressed())+n.join(in), func() { n.core.Thawed(n.sim.now, in, 0) })
}

// fill is a node's work of starting and freezing the Workers whose home it has become.
type fill struct {
	// epoch is that of the ring for which waiting was made.
	epoch   int
	waiting []int32
	// lanes counts the Workers that are being started.
	lanes int
}

// keepHomesFilled does for every node what Dispatcher.KeepHomesFilled does.
func (s *simulation) keepHomesFilled() {
	if s.now < s.Warmup+s.Duration {
		s.at(s.now+admission.FillEvery, s.keepHomesFilled)
	}
	var due []*node
	for _, n := range s.entries {
		if n.fill.epoch != s.homes.epoch && n.weight > 0 {
			n.fill.epoch = s.homes.epoch
			n.fill.waiting = nil
			due = append(due, n)
		}
	}
	if len(due) == 0 {
		return
	}
	// The order of the indexes is that of popularity, which no node knows.
	for _, index := range s.rng.Perm(len(s.Workers)) {
		worker := int32(index)
		if home := s.homes.home(worker, nil); home.core.RoomToFill() && !home.core.Has(s.refs[worker]) {
			home.fill.waiting = append(home.fill.waiting, worker)
		}
	}
	for _, n := range due {
		slices.SortStableFunc(n.fill.waiting, func(a, b int32) int { return cmp.Compare(s.requestsBy[b], s.requestsBy[a]) })
		n.fillNext()
	}
}

// fillNext gives a Worker to each lane that is free.
func (n *node) fillNext() {
	s := n.sim
	for len(n.fill.waiting) > 0 && n.fill.lanes < admission.FillLanes(n.Cores) && n.fill.epoch == s.homes.epoch {
		worker := n.fill.waiting[0]
		n.fill.waiting = n.fill.waiting[1:]
		if n.core.Fill(s.now, core.FromDailyUse(s.refs[worker], s.requestsBy[worker])) == nil {
			continue
		}
		n.perform()
		took := s.Workers[worker].StartCost + freezeCost(s.Workers[worker].Memory, true)
		n.fill.lanes++
		n.after(took+admission.FillPause(took, n.Cores), func() {
			n.fill.lanes--
			n.fillNext()
		})
	}
}
