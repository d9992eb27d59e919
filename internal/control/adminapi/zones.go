package adminapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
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
	a.server.Route("PUT "+prefix+"/zones/{name}/account", rest.Operator, a.moveZone)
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
	if errors.Is(err, catalog.ErrTaken) {
		return nil, apierror.New(http.StatusConflict, apierror.CodeTaken,
			"%s overlaps a zone of another account. Find that with hearth zone list, and free it with hearth zone move or remove", name)
	}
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

// editZone changes the zone that the path names.
func editZone(c *rest.Call, edit func(*catalog.Tx, *catalog.Zone) error) error {
	name, _ := route.ParseHost(c.PathValue("name"))
	return c.Update(func(tx *catalog.Tx) error {
		if zone := tx.ZoneOf(name); zone != nil && zone.Name == name {
			// The account that loses the zone can read why in its audit log.
			c.Actor.Account = zone.Account
			return edit(tx, zone)
		}
		return apierror.NotFound("there is no zone %.253q. List them with: hearth zone list", c.PathValue("name"))
	})
}

func deleteZone(c *rest.Call) (any, error) {
	return nil, editZone(c, func(tx *catalog.Tx, zone *catalog.Zone) error {
		if c.URL.Query().Get("force") == "true" {
			_, err := tx.ReclaimZone(zone)
			return err
		}
		if err := tx.DeleteZone(zone); err != nil {
			return fmt.Errorf("%w, or remove the zone with all that uses it by --force", err)
		}
		return nil
	})
}

func (a *api) moveZone(c *rest.Call) (any, error) {
	var body apitypes.ZoneOwner
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	var moved *catalog.Zone
	err := editZone(c, func(tx *catalog.Tx, zone *catalog.Zone) error {
		owner, err := tx.FindAccount(body.Account)
		if err != nil {
			return err
		}
		if err := tx.CheckNotReserved(owner.ID, zone.Name, a.Domain); err != nil {
			return err
		}
		err = tx.MoveZone(zone, owner.ID)
		moved = tx.ZoneOf(zone.Name)
		return err
	})
	return moved, err
}
