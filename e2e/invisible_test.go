package e2e

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/observe.js
var observer string

// knownDifferences match what a Worker can tell apart. docs/compatibility.md lists the same.
var knownDifferences = []string{
	// A stub has one more prototype.
	`(env\.OTHER|a stub)(\.__proto__.*| inherits from)`,
	// A call between Workers is a request in HTTP, which has a Host header.
	"a service's fetch", "a loaded Worker",
	"changing the request's headers",
	"frames on the stack",
	"the source of fetch",
	// Plain workerd lacks it.
	"(import )?cloudflare:email.*",
}

// observersSettings are those of the observer on plain workerd.
const observersSettings = `
	compatibilityFlags = ["nodejs_compat"],
	durableObjectNamespaces = [(className = "Thing", uniqueKey = "thing")],
	durableObjectStorage = (inMemory = void),
	bindings = [
		(name = "TEXT", text = "a"),
		(name = "JSON", json = "{\"a\":[1]}"),
		(name = "THINGS", durableObjectNamespace = "Thing"),
		(name = "OTHER", service = (name = "main", entrypoint = "Other")),
		(name = "KV", kvNamespace = "main"),
		(name = "BUCKET", r2Bucket = "main"),
		(name = "QUEUE", queue = "main"),
		(name = "DB", wrapped = (moduleName = "cloudflare-internal:d1-api", innerBindings = [(name = "fetcher", service = "main")])),
		(name = "LOADER", workerLoader = ()),
	],`

const plainConfig = `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
	sockets = [(name = "http", address = "%s", http = (), service = "main")],
	services = [
		(name = "main", worker = (modules = [(name = "index.js", esModule = embed "index.js")], compatibilityDate = %q, %s)),
		(name = "internet", network = (allow = ["127.0.0.1/32"])),
	],
);`

// startPlainWorkerd runs a Worker without Hearth. Of the node that it returns, only the methods for requests work.
func startPlainWorkerd(t *testing.T, code, settings string) *testbed.Node {
	plain := &testbed.Node{Listen: testbed.Address()}
	dir := testbed.WriteFiles(t, t.TempDir(), "index.js", code, "config.capnp", fmt.Sprintf(plainConfig, plain.Listen, testbed.Date, settings))
	workerd := testbed.Start(t, exec.Command(testbed.Workerd(t), "serve", "--experimental", filepath.Join(dir, "config.capnp")))
	eventually(t, "workerd listens", func() bool { return workerd.Ended() || testbed.Listening(plain.Listen) })
	return plain
}

// builtInModules returns every name in workerd's program that could be one.
func builtInModules(t *testing.T) []string {
	program, err := os.ReadFile(testbed.Workerd(t))
	must(t, err)
	names := map[string]bool{}
	rest := regexp.MustCompile(`^[a-z0-9_/]+`)
	for _, scheme := range []string{"node:", "cloudflare:"} {
		for _, after := range bytes.Split(program, []byte(scheme))[1:] {
			if name := rest.Find(after[:min(len(after), 40)]); name != nil {
				names[scheme+string(name)] = true
			}
		}
	}
	equal(t, "the known modules are found", names["node:fs/promises"] && names["cloudflare:email"], true)
	return slices.Sorted(maps.Keys(names))
}

func TestAWorkerSeesWhatItWouldOnPlainWorkerd(t *testing.T) {
	t.Parallel()
	modules, err := json.Marshal(builtInModules(t))
	must(t, err)
	observe := func(n *testbed.Node, worker string) map[string]string {
		return decode[map[string]string](t, n.Do(http.MethodPost, worker, bytes.NewReader(modules)).Body)
	}

	want := observe(startPlainWorkerd(t, observer, observersSettings), "plain")
	equal(t, "thousands of things are seen", len(want) > 5000, true)

	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	create := func(path string, body object) (made struct{ ID, UUID string }) {
		must(t, n.API.Call(t.Context(), http.MethodPost, "/accounts/"+n.API.Account+path, body, &made))
		return made
	}
	create("/r2/buckets", object{"name": "bucket"})
	create("/queues", object{"queue_name": "queue"})
	shared := []object{
		{"name": "TEXT", "type": "plain_text", "text": "a"},
		{"name": "JSON", "type": "json", "json": object{"a": []int{1}}},
		{"name": "THINGS", "type": "durable_object_namespace", "class_name": "Thing"},
		{"name": "OTHER", "type": "service", "service": "observer", "entrypoint": "Other"},
		{"name": "KV", "type": "kv_namespace", "namespace_id": create("/storage/kv/namespaces", object{"title": "kv"}).ID},
		{"name": "BUCKET", "type": "r2_bucket", "bucket_name": "bucket"},
		{"name": "QUEUE", "type": "queue", "queue_name": "queue"},
		{"name": "DB", "type": "d1", "id": create("/d1/database", object{"name": "db"}).UUID},
		{"name": "LOADER", "type": "worker_loader"},
	}
	c.Deploy("observer", observer, "bindings", shared, "compatibility_flags", []string{"nodejs_compat"},
		"migrations", object{"new_tag": "v1", "new_classes": []string{"Thing"}})
	got := observe(n, "observer")

	all := maps.Clone(want)
	maps.Copy(all, got)
	unseen := slices.Clone(knownDifferences)
	for _, what := range slices.Sorted(maps.Keys(all)) {
		if got[what] == want[what] {
			continue
		}
		matches := func(pattern string) bool { return regexp.MustCompile("^(" + pattern + ")$").MatchString(what) }
		unseen = slices.DeleteFunc(unseen, matches)
		if !slices.ContainsFunc(knownDifferences, matches) {
			t.Errorf("%s:\n  workerd: %.400s\n  Hearth:  %.400s", what, want[what], got[what])
		}
	}
	equal(t, "listed differences that are gone", fmt.Sprint(unseen), "[]")
}
