package s3api

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/values"
)

// The cache takes a public bucket for an origin, which it reaches inside the node.

const (
	originScheme = "r2://"
	bucketHeader = "Hearth-Bucket"
	// defaultCaching is for an object whose metadata says nothing of that.
	defaultCaching = "max-age=60"
)

func (s *Server) openOrigin() {
	s.origin = &h1.Server{Handler: http.HandlerFunc(s.servePublic), Log: s.Log, MaxHead: 256 << 10, IdleFor: time.Minute}
	s.toOrigin = &relay.Client{IdleFor: time.Second, Dial: func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		s.origin.ServeConn(far)
		return near, nil
	}}
}

// Close ends what is being sent to the cache.
func (s *Server) Close() {
	s.toOrigin.Close()
	s.origin.Close()
}

// OriginURL is what the cache knows a bucket by.
func (*Server) OriginURL(bucket *catalog.Resource) string {
	return originScheme + bucket.Account + "/" + bucket.ID
}

// IsOrigin reports whether a URL is a bucket's.
func IsOrigin(url string) bool { return strings.HasPrefix(url, originScheme) }

// Fetch sends a request to the bucket with an OriginURL.
func (s *Server) Fetch(ctx context.Context, url string, req *relay.Request) (*relay.Response, error) {
	return s.toOrigin.Do(ctx, req, relay.Field{Name: bucketHeader, Value: strings.TrimPrefix(url, originScheme)})
}

func (s *Server) servePublic(w http.ResponseWriter, r *http.Request) {
	c := &call{Request: r, w: w, key: strings.TrimPrefix(r.URL.Path, "/")}
	account, id, _ := strings.Cut(r.Header.Get(bucketHeader), "/")
	c.bucket = s.Catalog.Snapshot().Resource(account, catalog.KindR2, id)
	if err := s.getPublic(c); err != nil {
		s.writeError(w, r, err)
	}
}

func (s *Server) getPublic(c *call) error {
	switch {
	case c.Method != http.MethodGet && c.Method != http.MethodHead:
		return errMethod
	case c.bucket == nil || r2.CheckKey(c.key) != nil:
		return values.ErrNoKey
	}
	s.open(c)
	record, err := c.objects.Head(c.Context(), c.key)
	if err != nil {
		return err
	}
	header := http.Header{}
	record.Metadata().HTTP.Write(header)
	if header["Cache-Control"] == nil && header["Expires"] == nil {
		header.Set("CDN-Cache-Control", defaultCaching)
	}
	return c.send(record, header)
}
