package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// deployWithRoom deploys code that has the class Room, bound as ROOMS.
func deployWithRoom(c *testbed.Cluster, name, code string, first bool, more ...object) {
	c.T.Helper()
	c.Deploy(name, code, roomSettings(first, more...)...)
}

func roomSettings(first bool, more ...object) []any {
	pairs := []any{"bindings", append(more, object{"type": "durable_object_namespace", "name": "ROOMS", "class_name": "Room"})}
	if first {
		pairs = append(pairs, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Room"}})
	}
	return pairs
}

func killHosts(t *testing.T, c *testbed.Cluster, worker string) {
	for _, pids := range c.HostPIDs(worker) {
		for _, pid := range pids {
			must(t, syscall.Kill(pid, syscall.SIGKILL))
			eventually(t, "the host has ended", func() bool { return !running(pid) })
		}
	}
}

func TestRequestsThatTouchNoObjectFinishOnTheOldVersion(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	// Each request outlasts the time in which a host must stop.
	deploy := func(version string) {
		deployWithRoom(c, "app", `export class Room { fetch() { return new Response("room") } }
			let begun = 0;
			export default { async fetch(request, env) {
				if (request.url.endsWith("/begun")) return new Response(begun);
				if (request.url.endsWith("/room")) return env.ROOMS.getByName("a").fetch(request);
				begun++;
				const last = scheduler.wait(10_000).then(() => "`+version+`");
				if (!request.url.endsWith("/stream")) return new Response(await last);
				const { readable, writable } = new IdentityTransformStream();
				last.then((text) => new Response(text).body.pipeTo(writable));
				return new Response(readable);
			} }`, version == "old")
	}
	deploy("old")
	n.Expect("app/room", "room")
	var requests sync.WaitGroup
	for _, request := range [][2]string{{"GET", "app/stream"}, {"POST", "app/"}, {"GET", "app/"}} {
		requests.Go(func() {
			if reply := n.Do(request[0], request[1], nil); reply.Body != "old" || reply.Err != nil {
				t.Errorf("%s: %v", request, reply)
			}
		})
	}
	eventually(t, "the requests have begun", func() bool { return n.Get("app/begun").Body == "3" })
	deploy("new")
	n.Expect("app/room", "room")
	requests.Wait()
	n.Expect("app/begun", "0")
}

func TestAWorkerWithAClassIsFrozen(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--freeze-after", "300ms").Grow(1)
	n := c.Nodes[0]
	deployCounters(c, "app", true)
	for count := range 3 {
		c.AwaitFrozen("app")
		// The first call also waits for its object to be opened.
		equal(t, "the start", n.Expect("app/a/add/1", fmt.Sprint(count+1)).Warmth(), []string{"cold", "thawed", "thawed"}[count])
	}
}

// Under this policy every node has a host, and most calls are passed on from one host to another.
func TestNoMoveFailsACallThatIsPassedOn(t *testing.T) {
	c := testbed.NewCluster(t, "--policy", "local", "--drain-delay", "0s").Grow(3)
	deploy := func(first bool) {
		deployWithRoom(c, "app", `import { DurableObject, WorkerEntrypoint } from "cloudflare:workers";
			export class Room extends DurableObject {
				add() { const n = (this.ctx.storage.kv.get("n") ?? 0) + 1; this.ctx.storage.kv.put("n", n); return n }
				fetch() { return new Response(this.add()) }
				async slowly() { await scheduler.wait(1500); return this.add() }
				async around() { await this.env.SELF.touch(); return this.add() }
			}
			export class Self extends WorkerEntrypoint {
				touch() { return this.env.ROOMS.getByName("touched").add() }
			}
			export default { async fetch(request, env) {
				const [, name, method] = new URL(request.url).pathname.split("/");
				const room = env.ROOMS.getByName(name);
				try {
					if (method === "both") return new Response((await Promise.all([room.add(), room.fetch(request)]))[0]);
					return method === "fetch" ? await room.fetch(request) : new Response(await room[method]());
				} catch (error) {
					return new Response(error.message + JSON.stringify(error), { status: 500 });
				}
			} }`, first, object{"type": "service", "name": "SELF", "service": "app", "entrypoint": "Self"})
	}
	deploy(true)
	paths := []string{"a/add", "b/fetch", "c/add", "d/fetch", "e/both"}
	var counts [5]atomic.Int64
	// The last node is restarted, so requests enter at the others.
	traffic := startTraffic(t, 6, func(turn int) testbed.Reply {
		counts[turn%5].Add(1)
		return post(c.Nodes[turn%2], "app/"+paths[turn%5])
	})
	slow := startTraffic(t, 1, func(turn int) testbed.Reply { return post(c.Nodes[turn%2], "app/slow/slowly") })
	last := c.Nodes[2]
	for round := range pick(2, 10) {
		traffic.flow(t, 100)
		deploy(false)
		traffic.flow(t, 100)
		// Objects that have just moved start where they are next called.
		paths := append(paths, fmt.Sprint("new", round, "/add"))
		equal(t, "a call at the last node", post(last, "app/"+paths[5]).Body, "1")
		equal(t, "the same object from another", post(c.Nodes[0], "app/"+paths[5]).Body, "2")
		last.Stop()
		equal(t, "after its node has stopped", post(c.Nodes[0], "app/"+paths[5]).Body, "3")
		last.Start()
	}
	slow.expectNoFailureSoFar(t)
	traffic.expectNoFailure(t)
	for i, path := range paths[:4] {
		equal(t, path, post(last, "app/"+path).Body, fmt.Sprint(counts[i].Load()+1))
	}

	// An object's work that calls the group by way of a handler must not wait for the move that waits for it.
	around := startTraffic(t, 4, func(int) testbed.Reply { return post(c.Nodes[0], "app/outer/around") })
	around.flow(t, 100)
	deploy(false)
	around.flow(t, 100)
	around.expectNoFailure(t)
}

func TestAUserWorkersAlarmFetchesThroughTheOutboundWorker(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	createNamespace(n, t, "customers")
	c.Deploy("outbound", `const seen = [];
		export default { fetch(request, env) {
			if (env.customer) seen.push(env.customer + new URL(request.url).pathname);
			return new Response(seen.join(" "));
		} }`)
	deployUser(c, "customers", "user", `import { DurableObject } from "cloudflare:workers";
		export class Room extends DurableObject {
			async arm(ms) { await this.ctx.storage.setAlarm(Date.now() + ms) }
			async alarm() {
				const round = (this.ctx.storage.kv.get("round") ?? 0) + 1;
				this.ctx.storage.kv.put("round", round);
				await Promise.allSettled([1, 2, 3].map(() => fetch("http://outside.example/" + round)));
			}
		}
		export default { fetch: async (request, env) => new Response(await env.ROOMS.getByName("a").arm(+request.url.split("/").pop())) }`,
		roomSettings(true)...)
	c.Deploy("dispatcher", `export default { fetch: (request, env) =>
		env.USERS.get("user", {}, { limits: { subRequests: 2 }, outbound: { customer: ["a", "secret", "name"].join("-") } }).fetch(request) }`,
		"bindings", bindings(object{
			"type": "dispatch_namespace", "name": "USERS", "namespace": "customers",
			"outbound": object{"worker": object{"service": "outbound"}, "params": []object{{"name": "customer"}}},
		}))
	expectFetches := func(want string) {
		eventually(t, "the alarm has fetched", func() bool { return len(n.Get("outbound").Body) >= len(want) })
		n.Expect("outbound", want)
	}
	n.Expect("dispatcher/300", "")
	expectFetches("a-secret-name/1 a-secret-name/1")
	// The next host has had no call.
	n.Expect("dispatcher/2000", "")
	killHosts(t, c, "user")
	expectFetches("a-secret-name/1 a-secret-name/1 a-secret-name/2 a-secret-name/2")
	equal(t, "files of the store that show the parameter", len(filesWith(t, c.Store, "a-secret-name")), 0)
}

func TestAStubThatIsPassedOnLeadsOnlyWhereItDid(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	createNamespace(c.Nodes[0], t, "customers")
	// The user Worker catches each grant as the shim unpacks it, and sends it back changed.
	deployUser(c, "customers", "user", `import { WorkerEntrypoint } from "cloudflare:workers";
		const grants = [], { get } = Map.prototype;
		Map.prototype.get = function (key) {
			const value = get.call(this, key);
			if (key === "__hearth_grant") grants.push(value);
			return value;
		};
		const forged = ({ sealed, ...grant }) => ({ ...grant, sealed: sealed.slice(0, 40) + (sealed[40] === "0" ? "1" : "0") + sealed.slice(41) });
		export default class extends WorkerEntrypoint {
			async use(room, api) {
				const seen = [await room.whose(), await api.whose(), JSON.stringify(grants).includes("hidden")];
				Object.assign(grants[0], forged(grants[0]));
				return [...seen, await room.whose().catch((error) => error.message)];
			}
			giveBack() { return new Map([["__hearth_grant", forged(grants[1])]]) }
		}`)
	deployWithRoom(c, "dispatcher", `import { DurableObject, WorkerEntrypoint } from "cloudflare:workers";
		export class Room extends DurableObject { whose() { return this.ctx.id.name.length } }
		export class Api extends WorkerEntrypoint { whose() { return this.ctx.props.key.length } }
		export default { async fetch(request, env, ctx) {
			const user = env.USERS.get("user");
			const seen = await user.use(env.ROOMS.getByName("hidden name"), ctx.exports.Api({ props: { key: "hidden" } }));
			return Response.json([...seen, await user.giveBack().then(() => "taken", () => "refused")]);
		} }`, true, object{"type": "dispatch_namespace", "name": "USERS", "namespace": "customers"})
	c.Nodes[0].Expect("dispatcher", `[11,6,false,"The stub does not come from a Worker of this account.","refused"]`)
}

func TestAHandlerStartsAWorkflowFromItsExports(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	c.Deploy("app", `import { WorkflowEntrypoint } from "cloudflare:workers";
		export class Flow extends WorkflowEntrypoint { run(event, step) { return step.do("double", async () => event.payload * 2) } }
		export default { async fetch(request, env, ctx) {
			if (request.method === "POST") await ctx.exports.Flow.create({ id: "a", params: 21 });
			return new Response((await (await env.FLOW.get("a")).status()).output);
		} }`, "bindings", bindings(object{"type": "workflow", "name": "FLOW", "workflow_name": "flow", "class_name": "Flow"}))
	equal(t, "the status", post(c.Nodes[0], "app").Status, http.StatusOK)
	eventually(t, "it has run", func() bool { return c.Nodes[0].Get("app").Body == "42" })
}

func TestSocketsThatReconnectAfterADeployWaitTheirTurn(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.DeployClocks(true)
	const visitors = 5000
	var connected, refused atomic.Int64
	var sockets sync.WaitGroup
	for i := range visitors {
		sockets.Go(func() {
			for range 2 {
				url := fmt.Sprint("ws://", n.Listen, "/socket?name=room", i%20)
				socket, _, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{Host: "clocks.localhost"}) //nolint:bodyclose // The socket owns it.
				if err != nil && refused.Add(1) == 1 {
					t.Error(err)
				}
				connected.Add(1)
				if err == nil {
					_, _, _ = socket.Read(t.Context())
					_ = socket.CloseNow()
				}
			}
		})
	}
	eventually(t, "all have connected", func() bool { return connected.Load() == visitors })
	pages := paced(t, n, 50*time.Millisecond, "clocks/hello")
	c.DeployClocks(false)
	eventually(t, "all have connected again", func() bool { return connected.Load() == 2*visitors })
	pages.expectNoFailure(t)
	equal(t, "refused sockets", refused.Load(), 0)
	equal(t, "the node's log tells of a crash", strings.Contains(n.Output(), "an instance ended"), false)
	n.Kill()
	sockets.Wait()
}

