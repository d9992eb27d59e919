// Package bindings answers what an instance calls: other Workers, fetch(),
// connect() and the Cache API. It knows the caller from the socket, and trusts
// nothing that the call says but as a choice among the caller's own bindings.
package bindings

import (
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/bindings/ratelimit"
	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/hyperdrive"
	"github.com/hearth-workers/hearth/internal/runtime/kvcache"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/r2binding"
	"github.com/hearth-workers/hearth/internal/state/values"
	"github.com/hearth-workers/hearth/internal/tails"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Edge knows the cluster's hostnames.
type Edge interface {
	// RouteFetch gives a fetch() the platform's headers. If the cluster serves its URL, it also answers it, and reports true.
	RouteFetch(http.ResponseWriter, *http.Request, *relay.Request, invocation.Fetcher) bool
}

// Calls is shared by all instances.
type Calls struct {
	Catalog    *catalog.Catalog
	Cache      *cache.Cache
	Origins    *origin.Origins
	Dispatcher *dispatch.Dispatcher
	Tails      *tails.Tails
	Databases  *hyperdrive.Databases
	Tracer     *spans.Tracer
	Edge       Edge
	KV         *kvcache.Cache
	Buckets    *r2.Buckets
	RateLimits *ratelimit.Limiter
	// Usage gets the calls to storage.
	Usage *usage.Log
	Log   *slog.Logger
	// BatchLateness is in seconds.
	BatchLateness prometheus.Observer

	upgrades sync.Map // socketID to chan net.Conn
}

// Logged implements launcher.Calls.
func (c *Calls) Logged(caller *invocation.Caller, level, text string) {
	c.Tails.Stray(caller, level, text)
}

// ObjectThrew implements launcher.Calls.
func (c *Calls) ObjectThrew(caller *invocation.Caller, ended *invocation.Ended) {
	c.Tails.ObjectThrew(caller, ended)
}

// Serve answers a call from an instance.
func (c *Calls) Serve(caller *invocation.Caller, w http.ResponseWriter, r *http.Request) {
	defer caller.CallOut()()
	// A suspended Worker's process is about to be ended. An error now would count as its code's failure, and use up a retry.
	if !c.Catalog.AwaitResumed(r.Context(), caller.Worker) {
		panic(http.ErrAbortHandler)
	}
	var err error
	via := r.Header.Get(workerd.ViaHeader)
	callHeader := r.Header.Get(workerd.CallHeader)
	switch {
	case r.Method == http.MethodConnect:
		err = c.connect(caller, w, r)
	case via == workerd.ViaTraces:
		c.passTraces(caller, r)
	case r.URL.Scheme != "http" && r.URL.Scheme != "https":
		err = refusal("The URL must begin with http:// or https://.")
	case via == workerd.ViaCache:
		err = c.cacheAPI(caller, callHeader, w, r)
		callHeader = ""
	case via == workerd.ViaFetch:
		err = c.fetch(caller, callHeader, w, r)
	case r.Header[workerd.DirectHeader] != nil:
		name, _ := url.PathUnescape(r.Header.Get(workerd.DirectHeader))
		callHeader = ""
		err = c.fetchBinding(caller, directCallHeader(name), w, r)
	default:
		err = c.fetchBinding(caller, callHeader, w, r)
	}
	if err != nil && callHeader != "" {
		// Only Hearth's own code in the isolate sends a call header, and it throws this.
		thrown := exception{Message: fault.Of(err).Message, Retryable: fault.Of(err).Retryable, Overloaded: errors.Is(err, fault.Overloaded)}
		w.Header().Set(workerd.ThrowHeader, jsonheader.Encode(thrown))
		w.WriteHeader(http.StatusBadGateway)
	} else if err != nil {
		// workerd's own bindings take an exception's words from the reason phrase, or R2's and a queue's from headers.
		message := fault.Of(err).Message
		h1.SetReason(w, message)
		if r2binding.IsCall(r) {
			r2binding.SetError(w.Header(), &values.Failure{Message: message})
		}
		if invocation.IsSend(r.URL.Path) && via != workerd.ViaFetch {
			w.Header().Set("Cf-Queues-Error-Cause", message)
		}
		fault.Write(w, err)
	}
}

// exception is what the isolate throws for a call that the node could not make.
type exception struct {
	Message string `json:"message"`
	// Overloaded says that the call was shed, and has not run. workerd marks such errors in the same way.
	Overloaded bool `json:"overloaded,omitempty"`
	Retryable  bool `json:"retryable,omitempty"`
}

func refusal(message string) error {
	return &fault.Fault{Status: http.StatusBadRequest, Message: message}
}

// directCallHeader is the call header that one of workerd's own bindings would send.
func directCallHeader(binding string) string {
	return invocation.NoHandle + " " + jsonheader.Encode(destination{Binding: binding})
}

// splitCallHeader returns the handle, and what is called.
func splitCallHeader(callHeader string) (handle, to string) {
	handle, to, _ = strings.Cut(callHeader, " ")
	if handle == "" {
		handle = invocation.NoHandle
	}
	return handle, to
}
