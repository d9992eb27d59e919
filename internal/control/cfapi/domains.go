package cfapi

import (
	"cmp"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeDomains() {
	a.route("POST "+script+"/domains/changeset", rest.WriteWorkers, withWorker(a.domainChanges))
	a.route("PUT "+script+"/domains/records", rest.WriteWorkers, a.putDomains)
	a.route("GET "+account+"/workers/domains", rest.ReadWorkers, listDomains)
	a.route("GET "+account+"/workers/domains/records", rest.ReadWorkers, listDomains)
	a.route("GET "+account+"/workers/domains/records/{id}", rest.ReadWorkers, getDomain)
	a.route("PUT "+account+"/workers/domains", rest.WriteWorkers, a.attachDomain)
	a.route("GET "+account+"/workers/domains/{id}", rest.ReadWorkers, getDomain)
	a.route("DELETE "+account+"/workers/domains/{id}", rest.WriteWorkers, detachDomain)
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
	for _, w := range c.Snapshot.Workers.Mentioning(c.Token.Account+"/"+service, "domains") {
		for _, host := range w.Domains {
			if service == "" || service == w.Key.Name() {
				views = append(views, viewDomain(c, host, w.Key))
			}
		}
	}
	return views
}

func listDomains(c *call) (any, error) {
	query := c.URL.Query()
	return page(c, slices.DeleteFunc(domainViews(c, query.Get("service")), func(view domainView) bool {
		return !matches(query, "hostname", view.Hostname) || !matches(query, "zone_id", view.ZoneID) ||
			!matches(query, "zone_name", view.Zone)
	})), nil
}

func getDomain(c *call) (any, error) { return findDomain(c) }

func findDomain(c *call) (domainView, error) {
	for _, view := range domainViews(c, "") {
		if view.ID == c.PathValue("id") {
			return view, nil
		}
	}
	return domainView{}, apierror.NotFound("this account has no such custom domain")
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
		Replace  *bool    `json:"override_scope"`
	}
	// Hearth has no DNS record to override.
	if err := c.decodeOnly(&body, "origins", "override_existing_origin", "override_scope", "override_existing_dns_record"); err != nil {
		return nil, err
	}
	if body.Replace != nil && !*body.Replace {
		return nil, apierror.Invalid("this call replaces all of the Worker's custom domains. Set override_scope, or add one by PUT workers/domains")
	}
	claims, err := a.claims(c, body.Origins, true)
	if err == nil {
		// Overriding takes the domain from another Worker.
		override := body.Override && !c.Token.IsLimited()
		err = c.Update(func(tx *catalog.Tx) error { return tx.SetDomains(c.key(), claims, override) })
	}
	return rest.List(domainViews(c, c.key().Name())), err
}

func (a *api) attachDomain(c *call) (any, error) {
	var fields fieldSet
	var domain wanted
	var name string
	var override bool
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	err := cmp.Or(
		fields.take("hostname", &domain.Hostname),
		fields.take("zone_id", &domain.ZoneID),
		fields.take("zone_name", &domain.ZoneName),
		fields.take("override_existing_origin", &override),
		takeService(fields, &name),
		fields.refuseRest(""),
	)
	if err != nil {
		return nil, err
	}
	claims, err := a.claims(c, []wanted{domain}, true)
	if err != nil {
		return nil, err
	}
	key := catalog.KeyOf(c.Token.Account, name)
	err = c.Update(func(tx *catalog.Tx) error { return tx.AddDomain(key, claims[0], override) })
	return viewDomain(c, claims[0].Pattern.Host, key), err
}

func detachDomain(c *call) (any, error) {
	domain, err := findDomain(c)
	if err != nil {
		return nil, err
	}
	key := catalog.KeyOf(c.Token.Account, domain.Service)
	return nil, c.Update(func(tx *catalog.Tx) error { return tx.RemoveDomain(key, domain.Hostname) })
}
