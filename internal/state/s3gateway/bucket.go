package s3gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/singleflight"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// Name is that of the bucket.
	Name = "hearth"

	maxValue = 5 << 30
	// maxMetadata is above R2's own limit, as workerd escapes it.
	maxMetadata = 64 << 10
)

// Gateway opens buckets.
type Gateway struct {
	// Fullness says how an account stands against its storage quota.
	Fullness func(account string) catalog.Fullness
	// Notes is a folder of the node's, which outlasts it.
	Notes    string
	store    store.Store
	log      *slog.Logger
	requests prometheus.Counter
}

// New returns a gateway to the store.
func New(s store.Store, notes string, fullness func(string) catalog.Fullness, log *slog.Logger, metrics prometheus.Registerer) *Gateway {
	return &Gateway{fullness, notes, s, log, promauto.With(metrics).NewCounter(prometheus.CounterOpts{
		Name: "hearth_gateway_requests_total", Help: "Requests to the store for this node's stateful instances, and about their alarms.",
	})}
}

// Bucket is one instance's way to the store.
type Bucket struct {
	// Endpoint is a URL on loopback, as workerd takes no other kind of socket. Key is the secret that it needs.
	Endpoint, Key string

	*Gateway
	layout
	owner   string
	server  *h1.Server
	serving sync.WaitGroup
	life    context.Context
	end     func()
	onLoss  func()
	met     chan struct{}
	waits   singleflight.Group

	mu sync.Mutex
	observed
}

// Open serves a group's bucket to one instance. onLoss is called each second while one of its peers cannot be reached.
func (g *Gateway) Open(group Group, onLoss func()) (*Bucket, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b := &Bucket{Endpoint: "http://" + listener.Addr().String(), Key: rand.Text(), Gateway: g, layout: group.layout(), owner: group.Worker.Account()}
	b.listener, b.onLoss, b.peers, b.met = listener, onLoss, map[string]*peer{}, make(chan struct{})
	b.life, b.end = context.WithCancel(context.Background())
	b.server = &h1.Server{Handler: b, Log: g.log, MaxHead: 2 * maxMetadata, IdleFor: 10 * time.Minute}
	b.serving.Go(func() { b.server.Serve(listener) })
	b.serving.Go(b.meetPeers)
	return b, nil
}

// failure is an error in S3's terms.
type failure struct {
	XMLName xml.Name `xml:"Error"`
	Code    string
	Message string
	status  int
}

func (f *failure) Error() string { return f.Code }

func refuse(status int, code string) error {
	return &failure{Code: code, Message: code, status: status}
}

var errDenied = refuse(http.StatusForbidden, "AccessDenied")

func (b *Bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.requests.Inc()
	err := b.serve(w, r)
	f, known := errors.AsType[*failure](err)
	switch {
	case err == nil:
		return
	case known:
	case errors.Is(err, store.ErrNotFound):
		f = &failure{Code: "NoSuchKey", status: http.StatusNotFound}
	case errors.Is(err, store.ErrConflict):
		f = &failure{Code: "PreconditionFailed", status: http.StatusPreconditionFailed}
	default:
		b.complain(r.Context(), err)
		f = &failure{Code: "ServiceUnavailable", Message: "The store failed. The node's log has the reason.", status: http.StatusServiceUnavailable}
	}
	writeXML(w, f.status, f)
}

func writeXML(w http.ResponseWriter, status int, value any) {
	text, _ := xml.Marshal(value)
	w.Header().Set("Content-Type", "application/xml")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, _ = w.Write(text)
}

func (b *Bucket) serve(w http.ResponseWriter, r *http.Request) error {
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	credential, _, _ = strings.Cut(credential, "/")
	key, ours := strings.CutPrefix(r.URL.Path, "/"+Name+"/")
	if subtle.ConstantTimeCompare([]byte(credential), []byte(b.Key)) != 1 || !ours {
		return errDenied
	}
	query := r.URL.Query()
	if key == "" && r.Method == http.MethodGet {
		return b.list(r.Context(), w, query)
	}
	a, ok := b.find(key)
	switch {
	case !ok || !a.file && strings.HasSuffix(key, "/"):
		return errDenied
	case r.ContentLength < 0 || r.ContentLength > maxValue:
		return refuse(http.StatusBadRequest, "EntityTooLarge")
	case r.Method == http.MethodPut && b.overQuota(a, key):
		return &failure{Code: "QuotaExceeded", Message: "The account is over its storage quota. Delete data, or ask the operator for more.", status: http.StatusForbidden}
	case query.Has("uploads") || query.Has("uploadId"):
		return b.multipart(w, r, a.key(key), query)
	case r.Method == http.MethodPut:
		return b.put(w, r, a, key)
	case r.Method == http.MethodDelete:
		return b.remove(r.Context(), w, a, key)
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return b.get(w, r, a, key)
	}
	return refuse(http.StatusNotImplemented, "NotImplemented")
}

