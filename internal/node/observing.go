package node

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

// observer has the node's kept logs and figures. It implements pool.Observer.
type observer struct {
	*figures.Counter
	logs *logs.Keeper
}

func (o observer) Started(worker catalog.WorkerKey) { o.Add(worker, figures.Figure{Starts: 1}) }

func (o observer) Served(worker catalog.WorkerKey, latency time.Duration, failed bool, waits invocation.Waits) {
	o.Counter.Served(worker, latency, failed)
	if waits.Code > 0 {
		o.Add(worker, figures.Figure{CodeWaits: 1, CodeWait: waits.Code})
	}
	if waits.Data > 0 {
		o.Add(worker, figures.Figure{DataWaits: 1, DataWait: waits.Data})
	}
}

func (o observer) Crashed(worker catalog.WorkerKey, version, outcome, why string) {
	if worker.IsStorage() {
		return
	}
	o.Add(worker, figures.Figure{Kills: 1})
	o.logs.Tell(&logs.Record{
		Time:       time.Now(),
		Worker:     worker,
		Version:    version,
		Event:      logs.Kill,
		Outcome:    outcome,
		Exceptions: []logs.Exception{{Name: "Killed", Message: why}},
	})
}

// unlessPurged drops the logs and figures that were still in memory when their account's purge began.
type unlessPurged struct {
	store.Store
	catalog *catalog.Catalog
}

func (s unlessPurged) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	id, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, logs.Root), figures.Root), "/")
	if account := s.catalog.Snapshot().Accounts.Get(id); account == nil || account.IsDueForPurge(time.Now()) {
		return "", nil
	}
	return s.Store.Write(ctx, key, value, only)
}

// buildObserver makes what is closed after the pool, and so gets its last records.
func (n *Node) buildObserver(tracer *spans.Tracer) {
	counter := figures.NewCounter(unlessPurged{n.store, n.catalog}, func(worker catalog.WorkerKey) catalog.WorkerKey { return n.catalog.Snapshot().MeterOf(worker) })
	dropped := promauto.With(n.metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_logs_dropped_total", Help: "Records and lines of Workers' logs that there was no room for.",
	}, []string{"to"})
	toStore := dropped.WithLabelValues("store")
	toEndpoint := dropped.WithLabelValues("otlp")
	config := logs.Config{
		Store: unlessPurged{n.store, n.catalog},
		Node:  n.Name,
		Log:   n.log,
		Rate: func(worker catalog.WorkerKey) float64 {
			if w := n.catalog.Snapshot().Workers.Get(string(worker)); w != nil {
				return w.LogRate
			}
			return 0
		},
		Describe: func(worker catalog.WorkerKey) (string, catalog.LogPolicy) {
			if w := n.catalog.Snapshot().Workers.Get(string(worker)); w != nil {
				return w.Tag, w.LogPolicy
			}
			return "", catalog.LogPolicy{}
		},
		Room: func(id string) int64 {
			return cmp.Or(n.catalog.Snapshot().Accounts.Get(id), new(catalog.Account)).Quota.LogRoom()
		},
		Dropped: func(worker catalog.WorkerKey) {
			toStore.Inc()
			counter.Add(worker, figures.Figure{Dropped: 1})
		},
	}
	if n.OTLPLogs {
		config.Export = func(records []*logs.Record, size int) {
			tracer.PassLogs(records, size, func() { toEndpoint.Add(float64(len(records))) })
		}
	}
	n.observer = observer{Counter: counter, logs: logs.New(config)}
	n.onClose(func(ctx context.Context) { n.flushFigures(ctx, true) })
	n.background(n.observer.logs.Run)
}

// countUsage passes what Workers have used on to the figures and to the log of usage.
func (n *Node) countUsage() {
	for worker, used := range n.pool.TakeUsage() {
		n.usage.Add(worker, used)
		if used.CPU > 0 {
			n.observer.Add(worker, figures.Figure{CPU: used.CPU})
		}
	}
}

func (n *Node) flushFigures(ctx context.Context, all bool) {
	ctx, cancel := context.WithTimeout(ctx, figures.FlushEvery)
	defer cancel()
	n.countUsage()
	// The store's troubles are logged elsewhere, and this is tried again.
	_ = n.observer.Flush(ctx, time.Now(), all)
}

// keepSampling measures once a day what each meter holds in the store.
func (n *Node) keepSampling() {
	const lookEvery, retryAfter = 10 * time.Second, 10 * time.Minute
	var next time.Time
	n.everyInTurn(lookEvery, func(ctx context.Context) {
		now := time.Now()
		if now.Before(next) {
			return
		}
		err := usage.SampleStored(ctx, n.store, now, func() (usage.Counts, error) { return upkeep.StoredByMeter(ctx, n.store, n.catalog.Snapshot()) })
		n.logFailure("measuring what accounts store", err)
		next = now.Truncate(24 * time.Hour).Add(24 * time.Hour)
		if err != nil {
			next = now.Add(retryAfter)
		}
	})
}

func (n *Node) keepObserving() {
	n.keepSampling()
	n.every(figures.FlushEvery, func(ctx context.Context) { n.flushFigures(ctx, false) })
	n.everyInTurn(logs.TrimEvery, func(ctx context.Context) {
		n.logFailure("trimming logs", logs.TrimAll(ctx, n.store, n.catalog.Snapshot(), time.Now()))
	})
	n.everyInTurn(figures.JoinEvery, func(ctx context.Context) {
		n.logFailure("joining figures", figures.JoinHours(ctx, n.store, time.Now()))
	})
}

// recentTimeout is short, so that a node which hangs does not make every page stale.
const recentTimeout = time.Second

var recentMethod = peer.Method[[]catalog.WorkerKey, map[string]figures.ByWorker]("recent-figures")

func (n *Node) answerRecent(_ context.Context, workers []catalog.WorkerKey) (map[string]figures.ByWorker, error) {
	return n.observer.Recent(workers), nil
}

// newFigureReader returns one that asks the nodes for what they have yet to write.
func (n *Node) newFigureReader() (reader *figures.Reader) {
	var lastView atomic.Pointer[peer.View]
	reader = figures.NewReader(n.store, func(ctx context.Context, workers []catalog.WorkerKey) map[string]figures.ByWorker {
		view := n.cluster.View()
		if lastView.Swap(view) != view {
			reader.Forget()
		}
		ctx, cancel := context.WithTimeout(ctx, recentTimeout)
		defer cancel()
		var mu sync.Mutex
		all := map[string]figures.ByWorker{}
		parallel.Each(view.Peers, func(p *peer.Peer) {
			files, _ := recentMethod.Call(ctx, p, workers)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, files)
		})
		return all
	})
	return reader
}
