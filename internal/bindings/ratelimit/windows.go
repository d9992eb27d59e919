package ratelimit

import (
	"hash/maphash"
	"sync"
	"time"
)

// maxKeys bounds the keys that a node counts for one namespace in one window. Further ones pass uncounted.
const maxKeys = 500_000

// Use is one call of a binding's limit().
type Use struct {
	Account string `json:"account"`
	// Namespace is shared by the bindings that share counts, each against its own limit.
	Namespace string  `json:"namespace"`
	Key       string  `json:"key"`
	Limit     float64 `json:"limit"`
	// Period is in seconds.
	Period int64  `json:"period"`
	Delta  uint32 `json:"delta"`
}

// windows counts in fixed windows, which begin at multiples of their periods. The zero value is ready.
type windows struct {
	mu       sync.Mutex
	byPeriod map[int64]*window
}

type window struct {
	number int64
	// counts goes by account and namespace, and then by a hash of the key.
	counts map[[2]string]map[uint64]float64
}

var seed = maphash.MakeSeed()

// take reports whether the count is still below the limit, and only then adds to it.
func (w *windows) take(now time.Time, use Use) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byPeriod == nil {
		w.byPeriod = map[int64]*window{}
	}
	number := now.Unix() / use.Period
	current := w.byPeriod[use.Period]
	// A caller that has waited for the lock may still have the last window's time. Only a clock that was set back is further behind.
	if current == nil || number > current.number || number < current.number-1 {
		current = &window{number: number, counts: map[[2]string]map[uint64]float64{}}
		w.byPeriod[use.Period] = current
	}
	namespace := [2]string{use.Account, use.Namespace}
	counts := current.counts[namespace]
	if counts == nil {
		counts = map[uint64]float64{}
		current.counts[namespace] = counts
	}
	key := maphash.String(seed, use.Key)
	count, isCounted := counts[key]
	if count >= use.Limit {
		return false
	}
	if isCounted || len(counts) < maxKeys {
		counts[key] = count + float64(use.Delta)
	}
	return true
}
