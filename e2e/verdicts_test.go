package e2e

import (
	_ "embed"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// Nothing is accepted and then ignored. The tests of this file, of s3headers_test.go and of
// settings_test.go each walk a list that Cloudflare or AWS publishes, and fail on a member that has
// no verdict. A member is honoured, is refused by name, or is a hint that can change no result.

// expectVerdicts fails unless the members of a list are exactly those that have a verdict.
func expectVerdicts[V any](t *testing.T, members []string, verdicts map[string]V) {
	t.Helper()
	for _, member := range members {
		if _, found := verdicts[member]; !found {
			t.Errorf("%s has no verdict", member)
		}
	}
	for member := range verdicts {
		if !slices.Contains(members, member) {
			t.Errorf("%s has a verdict, and is not on the list", member)
		}
	}
}

var memberLine = regexp.MustCompile(`(?m)^  (?:readonly |get )?(\w+)\??[:(<]`)

// membersOf returns those of an interface or a class in @cloudflare/workers-types.
func membersOf(t *testing.T, name string) (members []string) {
	types, err := os.ReadFile(testbed.Root("node_modules/@cloudflare/workers-types/index.d.ts"))
	must(t, err)
	declaration := regexp.MustCompile(`(?ms)^(?:interface|declare abstract class|type) ` + name + `\b.*?^}`).Find(types)
	for _, match := range memberLine.FindAllSubmatch(declaration, -1) {
		members = append(members, string(match[1]))
	}
	equal(t, name+" has members", len(members) > 0, true)
	return members
}

//go:embed testdata/options.js
var optionsWorker string

var bindingInterfaces = strings.Fields(`
	KVNamespaceGetOptions KVNamespacePutOptions KVNamespaceListOptions
	R2GetOptions R2PutOptions R2MultipartOptions R2UploadPartOptions R2ListOptions R2Conditional R2HTTPMetadata
	D1Database D1DatabaseSession D1PreparedStatement
	Queue QueueSendOptions QueueSendBatchOptions MessageSendRequest QueueRetryOptions
	Cache CacheQueryOptions
	DurableObjectStorage SqlStorage SyncKvStorage SyncKvListOptions
	DurableObjectListOptions DurableObjectGetOptions DurableObjectPutOptions
	DurableObjectGetAlarmOptions DurableObjectSetAlarmOptions
	DurableObjectNamespaceGetDurableObjectOptions DurableObjectNamespaceNewUniqueIdOptions`)

func TestEveryOptionOfABindingHasAVerdict(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	create(c, "r2/buckets", object{"name": "bucket"})
	create(c, "queues", object{"queue_name": "jobs"})
	c.Deploy("app", optionsWorker, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Thing"}}, "bindings", bindings(
		object{"type": "kv_namespace", "name": "KV", "namespace_id": create(c, "storage/kv/namespaces", object{"title": "kv"})},
		object{"type": "d1", "name": "DB", "id": create(c, "d1/database", object{"name": "db"})},
		object{"type": "r2_bucket", "name": "BUCKET", "bucket_name": "bucket"},
		object{"type": "queue", "name": "QUEUE", "queue_name": "jobs"},
		object{"type": "durable_object_namespace", "name": "THINGS", "class_name": "Thing"},
	))
	consume(c, "jobs", object{"settings": object{"batch_size": 10, "max_retries": 2, "max_wait_time_ms": 0}})

	// R2Range is a union, and no interface.
	members := []string{"R2Range.offset", "R2Range.length", "R2Range.suffix"}
	for _, name := range bindingInterfaces {
		for _, member := range membersOf(t, name) {
			members = append(members, name+"."+member)
		}
	}
	for _, n := range c.Nodes {
		verdicts := decode[map[string]string](t, n.Get("app").Body)
		expectVerdicts(t, members, verdicts)
		for member, verdict := range verdicts {
			if !slices.Contains([]string{"honoured", "refused", "hint"}, verdict) {
				t.Errorf("%s through %s: %s", member, n.Name, verdict)
			}
		}
	}
}

// hint is the verdict on a member that can change no result. It has the reason.
func hint(string) func(*testing.T) { return func(*testing.T) {} }

