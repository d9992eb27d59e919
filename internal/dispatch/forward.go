package dispatch

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// catchUpTimeout bounds the wait of a request that names a newer catalog.
const catchUpTimeout = time.Second

// send offers a call to a peer. A peer that cannot be reached counts as refusing.
func (d *Dispatcher) send(ctx context.Context, call *Call, to *peer.Peer, offer admission.Offer) (Result, error) {
	line := offerLine{ref: call.Ref, catalog: call.Catalog, offer: offer, preview: call.Pin == pool.Previewed}
	extra := append(make([]relay.Field, 0, 6),
		relay.Field{Name: peer.KindHeader, Value: kindWorker},
		relay.Field{Name: offerHeader, Value: line.encode()},
		relay.Field{Name: workerd.SchemeHeader, Value: call.Scheme},
		relay.Field{Name: workerd.CFHeader, Value: call.CF},
	)
	if call.Context != nil {
		extra = append(extra, relay.Field{Name: contextHeader, Value: jsonheader.Encode(call.Context)})
	}
	if call.Parent != "" {
		extra = append(extra, relay.Field{Name: parentHeader, Value: call.Parent})
	}
	sent := time.Now()
	resp, err := to.Client.Do(ctx, call.Request, extra...)
	if err != nil {
		return Result{}, d.sendFailed(ctx, call, to, err)
	}
	if verdict := resp.Header[refusedHeader]; verdict != nil {
		d.metrics.hopTime.Add(time.Since(sent).Seconds())
		resp.Close()
		return Result{}, pool.Refusal(parseVerdict(verdict[0]))
	}
	d.metrics.forwards.Inc()
	if text := resp.Header[faultHeader]; text != nil {
		resp.Close()
		failure := *fault.Lost
		_ = jsonheader.Decode(text[0], &failure)
		return Result{}, &failure
	}

	result := Result{Node: to.Name}
	// The node's own error page for a visitor has no such header, and is passed on like any response.
	result.Start, _ = parseStart(resp.Header.Get(startHeader))
	if result.Took > 0 {
		d.metrics.hopTime.Add(max(time.Since(sent)-result.Took, 0).Seconds())
	}
	if call.isRPC() {
		result.Frames = frames{resp}
	} else {
		result.Response = resp
	}
	return result, nil
}

// sendFailed turns a failed send into a refusal, if the call may go to another node.
func (d *Dispatcher) sendFailed(ctx context.Context, call *Call, to *peer.Peer, err error) error {
	if ctx.Err() == nil && !errors.Is(err, relay.ErrBody) {
		to.ReportFailure()
		d.metrics.sendFailures.Inc()
	}
	if !mayResend(ctx, call.Request, err) {
		return explain(err)
	}
	if !errors.Is(err, relay.ErrNotSent) {
		call.Resent = true
	}
	return pool.Refusal(admission.Gone)
}

// receive answers a call that a peer sent.
func (d *Dispatcher) receive(w http.ResponseWriter, r *http.Request) {
	received := time.Now()
	call, offer, err := parseCall(r)
	if err != nil {
		// It is from a later release, and may ask for a restriction that this node would miss.
		d.refuse(w, r, admission.Gone)
		return
	}
	var onAccept func()
	if call.Request.Body.Long() {
		onAccept = func() { w.WriteHeader(http.StatusContinue) }
	}
	result, err := d.accept(r.Context(), call, offer, onAccept)
	if refusal, refused := errors.AsType[pool.Refusal](err); refused {
		d.refuse(w, r, admission.Verdict(refusal))
		return
	}
	if err != nil {
		if call.Context != nil {
			w.Header().Set(faultHeader, jsonheader.Encode(fault.Of(err)))
		}
		fault.Write(w, err)
		return
	}
	start := result.Start
	start.Took = time.Since(received)
	w.Header()[startHeader] = []string{start.encode()}
	w.Header()["Date"] = nil // The entry node adds it.
	if result.Pass(w) != nil {
		panic(http.ErrAbortHandler)
	}
}

var errOtherAccount = errors.New("the context belongs to another account than the Worker")

func parseCall(r *http.Request) (*Call, admission.Offer, error) {
	line, err := parseOffer(r.Header.Get(offerHeader))
	if err != nil {
		return nil, 0, err
	}
	call := &Call{
		Ref:     line.ref,
		Pin:     PinFor(line.preview),
		Catalog: line.catalog,
		Request: relay.From(r),
		Scheme:  r.Header.Get(workerd.SchemeHeader),
		CF:      r.Header.Get(workerd.CFHeader),
		Parent:  r.Header.Get(parentHeader),
	}
	if text := r.Header.Get(contextHeader); text != "" {
		if call.Context, err = invocation.Parse(text); err != nil {
			return nil, 0, err
		}
		if call.Context.Owner != call.Worker.Account() {
			return nil, 0, errOtherAccount
		}
		call.Request.Once = call.Context.CallsObject()
	}
	return call, line.offer, nil
}

// accept runs a peer's call here, or refuses it.
func (d *Dispatcher) accept(ctx context.Context, call *Call, offer admission.Offer, onAccept func()) (Result, error) {
	switch {
	// The sender may not know yet that this node has left the ring.
	case d.stopping.Load(), call.Host && d.config.Cluster.View().Self.Weight == 0:
		return Result{}, pool.Refusal(admission.Gone)
	case d.config.RefuseAll:
		return Result{}, pool.Refusal(admission.Full)
	}
	// A node that is behind would take a version that has just been deployed for one that was replaced.
	if d.config.Catalog.CatchUp(ctx, call.Catalog, catchUpTimeout).Number < call.Catalog {
		return Result{}, pool.Refusal(admission.Full)
	}
	result, err := d.runHere(ctx, call, offer, onAccept)
	return result, refuseIfNoCode(call, err)
}

// refuse answers before it reads the body, which the entry node has kept and sends elsewhere.
func (d *Dispatcher) refuse(w http.ResponseWriter, r *http.Request, verdict admission.Verdict) {
	d.metrics.refusals.WithLabelValues(verdict.String()).Inc()
	w.Header().Set(refusedHeader, encodeVerdict(verdict))
	w.Header().Set("Content-Length", "0")
	w.WriteHeader(http.StatusServiceUnavailable)

	control := http.NewResponseController(w)
	if r.ContentLength != 0 && control.Flush() == nil {
		_ = control.SetReadDeadline(time.Now().Add(time.Second))
		received, _ := io.Copy(io.Discard, r.Body)
		d.metrics.refusedBytes.Observe(float64(received))
	}
}

// frames is an RPC session's side of a peer's response.
type frames struct{ *relay.Response }

func (f frames) Close() error {
	f.Response.Close()
	return nil
}
