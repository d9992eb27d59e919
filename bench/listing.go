package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// listerCode has keys of the form <folder>/<number>. A listing fails unless it has the length that it should.
const listerCode = `
	const folder = (n) => "f" + String(n % 100).padStart(2, "0") + "/";
	const all = (n, put) => Promise.all(Array.from({ length: 100 }, (_, i) => put(folder(i) + n)));
	const operations = {
		fill: ({ R2, KV }, n) => all(n, (key) => Promise.all([R2.put(key, "value"), KV.put(key, "value")])),
		page: async ({ R2 }, n) => (await R2.list({ limit: 100, startAfter: folder(n) })).objects,
		folders: async ({ R2 }) => (await R2.list({ limit: 100, delimiter: "/" })).delimitedPrefixes,
		keys: async ({ KV }, n) => (await KV.list({ limit: 100, prefix: "f" + Math.floor(n / 10) })).keys,
		none: async ({ KV }, n) => (await KV.list({ prefix: folder(n) + "none" })).keys,
	};
	export default { async fetch(request, env) {
		const [, name, n] = new URL(request.url).pathname.split("/");
		const { length } = await operations[name](env, Number(n));
		return new Response("" + length, { status: length === (name === "none" ? 0 : 100) ? 200 : 500 });
	} }`

// deployLister deploys a Worker with a bucket and a namespace of its own, each with so many keys.
func deployLister(r *run, c *testbed.Cluster, keys int) (host string) {
	name := fmt.Sprint("with-", keys)
	c.Create("r2/buckets", "name", name)
	c.Deploy(name, listerCode, "bindings", []map[string]string{
		{"type": "r2_bucket", "name": "R2", "bucket_name": name},
		{"type": "kv_namespace", "name": "KV", "namespace_id": c.Create("storage/kv/namespaces", "title", name)},
	})
	host = name + ".localhost"
	filler := connect(r, c.Nodes[0].Listen)
	for n := range keys / 100 {
		filler.get(host, fmt.Sprint("/fill/", n))
	}
	return host
}

// listings times a page among few keys and among many, on each kind of store.
func listings(r *run) {
	const few = 1000
	many := pick(r, 10_000, 1100)
	heading("a page, median", "store", fmt.Sprint("among ", few, " keys"), fmt.Sprint("among ", many), "ratio")
	for _, kind := range []struct {
		label string
		use   func(*testbed.Cluster)
	}{
		{"a directory", func(*testbed.Cluster) {}},
		{"PostgreSQL", onPostgres},
		{"S3", func(c *testbed.Cluster) { c.On(testbed.StartS3(r)) }},
	} {
		c := newCluster(r)
		kind.use(c)
		c.Grow(1)
		hosts := []string{deployLister(r, c, few), deployLister(r, c, many)}
		for _, listing := range [][2]string{{"R2", "page"}, {"R2, with a delimiter", "folders"}, {"KV", "keys"}, {"KV, with no match", "none"}} {
			visitor := connect(r, c.Nodes[0].Listen)
			took := make([][]time.Duration, len(hosts))
			for range pick(r, 41, 3) {
				for i, host := range hosts {
					took[i] = append(took[i], visitor.get(host, fmt.Sprint("/", listing[1], "/", rand.N(90))))
				}
			}
			row(listing[0], kind.label, median(took[0]), median(took[1]), ratio(median(took[1]), median(took[0])))
		}
		c.Nodes[0].Stop()
	}
}