func TestACallWhoseHostDiesRunsOnceAndThrowsRetryable(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	deployWithRoom(c, "app", `import { DurableObject } from "cloudflare:workers";
		export class Room extends DurableObject {
			count() { return this.ctx.storage.kv.get("n") ?? 0 }
			async rpc() { this.ctx.storage.kv.put("n", this.count() + 1); await scheduler.wait(20_000) }
			fetch() { return this.rpc().then(() => new Response()) }
		}
		export default { fetch: (request, env) => env.ROOMS.getByName("a")[request.url.split("/").pop()]("http://room/")
			.then((count) => new Response(count), (error) => new Response("retryable: " + error.retryable)) }`, true)
	for i, method := range []string{"fetch", "rpc", "fetch", "rpc"} {
		n := c.Nodes[i/2]
		replies := make(chan testbed.Reply)
		go func() { replies <- post(n, "app/"+method) }()
		eventually(t, "the call has written", func() bool { return n.Get("app/count").Body == fmt.Sprint(i+1) })
		killHosts(t, c, "app")
		equal(t, method, (<-replies).Body, "retryable: true")
		n.Expect("app/count", fmt.Sprint(i+1))
	}
}

func TestALongCallHoldsUpNeitherItsStubNorOthersSubrequests(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	c.Deploy("other", `export default { fetch: () => new Response("other") }`)
	c.Deploy("app", `import { DurableObject } from "cloudflare:workers";
		export class Room extends DurableObject {
			nothing() {}
			async await() { return await Promise.race([new Promise((resolve) => { this.wake = resolve }), scheduler.wait(50_000)]) }
			notify() { this.wake("woken") }
			async call(count) { for (let i = 0; i < count; i++) await this.env.OTHER.fetch("http://other/") }
			async cycle() { return await (await this.env.SELF.fetch("http://app/cycle")).text() }
		}
		export default { async fetch(request, env) {
			const room = () => env.ROOMS.getByName("a");
			if (request.url.endsWith("/cycle")) return new Response(await room().cycle().catch((error) => error.message));
			const stub = room(), woken = stub.await();
			for (let i = 0; i < 4200; i++) await room().nothing();
			for (let i = 0; i < 5; i++) await room().call(3);
			const tooMany = await room().call(7).catch((error) => error.message);
			// Without a confirmed arrival, this call would be sent only after ten seconds.
			const notified = await Promise.race([stub.notify().then(() => woken), scheduler.wait(9000)]);
			return Response.json([notified, tooMany]);
		} }`, append(roomSettings(true,
		object{"type": "service", "name": "OTHER", "service": "other"},
		object{"type": "service", "name": "SELF", "service": "app"}), "limits", object{"subrequests": 3})...)
	c.Nodes[0].Expect("app", `["woken","Too many subrequests."]`)
	if reply := c.Nodes[0].Get("app/cycle"); !strings.Contains(reply.Body, "Look for a cycle") {
		t.Errorf("a cycle through an object: %v", reply)
	}
}
