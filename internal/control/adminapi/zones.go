package adminapi

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeZones() {
	a.server.Route("GET "+prefix+"/zones", rest.Operator, func(c *rest.Call) (any, error) {
		return rows(&c.Snapshot.Zones), nil
	})
	a.server.Route("PUT "+prefix+"/zones/{name}", rest.Operator, a.putZone)
	a.server.Route("DELETE "+prefix+"/zones/{name}", rest.Operator, deleteZone)
}

func (a *api) putZone(c *rest.Call) (any, error) {
	var body apitypes.ZoneSettings
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	name, err := route.ParseHost(c.PathValue("name"))
	if err == nil {
		body.Features, err = peer.ParseFeatures(body.Features)
	}
	if err != nil {
		return nil, apierror.Invalid("%v", err)
	}
	if body.Origin != "" {
		if body.Origin, err = parseOrigin(body.Origin); err != nil {
			return nil, err
		}
	}
	switch body.DefaultLifetime {
	case "", catalog.LifetimeCloudflare, catalog.LifetimeHeuristic:
	case "none":
		body.DefaultLifetime = ""
	default:
		return nil, apierror.Invalid("default lifetime %.40q: give none, cloudflare or heuristic", body.DefaultLifetime)
	}
	if !slices.Contains([]string{"", "static", "all"}, body.Cache) {
		return nil, apierror.Invalid("cache %.40q: give static or all", body.Cache)
	}
	if zone := c.Snapshot.ZoneOf(name); zone != nil {
		body.Account = cmp.Or(body.Account, zone.Account)
	}
	owner, err := c.Snapshot.FindAccount(cmp.Or(body.Account, c.Snapshot.FirstAccount()))
	if err == nil {
		err = c.Snapshot.CheckNotReserved(owner.ID, name, a.Domain)
	}
	if err != nil {
		return nil, err
	}
	var zone catalog.Zone
	c.Actor.Account = owner.ID
	err = c.Update(func(tx *catalog.Tx) (err error) {
		zone, err = tx.SetZone(owner.ID, name, catalog.ZoneSettings{
			Origin:          body.Origin,
			Features:        body.Features,
			CacheAll:        body.Cache == "all",
			DefaultLifetime: body.DefaultLifetime,
		})
		return err
	})
	return zone, err
}

// parseOrigin returns an origin as a scheme and a host, which is all that it may have.
func parseOrigin(given string) (string, error) {
	u, err := url.Parse(given)
	if err == nil {
		isHTTP := u.Scheme == "http" || u.Scheme == "https"
		isBare := u.User == nil && strings.Trim(u.Path, "/") == "" && u.RawQuery == ""
		if isHTTP && isBare && u.Hostname() != "" {
			return u.Scheme + "://" + u.Host, nil
		}
	}
	return "", apierror.Invalid("origin %.300q: give a scheme, a host and perhaps a port, as in http://app.internal:8080",
		given)
}

func deleteZone(c *rest.Call) (any, error) {
	name, _ := route.ParseHost(c.PathValue("name"))
	return nil, c.Update(func(tx *catalog.Tx) error {
		if zone := tx.ZoneOf(name); zone != nil && zone.Name == name {
			c.Actor.Account = zone.Account
			return tx.DeleteZone(zone)
		}
		return apierror.NotFound("there is no zone %.253q. List them with: hearth zone list", c.PathValue("name"))
	})
}
