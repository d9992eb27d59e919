package cache

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// stored is an entry that is open. It may be nil.
type stored struct {
	*entry
	file *os.File
}

func (s *stored) close() {
	if s != nil && s.file != nil {
		_ = s.file.Close()
	}
}

func (s *stored) body() io.ReaderAt {
	if s.file != nil {
		return s.file
	}
	return bytes.NewReader(s.small)
}

// lookup returns the newest response that answers the request, fresh or not.
func (c *Cache) lookup(url id, request http.Header, now time.Time) *stored {
	snapshot := c.config.Catalog.Snapshot()
	for _, variant := range c.disk.variantsOf(url) {
		e, file := c.disk.open(name{url, variant})
		if e == nil {
			continue
		}
		s := &stored{e, file}
		// An entry is compared with the purges once for each version of the catalog.
		purged := e.unpurged.Load() != snapshot.Number && snapshot.Purged(e.Catalog, e.Account, e.Host, e.URL, e.Tags)
		if purged || now.Sub(e.Born) > catalog.MaxCacheAge {
			c.disk.remove(e.name)
			s.close()
			continue
		}
		e.unpurged.Store(snapshot.Number)
		if e.answers(request) {
			return s
		}
		s.close()
	}
	return nil
}

// selective has the request headers that ask for less than the whole response.
var selective = []string{"Range", "If-None-Match", "If-Modified-Since", "If-Match", "If-Unmodified-Since", "If-Range"}

func (c *Cache) writeHead(w http.ResponseWriter, r *record, s status) {
	h := w.Header()
	for name, values := range r.Header {
		h[name] = values
	}
	c.label(w, s)
	if s != miss && s != expired {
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

func (c *Cache) respondStored(w http.ResponseWriter, req *relay.Request, found *stored, s status) error {
	return c.respond(w, req, found.record, found.body(), found.size, s)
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
