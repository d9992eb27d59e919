package edge

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
)

// workerAddress is the visitor of a fetch() from another zone. Apps know it from Cloudflare.
const workerAddress = "2a06:98c0:3600::103"

// RouteFetch takes a Worker's fetch(). If a Worker of the cluster or another account's origin has
// the URL, it answers, and reports true. Otherwise it only gives the request its headers.
//
// The rules are Cloudflare's. Within a Worker's own zone routes do not apply, so that it can reach
// what lies behind its route: a custom domain's Worker, or else the origin. Any other zone is entered
// as a visitor would.
func (e *Edge) RouteFetch(w http.ResponseWriter, r *http.Request, req *relay.Request, from invocation.Fetcher) bool {
	snapshot := e.Catalog.Snapshot()
	v := &visit{w: w, r: r, req: req, scheme: r.URL.Scheme, parent: from.Parent}
	v.host, v.req.Host = route.SplitHost(r.Host)
	v.depth = max(from.Depth, depthOf(r.Header))
	v.acceptEncoding = r.Header.Get("Accept-Encoding")
	v.entry.Ray = cmp.Or(r.Header.Get(rayHeader), e.newRay())
	setDepth(r.Header, v.depth)
	sender := []string{e.zoneNameOf(snapshot, from)}

	zone := snapshot.ZoneServing(v.host)
	ownAccount := zone != nil && zone.Account == from.Worker.Account() && !from.Untrusted
	ownZone := ownAccount && snapshot.RunsIn(from.Worker, from.Host, zone)
	hasOwnOrigin := ownAccount && snapshot.OriginOf(zone, v.host) != ""
	v.skipRoutes = ownZone && !from.StrictlyPublic
	var target target
	var toWorker, toOrigin bool
	isHere := route.Within(v.host, e.Domain) || e.isForVisitors(r.URL.Port()) && (ownAccount || isVouchedFor(snapshot, from, snapshot.ZoneOf(v.host)))
	// The way to the origin needs no DNS and no port. Only a Worker of the zone may take it past the routes.
	isGuarded := hasOwnOrigin && !ownZone
	if isHere && !from.NamesServer || isGuarded {
		target, toWorker = e.resolve(v, snapshot)
		// The account's own origins take the options of fetch(), so those are left to the caller.
		toOrigin = !toWorker && (!ownAccount && e.originZone(snapshot, v.host) != nil || e.publicBucket(snapshot, v.host) != nil)
	}
	if !toWorker && !toOrigin {
		describeOutgoing(v, hasOwnOrigin)
		r.Header["Cf-Worker"] = sender
		return false
	}

	// A ray decides which logs are kept, and beside which others. Another account must not choose it.
	if !toWorker || target.Worker.Account() != from.Worker.Account() || from.Untrusted {
		v.entry.Ray = e.newRay()
	}
	v.ip = workerAddress
	if ownZone {
		v.ip = cmp.Or(r.Header.Get("X-Real-Ip"), workerAddress)
	} else {
		// The Worker could write anything there.
		delete(r.Header, "X-Forwarded-For")
	}
	v.place = e.Places.Find(v.ip)
	describeVisitor(v)
	r.Header["Cf-Worker"] = sender
	err := checkRequest(v.req)
	switch {
	case err != nil:
	case !v.skipRoutes && !e.passRoom(v, snapshot):
	case toWorker:
		err = e.serveWorker(v, snapshot, target)
	default:
		err = e.serveOrigin(v, snapshot)
	}
	if err != nil {
		fault.Write(v.w, err)
	}
	return true
}

// isForVisitors reports whether a URL's port is one at which a visitor would find the cluster.
func (e *Edge) isForVisitors(port string) bool {
	return port == "" || port == "80" || port == "443" || strings.HasSuffix(e.Listen, ":"+port) || strings.HasSuffix(e.TLSListen, ":"+port)
}

// isVouchedFor reports whether a zone may be served without asking DNS. A tenant's domain may have lapsed
// since it became a zone, and the tenant must not get what other tenants send to the new owner.
// The operator vouches for the first account's zones, and for those with an origin. Nobody does for a custom hostname.
func isVouchedFor(snapshot *catalog.Snapshot, from invocation.Fetcher, zone *catalog.Zone) bool {
	return zone != nil &&
		(zone.Account == from.Worker.Account() || zone.Account == snapshot.FirstAccount() || zone.Origin != "")
}

// zoneNameOf is CF-Worker. For a Worker that is in no zone, it is its account's name below the cluster's domain.
func (e *Edge) zoneNameOf(snapshot *catalog.Snapshot, from invocation.Fetcher) string {
	if zone := snapshot.ZoneOfFlow(from.Worker, from.Host); zone != nil {
		return zone.Name
	}
	if owner := snapshot.Accounts.Get(from.Worker.Account()); owner != nil {
		return strings.ToLower(owner.Name) + "." + e.Domain
	}
	return e.Domain
}

// describeOutgoing sets the headers of a fetch() that goes to a server outside.
func describeOutgoing(v *visit, toOwnOrigin bool) {
	h := v.req.Header
	if toOwnOrigin && h["X-Real-Ip"] != nil {
		h["Cf-Connecting-Ip"] = h["X-Real-Ip"]
	}
	if !toOwnOrigin {
		delete(h, "X-Real-Ip")
		delete(h, "Cf-Ipcountry")
	}
	beginForwardedFor(h)
	h[rayHeader] = []string{v.entry.Ray}
	if h["X-Forwarded-Proto"] == nil {
		h["X-Forwarded-Proto"] = []string{v.scheme}
	}
	h["Cf-Visitor"] = []string{visitorHeader(h.Get("X-Forwarded-Proto"))}
}
