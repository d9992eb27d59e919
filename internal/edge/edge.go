// Package edge takes visitors' requests: it ends TLS, finds the Worker for a
// URL and passes the request to the dispatcher. It does not know where Workers run.
package edge

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/edge/encoding"
	"github.com/hearth-workers/hearth/internal/edge/geo"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/edge/room/rule"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/pace"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/telemetry/accesslog"
	"github.com/hearth-workers/hearth/internal/telemetry/spans"
)

// Limits on what a visitor sends.
const (
	maxURL      = 16 << 10
	maxHeaders  = 128 << 10
	idleTimeout = 5 * time.Minute
)

// Config is what an Edge is made from.
type Config struct {
	Name, Datacenter, Domain string
	// R2Host is the hostname of the S3 API.
	R2Host     string
	Buckets    Buckets
	Catalog    *catalog.Catalog
	Dispatcher *dispatch.Dispatcher
	Cache      *cache.Cache
	Rooms      *room.Rooms
	Log        *slog.Logger
	Proxies    Proxies
	Places     *geo.Databases
	Metrics    prometheus.Registerer
	// Listen and TLSListen are the addresses at which the node takes visitors. The latter may be empty.
	Listen, TLSListen string
	// ACME, Tracer and AccessLog may be nil.
	ACME         *certs.ACME
	Tracer       *spans.Tracer
	AccessLog    *accesslog.Writer
	DebugHeaders bool
}

// Edge is the handler of the visitors' listeners.
type Edge struct {
	Config
	draining   atomic.Bool
	cfs        *cfTexts
	compressor *encoding.Compressor
	responses  *responseCounts
}

// New returns an Edge.
func New(config Config) *Edge {
	e := &Edge{Config: config, compressor: encoding.NewCompressor(config.Metrics), responses: newResponseCounts(config.Metrics)}
	e.cfs, _ = lru.New[cfKey, string](keptCFs)
	return e
}

// Drain asks visitors to close their connections after their next response, or stops asking.
func (e *Edge) Drain(on bool) { e.draining.Store(on) }

// visit is one request on its way through the node.
type visit struct {
	// bare is w without the layers that work on the final response.
	w, bare    http.ResponseWriter
	r          *http.Request
	req        *relay.Request
	ip, scheme string // the visitor's
	parent     string // its span's traceparent
	host       string // without the port
	place      *geo.Place
	// acceptEncoding is the visitor's own header, and accepted what it means.
	acceptEncoding string
	accepted       encoding.Accepted
	// depth counts the Workers that the request has passed. It is 0 unless it comes from one.
	depth int
	// skipRoutes is set for a fetch() within a Worker's own zone.
	skipRoutes bool
	entry      accesslog.Entry
}

func (e *Edge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		defer pace.Body(w, r)()
	}
	v := visit{w: w, bare: w, r: r, req: relay.From(r)}
	v.ip, v.scheme = e.Proxies.visitor(r)
	v.host, v.req.Host = route.SplitHost(r.Host)
	if e.ACME.Answer(w, r, v.host) {
		return
	}
	v.place = e.Places.Find(v.ip)
	v.depth = depthOf(r.Header)
	v.entry.Ray = e.newRay()
	v.acceptEncoding = strings.Join(r.Header["Accept-Encoding"], ", ")
	v.accepted = encoding.ParseAccepted(v.acceptEncoding)
	if span := e.Tracer.Start(r.Header.Get(spans.Header), r.Method, trace.SpanKindServer); span != nil {
		// The Worker and the origin can go on with the trace.
		v.parent = span.Parent
		r.Header[spans.Header] = []string{span.Parent}
		defer func() {
			span.Finish(v.entry.Status, nil, "http.request.method", r.Method, "url.scheme", v.scheme, "server.address",
				v.host,
				"url.path", v.path(), "client.address", v.ip, "hearth.served_by", v.entry.ServedBy, "hearth.ray", v.entry.Ray)
		}()
	}
	if e.AccessLog != nil {
		defer e.record(&v, time.Now())
	}
	if e.draining.Load() {
		w.Header().Set("Connection", "close")
	}
	head := &headWriter{ResponseWriter: w, ray: []string{v.entry.Ray}, status: &v.entry.Status, counts: e.responses}
	// A WebSocket's answer is written without WriteHeader.
	w.Header()[rayHeader] = head.ray
	// A signature covers headers that the way to a Worker would change, and an object must come as it is stored.
	if e.isS3(v.host) {
		e.serveS3(head, &v)
		return
	}
	body := e.compressor.Wrap(head, r, v.accepted)
	defer body.Release()
	v.w = &body
	if err := e.serve(&v); err != nil {
		fault.Write(v.w, err)
	}
	if body.Finish() != nil {
		panic(http.ErrAbortHandler)
	}
}

// serve is the way of a request. An error means that nothing was written.
func (e *Edge) serve(v *visit) error {
	if err := checkRequest(v.req); err != nil {
		return err
	}
	snapshot := e.Catalog.Snapshot()
	extendForwardedFor(v.r)
	describeVisitor(v)
	if v.req.Header[sessionHeader] != nil && route.Within(v.host, e.Domain) {
		return e.serveSession(v, snapshot)
	}
	if e.redirectToHTTPS(v, snapshot) || !e.passRoom(v, snapshot) {
		return nil
	}
	target, toWorker := e.resolve(v, snapshot)
	// What comes back for a range cannot be decoded here, and what an origin marks no-transform should not be.
	offered := encoding.ForWorkers
	if !toWorker || v.req.Header["Range"] != nil {
		offered = v.accepted.Narrowed()
	}
	v.req.Header["Accept-Encoding"] = []string{offered}
	if toWorker {
		return e.serveWorker(v, snapshot, target)
	}
	return e.serveOrigin(v, snapshot)
}

