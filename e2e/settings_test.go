package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// schema is the part of JSON Schema that leads to further settings.
type schema struct {
	Ref                 string `json:"$ref"`
	AllOf, AnyOf, OneOf []*schema
	Items               json.RawMessage
	Properties          map[string]*schema
	Definitions         map[string]*schema
}

// walk adds the path of each setting, and goes no further below one for which isWhole reports true.
func (root *schema) walk(s *schema, prefix string, isWhole func(string) bool, found map[string]bool) {
	next := slices.Concat(s.AllOf, s.AnyOf, s.OneOf)
	if s.Ref != "" {
		name, _ := url.PathUnescape(path.Base(s.Ref))
		next = append(next, root.Definitions[name])
	}
	if item := new(schema); json.Unmarshal(s.Items, item) == nil {
		next = append(next, item)
	}
	for _, inner := range next {
		root.walk(inner, prefix, isWhole, found)
	}
	for name, inner := range s.Properties {
		// An environment has the same settings again.
		if setting := prefix + name; setting != "env" {
			found[setting] = true
			if !isWhole(setting) {
				root.walk(inner, setting+".", isWhole, found)
			}
		}
	}
}

const exportsEachKind = `import { DurableObject, WorkflowEntrypoint } from "cloudflare:workers";
	export class Flow extends WorkflowEntrypoint {}
	export class Box extends DurableObject {}
	export default { fetch: () => new Response() }`

func TestEverySettingOfWranglerHasAVerdict(t *testing.T) {
	t.Parallel()
	table, err := os.ReadFile("testdata/settings.tsv")
	must(t, err)
	verdicts := map[string][]string{}
	for line := range strings.Lines(string(table)) {
		if !strings.HasPrefix(line, "#") {
			cells := strings.Split(strings.TrimSpace(line), "\t")
			verdicts[cells[0]] = cells[1:]
		}
	}
	text, err := os.ReadFile(testbed.Root("node_modules/wrangler/config-schema.json"))
	must(t, err)
	root := new(schema)
	must(t, json.Unmarshal(text, root))
	isWhole := func(setting string) bool {
		return verdicts[setting] == nil || verdicts[setting][0] != "honoured" && verdicts[setting][0] != "hint"
	}
	needed := map[string]bool{}
	root.walk(root, "", isWhole, needed)
	// Those that are listed although they need not be must exist too.
	existing := map[string]bool{}
	root.walk(root, "", func(setting string) bool { return verdicts[setting] == nil }, existing)
	for setting := range verdicts {
		if existing[setting] {
			needed[setting] = true
		}
	}
	expectVerdicts(t, slices.Collect(maps.Keys(needed)), verdicts)

	n := testbed.NewCluster(t).Grow(1).Nodes[0]
	must(t, n.API.Deploy(t.Context(), "a", testbed.Metadata(), testbed.Module(says("a"))))
	var named string
	for setting, verdict := range verdicts {
		switch verdict[0] {
		case "honoured":
			contains(t, verdict[1], "Test")
			named += verdict[1] + " "
		case "refused":
			t.Run(setting, func(t *testing.T) {
				t.Parallel()
				name := strings.NewReplacer(".", "-", "_", "-").Replace(setting)
				config := strings.ReplaceAll(verdict[1][1:len(verdict[1])-1], `"flow"`, fmt.Sprintf("%q", name))
				contains(t, project(t, n, name, config, "index.js", exportsEachKind).Fail("deploy"), verdict[2])
			})
		default:
			equal(t, setting+" has a known verdict", slices.Contains([]string{"hint", "supplied", "local"}, verdict[0]), true)
		}
	}
	expectTestsExist(t, named)
}

