package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
)

type zoneCommand struct {
	List   zoneList   `cmd:"" help:"List zones."`
	Add    zoneAdd    `cmd:"" help:"Give a domain to an account, or replace its settings."`
	HTTPS  zoneHTTPS  `cmd:"" name:"https" help:"Redirect a zone's visitors from HTTP to HTTPS, or stop that."`
	Move   zoneMove   `cmd:"" help:"Take a domain from its account, and give it to another."`
	Remove zoneRemove `cmd:"" help:"Free a domain."`
}

const zonesPath = "/hearth/v1/zones"

func zonePath(name string) string { return zonesPath + "/" + url.PathEscape(name) }

type zoneList struct{ listing }

func (c *zoneList) Run(ctx context.Context, remote client.Client) error {
	return printRemote(ctx, remote, zonesPath, c.listing,
		"NAME\tID\tACCOUNT\tORIGIN\tFEATURES\tDEFAULT LIFETIME\tCACHE", func(z catalog.Zone) []any {
			cached := "static"
			if z.CacheAll {
				cached = "all"
			}
			return []any{z.Name, z.ID, z.Account, z.Origin, strings.Join(z.Features, ","), z.DefaultLifetime, cached}
		})
}

type zoneAdd struct {
	Name     string   `arg:"" help:"The domain. It includes every name below it."`
	Origin   string   `placeholder:"URL" help:"The server that gets, through the cache, what no Worker's route takes."`
	Account  string   `help:"The owner's name or ID (the first account)."`
	Features []string `env:"-" placeholder:"NAME" help:"Cache it only on nodes that have all of these."`

	Cache           string `env:"-" placeholder:"PATHS" help:"Which paths may be cached: static, by their extension (the default), or all."`
	DefaultLifetime string `env:"-" placeholder:"HOW" help:"For a response with no lifetime: none, cloudflare or heuristic."`
}

func (c *zoneAdd) Run(ctx context.Context, remote client.Client) error {
	var zone catalog.Zone
	err := remote.Call(ctx, http.MethodPut, zonePath(c.Name), apitypes.ZoneSettings{
		Account:         c.Account,
		Origin:          c.Origin,
		Features:        c.Features,
		Cache:           c.Cache,
		DefaultLifetime: c.DefaultLifetime,
	}, &zone)
	if err == nil {
		fmt.Printf("Zone %s has the ID %s\n", zone.Name, zone.ID)
	}
	return err
}

type zoneHTTPS struct {
	Name  string `arg:"" help:"The domain."`
	Value string `arg:"" enum:"on,off" help:"on or off."`
}

func (c *zoneHTTPS) Run(ctx context.Context, remote client.Client) error {
	var zones []struct{ ID, Status string }
	if err := remote.Call(ctx, http.MethodGet, "/zones?name="+url.QueryEscape(c.Name), nil, &zones); err != nil {
		return err
	}
	if len(zones) == 0 || zones[0].Status != "active" {
		return fmt.Errorf("there is no zone %q that the token reaches", c.Name)
	}
	return remote.Call(ctx, http.MethodPatch, "/zones/"+zones[0].ID+"/settings/always_use_https", map[string]string{"value": c.Value}, nil)
}

type zoneMove struct {
	Name    string `arg:"" help:"The domain."`
	Account string `arg:"" help:"The new owner's name or ID."`
}

func (zoneMove) Help() string {
	return "Zones below the domain move too. They keep their settings, and lose their routes, custom domains, waiting rooms and cache."
}

func (c *zoneMove) Run(ctx context.Context, remote client.Client) error {
	var zone catalog.Zone
	err := remote.Call(ctx, http.MethodPut, zonePath(c.Name)+"/account", apitypes.ZoneOwner{Account: c.Account}, &zone)
	if err == nil {
		fmt.Printf("Zone %s has the ID %s\n", zone.Name, zone.ID)
	}
	return err
}

type zoneRemove struct {
	Name  string `arg:"" help:"The domain."`
	Force bool   `env:"-" help:"Also remove the zones below it, and their routes, custom domains and waiting rooms."`
}

func (c *zoneRemove) Run(ctx context.Context, remote client.Client) error {
	return remote.Call(ctx, http.MethodDelete, fmt.Sprint(zonePath(c.Name), "?force=", c.Force), nil, nil)
}
