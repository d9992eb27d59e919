package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/stored.js
var storedWorker string

// create makes a resource of the account's, and returns its ID.
func create(c *testbed.Cluster, path string, body any) string {
	c.T.Helper()
	var made struct{ ID, UUID string }
	must(c.T, c.Live().API.Call(context.Background(), http.MethodPost, "/accounts/{account}/"+path, body, &made))
	return made.ID + made.UUID
}

// deployStored deploys stored.js as "app", with a resource of each kind.
func deployStored(c *testbed.Cluster, more ...object) {
	c.T.Helper()
	create(c, "r2/buckets", object{"name": "bucket"})
	create(c, "queues", object{"queue_name": "jobs"})
	c.Deploy("app", storedWorker, "bindings", append(more,
		object{"type": "kv_namespace", "name": "KV", "namespace_id": create(c, "storage/kv/namespaces", object{"title": "kv"})},
		object{"type": "d1", "name": "DB", "id": create(c, "d1/database", object{"name": "db"})},
		object{"type": "r2_bucket", "name": "R2", "bucket_name": "bucket"}, object{"type": "queue", "name": "QUEUE", "queue_name": "jobs"},
		object{"type": "ratelimit", "name": "LIMIT", "namespace_id": "1", "simple": object{"limit": 2, "period": 60}}))
}

func consume(c *testbed.Cluster, queue string, fields object) {
	c.T.Helper()
	fields["script_name"] = "app"
	create(c, "queues/"+queue+"/consumers", fields)
}

func happened(t *testing.T, n *testbed.Node) []string {
	t.Helper()
	return decode[[]string](t, n.Get("app/events").Body)
}

func TestTheLargestKVValue(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, c *testbed.Cluster) {
		c.DeployStores()
		n := c.Nodes[0]
		value := make([]byte, 25<<20)
		_, _ = rand.Read(value)
		equal(t, "the status", n.Do(http.MethodPut, "stores/save?key=large", bytes.NewReader(value)).Status, http.StatusOK)
		equal(t, "it is read back", c.Nodes[len(c.Nodes)-1].Get("stores/load?key=large").Body == string(value), true)
	})
}

func TestStorageBindings(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, c *testbed.Cluster) {
		deployStored(c)
		for i, check := range [][2]string{
			{"kv", `["small","ü",6291456,7,null,["a/é b?","large"],true]`},
			{"d1", `[[["one"],["two"]],true]`},
			{"r2", `["781e5e245d69b566979b86e28d23f2c7","234","x/y","é",null,[".hidden:7","a b:3","a/","a:1","meta:10","xxxxxxxxx:300","é&<:4"],["a/b/"],"a//c",null]`},
			{"multipart", `[5242883,"v",true,"end",[7,8]]`},
			{"limit/k", `[true,true]`},
		} {
			if reply := c.Nodes[i%3].Get("app/" + check[0]); reply.Body != check[1] {
				t.Errorf("%s: got %v, want %s", check[0], reply, check[1])
			}
		}
		c.Deploy("other", storedWorker, "compatibility_date", "2023-01-01", "bindings", bindings(object{"type": "d1", "name": "DB", "id": "db"}))
		c.Nodes[2].Expect("other/rows", `[["one"],["two"]]`)
	})
}

func TestQueues(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	deployStored(c)
	n.Expect("app/send/early", `"sent"`)
	consume(c, "jobs", object{"dead_letter_queue": "dead", "settings": object{"batch_size": 1, "max_wait_time_ms": 0, "max_retries": 1, "max_concurrency": 1}})
	consume(c, "dead", object{"settings": object{"max_wait_time_ms": 0}})
	eventually(t, "a message from before the consumer arrives", func() bool { return len(happened(t, n)) > 0 })
	for _, path := range []string{"send/again", "send/poison", "batch", "delay/2"} {
		c.Nodes[1].Expect("app/"+path, `"sent"`)
	}
	var got []string
	eventually(t, "every message has arrived", func() bool {
		got = happened(t, n)
		return len(got) >= 10 && strings.Contains(fmt.Sprint(got), " after ") && strings.Contains(fmt.Sprint(got), "dead poison")
	})
	slices.Sort(got)
	var sent, after int
	_, _ = fmt.Sscanf(got[1], "jobs %d try 1 after %d", &sent, &after)
	equal(t, "the delay is kept: "+got[1], after >= 2000, true)
	equal(t, "deliveries", strings.Join(slices.Compact(slices.Delete(got, 1, 2)), "\n"), `dead poison try 1 dated
jobs again try 1 dated
jobs again try 2 dated
jobs b1 try 1
jobs b2 try 1
jobs b3 try 1
jobs early try 1 dated
jobs poison try 1 dated
jobs poison try 2 dated`)
}

