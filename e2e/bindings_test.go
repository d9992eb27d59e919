package e2e

import (
	_ "embed"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/ring"
)

var (
	//go:embed testdata/caller.js
	caller string
	//go:embed testdata/callee.js
	callee string
)

type object = map[string]any

func bindings(all ...object) []object { return all }

func serviceBinding(name, service string) object {
	return object{"type": "service", "name": name, "service": service}
}

// homedAt returns a name that begins with base, for a Worker whose home is the node.
// scope is what follows the account in the Worker's key.
func homedAt(c *testbed.Cluster, n *testbed.Node, scope, base string) string {
	var servers []ring.Server
	for _, n := range c.Nodes {
		servers = append(servers, ring.Server{Name: n.Name, Weight: 1})
	}
	r, err := ring.New(ring.Rendezvous, servers)
	must(c.T, err)
	for i := 0; ; i++ {
		for home := range r.Walk(fmt.Sprint(n.API.Account, scope, "/", base, i)) {
			if home == n.Name {
				return fmt.Sprint(base, i)
			}
			break
		}
	}
}

// pair deploys the caller on the first node and the callee on the last.
func pair(c *testbed.Cluster) (from, to string) {
	from = homedAt(c, c.Nodes[0], "", "caller")
	to = homedAt(c, c.Nodes[len(c.Nodes)-1], "", "callee")
	deployCallee(c, to, "1")
	c.Deploy(from, caller, "observability", object{"enabled": true}, "bindings", bindings(serviceBinding("MAIN", to),
		object{"type": "service", "name": "API", "service": to, "entrypoint": "Api", "props": object{"role": "admin"}}))
	return from, to
}

func deployCallee(c *testbed.Cluster, name, version string) {
	c.Deploy(name, callee, "bindings", bindings(object{"type": "plain_text", "name": "VERSION", "text": version}))
}

func onOneNodeAndTwo(t *testing.T, test func(*testing.T, *testbed.Cluster)) {
	for nodes := 1; nodes <= 2; nodes++ {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) { test(t, testbed.NewCluster(t).Grow(nodes)) })
	}
}

func TestServiceBindingsActAsOnOneThread(t *testing.T) {
	onOneNodeAndTwo(t, func(t *testing.T, c *testbed.Cluster) {
		from, to := pair(c)
		for range 2 {
			for path, want := range map[string]string{
				"fetch": "PUT https://callee/a?b admin", "body": "sent local []", "throw": "TypeError: callee threw", "socket": "echo hi",
				"sum": "5", "property": "admin", "nested": "42", "plain": "version 1", "clone": "0 5242880",
				"stub": "11", "pipeline": "7", "callback": "101,102", "stream": "ABC 3145728", "response": "whole",
				"fail":           "RangeError: out of range",
				"hidden":         `TypeError: The RPC receiver does not implement the method "hidden".`,
				"missing":        `TypeError: The RPC receiver does not implement the method "nothing".`,
				"env":            `TypeError: The RPC receiver does not implement the method "env".`,
				"unserializable": "DataCloneError: ",
			} {
				if reply := c.Nodes[0].Get(from + "/" + path); !strings.HasPrefix(reply.Body, want) {
					t.Errorf("%s: got %v, want %q", path, reply, want)
				}
			}
		}
		equal(t, "the callee's instances at its home", len(c.PIDs(to)[c.Nodes[len(c.Nodes)-1].Name]) > 0, true)
		eventually(t, "every call has let go of its instance", func() bool {
			for _, n := range c.Describe() {
				for _, r := range n.Workers {
					if r.InFlight > 0 {
						return false
					}
				}
			}
			return true
		})
	})
}

