package e2e

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
)

//go:embed testdata/logged.js
var loggedWorker string

var observed = []any{"observability", object{"enabled": true}}

func keptLogs(t *testing.T, api client.Client, worker, query string) []logs.Found {
	t.Helper()
	var page logs.Page
	must(t, api.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts/{account}/workers/"+worker+"/logs?limit=1000&"+query, nil, &page))
	return page.Records
}

// awaitKept waits until a search finds a record whose JSON has all the parts.
func awaitKept(t *testing.T, api client.Client, worker, query string, parts ...string) {
	t.Helper()
	eventually(t, fmt.Sprint(worker, " has a record with ", parts), func() bool {
		time.Sleep(200 * time.Millisecond)
		return slices.ContainsFunc(keptLogs(t, api, worker, query), func(r logs.Found) bool {
			text, _ := json.Marshal(r)
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(string(text), part) })
		})
	})
}

func TestEveryKindOfInvocationIsKept(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var exported strings.Builder
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		batch, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if r.URL.Path == "/v1/logs" {
			exported.Write(batch)
		}
	}))
	t.Cleanup(collector.Close)
	c := testbed.NewCluster(t, "--otlp-endpoint", collector.URL, "--otlp-logs").Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	create(c, "queues", object{"queue_name": "jobs"})
	c.Deploy("plain", loggedWorker, observed...)
	c.Deploy("quiet", loggedWorker)
	c.Deploy("app", loggedWorker, append(observed, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Bell"}}, "bindings", bindings(
		object{"type": "durable_object_namespace", "name": "BELLS", "class_name": "Bell"},
		object{"type": "service", "name": "INNER", "service": "quiet", "entrypoint": "Inner"},
		object{"type": "queue", "name": "QUEUE", "queue_name": "jobs"}))...)
	consume(c, "jobs", object{"settings": object{"max_wait_time_ms": 0}})
	following := testbed.Start(t, hearth.Cmd("logs", "plain", "--follow"))

	// Lines go to their own requests, in a Worker whose requests are invocations and in one whose are not.
	const together = 10
	var visitors sync.WaitGroup
	for i := range 2 * together {
		visitors.Go(func() { n.Get(fmt.Sprintf("%s/say/w%d?secret=1", []string{"plain", "app"}[i%2], i)) })
	}
	visitors.Wait()
	rayOf := func(url string) string { return "ray=" + n.Get(url).Header.Get("Cf-Ray") }
	late := rayOf("plain/late")
	call := rayOf("app/call")
	ring := rayOf("app/ring")
	n.Expect("app/arm", "true")
	n.Expect("app/send/letter", "done")
	n.Expect("quiet/say/unheard", "done")
	n.Get("quiet/throw/loud")
	n.Get("quiet/hoard")

	awaitKept(t, n.API, "plain", late, "much later")
	awaitKept(t, n.API, "app", ring, `"entrypoint":"Bell"`, `"object":"front door"`, `"status":201`)
	awaitKept(t, n.API, "app", "", `"event":"rpc"`, `"detail":"arm"`, "armed 1")
	awaitKept(t, n.API, "app", "errors=true", `"event":"alarm"`, "the bell is cracked", "index.js:")
	awaitKept(t, n.API, "app", "search=LETTER", `"event":"queue"`, `"detail":"jobs"`, "got letter")
	awaitKept(t, n.API, "quiet", call, `"detail":"fail"`, "no such order")
	awaitKept(t, n.API, "quiet", "", "/throw/loud", "RangeError")
	awaitKept(t, n.API, "quiet", "", "/hoard", `"outcome":"exceededMemory"`)
	awaitKept(t, n.API, "quiet", "", `"event":"kill"`, "limit of memory")
	equal(t, "what is kept without observability", len(keptLogs(t, n.API, "quiet", "search=say")), 0)
	for _, worker := range []string{"plain", "app"} {
		eventually(t, "all requests are kept", func() bool { return len(keptLogs(t, n.API, worker, "search=/say/")) >= together })
		for _, r := range keptLogs(t, n.API, worker, "search=/say/") {
			word := r.URL[strings.LastIndex(r.URL, "/")+1:]
			for _, line := range r.Lines {
				equal(t, fmt.Sprintf("%q is a line of %s", line.Text, r.URL), regexp.MustCompile(`^(before|\{ after:) '?`+word+`\b`).MatchString(line.Text), true)
			}
		}
		contains(t, hearth.Run("logs", worker, "/say/"), "before w1", "error: { after: 'w1", "200  ok")
	}

	eventually(t, "--follow shows them", func() bool { return strings.Contains(following.Output(), "much later") })
	equal(t, "times that it shows a line", strings.Count(following.Output(), "before w0\n"), 1)
	equal(t, "errors", strings.Count(hearth.Run("logs", "plain", "--errors", "--json"), "\n"), 0)
	contains(t, hearth.Fail("logs", "plain", "--since", "soon"), "10m")
	unpacked, err := exec.Command("zcat", filesIn(t, c.Store, "/errors/")...).Output()
	must(t, err)
	contains(t, string(unpacked), `"message":"loud"`)
	mu.Lock()
	defer mu.Unlock()
	contains(t, exported.String(), `{"stringValue":"before w0"}`, `{"key":"exception.message","value":{"stringValue":"loud"}}`)
	equal(t, "a query is kept", strings.Contains(exported.String(), "secret=1"), false)
}

