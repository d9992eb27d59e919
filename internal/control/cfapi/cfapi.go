// Package cfapi serves the part of Cloudflare's v4 API that wrangler uses, under
// /client/v4, and Hearth's own under /hearth/v1. It checks what callers send
// and turns it into changes of the catalog.
package cfapi

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/cluster/homes"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/httpx/pace"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/telemetry/tails"
)

// Prefix is where Cloudflare's API is served.
const Prefix = "/client/v4"

const (
	maxJSONBody = 4 << 20
	syncTimeout = 2 * time.Second
	maxUploads  = 16
)

// Cluster is what the API needs of the running cluster.
type Cluster interface {
	// Check runs a Worker's top-level code.
	Check(context.Context, *catalog.Manifest) (workerd.Startup, error)
	// PrepareDeploy starts versions where they are about to get traffic.
	PrepareDeploy(context.Context, catalog.WorkerKey, []catalog.Traffic)
	// PrepareRings starts Workers on the homes that they are about to have.
	PrepareRings(context.Context, catalog.Rings)
	// Why says where a request for a URL goes from this node.
	Why(url string) (homes.Why, error)
	// Home is a Worker's, in this node's data center.
	Home(catalog.WorkerKey) string
	// Examine has every node check itself.
	Examine(context.Context) map[string][]Finding
	// FlushUsage has the nodes write what they have counted.
	FlushUsage(context.Context)
	// Drain takes a node out of service, or puts it back.
	Drain(ctx context.Context, node string, undo bool) error
	// Announce returns once the nodes that answer have the catalog's newest change.
	Announce(context.Context)
	// Storage sends a request to an account's storage Worker.
	Storage(ctx context.Context, account string, entry invocation.Entry, req *relay.Request) (*relay.Response, error)
	// Start has a stateful Worker's home start it. It does not wait.
	Start(catalog.WorkerKey)
	// Succeed runs the commit that makes a stateful Worker's version live, and returns when its objects have left the old one.
	Succeed(key catalog.WorkerKey, next blob.ID, commit func() error) error
	// MoveAlarms gives a Worker the alarms of a class that it takes from another.
	MoveAlarms(ctx context.Context, from, to catalog.WorkerKey, class string) error
	// Watch gives a Worker's traces, as JSON, until ctx ends.
	Watch(context.Context, catalog.WorkerKey, []tails.Filter) <-chan []byte
	// Nodes describes the live nodes.
	Nodes(context.Context) []Node
	// SetWeight changes a node's share of the ring.
	SetWeight(ctx context.Context, node string, weight int) error
}

// Config is what an API is made from.
type Config struct {
	Catalog *catalog.Catalog
	Cluster Cluster
	Store   store.Store
	Rooms   *room.Rooms
	Key     clusterkey.Key
	Log     *slog.Logger
	// Domain is the cluster's, and Port the visitors' plain one.
	Domain string
	Port   int
	// MaxBundle is in bytes, uncompressed.
	MaxBundle int64
}

// API is an http.Handler.
type API struct {
	Config
	mux       *http.ServeMux
	uploads   *semaphore.Weighted
	uploadsBy sync.Map     // an account to its own semaphore
	tails     atomic.Int32 // that are connected
	// editing spares this node's writers of one Worker from redoing each other's work.
	editing [256]sync.Mutex
	// Routes lists the patterns that are served.
	Routes []string
}

// New returns the API.
func New(config Config) *API {
	a := &API{Config: config, mux: http.NewServeMux(), uploads: semaphore.NewWeighted(maxUploads)}
	a.routeIdentity()
	a.routeScripts()
	a.routeVersions()
	a.routeSecrets()
	a.routeDispatch()
	a.routeTails()
	a.routeRoutes()
	a.routeZones()
	a.routeCache()
	a.routeRings()
	a.routeOperator()
	a.routeTenants()
	a.routeKV()
	a.routeD1()
	a.routeR2()
	a.routeQueues()
	a.routeSchedules()
	a.routeWorkflows()
	a.routeSecretStore()
	a.routeAssets()
	a.routeRooms()
	a.route("GET "+account+"/workers/durable_objects/namespaces", listClasses)
	a.route("/", func(c *call) (any, error) {
		return nil, problem(http.StatusNotFound, codeNoRoute, "Hearth does not support %s %.300q. If a binding or a setting needs it, remove that; see docs/compatibility.md", c.Method, c.URL.Path)
	})
	return a
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		defer pace.Body(w, r)()
	}
	a.mux.ServeHTTP(w, r)
}