// serveOrigin passes a request that no Worker takes to a public bucket or to its zone's origin, through the cache.
func (e *Edge) serveOrigin(v *visit, snapshot *catalog.Snapshot) error {
	if bucket := e.publicBucket(snapshot, v.host); bucket != nil {
		return e.servePublic(v, snapshot, bucket)
	}
	zone := e.originZone(snapshot, v.host)
	if zone == nil {
		return &fault.Fault{Status: http.StatusNotFound, Message: fmt.Sprintf(
			"No Worker has a route for this URL on %.253q. With workers_dev on, a Worker answers at <worker>.%s, or a tenant's at <worker>.<account>.%[2]s.", v.host, e.Domain)}
	}
	if snapshot.IsAccountSuspended(zone.Account) {
		return fault.Suspended
	}
	if v.depth >= invocation.MaxDepth {
		return invocation.ErrTooDeep
	}
	setDepth(v.req.Header, v.depth+1)
	beginForwardedFor(v.req.Header)
	// A Worker's fetch() has no way to show an interim response.
	if v.depth == 0 {
		v.req.InterimTo = v.bare
	}
	ask := cache.NewAsk(snapshot, zone.Account, zone, v.scheme, v.host, v.req)
	e.Cache.Serve(v.r.Context(), v.w, &ask)
	return nil
}

// passRoom reports whether the visitor may go on. If not, they have the waiting room's page.
func (e *Edge) passRoom(v *visit, snapshot *catalog.Snapshot) bool {
	if snapshot.Rooms.Len() == 0 {
		return true
	}
	req := rule.Request{
		Scheme: v.scheme,
		Host:   v.host,
		Method: v.req.Method,
		IP:     v.ip,
		Target: v.req.Target,
		Header: v.req.Header,
	}
	v.w, v.entry.Status = e.Rooms.Guard(v.w, snapshot, req, func(account string) bool {
		return e.mayOwn(snapshot, account, req.Host) && !snapshot.IsAccountSuspended(account)
	})
	return v.w != nil
}

func (e *Edge) serveWorker(v *visit, snapshot *catalog.Snapshot, target target) error {
	v.entry.Worker = string(target.Worker)
	v.entry.Version = target.version
	call := dispatch.Call{
		Ref: target.Ref, Pin: dispatch.PinFor(target.preview), Catalog: snapshot.Number,
		Request: v.req, Scheme: v.scheme, CF: withHostMetadata(e.cfOf(v), snapshot.ActiveHostname(v.host)), Parent: v.parent,
	}
	if v.depth > 0 {
		next, err := invocation.ByURL(target.Worker, v.depth, v.parent)
		if err != nil {
			return err
		}
		call.Context = &next
	}
	result, err := e.Dispatcher.Do(v.r.Context(), &call)
	if err != nil {
		return err
	}
	v.entry.Status = result.Status
	v.entry.ServedBy = result.Node
	v.entry.Start = string(result.Warmth)
	v.entry.Wait = accesslog.Millis(result.Wait)
	v.entry.StartCost = accesslog.Millis(result.StartCost)
	v.entry.Memory = result.Memory
	if e.DebugHeaders && result.Warmth != "" {
		h := v.w.Header()
		h.Set("Hearth-Served-By", result.Node)
		h.Set("Hearth-Start", string(result.Warmth))
		if result.Wait > 0 {
			h.Set("Hearth-Start-Wait", result.Wait.String())
		}
	}
	if result.Send(v.w) != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}

func checkRequest(req *relay.Request) error {
	switch {
	case len(req.Target) > maxURL:
		return &fault.Fault{
			Status:  http.StatusRequestURITooLong,
			Message: fmt.Sprintf("The URL has %d bytes; the limit is %d.", len(req.Target), maxURL),
		}
	case req.Method == http.MethodConnect:
		return &fault.Fault{Status: http.StatusMethodNotAllowed, Message: "This server is not a proxy."}
	case !strings.HasPrefix(req.Target, "/") || strings.Contains(req.Target, " "):
		// HTTP/2 can carry a space, which would split the request line of the next hop.
		return &fault.Fault{Status: http.StatusBadRequest, Message: "The URL must be a path, with spaces written as %20."}
	}
	size := 0
	for name, values := range req.Header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	if size > maxHeaders {
		return &fault.Fault{
			Status:  http.StatusRequestHeaderFieldsTooLarge,
			Message: fmt.Sprintf("The headers have %d bytes; the limit is %d.", size, maxHeaders),
		}
	}
	return nil
}

func (e *Edge) record(v *visit, began time.Time) {
	entry := v.entry
	entry.Time = began.UTC()
	entry.Duration = accesslog.Millis(time.Since(began))
	entry.Node = e.Name
	entry.Visitor = v.ip
	entry.Method = v.req.Method
	entry.Host = v.host
	entry.Path = v.path()
	e.AccessLog.Write(entry)
}

// path leaves out the query, which often holds a secret.
func (v *visit) path() string {
	path, _, _ := strings.Cut(v.req.Target, "?")
	return path
}
