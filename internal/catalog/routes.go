package catalog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog/route"
)

// MaxRoutes bounds a Worker's routes, and its custom domains.
const MaxRoutes = 1000

// Site holds the routes whose patterns share a hostname, most specific first,
// and the Worker that has the hostname as its custom domain.
type Site struct {
	Routes []Route   `json:"routes,omitempty"`
	Domain WorkerKey `json:"domain,omitempty"`
}

// Route sends what a pattern matches to a Worker.
type Route struct {
	Pattern route.Pattern `json:"pattern"`
	Worker  WorkerKey     `json:"worker"`
	// ID stays when the API changes the pattern. It is empty for a route from before store format 3.
	ID string `json:"id,omitempty"`
}

// RouteOf returns the route that has a pattern, or the zero Route.
func (s *Snapshot) RouteOf(p route.Pattern) Route {
	for _, r := range cmp.Or(s.Sites.Get(siteKey(p)), &noSite).Routes {
		if r.Pattern == p {
			return r
		}
	}
	return Route{}
}

// PatternHost is the hostname by which a pattern belongs to a zone.
func PatternHost(p route.Pattern) string { return cmp.Or(p.Zone, strings.TrimLeft(p.Host, ".-")) }

// siteKey is that of the Site which has a pattern.
func siteKey(p route.Pattern) string {
	if p.Zone == "" {
		return p.Host
	}
	return p.Host + " " + p.Zone
}

// Match returns the Worker of the most specific route that accepts, else that of the host's custom
// domain, else nil. A custom hostname has the custom domain of its fallback origin.
func (s *Snapshot) Match(host string, accept func(route.Pattern) bool) *Worker {
	if s.Sites.Len() == 0 {
		return nil
	}
	zone := s.ZoneServing(host)
	if zone == nil {
		return nil
	}
	routeIn := func(key string) *Worker {
		for _, r := range cmp.Or(s.Sites.Get(key), &noSite).Routes {
			if r.Worker.Account() == zone.Account && accept(r.Pattern) {
				return s.Workers.Get(string(r.Worker))
			}
		}
		return nil
	}
	if route.Within(host, zone.Name) {
		// "*example.com" ends myexample.com too, but a route never leaves its zone.
		for i := range len(host) - len(zone.Name) + 1 {
			if w := routeIn(host[i:]); w != nil {
				return w
			}
		}
	} else if w := routeIn(siteKey(route.Pattern{Host: host, Zone: zone.Name})); w != nil {
		return w
	}
	if w := routeIn(siteKey(route.Pattern{Zone: zone.Name})); w != nil {
		return w
	}
	owner := cmp.Or(s.Sites.Get(host), &noSite).Domain
	if owner == "" {
		owner = cmp.Or(s.Sites.Get(s.ActiveHostname(host).OriginIn(zone)), &noSite).Domain
	}
	if owner.Account() != zone.Account {
		return nil
	}
	return s.Workers.Get(string(owner))
}

var noSite Site

func (tx *Tx) editSite(host string, edit func(*Site)) {
	var site Site
	if old := tx.Sites.Get(host); old != nil {
		site = Site{slices.Clone(old.Routes), old.Domain}
	}
	edit(&site)
	if len(site.Routes) == 0 && site.Domain == "" {
		remove(tx, &tx.Sites, host)
	} else {
		put(tx, &tx.Sites, host, site)
	}
}

// patternsOf returns a set. What a Worker keeps is not written again, or each route that it adds would
// write all that it has.
func patternsOf(claims []Claim) map[route.Pattern]bool {
	patterns := make(map[route.Pattern]bool, len(claims))
	for _, c := range claims {
		patterns[c.Pattern] = true
	}
	return patterns
}

// dropRoutes frees a Worker's routes, but for those that it keeps.
func (tx *Tx) dropRoutes(w *Worker, kept map[route.Pattern]bool) {
	for _, p := range w.Routes {
		if kept[p] {
			continue
		}
		tx.editSite(siteKey(p), func(site *Site) {
			site.Routes = slices.DeleteFunc(site.Routes, func(r Route) bool { return r.Pattern == p && r.Worker == w.Key })
		})
	}
}

// dropDomains frees a Worker's custom domains, but for those that it keeps.
func (tx *Tx) dropDomains(w *Worker, kept map[route.Pattern]bool) {
	for _, host := range w.Domains {
		if !kept[route.Pattern{Host: host}] {
			tx.editSite(host, func(site *Site) { site.Domain = "" })
		}
	}
}

// Claim is a route or a custom domain that a Worker asks for. ZoneName may be empty.
type Claim struct {
	Pattern  route.Pattern
	ZoneName string
	// RouteID is that of the route which this replaces, if any.
	RouteID string
}

