package cache

import (
	"bytes"
	"context"
	"io"
	"math"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// lookup returns the newest response that answers the request, fresh or not, or nil. The caller closes it.
func (c *Cache) lookup(url id, request http.Header, now time.Time) *entry {
	snapshot := c.config.Catalog.Snapshot()
	for _, variant := range c.disk.variantsOf(url) {
		e := c.disk.open(name{url, variant})
		if e == nil {
			continue
		}
		if e.isPurged(snapshot) || now.Sub(e.Born) > catalog.MaxCacheAge {
			c.disk.remove(e.name)
			e.close()
			continue
		}
		if e.answers(request) {
			return e
		}
		e.close()
	}
	return nil
}

func (r *record) isPurged(snapshot *catalog.Snapshot) bool {
	return snapshot.PurgeSum(&r.Purgeable) != r.Purges
}

// isPurged compares an entry with the purges once for each version of the catalog.
func (e *entry) isPurged(snapshot *catalog.Snapshot) bool {
	if e.unpurged.Load() == snapshot.Number {
		return false
	}
	purged := e.record.isPurged(snapshot)
	if !purged {
		e.unpurged.Store(snapshot.Number)
	}
	return purged
}

// selective has the request headers that ask for less than the whole response.
var selective = []string{"Range", "If-None-Match", "If-Modified-Since", "If-Range"}

func (c *Cache) writeHead(w http.ResponseWriter, r *record, s status) {
	h := w.Header()
	for name, values := range r.Header {
		h[name] = values
	}
	c.label(w, s)
	if s != miss && s != expired || r.CameAged {
		h["Age"] = []string{strconv.FormatInt(max(int64(time.Since(r.Born)/time.Second), 0), 10)}
	}
}

// respond answers from a body of a known size.
func (c *Cache) respond(
	w http.ResponseWriter, req *relay.Request, r *record, body io.ReaderAt, size int64, s status,
) error {
	c.writeHead(w, r, s)
	for _, name := range selective {
		if req.Header[name] != nil && r.Status == http.StatusOK {
			if w.Header()["Content-Type"] == nil {
				w.Header()["Content-Type"] = nil // Or ServeContent would guess one.
			}
			modified, _ := http.ParseTime(w.Header().Get("Last-Modified"))
			reader := &watchedReader{ReaderAt: body}
			http.ServeContent(w, &http.Request{Method: req.Method, Header: req.Header}, "", modified,
				io.NewSectionReader(reader, 0, size))
			return broken(reader.err)
		}
	}
	w.Header()["Content-Length"] = []string{strconv.FormatInt(size, 10)}
	relay.WriteHeader(w, r.Status)
	if req.Method == http.MethodHead {
		return nil
	}
	switch whole := body.(type) {
	case *bytes.Reader:
		_, err := whole.WriteTo(w)
		return broken(err)
	case *os.File:
		if sent, err := h1.SendFile(w, whole); sent {
			return broken(err)
		}
	}
	return broken(relay.Stream(w, io.NewSectionReader(body, 0, size)))
}

func (c *Cache) respondStored(visitor context.Context, w http.ResponseWriter, ask *Ask, found *entry, s status) error {
	if found.Slices != nil {
		return c.respondInSlices(visitor, w, ask, found.record, s)
	}
	return c.respond(w, ask.Request, found.record, found.body(), found.size, s)
}

// respondWhileFilling answers from a body as it arrives. It returns errLookAgain if the fill is over.
func (c *Cache) respondWhileFilling(visitor context.Context, w http.ResponseWriter, ask *Ask, f *filling, s status) error {
	req := ask.Request
	body := f.body.follow(visitor, func() (*relay.Response, error) {
		resp, err := c.config.Origins.Do(visitor, ask.Origin, unselective(req))
		if err == nil && (resp.Status != f.record.Status || resp.Length != f.length || !f.record.hasSameBody(resp.Header)) {
			resp.Close()
			return nil, errChanged
		}
		return resp, err
	})
	if body == nil {
		return errLookAgain
	}
	defer body.close()
	if f.length >= 0 {
		return c.respond(w, req, f.record, body, f.length, s)
	}
	// Without a length no range can be cut, so the visitor gets the whole body.
	c.writeHead(w, f.record, s)
	relay.WriteHeader(w, f.record.Status)
	if req.Method == http.MethodHead {
		return nil
	}
	return broken(relay.Stream(w, io.NewSectionReader(body, 0, math.MaxInt64)))
}

// watchedReader keeps the error that ServeContent drops.
type watchedReader struct {
	io.ReaderAt
	err error
}

func (r *watchedReader) ReadAt(p []byte, at int64) (int, error) {
	n, err := r.ReaderAt.ReadAt(p, at)
	if err != nil && err != io.EOF {
		r.err = err
	}
	return n, err
}

func (c *Cache) notFound(w http.ResponseWriter) {
	c.label(w, miss)
	w.WriteHeader(http.StatusGatewayTimeout)
}
