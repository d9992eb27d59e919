// Package pool runs this node's instances. It lends them to requests, and starts and ends them
// as package core decides. It supplies what the core leaves out: a lock, the clock, goroutines
// and metrics. It knows a process only by the Process interface, and nothing of other nodes.
package pool

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Config is what a pool is made from.
type Config struct {
	Catalog *catalog.Catalog
	Policy  policy.Name
	// Memory is the budget for all instances, in bytes.
	Memory int64
	Cores  int
	// MaxInstances and Freezer are as in core.Config.
	MaxInstances int
	Freezer      core.FreezerConfig
	Log          *slog.Logger
	Metrics      prometheus.Registerer
	Observer     Observer
}

// Observer is told what happens to Workers. It must not block.
type Observer interface {
	// Served is for each request that reached an instance.
	Served(worker catalog.WorkerKey, latency time.Duration, failed bool, waits invocation.Waits)
	Started(catalog.WorkerKey)
	// Crashed is for an instance that failed. The outcome is as in a trace, and why is for the Worker's owner.
	Crashed(worker catalog.WorkerKey, version, outcome, why string)
}

// Pool is a node's instances.
type Pool struct {
	catalog  *catalog.Catalog
	log      *slog.Logger
	metrics  metrics
	observer Observer
	epoch    time.Time

	launcher       Launcher
	prewarmCallees func(ref catalog.Ref, onlyHosts bool)

	life  context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// freezeSlots has a slot for each freeze that is under way. More than one for each core would only slow all.
	freezeSlots chan struct{}

	served, waited atomic.Uint64 // requests

	// mu guards core. After reporting an event, let go of it with actAndUnlock.
	mu   sync.Mutex
	core *core.Core
	// counted has the use that the core does not know of, and TakeUsage has yet to return.
	counted usage.Counts
	// emptied is set by Drain, and closed once no instance is left.
	emptied chan struct{}
}

// New returns a pool that can start nothing until Start is called.
func New(config Config) *Pool {
	p := &Pool{
		observer: config.Observer, catalog: config.Catalog, log: config.Log, epoch: time.Now(), counted: usage.Counts{}}
	p.freezeSlots = make(chan struct{}, max(config.Cores, 1))
	p.core = core.New(core.Config{
		Policy:        config.Policy,
		Memory:        config.Memory,
		Cores:         config.Cores,
		MemoryPercent: p.memoryPercent,
		MaxInstances:  config.MaxInstances,
		Freezer:       config.Freezer,
	})
	p.life, p.stop = context.WithCancel(context.Background())
	p.metrics = newMetrics(p, config)
	return p
}

// Start gives the pool its way to make processes. Call it once, before the first request.
//
// It is apart from New because instances call other Workers, so what launches them is itself
// built on the pool. prewarmCallees is told when a Worker begins to start for a visitor, or to thaw.
// It is told to wake only hosts if the Worker runs already.
func (p *Pool) Start(launcher Launcher, prewarmCallees func(ref catalog.Ref, onlyHosts bool)) {
	p.launcher = launcher
	p.prewarmCallees = prewarmCallees
	p.tasks.Go(p.keepMeasuring)
}

func (p *Pool) now() time.Duration { return time.Since(p.epoch) }

func (p *Pool) memoryPercent(account string) int {
	if found := p.catalog.Snapshot().Accounts.Get(account); found != nil {
		return found.Quota.MemoryPercent
	}
	return 0
}

// actAndUnlock carries out what the core has asked for, and lets go of the lock.
func (p *Pool) actAndUnlock() {
	defer p.mu.Unlock()
	for {
		action, ok := p.core.NextAction()
		if !ok {
			break
		}
		p.performLocked(action)
	}
	if p.emptied != nil && p.core.Totals().Instances == 0 {
		close(p.emptied)
		p.emptied = nil
	}
}

// performLocked does not block: whatever takes time gets a goroutine, which reports back with an event.
func (p *Pool) performLocked(action core.Action) {
	if action.Kind == core.Prepare {
		action.Instance.Driver = newInstance(p, action.Instance)
	}
	in := instanceOf(action.Instance)
	switch action.Kind {
	case core.Prepare:
		cause := in.core.Cause()
		p.tasks.Go(func() { in.run(cause == core.ForRequest || cause == core.ForHandshake) })
	case core.Launch:
		close(in.roomFound)
	case core.Ping:
		p.tasks.Go(in.ping)
	case core.AskIfDone:
		p.tasks.Go(in.askIfDone)
	case core.HandOver:
		p.metrics.countEnd(in.core.Reason())
		p.tasks.Go(in.handOver)
	case core.Kill:
		p.metrics.countEnd(in.core.Reason())
		in.killLocked()
	case core.Freeze:
		in.beginFreezeLocked()
	case core.CancelFreeze:
		in.cancelFreeze()
	case core.Thaw:
		p.tasks.Go(in.thaw)
	case core.SuggestSleep:
		p.tasks.Go(func() { in.host.SleepIfIdle(p.life) })
	case core.Pause, core.Continue:
		in.process.SetPaused(action.Kind == core.Pause)
	case core.Resume:
		close(action.Request.Driver.(*Loan).resumed)
	}
}

