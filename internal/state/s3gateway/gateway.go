// Package s3gateway is the store as a stateful instance sees it: the small part of S3 that
// workerd's cluster mode uses, confined to what belongs to the instance's group.
package s3gateway

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// BucketName is that of every instance's bucket.
	BucketName = "hearth"

	maxValue = 5 << 30
	// maxMetadata is above R2's own limit, as workerd escapes it.
	maxMetadata = 64 << 10
	// logErrorsEvery spaces what one bucket logs about a failing store.
	logErrorsEvery = 10 * time.Second
)

// Config is what a Gateway is made from.
type Config struct {
	Store store.Store
	// Fullness says how an account stands against its storage quota.
	Fullness func(account string) catalog.Fullness
	Log      *slog.Logger
	Metrics  prometheus.Registerer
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
		Help: "Requests to the store for this node's stateful instances, and about their alarms.",
	})}
}

// CountRequest counts a request to the store that was made for a stateful Worker, but not by its instance.
func (g *Gateway) CountRequest() { g.requests.Inc() }

// Bucket is one instance's way to the store.
type Bucket struct {
	gateway *Gateway
	store   store.Store
	group   layout.Group
	monitor *lease.Monitor

	accessKey string
	listener  net.Listener
	server    *h1.Server
	serving   sync.WaitGroup

	mu         sync.Mutex
	lastLogged time.Time
}

// Open serves a group's bucket to one instance, and shows its traffic to the instance's monitor.
func (g *Gateway) Open(group layout.Group, monitor *lease.Monitor) (*Bucket, error) {
	// workerd takes no other kind of socket than TCP, so the access key is what keeps others out.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b := &Bucket{
		gateway:   g,
		store:     g.config.Store,
		group:     group,
		monitor:   monitor,
		accessKey: rand.Text(),
		listener:  listener,
	}
	b.server = &h1.Server{Handler: b, Log: g.config.Log, MaxHead: 2 * maxMetadata, IdleFor: 10 * time.Minute}
	b.serving.Go(func() { b.server.Serve(listener) })
	return b, nil
}

// Access is how the instance reaches the bucket.
func (b *Bucket) Access() (endpoint, name, accessKey string) {
	return "http://" + b.listener.Addr().String(), BucketName, b.accessKey
}

// Close ends the bucket of an instance whose process has ended. A write that is under way gets a moment to land.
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
