// Package dispatch runs a request here or sends it to the Worker's home. It does
// what the placement policy says, and knows nothing of hostnames or visitors.
package dispatch

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/homes"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/dispatch/placement"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
	"github.com/hearth-workers/hearth/internal/telemetry/tails"
)

const sweepEvery = 250 * time.Millisecond

// Config is what a Shard is made from.
type Config struct {
	Policy  policy.Name
	Pool    *pool.Pool
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Homes   *homes.Homes
	Tails   *tails.Tails
	Tracer  *spans.Tracer
	Log     *slog.Logger
	Metrics prometheus.Registerer
	// RefuseAll makes the node refuse every request that a peer sends, to test shedding.
	RefuseAll bool
}

// Shard is a node's part in running Workers.
type Shard struct {
	Config
	epoch    time.Time
	metrics  metrics
	stopping atomic.Bool
	spreads  sync.Map      // catalog.WorkerKey to placement.Spread, for Workers with several copies
	hints    chan struct{} // a slot for each pre-warm hint on its way
	hinting  sync.WaitGroup
	moving   sync.Mutex // one change of weight at a time
}

// New returns a Shard that answers its peers once the node has joined.
func New(config Config) *Shard {
	s := &Shard{Config: config, epoch: time.Now(), metrics: newMetrics(config.Metrics), hints: make(chan struct{}, maxHints)}
	config.Cluster.HandleRelayed(kindWorker, s.receive)
	s.handleWarming()
	return s
}

// Call is a request for a Worker version.
type Call struct {
	pool.Ref
	// Preview marks a version that was chosen by name, and need not be live.
	Preview bool
	// Catalog is the number of the snapshot that chose the version.
	Catalog uint64
	Request *relay.Request
	// Scheme is that of the request's URL, and CF is request.cf as JSON.
	Scheme, CF string
	// Context is nil for a visitor's request. For RPC, the request's body is the session.
	Context *invocation.Context
	// Region, if a node of another data center has it, takes the call there.
	Region string
	// Parent is the traceparent of a visitor's request, if it is traced.
	Parent string
	// Resent is set by Do if a node that stopped answering may have run it too.
	Resent bool
}

// Result is a Worker's response, and how it came about.
type Result struct {
	*relay.Response
	// Frames takes its place for RPC.
	Frames io.ReadCloser
	Service
}

// Service says where and how a request ran.
type Service struct {
	Node      string
	Warmth    pool.Warmth
	Wait      time.Duration
	StartCost time.Duration
	Memory    int64
}

// Do runs a call on the node that the policy chooses. Close the result.
func (s *Shard) Do(ctx context.Context, call *Call) (Result, error) {
	rings := s.Homes.Now()
	request := placement.Request[*peer.Peer]{Policy: s.Policy, Self: rings.Self, Copies: s.copies(call.Worker), Draw: rand.Float64()}
	request.WarmHere = request.AsksWarmth() && s.Pool.Has(call.Ref)
	if request.AsksRanking() {
		request.Ranked = rings.Workers.Place(string(call.Worker), make([]*peer.Peer, 0, request.Copies+placement.Reach))
	}
	plan := placement.Begin(request)
	defer func() { s.spread(call.Worker, plan.Needed()) }()
	for {
		var result Result
		var err error
		if plan.Node.Self {
			result, err = s.runHere(ctx, call, plan.Offer, nil)
		} else {
			result, err = s.send(ctx, call, plan.Node, plan.Offer)
		}
		refusal, refused := errors.AsType[pool.Refusal](err)
		if !refused {
			return result, err
		}
		if !plan.Refused(admission.Verdict(refusal)) || !call.Request.Rewind() {
			s.metrics.shed.Inc()
			return Result{}, fault.Overloaded
		}
	}
}

// runHere runs a call on this node, unless the pool refuses it. accepted, if
// not nil, is called before any Worker code runs.
func (s *Shard) runHere(ctx context.Context, call *Call, offer admission.Offer, accepted func()) (Result, error) {
	for try := 0; ; try++ {
		lease, err := s.Pool.Acquire(ctx, call.Ref, offer, call.Preview)
		if err != nil && try > 0 {
			return Result{}, fault.Lost // It is too late to refuse.
		} else if err != nil {
			return Result{}, err
		}
		if accepted != nil && try == 0 {
			accepted()
		}
		result, err := s.invoke(ctx, call, lease)
		if err == nil {
			return result, nil
		}
		lease.Release()
		if try > 0 || !mayResend(ctx, call.Request, err) {
			return Result{}, explain(err)
		}
		offer = admission.Insist
	}
}

// mayResend reports whether a request that failed before its response began
// may be sent again: only if it cannot have run, or can safely run twice.
func mayResend(ctx context.Context, req *relay.Request, err error) bool {
	_, final := errors.AsType[*fault.Fault](err)
	return !final && ctx.Err() == nil && (errors.Is(err, relay.ErrNotSent) || req.Idempotent()) && req.Rewind()
}

func explain(err error) error {
	if errors.Is(err, relay.ErrBody) {
		return fault.BadBody
	}
	return err
}

func (s *Shard) copies(key catalog.WorkerKey) int {
	if spread, ok := s.spreads.Load(key); ok {
		return spread.(placement.Spread).Copies(time.Since(s.epoch))
	}
	return 1
}

func (s *Shard) spread(key catalog.WorkerKey, needed int) {
	if needed > 1 {
		old, _ := s.spreads.Load(key)
		spread, _ := old.(placement.Spread)
		spread.Need(time.Since(s.epoch), needed)
		s.spreads.Store(key, spread)
	}
}

// Run retires what traffic has left, until ctx ends.
func (s *Shard) Run(ctx context.Context) {
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			s.hinting.Wait()
			return
		case <-tick.C:
		}
		rings := s.Homes.Now()
		s.Pool.Sweep(func(key catalog.WorkerKey) bool { return rings.Workers.Home(string(key)).Self })
		for key := range s.spreads.Range {
			if s.copies(key.(catalog.WorkerKey)) == 1 {
				s.spreads.Delete(key)
			}
		}
	}
}

// StopAccepting makes the node refuse what peers still send.
func (s *Shard) StopAccepting() { s.stopping.Store(true) }
