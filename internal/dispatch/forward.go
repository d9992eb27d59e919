package dispatch

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// A forwarded request is the visitor's own, with these headers added. The entry
// node sends its head and up to relay.Kept bytes of body without asking first.
// The other node answers with a refusal, or runs it; if more body is to come,
// it says 100 Continue when it accepts.
const (
	kindWorker = "worker"
	// callHeader is: Worker, manifest, catalog number, offer, preview.
	callHeader    = "Hearth-Call"
	contextHeader = "Hearth-Context"
	parentHeader  = "Hearth-Parent"
	// faultHeader is the fault that ended a call from a Worker, as escaped JSON.
	faultHeader = "Hearth-Fault"
	// refusedHeader is the verdict's number.
	refusedHeader = "Hearth-Refused"
	// serviceHeader is: warmth, wait, start cost, memory.
	serviceHeader = "Hearth-Service"
)

// catchUpTimeout bounds the wait of a request that names a newer catalog.
const catchUpTimeout = time.Second

// fields splits a header into exactly n parts. Later releases may add more.
func fields(header http.Header, name string, n int) []string {
	parts := strings.Split(header.Get(name), " ")
	return append(parts, make([]string, max(n-len(parts), 0))...)
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func digits[T ~int64 | ~uint64 | ~uint8](n T) string { return strconv.FormatInt(int64(n), 10) }

// send offers a call to a peer. A peer that cannot be reached counts as refusing.
func (s *Shard) send(ctx context.Context, call *Call, to *peer.Peer, offer admission.Offer) (Result, error) {
	extra := append(make([]relay.Field, 0, 5),
		relay.Field{Name: peer.KindHeader, Value: kindWorker},
		relay.Field{Name: callHeader, Value: string(call.Worker) + " " + string(call.Manifest) + " " + digits(call.Catalog) + " " + digits(offer) + " " + strconv.FormatBool(call.Preview)},
		relay.Field{Name: workerd.SchemeHeader, Value: call.Scheme},
		relay.Field{Name: workerd.CFHeader, Value: call.CF},
	)
	if call.Context != nil {
		extra = append(extra, relay.Field{Name: contextHeader, Value: invocation.Escape(call.Context)})
	}
	if call.Parent != "" {
		extra = append(extra, relay.Field{Name: parentHeader, Value: call.Parent})
	}
	resp, err := to.Client.Do(ctx, call.Request, extra...)
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, relay.ErrBody) {
			to.Failed()
			s.metrics.sendFailures.Inc()
		}
		if mayResend(ctx, call.Request, err) {
			call.Resent = call.Resent || !errors.Is(err, relay.ErrNotSent)
			err = pool.Refusal(admission.Gone)
		}
		return Result{}, explain(err)
	}
	if verdict := resp.Header[refusedHeader]; verdict != nil {
		resp.Close()
		return Result{}, pool.Refusal(min(admission.Verdict(number(verdict[0])), admission.Gone))
	}
	s.metrics.forwards.Inc()
	if text := resp.Header[faultHeader]; text != nil {
		resp.Close()
		f := new(*fault.Lost)
		_ = invocation.Unescape(text[0], f)
		return Result{}, f
	}
	service := fields(resp.Header, serviceHeader, 4)
	result := Result{Service: Service{to.Name, pool.Warmth(service[0]), time.Duration(number(service[1])), time.Duration(number(service[2])), number(service[3])}}
	if call.isRPC() {
		result.Frames = frames{resp}
	} else {
		result.Response = resp
	}
	return result, nil
}

// receive answers a call that a peer sent.
func (s *Shard) receive(w http.ResponseWriter, r *http.Request) {
	parts := fields(r.Header, callHeader, 5)
	call := &Call{
		Ref:     pool.Ref{Worker: catalog.WorkerKey(parts[0]), Manifest: blob.ID(parts[1])},
		Catalog: uint64(number(parts[2])), Preview: parts[4] == "true",
		Scheme: r.Header.Get(workerd.SchemeHeader), CF: r.Header.Get(workerd.CFHeader),
		Request: relay.From(r), Parent: r.Header.Get(parentHeader),
	}
	var accepted func()
	if call.Request.Body.Long() {
		accepted = func() { w.WriteHeader(http.StatusContinue) }
	}
	result, err := s.accept(r.Context(), call, r.Header.Get(contextHeader), admission.Offer(number(parts[3])), accepted)
	switch refusal, refused := errors.AsType[pool.Refusal](err); {
	case refused:
		s.metrics.refusals.WithLabelValues(admission.Verdict(refusal).String()).Inc()
		w.Header()[refusedHeader], w.Header()["Content-Length"] = []string{digits(refusal)}, []string{"0"}
		w.WriteHeader(http.StatusServiceUnavailable)
		if control := http.NewResponseController(w); call.Request.Body != nil && control.Flush() == nil {
			_ = control.SetReadDeadline(time.Now().Add(time.Second))
			received, _ := io.Copy(io.Discard, r.Body)
			s.metrics.refusedBytes.Observe(float64(received))
		}
	case err != nil:
		if call.Context != nil {
			w.Header().Set(faultHeader, invocation.Escape(fault.Of(err)))
		}
		fault.Write(w, err)
	default:
		w.Header()[serviceHeader] = []string{string(result.Warmth) + " " + digits(result.Wait) + " " + digits(result.StartCost) + " " + digits(result.Memory)}
		w.Header()["Date"] = nil // The entry node adds it.
		if result.Pass(w) != nil {
			panic(http.ErrAbortHandler)
		}
	}
}

func (s *Shard) accept(ctx context.Context, call *Call, stack string, offer admission.Offer, accepted func()) (result Result, err error) {
	if stack != "" {
		if call.Context, err = invocation.Parse(stack); err != nil || call.Context.Owner != call.Worker.Account() {
			return Result{}, pool.Refusal(admission.Gone)
		}
	}
	switch {
	case s.stopping.Load():
		return Result{}, pool.Refusal(admission.Gone)
	case s.RefuseAll:
		return Result{}, pool.Refusal(admission.Full)
	}
	snapshot := s.Catalog.CatchUp(ctx, call.Catalog, catchUpTimeout)
	if snapshot.Number < call.Catalog {
		return Result{}, pool.Refusal(admission.Full)
	}
	// An entry node that is behind must not bring a replaced version back to life.
	if w := snapshot.Workers.Get(string(call.Worker)); w != nil && len(w.Live) > 0 && !call.Preview && !w.Serves(call.Manifest) {
		call.Manifest = w.Choose(rand.Float64()).Manifest
	}
	result, err = s.runHere(ctx, call, offer, accepted)
	if errors.Is(err, fault.NoCode) && call.Request.Rewind() {
		// The store is out of reach, and another node may have the code on its disk.
		err = pool.Refusal(admission.Full)
	}
	return result, err
}
