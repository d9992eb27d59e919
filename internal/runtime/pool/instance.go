package pool

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

const (
	startTimeout = time.Minute
	// smallestInterpreter is about what Python adds to an instance's memory, in bytes.
	smallestInterpreter = 64 << 20
	// askTimeout bounds the question whether an idle instance has waitUntil work. No answer counts as yes.
	askTimeout = 250 * time.Millisecond
)

// Instance is the pool's side of a core.Instance: its goroutine and its process.
type Instance struct {
	pool *Pool
	core *core.Instance
	ref  catalog.Ref

	// These are closed when its memory is reserved, when its start is over, well or not, and when it has ended.
	roomFound, ready, ended chan struct{}

	// process and host are set under the pool's lock when it has started, and never change again.
	process Process
	host    Host
	// startError is set under the pool's lock if it could not start.
	startError error

	// meter is the name under which bytesOut and objectTime are reported. The pool's lock guards it, and objectTime.
	meter      catalog.WorkerKey
	bytesOut   atomic.Int64
	objectTime time.Duration

	// cancelFreeze is that of its last freeze. freezeOver, if it is set, is closed when a freeze or a thaw ends.
	// The pool's lock guards both.
	cancelFreeze context.CancelFunc
	freezeOver   chan struct{}
}

func newInstance(p *Pool, in *core.Instance) *Instance {
	return &Instance{
		pool:      p,
		core:      in,
		ref:       in.Ref(),
		roomFound: make(chan struct{}),
		ready:     make(chan struct{}),
		ended:     make(chan struct{}),
	}
}

func instanceOf(in *core.Instance) *Instance { return in.Driver.(*Instance) }

// run is an instance's whole life.
func (in *Instance) run(isForVisitor bool) {
	p := in.pool
	if isForVisitor {
		p.prewarmCallees(in.ref, false)
	}
	launched, err := in.start()
	if err != nil {
		in.failed(err)
	}
	close(in.ready)
	if err != nil {
		return
	}

	launched.Process.Serve()
	in.exited()
	launched.Process.Close(p.life)
	p.mu.Lock()
	defer p.mu.Unlock()
	in.reportLocked()
}

// reportLocked hands the pool what the instance has counted since it last did.
func (in *Instance) reportLocked() {
	in.pool.counted.Add(in.meter, usage.Count{BytesOut: in.bytesOut.Swap(0), ObjectTime: in.objectTime})
	in.objectTime = 0
}

var errEnded = errors.New("the instance ended before it had a process")

// start makes the process, has a host join unless it stays parked, and tells the core. After an error no process is left.
func (in *Instance) start() (Launched, error) {
	p := in.pool
	ctx, cancel := context.WithTimeout(p.life, startTimeout)
	defer cancel()
	launched, err := in.launch(ctx)
	if err != nil {
		return launched, err
	}
	p.mu.Lock()
	launched.Startup.Parked = in.core.StaysParked()
	if in.ref.Host && !launched.Startup.Parked {
		p.mu.Unlock()
		if err := join(ctx, &launched); err != nil {
			return launched, err
		}
		p.mu.Lock()
	}
	in.process = launched.Process
	in.host = launched.Host
	p.metrics.starts.WithLabelValues(string(in.core.Cause())).Inc()
	if !p.core.Started(p.now(), in.core, launched.Startup) {
		in.process.Kill()
	}
	p.actAndUnlock()
	p.observer.Started(in.ref.Worker)
	return launched, nil
}

// join is the rest of a host's start. After an error no process is left.
func join(ctx context.Context, host *Launched) error {
	err := host.Host.Join(ctx)
	if err == nil {
		host.Startup.CPU = host.Process.CPU()
		host.Startup.Memory = host.Process.Memory()
		return nil
	}
	host.Process.Kill()
	<-host.Process.Done()
	// The requests that wait for this start must not wait for a failing store as well,
	// so the member's leaving gets one try at being recorded.
	once, cancel := context.WithCancel(ctx)
	cancel()
	host.Process.Close(once)
	return err
}

// launch reads the manifest, waits for memory, and makes the process.
func (in *Instance) launch(ctx context.Context) (Launched, error) {
	p := in.pool
	m, err := p.catalog.Manifest(ctx, in.ref.Manifest)
	if err != nil {
		return Launched{}, err
	}

	// workerd and V8 each keep a copy of the bundle.
	estimate := core.SmallestInstance + 2*int64(m.Size())
	if m.IsPython() {
		estimate += smallestInterpreter
	}
	p.mu.Lock()
	in.meter = p.catalog.Snapshot().MeterOf(in.ref.Worker)
	p.core.SetMeter(in.core, in.meter)
	p.core.Prepared(p.now(), in.core, estimate)
	p.actAndUnlock()

	select {
	case <-in.roomFound:
		return p.launcher.Launch(ctx, in, m)
	case <-in.ended:
		return Launched{}, errEnded
	}
}

