package cfapi

import (
	"cmp"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeRoutes() {
	a.route("PUT "+script+"/routes", rest.WriteWorkers, a.putRoutes)
	a.route("GET "+inEnvironment+"/routes", rest.ReadWorkers,
		withWorker(func(c *call, w *catalog.Worker) (any, error) {
			return routeViews(c, w), nil
		}))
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
		// An ID that this cluster does not know is from Cloudflare, and the hostname tells the zone.
		if zone := c.Snapshot.ZoneByID(w.ZoneID); zone != nil && zone.Account == c.Token.Account {
			claim.ZoneName = zone.Name
		}
		if !domains {
			if claim.Pattern.Zone, err = zoneToName(c, claim); err != nil {
				return nil, err
			}
		}
		if err := c.Snapshot.CheckNotReserved(c.Token.Account, catalog.PatternHost(claim.Pattern), a.Domain); err != nil {
			return nil, err
		}
		if err := checkClaimInReach(c, claim.Pattern, domains); err != nil {
			return nil, err
		}
		claims = append(claims, claim)
	}
	return claims, nil
}

// zoneToName returns a route's zone if its pattern does not tell that, as for */* and for a custom hostname. Otherwise it returns "".
func zoneToName(c *call, claim catalog.Claim) (string, error) {
	name, err := route.ParseHost(claim.ZoneName)
	p := claim.Pattern
	if p.Host == "" && err != nil {
		return "", apierror.Invalid("the route %s needs a zone_name or a zone_id, as its pattern names no zone", p)
	}
	zone := c.Snapshot.OwnZoneOf(c.Token.Account, name)
	p.Zone = name
	// A route outlasts its hostname, so that a customer who leaves fails no deploy.
	isCustomHostname := zone != nil && !p.AnyHost && !route.Within(p.Host, zone.Name) &&
		(c.Snapshot.Hostname(zone, catalog.HostnameID(zone.ID, p.Host)) != nil || c.Snapshot.RouteOf(p).Worker != "")
	if p.Host == "" || isCustomHostname {
		return name, nil
	}
	return "", nil
}

// checkClaimInReach holds a token that is for some Workers to the hostnames that its Worker has,
// since a narrower route would take the visitors of any other Worker.
func checkClaimInReach(c *call, p route.Pattern, isDomain bool) error {
	if !c.Token.IsLimited() || c.Token.Allows("zones", true) {
		return nil
	}
	w := c.Snapshot.Workers.Get(string(c.key()))
	if w != nil && (isDomain && slices.Contains(w.Domains, p.Host) || !isDomain && slices.Contains(w.Routes, p)) {
		return nil
	}
	what := "the route " + p.String()
	if isDomain {
		what = "the custom domain " + p.Host
	}
	return deploy.OutOfReach(what, `has the scope "zones"`)
}

type routeView struct {
	ID      string `json:"id"`
	Pattern string `json:"pattern"`
	Script  string `json:"script"`
	ZoneID  string `json:"zone_id"`
	Zone    string `json:"zone_name"`

	parsed route.Pattern
}

func viewRoute(s *catalog.Snapshot, worker catalog.WorkerKey, p route.Pattern) routeView {
	zone := s.ZoneOf(catalog.PatternHost(p))
	return routeView{ID: cmp.Or(s.RouteOf(p).ID, catalog.StableID(p.WithZone())), Pattern: p.String(), Script: worker.Name(), ZoneID: zone.ID, Zone: zone.Name, parsed: p}
}

func routeViews(c *call, w *catalog.Worker) []routeView {
	views := make([]routeView, len(w.Routes))
	for i, p := range w.Routes {
		views[i] = viewRoute(c.Snapshot, w.Key, p)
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
