package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// coldStart has a request for a Worker that has never run, and a fresh workerd, take turns.
func coldStart(r *run) {
	code := hono(r)
	count := pick(r, 41, 3)
	config := plainConfig(r, code, "", "", "")
	// Under adaptive, a deploy would start it.
	c := newCluster(r, "--policy", "home").Grow(1)
	for i := range count {
		deploy(r, c.Nodes[0], fmt.Sprint("hono", i), code)
	}
	var fresh, cold []time.Duration
	for i := range count {
		// Let the node replace its spare, so that it does not slow either side.
		time.Sleep(150 * time.Millisecond)
		address := testbed.Address()
		began := time.Now()
		workerd := plainWorkerd(r, config, "tcp", address)
		connect(r, address).get("hono", "/")
		fresh = append(fresh, time.Since(began))
		workerd.Kill()

		time.Sleep(50 * time.Millisecond)
		began = time.Now()
		connect(r, c.Nodes[0].Listen).get(fmt.Sprint("hono", i, ".localhost"), "/")
		cold = append(cold, time.Since(began))
	}
	if n := c.Sum("requests_total.cold"); int(n) != count {
		r.Fatalf("%v of %d requests were cold", n, count)
	}
	heading("to the first response", "median", "against fresh")
	row("fresh `workerd serve`", median(fresh), "")
	row("Hearth, cold", median(cold), ratio(median(cold), median(fresh)))
}

// sandboxed has two nodes take turns at cold starts. A spare is confined before it
// is needed; with none, a start pays for that too.
func sandboxed(r *run) {
	code := hono(r)
	count := pick(r, 61, 2)
	heading("cold start, median", "`--sandbox off`", "`required`", "against off")
	for _, spares := range []string{"4", "0"} {
		c := newCluster(r, "--policy", "local", "--spares", spares).Grow(1, "--sandbox", "off").Grow(1, "--sandbox",
			"required")
		for i := range count {
			deploy(r, c.Nodes[0], fmt.Sprint("hono", i), code)
		}
		var took [2][]time.Duration
		for i := range 2 * count {
			time.Sleep(150 * time.Millisecond)
			side := (i + i/2) % 2
			took[side] = append(took[side], connect(r, c.Nodes[side].Listen).get(fmt.Sprint("hono", i/2, ".localhost"), "/"))
		}
		if n := c.Sum("requests_total.cold"); int(n) != 2*count {
			r.Fatalf("%v of %d requests were cold", n, 2*count)
		}
		row("`--spares "+spares+"`", median(took[0]), median(took[1]), ratio(median(took[1]), median(took[0])))
		for _, n := range c.Nodes {
			n.Kill()
		}
	}
}

func hop(r *run) {
	// Under this policy, every request to the other node makes the hop unless the home refuses it.
	c := newCluster(r, "--policy", "home").Grow(2)
	deploy(r, c.Nodes[0], "hono", hono(r))
	at := home(c, "hono")
	direct := connect(r, at.Listen)
	forwarded := connect(r, c.Others(at)[0].Listen)
	took := latencies(r,
		func() time.Duration { return direct.get("hono.localhost", "/") },
		func() time.Duration { return forwarded.get("hono.localhost", "/") })
	forwards := c.Sum("forwards_total")
	all := c.Sum("requests_total.")
	if forwards < all/2-1 {
		r.Fatalf("only %v of %v requests were forwarded", forwards, all)
	}
	heading("warm request", "median", "the hop adds")
	row("at the home", took[0], "")
	row("through another node", took[1], ratio(took[1]-took[0], took[0]))
}

// recovery times what the tests only check the outcome of.
func recovery(r *run) {
	c := newCluster(r).Grow(3)
	deploy(r, c.Nodes[0], "hono", hono(r))
	heading("event", "time")
	began := time.Now()
	testbed.Contains(r,
		c.Nodes[0].API.Deploy(context.Background(), "hono", testbed.Metadata(),
			testbed.Module("for (;;); export default {}")), "startup")
	row("an endless top-level loop is refused", time.Since(began))

	at := home(c, "hono")
	for _, n := range c.Nodes {
		n.Get("hono")
	}
	began = time.Now()
	at.Kill()
	for _, n := range c.Others(at) {
		testbed.Eventually(r, "a request succeeds", func() bool { return n.Get("hono").Status == http.StatusOK })
	}
	row("from `kill -9` of the home until both other nodes have answered", time.Since(began))
}
