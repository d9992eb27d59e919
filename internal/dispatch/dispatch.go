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
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/dispatch/placement"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/tails"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

const sweepEvery = 250 * time.Millisecond

// Config is what a Dispatcher is made from.
type Config struct {
	Policy  policy.Name
	Pool    *pool.Pool
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Homes   *homes.Homes
	Tails   *tails.Tails
	Tracer  *spans.Tracer
	Logs    *logs.Keeper
	Log     *slog.Logger
	Metrics prometheus.Registerer
	// Memory and Cores are what the node has for instances.
	Memory int64
	Cores  int
	// RecentUse reads what Workers have used lately, in the whole cluster.
	RecentUse func(context.Context) (usage.Counts, error)
	// SpaceOf says how full an account is, for the hosts on this node.
	SpaceOf func(account string) catalog.Space
	// ExpectCall is told of the store's folder for an object whose host is waking. It must not block.
	ExpectCall func(folder string)
	// RefuseAll makes the node refuse every request that a peer sends, to test shedding.
	RefuseAll bool
}

// Dispatcher is a node's part in running Workers.
type Dispatcher struct {
	config   Config
	epoch    time.Time
	metrics  metrics
	stopping atomic.Bool
	// spreads maps a catalog.WorkerKey to its placement.Spread, for Workers that need several nodes.
	spreads sync.Map
	// members maps a catalog.WorkerKey to a *members.
	members     sync.Map
	ownCopiesMu sync.Mutex
	ownCopies   *placement.OwnCopies[catalog.WorkerKey]
	// hintSlots has a slot for each pre-warm hint that is being passed on or acted on.
	hintSlots chan struct{}
	hinting   sync.WaitGroup
	// reweighing allows one change of this node's weight at a time.
	reweighing sync.Mutex
}

// New returns a Dispatcher that answers its peers once the node has joined.
func New(config Config) *Dispatcher {
	d := &Dispatcher{
		config:    config,
		epoch:     time.Now(),
		metrics:   newMetrics(config.Metrics),
		ownCopies: placement.NewOwnCopies[catalog.WorkerKey](config.Memory),
		hintSlots: make(chan struct{}, maxHints),
	}
	config.Cluster.HandleRelayed(kindWorker, d.receive)
	d.handleWarming()
	return d
}

// Call is a request for a Worker version.
type Call struct {
	catalog.Ref
	// Pin keeps to the version even if it is not live.
	Pin pool.Pin
	// Catalog is the number of the snapshot that chose the version.
	Catalog uint64
	Request *relay.Request
	// Scheme is that of the request's URL, and CF is request.cf as JSON.
	Scheme, CF string
	// Context is nil for a visitor's request. For RPC, the request's body is the session.
	Context *invocation.Context
	// Region, if a node of another data center has it, takes the call there.
	Region string
	// Resource, in a call to a storage Worker, says which of the account's that is.
	Resource *catalog.Resource
	// Parent is the traceparent of a visitor's request, if it is traced.
	Parent string
	// OnPlaced, if it is set, is called each time that the call has an instance here, or is sent to another node.
	OnPlaced func()
	// Resent is set by Do if a node that stopped answering may have run it too.
	Resent bool
}

// Result is a Worker's response, and how it came about.
type Result struct {
	*relay.Response
	// Frames takes its place for RPC.
	Frames io.ReadCloser
	// Node is where it ran.
	Node string
	Start
}

// Do runs a call on the node that the policy chooses. Close the result.
func (d *Dispatcher) Do(ctx context.Context, call *Call) (Result, error) {
	rings := d.config.Homes.Now()
	request := placement.Request[*peer.Peer]{
		Policy: d.config.Policy,
		Self:   rings.Self,
		Copies: d.copies(call.Worker),
		Draw:   rand.Float64(),
	}
	request.WarmHere = request.AsksWarmth() && d.config.Pool.Has(call.Ref)
	if request.AsksRanking() {
		request.Ranked = rings.Workers.Place(string(call.Worker), make([]*peer.Peer, 0, request.Copies+placement.Reach))
	}
	mayCopy := d.mayCopy(call, request)
	request.OwnCopy = mayCopy && d.keepsCopy(call.Worker)
	plan := placement.Begin(request)
	defer func() { d.noteCopiesNeeded(call.Worker, plan.Needed()) }()
	for {
		result, err := d.offer(ctx, call, plan.Node, plan.Offer, len(request.Ranked) > 1 || request.OwnCopy)
		refusal, refused := errors.AsType[pool.Refusal](err)
		if !refused {
			if mayCopy && err == nil {
				d.countForCopy(call.Worker, result.Memory)
			}
			return result, err
		}
		if !plan.Refused(admission.Verdict(refusal)) || !call.Request.Rewind() {
			d.metrics.shed.Inc()
			return Result{}, fault.Overloaded
		}
	}
}

