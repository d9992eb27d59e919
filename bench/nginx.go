package main

// This file compares a node with nginx. Each has one warm workerd behind it, on a Unix socket.

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/edge/certs"
	"github.com/hearth-workers/hearth/internal/edge/encoding"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// edgeHeaders has nginx tell the Worker what Cloudflare's edge does, and so Hearth. workerd pays for each header.
const edgeHeaders = `
	proxy_set_header CF-Connecting-IP $remote_addr;
	proxy_set_header X-Real-IP $remote_addr;
	proxy_set_header CF-IPCountry XX;
	proxy_set_header CF-Ray $request_id;
	proxy_set_header X-Forwarded-Proto $scheme;
	proxy_set_header CF-Visitor '{"scheme":"$scheme"}';
	proxy_set_header Accept-Encoding "br, gzip";`

// nginxBefore starts a workerd, and nginx in front of it. listen and settings are for nginx's server.
func nginxBefore(r *run, code, listen, settings string) (address string) {
	socket := filepath.Join(r.TempDir(), "workerd")
	plainWorkerd(r, plainConfig(r, code, "", "", ""), "unix", socket)
	return testbed.StartNginx(r, `
		upstream workerd { server unix:`+socket+`; keepalive 64; keepalive_requests 100000000; }
		server {
			listen LISTEN `+listen+`;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_set_header Host $host;
			`+settings+`
			location / { proxy_pass http://workerd; }
		}`)
}

func nodeBefore(r *run, code string) *testbed.Node {
	n := newCluster(r, "--cores", "1").Grow(1).Nodes[0]
	deploy(r, n, "app", code)
	return n
}

func appAt(label, address string) target { return target{label, "http://" + address, "app.localhost"} }

func throughput(r *run) {
	code := hono(r)
	targets := []target{
		appAt("nginx", nginxBefore(r, code, "", "")),
		appAt("nginx, with the headers of Cloudflare's edge", nginxBefore(r, code, "", edgeHeaders)),
		appAt("Hearth", nodeBefore(r, code).Listen),
	}
	rates := race(r, targets...)
	heading("in front of workerd", "requests/s", "against nginx", "against nginx with the headers")
	for i, t := range targets {
		row(t.label, int(rates[i]), ratio(rates[i], rates[0]), ratio(rates[i], rates[1]))
	}
}

// productPage is a Worker whose page is 30 kB of HTML. It has no ETag, so it is compressed each time.
const productPage = `let page = "<table>";
for (let id = 1; page.length < 30000; id++) {
	const sku = (id * 2654435761 % 4294967296).toString(36);
	page += '<tr class="product"><td><a href="/products/' + sku + '">Product ' + id + "</a></td><td>" + (id * 37 % 1000) + ".99</td></tr>\n";
}
export default { fetch: () => new Response(page, { headers: { "Content-Type": "text/html" } }) }`

func compression(r *run) {
	gzip := fmt.Sprintf("gzip on; gzip_vary on; gzip_comp_level %d;", encoding.GzipLevel)
	nginx := &testbed.Node{Listen: nginxBefore(r, productPage, "", gzip)}
	n := nodeBefore(r, productPage)
	options := func() []string { return []string{"-H", "Accept-Encoding: gzip"} }
	rates := raceAfter(r, 32, options, appAt("nginx", nginx.Listen), appAt("Hearth", n.Listen))
	size := func(front *testbed.Node) int { return len(front.Get("app", "Accept-Encoding", "gzip").Body) }
	heading("in front of workerd", "bytes of a body", "requests/s", "against nginx")
	row("nginx", size(nginx), int(rates[0]), "")
	row("Hearth", size(n), int(rates[1]), ratio(rates[1], rates[0]))
}

// secureThroughput has 32 requests in flight, over connections that stay open.
func secureThroughput(r *run) {
	code := hono(r)
	dir := writeCertificate(r, "app.localhost")
	settings := fmt.Sprintf("ssl_certificate %s/cert.pem; ssl_certificate_key %[1]s/key.pem; ssl_protocols TLSv1.3;", dir)
	fronts := []string{
		nginxBefore(r, code, "ssl http2", settings),
		nginxBefore(r, code, "ssl http2", settings+edgeHeaders),
		nodeBefore(r, code).TLSListen,
	}
	heading("requests/s over TLS", "nginx", "with the headers", "Hearth", "against nginx", "against nginx with the headers")
	for _, protocol := range []struct {
		label   string
		options []string
	}{
		{"HTTP/1.1, 32 connections", []string{"--h1", "-c32"}},
		{"HTTP/2, 4 connections of 8 streams", []string{"-c4", "-m8"}},
	} {
		rounds := make([][]float64, len(fronts))
		for range pick(r, 15, 1) {
			for i, address := range fronts {
				rounds[i] = append(rounds[i], h2load(r, address, protocol.options))
			}
		}
		plain := median(rounds[0])
		withHeaders := median(rounds[1])
		hearth := median(rounds[2])
		row(protocol.label, int(plain), int(withHeaders), int(hearth), ratio(hearth, plain), ratio(hearth, withHeaders))
	}
}

// writeCertificate returns a folder with cert.pem and key.pem, of the kind that a node issues.
func writeCertificate(r *run, host string) string {
	authority, err := certs.NewAuthority(catalogtest.Key())
	testbed.Must(r, err)
	certificate, err := authority.Issue(host)
	testbed.Must(r, err)
	dir := r.TempDir()
	testbed.WriteKeyPair(r, dir, certificate)
	return dir
}

var h2loadRate = regexp.MustCompile(`(?s)finished in \S+ ([0-9.]+) req/s.* 0 failed, 0 errored.* 0 4xx, 0 5xx`)

func h2load(r *run, address string, options []string) float64 {
	arguments := slices.Concat(options,
		[]string{"--warm-up-time=100ms", "-D1", "--connect-to", address, "https://app.localhost/"})
	out, err := exec.Command("h2load", arguments...).CombinedOutput()
	found := h2loadRate.FindSubmatch(out)
	if err != nil || found == nil {
		r.Fatalf("h2load on %s: %v\n%s", address, err, out)
	}
	rate, _ := strconv.ParseFloat(string(found[1]), 64)
	return rate
}
