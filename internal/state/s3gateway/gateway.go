// Package s3gateway is the store as a stateful instance sees it: the small part of S3 that
// workerd's cluster mode uses, confined to what belongs to the instance's group.
package s3gateway

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/chunks"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// BucketName is that of every instance's bucket.
	BucketName = "hearth"

	maxValue = 5 << 30
	// maxHead bounds the head of an instance's request.
	maxHead = 128 << 10
	// These bound what one instance can make its node hold. Requests beyond them wait.
	maxConnections = 8192
	maxBuffered    = 256 << 20
	// logErrorsEvery spaces what one bucket logs about a failing store.
	logErrorsEvery = 10 * time.Second
)

// Config is what a Gateway is made from.
type Config struct {
	Store  store.Backend
	Chunks *chunks.Cache
	// Summaries is set if reading a record costs so much that R2 objects should have summaries. The store must list tags.
	Summaries bool
	// Tombstones is set if a write that the store's client gave up on can land later. See layout.Tombstone.
	Tombstones bool
	// Suspended reports whether an account's state is being replaced from a backup.
	Suspended func(account string) bool
	// Fullness says how an account stands against its storage quota.
	Fullness func(account string) catalog.Fullness
	Log      *slog.Logger
	Metrics  prometheus.Registerer
}

// Gateway opens buckets.
type Gateway struct {
	config   Config
	requests prometheus.Counter
	// summaries runs the changes to those.
	summaries errgroup.Group
	// forR2 maps an account to the *Bucket that its R2 values use.
	forR2 sync.Map

	mu sync.Mutex
	// written is what Written returns.
	written map[string]int64
}

// New returns a gateway to the store.
func New(config Config) *Gateway {
	g := &Gateway{config: config, written: map[string]int64{}}
	g.summaries.SetLimit(summariesAtOnce)
	g.requests = promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "hearth_gateway_requests_total",
		Help: "Requests that this node's stateful instances made of the store, and its own about their alarms.",
	})
	return g
}

// CountRequest counts a request to the store that was made for a stateful Worker, but not by its instance.
func (g *Gateway) CountRequest() { g.requests.Inc() }

// Written returns, by account, a bound on the bytes that instances have added to the store through
// this gateway. It grows with deletes too, so that any change shows.
func (g *Gateway) Written() map[string]int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.written)
}

func (g *Gateway) countWrite(account string, size int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.written[account] += size
}

// countedStore is an instance's view of the store, with its writes counted.
type countedStore struct {
	store.Store
	gateway *Gateway
	group   layout.Group
}

func (s countedStore) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	defer s.count(key, len(value))
	return s.Store.Write(ctx, key, value, only)
}

func (s countedStore) Delete(ctx context.Context, key string) error {
	defer s.count(key, 0)
	return s.Store.Delete(ctx, key)
}

// count leaves out the renewals of an instance's record, which do not reach the store.
func (s countedStore) count(key string, size int) {
	if !s.group.InMemberFolder(key) {
		s.gateway.countWrite(s.group.Worker.Account(), int64(max(size, 1)))
	}
}

// Bucket is one instance's way to the store.
type Bucket struct {
	gateway *Gateway
	// store is the instance's own view of the gateway's.
	store  store.Store
	group  layout.Group
	chunks *chunks.Reader

	accessKey string
	listener  net.Listener
	server    *h1.Server
	serving   sync.WaitGroup
	// buffered counts the bytes of the bodies that are being read.
	buffered *semaphore.Weighted

	mu         sync.Mutex
	lastLogged time.Time
}

// Open serves a group's bucket to one instance, from that instance's view of the store. The listener
// is on loopback. Unless that is the instance's own, the access key is what keeps others out.
func (g *Gateway) Open(group layout.Group, view store.Store, listener net.Listener) *Bucket {
	b := g.newBucket(group, view)
	b.accessKey = rand.Text()
	b.listener = netutil.LimitListener(listener, maxConnections)
	b.server = &h1.Server{Handler: b, Log: g.config.Log, MaxHead: maxHead, IdleFor: 10 * time.Minute}
	b.serving.Go(func() { b.server.Serve(b.listener) })
	return b
}

func (g *Gateway) newBucket(group layout.Group, view store.Store) *Bucket {
	return &Bucket{
		gateway:  g,
		store:    countedStore{view, g, group},
		group:    group,
		chunks:   g.config.Chunks.NewReader(),
		buffered: semaphore.NewWeighted(maxBuffered),
	}
}

// Access is how the instance reaches the bucket.
func (b *Bucket) Access() (endpoint, name, accessKey string) {
	return fmt.Sprint("http://127.0.0.1:", b.listener.Addr().(*net.TCPAddr).Port), BucketName, b.accessKey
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
