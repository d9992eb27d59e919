package cfapi

import (
	"cmp"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

const zonePath = apitypes.Prefix + "/zones/{zone}"

func (a *api) routeZones() {
	// Wrangler looks a zone up before it adds a route, so that needs no scope.
	a.route("GET "+apitypes.Prefix+"/zones", rest.AnyToken, listZones)
	a.route("GET "+zonePath, rest.AnyToken, withZone(func(_ *call, zone *catalog.Zone) (any, error) {
		return viewZone(zone), nil
	}))
	a.route("DELETE "+zonePath, rest.WriteZones, withZone(func(c *call, zone *catalog.Zone) (any, error) {
		return idView{zone.ID}, c.Update(func(tx *catalog.Tx) error { return tx.DeleteZone(zone) })
	}))
	a.route("POST "+apitypes.Prefix+"/zones", rest.WriteZones, a.createZone)
}

func withZone(handle func(*call, *catalog.Zone) (any, error)) handler {
	return func(c *call) (any, error) {
		zone := c.Snapshot.ZoneByID(c.PathValue("zone"))
		if zone == nil || zone.Account != c.Token.Account {
			return nil, rest.Forbidden("the API token's account has no such zone")
		}
		return handle(c, zone)
	}
}

type zoneView struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Status  string `json:"status"`
	Account idView `json:"account"`
}

func viewZone(zone *catalog.Zone) zoneView {
	status := "active"
	if zone.Created.IsZero() {
		status = "pending"
	}
	return zoneView{ID: zone.ID, Name: zone.Name, Status: status, Account: idView{zone.Account}}
}

// listZones, asked for a name that nobody owns, answers with the zone that the
// account's first route there would claim: wrangler wants to see it beforehand.
func listZones(c *call) (any, error) {
	var views []zoneView
	if given := c.URL.Query().Get("name"); given != "" {
		name, _ := route.ParseHost(given)
		if zone, err := c.Snapshot.ProposeZone(c.Token.Account, name); name != "" && err == nil &&
			(!zone.Created.IsZero() || c.Snapshot.ZoneOf(name) == nil) {
			views = append(views, viewZone(&zone))
		}
		return page(c, views), nil
	}
	for _, zone := range c.Snapshot.Zones.Prefix("") {
		if zone.Account == c.Token.Account {
			views = append(views, viewZone(zone))
		}
	}
	return page(c, views), nil
}

func (a *api) createZone(c *call) (any, error) {
	var fields fieldSet
	var given string
	if err := cmp.Or(c.Decode(&fields), fields.take("name", &given)); err != nil {
		return nil, err
	}
	// The token says which account, and Hearth serves no DNS, which is what the type is about.
	fields.skip("account", "type")
	name, err := route.ParseHost(given)
	if err != nil {
		return nil, apierror.Invalid("%v", err)
	}
	if err := cmp.Or(fields.refuseRest(""), c.Snapshot.CheckNotReserved(c.Token.Account, name, a.Domain)); err != nil {
		return nil, err
	}
	var zone catalog.Zone
	err = c.Update(func(tx *catalog.Tx) (err error) {
		zone, err = tx.ClaimZone(c.Token.Account, name)
		return err
	})
	return viewZone(&zone), err
}
