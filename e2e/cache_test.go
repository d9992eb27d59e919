package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	neturl "net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// site is an origin whose responses have the headers that their query names,
// and say how often their URL has been asked for.
type site struct {
	*httptest.Server
	total   atomic.Int64
	failing atomic.Bool
	counts  sync.Map
	hold    sync.RWMutex
}

func startSite(t *testing.T) *site {
	s := new(site)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.total.Add(1)
		count, _ := s.counts.LoadOrStore(r.RequestURI, new(atomic.Int64))
		body := fmt.Sprint(count.(*atomic.Int64).Add(1), r.Header.Get("Accept-Language"))
		s.hold.RLock()
		defer s.hold.RUnlock()
		query := r.URL.Query()
		w.Header().Set("Cache-Control", "max-age=3600")
		for name, values := range query {
			w.Header()[name] = values
		}
		size, _ := strconv.Atoi(query.Get("Size"))
		body += strings.Repeat("0123456789", size/10)
		switch {
		case s.failing.Load():
			w.Header().Del("Cache-Control")
			w.WriteHeader(http.StatusInternalServerError)
		case query.Has("Location"):
			w.WriteHeader(http.StatusFound)
		case query.Has("Chunked"):
			_, _ = io.WriteString(w, body)
		default:
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body))
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func addZone(t *testing.T, c *testbed.Cluster, name string, settings apitypes.ZoneSettings) (zone catalog.Zone) {
	must(t, c.Live().API.Call(t.Context(), "PUT", "/hearth/v1/zones/"+name, settings, &zone))
	return zone
}

// story asks for a URL through each node in turn, and returns each cache status with the body's start.
func story(c *testbed.Cluster, times int, url string, headers ...string) string {
	var parts []string
	for i := range times {
		reply := c.Nodes[i%len(c.Nodes)].Get(url, headers...)
		parts = append(parts, fmt.Sprintf("%s:%.3s", reply.Header.Get("CF-Cache-Status"), reply.Body))
	}
	return strings.Join(parts, " ")
}

func TestCacheFollowsHTTP(t *testing.T) {
	origin := startSite(t)
	c := testbed.NewCluster(t, "--cache-size", "16MiB").Grow(2)
	n := c.Nodes[0]
	testbed.CLI(t, n.API).Run("zone", "add", "Example.com", "--origin", origin.URL, "--cache", "all")
	for url, want := range map[string]string{
		"/a":                                  "MISS:1 HIT:1 HIT:1",
		"/a?Cache-Control=private,max-age=60": "BYPASS:1 BYPASS:2 BYPASS:3",
		"/a?Set-Cookie=a":                     "BYPASS:1 BYPASS:2 BYPASS:3",
		"/a?Cache-Control=":                   "DYNAMIC:1 DYNAMIC:2 DYNAMIC:3",
		`/a?Cache-Control=no-cache&Etag="e"`:  "MISS:1 REVALIDATED:1 REVALIDATED:1",
		"/a?Size=1000000&Chunked=1":           "MISS:101 HIT:101 HIT:101",
		"/a?Size=5000000":                     "BYPASS:101 BYPASS:201 BYPASS:301",
		`/a?Cache-Control=max-age=0&Etag="e"&Chunked=1`: "MISS:1 EXPIRED:2 EXPIRED:3",
	} {
		equal(t, url, story(c, 3, "www.example.com"+url), want)
	}
	equal(t, "too large, and of unknown length", len(n.Get("example.com/a?Size=5000000&Chunked=1").Body), 5_000_001)
	equal(t, "with Authorization", story(c, 2, "www.example.com/a", "Authorization", "x"), "BYPASS:2 BYPASS:3")
	const varied = "example.com/v?Vary=accept-language"
	equal(t, "Vary", story(c, 2, varied, "Accept-Language", "en")+story(c, 2, varied, "Accept-Language", "de")+story(c, 1, varied, "Accept-Language", "en"), "MISS:1en HIT:1enMISS:2de HIT:2deHIT:1en")

	const large = `example.com/r?Size=2000000&Etag="r"`
	equal(t, "ranges", story(c, 3, large, "Range", "bytes=1500003-1500005"), "MISS:234 HIT:234 HIT:234")
	equal(t, "the whole", len(n.Get(large).Body), 2_000_001)
	equal(t, "a condition", n.Get(large, "If-None-Match", `"r"`).Status, 304)
	equal(t, "a range past the end", n.Get(large, "Range", "bytes=9000000-").Status, 416)
	equal(t, "HEAD", n.Do("HEAD", large, nil).Header.Get("Content-Length"), "2000001")
	post(n, large)
	equal(t, "after a POST", story(c, 2, large), "MISS:301 HIT:301")

	const lenient = "example.com/s?Cache-Control=max-age=10,stale-while-revalidate=600&Age=20"
	equal(t, "stale-while-revalidate", story(c, 2, lenient), "MISS:1 UPDATING:1")
	eventually(t, "it is fetched again", func() bool { return n.Get(lenient).Body != "1" })
	const hardy = `example.com/s?Cache-Control=max-age=0,stale-if-error=600&Etag="h"`
	n.Get(hardy)
	origin.failing.Store(true)
	equal(t, "stale-if-error", story(c, 1, hardy), "STALE:1")
	origin.failing.Store(false)

	origin.hold.Lock()
	before := origin.total.Load()
	var visitors sync.WaitGroup
	for i := range 40 {
		visitors.Go(func() {
			if reply := c.Nodes[i%2].Get("example.com/crowd?Size=500000"); len(reply.Body) != 500_001 || reply.Body[0] != '1' {
				t.Errorf("one of a crowd got %.20s", reply)
			}
		})
	}
	eventually(t, "the crowd is at the cache", func() bool { return origin.total.Load() > before })
	origin.hold.Unlock()
	visitors.Wait()
	origin.Close()
	equal(t, "a dead origin", n.Get("example.com/new").Status, 502)
}

