package main

import (
	"fmt"
	"strings"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func cacheHits(r *run) {
	sizes := []int{1_000, 30_000, 1_000_000}
	files := r.TempDir()
	for _, size := range sizes {
		testbed.WriteFiles(r, files, fmt.Sprint(size), strings.Repeat("x", size))
	}
	origin := testbed.StartNginx(r, `server { listen LISTEN; root `+files+`; expires 1h; }`)
	nginx := testbed.StartNginx(r, `proxy_cache_path DIR/cache keys_zone=all:1m; sendfile on; tcp_nopush on;
		server { listen LISTEN; location / { proxy_pass http://`+origin+
		`; proxy_cache all; add_header Cache-Status $upstream_cache_status; } }`)
	c := newCluster(r).Grow(1).Grow(1, "--cache-size", "0")
	testbed.CLI(r, c.Nodes[0].API).Run("zone", "add", "example.com", "--origin", "http://"+origin, "--cache", "all")
	heading("hits on a body of", "nginx `proxy_cache`, requests/s", "Hearth, at the owner", "against nginx",
		"through another node", "against the owner")
	for _, size := range sizes {
		rates := race(r, target{"nginx", fmt.Sprint("http://", nginx, "/", size), "example.com"},
			target{"the owner", fmt.Sprint("http://", c.Nodes[0].Listen, "/", size), "example.com"},
			target{"another node", fmt.Sprint("http://", c.Nodes[1].Listen, "/", size), "example.com"})
		row(fmt.Sprint(size/1000, " kB"), int(rates[0]), int(rates[1]), ratio(rates[1], rates[0]),
			int(rates[2]), ratio(rates[2], rates[1]))
	}
	testbed.Contains(r, (&testbed.Node{Listen: nginx}).Get("example.com/1000").Header["Cache-Status"], "HIT")
	if others := c.Sum("cache_requests_total.") - c.Sum("cache_requests_total.hit"); int(others) != len(sizes) {
		r.Fatalf("%v responses were not hits", others)
	}
}
