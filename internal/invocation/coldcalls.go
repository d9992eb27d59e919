package invocation

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// keptColdCalls bounds those that no request has taken, such as calls from waitUntil work.
const keptColdCalls = 64

// ColdCalls has an instance's calls that have waited for a start or for an object's opening, until the requests
// that made them are answered. Most requests have no handle by which their calls would be known. So a
// call is put down to the first request that is answered, of those that were running when it began.
type ColdCalls struct {
	// newest is when the last of them began. It spares nearly every request the lock.
	newest atomic.Pointer[time.Time]

	mu    sync.Mutex
	calls []*coldCall
}

type coldCall struct {
	began, ended time.Time
	isForData    bool
}

// Waits is how long a request has waited: for Workers to start or thaw, and for objects and storage to wake.
type Waits struct{ Code, Data time.Duration }

// Add adds a wait to one of the two.
func (w *Waits) Add(wait time.Duration, isForData bool) {
	if isForData {
		w.Data += wait
	} else {
		w.Code += wait
	}
}

// Add notes one that has just been answered. An RPC session answers bit by bit, and calls extend each time.
func (c *ColdCalls) Add(began time.Time, isForData bool) (extend func()) {
	call := &coldCall{began, time.Now(), isForData}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = append(c.calls[max(len(c.calls)-keptColdCalls+1, 0):], call)
	slices.SortFunc(c.calls, func(a, b *coldCall) int { return a.began.Compare(b.began) })
	c.newest.Store(&c.calls[len(c.calls)-1].began)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		call.ended = time.Now()
	}
}

// Take removes those that began since a request came, and returns the time in which any of them was waited for.
func (c *ColdCalls) Take(since time.Time) (waited Waits) {
	if newest := c.newest.Load(); newest == nil || newest.Before(since) {
		return Waits{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	countedUntil := since
	c.calls = slices.DeleteFunc(c.calls, func(call *coldCall) bool {
		if call.began.Before(since) {
			return false
		}
		if call.began.After(countedUntil) {
			countedUntil = call.began
		}
		if call.ended.After(countedUntil) {
			waited.Add(call.ended.Sub(countedUntil), call.isForData)
			countedUntil = call.ended
		}
		return true
	})
	return waited
}