// TestRarerSettingsAreFollowed has those that no test of a feature needs.
func TestRarerSettingsAreFollowed(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	status := func(t *testing.T, url string, want int) {
		t.Helper()
		equal(t, url, n.Get(url).Status, want)
	}
	const showsEnv = `export default { fetch: (_, env) => Response.json(env) }`
	for name, try := range map[string]func(*testing.T){
		"assets": func(t *testing.T) {
			project(t, n, "site", `"assets": {"directory": "public", "base_path": "/docs", "html_handling": "none"}`,
				"index.js", says("code"), "public/page.html", "page").Run("deploy")
			n.Expect("site/docs/page.html", "page")
			n.Expect("site/docs/page", "code")
			n.Expect("site/page.html", "code")
		},
		"files of a classic Worker": func(t *testing.T) {
			project(t, n, "classic", `"text_blobs": {"TEXT": "a.txt"}, "data_blobs": {"DATA": "a.txt"}, "wasm_modules": {"WASM": "a.wasm"}, "site": {"bucket": "public"}`,
				"index.js", `addEventListener("fetch", (event) => event.respondWith(__STATIC_CONTENT.get(JSON.parse(__STATIC_CONTENT_MANIFEST)["page.html"])
					.then((page) => new Response([TEXT, DATA.byteLength, WASM instanceof WebAssembly.Module, page].join()))))`,
				"a.txt", "text", "a.wasm", "\x00asm\x01\x00\x00\x00", "public/page.html", "page").Run("deploy")
			n.Expect("classic", "text,4,true,page")
		},
		"variables and secrets": func(t *testing.T) {
			w := project(t, n, "vars", `"vars": {"OLD": "1"}, "unsafe": {"bindings": [{"name": "RAW", "type": "plain_text", "text": "2"}]}`, "index.js", showsEnv)
			w.Run("deploy")
			configure(t, w, "vars", `"keep_vars": true, "secrets": {"required": ["KEY"]}, "unsafe": {"metadata": {"tags": ["unsafe"]}}`)
			contains(t, w.Fail("deploy"), "KEY")
			w.With("3").Run("secret", "put", "KEY")
			w.Run("deploy")
			contains(t, n.Get("vars").Body, `"OLD":"1"`, `"RAW":"2"`, `"KEY":"3"`)
		},
		"addresses": func(t *testing.T) {
			w := project(t, n, "hidden", `"workers_dev": false, "preview_urls": false, "route": {"pattern": "a.rare.test/*", "zone_name": "a.rare.test"}`, "index.js", says("here"))
			version := versionID.FindStringSubmatch(w.Run("deploy"))[1][:8]
			n.Expect("a.rare.test", "here")
			status(t, "hidden", http.StatusNotFound)
			status(t, version+"-hidden", http.StatusNotFound)
			var zones []struct{ ID string }
			must(t, n.API.Call(t.Context(), http.MethodGet, "/zones?name=a.rare.test", nil, &zones))
			configure(t, w, "hidden", fmt.Sprintf(`"preview_urls": true, "route": {"pattern": "b.a.rare.test", "custom_domain": true, "zone_id": %q}`, zones[0].ID))
			version = versionID.FindStringSubmatch(w.Run("deploy"))[1][:8]
			n.Expect("b.a.rare.test", "here")
			n.Expect(version+"-hidden", "here")
			configure(t, w, "hidden", `"routes": [{"pattern": "b.a.rare.test", "custom_domain": true, "enabled": false}]`)
			w.Run("deploy")
			status(t, "b.a.rare.test", http.StatusNotFound)
		},
		"rules, classes and sampling": func(t *testing.T) {
			const made = `"rules": [{"type": "Text", "globs": ["**/*.md"]}], "migrations": [{"tag": "v1", "new_sqlite_classes": ["Box"]}`
			w := project(t, n, "boxes", made+"]", "a.md", "read me", "index.js",
				`import text from "./a.md"; export class Box {}; export default { fetch: () => new Response(text) }`)
			w.Run("deploy")
			configure(t, w, "boxes", made+`, {"tag": "v2", "deleted_classes": ["Box"]}],
				"observability": {"logs": {"enabled": true, "head_sampling_rate": 0.25}, "traces": {"enabled": true, "head_sampling_rate": 0.5}}`)
			w.Run("deploy")
			n.Expect("boxes", "read me")
			var classes, settings json.RawMessage
			must(t, n.API.Call(t.Context(), http.MethodGet, "/accounts/{account}/workers/durable_objects/namespaces", nil, &classes))
			equal(t, "the class is left", strings.Contains(string(classes), "Box"), false)
			must(t, n.API.Call(t.Context(), http.MethodGet, client.ScriptPath("boxes")+"/settings", nil, &settings))
			contains(t, string(settings), `"head_sampling_rate":0.25`, `"head_sampling_rate":0.5`)
		},
		"delays of a queue": func(t *testing.T) {
			create(c, "queues", object{"queue_name": "slow"})
			project(t, n, "delayed", `"kv_namespaces": [{"binding": "KV"}], "queues": {"producers": [{"binding": "QUEUE", "queue": "slow", "delivery_delay": 2}],
				"consumers": [{"queue": "slow", "max_batch_timeout": 0, "retry_delay": 3}]}`, "index.js", `export default {
					async fetch(request, { KV, QUEUE }) {
						if (request.method === "POST") await QUEUE.send(Date.now());
						return new Response((await KV.list()).keys.map(({ metadata }) => metadata).join());
					},
					async queue({ messages: [message] }, { KV }) {
						await KV.put("try " + message.attempts, "", { metadata: Math.floor((Date.now() - message.body) / 1000) });
						if (message.attempts === 1) message.retry();
					} }`).Run("deploy")
			post(n, "delayed")
			var first, second int
			eventually(t, "both tries are made", func() bool {
				found, _ := fmt.Sscanf(n.Get("delayed").Body, "%d,%d", &first, &second)
				return found == 2
			})
			equal(t, fmt.Sprint("tries after ", first, " s and ", second, " s are late enough"), first >= 2 && second >= first+3, true)
		},
		"retention of Workflows": func(t *testing.T) {
			project(t, n, "brief", `"workflows": [{"binding": "FLOW", "name": "brief", "class_name": "Flow",
				"default_retention": {"success_retention": "1 second", "error_retention": "1 second"}}]`, "index.js", `
				import { WorkflowEntrypoint } from "cloudflare:workers";
				export class Flow extends WorkflowEntrypoint { async run({ instanceId }) { if (instanceId === "bad") throw new Error() } }
				export default { async fetch(request, { FLOW }) {
					const id = new URL(request.url).pathname.slice(1);
					if (request.method === "POST") await FLOW.create({ id });
					return new Response(await FLOW.get(id).then(() => "kept", (error) => error.message));
				} }`).Run("deploy")
			for _, id := range []string{"good", "bad"} {
				equal(t, id, post(n, "brief/"+id).Status, http.StatusOK)
				eventually(t, id+" is forgotten", func() bool { return strings.Contains(n.Get("brief/"+id).Body, "not_found") })
			}
		},
	} {
		t.Run(name, try)
	}
}

