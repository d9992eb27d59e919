// Package cache is a data center's shared HTTP cache. Each URL has one owner
// on the ring, which keeps its responses on disk; other nodes send it their
// requests. It knows nothing of Workers.
package cache

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/parallel"
)

// Config is what a Cache is made from.
type Config struct {
	// Dir holds up to Size bytes. With a Size of 0 the node owns no URL.
	Dir     string
	Size    int64
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Homes   *homes.Homes
	Origins Origins
	Metrics prometheus.Registerer
	// DebugHeaders adds Hearth-Served-By.
	DebugHeaders bool
}

// Origins sends requests out of the cluster. *origin.Origins implements it.
type Origins interface {
	Do(context.Context, origin.Server, *relay.Request) (*relay.Response, error)
}

// Cache is one node's part.
type Cache struct {
	config  Config
	disk    *disk
	started time.Time
	life    context.Context
	stop    context.CancelFunc
	fills   sync.WaitGroup

	inFlight *inFlight
	// uncacheable has the URLs whose last response could not be stored. Requests for them do not wait for each other.
	uncacheable marks
	// unsliceable has the URLs whose parts could not be joined.
	unsliceable marks
	copies      *copies
	loans       *loans

	statuses map[status]prometheus.Counter
	pulls    prometheus.Counter
	copyHits prometheus.Counter
}

// status is a value of CF-Cache-Status.
type status string

const (
	hit         status = "HIT"
	miss        status = "MISS"
	expired     status = "EXPIRED"
	revalidated status = "REVALIDATED"
	updating    status = "UPDATING"
	stale       status = "STALE"
	bypass      status = "BYPASS"
	dynamic     status = "DYNAMIC"

	statusHeader = "Cf-Cache-Status"
)

// Open reads what is on disk. The cache answers its peers once the node has joined.
func Open(config Config) (*Cache, error) {
	d, err := openDisk(config.Dir, config.Size)
	if err != nil {
		return nil, err
	}
	c := &Cache{
		config: config, disk: d, started: time.Now(), inFlight: newInFlight(),
		uncacheable: newMarks(), unsliceable: newMarks(), copies: newCopies(), loans: newLoans(),
		statuses: map[status]prometheus.Counter{},
	}
	c.life, c.stop = context.WithCancel(context.Background())
	metrics := promauto.With(config.Metrics)
	requests := metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_cache_requests_total",
		Help: "Responses of this node's cache, by CF-Cache-Status.",
	}, []string{"status"})
	for _, s := range []status{hit, miss, expired, revalidated, updating, stale, bypass, dynamic} {
		c.statuses[s] = requests.WithLabelValues(strings.ToLower(string(s)))
	}
	c.pulls = metrics.NewCounter(prometheus.CounterOpts{
		Name: "hearth_cache_pulls_total",
		Help: "Responses taken from a URL's earlier owner, not from its origin.",
	})
	c.copyHits = metrics.NewCounter(prometheus.CounterOpts{
		Name: "hearth_cache_copy_hits_total",
		Help: "Hits on this node's copies of very hot URLs that other nodes own.",
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hearth_cache_bytes",
		Help: "Disk that this node's cache uses.",
	}, func() float64 {
		return float64(d.bytes())
	})
	config.Cluster.HandleRelayed(kindCache, c.receive)
	return c, nil
}

// Close ends the fetches that go on in the background.
func (c *Cache) Close() {
	c.stop()
	c.fills.Wait()
	c.disk.close()
	c.copies.dropAll()
}

// Serve answers an Ask. It panics with http.ErrAbortHandler if a body breaks off.
func (c *Cache) Serve(ctx context.Context, w http.ResponseWriter, ask *Ask) {
	req := ask.Request
	var err error
	switch {
	case ask.Op == Fetch &&
		(req.Method != http.MethodGet && req.Method != http.MethodHead || req.Upgrade || req.Body != nil):
		err = c.pass(ctx, w, ask, dynamic)
	case ask.needsOrigin():
		err = c.pass(ctx, w, ask, bypass)
	case !ask.takesAnyStatus() && len(ask.TTLByStatus) == 0:
		err = c.pass(ctx, w, ask, dynamic)
	case ask.Op == Put || ask.Op == Delete:
		// A copy that an earlier owner has must not come back.
		c.invalidate(ctx, ask, 1)
		fallthrough
	default:
		err = c.route(ctx, w, ask)
	}
	finish(w, err)
}

// errBroken marks an error from after the response began.
var errBroken = errors.New("the response broke off")

func broken(err error) error {
	if err != nil {
		return errBroken
	}
	return nil
}

func finish(w http.ResponseWriter, err error) {
	if err == errBroken {
		panic(http.ErrAbortHandler)
	}
	if err != nil {
		fault.Write(w, err)
	}
}

func (c *Cache) label(w http.ResponseWriter, s status) {
	c.statuses[s].Inc()
	w.Header()[statusHeader] = []string{string(s)}
}

// pass goes to the origin from this node, and stores nothing.
func (c *Cache) pass(ctx context.Context, w http.ResponseWriter, ask *Ask, s status) error {
	if !countForward(ask.Request) {
		w.WriteHeader(http.StatusNotImplemented)
		return nil
	}
	resp, err := c.config.Origins.Do(ctx, ask.Origin, ask.Request)
	if err != nil {
		return err
	}
	// RFC 9111, 4.4: a change that succeeded voids what is stored.
	if method := ask.Request.Method; resp.Status < http.StatusBadRequest &&
		!slices.Contains([]string{"GET", "HEAD", "OPTIONS", "TRACE"}, method) {
		c.invalidate(ctx, ask, 0)
	}
	return c.relay(w, resp, s)
}

