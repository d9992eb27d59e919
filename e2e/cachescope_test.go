package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// fetching is the URL at which cachingWorker fetches another, with options.
func fetching(host, target string, init object) string {
	options, _ := json.Marshal(init)
	return host + "/?" + url.Values{"do": {"fetch"}, "url": {target}, "init": {string(options)}}.Encode()
}

func setRoutes(t *testing.T, api client.Client, worker string, patterns ...string) error {
	var routes []object
	for _, pattern := range patterns {
		routes = append(routes, object{"pattern": pattern})
	}
	return api.Call(t.Context(), http.MethodPut, client.ScriptPath(worker)+"/routes", routes, nil)
}

func purge(t *testing.T, n *testbed.Node, zone catalog.Zone, what object) {
	t.Helper()
	must(t, n.API.Call(t.Context(), http.MethodPost, "/zones/"+zone.ID+"/purge_cache", what, nil))
}

func TestOneVisitorsAnswerIsNotGivenToTheNext(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60, must-revalidate")
		if r.URL.Path == "/api/lax" {
			w.Header().Set("Cache-Control", "max-age=60, stale-while-revalidate=30")
		}
		fmt.Fprint(w, r.Header.Get("Cookie"), r.Header.Get("Authorization"), r.Header.Get("X-Api-Key"))
	}))
	defer origin.Close()
	c := homeAndForward(t, "--allow-outbound", "127.0.0.1/32")
	addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL})
	// What a zone asks for holds for its own origin, and not for the servers that its Workers call.
	addZone(t, c, "example.org", apitypes.ZoneSettings{Cache: "all"})
	c.Deploy("w", cachingWorker)
	must(t, setRoutes(t, c.Nodes[0].API, "w", "example.org/*"))

	for _, n := range c.Nodes {
		for _, visitor := range []string{"ann", "bob"} {
			n.Expect("example.com/api/me", visitor, "Cookie", visitor)
			n.Expect("example.com/api/me?as=x.css", visitor, "Authorization", visitor)
			headers := object{"X-Api-Key": visitor}
			for _, cf := range []object{
				{},
				{"cacheKey": "me"},
				{"cacheEverything": true, "cacheTtlByStatus": object{"200-299": -1}},
				{"cacheTtlByStatus": object{"404": 60}},
				{"cacheTtl": 0},
				{"cacheTtlByStatus": object{"200-599": 0}},
				{"cacheEverything": true, "cacheTtl": 0},
			} {
				n.Expect(fetching("example.org", origin.URL+"/api/me", object{"headers": headers, "cf": cf}), visitor)
				n.Expect(fetching("example.org", origin.URL+"/api/lax", object{"headers": headers, "cf": cf}), visitor)
			}
			signedIn := object{"headers": object{"Authorization": visitor}, "cf": object{"cacheControl": "s-maxage=60"}}
			n.Expect(fetching("example.org", origin.URL+"/api/lax?signed-in", signedIn), visitor)
		}
	}
	equal(t, "a static file", story(c, 2, "example.com/app.css"), "MISS: HIT:")
}

func TestAWorkerOutsideAZoneHasNoSayThere(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprint(w, "the origin's ", r.URL.Path)
	}))
	defer origin.Close()
	c := homeAndForward(t)
	addZone(t, c, "shop.test", apitypes.ZoneSettings{Origin: origin.URL})
	c.Deploy("guard", says("sign in"))
	must(t, setRoutes(t, c.Nodes[0].API, "guard", "shop.test/admin*"))
	c.Deploy("w", cachingWorker)
	c.Deploy("putter", `export default { async fetch() {
		await caches.default.put("http://shop.test/put.js", new Response("planted", { headers: { "Cache-Control": "max-age=60" } }));
		return caches.default.match("http://shop.test/put.js") } }`)
	for _, n := range c.Nodes {
		n.Expect("putter", "planted")
		n.Expect("shop.test/put.js", "the origin's /put.js")
		n.Expect(fetching("w", "http://shop.test/upload.js", object{"cf": object{"cacheKey": "http://shop.test/key.js"}}), "the origin's /upload.js")
		n.Expect("shop.test/key.js", "the origin's /key.js")
		n.Expect(fetching("w", "http://shop.test/admin", object{"cf": object{"resolveOverride": "shop.test"}}), "sign in")
		n.Expect(fetching("w", "http://shop.test:9999/admin", object{}), "sign in")
	}
}

func TestEntriesAndPurgesBelongToAZone(t *testing.T) {
	t.Parallel()
	origin := startSite(t)
	c := homeAndForward(t, "--allow-outbound", "127.0.0.1/32")
	n := c.Nodes[0]
	first := addZone(t, c, "first.test", apitypes.ZoneSettings{})
	second := addZone(t, c, "second.test", apitypes.ZoneSettings{})
	addZone(t, c, "third.test", apitypes.ZoneSettings{})
	c.Deploy("shared", cachingWorker)
	c.Deploy("own", cachingWorker)
	must(t, setRoutes(t, n.API, "shared", "first.test/*", "second.test/*"))
	must(t, setRoutes(t, n.API, "own", "third.test/*"))

	const key = "&url=https://first.test/k"
	for _, n := range c.Nodes {
		for _, zone := range []string{"first.test", "second.test", "third.test"} {
			n.Expect(zone+"/?do=match"+key+n.Name, "none")
			n.Expect(zone+"/?do=put"+key+n.Name, "done")
			n.Expect(zone+"/?do=match"+key+n.Name, "kept")
		}
	}
	n.Expect("second.test/?do=delete"+key+n.Name, "true")
	n.Expect("first.test/?do=match"+key+n.Name, "kept")

	home := object{"cf": object{"cacheEverything": true, "cacheKey": "home", "cacheTags": []string{"page"}}}
	statuses := func() (all string) {
		for i, zone := range []string{"first.test", "second.test", "third.test"} {
			all += c.Nodes[i%2].Get(fetching(zone, origin.URL+"/"+zone, home)).Header.Get("Cf-Cache-Status") + " "
		}
		return all
	}
	equal(t, "one key in three zones", statuses()+statuses(), "MISS MISS MISS HIT HIT HIT ")
	for _, what := range []object{
		{"purge_everything": true},
		{"tags": []string{"page"}},
		{"hosts": []string{"127.0.0.1"}},
		{"prefixes": []string{"127.0.0.1/"}},
		{"files": []string{origin.URL + "/first.test", origin.URL + "/second.test"}},
		{"files": []string{"home"}},
	} {
		purge(t, n, first, what)
		equal(t, fmt.Sprint("after the first zone's purge of ", what), statuses(), "MISS HIT HIT ")
		purge(t, n, second, what)
		equal(t, fmt.Sprint("after the second zone's purge of ", what), statuses(), "HIT MISS HIT ")
	}
}

func TestAPurgeHoldsAfterTheStoreWasRestored(t *testing.T) {
	t.Parallel()
	origin := startSite(t)
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	zone := addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL})
	hearth := testbed.CLI(t, n.API)
	backups := filepath.Join(t.TempDir(), "backups")
	hearth.Run("store", "backup", c.Store, backups)
	// The catalog gets far ahead of its backup.
	for range 10 {
		purge(t, n, zone, object{"tags": []string{"other"}})
	}
	n.Expect("example.com/app.js", "1")
	n.Stop()
	must(t, os.RemoveAll(c.Store))
	hearth.Run("store", "restore", backups, c.Store)
	n.Start()
	purge(t, n, zone, object{"purge_everything": true})
	n.Expect("example.com/app.js", "2")
}