var createdID = regexp.MustCompile(`[0-9a-f]{32}`)

func TestWranglerManagesStorage(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	w := project(t, c.Nodes[1], "app", "", "index.js", storedWorker, "object.bin", "bytes\x00\xff",
		"pairs.json", `[{"key": "b/1", "value": "one", "metadata": {"n": 1}}, {"key": "b/2", "value": "dHdv", "base64": true}]`, "keys.json", `["b/1"]`,
		"seed.sql", "\ufeffBEGIN TRANSACTION;\r\nCREATE TABLE t (s TEXT); -- a; comment\r\nINSERT INTO t VALUES ('semi;colon');\r\nCOMMIT;\r\n",
		"bad.sql", "INSERT INTO t VALUES ('half'); INSERT INTO absent VALUES (1);")
	kv := createdID.FindString(w.Run("kv", "namespace", "create", "settings"))
	w.Run("d1", "create", "db")
	w.Run("r2", "bucket", "create", "bucket")
	w.Run("queues", "create", "jobs")
	secrets := createdID.FindString(w.Run("secrets-store", "store", "create", "main", "--remote"))
	w.Run("secrets-store", "secret", "create", secrets, "--name", "KEY", "--value", "first-value", "--scopes", "workers", "--remote")
	configure(t, w, "app", `"kv_namespaces": [{"binding": "KV", "id": "`+kv+`"}], "d1_databases": [{"binding": "DB", "database_name": "db"}],
		"r2_buckets": [{"binding": "R2", "bucket_name": "bucket"}], "queues": {"producers": [{"binding": "QUEUE", "queue": "jobs"}]},
		"secrets_store_secrets": [{"binding": "SECRET", "store_id": "`+secrets+`", "secret_name": "KEY"}],
		"ratelimits": [{"name": "LIMIT", "namespace_id": "7", "simple": {"limit": 2, "period": 60}}]`)
	w.Run("deploy")
	n.Expect("app/limit/k", "[true,true]")
	n.Expect("app/secret", `"first-value"`)
	var listed []struct{ ID string }
	must(t, n.API.Call(t.Context(), http.MethodGet, "/accounts/{account}/secrets_store/stores/"+secrets+"/secrets", nil, &listed))
	w.Run("secrets-store", "secret", "update", secrets, "--secret-id", listed[0].ID, "--value", "second-value", "--remote")
	n.Expect("app/secret", `"second-value"`)

	inKV := func(args ...string) string {
		return w.Run(slices.Concat([]string{"kv"}, args, []string{"--binding", "KV", "--remote"})...)
	}
	inKV("key", "put", "greeting", "héllo", "--metadata", `{"by":"me"}`, "--ttl", "600")
	inKV("bulk", "put", "pairs.json")
	inKV("bulk", "delete", "keys.json", "--force")
	n.Expect("app/get/greeting", `"héllo"`)
	equal(t, "a value", strings.TrimSpace(inKV("key", "get", "b/2", "--text")), "two")
	equal(t, "the keys", fmt.Sprint(decode[[]struct {
		Name     string
		Metadata object
	}](t, inKV("key", "list"))), "[{b/2 map[]} {greeting map[by:me]}]")

	w.Run("d1", "execute", "db", "--remote", "--yes", "--file", "seed.sql")
	contains(t, w.Fail("d1", "execute", "db", "--remote", "--yes", "--file", "bad.sql"), "no such table: absent")
	results := decode[[]struct{ Results json.RawMessage }](t, w.Run("d1", "execute", "db", "--remote", "--json", "--command", "INSERT INTO t VALUES ('two'); SELECT count(*) AS n FROM t"))
	contains(t, string(results[1].Results), `"n": 2`)
	n.Expect("app/rows", `[["semi;colon"],["two"]]`)
	w.Run("d1", "export", "db", "--remote", "--output", "dump.sql")
	dump, _ := os.ReadFile(filepath.Join(w.Dir, "dump.sql"))
	contains(t, string(dump), "CREATE TABLE t", "'semi;colon'")

	w.Run("r2", "object", "put", "bucket/file", "--file", "object.bin", "--remote")
	n.Expect("app/stream/file", "bytes\x00\xff")
	equal(t, "the object", w.Run("r2", "object", "get", "bucket/file", "--pipe", "--remote"), "bytes\x00\xff")
	contains(t, w.Fail("r2", "bucket", "delete", "bucket"), "not empty")
	w.Run("r2", "object", "delete", "bucket/file", "--remote")
	w.Run("r2", "bucket", "delete", "bucket")
	contains(t, n.Get("app/object/file").Body, "has been deleted")

	n.Expect("app/send/purged", `"sent"`)
	w.Run("queues", "purge", "jobs", "--force")
	w.Run("queues", "consumer", "add", "jobs", "app", "--batch-timeout", "0")
	contains(t, w.Run("queues", "list"), "jobs")
	n.Expect("app/send/kept", `"sent"`)
	eventually(t, "a message arrives", func() bool { return len(happened(t, n)) > 0 })
	equal(t, "messages after a purge", strings.Contains(fmt.Sprint(happened(t, n)), "purged"), false)

	w.Run("d1", "delete", "db", "--skip-confirmation")
	w.Run("kv", "namespace", "delete", "--namespace-id", kv, "--skip-confirmation")
	contains(t, n.Get("app/get/greeting").Body, "has been deleted")
}

