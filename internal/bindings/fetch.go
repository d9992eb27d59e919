package bindings

import (
	"net/http"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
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
	mayUse := func(zone *catalog.Zone) bool { return snapshot.RunsIn(caller.Worker, host, zone) }
	if options.resolveOverride != "" {
		overrideServer(snapshot, &ask, options.resolveOverride, mayUse)
	}
	// A response from one of the account's zones is that zone's. Any other is kept where the Worker runs.
	if ask.Zone == "" {
		giveToOwnZone(snapshot, &ask, caller, handle)
	} else if (ask.ShapesEntry() || options.resolveOverride != "") && !mayUse(snapshot.ZoneByID(ask.Zone)) {
		ask.Namespace += outsidersNamespace
	}
	c.Cache.Serve(r.Context(), w, &ask)
	return nil
}

// outsidersNamespace has the entries that a Worker makes in a zone in which it does not run. The zone's purges
// reach them, but its visitors and Workers never get them. workerd escapes spaces in a cache's name.
const outsidersNamespace = "outsiders "

// overrideServer sends a request to another host than its URL's. If both are in the account's zones,
// the other's origin gets it. With any other URL the Worker could choose the Host that a private origin sees.
// The origin of a further zone is only for a Worker that runs there, as that zone's routes do not see the request.
func overrideServer(snapshot *catalog.Snapshot, ask *cache.Ask, host string, runsIn func(*catalog.Zone) bool) {
	zone := snapshot.OwnZoneOf(ask.Account, host)
	if zone != nil && zone.Origin != "" && ask.Zone != "" && (zone.ID == ask.Zone || runsIn(zone)) {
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
	handle, _ := splitCallHeader(callHeader)
	if !giveToOwnZone(snapshot, &ask, caller, handle) && ask.Zone != "" {
		ask.Namespace += outsidersNamespace
	}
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
	return nil
}

// giveToOwnZone makes an entry that of the zone in which the caller runs, and reports whether it runs in one.
func giveToOwnZone(snapshot *catalog.Snapshot, ask *cache.Ask, caller *invocation.Caller, handle string) bool {
	host, _ := route.SplitHost(caller.HostOf(handle))
	zone := snapshot.ZoneOfFlow(caller.Worker, host)
	if zone != nil {
		ask.BelongTo(zone)
	}
	return zone != nil
}

// newAsk gives an untrusted Worker a cache of its own, and no way to the origins of the account's zones.
func newAsk(snapshot *catalog.Snapshot, caller *invocation.Caller, untrusted bool, r *http.Request, req *relay.Request) cache.Ask {
	var host string
	host, req.Host = route.SplitHost(r.Host)
	zone := snapshot.ZoneServing(host)
	own := ""
	if untrusted {
		zone = nil
		own = string(caller.Worker) + " " // workerd escapes spaces in a cache's name.
	}
	ask := cache.NewAsk(snapshot, caller.Worker.Account(), zone, r.URL.Scheme, host, req)
	ask.Namespace = own
	return ask
}
