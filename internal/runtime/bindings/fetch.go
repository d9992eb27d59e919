package bindings

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// fetch serves the global fetch().
func (c *Calls) fetch(caller *invocation.Caller, callHeader string, w http.ResponseWriter, r *http.Request) error {
	handle, _ := splitCallHeader(callHeader)
	from, err := caller.Charge(handle)
	if err != nil {
		return err
	}
	if from.Outbound != nil {
		next, err := from.Intercept()
		if err != nil {
			return err
		}
		return c.relay(callee{from: from, worker: from.Outbound.Worker, context: next}, w, r)
	}
	// The header came with the visitor's request, and promises more than this Worker's fetch() decodes.
	if !caller.DecodesBrotli && r.Header.Get("Accept-Encoding") == "br, gzip" {
		r.Header.Set("Accept-Encoding", "gzip")
	}
	host, _ := route.SplitHost(from.Host)
	req := relay.From(r)
	if c.Edge.RouteFetch(w, r, req, invocation.Fetcher{
		Worker:         caller.Worker,
		Host:           host,
		Depth:          from.Depth,
		Untrusted:      from.Untrusted,
		Parent:         from.Parent,
		StrictlyPublic: caller.StrictlyPublic,
	}) {
		return nil
	}
	ask := c.ask(caller, from.Untrusted, r, req)
	ask.Options = fetchOptions(r.Header)
	c.Cache.Serve(r.Context(), w, &ask)
	return nil
}

// cacheAPI has no handle to go by, and needs none: it reaches nothing outside.
func (c *Calls) cacheAPI(caller *invocation.Caller, w http.ResponseWriter, r *http.Request) {
	namespace := c.Catalog.Snapshot().NamespaceOf(caller.Worker)
	ask := c.ask(caller, caller.Worker.Namespace() != "" && (namespace == nil || !namespace.Trusted), r, relay.From(r))
	ask.Namespace += r.Header.Get("Cf-Cache-Namespace")
	switch r.Method {
	case http.MethodPut:
		ask.Op = cache.Put
	case "PURGE":
		ask.Op = cache.Delete
	default:
		ask.Op = cache.Match
	}
	c.Cache.Serve(r.Context(), w, &ask)
}

// ask gives an untrusted Worker a cache of its own, and no way to the origins of the account's zones.
func (c *Calls) ask(caller *invocation.Caller, untrusted bool, r *http.Request, req *relay.Request) cache.Ask {
	snapshot := c.Catalog.Snapshot()
	var host string
	host, req.Host = route.SplitHost(r.Host)
	zone := snapshot.ZoneOf(host)
	own := ""
	if untrusted {
		zone = nil
		own = string(caller.Worker) + " " // workerd escapes spaces in a cache's name.
	}
	ask := cache.NewAsk(snapshot, caller.Worker.Account(), zone, r.URL.Scheme, host, req)
	ask.Namespace = own
	return ask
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
	if blob := header.Get(workerd.CFHeader); blob != "" &&
		(len(blob) > maxOptions || json.Unmarshal([]byte(blob), &cf) != nil) {
		return cache.Options{Bypass: true}
	}
	control := strings.ToLower(strings.Join(header["Cache-Control"], ","))
	return cache.Options{
		Bypass: cf.CacheLevel == "bypass" || cf.CacheTTL != nil && *cf.CacheTTL < 0 ||
			strings.Contains(control, "no-store"),
		Revalidate: strings.Contains(control, "no-cache"),
		TTL:        cf.CacheTTL, Everything: cf.CacheEverything, Key: cf.CacheKey, Tags: cf.CacheTags,
	}
}
