package edge

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
)

// target is the version that a request is for.
type target struct {
	catalog.Ref
	version string
	preview bool
}

// sessionHeader has the token of a remote session, which `wrangler dev` begins for remote bindings.
const sessionHeader = "Cf-Workers-Preview-Token"

// errSessionOver has the words on which wrangler begins another session.
var errSessionOver = &fault.Fault{
	Status:  http.StatusBadRequest,
	Message: "Invalid Workers Preview configuration: the session is unknown, or has ended.",
}

// serveSession answers with the Worker of a remote session, whatever the hostname's own is.
func (e *Edge) serveSession(v *visit, snapshot *catalog.Snapshot) error {
	session, ok := e.Catalog.OpenSession(v.req.Header.Get(sessionHeader), time.Now())
	// One account's session must not answer under another's hostname.
	account, _, _ := e.splitSubdomain(snapshot, v.host)
	if !ok || account != session.Worker.Account() {
		return errSessionOver
	}
	v.req.Header.Del(sessionHeader)
	return e.serveWorker(v, snapshot, target{Ref: session.Ref, version: session.Version, preview: true})
}

func (e *Edge) resolve(v *visit, snapshot *catalog.Snapshot) (target, bool) {
	w := e.find(snapshot, v.host, func(p route.Pattern) bool {
		return !v.skipRoutes && p.Matches(v.scheme, v.host, v.req.Target)
	})
	if w != nil {
		live, deployed := dispatch.ChooseVersion(w, v.req.Header)
		return target{Ref: catalog.Ref{Worker: w.Key, Manifest: live.Manifest}, version: live.Version}, deployed
	}
	return e.findPreview(v.r.Context(), snapshot, v.host)
}

// mayOwn keeps a tenant's zone that lies above the cluster's domain, or its host for R2, from including that.
func (e *Edge) mayOwn(snapshot *catalog.Snapshot, account, host string) bool {
	return !route.Within(host, e.Domain) && !route.Within(host, e.R2Host) || account == snapshot.FirstAccount()
}

// originZone returns the host's zone if that has an origin, or nil.
func (e *Edge) originZone(snapshot *catalog.Snapshot, host string) *catalog.Zone {
	if zone := snapshot.ZoneServing(host); zone != nil && snapshot.OriginOf(zone, host) != "" && e.mayOwn(snapshot, zone.Account, host) {
		return zone
	}
	return nil
}

// find returns the deployed Worker that has the host below the cluster's
// domain, or else a route that accept takes, or else the host as a custom domain.
func (e *Edge) find(snapshot *catalog.Snapshot, host string, accept func(route.Pattern) bool) *catalog.Worker {
	account, name, below := e.splitSubdomain(snapshot, host)
	var w *catalog.Worker
	if below {
		w = snapshot.Workers.Get(account + "/" + name)
	}
	if w == nil || !w.Subdomain {
		// The route */* must not take previews, buckets and tenants' Workers from a zone that has the cluster's domain.
		isClusters := (below || route.Within(host, e.R2Host)) && snapshot.ActiveHostname(host) == nil
		w = snapshot.Match(host, func(p route.Pattern) bool { return (p.Host != "" || !isClusters) && accept(p) })
		if w != nil && !e.mayOwn(snapshot, w.Key.Account(), host) {
			return nil
		}
	}
	if w == nil || len(w.Live) == 0 {
		return nil
	}
	return w
}

// splitSubdomain reads <name>.<domain> and <name>.<account>.<domain>.
func (e *Edge) splitSubdomain(snapshot *catalog.Snapshot, host string) (account, name string, ok bool) {
	if host == e.Domain || !route.Within(host, e.Domain) {
		return "", "", false
	}
	name, subdomain, nested := strings.Cut(host[:len(host)-len(e.Domain)-1], ".")
	if !nested {
		return snapshot.FirstAccount(), name, true
	}
	if id := snapshot.Subdomains.Get(subdomain); id != nil {
		return *id, name, true
	}
	return "", "", false
}

// findPreview reads <prefix>-<worker>, where the prefix is an alias or the
// first 8 digits of a version's ID.
func (e *Edge) findPreview(ctx context.Context, snapshot *catalog.Snapshot, host string) (target, bool) {
	account, label, _ := e.splitSubdomain(snapshot, host)
	for i, c := range label[:min(len(label), 64)] {
		if c != '-' {
			continue
		}
		w := snapshot.Workers.Get(account + "/" + label[i+1:])
		if w == nil || !w.Previews {
			continue
		}
		history, err := e.Catalog.History(ctx, w)
		if err != nil {
			break
		}
		for _, v := range history.Versions {
			if len(v.Classes) > 0 {
				continue // It would join the live version's group, and run its objects.
			}
			if i == 8 && v.ID[:8] == label[:i] || i > 0 && v.Annotations["workers/alias"] == label[:i] {
				return target{Ref: catalog.Ref{Worker: w.Key, Manifest: v.Manifest}, version: v.ID, preview: true}, true
			}
		}
	}
	return target{}, false
}
