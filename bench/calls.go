package main

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

const (
	callsEach  = 20
	calleeCode = `import { WorkerEntrypoint } from "cloudflare:workers";
		export default class extends WorkerEntrypoint { fetch() { return new Response("ok") } sum(a, b) { return a + b } }`
)

var callerCode = fmt.Sprintf(`export default { async fetch(request, env) {
	const rpc = request.url.endsWith("/rpc");
	for (let i = 0; i < %d; i++) {
		if (rpc ? await env.CALLEE.sum(i, 1) !== i + 1 : await (await env.CALLEE.fetch("http://callee/")).text() !== "ok") throw new Error("wrong");
	}
	return new Response("done");
} }`, callsEach)

// serviceCalls has a Worker call another many times in a row, through a node and straight.
func serviceCalls(r *run) {
	socket := filepath.Join(r.TempDir(), "callee")
	front := testbed.Address()
	plainWorkerd(r, plainConfig(r, calleeCode, "", `capnpConnectHost = "rpc"`, ""), "unix", socket)
	plainWorkerd(r, plainConfig(r, callerCode, `, bindings = [(name = "CALLEE", service = "callee")]`, "",
		`, (name = "callee", external = (address = "unix:`+socket+`", http = (capnpConnectHost = "rpc")))`), "tcp", front)
	c := newCluster(r, "--cores", "1").Grow(1)
	c.Deploy("callee", calleeCode)
	c.Deploy("caller", callerCode, "bindings", []map[string]string{{
		"type":    "service",
		"name":    "CALLEE",
		"service": "callee",
	}})
	direct := connect(r, front)
	through := connect(r, c.Nodes[0].Listen)
	heading("a warm call", "between two workerd processes", "through a node", "against direct")
	for _, kind := range []string{"fetch", "rpc"} {
		var took [2][]time.Duration
		for round := range pick(r, 1200, 8) {
			for i, to := range []caller{direct, through} {
				one := to.get("caller.localhost", "/"+kind) / callsEach
				if round >= pick(r, 400, 2) {
					took[i] = append(took[i], one)
				}
			}
		}
		row(kind, median(took[0]), median(took[1]), ratio(median(took[1]), median(took[0])))
	}
}

// namespace fills a dispatch namespace through the API, while its dispatcher and a user Worker run.
func namespace(r *run) {
	ctx := context.Background()
	count := pick(r, 10_000, 20)
	// Each upload leaves an instance. With the default memory, thousands of processes slow the whole machine.
	c := newCluster(r, "--cores", "2", "--memory", "1GiB").Grow(1)
	n := c.Nodes[0]
	path := "/accounts/{account}/workers/dispatch/namespaces"
	testbed.Must(r, n.API.Call(ctx, http.MethodPost, path, map[string]string{"name": "users"}, nil))
	c.Deploy("dispatcher",
		`export default { fetch: (request, env) => env.USERS.get(new URL(request.url).pathname.slice(1)).fetch(request) }`,
		"bindings", []map[string]string{{"type": "dispatch_namespace", "name": "USERS", "namespace": "users"}})
	upload := func(i int) error {
		code := fmt.Sprintf(`export default { fetch: () => new Response("u%d") }`, i)
		return n.API.Upload(ctx, fmt.Sprint(path, "/users/scripts/u", i), testbed.Metadata(), testbed.Module(code))
	}
	// add returns the median time from the start of an upload to the new Worker's answer.
	add := func(from, to int) time.Duration {
		var took []time.Duration
		for i := from; i < to; i++ {
			began := time.Now()
			testbed.Must(r, upload(i))
			n.Expect(fmt.Sprint("dispatcher/u", i), fmt.Sprint("u", i))
			took = append(took, time.Since(began))
			time.Sleep(80 * time.Millisecond)
		}
		return median(took)
	}
	sample := pick(r, 31, 3)
	few := add(0, sample)
	processes := func() []int { return slices.Concat(c.PIDs("dispatcher")[n.Name], c.PIDs("u0")[n.Name]) }
	before := processes()
	var uploads errgroup.Group
	uploads.SetLimit(3)
	for i := sample; i < count; i++ {
		uploads.Go(func() error { return upload(i) })
		// A full node may evict what is idle, so these two stay in use.
		if i%20 == 0 {
			n.Expect("dispatcher/u0", "u0")
		}
	}
	testbed.Must(r, uploads.Wait())
	many := add(count, count+sample)
	for i := 0; i < count; i += count / 20 {
		n.Expect(fmt.Sprint("dispatcher/u", i), fmt.Sprint("u", i))
	}
	if after := processes(); len(before) != 2 || !slices.Equal(before, after) {
		r.Fatalf("the processes %v became %v", before, after)
	}
	heading("user Workers", "from an upload to its first answer", "against few")
	row(sample, few, "")
	row(count, many, ratio(many, few))
}
