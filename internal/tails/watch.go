package tails

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/invocation"
)

const (
	// A watch is renewed, so that it reaches nodes that join and ends with its own.
	renewEvery = 2 * time.Second
	watchLasts = 3 * renewEvery
	// maxBacklog bounds the traces that wait for one watcher.
	maxBacklog = 1000
)

// watch says that a node has someone who watches a Worker.
type watch struct {
	Worker catalog.WorkerKey `json:"worker"`
	Node   string            `json:"node"`
	until  time.Time
}

type sighting struct {
	Worker catalog.WorkerKey `json:"worker"`
	Trace  invocation.Trace  `json:"trace"`
}

type watcher struct {
	worker  catalog.WorkerKey
	filters []Filter
	traces  chan []byte
}

type watches struct {
	// known is replaced under the lock, and read without it.
	known atomic.Pointer[[]watch]
	own   []*watcher
}

var (
	watchMethod    = peer.Method[watch, none]("watch")
	sightingMethod = peer.Method[sighting, none]("sighting")
)

func (t *Tails) handleWatches() {
	t.known.Store(new([]watch))
	watchMethod.Handle(t.config.Cluster, func(_ context.Context, w watch) (none, error) {
		t.remember(w)
		return none{}, nil
	})
	sightingMethod.Handle(t.config.Cluster, func(_ context.Context, s sighting) (none, error) {
		t.show(s)
		return none{}, nil
	})
}

func (t *Tails) remember(w watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	w.until = now.Add(watchLasts)
	t.known.Store(new(append(slices.DeleteFunc(slices.Clone(*t.known.Load()), func(old watch) bool {
		return old.until.Before(now) || old.Worker == w.Worker && old.Node == w.Node
	}), w)))
}

func (t *Tails) watchers(worker catalog.WorkerKey) (nodes []string) {
	for _, w := range *t.known.Load() {
		if w.Worker == worker && time.Now().Before(w.until) {
			nodes = append(nodes, w.Node)
		}
	}
	return nodes
}

// Watch gives a Worker's traces from all nodes, as JSON, until ctx ends. It
// returns once the nodes know. Traces are dropped while the channel is full.
func (t *Tails) Watch(ctx context.Context, worker catalog.WorkerKey, filters []Filter) <-chan []byte {
	own := &watcher{worker, filters, make(chan []byte, maxBacklog)}
	t.mu.Lock()
	t.own = append(t.own, own)
	t.mu.Unlock()
	renew := func() {
		ctx, cancel := context.WithTimeout(ctx, renewEvery)
		defer cancel()
		view := t.config.Cluster.View()
		watchMethod.CallAll(ctx, view.Peers, watch{Worker: worker, Node: view.Self.Name})
	}
	renew()
	go func() {
		for {
			select {
			case <-time.After(renewEvery):
				renew()
			case <-ctx.Done():
				t.mu.Lock()
				defer t.mu.Unlock()
				t.own = slices.DeleteFunc(slices.Clone(t.own), func(w *watcher) bool { return w == own })
				return
			}
		}
	}()
	return own.traces
}

func (t *Tails) publish(worker catalog.WorkerKey, trace invocation.Trace) {
	trace.Unredacted = nil
	for _, node := range t.watchers(worker) {
		s := sighting{worker, trace}
		if to := t.config.Cluster.View().Find(node); to != nil && to.Self {
			t.show(s)
		} else if to != nil {
			t.background(trace.Size(), func(ctx context.Context) bool {
				ctx, cancel := context.WithTimeout(ctx, peerTimeout)
				defer cancel()
				_, err := sightingMethod.Call(ctx, to, s)
				return err == nil
			})
		}
	}
}

func (t *Tails) show(s sighting) {
	t.mu.Lock()
	own := t.own
	t.mu.Unlock()
	for _, w := range own {
		if w.worker != s.Worker || slices.ContainsFunc(w.filters, func(f Filter) bool { return !f.passes(&s.Trace) }) {
			continue
		}
		encoded, _ := json.Marshal(s.Trace)
		select {
		case w.traces <- encoded:
		default:
			t.dropped.Inc()
		}
	}
}
