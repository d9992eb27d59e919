package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// homeAndForward starts two nodes. Every Worker and every cached response has its home on the first,
// so each check that goes over c.Nodes is made at the home and through a forward.
func homeAndForward(t *testing.T, flags ...string) *testbed.Cluster {
	c := testbed.NewCluster(t, flags...).Grow(1)
	c.Add("--weight", "0", "--cache-size", "0").Start()
	return c
}

// inOwnAccount calls the API below the node's account, and ends the test if that fails.
func inOwnAccount(t *testing.T, n *testbed.Node, method, path string, in, out any) {
	t.Helper()
	must(t, n.API.Call(t.Context(), method, "/accounts/"+n.API.Account+path, in, out))
}

func decoding(t *testing.T, coding string, body io.Reader) io.Reader {
	t.Helper()
	var err error
	switch coding {
	case "gzip":
		body, err = gzip.NewReader(body)
	case "br":
		body = brotli.NewReader(body)
	case "zstd":
		body, err = zstd.NewReader(body, zstd.WithDecoderConcurrency(1))
	}
	must(t, err)
	return body
}

// expectCoding checks a reply's coding, and that it stands for this text.
func expectCoding(t *testing.T, reply testbed.Reply, coding, text string) {
	t.Helper()
	equal(t, "the coding", reply.Header.Get("Content-Encoding"), coding)
	plain, err := io.ReadAll(decoding(t, coding, strings.NewReader(reply.Body)))
	must(t, cmp.Or(reply.Err, err))
	if string(plain) != text {
		t.Fatalf("got %d bytes, %.100q; want %d, %.100q", len(plain), plain, len(text), text)
	}
}

const browserCodings = "gzip, deflate, br, zstd"

func TestEncodingIsNegotiatedWithTheVisitor(t *testing.T) {
	t.Parallel()
	page := strings.Repeat("<p>a page</p>", 10_000)
	script := strings.Repeat("console.log('a script');\n", 40_000)
	// The origin uses the best coding that it is offered.
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		w.Header().Set("Offered", r.Header.Get("Accept-Encoding"))
		var body io.WriteCloser = brotli.NewWriter(w)
		w.Header().Set("Content-Encoding", "br")
		if strings.Contains(r.Header.Get("Accept-Encoding"), "zstd") {
			body, _ = zstd.NewWriter(w)
			w.Header().Set("Content-Encoding", "zstd")
		}
		_, _ = io.WriteString(body, "<h1>old</h1>"+page)
		_ = body.Close()
	}))
	defer origin.Close()
	c := homeAndForward(t, "--allow-outbound", "127.0.0.1/32")
	project(t, c.Nodes[0], "site", `"assets": {"directory": "public"}`, "public/app.js", script, "index.js", `
		const page = "<p>a page</p>".repeat(10000);
		export default { async fetch(request) {
			const url = new URL(request.url);
			const headers = { "Content-Type": "text/html", ...Object.fromEntries(url.searchParams) };
			if (url.pathname === "/rewritten") {
				const text = request.cf.clientAcceptEncoding;
				return new HTMLRewriter().on("h1", { element: (h1) => void h1.setInnerContent(text) }).transform(await fetch("`+origin.URL+`", request));
			}
			if (url.pathname !== "/endless") return new Response(page, { headers });
			const start = (stream) => stream.enqueue(new TextEncoder().encode("data: first\n"));
			return new Response(new ReadableStream({ start, pull: () => scheduler.wait(600000) }), { headers });
		} }`).Run("deploy")

	for _, n := range c.Nodes {
		get := func(path, accepts string, more ...string) testbed.Reply {
			return n.Get("site/"+path, append(more, "Accept-Encoding", accepts)...)
		}
		for accepts, coding := range map[string]string{
			browserCodings: "zstd", "gzip, br": "br", "gzip": "gzip", "zstd;q=0.1, gzip": "gzip", "identity": "", "deflate": "", "gzip;q=0": "",
		} {
			reply := get("", accepts)
			expectCoding(t, reply, coding, page)
			equal(t, "Vary", reply.Header.Get("Vary"), "Accept-Encoding")
			expectCoding(t, get("app.js", accepts), coding, script)
		}
		rewritten := get("rewritten", browserCodings)
		equal(t, "what the origin is offered", rewritten.Header.Get("Offered"), "br, gzip")
		expectCoding(t, rewritten, "br", "<h1>"+browserCodings+"</h1>"+page)

		expectCoding(t, get("?Content-Encoding=gzip", "identity"), "", page)
		expectCoding(t, get("?Content-Encoding=gzip", browserCodings), "gzip", page)
		expectCoding(t, get("?Content-Encoding=br", "gzip"), "gzip", page)
		expectCoding(t, get("?Cache-Control=no-transform", "gzip"), "", page)
		expectCoding(t, get("?Cache-Control=no-transform&Content-Encoding=br", "gzip"), "", page)
		expectCoding(t, get("?Content-Type=image/png", "gzip"), "", page)

		tag := get("app.js", "gzip").Header.Get("ETag")
		equal(t, "a compressed file's ETag", tag, "W/"+get("app.js", "identity").Header.Get("ETag"))
		equal(t, "an unchanged file", get("app.js", "gzip", "If-None-Match", tag).Status, http.StatusNotModified)
		equal(t, "HEAD", n.Do(http.MethodHead, "site/app.js", nil, "Accept-Encoding", "gzip").Header.Get("Content-Encoding"), "gzip")

		for query, coding := range map[string]string{"": "gzip", "?a": "br", "?b": "zstd", "?Content-Type=text/event-stream": ""} {
			resp, err := testbed.Visitor.Do(n.Request(http.MethodGet, "site/endless"+query, nil, "Accept-Encoding", cmp.Or(coding, "gzip")))
			must(t, err)
			equal(t, "a stream's coding", resp.Header.Get("Content-Encoding"), coding)
			line, err := bufio.NewReader(decoding(t, coding, resp.Body)).ReadString('\n')
			must(t, errors.Join(err, resp.Body.Close()))
			equal(t, "a stream's first line", line, "data: first\n")
		}
	}
}

