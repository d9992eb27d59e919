package cfapi

import (
	"cmp"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// Wrangler sets all of a Worker's routes at once. The SDKs change a zone's routes one at a time.

func (a *api) routeZoneRoutes() {
	const all, one = zonePath + "/workers/routes", zonePath + "/workers/routes/{id}"
	a.route("GET "+all, rest.ListWorkers, func(c *call) (any, error) {
		if c.Snapshot.ZoneByID(c.PathValue("zone")) == nil {
			return page(c, []routeView{}), nil // A zone that is yet to be claimed.
		}
		return withZone(func(c *call, zone *catalog.Zone) (any, error) { return page(c, zoneRoutes(c, zone)), nil })(c)
	})
	a.route("POST "+all, rest.WriteWorkers, func(c *call) (any, error) {
		if c.Snapshot.ZoneByID(c.PathValue("zone")) == nil {
			return a.putRoute(c, nil) // The route claims it.
		}
		return withZone(func(c *call, _ *catalog.Zone) (any, error) { return a.putRoute(c, nil) })(c)
	})
	a.route("GET "+one, rest.ReadWorkers, withRoute(func(_ *call, r *routeView) (any, error) { return r, nil }))
	a.route("PUT "+one, rest.WriteWorkers, withRoute(a.putRoute))
	a.route("DELETE "+one, rest.WriteWorkers, withRoute(func(c *call, r *routeView) (any, error) {
		key := catalog.KeyOf(c.Token.Account, r.Script)
		return idView{r.ID}, c.Update(func(tx *catalog.Tx) error { return tx.RemoveRoute(key, r.parsed) })
	}))
}

func zoneRoutes(c *call, zone *catalog.Zone) (views []routeView) {
	for _, w := range c.Snapshot.Workers.Mentioning(zone.Account+"/", "routes") {
		for _, view := range routeViews(c, w) {
			if view.ZoneID == zone.ID && c.Reaches(w.Key) {
				views = append(views, view)
			}
		}
	}
	return views
}

func withRoute(handle func(*call, *routeView) (any, error)) handler {
	return withZone(func(c *call, zone *catalog.Zone) (any, error) {
		for _, view := range zoneRoutes(c, zone) {
			if view.ID == c.PathValue("id") {
				return handle(c, &view)
			}
		}
		return nil, apierror.NotFound("the zone %s has no route with the ID %.100q", zone.Name, c.PathValue("id"))
	})
}

// putRoute adds a route, in place of old unless that is nil.
func (a *api) putRoute(c *call, old *routeView) (any, error) {
	var fields fieldSet
	var name string
	given := wanted{ZoneID: c.PathValue("zone")}
	err := cmp.Or(c.Decode(&fields), fields.take("pattern", &given.Pattern), fields.take("script", &name))
	fields.skip("id")
	if err = cmp.Or(err, fields.refuseRest("")); err != nil {
		return nil, err
	}
	if name == "" {
		return nil, apierror.Invalid("Hearth has no routes that lead to no Worker. Give a script, or narrow the other routes")
	}
	claims, err := a.claims(c, []wanted{given}, false)
	if err != nil {
		return nil, err
	}
	key := catalog.KeyOf(c.Token.Account, name)
	var made routeView
	err = c.Update(func(tx *catalog.Tx) error {
		if old != nil {
			claims[0].RouteID = old.ID
			if err := tx.RemoveRoute(catalog.KeyOf(c.Token.Account, old.Script), old.parsed); err != nil {
				return err
			}
		}
		if err := tx.AddRoute(key, claims[0]); err != nil {
			return err
		}
		made = viewRoute(tx.Snapshot, key, claims[0].Pattern)
		return nil
	})
	return made, err
}
