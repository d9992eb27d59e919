package main

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// objectCallerCode calls as the path says: /binding/kind/count. Each call to an object takes a new stub.
const objectCallerCode = `export default { async fetch(request, env) {
	const [, binding, kind, count] = new URL(request.url).pathname.split("/");
	const callee = () => binding === "CALLEE" ? env.CALLEE : env[binding].getByName("a");
	if (kind === "socket") return callee().fetch(request);
	for (let i = 0; i < count; i++) {
		const isRight = kind === "rpc" ? await callee().sum(i, 1) === i + 1
			: kind === "read" ? await callee().read() === 7
			: await (await callee().fetch("http://callee/")).text() === "ok";
		if (!isRight) throw new Error("wrong");
	}
	return new Response("done");
} }`

const thingCode = `import { DurableObject } from "cloudflare:workers";
	export class Thing extends DurableObject {
		constructor(ctx, env) { super(ctx, env); ctx.storage.kv.get("n") ?? ctx.storage.kv.put("n", 7) }
		sum(a, b) { return a + b }
		read() { return this.ctx.storage.kv.get("n") }
		fetch(request) {
			if (!request.headers.has("Upgrade")) return new Response("ok");
			const [client, server] = Object.values(new WebSocketPair());
			this.ctx.acceptWebSocket(server);
			return new Response(null, { status: 101, webSocket: client });
		}
		webSocketMessage(socket, message) { socket.send(message) }
	}`

// deployThings deploys a Worker "own" that has a class, and a Worker "other" that is bound to that class and to a service.
func deployThings(c *testbed.Cluster) {
	things := map[string]string{"type": "durable_object_namespace", "name": "THINGS", "class_name": "Thing"}
	c.Deploy("own", thingCode+objectCallerCode, "bindings", []any{things},
		"migrations", map[string]any{"new_tag": "v1", "new_sqlite_classes": []string{"Thing"}})
	c.Deploy("callee", calleeCode)
	things["script_name"] = "own"
	service := map[string]string{"type": "service", "name": "CALLEE", "service": "callee"}
	c.Deploy("other", objectCallerCode, "bindings", []any{things, service})
}

// objectCalls compares the way from a handler to an object with a service binding, and with the last release.
func objectCalls(r *run) {
	var nodes [2]*testbed.Node
	for side, program := range programs(r) {
		c := clusterOf(r, program, 1, "--cores", "1")
		deployThings(c)
		nodes[side] = c.Nodes[0]
	}
	heading("a warm call", "to an object", "through a service binding", "against that",
		"by `script_name` at the last release", "against that")
	for _, kind := range []string{"fetch", "rpc"} {
		calls := func(side int, worker, binding string) func() time.Duration {
			to := connect(r, nodes[side].Listen)
			return func() time.Duration {
				return to.get(worker+".localhost", fmt.Sprint("/", binding, "/", kind, "/", callsEach)) / callsEach
			}
		}
		took := inTurns(r, calls(current, "own", "THINGS"), calls(current, "other", "CALLEE"), calls(earlier, "other", "THINGS"))
		row(kind, took[0], took[1], ratio(took[0], took[1]), took[2], ratio(took[0], took[2]))
	}

	heading("32 clients, one object", "at the last release", "now", "against that")
	reads := func(side int) target {
		return target{"reads", "http://" + nodes[side].Listen + "/THINGS/read/1", "own.localhost"}
	}
	rates := race(r, reads(earlier), reads(current))
	row("reads a second", int(rates[earlier]), int(rates[current]), ratio(rates[current], rates[earlier]))
	var echoes [2][]float64
	for range pick(r, 7, 1) {
		for side, n := range nodes {
			echoes[side] = append(echoes[side], echoRate(r, n))
		}
	}
	before := median(echoes[earlier])
	now := median(echoes[current])
	row("WebSocket messages a second", int(before), int(now), ratio(now, before))
}

// inTurns returns each measurement's median. The first third of the rounds only warm the compiler.
func inTurns(r *run, measurements ...func() time.Duration) (medians []time.Duration) {
	rounds := pick(r, 900, 6)
	samples := make([][]time.Duration, len(measurements))
	for range rounds {
		for i, measure := range measurements {
			samples[i] = append(samples[i], measure())
		}
	}
	for _, all := range samples {
		medians = append(medians, median(all[rounds/3:]))
	}
	return medians
}

// echoRate has 32 sockets each send a message and wait for its echo, for a second.
func echoRate(r *run, n *testbed.Node) float64 {
	var echoes atomic.Int64
	var clients errgroup.Group
	began := time.Now()
	for range 32 {
		clients.Go(func() error {
			options := &websocket.DialOptions{Host: "own.localhost", HTTPClient: &http.Client{}}
			socket, _, err := websocket.Dial(r.Context(), "ws://"+n.Listen+"/THINGS/socket", options) //nolint:bodyclose // The socket owns it.
			if err != nil {
				return err
			}
			defer func() { _ = socket.CloseNow() }()
			for time.Since(began) < time.Second {
				if err := socket.Write(r.Context(), websocket.MessageText, []byte("hello")); err != nil {
					return err
				}
				if _, _, err := socket.Read(r.Context()); err != nil {
					return err
				}
				echoes.Add(1)
			}
			return nil
		})
	}
	testbed.Must(r, clients.Wait())
	return float64(echoes.Load()) / time.Since(began).Seconds()
}
