package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/sim"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

func simulate(r *run, flags string) (results []sim.Result, took time.Duration, peak bytesize.Size) {
	began := time.Now()
	cmd := testbed.CLI(r,
		client.Client{}).Cmd(strings.Fields("simulate --json " + flags + pick(r, "",
		" --seeds 1 --nodes 20 --rate 20000 --warmup 1m --duration 1m"))...)
	var out bytes.Buffer
	cmd.Stdout = &out
	testbed.Must(r, cmd.Start())
	// A child's Maxrss begins at its parent's, so it is watched instead.
	for held := peakOf(cmd.Process.Pid); held > 0; held = peakOf(cmd.Process.Pid) {
		peak = bytesize.Size(held)
		time.Sleep(20 * time.Millisecond)
	}
	testbed.Must(r, cmd.Wait())
	var report struct{ Results []sim.Result }
	testbed.Must(r, json.Unmarshal(out.Bytes(), &report))
	return report.Results, time.Since(began), peak
}

func percent(share float64, digits int) string { return fmt.Sprintf("%.*f%%", digits, 100*share) }

func simulated(r *run) {
	heading("`hearth simulate`", "warm: `local`", "`home`", "`adaptive`", "`home`: evictions against `local`",
		"`home`: forwarded", "`adaptive`: forwarded", "`adaptive`: wait against `home`", "took", "memory")
	for _, flags := range []string{"", "--zipf 1.1", "--zipf 1.5", "--heavy 0 --rate 1400"} {
		results, took, peak := simulate(r, flags)
		local := results[0]
		home := results[1]
		adaptive := results[2]
		row(map[bool]string{true: "defaults", false: "`" + flags + "`"}[flags == ""], percent(local.WarmRate(), 3),
			percent(home.WarmRate(), 3), percent(adaptive.WarmRate(), 3),
			ratio(home.Evictions, local.Evictions), percent(home.Forwards/home.Requests, 1),
			percent(adaptive.Forwards/adaptive.Requests, 1), ratio(adaptive.Wait, home.Wait), took, peak)
	}
	heading("mean of 5 seeds", "scenario", "total wait: `home`", "`adaptive`", "ratio",
		"ratio of the wait added to steady")
	for _, memory := range []string{"768MiB", "8GiB"} {
		var steady []sim.Result
		for _, scenario := range []string{"steady", "deploys,restart"} {
			results, _, _ := simulate(r, "--policy home,adaptive --seeds 5 --memory "+memory+" --scenario "+scenario)
			added := ""
			if steady == nil {
				steady = results
			} else {
				added = ratio(results[1].Wait-steady[1].Wait, results[0].Wait-steady[0].Wait)
			}
			row("`--memory "+memory+"`", scenario, fmt.Sprintf("%.0f s", results[0].Wait),
				fmt.Sprintf("%.0f s", results[1].Wait), ratio(results[1].Wait, results[0].Wait), added)
		}
	}
}

// policies gives each policy the same requests, on five nodes that start empty.
func policies(r *run) {
	c := newCluster(r, "--memory", pick(r, "640MiB", "48MiB"), "--spares", "2", "--drain-delay", "0s").Grow(pick(r, 5, 2))
	flags := strings.Fields("bench --keep --json " + pick(r,
		"--workers 1000 --rate 50 --zipf 1.3 --warmup 60s --duration 60s",
		"--workers 20 --rate 20 --warmup 1s --duration 1s"))
	heading(slices.Concat([]any{"policy"}, anys(traffic.Columns),
		[]any{"cold starts against `local`", "simulated cold starts", "error"})...)
	var local float64
	for _, name := range policy.All {
		for _, n := range c.Nodes {
			n.Signal(syscall.SIGTERM)
		}
		for _, n := range c.Nodes {
			n.Wait()
		}
		for _, n := range c.Nodes {
			n.Flags = []string{"--policy", string(name)}
			n.Start()
		}
		var got struct{ Measured, Simulated traffic.Figures }
		testbed.Must(r, json.Unmarshal([]byte(testbed.CLI(r, c.Nodes[0].API).Run(flags...)), &got))
		cold := got.Measured.ColdStarts
		if name == policy.Local {
			local = cold
		}
		row(slices.Concat([]any{"`" + name + "`"}, anys(got.Measured.Cells()),
			[]any{ratio(cold, local), got.Simulated.ColdStarts,
				fmt.Sprintf("%+.1f%%", 100*(got.Simulated.ColdStarts/cold-1))})...)
	}
}

func anys(texts []string) (all []any) {
	for _, text := range texts {
		all = append(all, text)
	}
	return all
}
