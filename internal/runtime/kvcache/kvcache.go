// Package kvcache answers KV reads on the caller's node, within their cacheTtl. It speaks the
// protocol of workerd's KV binding, and knows nothing of where namespaces are.
package kvcache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

const (
	maxBytes = 64 << 20
	// maxValue is the largest that is kept.
	maxValue = 1 << 20
	// entryOverhead is about what an entry takes besides its texts.
	entryOverhead = 256

	// Cloudflare's values for cacheTtl.
	defaultTTL = time.Minute
	minTTL     = 30 * time.Second

	// staleFor is how long past its cacheTtl a value may stand in for a failed read, while the store is up.
	staleFor = time.Minute
	// patience is how long a read may take while the store is down, before a stale value stands in for it.
	patience = 500 * time.Millisecond

	// fetchLimit is longer than a large namespace takes to wake.
	fetchLimit = 2 * time.Minute

	metadataHeader = "Cf-Kv-Metadata"
	// expirationHeader has Unix milliseconds, or 0.
	expirationHeader = "Cf-Kv-Expiration"
)

// Fetch sends a request to a namespace's storage Worker.
type Fetch func(context.Context, *relay.Request) (*relay.Response, error)

// Source has the two ways into a namespace: the engine's own, and invocation.KVBatch.
type Source struct{ Single, Batch Fetch }

type name struct{ namespace, key string }

// entry is what a read found. It never changes.
type entry struct {
	// usable is not set for an answer that cannot be kept, such as a large value. Reads of its key go to the storage Worker.
	usable   bool
	exists   bool
	value    []byte
	metadata string
	// read is when the read began.
	read time.Time
	// doubtful is set if a write may have followed.
	doubtful bool
	// expires is the zero time for a key that does not.
	expires time.Time
}

func (e *entry) size(n name) int {
	return len(n.namespace) + len(n.key) + len(e.value) + len(e.metadata) + entryOverhead
}

func (e *entry) hasExpired() bool { return !e.expires.IsZero() && time.Now().After(e.expires) }

// isFresh takes nil.
func (e *entry) isFresh(ttl time.Duration) bool {
	return e != nil && !e.doubtful && time.Since(e.read) < ttl && !e.hasExpired()
}

// Cache is a node's. The keys that were read longest ago go first.
type Cache struct {
	storeIsDown         func() bool
	hits, misses, stale prometheus.Counter
	reads               singleflight.Group

	mu      sync.Mutex
	entries *simplelru.LRU[name, *entry]
	used    int
	// reading has the start of each read that is under way, unless a write to its key has ended since.
	reading map[name]*time.Time
}

// New returns an empty cache. While storeIsDown says so, it answers with what it has rather than fail or wait long.
func New(storeIsDown func() bool, metrics prometheus.Registerer) *Cache {
	reads := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_kv_reads_total",
		Help: "KV reads by this node's Workers, by whether the node had the key: hit, miss or stale.",
	}, []string{"result"})
	c := &Cache{
		storeIsDown: storeIsDown,
		hits:        reads.WithLabelValues("hit"),
		misses:      reads.WithLabelValues("miss"),
		stale:       reads.WithLabelValues("stale"),
		reading:     map[name]*time.Time{},
	}
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(n name, e *entry) { c.used -= e.size(n) })
	return c
}

