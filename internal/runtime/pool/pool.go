// Package pool owns this node's instances: it starts each once, lends it to
// requests, watches its limits and ends it. It knows nothing of other nodes.
package pool

import (
	"bufio"
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Config is what a pool is made from.
type Config struct {
	Engine  *workerd.Engine
	Catalog *catalog.Catalog
	Policy  policy.Name
	Log     *slog.Logger
	Metrics prometheus.Registerer

	Calls Calls
	State

	// Memory is the budget for all instances, in bytes.
	Memory int64
	Cores  int
	Spares int
	// Startup bounds top-level code; its Memory bounds an instance at any time.
	Startup workerd.Limits
	// RequestCPU is the limit for a Worker that does not set its own.
	RequestCPU time.Duration
}

// Calls is what instances reach, and are reached by.
type Calls interface {
	Serve(*invocation.Caller, http.ResponseWriter, *http.Request)
	ServeRPC(caller *invocation.Caller, binding string, conn net.Conn, in *bufio.Reader)
	// Logged gets console output that no trace has. It must not block.
	Logged(caller *invocation.Caller, level, text string)
	// Starting says that a Worker is about to run, and may call others.
	Starting(catalog.WorkerKey)
}

// Ref names a version of a Worker.
type Ref struct {
	Worker   catalog.WorkerKey `json:"worker"`
	Manifest blob.ID           `json:"manifest"`
}

// Pool is a node's instances.
type Pool struct {
	Config
	epoch                  time.Time
	life                   context.Context
	stop                   context.CancelFunc
	tasks                  sync.WaitGroup
	spares, statefulSpares *spares
	// byAccount is the part of used that each account has.
	byAccount      map[string]int64
	starting       chan struct{} // a slot for each load under way
	checking       chan struct{} // a slot for each deploy check under way
	metrics        metrics
	served, waited atomic.Uint64 // requests

	mu         sync.Mutex
	workers    map[catalog.WorkerKey]*worker
	groups     map[Ref]*group
	instances  map[*instance]struct{}
	holds      map[Hold]time.Duration // when each ends
	used       int64                  // by all instances
	saturated  int                    // instances
	trimming   bool
	handOffs   admission.Bucket
	handshakes admission.Bucket
}

// worker is what the node remembers of a Worker, also while it has no instance.
type worker struct {
	usage  eviction.Usage
	groups int
	// total is its use on this node, of which the usage log has taken a part.
	total, taken usage.Count
	// memory is what an instance had when it last started.
	memory  int64
	backoff admission.Backoff
	crashed blob.ID // the version that backoff is about
}

// group is the instances of one version that take requests.
type group struct {
	ref       Ref
	worker    *worker
	instances []*instance
	previewed bool
	wasLive   bool
	calmSince time.Duration
	calmCPU   time.Duration
}

type instance struct {
	group   *group
	cause   Cause
	ready   chan struct{} // closed when the start has ended, well or not
	process *workerd.Process
	caller  *invocation.Caller
	// failure is why the start failed or the process was killed.
	failure error

	running  bool // the start succeeded
	retiring bool // takes no new requests
	probing  bool // is being asked whether it may end
	removed  bool
	claimed  bool // has had a request

	startCost time.Duration
	memory    int64
	lastUsed  time.Duration
	heldUntil time.Duration // waitUntil was pending: do not ask again before this

	uses       uint64
	inFlight   int
	unanswered int
	youngest   *Lease
	stopAt     time.Duration // when a stateful instance was asked to stop
	holdID     string        // of the hold for that
	heldCalls  time.Duration // until when it was told to hold its calls
	handedOver chan struct{}
	telling    sync.Mutex // keeps what it is told of holds in order
	attachments
	meter
	gate
}

// New returns a pool that has begun to fill its spares.
func New(config Config) *Pool {
	p := &Pool{
		Config:     config,
		epoch:      time.Now(),
		starting:   make(chan struct{}, 4*config.Cores),
		checking:   make(chan struct{}, config.Cores),
		workers:    map[catalog.WorkerKey]*worker{},
		groups:     map[Ref]*group{},
		instances:  map[*instance]struct{}{},
		holds:      map[Hold]time.Duration{},
		byAccount:  map[string]int64{},
		handOffs:   admission.HandOffStarts(),
		handshakes: admission.HandshakeStarts(),
	}
	p.life, p.stop = context.WithCancel(context.Background())
	p.spares, p.statefulSpares = newSpares(config.Engine, config.Spares, false), newSpares(config.Engine, min(config.Spares, 1), true)
	p.metrics = newMetrics(p)
	p.tasks.Go(func() { p.spares.keepFull(p.life, config.Log) })
	p.tasks.Go(func() { p.statefulSpares.keepFull(p.life, config.Log) })
	p.tasks.Go(p.watch)
	return p
}

func (p *Pool) now() time.Duration { return time.Since(p.epoch) }

// Close lets every instance finish its requests and waitUntil work while ctx
// lasts, and then ends them all.
func (p *Pool) Close(ctx context.Context) {
	for left := 1; left > 0 && ctx.Err() == nil; time.Sleep(watchEvery) {
		p.mu.Lock()
		for in := range p.instances {
			p.retire(in)
		}
		left = len(p.instances)
		p.mu.Unlock()
	}
	p.mu.Lock()
	p.stop()
	for in := range p.instances {
		p.remove(in)
	}
	p.mu.Unlock()
	p.tasks.Wait()
}

// The methods below need the lock.

func (p *Pool) worker(key catalog.WorkerKey) *worker {
	w := p.workers[key]
	if w == nil {
		w = new(worker)
		p.workers[key] = w
	}
	return w
}

// retire takes an instance out of its group. The watch ends it once it is idle.
func (p *Pool) retire(in *instance) {
	if in.retiring {
		return
	}
	in.retiring = true
	g := in.group
	if g.instances = slices.DeleteFunc(g.instances, func(other *instance) bool { return other == in }); len(g.instances) == 0 {
		delete(p.groups, g.ref)
		g.worker.groups--
	}
}

// remove ends an instance now.
func (p *Pool) remove(in *instance) {
	if in.removed {
		return
	}
	p.retire(in)
	in.removed = true
	p.book(in, -in.memory)
	delete(p.instances, in)
	in.turnAway(func(*Lease, int) error { return errChooseAgain })
	if in.process != nil {
		in.process.Kill()
	}
}

// crash ends an instance for a fault of its Worker.
func (p *Pool) crash(in *instance, reason string, failure error) {
	if in.removed {
		return
	}
	w, ref := in.group.worker, in.group.ref
	if w.crashed != ref.Manifest {
		w.crashed, w.backoff = ref.Manifest, admission.Backoff{}
	}
	w.backoff.Crashed(p.now())
	in.failure = failure
	p.metrics.crashes.WithLabelValues(reason).Inc()
	p.remove(in)
	p.tasks.Go(func() { p.Log.Warn("an instance ended", "worker", ref.Worker, "reason", reason) })
}

func (p *Pool) resize(in *instance, memory int64) {
	if !in.removed && in.stopAt == 0 {
		p.book(in, memory-in.memory)
		in.memory = memory
	}
}

func (p *Pool) book(in *instance, memory int64) {
	account := in.group.ref.Worker.Account()
	p.used += memory
	if p.byAccount[account] += memory; p.byAccount[account] == 0 {
		delete(p.byAccount, account)
	}
}
