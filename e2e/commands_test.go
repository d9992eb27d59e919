package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestWranglerManagesWorkflowInstances(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	w := project(t, c.Nodes[1], "flows", `"workflows": [{"name": "flow", "binding": "FLOW", "class_name": "Flow"}]`, "index.js", `
		import { WorkflowEntrypoint } from "cloudflare:workers";
		export class Flow extends WorkflowEntrypoint { async run({ payload }, step) {
			const doubled = await step.do("double", { retries: { limit: 1, delay: 1 } }, ({ attempt }) => {
				if (attempt === 1) throw new Error("not yet");
				return payload.n * 2;
			});
			return doubled + (await step.waitForEvent("approval", { type: "go" })).payload.n;
		} }
		export default { fetch: () => new Response() }`)
	w.Run("deploy")
	contains(t, w.Run("workflows", "describe", "flow"), "Latest Version")
	contains(t, w.Run("workflows", "trigger", "flow", `{"n": 20}`, "--id", "first"), "first")
	contains(t, w.Fail("workflows", "trigger", "flow", "--id", "first"), "already exists")
	instances := func(args ...string) string { return w.Run(append([]string{"workflows", "instances"}, args...)...) }
	type instance struct {
		ID, Status string
		Output     int
		Steps      []struct{ Type string }
	}
	await := func(id string, holds func(instance) bool) {
		t.Helper()
		eventually(t, id+" gets on", func() bool {
			var got instance
			inOwnAccount(t, c.Nodes[0], http.MethodGet, "/workflows/flow/instances/"+id, nil, &got)
			return holds(got)
		})
	}
	await("first", func(in instance) bool { return len(in.Steps) == 2 })
	contains(t, instances("describe", "flow"), "first", "double-1", `40`, "not yet", "approval-1")
	instances("pause", "flow", "first")
	await("first", func(in instance) bool { return in.Status == "paused" })
	instances("resume", "flow", "first")
	instances("send-event", "flow", "first", "--type", "go", "--payload", `{"n": 2}`)
	await("first", func(in instance) bool { return in.Status == "complete" && in.Output == 42 })
	contains(t, w.Fail("workflows", "instances", "terminate", "flow", "first"), "finite state")
	contains(t, w.Fail("workflows", "instances", "describe", "flow", "nobody"), "no such instance")

	inOwnAccount(t, c.Nodes[0], http.MethodPost, "/workflows/flow/instances/batch", []object{{"instance_id": "second"}, {"instance_id": "third"}}, nil)
	listed := func(args ...string) string {
		var ids []string
		for _, in := range decode[[]instance](t, instances(append([]string{"list", "flow", "--json"}, args...)...)) {
			ids = append(ids, in.ID)
		}
		return strings.Join(ids, " ")
	}
	// A new host opens the first instance again, and replaces its log by a snapshot.
	w.Run("deploy")
	await("first", func(in instance) bool { return in.Status == "complete" })
	equal(t, "the second page", listed("--per-page", "2", "--page", "2"), "first")
	instances("terminate-all", "flow")
	equal(t, "those terminated", listed("--status", "terminated"), "third second")
	instances("restart", "flow", "first")
	await("first", func(in instance) bool { return in.Status != "complete" })
	instances("delete", "flow", "second", "third")
	equal(t, "those left", listed(), "first")
}

func TestWranglerShowsTrueFigures(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	w := testbed.Wrangler(t, c.Nodes[1].API, testbed.WriteFiles(t, t.TempDir(), "large", strings.Repeat("0123456789", 3_000_000)))
	w.Run("r2", "bucket", "create", "files")
	w.Run("r2", "object", "put", "files/dir/large", "--file", "large", "--remote")
	info := decode[object](t, w.Run("r2", "bucket", "info", "files", "--json"))
	equal(t, "the bucket", fmt.Sprint(info["object_count"], " ", info["bucket_size"]), "1 30 MB")
	contains(t, w.Fail("r2", "bucket", "info", "missing"), "no R2 bucket")
	for _, n := range c.Nodes {
		var objects []struct{ Key string }
		inOwnAccount(t, n, http.MethodGet, "/r2/buckets/files/objects?prefix=dir/", nil, &objects)
		equal(t, "the objects", fmt.Sprint(objects), "[{dir/large}]")
	}

	w.Run("d1", "create", "shop")
	w.Run("d1", "execute", "shop", "--remote", "--command", "CREATE TABLE a (b); INSERT INTO a VALUES (zeroblob(500000))")
	info = decode[object](t, w.Run("d1", "info", "shop", "--json"))
	equal(t, "the tables", info["num_tables"], 1.0)
	equal(t, "the size counts the row", info["database_size"].(float64) > 500_000, true)
	contains(t, info["rows_written_24h"], "not counted")
}

func TestWranglerMakesAProjectFromADeployedWorker(t *testing.T) {
	t.Parallel()
	c := homeAndForward(t)
	const code = `import word from "./word.txt"; export default { fetch: (_, env) => new Response(word + env.A), scheduled() {} }`
	project(t, c.Nodes[0], "app", `"vars": {"A": "a"}, "routes": ["shop.test/*"], "triggers": {"crons": ["0 0 1 1 *"]}, "limits": {"cpu_ms": 70}`,
		"index.js", code, "word.txt", "word").Run("deploy")
	w := testbed.Wrangler(t, c.Nodes[1].API, t.TempDir())
	// Otherwise wrangler has create-cloudflare make the folder, which then runs this same command.
	w.Run("init", "--from-dash", "app", "--no-delegate-c3")
	w.Dir = filepath.Join(w.Dir, "app")
	config, err := os.ReadFile(filepath.Join(w.Dir, "wrangler.jsonc"))
	must(t, err)
	contains(t, string(config), `"A": "a"`, "shop.test/*", "0 0 1 1 *", `"cpu_ms": 70`, testbed.Date)
	inOwnAccount(t, c.Nodes[0], http.MethodDelete, "/workers/scripts/app", nil, nil)
	w.Run("deploy")
	c.Nodes[0].Expect("shop.test", "worda")
}
