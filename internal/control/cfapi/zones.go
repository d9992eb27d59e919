package cfapi

import (
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
)

const zonePath = Prefix + "/zones/{zone}"

func (a *API) routeZones() {
	a.route("GET "+Prefix+"/zones", listZones)
	a.route("GET "+zonePath, withZone(func(_ *call, zone *catalog.Zone) (any, error) { return zoneView(zone), nil }))
	a.route("DELETE "+zonePath, withZone(func(c *call, zone *catalog.Zone) (any, error) {
		return object{"id": zone.ID}, a.update(c, func(tx *catalog.Tx) error { return tx.DeleteZone(zone) })
	}))
	a.route("GET "+zonePath+"/workers/routes", func(c *call) (any, error) {
		if c.snapshot.ZoneByID(c.PathValue("zone")) == nil {
			return page(c, []object{}), nil // A zone that is yet to be claimed.
		}
		return withZone(listZoneRoutes)(c)
	})
}

func withZone(handle func(*call, *catalog.Zone) (any, error)) handler {
	return func(c *call) (any, error) {
		zone := c.snapshot.ZoneByID(c.PathValue("zone"))
		if zone == nil || zone.Account != c.token.Account {
			return nil, problem(http.StatusForbidden, codeAuthentication, "Authentication error: the API token's account has no such zone")
		}
		return handle(c, zone)
	}
}

func zoneView(zone *catalog.Zone) object {
	status := "active"
	if zone.Created.IsZero() {
		status = "pending"
	}
	return object{"id": zone.ID, "name": zone.Name, "status": status, "account": object{"id": zone.Account}}
}

// listZones, asked for a name that nobody owns, answers with the zone that the
// account's first route there would claim: wrangler wants to see it beforehand.
func listZones(c *call) (any, error) {
	var views []object
	if given := c.URL.Query().Get("name"); given != "" {
		name, _ := route.ParseHost(given)
		if zone, err := c.snapshot.ProposeZone(c.token.Account, name); name != "" && err == nil &&
			(!zone.Created.IsZero() || c.snapshot.ZoneOf(name) == nil) {
			views = append(views, zoneView(&zone))
		}
		return page(c, views), nil
	}
	for _, zone := range c.snapshot.Zones.Prefix("") {
		if zone.Account == c.token.Account {
			views = append(views, zoneView(zone))
		}
	}
	return page(c, views), nil
}

func listZoneRoutes(c *call, zone *catalog.Zone) (any, error) {
	var views []object
	for _, w := range c.snapshot.Workers.Prefix(zone.Account + "/") {
		for _, view := range routeViews(c, w) {
			if view["zone_id"] == zone.ID {
				views = append(views, view)
			}
		}
	}
	return page(c, views), nil
}
