package tails

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/invocation"
)

// How long a collector waits for a trace that is missing.
const (
	// waitForRunning covers a Worker's waitUntil work.
	waitForRunning = invocation.BackgroundLimit + 5*time.Second
	// waitForFailed is for one whose caller saw the call fail.
	waitForFailed = 2 * time.Second
	// waitForOrphans is for the rest of a flow whose first node is dead.
	waitForOrphans = 5 * time.Second
	// waitForFirst is for a flow whose first Worker goes on, as with a WebSocket.
	waitForFirst = time.Hour

	deliveryTimeout = time.Minute
)

// report is a trace on its way to a collector.
type report struct {
	Tail     invocation.Tail    `json:"tail"`
	Span     string             `json:"span"`
	Depth    int                `json:"depth"`
	Children []invocation.Child `json:"children,omitempty"`
	Trace    json.RawMessage    `json:"trace"`
}

// collection is a flow's traces so far.
type collection struct {
	tail    invocation.Tail
	reports []report
	size    int
	short   bool // some were dropped
	have    map[string]bool
	missing map[string]invocation.Child
	timer   *time.Timer
}

func (t *Tails) collect(r report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.flows[r.Tail.Flow]
	if c == nil {
		c = &collection{tail: r.Tail, have: map[string]bool{}, missing: map[string]invocation.Child{}}
		c.timer = time.AfterFunc(waitForFirst, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.finishLocked(c)
		})
		t.flows[r.Tail.Flow] = c
	}
	c.have[r.Span] = true
	if r.Span == c.tail.Flow {
		delete(t.running, r.Span)
	}
	delete(c.missing, r.Span)
	for _, child := range r.Children {
		if !c.have[child.Span] {
			c.missing[child.Span] = child
		}
	}
	if (len(c.reports) < invocation.MaxTraces || r.Span == c.tail.Flow) && t.reserve(len(r.Trace)) {
		c.reports = append(c.reports, r)
		c.size = c.size + len(r.Trace)
	} else {
		c.short = true
	}
	if wait := t.patience(c); wait == 0 {
		t.finishLocked(c)
	} else {
		c.timer.Reset(wait)
	}
}

// patience is how long a flow may now go without another trace.
func (t *Tails) patience(c *collection) (wait time.Duration) {
	switch {
	case c.have[c.tail.Flow]:
	case t.running[c.tail.Flow]:
		return waitForFirst
	default:
		return waitForOrphans
	}
	for _, child := range c.missing {
		if child.State == invocation.Ran {
			return waitForRunning
		}
		wait = waitForFailed
	}
	return wait
}

// finishLocked hands a flow to its Tail Workers.
func (t *Tails) finishLocked(c *collection) {
	if t.flows[c.tail.Flow] != c {
		return
	}
	delete(t.flows, c.tail.Flow)
	c.timer.Stop()
	t.unfinished.add(1)
	go func() {
		defer t.unfinished.add(-1)
		defer t.unreserve(c.size)
		if len(c.reports) == 0 {
			return
		}
		body := c.encode()
		var deliveries sync.WaitGroup
		for _, consumer := range c.tail.Consumers {
			deliveries.Go(func() { t.deliver(consumer, c.reports[0].Depth, body) })
		}
		deliveries.Wait()
	}()
}

// encode lists the traces, callers first, with a stand-in for each that was lost.
func (c *collection) encode() []byte {
	slices.SortStableFunc(c.reports, func(a, b report) int { return cmp.Compare(a.Depth, b.Depth) })
	traces := make([]invocation.Trace, len(c.reports))
	for i, r := range c.reports {
		_ = json.Unmarshal(r.Trace, &traces[i])
	}
	for _, child := range c.missing {
		if child.State != invocation.Refused {
			traces = append(traces, invocation.Trace{
				Script: child.Script, Timestamp: traces[0].Timestamp, Outcome: invocation.Unknown, Truncated: true,
				Logs: []invocation.Log{}, Exceptions: []invocation.Exception{},
			})
		}
	}
	for i := range traces {
		traces[i].Incomplete = c.short || !c.have[c.tail.Flow] || len(traces) > len(c.reports)
	}
	body, _ := json.Marshal(traces)
	return body
}

// slots bounds a Tail Worker's invocations from this node.
type slots struct {
	free  chan none
	users int
}

func (t *Tails) deliver(consumer catalog.WorkerKey, depth int, body []byte) {
	t.mu.Lock()
	s := t.deliveries[consumer]
	if s == nil {
		s = &slots{free: make(chan none, maxDeliveries)}
		t.deliveries[consumer] = s
	}
	s.users++
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		s.users--
		if s.users == 0 {
			delete(t.deliveries, consumer)
		}
	}()
	ctx, cancel := context.WithTimeout(t.life, deliveryTimeout)
	defer cancel()
	select {
	case s.free <- none{}:
		defer func() { <-s.free }()
		// The depth ends a cycle of Tail Workers.
		c := invocation.Root(consumer)
		c.Depth = depth + 1
		c.Entry.Event = invocation.EventTail
		if t.insist(ctx, consumer, c, body) == nil {
			return
		}
	case <-ctx.Done():
	}
	t.dropped.Inc()
}

// insist waits for a Tail Worker that is overloaded, since what it refused has not run.
func (t *Tails) insist(ctx context.Context, consumer catalog.WorkerKey, c invocation.Context, body []byte) error {
	for {
		err := t.invoke(ctx, consumer, c, body)
		if !errors.Is(err, fault.Overloaded) {
			return err
		}
		select {
		case <-time.After(rand.N(2 * fault.Overloaded.RetryAfter)):
		case <-ctx.Done():
			return err
		}
	}
}