// offer runs a call on a node, unless that refuses it. hasOthers is set if another node could be tried.
func (d *Dispatcher) offer(ctx context.Context, call *Call, node *peer.Peer, offer admission.Offer, hasOthers bool) (Result, error) {
	if !node.Self {
		if call.OnPlaced != nil {
			call.OnPlaced()
		}
		return d.send(ctx, call, node, offer)
	}
	result, err := d.runHere(ctx, call, offer, call.OnPlaced)
	if offer != admission.Insist && hasOthers {
		err = refuseIfNoCode(call, err)
	}
	return result, err
}

// claim is what the pool is asked for.
func (c *Call) claim(offer admission.Offer) pool.Claim {
	return pool.Claim{
		Arrival:   core.Arrival{Ref: c.Ref, Offer: offer, Object: c.objectHash(), Patient: c.Host || c.Request.Upgrade},
		Pin:       c.Pin,
		FromGroup: c.Context != nil && c.Context.FromHost == c.Worker,
		Uncounted: c.Context.PassesThrough(),
	}
}

// runHere runs a call on this node, unless the pool refuses it. onAccept, if
// not nil, is called before any Worker code runs.
func (d *Dispatcher) runHere(ctx context.Context, call *Call, offer admission.Offer, onAccept func()) (Result, error) {
	if err := d.checkSpace(call); err != nil {
		return Result{}, err
	}
	claim := call.claim(offer)
	if call.Host && call.Context != nil {
		claim.OnWake = func() { d.expect(call) }
	}
	loan, err := d.config.Pool.Acquire(ctx, claim)
	if err != nil {
		return Result{}, err
	}
	if onAccept != nil {
		onAccept()
	}
	result, err := d.invoke(ctx, call, loan)
	if err != nil {
		result, err = d.resend(ctx, call, loan, err)
	}
	return result, explain(err)
}

// refuseIfNoCode makes a refusal of a failure to start the Worker here. The store may be out of
// reach, and another node may have the code on its disk.
func refuseIfNoCode(call *Call, err error) error {
	if (errors.Is(err, fault.NoCode) || errors.Is(err, fault.NoStore)) && call.Request.Rewind() {
		return pool.Refusal(admission.Full)
	}
	return err
}

// mayResend reports whether a request that failed before its response began
// may be sent again: only if it cannot have run, or can safely run twice.
func mayResend(ctx context.Context, req *relay.Request, err error) bool {
	_, isFault := errors.AsType[*fault.Fault](err)
	// A kill for a limit may have been another request's doing.
	final := isFault && !isOverLimit(err)
	return !final && ctx.Err() == nil && (errors.Is(err, relay.ErrNotSent) || req.Repeatable()) && req.Rewind()
}

func explain(err error) error {
	if errors.Is(err, relay.ErrBody) {
		return fault.BadBody
	}
	return err
}

// copies is how many nodes this one spreads a Worker's requests over.
func (d *Dispatcher) copies(key catalog.WorkerKey) int {
	if spread, ok := d.spreads.Load(key); ok {
		return spread.(placement.Spread).Copies(time.Since(d.epoch))
	}
	return 1
}

func (d *Dispatcher) noteCopiesNeeded(key catalog.WorkerKey, needed int) {
	if needed > 1 {
		old, _ := d.spreads.Load(key)
		spread, _ := old.(placement.Spread)
		spread.Need(time.Since(d.epoch), needed)
		d.spreads.Store(key, spread)
	}
}

// Run retires what traffic has left, until ctx ends.
func (d *Dispatcher) Run(ctx context.Context) {
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			d.hinting.Wait()
			return
		case <-tick.C:
		}
		rings := d.config.Homes.Now()
		d.config.Pool.Sweep(func(key catalog.WorkerKey) bool { return rings.Workers.Home(string(key), homes.Warming).Self })
		d.sweepCopies()
		d.forgetMembers()
		for key := range d.spreads.Range {
			if d.copies(key.(catalog.WorkerKey)) == 1 {
				d.spreads.Delete(key)
			}
		}
	}
}

// IsResident reports whether this node has a live version of a Worker running or frozen.
func (d *Dispatcher) IsResident(worker catalog.WorkerKey) bool {
	ref, deployed := d.config.Catalog.Snapshot().LiveRef(catalog.Ref{Worker: worker}, 0)
	return deployed && d.config.Pool.Has(ref)
}

// StopAccepting makes the node refuse what peers still send.
func (d *Dispatcher) StopAccepting() { d.stopping.Store(true) }

// PinFor returns the pin of a visitor's request.
func PinFor(isPreview bool) pool.Pin {
	if isPreview {
		return pool.Previewed
	}
	return pool.Unpinned
}
