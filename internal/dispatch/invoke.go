package dispatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"

	"go.opentelemetry.io/otel/trace"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// NotFound has the words that dispatchers look for.
func NotFound(name string) error {
	return &fault.Fault{Status: http.StatusNotFound, Message: fmt.Sprintf("Worker not found: %.300q is not deployed.", name)}
}

// Call is Do for a Worker's live version, whichever that is now.
func (s *Shard) Call(ctx context.Context, call *Call) (Result, error) {
	snapshot := s.Catalog.Snapshot()
	w := snapshot.Workers.Get(string(call.Worker))
	if w == nil || len(w.Live) == 0 {
		return Result{}, NotFound(call.Worker.Name())
	}
	call.Manifest, call.Catalog = w.Choose(rand.Float64()).Manifest, snapshot.Number
	if to := s.Homes.InRegion(call.Region, string(call.Worker)); to != nil {
		result, err := s.send(ctx, call, to, admission.Insist)
		if _, refused := errors.AsType[pool.Refusal](err); !refused || !call.Request.Rewind() {
			return result, err
		}
	}
	return s.Do(ctx, call)
}

// Local runs a call on this node, on the version that it names.
func (s *Shard) Local(ctx context.Context, call *Call) (Result, error) {
	return s.runHere(ctx, call, admission.Insist, nil)
}

// Invoke runs a handler that takes a body and has no response.
func (s *Shard) Invoke(ctx context.Context, worker catalog.WorkerKey, c invocation.Context, body []byte) error {
	result, err := s.Call(ctx, &Call{Ref: pool.Ref{Worker: worker}, Context: &c, Scheme: "http", Request: &relay.Request{
		Method: http.MethodPost, Target: "/", Host: "hearth", Body: relay.NewBody(bytes.NewReader(body), int64(len(body))),
	}})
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

// invoke runs a call on a leased instance. Closing the result releases the lease.
func (s *Shard) invoke(ctx context.Context, call *Call, lease *pool.Lease) (result Result, err error) {
	cf := call.CF
	if call.Context != nil && call.Context.Untrusted {
		cf = ""
	}
	parent := call.Parent
	if s.Tracer != nil {
		if call.Context != nil {
			parent = call.Context.Parent
		}
		span := s.Tracer.Start(parent, "Worker "+call.Worker.Name(), trace.SpanKindServer)
		parent = span.Parent
		defer func() {
			status := 0
			if result.Response != nil {
				status = result.Status
			}
			span.Finish(status, err, "hearth.worker", string(call.Worker), "hearth.start", string(lease.Warmth), "hearth.start_wait", lease.Wait.String())
		}()
	}
	s.bind(call, lease, cf, parent)
	result.Service = Service{s.Cluster.View().Self.Name, lease.Warmth, lease.Wait, lease.StartCost, lease.Memory}
	if call.isRPC() {
		result.Frames, err = lease.Session(ctx, call.Request.Body.Reader())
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
	if result.Response, err = lease.Do(ctx, call.Request, fields...); err == nil {
		result.OnClose = lease.Release
	}
	return result, err
}

// bind gives the lease an invocation, unless the request is a visitor's that can do without.
func (s *Shard) bind(call *Call, lease *pool.Lease, cf, parent string) {
	caller, w := lease.Caller(), s.Catalog.Snapshot().Workers.Get(string(call.Worker))
	if call.Context == nil && !caller.NeedsContext && !s.Tails.Wanted(w) {
		return
	}
	c := invocation.Root(call.Worker)
	if call.Context != nil {
		c = *call.Context
	}
	c.Parent = parent
	begun := s.Tails.Begin(w, caller.Version, &c, call.Request, call.Scheme, cf)
	lease.Bind(caller.Open(c, begun, func(c *invocation.Context, ended *invocation.Trace) { s.Tails.Report(caller.Worker, c, ended) }))
}

func (c *Call) isRPC() bool { return c.Context != nil && c.Context.Entry.IsRPC() }

// frames is an RPC session's side of a peer's response.
type frames struct{ *relay.Response }

func (f frames) Close() error {
	f.Response.Close()
	return nil
}