// get returns a key's entry, and whether the node had it. The entry may not be usable.
func (c *Cache) get(ctx context.Context, n name, ttl time.Duration, fetch Fetch) (_ *entry, hit bool, _ error) {
	c.mu.Lock()
	kept, _ := c.entries.Get(n)
	if kept.isFresh(ttl) {
		c.mu.Unlock()
		c.hits.Inc()
		return kept, true, nil
	}
	began := cmp.Or(c.reading[n], new(time.Now()))
	c.mu.Unlock()
	shared := c.reads.DoChan(n.String(), func() (any, error) { return c.readAndKeep(n, fetch) })

	hasStale := kept != nil && kept.usable
	var impatient <-chan time.Time
	if hasStale && c.storeIsDown() {
		impatient = time.After(time.Until(began.Add(patience)))
	}
	select {
	case result := <-shared:
		staleWillDo := hasStale && (time.Since(kept.read) < ttl+staleFor || c.storeIsDown())
		if result.Err == nil || !staleWillDo {
			c.misses.Inc()
			return result.Val.(*entry), false, result.Err
		}
	case <-impatient:
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	c.stale.Inc()
	if kept.hasExpired() {
		return &entry{usable: true}, true, nil
	}
	return kept, true, nil
}

func (n name) String() string { return n.namespace + "/" + n.key }

func (c *Cache) readAndKeep(n name, fetch Fetch) (*entry, error) {
	began := new(time.Now())
	c.mu.Lock()
	c.reading[n] = began
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), fetchLimit)
	defer cancel()
	found, err := read(ctx, n.key, fetch)
	if failure, ok := errors.AsType[*fault.Fault](err); ok && failure.Status == http.StatusInternalServerError {
		// That is how a call ends whose object died under it.
		found, err = read(ctx, n.key, fetch)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.endReadLocked(n, began, found)
	return found, err
}

// endReadLocked keeps what a read has found, unless that is nil.
func (c *Cache) endReadLocked(n name, began *time.Time, found *entry) {
	// If a write has ended meanwhile, this may be the value before it.
	if c.reading[n] == began {
		delete(c.reading, n)
		if found != nil {
			c.keepLocked(n, found)
		}
	}
}

func (c *Cache) keepLocked(n name, e *entry) {
	c.entries.Remove(n)
	c.entries.Add(n, e)
	for c.used += e.size(n); c.used > maxBytes; {
		c.entries.RemoveOldest()
	}
}

func read(ctx context.Context, key string, fetch Fetch) (*entry, error) {
	e := &entry{read: time.Now()}
	resp, err := fetch(ctx, &relay.Request{Method: http.MethodGet, Target: "/" + url.PathEscape(key), Host: "kv"})
	if err != nil {
		return nil, err
	}
	defer resp.Close()
	if resp.Status >= http.StatusInternalServerError {
		return nil, &fault.Fault{Status: resp.Status, Message: resp.Reason}
	}
	millis, err := strconv.ParseInt(resp.Header.Get(expirationHeader), 10, 64)
	if err != nil || resp.Status != http.StatusOK && resp.Status != http.StatusNotFound {
		return e, nil
	}
	value, err := io.ReadAll(io.LimitReader(resp, maxValue+1))
	if err != nil {
		return nil, err
	}
	if len(value) > maxValue {
		return e, nil
	}
	e.usable = true
	e.exists = resp.Status == http.StatusOK
	e.value = bytes.Clone(value) // ReadAll leaves room to spare.
	e.metadata = strings.Clone(resp.Header.Get(metadataHeader))
	e.expires = expiryAt(millis)
	return e, nil
}

// expiryAt takes Unix milliseconds, or 0 for never.
func expiryAt(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

// Answered is told of a request to a namespace before its caller is. resp is nil if it failed.
// If it was a write, reads that begin from now on see it.
func (c *Cache) Answered(namespace string, req *relay.Request, resp *relay.Response) {
	key, _, ok := parseTarget(req.Target)
	if !ok || req.Method != http.MethodPut && req.Method != http.MethodDelete {
		return
	}
	n := name{namespace, key}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads.Forget(n.String())
	delete(c.reading, n)
	if resp != nil && resp.Status == http.StatusOK {
		c.entries.Remove(n)
	} else if kept, ok := c.entries.Peek(n); ok {
		// It may have happened or not. The old value is still better than a failed read.
		marked := *kept
		marked.doubtful = true
		c.keepLocked(n, &marked)
	}
}
