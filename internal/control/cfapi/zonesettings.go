package cfapi

import (
	"cmp"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// This file has what a zone's own account sets: its fallback origin, and its redirect to HTTPS.

const alwaysHTTPS = "always_use_https"

func (a *api) routeZoneSettings() {
	const fallback, redirect = allHostnames + "/fallback_origin", zonePath + "/settings/" + alwaysHTTPS
	a.route("GET "+fallback, rest.ReadZones, withZone(func(_ *call, zone *catalog.Zone) (any, error) {
		if zone.Fallback.Name == "" {
			return nil, apierror.New(http.StatusNotFound, codeNoFallbackOrigin, "the zone %s has no fallback origin", zone.Name)
		}
		return viewFallback(zone.Fallback, "active"), nil
	}))
	a.route("PUT "+fallback, rest.WriteZones, withZone(setFallback))
	a.route("DELETE "+fallback, rest.WriteZones, withZone(func(c *call, zone *catalog.Zone) (any, error) {
		_, err := c.editZone(zone, func(to *catalog.Zone) { to.Fallback = catalog.FallbackOrigin{} })
		return viewFallback(zone.Fallback, "pending_deletion"), err
	}))
	a.route("GET "+redirect, rest.ReadZones, withZone(func(_ *call, zone *catalog.Zone) (any, error) { return viewRedirect(zone), nil }))
	a.route("PATCH "+redirect, rest.WriteZones, withZone(a.setRedirect))
}

func (c *call) editZone(zone *catalog.Zone, edit func(*catalog.Zone)) (changed catalog.Zone, err error) {
	err = c.Update(func(tx *catalog.Tx) (err error) {
		changed, err = tx.EditZone(zone.ID, edit)
		return err
	})
	return changed, err
}

type fallbackView struct {
	Origin   string    `json:"origin"`
	Status   string    `json:"status"`
	Errors   []string  `json:"errors"`
	Created  time.Time `json:"created_at"`
	Modified time.Time `json:"updated_at"`
}

func viewFallback(fallback catalog.FallbackOrigin, status string) fallbackView {
	return fallbackView{Origin: fallback.Name, Status: status, Errors: []string{}, Created: fallback.Created, Modified: fallback.Modified}
}

// parseOriginName reads the name that is to answer for custom hostnames.
func parseOriginName(c *call, zone *catalog.Zone, given string) (string, error) {
	name, err := route.ParseHost(given)
	if err != nil {
		return "", apierror.Invalid("%v", err)
	}
	if holder := c.Snapshot.ZoneOf(name); holder == nil || holder.ID != zone.ID {
		return "", apierror.Invalid("the origin %s is not in the zone. Give a name in %s", name, zone.Name)
	}
	return name, nil
}

func setFallback(c *call, zone *catalog.Zone) (any, error) {
	var body struct{ Origin string }
	if err := c.decodeOnly(&body, "origin"); err != nil {
		return nil, err
	}
	name, err := parseOriginName(c, zone, body.Origin)
	if err != nil {
		return nil, err
	}
	now := time.Now().UTC()
	c.Actor.Detail = name
	changed, err := c.editZone(zone, func(to *catalog.Zone) {
		to.Fallback = catalog.FallbackOrigin{Name: name, Created: cmp.Or(to.Fallback.Created, now), Modified: now}
	})
	return viewFallback(changed.Fallback, "active"), err
}

type zoneSettingView struct {
	ID       string `json:"id"`
	Value    string `json:"value"`
	Editable bool   `json:"editable"`
}

func viewRedirect(zone *catalog.Zone) zoneSettingView {
	view := zoneSettingView{ID: alwaysHTTPS, Value: "off", Editable: true}
	if zone.AlwaysHTTPS {
		view.Value = "on"
	}
	return view
}

func (a *api) setRedirect(c *call, zone *catalog.Zone) (any, error) {
	var body struct{ Value string }
	if err := c.decodeOnly(&body, "value", "id"); err != nil {
		return nil, err
	}
	switch {
	case body.Value != "on" && body.Value != "off":
		return nil, apierror.Invalid("value %.40q: give on or off", body.Value)
	case body.Value == "on" && !a.HasHTTPS:
		return nil, apierror.Invalid("visitors cannot come by HTTPS, so none would be served. The node needs --tls-listen, or --trusted-proxies")
	}
	c.Actor.Detail = body.Value
	changed, err := c.editZone(zone, func(to *catalog.Zone) { to.AlwaysHTTPS = body.Value == "on" })
	return viewRedirect(&changed), err
}
