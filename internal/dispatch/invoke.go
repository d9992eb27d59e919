package dispatch

import (
	"bytes"
	"context"
	"fmt"
	"net/http"

	"go.opentelemetry.io/otel/trace"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// NotFound is the error for a Worker that is not deployed. Apps that use dispatch namespaces test for its first words.
func NotFound(name string) error {
	return &fault.Fault{
		Status:  http.StatusNotFound,
		Message: fmt.Sprintf("Worker not found: %.300q is not deployed.", name),
	}
}

// Call is Do for a Worker's live version, whichever that is now.
func (d *Dispatcher) Call(ctx context.Context, call *Call) (Result, error) {
	if call.Resource != nil && call.Worker.IsStorage() {
		call.Worker = catalog.StorageFor(call.Resource)
	}
	call.Host = call.Resource != nil || call.Context != nil && call.Context.Entry.Event == invocation.EventHosted
	snapshot := d.config.Catalog.Snapshot()
	worker := snapshot.Workers.Get(string(call.Worker))
	if worker == nil || len(worker.Live) == 0 {
		return Result{}, NotFound(call.Worker.Name())
	}
	call.Catalog = snapshot.Number
	if !call.Host {
		live, _ := ChooseVersion(worker, call.Request.Header)
		call.Manifest = live.Manifest
		return d.Do(ctx, call)
	}
	// In a gradual deployment, each object keeps to one version.
	live, _ := worker.LiveVersion("", drawOf(call.objectHash()))
	call.Manifest = live.Manifest
	call.Request.Once = call.Context.CallsObject()
	return d.callHost(ctx, call)
}

// Local runs a call on this node, on the version that it names.
func (d *Dispatcher) Local(ctx context.Context, call *Call) (Result, error) {
	call.Pin = pool.Pinned
	return d.runHere(ctx, call, admission.Insist, nil)
}

// EventCall is the call for a handler that takes a body and has no response.
func EventCall(worker catalog.WorkerKey, c invocation.Context, body []byte) *Call {
	return &Call{
		Ref:     catalog.Ref{Worker: worker},
		Context: &c,
		Scheme:  "http",
		Request: &relay.Request{
			Method: http.MethodPost,
			Target: "/",
			Host:   "hearth",
			Body:   relay.NewBody(bytes.NewReader(body), int64(len(body))),
		},
	}
}

// Invoke makes an EventCall.
func (d *Dispatcher) Invoke(ctx context.Context, worker catalog.WorkerKey, c invocation.Context, body []byte) error {
	result, err := d.Call(ctx, EventCall(worker, c, body))
	if err == nil {
		result.Close()
	}
	return err
}

// Pass sends a Worker's response, or its exception, on to the Worker or the node that called it.
func (r Result) Pass(w http.ResponseWriter) error {
	if r.Frames != nil {
		defer r.Frames.Close()
		return relay.Stream(w, r.Frames)
	}
	if thrown := r.Header[workerd.ThrowHeader]; thrown != nil {
		w.Header()[workerd.ThrowHeader] = thrown
	}
	return r.Send(w)
}

// invoke runs a call on an instance that is on loan. Closing the result releases the loan, as does an error.
func (d *Dispatcher) invoke(ctx context.Context, call *Call, loan *pool.Loan) (result Result, err error) {
	var in *invocation.Invocation
	hasRecord := false
	defer func() {
		if !hasRecord && (err != nil || result.Response != nil && result.Status >= http.StatusInternalServerError) {
			d.recordIfFailed(call, loan, in)
		}
		if err != nil {
			loan.Release()
		}
	}()
	cf := call.CF
	if call.Context != nil && call.Context.Untrusted {
		cf = ""
	}
	parent := call.Parent
	if d.config.Tracer != nil {
		if call.Context != nil {
			parent = call.Context.Parent
		}
		span := d.config.Tracer.Start(parent, "Worker "+call.Worker.Name(), trace.SpanKindServer)
		parent = span.Parent
		defer func() {
			status := 0
			if result.Response != nil {
				status = result.Status
			}
			span.Finish(status, err, "hearth.worker", string(call.Worker), "hearth.start", string(loan.Warmth),
				"hearth.start_wait", loan.Wait.String())
		}()
	}
	if call.Host {
		d.passOnTerms(ctx, call, loan.Caller())
	}
	w := d.config.Catalog.Snapshot().Workers.Get(string(call.Worker))
	in = d.bind(call, w, loan, cf, parent)
	hasRecord = d.beginRecord(call, w, loan, in)
	result.Node = d.config.Cluster.View().Self.Name
	result.Start = Start{Warmth: loan.Warmth, Wait: loan.Wait, StartCost: loan.StartCost, Memory: loan.Memory, Members: loan.Members}
	if call.isRPC() {
		result.Frames, err = loan.Session(ctx, call.Request.Body.Reader())
		return result, err
	}
	// Each header costs workerd time.
	fields := make([]relay.Field, 0, 3)
	if cf != "" {
		fields = append(fields, relay.Field{Name: workerd.CFHeader, Value: cf})
	}
	if call.Scheme != "http" {
		fields = append(fields, relay.Field{Name: workerd.SchemeHeader, Value: call.Scheme})
	}
	if result.Response, err = loan.Do(ctx, call.Request, fields...); err != nil {
		return result, err
	}
	result.OnClose = loan.Release
	result.Warmth = loan.Warmth
	result.Wait = loan.Wait
	result.WaitedForData = loan.Waits().Data > loan.Waits().Code
	if result.Status == http.StatusSwitchingProtocols {
		// workerd drops an object's WebSockets without a word when it hands the object over.
		result.Restartable = call.Host
		if shortcut := loan.Caller().Shortcut(result.Header.Get(workerd.SocketHeader)); shortcut != nil {
			result.Response = shortcut.Take(result.Response)
			loan.CountBytesOf(result.Response)
		} else {
			// It may be an object's socket, passed on in a way that the shim does not see.
			loan.Caller().DeclineShortcuts()
		}
	}
	return result, nil
}

// bind gives the loan an invocation, unless the request is a visitor's that can do without.
func (d *Dispatcher) bind(call *Call, w *catalog.Worker, loan *pool.Loan, cf, parent string) *invocation.Invocation {
	caller := loan.Caller()
	// Calls that belong to no invocation use the cache of the Worker's first zone.
	if call.Context == nil && !caller.NeedsContext() && !d.config.Tails.Wanted(w) &&
		!d.config.Catalog.Snapshot().IsFurtherZone(w, call.Request.Host) {
		return nil
	}
	c := invocation.Root(call.Worker)
	if call.Context != nil {
		c = *call.Context
	}
	c.Parent = parent
	if call.Worker.IsDatabase() && c.Entry.Entrypoint == "D1" {
		c.Entry.Props = d.queryProps(call)
	}
	if call.Context == nil || c.ByURL {
		c.Host = call.Request.Host
		c.Ray = rayOf(call)
	}
	begun := d.config.Tails.Begin(w, caller.Version, &c, call.Request, call.Scheme, cf)
	in := caller.Open(c, begun, func(c *invocation.Context, ended *invocation.Trace) {
		d.config.Tails.Report(caller.Worker, c, ended)
	})
	loan.Bind(in)
	return in
}

func (c *Call) isRPC() bool { return c.Context != nil && c.Context.Entry.IsRPC() }