func (in *Instance) failed(err error) {
	p := in.pool
	reason := core.NodeFault
	switch {
	case errors.Is(err, errEnded):
		return
	case errors.Is(err, ErrReplaced):
		reason = core.Retired
	case errors.Is(err, ErrBrokenCode):
		reason = core.BrokenStart
	}
	_, isExplained := errors.AsType[*fault.Fault](err)
	if reason != core.Retired && !isExplained && p.life.Err() == nil {
		p.log.Error("cannot start a Worker", "worker", in.ref.Worker, "error", err)
	}
	p.mu.Lock()
	defer p.actAndUnlock()
	in.startError = err
	p.core.Failed(p.now(), in.core, reason)
}

// exited records that the process is gone. It may be called more than once.
func (in *Instance) exited() {
	p := in.pool
	p.mu.Lock()
	p.core.Exited(p.now(), in.core, in.process.RanOutOfMemory())
	reason := in.core.Reason()
	p.actAndUnlock()
	in.process.Caller().Close(outcomeOf(reason))
}

func (in *Instance) killLocked() {
	close(in.ended)
	if in.process != nil {
		in.process.Kill()
	}
	if reason := in.core.Reason(); reason.IsCrash() {
		in.tellOfCrashLocked(reason)
		// The log may block, and the lock is held.
		in.pool.tasks.Go(func() {
			in.pool.log.Warn("an instance ended", "worker", in.ref.Worker, "reason", string(reason), "host", in.ref.Host)
		})
	}
}

func (in *Instance) tellOfCrashLocked(reason core.Reason) {
	why := "The instance's process ended."
	switch reason {
	case core.OverCPU:
		why = "The instance was killed for passing its limit of CPU time."
	case core.OverMemory:
		why = "The instance was killed for passing its limit of memory."
	case core.BrokenStart:
		why = fmt.Sprint("The instance could not start: ", in.startError)
	}
	version := ""
	if in.process != nil {
		version = in.process.Caller().Version
	}
	in.pool.observer.Crashed(in.ref.Worker, version, outcomeOf(reason), why)
}

func (in *Instance) ping() {
	p := in.pool
	if _, err := in.process.Ping(p.life); err != nil {
		// Worker code can break the answer, and must not make the node spin.
		select {
		case <-time.After(core.TickEvery):
		case <-in.ended:
		}
	}
	p.mu.Lock()
	defer p.actAndUnlock()
	p.core.Pinged(p.now(), in.core)
}

func (in *Instance) askIfDone() {
	p := in.pool
	ctx, cancel := context.WithTimeout(p.life, askTimeout)
	defer cancel()
	pending, err := in.process.Ping(ctx)

	p.mu.Lock()
	defer p.actAndUnlock()
	p.core.AnsweredIfDone(p.now(), in.core, err == nil && pending == 0)
}

func (in *Instance) handOver() {
	p := in.pool
	in.host.HandOver(p.life)
	p.mu.Lock()
	defer p.actAndUnlock()
	p.core.HandedOver(p.now(), in.core)
}

// Ref is the version that the instance runs.
func (in *Instance) Ref() catalog.Ref { return in.ref }

// AwaitStart returns when the instance's start is over, well or not, or when ctx ends. That of a parked host includes a thaw that is under way.
func (in *Instance) AwaitStart(ctx context.Context) {
	select {
	case <-in.ready:
	case <-ctx.Done():
	}
	if in.ref.Host {
		in.awaitFreezer(ctx)
	}
}

// StaysParked reports whether a host that is starting is wanted only in order to be frozen.
func (in *Instance) StaysParked() bool {
	in.pool.mu.Lock()
	defer in.pool.mu.Unlock()
	return in.core.StaysParked()
}

// IdleFor is the time since the instance last had a request, or 0 while it has one or is starting.
func (in *Instance) IdleFor() time.Duration {
	in.pool.mu.Lock()
	defer in.pool.mu.Unlock()
	return in.core.IdleFor(in.pool.now())
}

// NearMemoryLimit reports whether it was when it was last measured.
func (in *Instance) NearMemoryLimit() bool {
	in.pool.mu.Lock()
	defer in.pool.mu.Unlock()
	return in.core.NearMemoryLimit()
}

// SetWakeCost says how long its successor would take to open its objects, which makes it later to be evicted.
func (in *Instance) SetWakeCost(cost time.Duration) {
	in.pool.mu.Lock()
	defer in.pool.mu.Unlock()
	in.pool.core.SetWakeCost(in.core, cost)
}

// Retire takes a running instance out of service. A host is then asked to hand over.
func (in *Instance) Retire() { in.RetireIfIdle(0) }

// RetireIfIdle is Retire, unless the instance has had a request within the given time.
func (in *Instance) RetireIfIdle(idle time.Duration) {
	p := in.pool
	p.mu.Lock()
	defer p.actAndUnlock()
	if now := p.now(); in.core.IdleFor(now) >= idle {
		p.core.Retire(now, in.core)
	}
}