func TestStaticAssets(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--max-bundle", "64KiB").Grow(2)
	n := c.Nodes[0]
	large := strings.Repeat("0123456789", 1<<20)
	w := project(t, n, "site", `"assets": {"directory": "public", "binding": "FILES", "not_found_handling": "404-page"}`,
		"index.js", `export default { fetch: (request, env) => request.url.endsWith("/api") ? env.FILES.fetch("http://files/docs/") : env.FILES.fetch(request) }`,
		"public/index.html", "home", "public/docs/index.html", "docs", "public/docs/404.html", "no such doc", "public/é x.txt", "odd", "public/large.bin", large,
		"public/_headers", "\ufeff/docs/*\r\n  X-Section: docs\r\n", "public/_redirects", "/old /docs/ 301\r\n")
	contains(t, w.Run("deploy"), "Uploaded 5 files")
	for _, n := range c.Nodes {
		equal(t, "a page that is missing", n.Get("site/docs/deep/er").Body, "no such doc")
		equal(t, "a header rule", n.Expect("site/docs/", "docs").Header.Get("X-Section"), "docs")
		equal(t, "a redirect rule", n.Get("site/old").Header.Get("Location"), "/docs/")
		equal(t, "an unchanged page", n.Get("site/", "If-None-Match", n.Expect("site/", "home").Header.Get("ETag")).Status, http.StatusNotModified)
		n.Expect("site/api", "docs")
		n.Expect("site/%C3%A9%20x.txt", "odd")
		n.Expect("site/large.bin", large)
	}
	testbed.WriteFiles(t, w.Dir, "public/index.html", "new home")
	contains(t, w.Run("deploy"), "Uploaded 1 file (4 already uploaded)")
	c.Deploy("front", `export default { fetch: (request, env) => env.SITE.fetch(request) }`, "bindings", bindings(serviceBinding("SITE", "site")))
	n.Expect("front/", "new home")
	n.Expect("front/api", "docs")

	testbed.WriteFiles(t, w.Dir, "wrangler.jsonc", `{"name": "site", "compatibility_date": "2026-12-01", "assets": {"directory": "public"}}`)
	contains(t, w.Run("deploy"), "No updated asset files")
	n.Expect("site/", "new home")
	equal(t, "a Worker with no code", n.Get("site/api").Status, http.StatusNotFound)
}

func TestRulesForStaticFilesWorkOrAreRefused(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	w := project(t, c.Nodes[0], "site", `"assets": {"directory": "public"}`, "index.js", says("code"), "public/index.html", "home")
	utf16 := func(text string) string { return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00" }
	for _, bad := range [][3]string{
		{"_headers", "/*\n  X-Place: café\n", "_headers:2: a header can have only ASCII"},
		{"_headers", "/*\n  X-Fine: 1\n  no colon\n", "_headers:3"},
		{"_headers", utf16("/*\n  X-Fine: 1\n"), "not UTF-8"},
		{"_redirects", utf16("/a /b\n"), "not UTF-8"},
		{"_redirects", "/caf\xe9 /b\n", "not UTF-8"},
		{"_redirects", "/a /b\n/* /index.html 200\n", "_redirects:2"},
	} {
		testbed.WriteFiles(t, w.Dir, "public/_headers", "", "public/_redirects", "", "public/"+bad[0], bad[1])
		contains(t, w.Fail("deploy"), bad[2])
	}
	testbed.WriteFiles(t, w.Dir, "public/_headers", "# caf\xe9\r/*\r  X-One: 1\r  X-Two: 2\r", "public/_redirects", "/a /b\r/thé /café 301\r")
	w.Run("deploy")
	for _, n := range c.Nodes {
		equal(t, "a header", n.Expect("site/", "home").Header.Get("X-Two"), "2")
		equal(t, "a redirect", n.Get("site/th%C3%A9").Header.Get("Location"), "/caf%C3%A9")
	}
}
