// Package cfapi serves the part of Cloudflare's v4 API that wrangler and the SDKs use. Its
// handlers decode
// requests and encode replies. Package deploy makes the versions, and package rest checks the tokens.
package cfapi

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/databases"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/edge/hostnames"
	"github.com/hearth-workers/hearth/internal/edge/room"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/state/queues"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/tails"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Paths that many routes begin with.
const (
	account       = apitypes.Prefix + "/accounts/{account}"
	script        = account + "/workers/scripts/{script}"
	service       = account + "/workers/services/{script}"
	inEnvironment = service + "/environments/{environment}"
)

// Config is what the API is made from.
type Config struct {
	Catalog *catalog.Catalog
	Deploys *deploy.Service
	Store   store.Store
	Buckets *r2.Buckets
	Usage   *usage.Log
	Queues  *queues.Sender
	Rooms   *room.Rooms
	Key     clusterkey.Key
	Log     *slog.Logger
	// Uploads keeps custom hostnames' own certificates, and Certificates knows of the others.
	Uploads      *certs.Uploads
	Certificates hostnames.Sources
	// HasHTTPS is set if visitors can come by HTTPS, to the node or to a proxy that it trusts.
	HasHTTPS bool
	// Domain is the cluster's, and Port the visitors' plain one.
	Domain string
	Port   int
	// R2Host is the hostname that public buckets are below.
	R2Host string
	// MaxBundle is in bytes, uncompressed.
	MaxBundle int64

	// CallState sends a request to the Worker that has a resource: a storage Worker, or one with a Workflow.
	CallState func(context.Context, *catalog.Resource, invocation.Entry, *relay.Request) (*relay.Response, error)
	// CallBatch is CallState for a request that stands for several, which are its parts.
	CallBatch func(_ context.Context, _ *catalog.Resource, _ invocation.Entry, req *relay.Request, parts []*relay.Request) (*relay.Response, error)
	// CheckDatabase logs in to a database, and out again.
	CheckDatabase func(ctx context.Context, database catalog.Database, password string) error
	// Watch gives a Worker's traces, as JSON, until ctx ends.
	Watch func(context.Context, catalog.WorkerKey, []tails.Filter) <-chan []byte
}

const (
	// maxUploads bounds the large bodies that are in memory at once.
	maxUploads = 16
	// maxTransfers bounds the imports, exports and restores of databases.
	maxTransfers = 8
)

type api struct {
	Config
	server             *rest.Server
	databases          *databases.Service
	uploads, transfers *rest.Slots
	tails              atomic.Int32 // that are connected
}

// Register adds the API's routes to a server.
func Register(server *rest.Server, config Config) {
	a := &api{
		Config:    config,
		server:    server,
		databases: &databases.Service{Catalog: config.Catalog, Store: config.Store, Call: config.CallState},
		uploads:   rest.NewSlots(maxUploads),
		transfers: rest.NewSlots(maxTransfers),
	}
	a.routeIdentity()
	a.routeAccounts()
	a.routeTokens()
	a.routeScripts()
	a.routeContent()
	a.routeVersions()
	a.routeWorkers()
	a.routeSessions()
	a.routeSecrets()
	a.routeDispatch()
	a.routeTails()
	a.routeRoutes()
	a.routeZoneRoutes()
	a.routeDomains()
	a.routeZones()
	a.routeHostnames()
	a.routeZoneSettings()
	a.routeCache()
	a.routeKV()
	a.routeD1()
	a.routeR2()
	a.routeBucketSettings()
	a.routeQueues()
	a.routeSchedules()
	a.routeWorkflows()
	a.routeWorkflowInstances()
	a.routeHyperdrive()
	a.routeMetrics()
	a.routeSecretStore()
	a.routeAssets()
	a.routeRooms()
}

// call is a request whose token has been checked.
type call struct {
	*rest.Call
	// namespace is the dispatch namespace in the path, or nil.
	namespace *catalog.Namespace
}

type handler func(*call) (result any, err error)

// route serves a pattern to the tokens that have the access.
func (a *api) route(pattern string, needs rest.Access, handle handler) {
	a.server.Route(pattern, needs, func(checked *rest.Call) (_ any, err error) {
		c := &call{Call: checked}
		if name := c.PathValue("namespace"); name != "" {
			if c.namespace, err = c.Snapshot.FindNamespace(c.Token.Account, name); err != nil {
				return nil, err
			}
		}
		return handle(c)
	})
}

// key names the Worker in the path.
func (c *call) key() catalog.WorkerKey { return c.keyOf(c.PathValue("script")) }

// keyOf names a Worker of the path's dispatch namespace, or else of the account.
func (c *call) keyOf(name string) catalog.WorkerKey {
	if c.namespace != nil {
		return c.namespace.Key(name)
	}
	return catalog.KeyOf(c.Token.Account, name)
}

func (c *call) worker() (*catalog.Worker, error) {
	w, err := c.Snapshot.Worker(c.key())
	if err != nil && c.namespace != nil {
		return nil, apierror.New(http.StatusNotFound, apierror.CodeNoUserWorker,
			"the dispatch namespace %q has no Worker %.300q", c.namespace.Name, c.key().Name())
	}
	return w, err
}

func (c *call) editWorker(edit func(*catalog.Worker) error) error {
	return c.Update(func(tx *catalog.Tx) error { return tx.EditWorker(c.key(), edit) })
}

func (c *call) author() deploy.Author {
	if strings.HasPrefix(c.UserAgent(), "wrangler") {
		return deploy.Author{Name: c.Token.Name, Source: "wrangler", Reach: c.Token.Reach}
	}
	return deploy.Author{Name: c.Token.Name, Source: "api", Reach: c.Token.Reach}
}

func page[T any](c *call, all []T) rest.Page { return rest.PageOf(c.URL.Query(), all) }

// matches reports whether a value passes the query's filter of this name, if there is one.
func matches(query url.Values, name, value string) bool {
	wanted := query.Get(name)
	return wanted == "" || wanted == value
}

// wholeNumber reads a query's parameter, which must be from 1 up to most.
func wholeNumber(query url.Values, name string, fallback, most int) (int, error) {
	if query.Get(name) == "" {
		return fallback, nil
	}
	number, err := strconv.Atoi(query.Get(name))
	if err != nil {
		return 0, apierror.Invalid("%s must be a whole number", name)
	}
	return number, catalog.Between(name, number, 1, most)
}

// idView is a reply that only names something.
type idView struct {
	ID string `json:"id"`
}

// environment is the one that every Worker is in. Hearth has no others.
const environment = "production"

// timestamps are part of many views.
type timestamps struct {
	Created  time.Time `json:"created_on"`
	Modified time.Time `json:"modified_on"`
}