func TestPurgesAndDamageAcrossARestart(t *testing.T) {
	origin := startSite(t)
	c := testbed.NewCluster(t).Grow(1).Grow(1, "--cache-size", "0")
	owner := c.Nodes[0]
	entry := c.Nodes[1]
	zone := addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL, Cache: "all"})
	addZone(t, c, "example.org", apitypes.ZoneSettings{Origin: origin.URL, Cache: "all"})
	urls := []string{"example.com/url", "example.com/t?Cache-Tag=Red,blue", "www.example.com/kept?Size=900000", "example.org/other"}
	statuses := func() (all string) {
		for _, url := range urls {
			all += entry.Get(url).Header.Get("CF-Cache-Status") + " "
		}
		return all
	}
	purge := func(what string, value any) {
		must(t, entry.API.Call(t.Context(), "POST", "/zones/"+zone.ID+"/purge_cache", map[string]any{what: value}, nil))
	}
	restart := func(meanwhile func()) {
		owner.Kill()
		meanwhile()
		owner.Start()
		eventually(t, "the owner is back", func() bool { return entry.Get("example.org/ping").ServedBy() == owner.Name })
	}
	statuses()
	purge("files", []any{"https://Example.com/url", map[string]string{"url": "http://example.com/none"}})
	equal(t, "by URL", statuses(), "MISS HIT HIT HIT ")
	restart(func() { purge("tags", []string{"red"}) })
	equal(t, "by tag, while the owner was down", statuses(), "HIT MISS HIT HIT ")
	purge("purge_everything", true)
	equal(t, "by zone", statuses(), "MISS MISS MISS HIT ")
	restart(func() {
		files, _ := filepath.Glob(filepath.Join(owner.Data, "cache", "??", "*"))
		for _, file := range files {
			data, _ := os.ReadFile(file)
			data[len(data)/2] ^= 1
			must(t, os.WriteFile(file, data, 0o600))
		}
	})
	equal(t, "damaged", statuses()+statuses(), "MISS MISS MISS MISS HIT HIT HIT HIT ")
}