func TestFilesAndCachedBodiesAreCompressedOnce(t *testing.T) {
	t.Parallel()
	origin := startSite(t)
	c := homeAndForward(t)
	testbed.CLI(t, c.Nodes[0].API).Run("zone", "add", "shop.test", "--origin", origin.URL)
	script := strings.Repeat("console.log('a script');\n", 40_000)
	project(t, c.Nodes[0], "site", `"assets": {"directory": "public"}`, "public/app.js", script, "index.js", says("")).Run("deploy")
	const cached = "shop.test/app.js?Size=50000&Content-Type=text/javascript"
	body := c.Nodes[0].Get(cached).Body

	for _, n := range c.Nodes {
		for range 5 {
			expectCoding(t, n.Get("site/app.js", "Accept-Encoding", "gzip"), "gzip", script)
			expectCoding(t, n.Get(cached, "Accept-Encoding", "gzip"), "gzip", body)
		}
		contains(t, n.Metrics(), `hearth_encoded_responses_total{how="compressed"} 2`+"\n", `hearth_encoded_responses_total{how="reused"} 8`+"\n")
		part := n.Get(cached, "Accept-Encoding", "gzip", "Range", "bytes=100-299")
		equal(t, "a range", part.Status, http.StatusPartialContent)
		expectCoding(t, part, "", body[100:300])
	}
}

// writePlaces returns a database in MaxMind's format with one record, for a range of documentation addresses.
func writePlaces(t *testing.T, record mmdbtype.Map) string {
	tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: "Test", IncludeReservedNetworks: true})
	must(t, err)
	_, network, _ := net.ParseCIDR("198.51.100.0/24")
	must(t, tree.Insert(network, record))
	var file bytes.Buffer
	_, err = tree.WriteTo(&file)
	must(t, err)
	return filepath.Join(testbed.WriteFiles(t, t.TempDir(), "test.mmdb", file.String()), "test.mmdb")
}

