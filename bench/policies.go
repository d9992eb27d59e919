package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/sim"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
)

func simulate(r *run, flags string) []sim.Result {
	smaller := pick(r, "", " --nodes 20 --rate 20000 --warmup 1m --duration 1m")
	cmd := testbed.CLI(r, client.Client{}).Cmd(strings.Fields("simulate --json " + flags + smaller)...)
	var out bytes.Buffer
	cmd.Stdout = &out
	testbed.Must(r, cmd.Run())
	var report struct{ Results []sim.Result }
	testbed.Must(r, json.Unmarshal(out.Bytes(), &report))
	return report.Results
}

func percent(share float64, digits int) string { return fmt.Sprintf("%.*f%%", digits, 100*share) }

func simulated(r *run) {
	heading("`hearth simulate`", "warm: `local`", "`home`", "`adaptive`", "`home`: evictions against `local`",
		"`home`: forwarded", "`adaptive`: forwarded", "cold starts", "wait against `home`", "latency added against `home`")
	const tailAlone = "--heavy 0 --rate 1400"
	for _, flags := range []string{"", "--zipf 1.1", "--data-share 0.5", tailAlone, tailAlone + " --scenario deploys,restart"} {
		results := simulate(r, flags)
		local := results[0]
		home := results[1]
		adaptive := results[2]
		row(map[bool]string{true: "defaults", false: "`" + flags + "`"}[flags == ""], percent(local.WarmRate(), 3),
			percent(home.WarmRate(), 3), percent(adaptive.WarmRate(), 3),
			ratio(home.Evictions, local.Evictions), percent(home.Forwards/home.Requests, 1),
			percent(adaptive.Forwards/adaptive.Requests, 1), percent(adaptive.ColdStarts/adaptive.Requests, 4),
			ratio(adaptive.Wait, home.Wait), ratio(adaptive.Added(), home.Added()))
	}
}

// policies gives each policy the same requests, on five nodes that have room for a third of the Workers to run.
func policies(r *run) {
	c := newCluster(r, "--memory", pick(r, "640MiB", "48MiB"), "--spares", "2", "--drain-delay", "0s").Grow(pick(r, 5, 2))
	flags := strings.Fields("bench --keep --json " + pick(r,
		"--workers 1000 --rate 50 --zipf 1.3 --warmup 60s --duration 60s",
		"--workers 20 --rate 20 --warmup 1s --duration 1s"))
	heading(slices.Concat([]any{"policy"}, anys(traffic.Columns),
		[]any{"simulated starts and thaws", "error", "simulated wait", "error"})...)
	// "adaptive" goes first. Later it would read the Workers' recent use, and so know the requests that are to come.
	for _, name := range slices.Backward(policy.All) {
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
		misses := func(f traffic.Figures) float64 { return f.ColdStarts + f.Thaws }
		off := func(simulated, measured float64) string { return fmt.Sprintf("%+.1f%%", 100*(simulated/measured-1)) }
		row(slices.Concat([]any{"`" + name + "`"}, anys(got.Measured.Cells()),
			[]any{misses(got.Simulated), off(misses(got.Simulated), misses(got.Measured)),
				fmt.Sprintf("%.1f s", got.Simulated.Wait), off(got.Simulated.Wait, got.Measured.Wait)})...)
	}
}

func anys(texts []string) (all []any) {
	for _, text := range texts {
		all = append(all, text)
	}
	return all
}