func TestEveryOptionOfFetchHasAVerdict(t *testing.T) {
	t.Parallel()
	origin := startSite(t)
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "echo ", r.Host) }))
	defer echo.Close()
	c := homeAndForward(t, "--allow-outbound", "127.0.0.1/32")
	zone := addZone(t, c, "example.com", apitypes.ZoneSettings{Origin: origin.URL})
	addZone(t, c, "example.org", apitypes.ZoneSettings{Origin: echo.URL})
	c.Deploy("w", cachingWorker)
	must(t, setRoutes(t, c.Nodes[0].API, "w", "www.example.org/*"))

	with := func(path string, cf object) string { return fetching("w", "http://example.com"+path, object{"cf": cf}) }
	none := object{}
	twice := func(t *testing.T, path string, cf object, want string) {
		t.Helper()
		equal(t, fmt.Sprint(path, " with ", cf), story(c, 2, with(path, cf)), want)
	}
	refused := func(name string, value any) func(*testing.T) {
		return func(t *testing.T) {
			for _, n := range c.Nodes {
				contains(t, n.Get(with("/refused", object{name: value})), "400", "cf."+name)
			}
		}
	}
	stripped := func(option, header string) func(*testing.T) {
		return func(t *testing.T) {
			path := "/" + option + ".js?" + header + "=x"
			for _, n := range c.Nodes {
				equal(t, header, n.Get(with(path, object{option: true})).Header.Get(header), "")
				equal(t, header+" without the option", n.Get(with(path+"&Other=1", none)).Header.Get(header), "x")
			}
		}
	}
	verdicts := map[string]func(*testing.T){
		"cacheEverything": func(t *testing.T) {
			twice(t, "/page", none, "DYNAMIC:1 DYNAMIC:2")
			twice(t, "/page", object{"cacheEverything": true}, "MISS:3 HIT:3")
		},
		"cacheKey": func(t *testing.T) {
			twice(t, "/first.js", object{"cacheKey": "one"}, "MISS:1 HIT:1")
			twice(t, "/second.js", object{"cacheKey": "one"}, "HIT:1 HIT:1")
		},
		"cacheTags": func(t *testing.T) {
			twice(t, "/tagged.js", object{"cacheTags": []string{"red"}}, "MISS:1 HIT:1")
			purge(t, c.Nodes[0], zone, object{"tags": []string{"red"}})
			twice(t, "/tagged.js", none, "MISS:2 HIT:2")
		},
		"cacheTtl": func(t *testing.T) {
			twice(t, "/ttl?Cache-Control=", object{"cacheTtl": 60.5}, "MISS:1 HIT:1")
			twice(t, "/ttl.js", object{"cacheTtl": "-1"}, "BYPASS:1 BYPASS:2")
			refused("cacheTtl", true)(t)
		},
		"cacheTtlByStatus": func(t *testing.T) {
			twice(t, "/status?Cache-Control=", object{"cacheTtlByStatus": object{"200": 60, "200-299": -1}}, "MISS:1 HIT:1")
			twice(t, "/status.js", object{"cacheTtlByStatus": object{"200-299": -1}}, "BYPASS:1 BYPASS:2")
			refused("cacheTtlByStatus", object{"2xx": 60})(t)
		},
		"cacheControl": func(t *testing.T) {
			twice(t, "/control?Cache-Control=max-age=0", object{"cacheControl": "max-age=60"}, "MISS:1 HIT:1")
			twice(t, "/control.js", object{"cacheControl": "no-store"}, "BYPASS:1 BYPASS:2")
			twice(t, "/control?Cache-Control=private", object{"cacheControl": "max-age=60"}, "BYPASS:1 BYPASS:2")
		},
		"cacheDeceptionArmor": func(t *testing.T) {
			twice(t, "/account/x.css?Content-Type=text/html", object{"cacheDeceptionArmor": true}, "BYPASS:1 BYPASS:2")
			twice(t, "/x.css?Content-Type=text/css", object{"cacheDeceptionArmor": true}, "MISS:1 HIT:1")
		},
		"stripEtags":        stripped("stripEtags", "Etag"),
		"stripLastModified": stripped("stripLastModified", "Last-Modified"),
		"resolveOverride": func(t *testing.T) {
			elsewhere := strings.Replace(echo.URL, "127.0.0.1", "elsewhere.test", 1)
			for _, n := range c.Nodes {
				n.Expect("example.com/moved.js", "1")
				n.Expect(with("/moved.js", object{"resolveOverride": "eu.example.org"}), "echo example.com")
				n.Expect(fetching("w", elsewhere, object{"cf": object{"resolveOverride": "127.0.0.1"}}), "echo "+elsewhere[len("http://"):])
				contains(t, n.Get(fetching("w", elsewhere, object{"cf": object{"resolveOverride": "127.0.0.2"}})), "403", "private addresses")
			}
		},

		"image":   refused("image", object{"width": 10}),
		"polish":  refused("polish", "lossy"),
		"vary":    refused("vary", object{"default": object{"action": "normalize"}}),
		"grpcWeb": refused("grpcWeb", "convert"),

		"originRangeRequests":         hint("It says how the cache gets a body, and not which."),
		"cacheReserveEligible":        hint("There is one tier of cache."),
		"cacheReserveMinimumFileSize": hint("There is one tier of cache."),
		"respectStrongEtag":           hint("fetch() always gets the origin's ETag as it is."),
		"scrapeShield":                hint("It can only turn off a zone's feature, which no zone has."),
		"apps":                        hint("It can only turn off a zone's feature, which no zone has."),
		"mirage":                      hint("It can only turn off a zone's feature, which no zone has."),
		"minify":                      hint("Minified code means the same, and Cloudflare has withdrawn the feature."),
		"r2":                          hint("It says where a bucket is."),
	}
	expectVerdicts(t, membersOf(t, "RequestInitCfProperties"), verdicts)
	for _, name := range slices.Sorted(maps.Keys(verdicts)) {
		t.Run(name, verdicts[name])
	}
}