func TestTheAPIFollowsOrRefusesWhatItIsSent(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	api := c.Nodes[0].API
	call := func(method, path string, body any) error {
		return api.Call(t.Context(), method, "/accounts/{account}/"+path, body, nil)
	}
	get := func(path string) string {
		var result json.RawMessage
		must(t, api.Call(t.Context(), http.MethodGet, "/accounts/{account}/"+path, nil, &result))
		return string(result)
	}
	upload := func(pairs ...any) error {
		return api.Deploy(t.Context(), "refused", testbed.Metadata(pairs...), testbed.Module(exportsEachKind))
	}
	deployStored(c)
	create(c, "r2/buckets", object{"name": "other"})
	c.Deploy("caller", says(""), "tags", []string{"blue"}, "bindings", bindings(serviceBinding("APP", "app")))
	vault := create(c, "secrets_store/stores", object{"name": "main"})
	must(t, call(http.MethodPost, "secrets_store/stores/"+vault+"/secrets", []object{{"name": "KEY", "value": "a", "scopes": []string{"ai_gateway"}}}))

	for words, err := range map[string]error{
		"delete with force":           call(http.MethodDelete, "workers/scripts/app", nil),
		"delete_messages_permanently": call(http.MethodPost, "queues/jobs/purge", object{"delete_messages_permanently": false}),
		"visibility_timeout_ms":       call(http.MethodPost, "queues/jobs/consumers", object{"script_name": "app", "settings": object{"visibility_timeout_ms": 1}}),
		"ciphers":                     call(http.MethodPost, "r2/buckets/bucket/domains/custom", object{"domain": "a.example.com", "ciphers": []string{"a"}}),
		"override_scope":              call(http.MethodPut, "workers/scripts/app/domains/records", object{"override_scope": false}),
		"compatibility_date":          call(http.MethodPatch, "workers/workers/app/versions/latest", object{"compatibility_date": "2026-01-01"}),
		`the scope "workers"`:         upload("bindings", bindings(object{"type": "secrets_store_secret", "name": "A", "store_id": vault, "secret_name": "KEY"})),
		"mitigation_timeout": upload("bindings", bindings(object{"type": "ratelimit", "name": "A", "namespace_id": "1",
			"simple": object{"limit": 1, "period": 10, "mitigation_timeout": 60}})),
		`"frozen"`: upload("exports", object{"Box": object{"type": "durable-object", "state": "frozen"}}),
	} {
		contains(t, err, words)
	}
	w := project(t, c.Nodes[0], "app", "", "index.js", "")
	contains(t, w.Fail("r2", "bucket", "delete", "other", "--jurisdiction", "eu"), "jurisdiction")
	for path, want := range map[string]string{
		"r2/buckets?name_contains=th": `"other"`, "r2/buckets?start_after=bucket": `"other"`, "workers/scripts?tags=blue:yes": `"caller"`,
	} {
		contains(t, get(path), want)
		equal(t, path+" lists too much", strings.Contains(get(path), `"bucket"`) || strings.Contains(get(path), `"app"`), false)
	}
	must(t, call(http.MethodDelete, "workers/scripts/app?force=true", nil))

	project(t, c.Nodes[0], "guarded", `"assets": {"directory": "public"}`, "index.js", says("code"), "public/page.html", "page").Run("deploy")
	c.Deploy("guarded", says("sign in"), "keep_assets", true, "assets", object{"config": object{"serve_directly": false}})
	c.Nodes[0].Expect("guarded/page", "sign in")
}
