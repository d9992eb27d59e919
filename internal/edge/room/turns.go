package room

import (
	"slices"
	"sync"

	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// filterWords makes each half 4 MiB, which wrongly refuses one turn in 6,000 with a million waiting at the node.
const filterWords = 1 << 19

// turns remembers which cookies have had their turns at this node, so that
// sending one again gains nothing. It is a Bloom filter in two halves, of which
// the older is cleared in each refresh interval.
type turns struct {
	mu     sync.Mutex
	halves [2][]uint64
	period tickets.Time
}

// isFirstUse reports whether the turn is new.
func (t *turns) isFirstUse(v tickets.Visitor, now tickets.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if period := now / tickets.Refresh; period > t.period {
		t.halves[1] = t.halves[0]
		t.halves[0] = make([]uint64, filterWords)
		if period > t.period+1 {
			t.halves[1] = nil
		}
		t.period = period
	}
	var bits [4]uint64
	hash := v.ID ^ uint64(v.Due)
	for i := range bits {
		hash = (hash ^ hash>>31) * 0x9e3779b97f4a7c15
		bits[i] = hash >> 32 % (filterWords * 64)
	}
	for _, half := range t.halves {
		if half != nil && !slices.ContainsFunc(bits[:], func(bit uint64) bool { return half[bit/64]&(1<<(bit%64)) == 0 }) {
			return false
		}
	}
	for _, bit := range bits {
		t.halves[0][bit/64] |= 1 << (bit % 64)
	}
	return true
}
