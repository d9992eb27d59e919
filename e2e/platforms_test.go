package e2e

import (
	"context"
	_ "embed"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/user.js
var userWorker string

const namespaces = "/accounts/{account}/workers/dispatch/namespaces"

// platform is a dispatcher, a user Worker, an outbound Worker and the service
// that it calls, on as many nodes as there are, and the dispatcher's tail.
type platform struct {
	*testbed.Cluster
	t                                         *testing.T
	dispatcher, user, outbound, service, tail string
}

func createNamespace(n *testbed.Node, t *testing.T, name string) (id string) {
	var made struct {
		ID string `json:"namespace_id"`
	}
	must(t, n.API.Call(t.Context(), http.MethodPost, namespaces, object{"name": name}, &made))
	return made.ID
}

func deployUser(c *testbed.Cluster, namespace, name, code string, pairs ...any) {
	must(c.T, c.Live().API.Upload(context.Background(), namespaces+"/"+namespace+"/scripts/"+name, testbed.Metadata(pairs...), testbed.Module(code)))
}

func newPlatform(t *testing.T, c *testbed.Cluster) *platform {
	at := func(i int, scope, base string) string { return homedAt(c, c.Nodes[i%len(c.Nodes)], scope, base) }
	id := createNamespace(c.Nodes[0], t, "customers")
	p := &platform{c, t, at(0, "", "dispatcher"), at(1, ":"+id, "user"), at(2, "", "outbound"), at(3, "", "service"), at(3, "", "tail")}
	c.Deploy(p.tail, `const flows = [];
		export default {
			async tail(traces) { flows.push(traces.map((t) => ({ ...t, raw: t.event.request?.getUnredacted().headers.authorization }))); await scheduler.wait(2000) },
			fetch: () => Response.json(flows),
		}`)
	c.Deploy(p.service, `import { WorkerEntrypoint } from "cloudflare:workers";
		let hung = 0;
		export default class extends WorkerEntrypoint {
			async stamp(id) { console.log("service", id); if (id === "hang" && !hung++) await scheduler.wait(60000); return "<" + id + ">" }
			fetch() { return new Response("service") }
		}`)
	c.Deploy(p.outbound, `import { env as imported } from "cloudflare:workers";
		export default { async fetch(request, env) {
			await scheduler.wait(Math.random() * 5);
			console.log("outbound", imported.params.id);
			return new Response(await env.SERVICE.stamp(env.params.id) + (env.undeclared ?? ""));
		} }`, "bindings", bindings(serviceBinding("SERVICE", p.service)))
	deployUser(c, "customers", p.user, userWorker, "bindings", bindings(serviceBinding("ALLOWED", p.service)), "tags", []string{"paid"})
	c.Deploy(p.dispatcher, `export default { async fetch(request, env) {
			const url = new URL(request.url), { id = "", user = env.USER, limit = 2, cpu = 5000 } = Object.fromEntries(url.searchParams);
			console.log("dispatcher", id);
			const worker = env.USERS.get(user, {}, { limits: { subRequests: +limit, cpuMs: +cpu }, outbound: { params: { id }, undeclared: 1 } });
			try {
				return url.pathname === "/rpc" ? new Response(await worker.fetcher().out()) : await worker.fetch(request);
			} catch (error) {
				return new Response(error.name + ": " + error.message);
			}
		} }`, "tail_consumers", []object{{"service": p.tail}}, "bindings", bindings(object{"type": "plain_text", "name": "USER", "text": p.user}, object{
		"type": "dispatch_namespace", "name": "USERS", "namespace": "customers",
		"outbound": object{"worker": object{"service": p.outbound}, "params": []object{{"name": "params"}}},
	}))
	return p
}

func (p *platform) get(path string, headers ...string) string {
	return p.Nodes[0].Get(p.dispatcher+path, headers...).Body
}

type trace struct {
	ScriptName, Outcome, DispatchNamespace, Raw string
	ScriptTags                                  []string
	Incomplete                                  bool
	Event                                       struct {
		Request struct {
			URL     string
			Headers map[string]string
		}
		Response  struct{ Status int }
		RPCMethod string
	}
	Logs []struct {
		Level   string
		Message []any
	}
	Exceptions []struct{ Name, Message string }
}

// flows waits until the tail has been called that many times. via is the node to ask.
func (p *platform) flows(via *testbed.Node, count int) (flows [][]trace) {
	eventually(p.t, "the tail has been called", func() bool {
		flows = decode[[][]trace](p.t, via.Get(p.tail).Body)
		return len(flows) >= count
	})
	equal(p.t, "calls of the tail", len(flows), count)
	return flows
}

func summary(flow []trace) string {
	var lines []string
	for _, t := range flow {
		lines = append(lines, fmt.Sprint(strings.TrimRight(t.ScriptName, "0123456789"), " ", t.Outcome, " ", t.Logs, t.Exceptions, t.Incomplete))
	}
	return strings.Join(lines, "\n")
}

func wholeFlow(id string) string {
	return strings.ReplaceAll(`dispatcher ok [{log [dispatcher ID]}] [] false
user ok [{log [user ID]} {warn [user later map[id:ID]]}] [] false
outbound ok [{log [outbound ID]}] [] false
outbound ok [{log [outbound ID]}] [] false
service ok [{log [service ID]}] [] false
service ok [{log [service ID]}] [] false`, "ID", id)
}

func TestAFlowThroughFourWorkers(t *testing.T) {
	for name, c := range map[string]func(*testing.T) *testbed.Cluster{
		"four nodes":         func(t *testing.T) *testbed.Cluster { return testbed.NewCluster(t).Grow(4) },
		"one node":           func(t *testing.T) *testbed.Cluster { return testbed.NewCluster(t).Grow(1) },
		"every send refused": func(t *testing.T) *testbed.Cluster { return testbed.NewCluster(t, "--debug-refuse").Grow(4) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlatform(t, c(t))
			// Asking often through another node would give that one its own copy, with other globals.
			withTail := p.Nodes[0]
			if name == "four nodes" {
				withTail = p.Nodes[3]
			}
			equal(t, "the response", p.get("/flow?id=a", "Authorization", "secret"), "undefined 200 <a> 200 <a> Too many subrequests.")
			flow := p.flows(withTail, 1)[0]
			equal(t, "the flow", summary(flow), wholeFlow("a"))
			user := flow[1]
			equal(t, "the user's trace", fmt.Sprint(user.DispatchNamespace, user.ScriptTags, user.Event.Response, user.Event.Request.Headers["authorization"], " ", user.Raw), "customers[paid] {200}REDACTED secret")
			equal(t, "the method", flow[5].Event.RPCMethod, "stamp")
			for i, worker := range []string{p.dispatcher, p.user, p.outbound, p.service} {
				if name != "four nodes" {
					i = 0
				}
				equal(t, worker+" runs on its node", len(p.PIDs(worker)[p.Nodes[i].Name]) > 0, true)
			}

			equal(t, "an exception", p.get("/throw"), "TypeError: user threw")
			contains(t, summary(p.flows(withTail, 2)[1]), "user exception [] [{TypeError user threw}] false")
			contains(t, p.get("/spin?cpu=20"), "CPU time limit")
			contains(t, summary(p.flows(withTail, 3)[2]), "dispatcher ok", "user exceededCpu [] [] false")
			contains(t, p.get("/flow?user=absent"), "Error: Worker not found")
			equal(t, "a flow with no user", summary(p.flows(withTail, 4)[3]), "dispatcher ok [{log [dispatcher ]}] [] false")
		})
	}
}

