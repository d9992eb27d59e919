package main

import (
	"flag"
	"fmt"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var released = flag.String("release", "4621c3d", "the released commit, which some benchmarks compare with")

// The two sides of the comparison, as indexes.
const (
	earlier = iota
	current
)

// programs builds both sides.
func programs(r *run) [2]string {
	return [2]string{earlier: testbed.BuildCommit(r, *released), current: testbed.Hearth(r)}
}

func sideNames() [2]string { return [2]string{earlier: "`" + *released + "`", current: "this tree"} }

// againstRelease has an earlier commit and this tree take turns at a warm request, a hop and a cold start.
func againstRelease(r *run) {
	programs := programs(r)
	code := hono(r)
	var rates [2][]float64
	var warm, forwarded, cold [2][]time.Duration
	// Two processes of one program differ by a few percent, so each side gets several.
	for range pick(r, 5, 1) {
		var clusters [2]*testbed.Cluster
		var targets []target
		var requests []func() time.Duration
		for side, program := range programs {
			c := clusterOf(r, program, 2, "--cores", "1", "--policy", "home")
			deploy(r, c.Nodes[0], "hono", code)
			at := home(c, "hono")
			for _, n := range []*testbed.Node{at, c.Others(at)[0]} {
				visitor := connect(r, n.Listen)
				requests = append(requests, func() time.Duration { return visitor.get("hono.localhost", "/") })
			}
			targets = append(targets, target{program, "http://" + at.Listen, "hono.localhost"})
			clusters[side] = c
		}
		took := latencies(r, requests...)
		for side, rate := range race(r, targets...) {
			rates[side] = append(rates[side], rate)
			warm[side] = append(warm[side], took[2*side])
			forwarded[side] = append(forwarded[side], took[2*side+1])
			killAll(clusters[side])
		}
		for side, samples := range coldStarts(r, programs, code) {
			cold[side] = append(cold[side], samples...)
		}
	}

	heading("median", sideNames()[earlier], sideNames()[current], "ratio")
	row("warm, requests/s", int(median(rates[earlier])), int(median(rates[current])),
		ratio(median(rates[current]), median(rates[earlier])))
	compare := func(what string, took [2][]time.Duration) {
		row(what, median(took[earlier]), median(took[current]), ratio(median(took[current]), median(took[earlier])))
	}
	compare("warm, one request", warm)
	compare("through another node", forwarded)
	compare("cold", cold)
}

// coldStarts has a node of each program take turns at Workers that have never run.
func coldStarts(r *run, programs [2]string, code string) (took [2][]time.Duration) {
	count := pick(r, 30, 2)
	var clusters [2]*testbed.Cluster
	for side, program := range programs {
		clusters[side] = clusterOf(r, program, 1, "--policy", "home")
		for i := range count {
			deploy(r, clusters[side].Nodes[0], fmt.Sprint("hono", i), code)
		}
	}
	for i := range 2 * count {
		// Let the node replace its spare, so that it does not slow the other side.
		time.Sleep(150 * time.Millisecond)
		side := (i + i/2) % 2
		visitor := connect(r, clusters[side].Nodes[0].Listen)
		took[side] = append(took[side], visitor.get(fmt.Sprint("hono", i/2, ".localhost"), "/"))
	}
	for _, c := range clusters {
		if n := c.Sum("requests_total.cold"); int(n) != count {
			r.Fatalf("%v of %d requests were cold", n, count)
		}
		killAll(c)
	}
	return took
}

func clusterOf(r *run, program string, nodes int, flags ...string) *testbed.Cluster {
	c := newCluster(r, flags...)
	for range nodes {
		n := c.Add()
		n.Program = program
		n.Start()
	}
	return c
}

func killAll(c *testbed.Cluster) {
	for _, n := range c.Nodes {
		n.Kill()
	}
}