// overQuota spares leases and what else a group needs in order to be read.
func (b *Bucket) overQuota(a area, key string) bool {
	fullness := b.Fullness(b.owner)
	return fullness >= catalog.Over && a.file || fullness >= catalog.TwiceOver && strings.HasPrefix(key, "v1/do/") && strings.Contains(key, "/log/")
}

func condition(r *http.Request) store.Condition {
	if r.Header.Get("If-None-Match") == "*" {
		return store.Nothing
	}
	return store.Condition(r.Header.Get("If-Match"))
}

// metadata returns the headers that are kept with a value.
func metadata(header http.Header) map[string]string {
	kept := map[string]string{}
	for name, values := range header {
		switch name {
		case "Content-Type", "Content-Encoding", "Content-Language", "Content-Disposition", "Cache-Control", "Expires":
		default:
			if !strings.HasPrefix(name, "X-Amz-Meta-") {
				continue
			}
		}
		kept[name] = values[0]
	}
	return kept
}

func (b *Bucket) put(w http.ResponseWriter, r *http.Request, a area, key string) error {
	ctx, body := r.Context(), io.Reader(r.Body)
	if !a.file && r.ContentLength <= chunkSize {
		value := make([]byte, r.ContentLength)
		if _, err := io.ReadFull(body, value); err != nil {
			return refuse(http.StatusBadRequest, "IncompleteBody")
		}
		if body = bytes.NewReader(value); !bytes.HasPrefix(value, []byte(recordMagic)) {
			b.sawWrite(key, value)
			tag, err := b.store.Write(ctx, a.key(key), value, condition(r))
			if w.Header()["Etag"] = []string{tag}; err == nil {
				b.sawWritten(key, value)
			}
			return err
		}
	}
	b.sawWrite(key, nil)
	record, err := b.spool(ctx, body, r.ContentLength, true)
	if err != nil {
		return err
	}
	record.Headers = metadata(r.Header)
	if err = b.commit(ctx, a.key(key), record, condition(r)); errors.Is(err, store.ErrConflict) {
		b.discard(record.Chunks, 0)
	}
	w.Header().Set("ETag", record.ETag)
	return err
}

func (b *Bucket) remove(ctx context.Context, w http.ResponseWriter, a area, key string) error {
	var old *Record
	if a.file || b.isLarge(key) {
		old, _, _ = b.read(ctx, a.key(key))
	}
	if err := b.store.Delete(ctx, a.key(key)); err != nil {
		return err
	}
	if old != nil {
		b.discard(old.Chunks, retireAfter)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// isLarge reports whether one of workerd's own values is worth reading to learn if it is a record.
func (b *Bucket) isLarge(key string) bool { return strings.Contains(key, "/snapshot/") }

func (b *Bucket) get(w http.ResponseWriter, r *http.Request, a area, key string) error {
	record, _, err := b.read(r.Context(), a.key(key))
	if err == nil && b.awaitLeader(r.Context(), key, record.Inline) {
		record, _, err = b.read(r.Context(), a.key(key))
	}
	if err != nil {
		return err
	}
	if match := r.Header.Get("If-Match"); match != "" && match != record.ETag {
		return store.ErrConflict
	}
	b.sawRead(key, record.Inline)
	from, to, partial := parseRange(r.Header.Get("Range"), record.Size)
	if partial && from >= to {
		return refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidRange")
	}
	h, status := w.Header(), http.StatusOK
	for name, value := range record.Headers {
		h.Set(name, value)
	}
	if partial {
		status = http.StatusPartialContent
		h.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to-1, record.Size))
	}
	h.Set("ETag", record.ETag)
	h.Set("Content-Length", strconv.FormatInt(to-from, 10))
	if !record.Modified.IsZero() {
		h.Set("Last-Modified", record.Modified.Format(http.TimeFormat))
	}
	if w.WriteHeader(status); r.Method == http.MethodHead {
		return nil
	}
	if err := b.send(r.Context(), w, record, from, to); err != nil {
		if _, gone := errors.AsType[*net.OpError](err); !gone {
			b.complain(r.Context(), err)
		}
		panic(http.ErrAbortHandler)
	}
	return nil
}

// parseRange reads one range, and ignores any other form, as S3 does.
func parseRange(header string, size int64) (from, to int64, partial bool) {
	first, last, _ := strings.Cut(strings.TrimPrefix(header, "bytes="), "-")
	a, noFirst := strconv.ParseUint(first, 10, 62)
	z, noLast := strconv.ParseUint(last, 10, 62)
	switch {
	case noFirst == nil && last == "":
		return int64(a), size, true
	case noFirst == nil && noLast == nil && z >= a:
		return int64(a), min(int64(z)+1, size), true
	case first == "" && noLast == nil:
		return max(size-int64(z), 0), size, true
	}
	return 0, size, false
}
