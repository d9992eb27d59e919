package cfapi

import (
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
)

func (a *API) routeRoutes() {
	a.route("PUT "+script+"/routes", a.putRoutes)
	a.route("GET "+service+"/environments/{environment}/routes", withWorker(func(c *call, w *catalog.Worker) (any, error) { return routeViews(c, w), nil }))
	a.route("POST "+script+"/domains/changeset", withWorker(a.domainChanges))
	a.route("PUT "+script+"/domains/records", a.putDomains)
	a.route("GET "+account+"/workers/domains", listDomains)
	a.route("GET "+account+"/workers/domains/records", listDomains)
	a.route("GET "+account+"/workers/domains/records/{id}", getDomain)
}

// wanted is a route or a custom domain as wrangler sends it.
type wanted struct {
	Pattern  string `json:"pattern"`
	Hostname string `json:"hostname"`
	ZoneName string `json:"zone_name"`
	ZoneID   string `json:"zone_id"`
	Enabled  *bool  `json:"enabled"`
	Previews bool   `json:"previews_enabled"`
}

func (a *API) claims(c *call, all []wanted, domains bool) ([]catalog.Claim, error) {
	var claims []catalog.Claim
	for _, w := range all {
		claim := catalog.Claim{ZoneName: w.ZoneName}
		var err error
		if domains {
			claim.Pattern.Host, err = route.ParseHost(w.Hostname)
		} else {
			claim.Pattern, err = route.Parse(w.Pattern)
		}
		switch {
		case err != nil:
			return nil, invalid("%v", err)
		case w.Previews:
			return nil, unsupported("routes.previews_enabled")
		case w.Enabled != nil && !*w.Enabled:
			continue
		}
		if err := a.checkNotReserved(c, c.token.Account, catalog.PatternHost(claim.Pattern)); err != nil {
			return nil, err
		}
		// An ID that this cluster does not know is from Cloudflare, and the hostname tells the zone.
		if zone := c.snapshot.ZoneByID(w.ZoneID); zone != nil && zone.Account == c.token.Account {
			claim.ZoneName = zone.Name
		}
		claims = append(claims, claim)
	}
	return claims, nil
}

func (a *API) checkNotReserved(c *call, account, host string) error {
	if route.Within(host, a.Domain) && account != c.snapshot.FirstAccount() {
		return problem(http.StatusConflict, codeTaken, "%s is below the cluster's own domain. Use workers_dev, or a hostname that this account owns", host)
	}
	return nil
}

func routeViews(c *call, w *catalog.Worker) []object {
	views := make([]object, len(w.Routes))
	for i, p := range w.Routes {
		zone := c.snapshot.ZoneOf(catalog.PatternHost(p))
		views[i] = object{"id": catalog.StableID(p.String()), "pattern": p, "script": w.Key.Name(), "zone_id": zone.ID, "zone_name": zone.Name}
	}
	return views
}

func (a *API) putRoutes(c *call) (any, error) {
	var body []wanted
	if err := c.read(&body); err != nil {
		return nil, err
	}
	claims, err := a.claims(c, body, false)
	if err == nil {
		err = a.update(c, func(tx *catalog.Tx) error { return tx.SetRoutes(c.key(), claims) })
	}
	if err != nil {
		return nil, err
	}
	return withWorker(func(c *call, w *catalog.Worker) (any, error) { return routeViews(c, w), nil })(c)
}

func domainView(c *call, host string, worker catalog.WorkerKey) object {
	view := object{"id": catalog.StableID(host), "hostname": host, "service": worker.Name(), "environment": "production", "enabled": true}
	if zone := c.snapshot.ZoneOf(host); zone != nil && zone.Account == c.token.Account {
		view["zone_id"], view["zone_name"] = zone.ID, zone.Name
	}
	return view
}

func domainViews(c *call, service string) (views []object) {
	for _, w := range c.snapshot.Workers.Prefix(c.token.Account + "/" + service) {
		for _, host := range w.Domains {
			if service == "" || service == w.Key.Name() {
				views = append(views, domainView(c, host, w.Key))
			}
		}
	}
	return views
}

func listDomains(c *call) (any, error) {
	return page(c, domainViews(c, c.URL.Query().Get("service"))), nil
}

func getDomain(c *call) (any, error) {
	for _, view := range domainViews(c, "") {
		if view["id"] == c.PathValue("id") {
			return view, nil
		}
	}
	return nil, problem(http.StatusNotFound, codeNotFound, "this account has no such custom domain")
}

// domainChanges tells wrangler what putDomains would do, so that it can ask
// before it takes a domain from another Worker.
func (a *API) domainChanges(c *call, w *catalog.Worker) (any, error) {
	var body []wanted
	if err := c.read(&body); err != nil {
		return nil, err
	}
	claims, err := a.claims(c, body, true)
	added, updated, removed := []object{}, []object{}, []object{}
	for _, claim := range claims {
		view := domainView(c, claim.Pattern.Host, w.Key)
		if site := c.snapshot.Sites.Get(claim.Pattern.Host); site != nil && site.Domain.Account() == c.token.Account {
			view["modified"], updated = site.Domain != w.Key, append(updated, view)
		} else {
			added = append(added, view)
		}
	}
	for _, host := range w.Domains {
		if !slices.ContainsFunc(claims, func(claim catalog.Claim) bool { return claim.Pattern.Host == host }) {
			removed = append(removed, domainView(c, host, w.Key))
		}
	}
	return object{"added": added, "updated": updated, "removed": removed, "conflicting": []object{}}, err
}

func (a *API) putDomains(c *call) (any, error) {
	var body struct {
		Origins  []wanted `json:"origins"`
		Override bool     `json:"override_existing_origin"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	claims, err := a.claims(c, body.Origins, true)
	if err == nil {
		err = a.update(c, func(tx *catalog.Tx) error { return tx.SetDomains(c.key(), claims, body.Override) })
	}
	return list(domainViews(c, c.key().Name())), err
}
