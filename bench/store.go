package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// requestKinds are as S3 charges for them. Their prices are Amazon's, in dollars for a million.
var (
	requestKinds = []string{"put", "list", "get", "delete"}
	prices       = []float64{5, 5, 0.4, 0}
)

// storeRequests returns the requests of each kind that the nodes make while something is done, and their price.
func storeRequests(c *testbed.Cluster, do func()) (counts []float64, dollars float64) {
	count := func() (all []float64) {
		metrics := c.Live().Metrics()
		for _, kind := range requestKinds {
			var n float64
			_, rest, _ := strings.Cut(metrics, `hearth_store_requests_total{kind="`+kind+`"}`)
			_, err := fmt.Sscan(rest, &n)
			testbed.Must(c.T, err)
			all = append(all, n)
		}
		return all
	}
	before := count()
	do()
	counts = count()
	for i := range counts {
		counts[i] -= before[i]
		dollars += counts[i] * prices[i] / 1e6
	}
	return counts, dollars
}

// storeCost counts one node's requests to the store, when it is idle and for each kind of operation.
func storeCost(r *run) {
	c := newCluster(r, "--sleep-after", "1h").Grow(1)
	n := c.Nodes[0]
	window := pick(r, time.Minute, time.Second)
	heading("an idle node, requests a second", "PUT", "LIST", "GET", "DELETE", "all", "a month")
	var idle []float64
	awake := 0
	for _, workers := range []int{0, 1, pick(r, 100, 2)} {
		for ; awake < workers; awake++ {
			deployCounterAs(c, fmt.Sprint("counter", awake))
			n.Expect(fmt.Sprint("counter", awake), "1")
		}
		// workerd tidies up after an object's first write, and looks for alarms 5 s after its start.
		time.Sleep(pick(r, 15*time.Second, 0))
		counts, dollars := storeRequests(c, func() { time.Sleep(window) })
		if workers > 0 && c.Hosts("counter0") != 1 {
			r.Fatalf("the Workers are not awake")
		}
		cells := []any{fmt.Sprint(workers, " stateful Workers awake")}
		all := 0.0
		for _, count := range counts {
			cells = append(cells, fmt.Sprintf("%.2f", count/window.Seconds()))
			all += count / window.Seconds()
		}
		const month = 30 * 24 * time.Hour
		row(append(cells, fmt.Sprintf("%.2f", all), fmt.Sprintf("$%.2f", dollars*float64(month/window)))...)
		idle = append(idle, all)
	}
	row("the last against one", "", "", "", "", ratio(idle[2], idle[1]), "")
	n.Kill()
	operationCost(r)
}

const storageCode = `import { DurableObject } from "cloudflare:workers";
	export class Thing extends DurableObject {
		write(n) { this.ctx.storage.kv.put("n", n) }
		read() { return this.ctx.storage.kv.get("n") }
	}
	export default { async fetch(request, { THINGS, KV, D1, R2 }) {
		const [, operation, n] = new URL(request.url).pathname.split("/");
		await ({
			first: () => THINGS.getByName("o" + n).write(n),
			write: () => THINGS.getByName("one").write(n),
			read: () => THINGS.getByName("one").read(),
			kv: () => KV.put("key" + n, "value"),
			d1: () => D1.exec("CREATE TABLE IF NOT EXISTS t (n); INSERT INTO t VALUES (1)"),
			put: () => R2.put("file" + n, new Uint8Array(100_000)),
			get: async () => (await R2.get("file0")).arrayBuffer(),
		})[operation]();
		return new Response("done");
	} }`