// actedOnHeaders are the request headers that Cloudflare's docs say it acts on, or sets in a visitor's place.
var actedOnHeaders = strings.Fields(`
	Cloudflare-Workers-Version-Key Cloudflare-Workers-Version-Overrides Cf-Workers-Preview-Token Cdn-Loop Accept-Encoding Upgrade
	Cf-Connecting-Ip Cf-Connecting-Ipv6 Cf-Pseudo-Ipv4 True-Client-Ip X-Real-Ip X-Forwarded-For X-Forwarded-Proto
	Cf-Ipcountry Cf-Ray Cf-Visitor Cf-Worker`)

func TestEveryRequestHeaderHasAVerdict(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	api := c.Nodes[0].API
	c.Deploy("probe", probe)
	c.Deploy("app", says("old"))
	c.Deploy("app", says("new"))
	c.Deploy("front", `export default { fetch: (request, env) => env.APP.fetch(request) }`, "bindings", bindings(serviceBinding("APP", "app")))
	var versions struct{ Items []struct{ ID string } }
	must(t, api.Call(t.Context(), http.MethodGet, client.ScriptPath("app")+"/versions", nil, &versions))
	newer := versions.Items[0].ID
	older := versions.Items[1].ID
	split := func(percent int) {
		shares := []object{{"version_id": older, "percentage": 100 - percent}, {"version_id": newer, "percentage": percent}}
		must(t, api.Call(t.Context(), http.MethodPost, client.ScriptPath("app")+"/deployments", object{"strategy": "percentage", "versions": shares}, nil))
	}
	// everyWay runs a check at the home and through a forward, for a visitor and through a service binding.
	everyWay := func(check func(n *testbed.Node, worker string)) {
		for _, n := range c.Nodes {
			check(n, "app")
			check(n, "front")
		}
	}
	seen := func(t *testing.T, n *testbed.Node, name, value string) string {
		return decode[struct{ Headers map[string]string }](t, n.Get("probe/headers", name, value).Body).Headers[strings.ToLower(name)]
	}
	verdicts := map[string]func(*testing.T){
		"Cloudflare-Workers-Version-Overrides": func(*testing.T) {
			split(0)
			everyWay(func(n *testbed.Node, worker string) {
				const name = "Cloudflare-Workers-Version-Overrides"
				n.Expect(worker, "new", name, `other="`+older+`", app="`+newer+`"`)
				n.Expect(worker, "old", name, `other="`+newer+`"`)
				n.Expect(worker, "old", name, `app="not in the deployment"`)
			})
		},
		"Cloudflare-Workers-Version-Key": func(t *testing.T) {
			split(50)
			answers := map[string]bool{}
			for user := range 30 {
				key := []string{"Cloudflare-Workers-Version-Key", fmt.Sprint(user)}
				answer := c.Nodes[0].Get("app", key...).Body
				answers[answer] = true
				everyWay(func(n *testbed.Node, worker string) { n.Expect(worker, answer, key...) })
			}
			equal(t, "versions that answered", len(answers), 2)
		},
		"Cf-Workers-Preview-Token": func(t *testing.T) {
			contains(t, c.Nodes[1].Get("app", "Cf-Workers-Preview-Token", "none"), "400", "the session is unknown")
		},
		"Cdn-Loop": func(t *testing.T) { contains(t, c.Nodes[1].Get("app", "Cdn-Loop", "hearth; depth=32"), "1019") },
		"Upgrade":  func(t *testing.T) { webSocket(t, c.Nodes[1]) },
		"X-Forwarded-For": func(t *testing.T) {
			equal(t, "what the Worker sees", seen(t, c.Nodes[1], "X-Forwarded-For", "192.0.2.1"), "192.0.2.1, 127.0.0.1")
		},
	}
	for _, name := range strings.Fields(`Accept-Encoding Cf-Connecting-Ip Cf-Connecting-Ipv6 Cf-Pseudo-Ipv4 True-Client-Ip
		X-Real-Ip X-Forwarded-Proto Cf-Ipcountry Cf-Ray Cf-Visitor Cf-Worker`) {
		verdicts[name] = func(t *testing.T) {
			for _, n := range c.Nodes {
				equal(t, "the visitor's value reaches the Worker", seen(t, n, name, "made-up") == "made-up", false)
			}
		}
	}
	expectVerdicts(t, actedOnHeaders, verdicts)
	for _, name := range actedOnHeaders {
		t.Run(name, verdicts[name])
	}
}