func TestAnExceptionOutlastsItsNode(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--policy", "local", "--drain-delay", "0s").Grow(3)
	stopped := c.Nodes[0]
	killed := c.Nodes[1]
	other := c.Nodes[2]
	acme := clientFrom(testbed.CLI(t, other.API).Run("account", "create", "acme"))
	project(t, &testbed.Node{API: acme}, "shop", `"upload_source_maps": true, "minify": true, "observability": {"enabled": true}`,
		"index.js", `import { pay } from "./lib/pay.ts"; export default { fetch: (request) => request.url.endsWith("/pay") ? pay() : new Response() }`,
		"lib/pay.ts", "export function pay(): never {\n\n  throw new Error(\"declined\");\n}\n").Run("deploy")
	steady := paced(t, killed, 100*time.Millisecond, "shop.acme.localhost/steady")
	ray := stopped.Get("shop.acme.localhost/pay").Header.Get("Cf-Ray")
	stopped.Stop()
	must(t, os.RemoveAll(stopped.Data))
	hearth := testbed.CLI(t, acme)
	contains(t, hearth.Run("logs", "shop", "--errors", "--ray", ray), "GET http://shop.acme.localhost/pay", "500", "Error: declined", "lib/pay.ts:3:")
	var series apitypes.Series
	must(t, acme.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts/{account}/workers/shop/figures", nil, &series))
	equal(t, "errors in its figures", series.Total.Errors, 1)
	equal(t, "they have latencies and starts", series.Total.P99 > 0 && series.Total.Starts > 0, true)

	steady.flow(t, 1)
	before := steady.sent.Load() - 1
	time.Sleep(10 * time.Second)
	killed.Kill()
	steady.stop()
	kept := len(keptLogs(t, acme, "shop", "search=steady"))
	t.Logf("%d of %d requests were kept", kept, steady.sent.Load())
	equal(t, "all from 10 s before the kill are kept", int64(kept) >= before && kept > 0, true)

	testbed.CLI(t, other.API).Run("account", "quota", "acme", "--logs", "1")
	contains(t, hearth.Run("account", "usage"), "Its logs take 0")
	other.Get("shop.acme.localhost/late")
	eventually(t, "a record beyond the quota is counted as dropped", func() bool {
		must(t, acme.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts/{account}/workers/shop/figures", nil, &series))
		return series.Total.Dropped > 0
	})
	equal(t, "records beyond the quota", len(keptLogs(t, acme, "shop", "search=late")), 0)
}

func TestTenantsAndWorkersSeeOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	acme := clientFrom(hearth.Run("account", "create", "acme"))
	stranger := clientFrom(hearth.Run("account", "create", "stranger"))
	post := func(path string, body object) {
		must(t, acme.Call(t.Context(), http.MethodPost, "/accounts/{account}/"+path, body, nil))
	}
	post("queues", object{"queue_name": "jobs"})
	post("workers/dispatch/namespaces", object{"name": "users"})
	for _, name := range []string{"private", "open"} {
		must(t, acme.Deploy(t.Context(), name, testbed.Metadata(), testbed.Module(says(name))))
	}
	must(t, acme.Upload(t.Context(), "/accounts/{account}/workers/dispatch/namespaces/users/scripts/open", testbed.Metadata(), testbed.Module(says(""))))
	limited := clientFrom(hearth.Run("token", "create", "acme", "limited", "--workers", "open"))
	withZones := clientFrom(hearth.Run("token", "create", "acme", "zoned", "--workers", "open", "--scopes", "workers,zones"))

	account := "/hearth/v1/accounts/" + acme.Account
	paths := []string{
		account + "/usage", "/hearth/v1/audit?account=acme", "/accounts/" + acme.Account + "/queues/jobs/hearth_messages",
		"/accounts/" + acme.Account + "/workers/scripts/private/settings", "/accounts/" + acme.Account + "/workers/domains",
	}
	for _, worker := range []string{"/workers/private", "/namespaces/users/workers/open"} {
		paths = append(paths, account+worker, account+worker+"/logs", account+worker+"/figures")
	}
	for _, path := range paths {
		must(t, acme.Call(t.Context(), http.MethodGet, path, nil, nil))
		for _, as := range []client.Client{stranger, limited} {
			contains(t, as.Call(t.Context(), http.MethodGet, path, nil, nil), "Authentication error")
		}
	}
	for _, path := range []string{"/hearth/v1/session", "/hearth/v1/overview?account=" + acme.Account, "/accounts/{account}/workers/scripts"} {
		for _, as := range []client.Client{stranger, limited} {
			var answer any
			must(t, as.Call(t.Context(), http.MethodGet, path, nil, &answer))
			for _, secret := range []string{"private", "users", n.APIListen} {
				equal(t, path+" shows "+secret, strings.Contains(fmt.Sprint(answer), secret), false)
			}
		}
	}
	contains(t, limited.Deploy(t.Context(), "private", testbed.Metadata(), testbed.Module(says(""))), "only for the Workers open")
	hearth.Run("zone", "add", "acme.example", "--account", "acme")
	project(t, &testbed.Node{API: withZones}, "open", `"routes": ["acme.example/*"]`, "index.js", says("redeployed")).Run("deploy")
	n.Expect("acme.example/", "redeployed")
	contains(t, testbed.CLI(t, limited).Run("status"), "1 of 1 Workers", "open")

	domain := object{"origins": []object{{"hostname": "pay.acme.example"}}, "override_existing_origin": true}
	must(t, acme.Call(t.Context(), http.MethodPut, client.ScriptPath("private")+"/domains/records", domain, nil))
	contains(t, withZones.Call(t.Context(), http.MethodPut, client.ScriptPath("open")+"/domains/records", domain, nil), "is a custom domain of")
	withCart := testbed.Module(says("") + "\nexport class Cart {}")
	migrating := func(step string, value any) object {
		return testbed.Metadata("migrations", object{"new_tag": "v1", step: []any{value}})
	}
	must(t, acme.Deploy(t.Context(), "private", migrating("new_sqlite_classes", "Cart"), withCart))
	transfer := migrating("transferred_classes", object{"from_script": "private", "from": "Cart", "to": "Cart"})
	contains(t, limited.Deploy(t.Context(), "open", transfer, withCart), "changes another Worker")

	tenant := testbed.CLI(t, acme)
	contains(t, tenant.Run("status"), "private", "users/open")
	contains(t, tenant.Run("account", "usage"), "acme has 3 Workers")
	contains(t, tenant.Run("account", "audit"), "/workers/scripts/private")
	equal(t, "another's audit log", strings.Contains(testbed.CLI(t, stranger).Run("account", "audit"), "private"), false)
}

func TestAWorkerHasNotTheLogsOfOneThatHadItsName(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	hearth := testbed.CLI(t, n.API)
	for _, word := range []string{"earlier", "later"} {
		c.Deploy("app", `export default { fetch() { throw new Error("`+word+`") } }`)
		n.Get("app")
		eventually(t, "the exception is kept", func() bool { return strings.Contains(hearth.Run("logs", "app"), word) })
		equal(t, "it has the earlier one's", strings.Contains(hearth.Run("logs", "app"), "earlier"), word == "earlier")
		must(t, n.API.Call(t.Context(), http.MethodDelete, client.ScriptPath("app"), nil, nil))
	}
}

func TestWhatAWorkerWantsLeftOutIsNotKept(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	const code = `export default { fetch(request) {
		const path = new URL(request.url).pathname;
		if (path !== "/silent-path") console.log("a printed line");
		if (path === "/throwing-path") throw new Error("a thrown error");
		return new Response() } }`
	for name, logs := range map[string]string{"unstored": `"persist": false`, "lines": `"invocation_logs": false`, "all": ""} {
		project(t, c.Nodes[0], name, `"observability": {"logs": {"enabled": true`+strings.TrimSuffix(", "+logs, ", ")+`}}`, "index.js", code).Run("deploy")
		for _, n := range c.Nodes {
			for _, path := range []string{"/silent-path", "/printing-path", "/throwing-path"} {
				n.Get(name + path)
			}
		}
	}
	// A node that stops writes all that it has.
	for _, n := range c.Nodes {
		n.Stop()
		equal(t, "the node's log has a line", regexp.MustCompile(`a printed line.*unstored|unstored.*a printed line`).MatchString(n.Output()), false)
	}
	api := c.Nodes[0].Start().API
	kept := func(worker string) string {
		text, _ := json.Marshal(keptLogs(t, api, worker, ""))
		return string(text)
	}
	contains(t, kept("all"), "silent-path", "a printed line", "a thrown error")
	contains(t, kept("lines"), "a printed line", "a thrown error")
	equal(t, "requests are kept", strings.Contains(kept("lines"), "-path"), false)
	equal(t, "records without invocation logs", len(keptLogs(t, api, "lines", "")), 4)
	equal(t, "records without persist", len(keptLogs(t, api, "unstored", "")), 0)
	var settings json.RawMessage
	must(t, api.Call(t.Context(), http.MethodGet, client.ScriptPath("unstored")+"/settings", nil, &settings))
	contains(t, string(settings), `"persist":false`)
}

func TestAWorkerHasNothingOfADeletedOneWithItsName(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	api := c.Nodes[0].API
	visit := func(times int) {
		c.Deploy("app", says("hi"))
		for i := range times {
			c.Nodes[i%2].Expect("app", "hi")
		}
	}
	visit(10)
	must(t, api.Call(t.Context(), http.MethodDelete, client.ScriptPath("app"), nil, nil))
	visit(3)
	var series apitypes.Series
	var used apitypes.Usage
	key := catalog.KeyOf(api.Account, "app")
	// A request is counted just after it is answered.
	eventually(t, "the requests are counted", func() bool {
		must(t, api.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts/{account}/workers/app/figures", nil, &series))
		must(t, api.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts/default/usage", nil, &used))
		return series.Total.Requests >= 3 && used.Counts[key].Requests >= 3
	})
	equal(t, "figures", series.Total.Requests, 3)
	equal(t, "usage", used.Counts[key].Requests, 3)
	equal(t, "the deleted Worker's usage", used.Counts[key+" (deleted)"].Requests, 10)
}