func operationCost(r *run) {
	c := newCluster(r).Grow(1)
	n := c.Nodes[0]
	create := func(path string, fields map[string]string) (made struct{ ID string }) {
		testbed.Must(r, n.API.Call(context.Background(), http.MethodPost, "/accounts/{account}/"+path, fields, &made))
		return made
	}
	create("r2/buckets", map[string]string{"name": "bucket"})
	create("d1/database", map[string]string{"name": "db"})
	c.Deploy("app", storageCode, "migrations", map[string]any{"new_tag": "v1", "new_sqlite_classes": []string{"Thing"}},
		"bindings", []map[string]string{
			{"type": "durable_object_namespace", "name": "THINGS", "class_name": "Thing"},
			{"type": "kv_namespace", "name": "KV", "namespace_id": create("storage/kv/namespaces", map[string]string{"title": "kv"}).ID},
			{"type": "d1", "name": "D1", "id": "db"},
			{"type": "r2_bucket", "name": "R2", "bucket_name": "bucket"},
		})
	call := func(operation string) func(int) {
		return func(i int) { n.Expect(fmt.Sprint("app/", operation, "/", i), "done") }
	}
	count := pick(r, 200, 1)
	heading("requests for each", "PUT", "LIST", "GET", "DELETE", "a million")
	for _, operation := range []struct {
		name string
		do   func(int)
	}{
		{"a new object's first write", call("first")},
		{"a write to an object", call("write")},
		{"a read of an object", call("read")},
		{"a KV put", call("kv")},
		{"a D1 insert", call("d1")},
		{"an R2 put of 100 kB", call("put")},
		{"an R2 get of it", call("get")},
		{"a deploy", func(i int) { c.Deploy("plain", fmt.Sprint("export default { fetch() { return ", i, " } }")) }},
	} {
		operation.do(0)
		// The tidying that follows a write is part of its cost.
		tidy := func() { time.Sleep(pick(r, 3*time.Second, 0)) }
		tidy()
		counts, dollars := storeRequests(c, func() {
			for i := range count {
				operation.do(1 + i)
			}
			tidy()
		})
		cells := []any{operation.name}
		for _, sum := range counts {
			cells = append(cells, fmt.Sprintf("%.1f", sum/float64(count)))
		}
		row(append(cells, fmt.Sprintf("$%.2f", dollars/float64(count)*1e6))...)
	}
}

// farCatalog times the catalog's work on a far S3 server.
func farCatalog(r *run) {
	s3 := testbed.StartS3(r)
	c := newCluster(r, "--cores", "1").On(s3)
	c.Env = append(c.Env, s3.Far(r, "127.0.0.1").Env...)
	first := c.Grow(1).Nodes[0]
	timed := func(do func()) time.Duration {
		began := time.Now()
		do()
		return time.Since(began)
	}
	start := func() { c.Grow(1) }
	deployOn := func(n *testbed.Node, name string) error {
		code := fmt.Sprintf("export default { fetch: () => new Response(%q) }", name)
		return n.API.Deploy(context.Background(), name, testbed.Metadata(), testbed.Module(code))
	}
	var zone struct{ ID string }
	testbed.Must(r, first.API.Call(context.Background(), http.MethodPost, "/zones",
		map[string]any{"name": "example.com", "account": map[string]string{"id": first.API.Account}}, &zone))
	purge := func(count int) {
		for i := range count {
			testbed.Must(r, first.API.Call(context.Background(), http.MethodPost, "/zones/"+zone.ID+"/purge_cache",
				map[string]any{"tags": []string{fmt.Sprint("tag", i)}}, nil))
		}
	}

	heading("", "takes", "when there is nothing to catch up with")
	upToDate := timed(start)
	alone := timed(func() { testbed.Must(r, deployOn(c.Nodes[1], "before")) })
	purge(pick(r, 100, 2))
	row("a deploy that follows 100 purges on another node", timed(func() { testbed.Must(r, deployOn(c.Nodes[1], "after")) }), alone)
	purge(pick(r, 146, 2))
	row("a node's start, 250 changes past a checkpoint", timed(start), upToDate)

	c.Grow(pick(r, 30, 3) - len(c.Nodes))
	took := make([]time.Duration, pick(r, 100, 6))
	failures := make([]error, len(took))
	before := c.Describe()[0].Catalog
	var deploys sync.WaitGroup
	for i := range took {
		deploys.Go(func() {
			took[i] = timed(func() { failures[i] = deployOn(c.Nodes[i%len(c.Nodes)], fmt.Sprint("w", i)) })
		})
	}
	deploys.Wait()
	for i, err := range failures {
		testbed.Must(r, err)
		c.Nodes[(i+1)%len(c.Nodes)].Expect(fmt.Sprint("w", i), fmt.Sprint("w", i))
	}
	heading("nodes", "deploys at once", "median", "all done", "changes in the log")
	row(len(c.Nodes), len(took), median(took), slices.Max(took), c.Describe()[0].Catalog-before)
}