func TestCacheKeepsToFeatures(t *testing.T) {
	origin := startSite(t)
	c := testbed.NewCluster(t).Grow(1, "--cache-size", "1TiB").Grow(1, "--features", "SSD,eu", "--cache-size", "1MiB")
	addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL, Cache: "all", Features: []string{"eu"}})
	addZone(t, c, "example.org", apitypes.ZoneSettings{Origin: origin.URL, Cache: "all"})
	addZone(t, c, "example.net", apitypes.ZoneSettings{Origin: origin.URL, Cache: "all", Features: []string{"gpu"}})
	for i := range 10 {
		equal(t, "owners", c.Nodes[0].Get(fmt.Sprint("example.com/", i)).ServedBy()+c.Nodes[1].Get(fmt.Sprint("example.org/", i)).ServedBy(), "n2n1")
	}
	equal(t, "with no node that qualifies", story(c, 2, "example.net/x"), "BYPASS:1 BYPASS:2")
}

const cachingWorker = `import { connect } from "cloudflare:sockets";
export default { async fetch(request) {
	const query = new URL(request.url).searchParams, url = query.get("url");
	const cache = query.has("name") ? await caches.open(query.get("name")) : caches.default;
	switch (query.get("do")) {
	case "put": await cache.put(url, new Response(new Response("kept").body, { headers: { "Cache-Control": query.get("control") ?? "max-age=60" } })); return new Response("done");
	case "match": return (await cache.match(url)) ?? new Response("none");
	case "delete": return new Response(String(await cache.delete(url)));
	case "fetch": return fetch(url, JSON.parse(query.get("init") ?? "{}"));
	case "socket": {
		const socket = connect(url);
		await socket.writable.getWriter().write(new TextEncoder().encode("GET /raw HTTP/1.0\r\n\r\n"));
		return new Response(await new Response(socket.readable).text());
	}
	default: return fetch(request);
	}
} }`

func TestWorkersUseTheCache(t *testing.T) {
	origin := startSite(t)
	c := testbed.NewCluster(t, "--policy", "local", "--allow-outbound", "127.0.0.1/32").Grow(2)
	n := c.Nodes[0]
	var made apitypes.NewToken
	must(t, n.API.Call(t.Context(), "POST", "/hearth/v1/accounts", map[string]string{"name": "tenant"}, &made))
	tenant := client.Client{BaseURL: n.API.BaseURL, Token: made.Secret, Account: made.Account}
	c.Deploy("w", cachingWorker)
	must(t, tenant.Deploy(t.Context(), "w", testbed.Metadata(), testbed.Module(cachingWorker)))

	fetch := "/?do=fetch&url=" + origin.URL
	equal(t, "fetch", story(c, 2, "w"+fetch+"/f.js"), "MISS:1 HIT:1")
	equal(t, "another account", story(c, 2, "w.tenant.localhost"+fetch+"/f.js"), "MISS:2 HIT:2")
	equal(t, "no-store", story(c, 1, "w"+fetch+"/f.js&init="+neturl.QueryEscape(`{"cache":"no-store"}`)), "BYPASS:3")
	equal(t, "cacheTtl", story(c, 2, "w"+fetch+"/t?Cache-Control=&init="+neturl.QueryEscape(`{"cf":{"cacheTtl":60}}`)), "MISS:1 HIT:1")
	contains(t, n.Get("w/?do=socket&url="+origin.Listener.Addr().String()).Body, "200 OK")

	const key = "&url=https://example.com/k"
	n.Expect("w/?do=put"+key, "done")
	n.Expect("w/?do=put&name=secret&control=private"+key, "done")
	c.Nodes[1].Expect("w/?do=match"+key, "kept")
	n.Expect("w/?do=match&name=secret"+key, "none")
	n.Expect("w.tenant.localhost/?do=match"+key, "none")
	c.Nodes[1].Expect("w/?do=delete"+key, "true")
	n.Expect("w/?do=delete"+key, "false")
	n.Expect("w/?do=match"+key, "none")

	addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL, Cache: "all"})
	must(t, n.API.Call(t.Context(), "PUT", client.ScriptPath("w")+"/routes", []any{map[string]string{"pattern": "example.com/app*"}}, nil))
	equal(t, "a Worker in front of its zone's origin", story(c, 2, "example.com/app"), "MISS:1 HIT:1")
}

