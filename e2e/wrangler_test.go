package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// project is a wrangler project in a new folder, pointed at a node.
func project(t *testing.T, n *testbed.Node, name, config string, files ...string) testbed.Command {
	w := testbed.Wrangler(t, n.API, testbed.WriteFiles(t, t.TempDir(), files...))
	configure(t, w, name, config)
	return w
}

func configure(t *testing.T, w testbed.Command, name, config string) {
	testbed.WriteFiles(t, w.Dir, "wrangler.jsonc", fmt.Sprintf(`{"name": %q, "main": "index.js", "compatibility_date": %q, %s}`, name, testbed.Date, config))
}

func TestExamplesRunOnceInAClusterOfThree(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, c *testbed.Cluster) {
		for example, check := range map[string][2]string{
			"hono": {"hono/notes/7", `{"id":7,"title":"Note 7"}`},
			"wasm": {"wasm/?n=80", "fibonacci(80) = 23416728348467685\n"},
		} {
			out := testbed.Wrangler(t, c.Nodes[1].API, testbed.Root("examples", example)).Run("deploy")
			contains(t, out, "Worker Startup Time", example+".localhost")
			for _, n := range c.Nodes {
				n.Expect(check[0], check[1])
			}
			equal(t, example+"'s instances", c.Instances(example), 1)
		}
	})
}

var versionID = regexp.MustCompile(`Version ID: +([0-9a-f-]{36})`)

func TestWranglerVersionsAndSecrets(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	code := func(label string) string {
		return `export default { fetch: (_, env) => new Response(["` + label + `", env.A, env.B, env.C].join()) }`
	}
	w := project(t, n, "app", `"vars": {"V": "plain"}`, "index.js", code("one"), "secrets.json", `{"B": "bee-secret", "C": "sea-secret"}`)
	contains(t, w.Run("whoami"), "default", n.API.Account)
	w.Run("deploy")
	w.With("ay-secret\n").Run("secret", "put", "A")
	w.Run("secret", "bulk", "secrets.json")
	n.Expect("app", "one,ay-secret,bee-secret,sea-secret")
	w.Run("secret", "delete", "C")
	equal(t, "secrets", fmt.Sprint(decode[[]struct{ Name string }](t, w.Run("secret", "list"))), "[{A} {B}]")
	must(t, filepath.Walk(c.Dir, func(path string, info os.FileInfo, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), "ay-secret") || strings.HasPrefix(path, c.Store) && strings.Contains(string(content), n.API.Token) {
			t.Errorf("%s has a secret in the clear", path)
		}
		return nil
	}))

	one := versionID.FindStringSubmatch(w.Run("deploy"))[1]
	testbed.WriteFiles(t, w.Dir, "index.js", code("two"))
	two := versionID.FindStringSubmatch(w.Run("versions", "upload", "--tag", "next", "--message", "try it", "--preview-alias", "soon"))[1]
	n.Expect("app", "one,ay-secret,bee-secret,")
	n.Expect(two[:8]+"-app", "two,ay-secret,bee-secret,")
	n.Expect("soon-app", "two,ay-secret,bee-secret,")
	contains(t, w.Run("versions", "list"), one, two, "try it", "Secret Change")
	contains(t, w.Run("versions", "view", two), "next", "fetch", testbed.Date, `env.V ("plain")`)
	contains(t, w.With("x").Fail("secret", "put", "D"), "versions secret put")

	w.Run("versions", "deploy", one+"@75%", two+"@25%", "--yes")
	twos := 0
	sticky := map[string]bool{}
	for range 800 {
		twos += strings.Count(n.Get("app").Body, "two")
		sticky[n.Get("app", "Cloudflare-Workers-Version-Key", "user-1").Body] = true
	}
	if twos < 130 || twos > 270 || len(sticky) != 1 {
		t.Fatalf("%d of 800 requests went to the 25%% version, and one user saw %d versions", twos, len(sticky))
	}
	contains(t, w.Run("deployments", "list"), "(75%) "+one, "(25%) "+two)

	w.Run("versions", "deploy", two, "--yes")
	w.With("new-secret").Run("secret", "put", "A")
	n.Expect("app", "two,new-secret,bee-secret,")
	contains(t, w.Run("rollback", one, "--message", "undo"), "secrets have changed", "* A")
	n.Expect("app", "one,ay-secret,bee-secret,")
	w.With("later").Run("versions", "secret", "put", "C")
	w.Run("rollback", "--yes")
	n.Expect("app", "two,new-secret,bee-secret,")

	w.Run("delete")
	equal(t, "a deleted Worker", n.Get("app").Status, 404)
	eventually(t, "its instances end", func() bool { return c.Sum("instances") == 0 })
}