func (tx *Tx) claimHosts(key WorkerKey, claims []Claim) error {
	if len(claims) > MaxRoutes {
		return fail(ErrInvalid,
			"%d routes or custom domains; a Worker may have %d of each. Use a pattern that begins with *, "+
				"or for your customers' names see docs/hostnames.md", len(claims), MaxRoutes)
	}
	for _, c := range claims {
		if err := tx.claimHost(key.Account(), PatternHost(c.Pattern), c.ZoneName); err != nil {
			return err
		}
	}
	return nil
}

// SetRoutes replaces a Worker's routes.
func (tx *Tx) SetRoutes(key WorkerKey, claims []Claim) error {
	return tx.EditWorker(key, func(w *Worker) error {
		if err := tx.claimHosts(key, claims); err != nil {
			return err
		}
		tx.dropRoutes(w, patternsOf(claims))
		held := patternsOf(w.routeClaims())
		w.Routes = nil
		for _, c := range claims {
			if slices.Contains(w.Routes, c.Pattern) {
				continue
			}
			w.Routes = append(w.Routes, c.Pattern)
			if held[c.Pattern] {
				continue
			}
			var holder WorkerKey
			tx.editSite(siteKey(c.Pattern), func(site *Site) {
				if i := slices.IndexFunc(site.Routes, func(r Route) bool { return r.Pattern == c.Pattern }); i >= 0 {
					holder = site.Routes[i].Worker
				}
				site.Routes = append(site.Routes, Route{Pattern: c.Pattern, Worker: key, ID: cmp.Or(c.RouteID, NewID())})
				slices.SortStableFunc(site.Routes, func(a, b Route) int { return route.Compare(a.Pattern, b.Pattern) })
			})
			if holder != "" {
				return fail(ErrTaken, "route %s belongs to Worker %q. Remove it there first", c.Pattern, holder.Name())
			}
		}
		return nil
	})
}

// SetDomains replaces a Worker's custom domains. With override it takes them
// from the account's other Workers.
func (tx *Tx) SetDomains(key WorkerKey, claims []Claim, override bool) error {
	return tx.EditWorker(key, func(w *Worker) error {
		if err := tx.claimHosts(key, claims); err != nil {
			return err
		}
		tx.dropDomains(w, patternsOf(claims))
		w.Domains = nil
		for _, c := range claims {
			host := c.Pattern.Host
			if slices.Contains(w.Domains, host) {
				continue
			}
			w.Domains = append(w.Domains, host)
			holder := cmp.Or(tx.Sites.Get(host), &noSite).Domain
			if holder == key {
				continue
			}
			tx.editSite(host, func(site *Site) { site.Domain = key })
			if holder == "" {
				continue
			}
			if !override {
				return fail(ErrTaken, "%s is a custom domain of Worker %q. Remove it there first", host, holder.Name())
			}
			if err := tx.EditWorker(holder, func(other *Worker) error {
				other.Domains = slices.DeleteFunc(slices.Clone(other.Domains), func(d string) bool { return d == host })
				return nil
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

// routeClaims are what would give a Worker the routes that it has.
func (w *Worker) routeClaims() (claims []Claim) {
	for _, p := range w.Routes {
		claims = append(claims, Claim{Pattern: p})
	}
	return claims
}

func (w *Worker) domainClaims() (claims []Claim) {
	for _, host := range w.Domains {
		claims = append(claims, Claim{Pattern: route.Pattern{Host: host}})
	}
	return claims
}

func withoutPattern(claims []Claim, p route.Pattern) []Claim {
	return slices.DeleteFunc(claims, func(c Claim) bool { return c.Pattern == p })
}

// AddRoute gives a Worker one more route.
func (tx *Tx) AddRoute(key WorkerKey, claim Claim) error {
	w, err := tx.Worker(key)
	if err != nil {
		return err
	}
	return tx.SetRoutes(key, append(w.routeClaims(), claim))
}

// RemoveRoute takes one route from a Worker.
func (tx *Tx) RemoveRoute(key WorkerKey, p route.Pattern) error {
	w, err := tx.Worker(key)
	if err != nil {
		return err
	}
	return tx.SetRoutes(key, withoutPattern(w.routeClaims(), p))
}

// AddDomain gives a Worker one more custom domain. With override it takes that from another Worker.
func (tx *Tx) AddDomain(key WorkerKey, claim Claim, override bool) error {
	w, err := tx.Worker(key)
	if err != nil {
		return err
	}
	return tx.SetDomains(key, append(w.domainClaims(), claim), override)
}

// RemoveDomain takes one custom domain from a Worker.
func (tx *Tx) RemoveDomain(key WorkerKey, host string) error {
	w, err := tx.Worker(key)
	if err != nil {
		return err
	}
	return tx.SetDomains(key, withoutPattern(w.domainClaims(), route.Pattern{Host: host}), false)
}
