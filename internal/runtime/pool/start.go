package pool

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// Cause is why an instance was started.
type Cause string

// The causes. Only ForRequest has a request waiting from the beginning.
const (
	ForRequest   Cause = "request"
	ForLoad      Cause = "load"
	ForHandshake Cause = "handshake"
	ForDeploy    Cause = "deploy"
	ForHandOff   Cause = "handoff"
	ForAlarm     Cause = "alarm"
)

const (
	// smallestInstance is about the private memory of a Worker that does nothing.
	smallestInstance = 9 << 20
	// maxInstances bounds processes and waiting starts, whatever the budget.
	maxInstances = 20_000
	startTimeout = time.Minute
	// A start gets more CPU than the deploy's check did, as the node may be slower.
	startSlack = 3
)

// begin adds an instance and starts it in the background. It needs the lock.
func (p *Pool) begin(ref Ref, w *worker, cause Cause) *instance {
	now, g := p.now(), p.groups[ref]
	if g == nil {
		g = &group{ref: ref, worker: w}
		p.groups[ref] = g
		w.groups++
	}
	in := &instance{group: g, cause: cause, ready: make(chan struct{}), lastUsed: now}
	g.instances, g.calmSince, g.calmCPU = append(g.instances, in), now, 0
	p.instances[in] = struct{}{}
	p.tasks.Go(func() { p.run(in) })
	return in
}

// run is an instance's life.
func (p *Pool) run(in *instance) {
	if in.cause == ForRequest || in.cause == ForHandshake {
		p.Calls.Starting(in.group.ref.Worker)
	}
	defer p.detach(in)
	err := p.start(in)
	if err == nil && in.bucket != nil {
		<-in.bucket.Met()
		p.tellHolds(in)
	}
	_, broken := errors.AsType[*workerd.StartError](err)
	_, refused := errors.AsType[Refusal](err)
	if err != nil && !refused && p.life.Err() == nil {
		p.Log.Error("cannot start a Worker", "worker", in.group.ref.Worker, "error", err)
	}
	p.mu.Lock()
	switch {
	case broken:
		p.crash(in, "start", fault.NoStart)
	case refused:
		in.failure = err
	case err != nil:
		in.failure = fault.NoCode
	}
	if in.running = err == nil; !in.running {
		p.remove(in)
	}
	p.mu.Unlock()
	close(in.ready)
	if err == nil {
		in.process.Answer(
			func(w http.ResponseWriter, r *http.Request) { p.Calls.Serve(in.caller, w, r) },
			func(binding string, conn net.Conn, frames *bufio.Reader) {
				p.Calls.ServeRPC(in.caller, binding, conn, frames)
			}, p.Log)
		p.ended(in)
	}
}

// ended records that a process is gone, which is a crash unless the pool removed it.
func (p *Pool) ended(in *instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if in.process.RanOutOfMemory() {
		p.crash(in, "memory", fault.OverMemory)
	} else if in.bucket != nil {
		// workerd ends when it is asked to, or has lost its lease. Neither is the Worker's fault.
		if in.stopAt == 0 && !in.removed {
			p.metrics.crashes.WithLabelValues("exit").Inc()
		}
		p.remove(in)
	} else {
		p.crash(in, "exit", nil)
	}
	in.caller.Close(in.outcome())
}

func (p *Pool) start(in *instance) error {
	ctx, cancel := context.WithTimeout(p.life, startTimeout)
	defer cancel()
	m, err := p.Catalog.Manifest(ctx, in.group.ref.Manifest)
	if err != nil {
		return err
	}
	if err := p.reserve(ctx, in, smallestInstance+2*int64(m.Size())); err != nil {
		return err
	}
	began, limits := p.now(), p.Startup
	limits.CPU *= startSlack
	if len(m.UniqueKeys()) > 0 {
		limits.Memory *= stateFactor
	}
	var around workerd.Surroundings
	if in.attachments, around, err = p.attach(m); err != nil {
		return err
	}
	in.caller = invocation.NewCaller(m, in.group.ref.Manifest)
	process, startup, err := p.launch(ctx, p.starting, m, limits, around, p.logger(m, in.caller))
	if err != nil {
		return err
	}
	p.metrics.starts.WithLabelValues(string(in.cause)).Inc()

	p.mu.Lock()
	defer p.mu.Unlock()
	if in.process, in.lastUsed = process, p.now(); in.removed {
		process.Kill()
		return Refusal(admission.Gone)
	}
	// Time spent waiting for a core says nothing about the Worker.
	in.startCost = min(p.now()-began, startup.CPU+2*time.Millisecond)
	in.meter = meter{cpu: process.CPU(), cpuLimit: p.RequestCPU, memoryLimit: limits.MemoryLimit(m)}
	if m.CPUMillis > 0 {
		in.cpuLimit = time.Duration(m.CPUMillis) * time.Millisecond
	}
	in.lastLimit = in.cpuLimit
	in.group.worker.memory = startup.Memory
	p.resize(in, startup.Memory)
	return nil
}

// launch loads a Worker into a spare, once one of the slots is free.
func (p *Pool) launch(ctx context.Context, slots chan struct{}, m *catalog.Manifest, limits workerd.Limits, around workerd.Surroundings, onLog func(workerd.Log)) (*workerd.Process, workerd.Startup, error) {
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return nil, workerd.Startup{}, ctx.Err()
	}
	if err := p.Catalog.ReadContent(ctx, m); err != nil {
		return nil, workerd.Startup{}, err
	}
	spares := p.spares
	if around.Cluster != nil {
		spares = p.statefulSpares
	}
	process, err := spares.take()
	if err != nil {
		return nil, workerd.Startup{}, err
	}
	defer spares.refill()
	startup, err := process.Load(ctx, m, limits, around, onLog)
	return process, startup, err
}

// Check runs a Worker's top-level code once, in a process that then ends.
func (p *Pool) Check(ctx context.Context, m *catalog.Manifest) (workerd.Startup, error) {
	if err := p.Engine.CheckFlags(ctx, m, p.Startup); err != nil {
		return workerd.Startup{}, err
	}
	process, startup, err := p.launch(ctx, p.checking, m, p.Startup, workerd.Surroundings{}, nil)
	if err == nil {
		process.Kill()
		<-process.Done()
	}
	return startup, err
}
