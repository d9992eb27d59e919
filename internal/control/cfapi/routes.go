package cfapi

import (
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeRoutes() {
	a.route("PUT "+script+"/routes", rest.WriteWorkers, a.putRoutes)
	a.route("GET "+service+"/environments/{environment}/routes", rest.ReadWorkers,
		withWorker(func(c *call, w *catalog.Worker) (any, error) {
			return routeViews(c, w), nil
		}))
	a.route("POST "+script+"/domains/changeset", rest.WriteWorkers, withWorker(a.domainChanges))
	a.route("PUT "+script+"/domains/records", rest.WriteWorkers, a.putDomains)
	a.route("GET "+account+"/workers/domains", rest.ReadWorkers, listDomains)
	a.route("GET "+account+"/workers/domains/records", rest.ReadWorkers, listDomains)
	a.route("GET "+account+"/workers/domains/records/{id}", rest.ReadWorkers, getDomain)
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

func (a *api) claims(c *call, all []wanted, domains bool) ([]catalog.Claim, error) {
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
			return nil, apierror.Invalid("%v", err)
		case w.Previews:
			return nil, apierror.Unsupported("routes.previews_enabled")
		case w.Enabled != nil && !*w.Enabled:
			continue
		}
		if err := c.Snapshot.CheckNotReserved(c.Token.Account, catalog.PatternHost(claim.Pattern), a.Domain); err != nil {
			return nil, err
		}
		// An ID that this cluster does not know is from Cloudflare, and the hostname tells the zone.
		if zone := c.Snapshot.ZoneByID(w.ZoneID); zone != nil && zone.Account == c.Token.Account {
			claim.ZoneName = zone.Name
		}
		claims = append(claims, claim)
	}
	return claims, nil
}

type routeView struct {
	ID      string        `json:"id"`
	Pattern route.Pattern `json:"pattern"`
	Script  string        `json:"script"`
	ZoneID  string        `json:"zone_id"`
	Zone    string        `json:"zone_name"`
}

func routeViews(c *call, w *catalog.Worker) []routeView {
	views := make([]routeView, len(w.Routes))
	for i, p := range w.Routes {
		zone := c.Snapshot.ZoneOf(catalog.PatternHost(p))
		views[i] = routeView{
			ID:      catalog.StableID(p.String()),
			Pattern: p,
			Script:  w.Key.Name(),
			ZoneID:  zone.ID,
			Zone:    zone.Name,
		}
	}
	return views
}

func (a *api) putRoutes(c *call) (any, error) {
	var body []wanted
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	claims, err := a.claims(c, body, false)
	if err == nil {
		err = c.Update(func(tx *catalog.Tx) error { return tx.SetRoutes(c.key(), claims) })
	}
	if err != nil {
		return nil, err
	}
	return withWorker(func(c *call, w *catalog.Worker) (any, error) { return routeViews(c, w), nil })(c)
}

type domainView struct {
	ID          string `json:"id"`
	Hostname    string `json:"hostname"`
	Service     string `json:"service"`
	Environment string `json:"environment"`
	Enabled     bool   `json:"enabled"`
	ZoneID      string `json:"zone_id,omitempty"`
	Zone        string `json:"zone_name,omitempty"`
	// Modified, in a list of changes, says whether the domain would move from another Worker.
	Modified *bool `json:"modified,omitempty"`
}

type domainChangesView struct {
	Added       []domainView `json:"added"`
	Updated     []domainView `json:"updated"`
	Removed     []domainView `json:"removed"`
	Conflicting []domainView `json:"conflicting"`
}

func viewDomain(c *call, host string, worker catalog.WorkerKey) domainView {
	view := domainView{
		ID:          catalog.StableID(host),
		Hostname:    host,
		Service:     worker.Name(),
		Environment: environment,
		Enabled:     true,
	}
	if zone := c.Snapshot.ZoneOf(host); zone != nil && zone.Account == c.Token.Account {
		view.ZoneID = zone.ID
		view.Zone = zone.Name
	}
	return view
}

func domainViews(c *call, service string) (views []domainView) {
	for _, w := range c.Snapshot.Workers.Prefix(c.Token.Account + "/" + service) {
		for _, host := range w.Domains {
			if service == "" || service == w.Key.Name() {
				views = append(views, viewDomain(c, host, w.Key))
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
		if view.ID == c.PathValue("id") {
			return view, nil
		}
	}
	return nil, apierror.NotFound("this account has no such custom domain")
}

// domainChanges tells wrangler what putDomains would do, so that it can ask
// before it takes a domain from another Worker.
func (a *api) domainChanges(c *call, w *catalog.Worker) (any, error) {
	var body []wanted
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	claims, err := a.claims(c, body, true)
	var added, updated, removed []domainView
	for _, claim := range claims {
		view := viewDomain(c, claim.Pattern.Host, w.Key)
		if site := c.Snapshot.Sites.Get(claim.Pattern.Host); site != nil && site.Domain.Account() == c.Token.Account {
			view.Modified = new(site.Domain != w.Key)
			updated = append(updated, view)
		} else {
			added = append(added, view)
		}
	}
	for _, host := range w.Domains {
		if !slices.ContainsFunc(claims, func(claim catalog.Claim) bool { return claim.Pattern.Host == host }) {
			removed = append(removed, viewDomain(c, host, w.Key))
		}
	}
	return domainChangesView{
		Added:       rest.List(added),
		Updated:     rest.List(updated),
		Removed:     rest.List(removed),
		Conflicting: []domainView{},
	}, err
}

func (a *api) putDomains(c *call) (any, error) {
	var body struct {
		Origins  []wanted `json:"origins"`
		Override bool     `json:"override_existing_origin"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	claims, err := a.claims(c, body.Origins, true)
	if err == nil {
		err = c.Update(func(tx *catalog.Tx) error { return tx.SetDomains(c.key(), claims, body.Override) })
	}
	return rest.List(domainViews(c, c.key().Name())), err
}