func TestConcurrentFlowsAreNotMixedUp(t *testing.T) {
	count := pick(300, 1000)
	// One core for each node keeps the tail's list in one instance.
	p := newPlatform(t, testbed.NewCluster(t, "--cores", "1", "--policy", "local").Grow(1))
	spread := newPlatform(t, testbed.NewCluster(t).Grow(4))
	for _, p := range []*platform{spread, p} {
		var flows sync.WaitGroup
		shed := make(chan struct{}, count)
		for i := range count {
			flows.Go(func() {
				id := fmt.Sprint("f", i)
				path := fmt.Sprint("/flow?id=", id, "&limit=", i%3+1)
				want := "undefined" + strings.Repeat(" 200 <"+id+">", i%3+1) + strings.Repeat(" Too many subrequests.", 2-i%3)
				if i%4 == 0 {
					path = "/rpc?id=" + id
					want = "200 <" + id + ">"
				}
				got := p.get(path)
				for ; strings.Contains(got, "more requests than it can serve"); got = p.get(path) {
					select {
					case shed <- struct{}{}:
					default:
					}
				}
				if got != want {
					t.Errorf("%s: got %q, want %q", path, got, want)
				}
			})
		}
		flows.Wait()
		t.Logf("%d flows were shed and sent again", len(shed))
	}
	var flows [][]trace
	eventually(t, "the tail has every flow", func() bool {
		flows = decode[[][]trace](t, p.Nodes[0].Get(p.tail).Body)
		return len(flows) >= count
	})
	for _, flow := range flows {
		id := flow[0].Logs[0].Message[1]
		for _, trace := range flow {
			for _, log := range trace.Logs {
				if text := fmt.Sprint(log.Message[1]); text != id && text != fmt.Sprint("map[id:", id, "]") {
					t.Fatalf("the flow of %s has:\n%s", id, summary(flow))
				}
			}
		}
	}
}