// countForward lowers Max-Forwards, for the methods that have it. It reports false if the request may go no further.
func countForward(req *relay.Request) bool {
	if req.Method != http.MethodOptions && req.Method != http.MethodTrace {
		return true
	}
	left, err := strconv.ParseUint(req.Header.Get("Max-Forwards"), 10, 31)
	if err == nil && left > 0 {
		req.Header.Set("Max-Forwards", strconv.FormatUint(left-1, 10))
	}
	return err != nil || left > 0
}

func (c *Cache) relay(w http.ResponseWriter, resp *relay.Response, s status) error {
	delete(resp.Header, statusHeader)
	c.label(w, s)
	return broken(resp.Send(w))
}

const (
	// maxTries bounds the sends of one Ask. A dead owner may take two: one on a kept connection, and one that dials.
	maxTries = 5
	// maxUnanswered bounds those of them that an owner took and did not answer, as each may have reached the origin.
	maxUnanswered = 2
)

// route sends an Ask to the URL's owner, or to the next node if that is dead.
func (c *Cache) route(ctx context.Context, w http.ResponseWriter, ask *Ask) error {
	var ranked [1]*peer.Peer
	unanswered := 0
	for range maxTries {
		owners := c.config.Homes.Now().Cache(ask.Features).Place(ask.URL(), ranked[:0])
		if len(owners) == 0 {
			break
		}
		if c.config.DebugHeaders {
			w.Header().Set("Hearth-Served-By", owners[0].Name)
		}
		if owners[0].Self {
			return c.answerAsOwner(ctx, w, ask)
		}
		if found := c.findCopy(ask, owners[0]); found != nil {
			defer found.close()
			c.copyHits.Inc()
			return c.respondStored(ctx, w, ask, found, hit)
		}
		resp, err := c.send(ctx, owners[0], ask)
		if err == nil {
			return broken(resp.Send(w))
		}
		if !errors.Is(err, relay.ErrNotSent) {
			unanswered++
		}
		if ctx.Err() != nil || unanswered == maxUnanswered || !ask.Request.Rewind() {
			break
		}
	}
	return c.answerWithoutOwner(ctx, w, ask)
}

// answerWithoutOwner answers as a cache that has nothing, and keeps nothing.
func (c *Cache) answerWithoutOwner(ctx context.Context, w http.ResponseWriter, ask *Ask) error {
	switch ask.Op {
	case Fetch:
		return c.pass(ctx, w, ask, bypass)
	case Match:
		c.notFound(w)
	case Put:
		w.WriteHeader(http.StatusRequestEntityTooLarge)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
	return nil
}

// A request to the owner is the asker's own, with the Ask in a header.
const (
	kindCache = "cache"
	askHeader = "Hearth-Ask"
	// recordHeader has a pulled response's record.
	recordHeader = "Hearth-Record"
	// peerTimeout bounds what is asked of a node that is not the owner.
	peerTimeout = 2 * time.Second
)

func (c *Cache) send(ctx context.Context, to *peer.Peer, ask *Ask) (*relay.Response, error) {
	resp, err := to.Client.Do(ctx, ask.Request, relay.Field{Name: peer.KindHeader, Value: kindCache},
		relay.Field{Name: askHeader, Value: jsonheader.Encode(ask)})
	// What an origin sends can break off an exchange, and must not take the node off the Workers' ring.
	// A node that has died takes no connection, so the next try finds it out.
	if errors.Is(err, relay.ErrNotSent) && ctx.Err() == nil {
		to.ReportFailure()
	}
	return resp, err
}

func (c *Cache) receive(w http.ResponseWriter, r *http.Request) {
	ask := Ask{Request: relay.From(r)}
	ask.Request.InterimTo = w
	err := jsonheader.Decode(r.Header.Get(askHeader), &ask)
	if err == nil {
		c.config.Catalog.CatchUp(r.Context(), ask.Catalog, peerTimeout) // The change may be a purge.
		if ask.Request.Body.Long() {
			w.WriteHeader(http.StatusContinue)
		}
		err = c.answerAsOwner(r.Context(), w, &ask)
	}
	finish(w, err)
}

// holders returns a URL's owner, and then who may have owned it before: the
// owner on the other ring of a migration and, if withNext, the node that owned
// it before this owner joined.
func (c *Cache) holders(ask *Ask, withNext bool) []*peer.Peer {
	key := ask.URL()
	chosen, other := c.config.Homes.Now().Cache(ask.Features).Choose(key)
	holders := chosen.Ranked(key, make([]*peer.Peer, 0, 2))
	if !withNext {
		holders = holders[:min(len(holders), 1)]
	}
	if other != nil && len(holders) > 0 {
		if before := other.Ranked(key, make([]*peer.Peer, 0, 1)); len(before) > 0 && !slices.Contains(holders, before[0]) {
			holders = slices.Insert(holders, 1, before[0])
		}
	}
	return holders
}

// invalidate deletes a URL from its holders, except the first so many.
func (c *Cache) invalidate(ctx context.Context, ask *Ask, skip int) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), peerTimeout)
	defer cancel()
	notice := ask.notice(Delete)
	holders := c.holders(notice, true)
	parallel.Each(holders[min(skip, len(holders)):], func(p *peer.Peer) {
		if p.Self {
			c.forget(ctx, idOf(notice), notice)
		} else if resp, err := c.send(ctx, p, notice); err == nil {
			resp.Close()
		}
	})
}
