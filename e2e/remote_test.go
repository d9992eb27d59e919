package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// inOwnNetwork runs the test again, with a loopback of its own, where it may listen on any port, and to which
// the names lead. It reports true in that run.
func inOwnNetwork(t *testing.T, names ...string) bool {
	if !testbed.HasOwnNetwork() {
		testbed.Hearth(t)
		again := testbed.InOwnNetwork("-test.v", "-test.timeout=0", "-test.run=^"+t.Name()+"$",
			fmt.Sprint("-faults=", *faultCount), fmt.Sprint("-seed=", *faultSeed))
		var said bytes.Buffer
		again.Stdout = &said
		if testing.Verbose() {
			again.Stdout = io.MultiWriter(&said, t.Output())
		}
		again.Stderr = again.Stdout
		if err := again.Run(); err != nil {
			t.Fatalf("%v:\n%s", err, &said)
		}
		contains(t, &said, "--- PASS: "+t.Name()+" (")
		return false
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(t, err)
	loopback, err := unix.NewIfreq("lo")
	must(t, err)
	loopback.SetUint16(unix.IFF_UP)
	must(t, errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback), unix.Close(socket)))
	file := filepath.Join(testbed.WriteFiles(t, t.TempDir(), "hosts", "127.0.0.1 localhost "+strings.Join(names, " ")+"\n"), "hosts")
	must(t, unix.Mount(file, "/etc/hosts", "", unix.MS_BIND, ""))
	return true
}

// homeAndForwardAt443 is homeAndForward for a test in its own network. Wrangler reaches a remote session only at that port.
func homeAndForwardAt443(t *testing.T) *testbed.Cluster {
	c := testbed.NewCluster(t).Grow(1)
	entry := c.Add("--weight", "0")
	entry.TLSListen = "127.0.0.1:443"
	entry.Start()
	return c
}

func TestWranglerDevUsesRemoteBindings(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t, "local.localhost") {
		return
	}
	c := homeAndForwardAt443(t)
	entry := c.Nodes[1]
	var notes struct{ ID string }
	var shop struct{ UUID string }
	inOwnAccount(t, entry, http.MethodPost, "/storage/kv/namespaces", object{"title": "notes"}, &notes)
	inOwnAccount(t, entry, http.MethodPost, "/d1/database", object{"name": "shop"}, &shop)
	inOwnAccount(t, entry, http.MethodPost, "/r2/buckets", object{"name": "files"}, nil)
	c.Deploy("adder", `import { WorkerEntrypoint } from "cloudflare:workers";
		export default class extends WorkerEntrypoint { add(a, b) { return a + b } fetch() { return Response.json({ response: "supplied" }) } }`)
	testbed.CLI(t, entry.API).Run("binding", "supply", "ai", "adder")
	c.Deploy("reader", `export default { fetch: async (_, env) => new Response(await env.KV.get("key")) }`,
		"bindings", []object{{"name": "KV", "type": "kv_namespace", "namespace_id": notes.ID}})

	w := project(t, entry, "local", fmt.Sprintf(`"ai": {"binding": "AI", "remote": true},
		"kv_namespaces": [{"binding": "KV", "id": %q, "remote": true}],
		"d1_databases": [{"binding": "DB", "database_name": "shop", "database_id": %q, "remote": true}],
		"r2_buckets": [{"binding": "FILES", "bucket_name": "files", "remote": true}],
		"services": [{"binding": "ADDER", "service": "adder", "remote": true}]`, notes.ID, shop.UUID),
		"index.js", `export default { async fetch(_, env) {
			await env.KV.put("key", "from a laptop");
			await env.FILES.put("a", "a file");
			const file = await (await env.FILES.get("a")).text();
			const answer = await env.AI.run("any", { prompt: "" });
			return new Response([file, await env.DB.prepare("SELECT 7 AS n").first("n"), await env.ADDER.add(1, 2), answer.response].join());
		} }`)
	w.Env = append(w.Env, "NODE_EXTRA_CA_CERTS="+filepath.Join(entry.Data, "ca.pem"))
	dev := testbed.Start(t, w.Cmd("dev", "--ip", "127.0.0.1", "--port", "8000"))
	eventually(t, "wrangler is ready", func() bool { return dev.Ended() || strings.Contains(dev.Output(), "Ready on") })
	laptop := &testbed.Node{Listen: "127.0.0.1:8000"}
	equal(t, "the local Worker's answer", laptop.Get("local").Body, "a file,7,3,supplied")
	entry.Expect("reader", "from a laptop")

	contains(t, entry.Get("local", "Cf-Workers-Preview-Token", "forged").Body, "Invalid Workers Preview configuration")
	var listed []struct{ ID string }
	inOwnAccount(t, entry, http.MethodGet, "/workers/scripts", nil, &listed)
	equal(t, "the account's Workers", fmt.Sprint(listed), "[{adder} {reader}]")
}