func TestABusyTailLosesNoFlow(t *testing.T) {
	c := testbed.NewCluster(t, "--cores", "1").Grow(1)
	c.Deploy("slow", `let calls = 0, busy = true;
		export default {
			tail() { calls++; for (let i = 0; busy && i < 1e7; i++) busy = Math.random() < 2 },
			fetch() { busy = false; return Response.json(calls) },
		}`)
	c.Deploy("source", says("ok"), "tail_consumers", []object{{"service": "slow"}})
	sent := 0
	eventually(t, "the tail is refused", func() bool {
		c.Nodes[0].Expect("source", "ok")
		sent++
		return c.Sum("shed_total") > 0
	})
	eventually(t, "the tail has every flow", func() bool { return c.Nodes[0].Get("slow").Body == fmt.Sprint(sent) })
}

func TestAUserWorkerGainsNothingByForging(t *testing.T) {
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.1/32").Grow(2)
	p := newPlatform(t, c)
	n := c.Nodes[0]
	const noContext = "belongs to no running request"

	p.get("/keep?id=rich&limit=100")
	p.flows(n, 1)
	contains(t, p.get("/replay?id=poor&limit=0"), noContext)
	contains(t, p.get("/guess?id=poor"), noContext)
	equal(t, "with no handle", p.get("/shed?id=own"), "200 <own> | 200 <own> | 429 Too many subrequests.\n")
	equal(t, "with the nodes' headers", p.get("/headers?id=own"), "200 <own>")
	p.get("/later?id=late")
	eventually(t, "waitUntil work has fetched, as its own request", func() bool { return p.get("/kept?id=other") == "200 <late>" })

	// The node's own port is one that a Worker without an outbound Worker may reach here.
	contains(t, p.get("/connect?to="+n.Listen), "Error: proxy request failed")
	c.Deploy("free", userWorker)
	n.Expect("free/connect?to="+n.Listen, "connected")

	createNamespace(n, t, "others")
	deployUser(c, "others", "victim", says("reached"))
	other := testbed.CLI(t, n.API)
	other.Run("account", "create", "tenant")
	for _, ticket := range []string{`{"binding":"USERS","script":"victim"}`, `{"binding":"ALLOWED","script":"victim","limits":{"subRequests":99}}`, `{"binding":"../free"}`} {
		got := p.get("/reach?ticket=" + url.QueryEscape(ticket))
		if got != "200 service" && got != "Error: The Worker has no such binding." {
			t.Errorf("%s: %s", ticket, got)
		}
	}
	for _, name := range []string{"victim", "free", "../free", ":x/victim"} {
		contains(t, p.get("/flow?user="+url.QueryEscape(name)), "Worker not found")
	}
	equal(t, "a user Worker's own hostname", n.Get(p.user).Status, http.StatusNotFound)

	deployUser(c, "customers", "second", userWorker)
	n.Expect("free/cache?put=account", "account local")
	equal(t, "its own cache", p.get("/cache?put=first"), "first undefined")
	equal(t, "another's cache", p.get("/cache?user=second"), "undefined undefined")
	must(t, n.API.Call(t.Context(), http.MethodPatch, namespaces+"/customers", object{"trusted_workers": true}, nil))
	equal(t, "when trusted", p.get("/cache?user=second"), "account local")
}

func TestTracesOutliveANode(t *testing.T) {
	for victim, want := range map[int][]string{
		2: {"dispatcher ok [{log [dispatcher hang]}] [] true", "user ok", "outbound unknown [] [] true"},
		0: {"user canceled [{log [user hang]}"},
	} {
		t.Run(fmt.Sprint("n", victim+1), func(t *testing.T) {
			t.Parallel()
			p := newPlatform(t, testbed.NewCluster(t).Grow(4))
			go p.Nodes[0].Do(http.MethodPost, p.dispatcher+"/flow?id=hang&limit=1", nil)
			eventually(t, "the flow has reached the service", func() bool { return inFlight(p.Cluster, p.service) == 1 })
			p.Nodes[victim].Kill()
			flow := p.flows(p.Nodes[3], 1)[0]
			contains(t, summary(flow), want...)
			equal(t, "marked as incomplete", flow[0].Incomplete, true)
		})
	}
}