func TestWorkersCannotReachPrivateAddresses(t *testing.T) {
	origin := startSite(t)
	c := testbed.NewCluster(t).Grow(1)
	c.Deploy("w", cachingWorker)
	for _, url := range []string{origin.URL, strings.Replace(origin.URL, "127.0.0.1", "localhost", 1)} {
		contains(t, c.Nodes[0].Get("w/?do=fetch&url="+url), "403", "--allow-outbound")
	}
	equal(t, "a socket", c.Nodes[0].Get("w/?do=socket&url="+origin.Listener.Addr().String()).Status, 500)
	equal(t, "requests that arrived", origin.total.Load(), 0)
}

func TestInterimResponsesAndAgesArePassedOn(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "</style.css>; rel=preload")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
		for name, value := range map[string]string{"Cache-Control": "max-age=600", "Age": "30", "Connection": "X-Hop", "X-Hop": "1"} {
			w.Header().Set(name, value)
		}
		_, _ = io.WriteString(w, "page")
	}))
	defer origin.Close()
	c := testbed.NewCluster(t).Grow(1).Grow(1, "--cache-size", "0")
	addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL, Cache: "all"})
	for _, n := range c.Nodes {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			hints := ""
			trace := &httptrace.ClientTrace{Got1xxResponse: func(code int, header textproto.MIMEHeader) error {
				hints += fmt.Sprint(code, header)
				return nil
			}}
			req := n.Request(method, "example.com/"+n.Name, nil)
			reply := testbed.Send(testbed.Visitor, req.WithContext(httptrace.WithClientTrace(t.Context(), trace)))
			equal(t, "the hints", hints, "103 map[Link:[</style.css>; rel=preload]]")
			equal(t, "the response", reply.Body+reply.Header.Get("Link")+reply.Header.Get("X-Hop"), "page")
			age, _ := strconv.Atoi(reply.Header.Get("Age"))
			equal(t, "it is at least as old as it came", age >= 30, true)
		}
	}
}

// zeros is a file of any size that counts the bytes read from it.
type zeros struct{ read *atomic.Int64 }

func (z zeros) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	z.read.Add(int64(len(p)))
	return len(p), nil
}

func TestAZonesDefaultsSlicesAndPrefixes(t *testing.T) {
	t.Parallel()
	var read atomic.Int64
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.ParseInt(r.URL.RawQuery, 10, 64)
		w.Header().Set("Content-Type", "video/mp4")
		http.ServeContent(w, r, "", time.Unix(1e9, 0), io.NewSectionReader(zeros{&read}, 0, size))
	}))
	defer origin.Close()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	cli := testbed.CLI(t, n.API)
	contains(t, cli.Fail("zone", "add", "example.com", "--default-lifetime", "long"), "none, cloudflare or heuristic")
	cli.Run("zone", "add", "example.org", "--origin", origin.URL, "--default-lifetime", "heuristic", "--cache", "all")
	zone := addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL, DefaultLifetime: "cloudflare"})
	equal(t, "by heuristic", story(c, 2, "example.org/page"), "MISS: HIT:")
	equal(t, "not a static file", story(c, 2, "example.com/page"), "DYNAMIC: DYNAMIC:")

	const film = "example.com/films/a.mp4?1073741824"
	equal(t, "a seek", story(c, 2, film, "Range", "bytes=900000000-900000000"), "MISS:\x00 HIT:\x00")
	equal(t, "its range", n.Get(film, "Range", "bytes=900000001-900000005").Header.Get("Content-Range"), "bytes 900000001-900000005/1073741824")
	equal(t, "bytes from the origin", read.Load(), 2<<20)

	urls := []string{"example.com/films/b.png", "example.com/films.png", "www.example.com/films/b.png"}
	statuses := func() (all string) {
		for _, url := range urls {
			all += story(c, 1, url)
		}
		return all
	}
	statuses()
	purge := func(prefix string) error {
		return n.API.Call(t.Context(), "POST", "/zones/"+zone.ID+"/purge_cache", object{"prefixes": []string{prefix}}, nil)
	}
	contains(t, purge("/films/"), "give a hostname")
	must(t, purge("https://Example.com/films/"))
	equal(t, "after a purge by prefix", statuses()+story(c, 1, film, "Range", "bytes=900000000-900000000"), "MISS:HIT:HIT:MISS:\x00")
}