// keepMeasuring reads the processes' CPU and memory for the core's ticks, until the pool has closed.
func (p *Pool) keepMeasuring() {
	ticker := time.NewTicker(core.TickEvery)
	defer ticker.Stop()
	var readings []core.Reading
	for tick := 0; ; tick++ {
		select {
		case <-p.life.Done():
			return
		case <-ticker.C:
		}
		p.mu.Lock()
		readings = p.core.Due(p.now(), readings[:0], tick%core.RestTicks == 0)
		p.mu.Unlock()

		for i := range readings {
			measure(&readings[i])
		}

		p.mu.Lock()
		p.core.Tick(p.now(), readings)
		p.actAndUnlock()
		clear(readings)
	}
}

func measure(reading *core.Reading) {
	process := instanceOf(reading.Instance).process
	// Reading the memory is the dearer call, and it does not change in a process that has not run.
	if cpu := process.CPU(); cpu > reading.CPU {
		reading.CPU = cpu
		reading.Memory = process.Memory()
	}
	reading.Runnable = reading.AskIfRunnable && process.IsRunnable()
}

// Sweep retires the instances that traffic has left. Call it a few times a second.
func (p *Pool) Sweep(isHome func(catalog.WorkerKey) bool) {
	p.mu.Lock()
	defer p.actAndUnlock()
	p.core.Sweep(p.now(), sweepView{p.catalog.Snapshot(), isHome})
}

// sweepView implements core.Cluster.
type sweepView struct {
	snapshot *catalog.Snapshot
	isHome   func(catalog.WorkerKey) bool
}

func (v sweepView) IsHome(key catalog.WorkerKey) bool { return v.isHome(key) }

// HasClasses is false for a storage Worker, whose hosts are spares.
func (v sweepView) HasClasses(ref catalog.Ref) bool {
	w := v.snapshot.Workers.Get(string(ref.Worker))
	return w != nil && w.Stateful() && !w.Key.IsStorage()
}

func (v sweepView) Standing(ref catalog.Ref) core.Standing {
	switch w := v.snapshot.Workers.Get(string(ref.Worker)); {
	case w == nil:
		return core.WorkerDeleted
	case v.snapshot.Suspends(w):
		return core.WorkerSuspended
	case w.Serves(ref.Manifest):
		return core.Live
	}
	return core.NotLive
}

// Has reports whether the node has an instance of the version, ready or starting.
func (p *Pool) Has(ref catalog.Ref) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.core.Has(ref)
}

// IsRunning reports whether a request for the version would wait for no start and no thaw.
func (p *Pool) IsRunning(ref catalog.Ref) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.core.IsRunning(ref)
}

// Residents lists what the node has running or frozen, busiest first.
func (p *Pool) Residents() []core.Resident {
	p.mu.Lock()
	residents := p.core.Residents(p.now(), func(in *core.Instance) int { return instanceOf(in).process.PID() })
	p.mu.Unlock()
	core.SortBusiestFirst(residents)
	return residents
}

// CPU returns what all instances have used so far.
func (p *Pool) CPU() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.core.CPU()
}

// TakeUsage returns what Workers have used since it was last called.
func (p *Pool) TakeUsage() usage.Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	for in := range p.core.Instances() {
		instanceOf(in).reportLocked()
	}
	counts := p.core.TakeUsage()
	counts.AddAll(p.counted)
	clear(p.counted)
	return counts
}

// Drain retires every instance, and waits while ctx lasts until their requests and waitUntil work
// are done. Afterwards the pool still starts an instance for a request, and retires it at once.
func (p *Pool) Drain(ctx context.Context) {
	emptied := make(chan struct{})
	p.mu.Lock()
	p.emptied = emptied
	p.core.RetireFromNowOn()
	p.actAndUnlock()

	select {
	case <-emptied:
	case <-ctx.Done():
	}
}

// Close drains the pool, and then ends whatever is left.
func (p *Pool) Close(ctx context.Context) {
	p.Drain(ctx)
	p.mu.Lock()
	p.stop()
	p.core.EndAll(p.now())
	p.actAndUnlock()
	p.tasks.Wait()
}
