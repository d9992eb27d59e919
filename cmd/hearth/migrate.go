package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/ring"
)

const ringPath = "/hearth/v1/ring"

func callRings(ctx context.Context, remote client.Client, method, path string, body any) error {
	var r catalog.Rings
	if err := remote.Call(ctx, method, ringPath+path, body, &r); err != nil {
		return err
	}
	fmt.Printf("Ring %d uses %s.\n", r.Current.Version, r.Current.Scheme)
	if r.Next != nil {
		where := "every data center"
		if len(r.Datacenters) > 0 {
			where = printable(strings.Join(r.Datacenters, ", "))
		}
		fmt.Printf("Ring %d uses %s, and has %g%% of the keys in %s.\n", r.Next.Version, r.Next.Scheme, r.Percent, where)
	}
	return nil
}

type ringStatus struct{ listing }

func (c *ringStatus) Run(ctx context.Context, remote client.Client) error {
	nodes, err := remote.Nodes(ctx)
	if err != nil {
		return err
	}
	requests := map[string]float64{}
	pulls := 0.0
	for _, n := range nodes {
		pulls += n.Counters["cache_pulls_total"]
		for name, count := range n.Counters {
			if which, ok := strings.CutPrefix(name, "ring_requests_total."); ok {
				requests[which] += count
			}
		}
	}
	if c.JSON {
		var rings catalog.Rings
		if err := remote.Call(ctx, http.MethodGet, ringPath, nil, &rings); err != nil {
			return err
		}
		return printJSON(map[string]any{"rings": rings, "requests": requests, "pulls": pulls})
	}
	if err := callRings(ctx, remote, http.MethodGet, "", nil); err != nil {
		return err
	}
	fmt.Printf("%.0f cached responses were taken from an earlier owner.\n\n", pulls)
	return printList(c.listing, slices.Sorted(maps.Keys(requests)), "USE\tRING\tREQUESTS", func(which string) []any {
		use, version, _ := strings.Cut(which, ".")
		return []any{use, version, int64(requests[which])}
	})
}

type ringMigrate struct {
	Scheme      ring.Scheme `help:"The scheme to move to. Giving it starts the migration, at 0%."`
	Percent     *float64    `placeholder:"N" help:"The share of keys on the new ring."`
	Datacenters []string    `placeholder:"NAME" help:"The data centers that take part, or all."`
}

func (c *ringMigrate) Run(ctx context.Context, remote client.Client) error {
	m := catalog.Migration{Scheme: c.Scheme, Percent: c.Percent}
	if slices.Equal(c.Datacenters, []string{"all"}) {
		m.Datacenters = &[]string{}
	} else if len(c.Datacenters) > 0 {
		m.Datacenters = &c.Datacenters
	}
	return callRings(ctx, remote, http.MethodPatch, "", m)
}

type ringRollback struct{}

func (ringRollback) Run(ctx context.Context, remote client.Client) error {
	return (&ringMigrate{Percent: new(0.0)}).Run(ctx, remote)
}

type ringFinish struct{}

func (ringFinish) Run(ctx context.Context, remote client.Client) error {
	return callRings(ctx, remote, http.MethodPost, "/finish", nil)
}

type ringTrace struct {
	URL string `arg:"" help:"As a visitor would ask for it."`
	listing
}

func (c *ringTrace) Run(ctx context.Context, remote client.Client) error {
	var t homes.Explanation
	if err := remote.Call(ctx, http.MethodGet, ringPath+"/trace?url="+url.QueryEscape(c.URL), nil, &t); err != nil {
		return err
	}
	if c.JSON {
		return printJSON(t)
	}
	fmt.Printf("The key is %s, in data center %s.\n", printable(t.Key), t.Datacenter)
	if len(t.Features) > 0 {
		fmt.Printf("Its zone needs nodes with %s.\n", strings.Join(t.Features, ", "))
	}
	if len(t.Rings) > 1 {
		fmt.Printf("It moves to the new ring above %g%%, and the migration is at %g%% here.\n", t.RolloutPoint, t.Percent)
	}
	return printList(c.listing, t.Rings, "RING\tSCHEME\tUSED\tRANKING\tNOT ANSWERING", func(r homes.RingAnswer) []any {
		return []any{r.Version, r.Scheme, r.Chosen, strings.Join(r.Ranking, " "), strings.Join(r.Avoided, " ")}
	})
}