func TestAWorkerIsToldOfItsVisitor(t *testing.T) {
	t.Parallel()
	named := func(name string) mmdbtype.Map { return mmdbtype.Map{"en": mmdbtype.String(name)} }
	cities := writePlaces(t, mmdbtype.Map{
		"country":      mmdbtype.Map{"iso_code": mmdbtype.String("NL"), "is_in_european_union": mmdbtype.Bool(true)},
		"continent":    mmdbtype.Map{"code": mmdbtype.String("EU")},
		"city":         mmdbtype.Map{"names": named("Fryslân Stêd")},
		"subdivisions": mmdbtype.Slice{mmdbtype.Map{"iso_code": mmdbtype.String("FR"), "names": named("Friesland")}},
		"location":     mmdbtype.Map{"latitude": mmdbtype.Float64(53.2), "time_zone": mmdbtype.String("Europe/Amsterdam")},
	})
	networks := writePlaces(t, mmdbtype.Map{"autonomous_system_number": mmdbtype.Uint32(64500)})
	c := testbed.NewCluster(t, "--trusted-proxies", "127.0.0.1/32", "--datacenter", "ams")
	log := filepath.Join(t.TempDir(), "access.log")
	bare := c.Add("--access-log", log).Start()
	knowing := c.Add("--weight", "0", "--geoip", cities, "--geoip", networks).Start()
	c.Deploy("who", `export default { fetch({ cf, headers }) {
		new Intl.DateTimeFormat("en", { timeZone: cf.timezone });
		const fromCf = [cf.country.toLowerCase(), cf.continent, cf.isEUCountry, cf.city, cf.region, cf.regionCode, +cf.latitude, cf.asn, cf.colo];
		const fromHeaders = ["cf-ipcountry", "cf-visitor", "cf-connecting-ip", "cf-worker"].map((name) => headers.get(name));
		return new Response([...fromCf, ...fromHeaders].join(), { headers: { "Seen-Ray": headers.get("cf-ray") } });
	} }`)

	visitor := []string{"X-Forwarded-For", "198.51.100.7", "Cf-Ipcountry", "US", "Cf-Ray", "forged", "Cf-Worker", "forged"}
	knowing.Expect("who", `nl,EU,1,Fryslân Stêd,Friesland,FR,53.2,64500,ams,NL,{"scheme":"http"},198.51.100.7,`, visitor...)
	knowing.Expect("who", `xx,XX,,,,,0,0,ams,XX,{"scheme":"http"},127.0.0.1,`)
	reply := bare.Expect("who", `xx,XX,,,,,0,0,ams,XX,{"scheme":"http"},198.51.100.7,`, visitor...)
	ray := reply.Header.Get("Cf-Ray")
	equal(t, "the ray's form", regexp.MustCompile(`^[0-9a-f]{16}-ams$`).MatchString(ray), true)
	equal(t, "the Worker's ray", reply.Header.Get("Seen-Ray"), ray)
	eventually(t, "the access log has the ray", func() bool {
		text, _ := os.ReadFile(log)
		return strings.Contains(string(text), ray)
	})
	equal(t, "an error's ray", len(bare.Get("nobody").Header.Get("Cf-Ray")), len(ray))

	broken := c.Add("--geoip", log)
	broken.Launch()
	equal(t, "a node with a file that is no database starts", broken.Wait() == 0, false)
	contains(t, broken.Output(), "--geoip", ".mmdb")
}

func TestFetchFollowsCloudflaresRulesWithinTheCluster(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		maps.Copy(w.Header(), http.Header{"Seen-Ray": r.Header["Cf-Ray"]})
		fmt.Fprint(w, "origin")
		if r.URL.Path == "/headers" {
			for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto", "Cf-Connecting-Ip", "Cf-Worker", "Cf-Visitor", "Cdn-Loop"} {
				fmt.Fprint(w, "|", r.Header.Get(name))
			}
		}
	}))
	defer origin.Close()
	c := homeAndForward(t)
	home := c.Nodes[0]
	testbed.CLI(t, home.API).Run("zone", "add", "shop.test", "--origin", origin.URL)
	const fetcher = `export default { fetch: (request) => request.headers.has("To") ? fetch(request.headers.get("To")) : fetch(request) }`
	c.Deploy("front", fetcher)
	c.Deploy("strict", fetcher, "compatibility_flags", []string{"global_fetch_strictly_public"})
	c.Deploy("elsewhere", fetcher)
	c.Deploy("loop", `export default { fetch: (request) => fetch(request.url) }`)
	for _, name := range []string{"routed", "domain", "other"} {
		c.Deploy(name, says(name))
	}
	for worker, pattern := range map[string]string{"front": "www.shop.test/*", "strict": "strict.shop.test/*", "routed": "api.shop.test/*"} {
		inOwnAccount(t, home, http.MethodPut, "/workers/scripts/"+worker+"/routes", []object{{"pattern": pattern}}, nil)
	}
	inOwnAccount(t, home, http.MethodPut, "/workers/domains", object{"hostname": "app.shop.test", "service": "domain"}, nil)

	for _, n := range c.Nodes {
		for _, call := range []struct{ from, to, answers string }{
			{"www.shop.test", "https://other.localhost/", "other"},
			{"www.shop.test", "https://app.shop.test/", "domain"},
			{"www.shop.test", "https://api.shop.test/", "origin"},
			{"strict.shop.test", "https://api.shop.test/", "routed"},
			{"elsewhere", "https://api.shop.test/", "routed"},
			{"elsewhere", "https://plain.shop.test/", "origin"},
		} {
			n.Expect(call.from, call.answers, "To", call.to)
		}
		n.Expect("www.shop.test", "origin", "To", "https://app.shop.test:9200/")
		reply := n.Expect("www.shop.test/headers", `origin|127.0.0.1|http|127.0.0.1|shop.test|{"scheme":"http"}|hearth; depth=1`)
		equal(t, "the origin's ray", reply.Header.Get("Seen-Ray"), reply.Header.Get("Cf-Ray"))
		looped := n.Get("loop")
		equal(t, "a loop's status", looped.Status, http.StatusLoopDetected)
		contains(t, looped.Body, "1019")
	}
}

