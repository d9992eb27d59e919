package e2e

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestRingChangesSpareTheOrigin(t *testing.T) {
	const workers = 8
	urls := pick(2000, 10_000)
	origin := startSite(t)
	c := testbed.NewCluster(t).Grow(5)
	nodes := slices.Clone(c.Nodes)
	cli := testbed.CLI(t, c.Nodes[0].API)
	addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL, Cache: "all"})
	deployAndWarm(c, workers)
	// visit asks for every URL at so many nodes, and returns the owners.
	visit := func(entries int) []string {
		owners := make([]string, urls)
		var group errgroup.Group
		group.SetLimit(16)
		for i := range urls * entries {
			group.Go(func() error {
				reply := nodes[i%len(nodes)].Get(fmt.Sprint("example.com/", i/entries))
				if i%entries == 0 {
					owners[i/entries] = reply.ServedBy()
				}
				if reply.Status != 200 || reply.Err != nil {
					return fmt.Errorf("URL %d: %v", i/entries, reply)
				}
				return nil
			})
		}
		must(t, group.Wait())
		return owners
	}
	old := visit(5)
	equal(t, "requests to the origin", int(origin.total.Load()), urls)

	load := startTraffic(t, 4, func(turn int) testbed.Reply {
		if turn%4 == 0 {
			return post(nodes[turn%5], fmt.Sprint("w", turn/4%workers))
		}
		return nodes[turn%5].Get(fmt.Sprint("example.com/", turn*7%urls))
	})
	cli.Run("ring", "migrate", "--scheme", "ketama-compact", "--percent", "30")
	some := visit(1)
	contains(t, cli.Fail("ring", "finish"), "both rings have keys")
	cli.Run("ring", "migrate", "--percent", "100")
	all := visit(1)
	moved := 0
	for i := range old {
		if some[i] != old[i] {
			moved++
			equal(t, "a key that had moved at 30%", all[i], some[i])
		}
	}
	if off := moved - urls*24/100; max(off, -off) > pick(90, 200) { // Four in five of the keys that change ring change node.
		t.Fatalf("%d keys moved at 30%%", moved)
	}
	trace := decode[homes.Explanation](t, cli.Run("ring", "trace", "example.com/7", "--json"))
	equal(t, "the trace", fmt.Sprint(trace.Rings[0].Ranking[0], trace.Rings[1].Ranking[0], trace.Rings[1].Chosen), fmt.Sprint(old[7], all[7], true))

	cli.Run("ring", "rollback")
	equal(t, "owners after a rollback", slices.Equal(visit(1), old), true)
	cli.Run("ring", "migrate", "--percent", "100")
	contains(t, cli.Run("ring", "finish"), "Ring 2 uses ketama-compact")
	equal(t, "owners after finishing", slices.Equal(visit(1), all), true)
	c.Grow(1)
	equal(t, "a node that joined owns some", slices.Contains(visit(1), "n6"), true)
	load.expectNoFailure(t)

	added := int(origin.total.Load()) - urls
	t.Logf("the origin got %d more requests; %v were pulled from earlier owners", added, c.Sum("cache_pulls_total"))
	if added >= urls/100 {
		t.Error("that is 1% or more")
	}
	equal(t, "cold starts", c.Sum("starts_total.request"), 0)
	equal(t, "both rings were counted", c.Sum("ring_requests_total.cache.1") > float64(urls) && c.Sum("ring_requests_total.workers.2") > 0, true)
	contains(t, cli.Run("ring", "status"), "workers", "earlier owner")
}

func TestAMigrationCanKeepToDataCenters(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1, "--datacenter", "east").Grow(1, "--datacenter", "west")
	c.Deploy("app", says("hi"))
	cli := testbed.CLI(t, c.Nodes[0].API)
	contains(t, cli.Fail("ring", "migrate", "--scheme", "ketama", "--datacenters", "north"), "north")
	cli.Run("ring", "migrate", "--scheme", "ketama", "--percent", "100", "--datacenters", "west")
	for i, n := range c.Nodes {
		n.Expect("app", "hi")
		equal(t, n.Name+" on the new ring", c.Describe()[i].Counters["ring_requests_total.workers.2"], float64(i))
	}
	contains(t, cli.Fail("ring", "finish"), "--datacenters all")
}
