package cfapi

import (
	"cmp"
	"errors"
	"time"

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
	a.route("PATCH "+zonePath, rest.WriteZones, withZone(editZoneRecord))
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
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Status  string    `json:"status"`
	Account idView    `json:"account"`
	Created time.Time `json:"created_on,omitzero"`
	// Type and Paused are always as a new zone has them at Cloudflare. Terraform compares them.
	Type              string   `json:"type"`
	Paused            bool     `json:"paused"`
	VanityNameServers []string `json:"vanity_name_servers"`
}

func viewZone(zone *catalog.Zone) zoneView {
	status := "active"
	if zone.Created.IsZero() {
		status = "pending"
	}
	return zoneView{
		ID: zone.ID, Name: zone.Name, Status: status, Account: idView{zone.Account}, Created: zone.Created,
		Type: "full", VanityNameServers: []string{},
	}
}

// actFor makes an operator's call that of the account with an ID, unless that is empty.
func (c *call) actFor(id string) error {
	switch account := c.Snapshot.Accounts.Get(id); {
	case id == "" || id == c.Token.Account:
	case c.Token.Operator && account != nil && !account.IsDeleted():
		c.Token = rest.ActingFor(c.Token, id)
		c.Actor.Account = id
		c.Actor.Caller = id
	default:
		return rest.Forbidden("the API token is for account %s", c.Token.Account)
	}
	return nil
}

// listZones, asked for a name that nobody owns, answers with the zone that the
// account's first route there would claim: wrangler wants to see it beforehand.
func listZones(c *call) (any, error) {
	query := c.URL.Query()
	name, _ := route.ParseHost(query.Get("name"))
	owner := query.Get("account.id")
	if zone := c.Snapshot.ZoneOf(name); owner == "" && c.Token.Operator && zone != nil {
		owner = zone.Account
	}
	if err := c.actFor(owner); err != nil {
		return nil, err
	}
	var views []zoneView
	if query.Get("name") != "" {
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
	var owner idView
	if err := cmp.Or(c.Decode(&fields), fields.take("name", &given), fields.take("account", &owner)); err != nil {
		return nil, err
	}
	// Hearth serves no DNS, which is what the type is about.
	fields.skip("type")
	name, err := route.ParseHost(given)
	if err != nil {
		return nil, apierror.Invalid("%v", err)
	}
	if err := cmp.Or(fields.refuseRest(""), c.actFor(owner.ID)); err != nil {
		return nil, err
	}
	if err := c.Snapshot.CheckNotReserved(c.Token.Account, name, a.Domain); err != nil {
		return nil, err
	}
	var zone catalog.Zone
	c.Actor.Detail = name
	err = c.Update(func(tx *catalog.Tx) (err error) {
		zone, err = tx.ClaimZone(c.Token.Account, name)
		if _, isUnproved := errors.AsType[*catalog.UnprovedError](err); isUnproved && c.Token.Operator {
			zone, err = tx.SetZone(c.Token.Account, name, catalog.ZoneSettings{})
		}
		return err
	})
	return viewZone(&zone), err
}

// editZoneRecord has nothing that it could change, and refuses what would be a change.
func editZoneRecord(c *call, zone *catalog.Zone) (any, error) {
	var fields fieldSet
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	fields.skip("type")
	return viewZone(zone), fields.refuseUnknown("")
}