func TestACalleeIsDeployedUnderItsCaller(t *testing.T) {
	onOneNodeAndTwo(t, func(t *testing.T, c *testbed.Cluster) {
		from, to := pair(c)
		n := c.Nodes[0]
		n.Expect(from+"/version", "1")
		equal(t, "starts that a request waited for", c.Sum("starts_total.request"), 0)
		before := c.PIDs(from)[n.Name][0]
		traffic := startTraffic(t, 4, func(turn int) testbed.Reply {
			path := "/callback"
			want := "101,102"
			if turn%2 == 0 {
				path = "/stub"
				want = "11"
			}
			reply := post(n, from+path)
			if reply.Body != want {
				reply.Status = http.StatusTeapot
			}
			return reply
		})
		for version := range 3 {
			traffic.flow(t, 100)
			deployCallee(c, to, fmt.Sprint("v", version))
			n.Expect(from+"/version", fmt.Sprint("v", version))
		}
		traffic.expectNoFailure(t)
		equal(t, "the caller's first process", c.PIDs(from)[n.Name][0], before)
	})
}

func inFlight(c *testbed.Cluster, worker string) (count int) {
	for _, n := range c.Describe() {
		for _, r := range n.Workers {
			if r.Worker.Name() == worker {
				count += r.InFlight
			}
		}
	}
	return count
}

func TestAKilledCalleeIsAnExceptionToCatch(t *testing.T) {
	for _, victim := range []string{"instance", "node"} {
		t.Run(victim, func(t *testing.T) {
			c := testbed.NewCluster(t).Grow(2)
			from, to := pair(c)
			n := c.Nodes[0]
			replies := make(chan testbed.Reply)
			poster := homedAt(c, n, "", "poster")
			c.Deploy(poster, `export default { fetch: (_, env) => env.MAIN.fetch("http://callee/hang", { method: "POST" }).catch((e) => new Response("Error: " + e.message)) }`,
				"bindings", bindings(serviceBinding("MAIN", to)))
			for _, url := range []string{from + "/hang", poster} {
				go func() { replies <- n.Get(url) }()
			}
			eventually(t, "both calls run", func() bool { return inFlight(c, to) == 2 && strings.Contains(n.Output(), "hanging") })
			if victim == "node" {
				c.Nodes[1].Kill()
			} else {
				must(t, syscall.Kill(c.PIDs(to)["n2"][0], syscall.SIGKILL))
			}
			for range 2 {
				contains(t, (<-replies).Body, "Error: The Worker ended before")
			}
			n.Expect(from+"/callback", "101,102")
		})
	}
}

func TestACycleStopsAt32(t *testing.T) {
	c := testbed.NewCluster(t).Grow(2)
	const code = `import { WorkerEntrypoint } from "cloudflare:workers";
		export default class extends WorkerEntrypoint {
			async fetch(request) {
				const n = Number(request.headers.get("N") ?? 1), how = new URL(request.url).pathname;
				if (how === "/rpc") return new Response(await this.next(1));
				return this.env.NEXT.fetch(request.url, { headers: { N: n + 1 } }).catch((e) => new Response(n + " " + e.message));
			}
			next(n) { return this.env.NEXT.next(n + 1).catch((e) => n + " " + e.message) }
		}`
	a := homedAt(c, c.Nodes[0], "", "a")
	b := homedAt(c, c.Nodes[1], "", "b")
	c.Deploy(b, says("not yet"))
	c.Deploy(a, code, "bindings", bindings(serviceBinding("NEXT", b)))
	c.Deploy(b, code, "bindings", bindings(serviceBinding("NEXT", a)))
	for _, how := range []string{"/fetch", "/rpc"} {
		contains(t, c.Nodes[0].Get(a+how).Body, "32 Subrequest depth limit exceeded", "cycle")
	}
}

func TestClassicWorkersCallAndAreCalled(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	classic := []any{"main_module", "", "body_part", "index.js", "compatibility_date", "2021-11-10"}
	c.Deploy("inner", `var word = "inner"; addEventListener("fetch", (e) => e.respondWith(new Response(globalThis.word)))`, classic...)
	c.Deploy("outer", `addEventListener("fetch", (e) => e.respondWith(INNER.fetch(e.request)))`, append(classic, "bindings", bindings(serviceBinding("INNER", "inner")))...)
	c.Nodes[0].Expect("outer", "inner")
	contains(t, c.Nodes[0].API.Deploy(t.Context(), "broken", testbed.Metadata("bindings", bindings(serviceBinding("X", "absent"))), testbed.Module(says(""))), `"absent"`, "Deploy that first")
}
