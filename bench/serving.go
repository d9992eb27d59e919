package main

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/edge/encoding"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// throughput has one warm process behind each front, on a Unix socket.
func throughput(r *run) { againstNginx(r, hono(r), "") }

// productPage is a Worker whose page is 30 kB of HTML. It has no ETag, so it is compressed each time.
const productPage = `let page = "<table>";
for (let id = 1; page.length < 30000; id++) {
	const sku = (id * 2654435761 % 4294967296).toString(36);
	page += '<tr class="product"><td><a href="/products/' + sku + '">Product ' + id + "</a></td><td>" + (id * 37 % 1000) + ".99</td></tr>\n";
}
export default { fetch: () => new Response(page, { headers: { "Content-Type": "text/html" } }) }`

func compression(r *run) {
	gzip := fmt.Sprintf("gzip on; gzip_vary on; gzip_comp_level %d;", encoding.GzipLevel)
	againstNginx(r, productPage, gzip, "Accept-Encoding", "gzip")
}

// againstNginx puts nginx, with more settings, and a node each in front of one workerd. Requests have the pairs of headers.
func againstNginx(r *run, code, settings string, headers ...string) {
	socket := filepath.Join(r.TempDir(), "workerd")
	plainWorkerd(r, plainConfig(r, code, "", "", ""), "unix", socket)
	nginx := testbed.StartNginx(r, settings+
		`upstream workerd { server unix:`+socket+`; keepalive 64; keepalive_requests 100000000; }
		server { listen LISTEN; location / { proxy_pass http://workerd; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $host; } }`)
	n := newCluster(r, "--cores", "1").Grow(1).Nodes[0]
	deploy(r, n, "app", code)
	var options []string
	for pair := range slices.Chunk(headers, 2) {
		options = append(options, "-H", pair[0]+": "+pair[1])
	}
	rates := raceAfter(r, 32, func() []string { return options },
		target{"nginx", "http://" + nginx, "app.localhost"}, target{"Hearth", "http://" + n.Listen, "app.localhost"})
	size := func(front *testbed.Node) int { return len(front.Get("app", headers...).Body) }
	heading("in front of workerd", "bytes of a body", "requests/s", "against nginx")
	row("nginx", size(&testbed.Node{Listen: nginx}), int(rates[0]), "")
	row("Hearth", size(n), int(rates[1]), ratio(rates[1], rates[0]))
}

// coldStart has a request for a Worker that has never run, and a fresh workerd, take turns.
func coldStart(r *run) {
	code := hono(r)
	count := pick(r, 41, 3)
	config := plainConfig(r, code, "", "", "")
	c := newCluster(r).Grow(1)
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
	c := newCluster(r).Grow(2)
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
