package placement

import (
	"math"
	"time"
)

// An entry node keeps its own copy of a Worker while the hops that this saves are worth its memory.
const (
	// rateWindow is about how far back a Worker's rate of requests reaches.
	rateWindow = 30 * time.Second
	// worthwhileRate is the requests a second, for each MiB, at which a copy is made on a node that
	// has no others. For a small Worker, one window's hops then take about as long as one start.
	worthwhileRate = 0.2
	// keepShare is the part of that rate down to which a copy is kept, so that it does not come and go.
	keepShare = 0.25
)

// OwnCopies decides of which Workers an entry node runs a copy, although their homes are elsewhere.
// K identifies a Worker. It is not safe for concurrent use.
type OwnCopies[K comparable] struct {
	// budget and used are the memory for all copies, in bytes.
	budget, used int64
	workers      map[K]*entering
}

// entering is one Worker's traffic at the entry node.
type entering struct {
	// rate is requests a second, as of at.
	rate float64
	at   time.Duration
	// copyMemory is what its copy counts for, or 0 if it has none.
	copyMemory int64
}

func (e *entering) rateAt(now time.Duration) float64 {
	return e.rate * math.Exp(-float64(now-e.at)/float64(rateWindow))
}

// NewOwnCopies is for a node with so much memory for instances. Copies may take a quarter of that.
func NewOwnCopies[K comparable](memory int64) *OwnCopies[K] {
	return &OwnCopies[K]{budget: memory / 4, workers: map[K]*entering{}}
}

// Keeps reports whether the Worker's requests should run here.
func (o *OwnCopies[K]) Keeps(worker K) bool {
	e := o.workers[worker]
	return e != nil && e.copyMemory > 0
}

// Served counts requests that entered here, and were served by an instance of so much memory.
func (o *OwnCopies[K]) Served(now time.Duration, worker K, requests float64, memory int64) {
	e := o.workers[worker]
	if e == nil {
		e = new(entering)
		o.workers[worker] = e
	}
	e.rate = e.rateAt(now) + requests/rateWindow.Seconds()
	e.at = now
	if memory <= 0 {
		return
	}
	// A copy that has grown must still pay for itself.
	needed := o.price(memory, o.used-e.copyMemory)
	if e.copyMemory > 0 {
		needed *= keepShare
	}
	if e.rate < needed {
		memory = 0
	}
	o.used += memory - e.copyMemory
	e.copyMemory = memory
}

// price is the rate that pays for a copy. It rises as the others fill the budget, so that the
// busiest Workers end up with that.
func (o *OwnCopies[K]) price(memory, others int64) float64 {
	if others+memory > o.budget {
		return math.Inf(1)
	}
	return worthwhileRate * float64(memory) / (1 << 20) * float64(o.budget) / float64(o.budget-others)
}

// Sweep forgets the Workers whose traffic has died away, and frees what their copies counted for.
func (o *OwnCopies[K]) Sweep(now time.Duration) {
	for worker, e := range o.workers {
		if now-e.at >= rateWindow {
			o.used -= e.copyMemory
			delete(o.workers, worker)
		}
	}
}