func TestAnUncaughtExceptionIsLoggedWithItsRequestAndSource(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	home := c.Nodes[0]
	project(t, home, "thrower", `"upload_source_maps": true, "minify": true`,
		"index.js", `import { explode } from "./lib/explode.ts"; export default { async fetch(request) { return explode(request.url) } }`,
		"lib/explode.ts", "export function explode(url: string): never {\n\n  throw new RangeError(`no ${url.length}`);\n}\n").Run("deploy")
	for _, n := range c.Nodes {
		reply := n.Get("thrower/path?key=secret")
		equal(t, "the status", reply.Status, http.StatusInternalServerError)
		var line []byte
		eventually(t, "the exception is logged", func() bool {
			line = regexp.MustCompile(`.*Worker threw.*` + reply.Header.Get("Cf-Ray") + `.*`).Find([]byte(home.Output()))
			return line != nil
		})
		contains(t, string(line), "RangeError: no 40", "lib/explode.ts:3:", "GET", "http://thrower.localhost/path")
	}
	for _, noise := range []string{"secret", "workerd/", "hearth-internal"} {
		equal(t, "the log has "+noise, strings.Contains(home.Output(), noise), false)
	}
}

func TestAScaffoldersConfigDeploys(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	// A scaffolder east of Greenwich is a day ahead.
	date := time.Now().UTC().AddDate(0, 0, 1).Format(time.DateOnly)
	config := func(date, more string) string {
		return fmt.Sprintf(`{"name": "new", "main": "index.js", "compatibility_date": %q, "placement": {"mode": "smart"},
			"observability": {"enabled": true, "traces": {"enabled": true}} %s}`, date, more)
	}
	w := testbed.Wrangler(t, c.Nodes[1].API, testbed.WriteFiles(t, t.TempDir(), "wrangler.json", config(date, ""), "index.js", `
		import { EmailMessage } from "cloudflare:email";
		export default { fetch: () => new Response(new EmailMessage("a@example.com", "b@example.com", "").to) }`))
	said, err := w.Cmd("deploy").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	contains(t, string(said), "compatibility_date "+date+" is newer than this cluster's runtime, so the Worker runs with 2026-")
	for _, n := range c.Nodes {
		n.Expect("new", "b@example.com")
	}
	w.Run("deploy")
	contains(t, w.Run("versions", "list"), "is newer than this cluster's runtime")

	testbed.WriteFiles(t, w.Dir, "wrangler.json", config("2099-01-01", ""))
	contains(t, w.Fail("deploy"), "2099-01-01")
	testbed.WriteFiles(t, w.Dir, "wrangler.json", config(date, `, "cache": {"enabled": true}`))
	contains(t, w.Fail("deploy"), `"cache.enabled"`)
}

func TestAWorkersTracesReachTheEndpoint(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var batches []string
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		batch, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		batches = append(batches, string(batch))
	}))
	defer collector.Close()
	spansOf := func(worker string) (all string) {
		mu.Lock()
		defer mu.Unlock()
		for _, batch := range batches {
			if strings.Contains(batch, `{"key":"service.name","value":{"stringValue":"`+worker+`"}}`) {
				all += batch
			}
		}
		return all
	}
	c := homeAndForward(t, "--otlp-endpoint", collector.URL)
	const code = `import { tracing } from "cloudflare:workers";
		export default { fetch: (request) => tracing.enterSpan("work for " + request.url, () => fetch("http://quiet.localhost/")) }`
	c.Deploy("quiet", says("quiet"))
	c.Deploy("traced", code, "observability", object{"traces": object{"enabled": true}})
	for _, n := range c.Nodes {
		n.Expect("traced/"+n.Name, "quiet")
		eventually(t, "the Worker's own span arrives", func() bool {
			return strings.Contains(spansOf("traced"), "work for http://traced.localhost/"+n.Name)
		})
	}
	contains(t, spansOf("traced"), "http://quiet.localhost/")
	equal(t, "spans of the node's own questions", strings.Contains(spansOf("traced"), "http://hearth/"), false)
	equal(t, "spans of a Worker that asked for none", spansOf("quiet"), "")
}