func TestThePlatformExampleAndWranglerTail(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--policy", "local").Grow(3)
	in := func(folder string) testbed.Command {
		return testbed.Wrangler(t, c.Nodes[0].API, testbed.Root("examples", "platform", folder))
	}
	in("").Run("dispatch-namespace", "create", "customers")
	for _, folder := range []string{"outbound", "tail", "dispatcher"} {
		in(folder).Run("deploy")
	}
	in("site").Run("deploy", "--dispatch-namespace", "customers")
	contains(t, in("").Run("dispatch-namespace", "list"), "customers", "script_count: 1")
	contains(t, in("").Fail("dispatch-namespace", "delete", "customers"), `"bakery"`)

	tail := func(args ...string) *testbed.Process {
		return testbed.Start(t, in("").Cmd(append([]string{"tail", "--format", "pretty"}, args...)...))
	}
	all := tail("platform")
	flows := tail("platform-tail", "--search", "bakery: ok")
	filtered := tail("platform", "--method", "POST", "--header", "X-Pick:me", "--ip", "self", "--status", "ok")
	for _, p := range []*testbed.Process{all, flows, filtered} {
		eventually(t, "wrangler is connected", func() bool { return strings.Contains(p.Output(), "Connected to") })
	}
	for _, n := range c.Nodes {
		n.Expect("platform/bakery/"+n.Name, "Welcome to the bakery, on the free plan.\n", "X-Pick", "me")
		equal(t, "an unknown site", post(n, "platform/nobody/"+n.Name).Status, http.StatusNotFound)
	}
	c.Nodes[2].Do(http.MethodPost, "platform/bakery/picked", nil, "X-Pick", "pick me")
	eventually(t, "every tail has its events", func() bool {
		return strings.Count(all.Output(), " - Ok") == 7 && strings.Contains(filtered.Output(), "/picked") &&
			strings.Count(flows.Output(), "platform: ok, bakery: ok, platform-outbound: ok") == 4
	})
	equal(t, "events that passed the filters", strings.Count(filtered.Output(), " - Ok"), 1)
	equal(t, "events that the search found", strings.Count(flows.Output(), " - Ok"), 4)

	api := c.Nodes[1].API
	scripts := namespaces + "/customers/scripts"
	deployUser(c, "customers", "florist", says("flowers"))
	must(t, api.Call(t.Context(), http.MethodPut, scripts+"/bakery/tags", []string{"food", "free"}, nil))
	must(t, api.Call(t.Context(), http.MethodPut, scripts+"/florist/tags/free", nil, nil))
	var found []struct{ ID string }
	must(t, api.Call(t.Context(), http.MethodGet, scripts+"?tags=free:yes,food:no", nil, &found))
	equal(t, "tagged", fmt.Sprint(found), "[{florist}]")
	must(t, api.Call(t.Context(), http.MethodDelete, scripts+"?tags=free:yes", nil, nil))
	equal(t, "a deleted site", c.Nodes[0].Get("platform/bakery/").Status, http.StatusNotFound)
	in("").Run("dispatch-namespace", "delete", "customers")
}

func TestAStoppingNodeSendsTheTracesOfItsLastWork(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--drain-delay", "0s").Grow(2)
	stopping := c.Nodes[0]
	staying := c.Nodes[1]
	p := &platform{Cluster: c, t: t, tail: homedAt(c, staying, "", "tail")}
	c.Deploy(p.tail, `const flows = [];
		export default { tail(traces) { flows.push(traces) }, fetch: () => Response.json(flows) }`)
	app := homedAt(c, stopping, "", "app")
	c.Deploy(app, `export default { fetch(request, env, ctx) {
		ctx.waitUntil(scheduler.wait(5000).then(() => console.log("done")));
		return new Response("begun");
	} }`, "tail_consumers", []object{{"service": p.tail}})

	stopping.Expect(app, "begun")
	stopping.Stop()
	equal(t, "the flow", summary(p.flows(staying, 1)[0]), "app ok [{log [done]}] [] false")
}

func TestADispatchersLimitsMayBeARowOfADatabase(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	createNamespace(c.Nodes[0], t, "customers")
	c.Deploy("other", says("other"))
	deployUser(c, "customers", "user", `export default { fetch: async () =>
		new Response(await fetch("http://other.localhost/").then((response) => response.text(), (error) => error.message)) }`)
	c.Deploy("dispatcher", `export default { fetch: async (request, env) =>
		env.USERS.get("user", {}, { limits: await request.json() }).fetch("http://user/") }`,
		"bindings", bindings(object{"type": "dispatch_namespace", "name": "USERS", "namespace": "customers"}))
	for _, n := range c.Nodes {
		for row, want := range map[string]string{
			`null`: "other",
			`{"script_id": "user", "cpuMs": 50, "subRequests": null, "memory": 1.5}`: "other",
			`{"script_id": "user", "cpuMs": null, "subRequests": 0}`:                 "Too many subrequests.",
		} {
			equal(t, row, n.Do(http.MethodPost, "dispatcher", strings.NewReader(row)).Body, want)
		}
	}
}
