// Package tails gets traces to those who want them: Tail Workers, in one
// invocation for a whole flow, and `wrangler tail`. Nothing here makes a request wait.
package tails

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
)

const (
	// maxHeldBytes bounds the bytes of traces that wait on a node, for anything.
	maxHeldBytes = 64 << 20
	// Tail Workers have slots of their own, so that slow ones do not hold up reports.
	maxReports    = 64
	maxDeliveries = 256
	peerTimeout   = 5 * time.Second
)

// Config is what Tails is made from.
type Config struct {
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Homes   *homes.Homes
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Invoker runs a Worker's handler with a body, and waits for it.
type Invoker = func(context.Context, catalog.WorkerKey, invocation.Context, []byte) error

// Tails is a node's part in tracing.
type Tails struct {
	config Config
	invoke Invoker
	life   context.Context
	stop   context.CancelFunc
	// heldBytes counts the traces that wait on this node, and unfinished those that it still has to report or deliver.
	heldBytes  atomic.Int64
	unfinished counter
	dropped    prometheus.Counter
	reports    chan struct{}

	mu         sync.Mutex
	flows      map[string]*collection
	running    map[string]bool // the flows whose first Worker runs here now
	deliveries map[catalog.WorkerKey]*slots
	watches
}

type none = struct{}

// New returns Tails, which answers its peers once the node has joined.
func New(config Config) *Tails {
	t := &Tails{
		config:     config,
		reports:    make(chan struct{}, maxReports),
		flows:      map[string]*collection{},
		running:    map[string]bool{},
		deliveries: map[catalog.WorkerKey]*slots{},
	}
	t.life, t.stop = context.WithCancel(context.Background())
	t.dropped = promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "hearth_traces_dropped_total", Help: "Traces that no tail got, for want of room or of an answer.",
	})
	reportMethod.Handle(config.Cluster, func(_ context.Context, r report) (none, error) {
		t.collect(r)
		return none{}, nil
	})
	t.handleWatches()
	return t
}

// Start gives Tails its way to run Tail Workers. Call it before the first trace. It is apart from
// New because what runs Workers also traces them.
func (t *Tails) Start(invoke Invoker) { t.invoke = invoke }

// Close delivers the traces that are left, while ctx lasts. Call it once the node's instances
// have finished their work, and while it can still run Tail Workers.
func (t *Tails) Close(ctx context.Context) {
	defer t.stop()
	// A Tail Worker's own invocation may be traced, and so begin another flow.
	for t.unfinished.awaitZero(ctx) {
		if !t.finishAll() {
			return
		}
	}
}

// finishAll hands every flow to its Tail Workers, whole or not. It reports whether there was any.
func (t *Tails) finishAll() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := len(t.flows) > 0
	for _, c := range t.flows {
		t.finishLocked(c)
	}
	return found
}

// Wanted reports whether a Worker is traced even when its caller is not.
func (t *Tails) Wanted(w *catalog.Worker) bool {
	return w != nil && (len(w.Tails) > 0 || len(t.watchers(w.Key)) > 0)
}

// Begin returns the trace of an invocation that is about to run, or nil if
// nobody wants it. If the Worker has Tail Workers, it adds this node to the context.
func (t *Tails) Begin(
	w *catalog.Worker, version string, c *invocation.Context, req *relay.Request, scheme, cf string,
) *invocation.Trace {
	if w == nil || c.Entry.Event == invocation.EventAsset || c.PassesThrough() || len(c.Tails) == 0 && !t.Wanted(w) {
		return nil
	}
	if len(w.Tails) > 0 && c.Depth < invocation.MaxDepth {
		if c.Span == "" {
			c.Span = invocation.NewID()
		}
		tail := invocation.Tail{Node: t.config.Cluster.View().Self.Name, Flow: c.Span}
		for _, name := range w.Tails {
			tail.Consumers = append(tail.Consumers, catalog.KeyOf(w.Key.Account(), name))
		}
		t.mu.Lock()
		t.running[tail.Flow] = true
		t.mu.Unlock()
		c.Tails = append(c.Tails[:len(c.Tails):len(c.Tails)], tail)
	}
	t.unfinished.add(1)
	trace := t.blank(w.Key, version)
	trace.Tags = w.Tags
	trace.Entrypoint = c.Entry.Entrypoint
	switch event := c.Entry.Event; {
	case event == invocation.EventTail:
		trace.Event.Consumed = []invocation.Consumed{}
	case event == invocation.EventQueue || event == invocation.EventScheduled:
		_ = json.Unmarshal(c.Entry.Detail, &trace.Event)
	case c.Entry.IsRPC():
		trace.Event.RPCMethod = strings.Join(c.Entry.Path, ".")
	default:
		trace.Unredacted = describe(req, scheme, cf)
		trace.Event.Request = redact(trace.Unredacted)
	}
	return trace
}

