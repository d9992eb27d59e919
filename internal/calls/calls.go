// Package calls answers what an instance calls: fetch(), connect() and the
// Cache API. It knows the caller from the socket, never from the request.
package calls

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/engine"
	"github.com/hearth-workers/hearth/internal/fault"
	"github.com/hearth-workers/hearth/internal/origin"
	"github.com/hearth-workers/hearth/internal/relay"
	"github.com/hearth-workers/hearth/internal/route"
)

// Calls is shared by all instances.
type Calls struct {
	Catalog *catalog.Catalog
	Cache   *cache.Cache
	Origins *origin.Origins
}

// Serve answers a call from an instance of a Worker.
func (c *Calls) Serve(caller catalog.WorkerKey, w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		c.connect(w, r)
		return
	}
	if r.URL.Scheme != "http" && r.URL.Scheme != "https" {
		fault.Write(w, &fault.Fault{Status: http.StatusBadRequest, Message: "The URL must begin with http:// or https://."})
		return
	}
	snapshot, req := c.Catalog.Snapshot(), relay.From(r)
	var host string
	host, req.Host = route.SplitHost(r.Host)
	ask := cache.NewAsk(snapshot, caller.Account(), snapshot.ZoneOf(host), r.URL.Scheme, host, req)
	if r.Header.Get(engine.ViaHeader) == engine.ViaCache {
		ask.Namespace = r.Header.Get("Cf-Cache-Namespace")
		switch r.Method {
		case http.MethodPut:
			ask.Op = cache.Put
		case "PURGE":
			ask.Op = cache.Delete
		default:
			ask.Op = cache.Match
		}
	} else {
		ask.Options = fetchOptions(r.Header)
		r.Header["Cf-Worker"] = []string{caller.Name()}
	}
	c.Cache.Serve(r.Context(), w, &ask)
}

// maxOptions bounds fetch()'s cf option, as JSON.
const maxOptions = 32 << 10

// fetchOptions reads fetch()'s cf and cache options. workerd turns the latter into Cache-Control.
func fetchOptions(header http.Header) cache.Options {
	var cf struct {
		CacheTTL        *int64
		CacheEverything bool
		CacheKey        string
		CacheTags       []string
		CacheLevel      string
	}
	if blob := header.Get(engine.CFHeader); blob != "" && (len(blob) > maxOptions || json.Unmarshal([]byte(blob), &cf) != nil) {
		return cache.Options{Bypass: true}
	}
	control := strings.ToLower(strings.Join(header["Cache-Control"], ","))
	return cache.Options{
		Bypass:     cf.CacheLevel == "bypass" || cf.CacheTTL != nil && *cf.CacheTTL < 0 || strings.Contains(control, "no-store"),
		Revalidate: strings.Contains(control, "no-cache"),
		TTL:        cf.CacheTTL, Everything: cf.CacheEverything, Key: cf.CacheKey, Tags: cf.CacheTags,
	}
}

func (c *Calls) connect(w http.ResponseWriter, r *http.Request) {
	server, err := c.Origins.Dial(r.Context(), r.RequestURI, false)
	if err != nil {
		fault.Write(w, err)
		return
	}
	defer server.Close()
	if instance, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
		_, _ = instance.Write([]byte("HTTP/1.1 200 OK\r\n\r\n"))
		relay.Join(instance, buffered.Reader, server, server, time.Minute)
	}
}