func TestWranglerModuleKinds(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t).Grow(1).Nodes[0]
	wasm, err := os.ReadFile(testbed.Root("examples", "wasm", "fibonacci.wasm"))
	must(t, err)
	imports := `import text from "./a.txt"; import data from "./b.bin"; import wasm from "./c.wasm";
		const parts = () => [text, data.byteLength, new WebAssembly.Instance(wasm).exports.fibonacci(10)];`
	files := []string{"a.txt", "héllo", "b.bin", "\x00\x01\xff", "c.wasm", string(wasm)}

	project(t, n, "modules", `"compatibility_flags": ["nodejs_compat"], "vars": {"J": {"n": [1]}}, "version_metadata": {"binding": "META"},
		"observability": {"enabled": true}, "upload_source_maps": true`, append(files, "index.js", imports+`
		import { Buffer } from "node:buffer"; import { WorkerEntrypoint } from "cloudflare:workers";
		export default class extends WorkerEntrypoint { fetch() {
			console.log(new Error("here").stack);
			return new Response([...parts(), Buffer.from("hi").toString("hex"), this.env.J.n[0], this.env.META.id.length, Object.keys(this.env)].join());
		} }`)...).Run("deploy")
	n.Expect("modules", "héllo,3,55,6869,1,36,J,META")
	eventually(t, "the log has the place in the source", func() bool { return strings.Contains(n.Output(), "index.js:5:16") })

	for name, date := range map[string]string{"classic": testbed.Date, "old-classic": "2022-01-01"} {
		w := project(t, n, name, `"vars": {"V": "global"}`, append(files, "index.js", imports+`
			addEventListener("fetch", (event) => event.respondWith(new Response([...parts(), V].join())));`)...)
		w.Run("deploy", "--compatibility-date", date)
		n.Expect(name, "héllo,3,55,global", "Hearth-Control", "1")
	}

	// Before 2022-03-21 there is no navigator, unless a flag asks for it.
	w := project(t, n, "dated", ``, append(files, "index.js", imports+`export default { fetch: () => new Response(parts()[1] + typeof navigator) }`)...)
	w.Run("deploy", "--compatibility-date", "2022-01-01")
	n.Expect("dated", "3undefined")
	w.Run("deploy", "--compatibility-date", "2022-01-01", "--compatibility-flags", "global_navigator")
	n.Expect("dated", "3object")
}

func TestWranglerRoutes(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t).Grow(1).Nodes[0]
	site := project(t, n, "site", `"routes": ["*example.com/*", {"pattern": "docs.example.org", "custom_domain": true}]`, "index.js", says("site"))
	site.Run("deploy")
	api := project(t, n, "api", `"routes": [{"pattern": "www.example.com/api/*", "zone_name": "example.com"},
		{"pattern": "docs.example.org/search", "zone_id": "0123456789abcdef0123456789abcdef"}]`, "index.js", says("api"))
	api.Run("deploy")
	for url, worker := range map[string]string{
		"example.com/": "site", "a.b.example.com/api/x": "site", "www.example.com/api": "site", "www.example.com/api/x?y": "api",
		"docs.example.org/any": "site", "docs.example.org/search": "api", "docs.example.org/search?q": "site",
	} {
		n.Expect(url, worker)
	}
	for _, url := range []string{"myexample.com/", "example.org/", "site/"} {
		equal(t, url, n.Get(url).Status, 404)
	}
	configure(t, api, "api", `"routes": ["*example.com/*"]`)
	contains(t, api.Fail("deploy"), `"site" is already assigned`)
	configure(t, api, "api", `"routes": ["example.com/*.jpg"]`)
	contains(t, api.Fail("deploy"), "* may only begin the hostname")
	configure(t, api, "api", `"routes": ["api.example.com/*", {"pattern": "docs.example.org", "custom_domain": true}]`)
	api.Run("deploy")
	n.Expect("www.example.com/api/x", "site")
	n.Expect("docs.example.org/any", "api")
	site.Run("delete")
	equal(t, "a deleted Worker's route", n.Get("example.com/").Status, 404)
	n.Expect("docs.example.org/any", "api")
}

func TestWranglerIsToldWhyADeployFails(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t).Grow(1).Nodes[0]
	w := project(t, n, "app", ``, "index.js", says("live"))
	w.Run("deploy")
	testbed.WriteFiles(t, w.Dir, "index.js", says("broken"))
	for config, want := range map[string]string{
		`"ai": {"binding": "BRAIN"}`:                       `binding "BRAIN" has the type "ai"`,
		`"kv_namespaces": [{"binding": "KV", "id": "1"}]`:  `this account has no KV namespace "1"`,
		`"logpush": true`:                                  `"logpush"`,
		`"compatibility_flags": ["no_such_flag"]`:          "no_such_flag",
		`"compatibility_flags": ["experimental"]`:          "does not allow experimental flags",
		`"secrets": {"required": ["MISSING_SECRET_NAME"]}`: "MISSING_SECRET_NAME",
	} {
		configure(t, w, "app", config)
		contains(t, w.Fail("deploy"), want)
	}
	configure(t, w, "app", ``)
	testbed.WriteFiles(t, w.Dir, "index.js", "function fail() {\n  throw new RangeError('top');\n}\nfail();\n"+says("broken"))
	contains(t, w.Fail("deploy"), "RangeError: top", "index.js:2", "10021")
	n.Expect("app", "live")
}

// A tight limit lets a start be too slow for Hearth, and yet end on any machine when wrangler profiles it.
// It is not parallel, since wrangler gives up profiling on a busy machine.
func TestWranglerProfilesASlowStart(t *testing.T) {
	n := testbed.NewCluster(t, "--startup-cpu", "50ms").Grow(1).Nodes[0]
	w := project(t, n, "slow", ``, "index.js", "let x = 1; for (let i = 0; i < 1e8; i++) x = (Math.imul(x, x) + i) % 1000003;\nglobalThis.x = x;"+says("slow"))
	contains(t, w.Fail("deploy"), "exceeded startup limits", "10021", "worker.cpuprofile")
	profiles, _ := filepath.Glob(filepath.Join(w.Dir, ".wrangler", "tmp", "*", "worker.cpuprofile"))
	equal(t, "profiles written", len(profiles), 1)
}
