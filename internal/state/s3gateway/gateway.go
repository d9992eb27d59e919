// Package s3gateway is the store as a host sees it: the small part of S3 that
// workerd's cluster mode uses, confined to what belongs to the host's group.
package s3gateway

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/state/values"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/net/netutil"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/chunks"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// These bound what one host can make its node hold.
	maxHead        = 128 << 10
	maxConnections = 8192
	// logErrorsEvery spaces what one bucket logs about a failing store.
	logErrorsEvery = 10 * time.Second
)

// Config is what a Gateway is made from.
type Config struct {
	Chunks *chunks.Cache
	// SpaceOf says how an account stands against its storage quota, and against its share of the node's disk.
	SpaceOf func(account string) catalog.Space
	// DeletedOf lists an account's deleted resources.
	DeletedOf func(account string) []catalog.Deleted
	Log       *slog.Logger
	Metrics   prometheus.Registerer
}

// Gateway opens buckets.
type Gateway struct {
	config   Config
	requests prometheus.Counter
}

// New returns a gateway to the store.
func New(config Config) *Gateway {
	return &Gateway{config: config, requests: promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "hearth_gateway_requests_total",
		Help: "Requests that this node's hosts made of the store, and its own about their alarms.",
	})}
}

// CountRequest counts a request to the store that was made for a Worker's objects, but not by a host.
func (g *Gateway) CountRequest() { g.requests.Inc() }

// Bucket is one host's way to the store.
type Bucket struct {
	gateway *Gateway
	// store is the host's own view of the node's.
	store  store.Store
	group  layout.Group
	values *values.View
	parts  *lru.Cache[partName, *layout.Record]

	accessKey string
	listener  net.Listener
	server    *h1.Server
	serving   sync.WaitGroup

	mu         sync.Mutex
	lastLogged time.Time
}

// Open serves a group's bucket to one host, from that host's view of the store.
func (g *Gateway) Open(group layout.Group, view store.Store, host workerd.Connections) *Bucket {
	b := &Bucket{
		gateway:   g,
		store:     view,
		group:     group,
		values:    values.NewView(group.Worker.Account(), view, g.config.Chunks),
		accessKey: host.AccessKey,
		listener:  netutil.LimitListener(host.Gateway, maxConnections),
	}
	b.parts, _ = lru.New[partName, *layout.Record](keptParts)
	b.server = &h1.Server{Handler: b, Log: g.config.Log, MaxHead: maxHead, IdleFor: 10 * time.Minute}
	b.serving.Go(func() { b.server.Serve(b.listener) })
	return b
}

// Close ends the bucket of a host whose process has ended. A write that is under way gets a moment to land.
func (b *Bucket) Close() {
	_ = b.listener.Close()
	b.serving.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	b.server.Shutdown(ctx)
}

func (b *Bucket) logStoreError(ctx context.Context, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() == nil && time.Since(b.lastLogged) > logErrorsEvery {
		b.lastLogged = time.Now()
		b.gateway.config.Log.Error("the store failed a stateful Worker", "error", err)
	}
}
