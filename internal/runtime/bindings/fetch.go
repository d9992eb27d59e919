package bindings

import (
	"net/http"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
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
	options, err := parseFetchOptions(r.Header)
	if err != nil {
		return err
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
		NamesServer:    options.resolveOverride != "",
	}) {
		return nil
	}
	snapshot := c.Catalog.Snapshot()
	ask := newAsk(snapshot, caller, from.Untrusted, r, req)
	ask.Options = options.Options
	if options.resolveOverride != "" {
		overrideServer(snapshot, &ask, options.resolveOverride)
	}
	// A response from one of the account's zones is that zone's. Any other is kept where the Worker runs.
	if ask.Zone == "" {
		giveToOwnZone(snapshot, &ask, caller, handle)
	}
	c.Cache.Serve(r.Context(), w, &ask)
	return nil
}

// overrideServer sends a request to another host than its URL's. If both are in the account's zones,
// the other's origin gets it. With any other URL the Worker could choose the Host that a private origin sees.
func overrideServer(snapshot *catalog.Snapshot, ask *cache.Ask, host string) {
	if zone := snapshot.OwnZoneOf(ask.Account, host); zone != nil && zone.Origin != "" && ask.Zone != "" {
		ask.Origin = origin.Server{URL: zone.Origin, Trusted: true}
		return
	}
	ask.Origin = origin.Server{URL: ask.Scheme + "://" + ask.Request.Host, Via: host}
}

// cacheAPI reaches nothing outside, and so counts as no subrequest. The handle only says which zone's cache it is.
func (c *Calls) cacheAPI(caller *invocation.Caller, callHeader string, w http.ResponseWriter, r *http.Request) error {
	options, err := parseCacheOptions(r.Header)
	if err != nil {
		return err
	}
	snapshot := c.Catalog.Snapshot()
	namespace := snapshot.NamespaceOf(caller.Worker)
	untrusted := caller.Worker.Namespace() != "" && (namespace == nil || !namespace.Trusted)
	ask := newAsk(snapshot, caller, untrusted, r, relay.From(r))
	ask.Options = options
	ask.Namespace += r.Header.Get("Cf-Cache-Namespace")
	handle, _ := splitCallHeader(callHeader)
	giveToOwnZone(snapshot, &ask, caller, handle)
	switch r.Method {
	case http.MethodPut:
		ask.Op = cache.Put
	case "PURGE":
		ask.Op = cache.Delete
	default:
		ask.Op = cache.Match
	}
	c.Cache.Serve(r.Context(), w, &ask)
	return nil
}

// giveToOwnZone makes an entry that of the zone in which the caller runs, if it runs in one.
func giveToOwnZone(snapshot *catalog.Snapshot, ask *cache.Ask, caller *invocation.Caller, handle string) {
	host, _ := route.SplitHost(caller.HostOf(handle))
	if zone := snapshot.ZoneOfFlow(caller.Worker, host); zone != nil {
		ask.BelongTo(zone)
	}
}

// newAsk gives an untrusted Worker a cache of its own, and no way to the origins of the account's zones.
func newAsk(snapshot *catalog.Snapshot, caller *invocation.Caller, untrusted bool, r *http.Request, req *relay.Request) cache.Ask {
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
