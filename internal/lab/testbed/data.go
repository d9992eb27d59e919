package testbed

import (
	"context"
	"net/http"
)

// dataCode reads or writes one number, in the kind of storage that the path names. /none uses none.
const dataCode = `
	const D1_VALUE = "SELECT n FROM t";
	const operations = {
		"none/read": () => 0,
		"object/read": ({ THINGS }, _, name) => THINGS.getByName(name).read(),
		"object/write": ({ THINGS }, n, name) => THINGS.getByName(name).write(n),
		"d1/read": ({ D1 }) => D1.prepare(D1_VALUE).first("n"),
		"d1/write": ({ D1 }, n) => D1.prepare("UPDATE t SET n = ?").bind(n).run().then(() => n),
		"d1/create": ({ D1 }, n) => D1.exec("CREATE TABLE t (n); INSERT INTO t VALUES (" + n + ")").then(() => n),
		// Each key is new to the node's cache.
		"kv/read": async ({ KV }) => (await KV.get(crypto.randomUUID())) ?? 0,
		"kv/write": ({ KV }, n) => KV.put("key" + n, "value").then(() => n),
	};
	let turn = 0;
	export default { async fetch(request, env) {
		const [, kind, operation, n = 0, objects = 1] = new URL(request.url).pathname.split("/");
		return new Response(await operations[kind + "/" + operation](env, n > 0 ? Number(n) : ++turn, "o" + turn % objects));
	} }`

const dataClass = `import { DurableObject } from "cloudflare:workers";
	export class Thing extends DurableObject {
		read() { return this.ctx.storage.kv.get("n") }
		write(n) { this.ctx.storage.kv.put("n", n); return n }
	}`

// Kinds lists those that follow.
var Kinds = []string{Object, D1, KV}

// The kinds of storage that DeployWithData gives.
const (
	Object = "object"
	D1     = "d1"
	KV     = "kv"
)

// DeployWithData deploys a Worker with kinds of storage. It answers <kind>/read and <kind>/write/<number>/<objects>.
// A number of 0 stands for a new one each time. A database needs d1/create/<number> first.
func (c *Cluster) DeployWithData(name string, kinds ...string) {
	c.T.Helper()
	code := dataCode
	var pairs []any
	bindings := []map[string]string{}
	for _, kind := range kinds {
		switch kind {
		case Object:
			code = dataClass + code
			pairs = append(pairs, "migrations", map[string]any{"new_tag": "v1", "new_sqlite_classes": []string{"Thing"}})
			bindings = append(bindings, map[string]string{"type": "durable_object_namespace", "name": "THINGS", "class_name": "Thing"})
		case D1:
			c.Create("d1/database", "name", name)
			bindings = append(bindings, map[string]string{"type": "d1", "name": "D1", "id": name})
		case KV:
			id := c.Create("storage/kv/namespaces", "title", name)
			bindings = append(bindings, map[string]string{"type": "kv_namespace", "name": "KV", "namespace_id": id})
		}
	}
	c.Deploy(name, code, append(pairs, "bindings", bindings)...)
}

// Create makes something in the operator's account that needs only one field, and returns its ID if that is so named.
func (c *Cluster) Create(path, field, value string) string {
	c.T.Helper()
	var made struct{ ID string }
	Must(c.T, c.Live().API.Call(context.Background(), http.MethodPost, "/accounts/{account}/"+path, map[string]string{field: value}, &made))
	return made.ID
}

// FillData gives a Worker of DeployWithData the number 7 in each kind of storage.
func (n *Node) FillData(name string, kinds ...string) {
	n.cluster.T.Helper()
	for _, kind := range kinds {
		if kind == D1 {
			n.Expect(name+"/d1/create/1", "1")
		}
		n.Expect(name+"/"+kind+"/write/7", "7")
	}
}

// ReadData checks that number, or for KV that a key which no node has cached is absent.
func (n *Node) ReadData(name, kind string) Reply {
	n.cluster.T.Helper()
	return n.Expect(name+"/"+kind+"/read", map[string]string{Object: "7", D1: "7", KV: "0"}[kind])
}

// AwaitAsleep waits until a Worker is frozen, and no host of the cluster is awake. One with a class must have a parked host.
func (c *Cluster) AwaitAsleep(name string, hasClass bool) {
	c.T.Helper()
	Eventually(c.T, name+" is asleep", func() bool {
		return c.Hosts(name)+c.Hosts(Storage) == 0 && c.Frozen(name) == 1 && (!hasClass || c.Parked(name) == 1)
	})
}