func (t *Tails) blank(worker catalog.WorkerKey, version string) *invocation.Trace {
	trace := &invocation.Trace{
		Script: worker.Name(), Version: invocation.VersionInfo{ID: version}, Timestamp: time.Now().UnixMilli(),
		Outcome: invocation.OK, Logs: []invocation.Log{}, Exceptions: []invocation.Exception{},
	}
	if namespace := t.config.Catalog.Snapshot().NamespaceOf(worker); namespace != nil {
		trace.Namespace = namespace.Name
	}
	return trace
}

// Report sends a finished trace to the nodes that collect it or watch its Worker.
// Call it once for each trace from Begin.
func (t *Tails) Report(worker catalog.WorkerKey, c *invocation.Context, trace *invocation.Trace) {
	defer t.unfinished.add(-1)
	t.publish(worker, *trace)
	if len(c.Tails) == 0 {
		return
	}
	encoded, _ := json.Marshal(trace)
	for at, tail := range c.Tails {
		r := report{Tail: tail, Span: c.Span, Depth: c.Depth, Trace: encoded}
		for _, child := range trace.Children {
			if at < child.Tails {
				r.Children = append(r.Children, child)
			}
		}
		if tail.Node == t.config.Cluster.View().Self.Name {
			t.collect(r)
			continue
		}
		t.background(len(encoded), func(ctx context.Context) bool { return t.send(ctx, r) })
	}
}

// Stray shows console output that belongs to no invocation, as a Durable Object's, to those who watch the Worker.
func (t *Tails) Stray(caller *invocation.Caller, level, text string) {
	if len(t.watchers(caller.Worker)) > 0 {
		trace := t.blank(caller.Worker, caller.Version)
		message, _ := json.Marshal([]string{text})
		trace.Logs = append(trace.Logs, invocation.Log{Level: level, Message: message, Timestamp: trace.Timestamp})
		t.publish(caller.Worker, *trace)
	}
}

// ObjectThrew shows a Durable Object's exception to those who watch its Worker. An object's invocations have no trace otherwise.
func (t *Tails) ObjectThrew(caller *invocation.Caller, ended *invocation.Ended) {
	if caller.Worker.IsStorage() || len(t.watchers(caller.Worker)) == 0 {
		return
	}
	trace := t.blank(caller.Worker, caller.Version)
	trace.Entrypoint = ended.Entrypoint
	trace.Outcome = invocation.Threw
	thrown := *ended.Exception
	thrown.Timestamp = trace.Timestamp
	trace.Exceptions = append(trace.Exceptions, thrown)
	if ended.Event == "alarm" {
		// Wrangler takes an event with a time and no cron for an alarm.
		trace.Event.ScheduledTime = trace.Timestamp
	} else {
		trace.Event.RPCMethod = cmp.Or(ended.Detail, ended.Event)
	}
	t.publish(caller.Worker, *trace)
}

// reserve books room for traces, or counts them as dropped.
func (t *Tails) reserve(size int) bool {
	if t.heldBytes.Add(int64(size)) > maxHeldBytes {
		t.unreserve(size)
		t.dropped.Inc()
		return false
	}
	return true
}

func (t *Tails) unreserve(size int) { t.heldBytes.Add(-int64(size)) }

// background sends something to a peer when a slot is free.
func (t *Tails) background(size int, send func(context.Context) bool) {
	if !t.reserve(size) {
		return
	}
	t.unfinished.add(1)
	go func() {
		defer t.unfinished.add(-1)
		defer t.unreserve(size)
		t.reports <- none{}
		defer func() { <-t.reports }()
		if !send(t.life) {
			t.dropped.Inc()
		}
	}()
}

var reportMethod = peer.Method[report, none]("trace")

// send gives a report to its collector. If that is dead, every node picks the same other one.
func (t *Tails) send(ctx context.Context, r report) bool {
	to := t.config.Cluster.View().Find(r.Tail.Node)
	for range 3 {
		if to == nil {
			to = t.config.Homes.Now().Workers.Home(r.Tail.Flow, homes.Serving)
		}
		if to.Self {
			t.collect(r)
			return true
		}
		ctx, cancel := context.WithTimeout(ctx, peerTimeout)
		_, err := reportMethod.Call(ctx, to, r)
		cancel()
		if err == nil {
			return true
		}
		to.ReportFailure()
		to = nil
	}
	return false
}