// call is a request whose token has been checked.
type call struct {
	*http.Request
	ctx      context.Context
	token    *catalog.Token
	actor    *catalog.Actor
	snapshot *catalog.Snapshot
	// namespace is the dispatch namespace in the path, or nil.
	namespace *catalog.Namespace
	// other takes the place of the Worker in the path. transfers is set while it gives a class away.
	other     catalog.WorkerKey
	transfers bool
}

// key names the Worker in the path.
func (c *call) key() catalog.WorkerKey {
	if c.other != "" {
		return c.other
	} else if c.namespace != nil {
		return c.namespace.Key(c.PathValue("script"))
	}
	return catalog.KeyOf(c.token.Account, c.PathValue("script"))
}

func (c *call) worker() (*catalog.Worker, error) {
	w, err := c.snapshot.Worker(c.key())
	if err != nil && c.namespace != nil {
		err = problem(http.StatusNotFound, codeNoUserWorker, "the dispatch namespace %q has no Worker %.300q", c.namespace.Name, c.key().Name())
	}
	return w, err
}

type (
	handler func(*call) (result any, err error)
	object  = map[string]any
)

// Paths that many routes begin with.
const (
	account = Prefix + "/accounts/{account}"
	script  = account + "/workers/scripts/{script}"
	service = account + "/workers/services/{script}"
	own     = "/hearth/v1"
)

// route serves a pattern to the tokens that authorize lets in.
func (a *API) route(pattern string, handle handler) {
	a.Routes = append(a.Routes, pattern)
	needs := accessOf(pattern)
	a.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		c, err := a.authorize(r, needs)
		if encoding := r.Header.Get("Content-Encoding"); err == nil && encoding != "" && encoding != "identity" && !strings.Contains(pattern, "/r2/") {
			err = problem(http.StatusUnsupportedMediaType, codeInvalid, "the API takes no compressed body. Send it without Content-Encoding")
		}
		var result any
		if name := r.PathValue("namespace"); err == nil && name != "" {
			c.namespace, err = c.snapshot.FindNamespace(c.token.Account, name)
		}
		if err == nil {
			result, err = handle(c)
		}
		if err != nil && c != nil {
			// A client that is still uploading would see a reset in place of the error.
			_, _ = io.CopyN(io.Discard, r.Body, maxUpload)
		}
		a.respond(w, r, result, err)
	})
}

// update commits a change, and returns when the cluster serves it.
func (a *API) update(c *call, edit func(*catalog.Tx) error) error {
	if err := a.Catalog.Update(c.ctx, edit); err != nil {
		return err
	}
	c.snapshot = a.Catalog.Snapshot()
	a.Cluster.Announce(context.WithoutCancel(c.ctx))
	return nil
}

// goLive is update for a change that deploys a version of the Worker.
func (a *API) goLive(c *call, m *catalog.Manifest, next blob.ID, edit func(*catalog.Tx) error) error {
	if w := c.snapshot.Workers.Get(string(c.key())); len(m.UniqueKeys()) == 0 && (w == nil || len(w.Classes) == 0) {
		return a.update(c, edit)
	}
	return a.Cluster.Succeed(c.key(), next, func() error { return a.update(c, edit) })
}

func (a *API) editWorker(c *call, edit func(*catalog.Worker) error) error {
	return a.update(c, func(tx *catalog.Tx) error { return tx.EditWorker(c.key(), edit) })
}
