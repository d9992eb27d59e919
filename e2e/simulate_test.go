package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/sim"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
)

func TestBenchThenReplayItsLog(t *testing.T) {
	log := filepath.Join(t.TempDir(), "access.log")
	c := testbed.NewCluster(t, "--access-log", log, "--policy", "home").Grow(2)
	cli := testbed.CLI(t, c.Nodes[0].API)
	got := decode[struct{ Measured, Simulated traffic.Figures }](t,
		cli.Run("bench", "--workers", "12", "--rate", "30", "--zipf", "0.5", "--warmup", "0s", "--duration", "2s", "--json"))
	// With room for all, each Worker that was asked for starts once, whatever the timing.
	if got.Measured.ColdStarts < 8 || got.Measured.ColdStarts != got.Simulated.ColdStarts || got.Measured.Requests != got.Simulated.Requests || got.Measured.Failed > 0 {
		t.Fatalf("%+v", got)
	}
	equal(t, "a Worker after the run", c.Nodes[0].Get("bench-1-0").Status, 404)
	for _, n := range c.Nodes {
		n.Stop()
	}

	page := filepath.Join(t.TempDir(), "report.html")
	results := decode[struct{ Results []sim.Result }](t, cli.Run("simulate", "--replay", log, "--json", "--html", page)).Results
	local := results[0]
	home := results[1]
	if home.Requests != got.Measured.Requests || home.ColdStarts != got.Measured.ColdStarts || local.ColdStarts <= home.ColdStarts {
		t.Fatalf("replayed %+v, measured %+v", home.Figures, got.Measured)
	}
	html, err := os.ReadFile(page)
	must(t, err)
	equal(t, "plots", strings.Count(string(html), `role="img"`), 5)
	contains(t, cli.Run("simulate", "--replay", log, "--nodes", "1", "--memory", "16MiB", "--policy", "local"), "1 nodes", "evictions")
}

func TestSimulateNamesBadInput(t *testing.T) {
	cli := testbed.CLI(t, client.Client{})
	contains(t, cli.Fail("simulate", "--memory", "3"), "Give a unit")
	contains(t, cli.Fail("simulate", "--scenario", "storm"), "steady")
	contains(t, cli.With("\n127.0.0.1 - - GET /\n").Fail("simulate", "--replay", "-"), "line 2")
	contains(t, cli.Fail("bench"), "hearth env")
}
