package e2e

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// counterLibrary assembles testdata/python/counter.wat as a shared library.
func counterLibrary(t *testing.T) []byte {
	path := filepath.Join(t.TempDir(), "counter.wasm")
	if said, err := exec.Command("wat2wasm", "testdata/python/counter.wat", "-o", path).CombinedOutput(); err != nil {
		t.Fatalf("wat2wasm: %v\n%s", err, said)
	}
	module, err := os.ReadFile(path)
	must(t, err)
	// The first section asks for 120 bytes of memory and one function pointer.
	return slices.Concat(module[:8], []byte("\x00\x0f\x08dylink.0\x01\x04\x78\x02\x01\x00"), module[8:])
}

const pythonsPeer = `import { WorkerEntrypoint } from "cloudflare:workers";
	const traces = [];
	export default class extends WorkerEntrypoint {
		shout(text) { return text.toUpperCase() }
		tail(more) { traces.push(...more) }
		async fetch(request) {
			if (request.url.endsWith("/traces")) return Response.json(traces);
			if (request.url.endsWith("/email")) return Response.json(await this.env.NAMED.email({ name: "Ada" }));
			if (request.url.endsWith("/fail")) return new Response(await this.env.NAMED.fail().catch(String));
			return Response.json(await this.env.NAMED.describe({ b: 1, a: [2] }, (count) => count * 10));
		}
	}`

// deployPythonApp has wrangler deploy testdata/python as "app", with a binding of each kind.
func deployPythonApp(t *testing.T, c *testbed.Cluster, date string) testbed.Command {
	w := testbed.Wrangler(t, c.Nodes[0].API, t.TempDir())
	must(t, os.CopyFS(w.Dir, os.DirFS("testdata/python")))
	library := string(counterLibrary(t))
	create(c, "r2/buckets", object{"name": "bucket"})
	create(c, "queues", object{"queue_name": "jobs"})
	c.Deploy("peer", pythonsPeer)
	testbed.WriteFiles(t, w.Dir, "python_modules/counter.so", library, "python_modules/late/counter.so", library,
		"wrangler.json", fmt.Sprintf(`{
			"name": "app", "main": "src/entry.py", "compatibility_date": %q, "compatibility_flags": ["python_workers"],
			"vars": {"MARK": "!"}, "observability": {"enabled": true}, "triggers": {"crons": ["* * * * *"]},
			"kv_namespaces": [{"binding": "KV", "id": %q}], "d1_databases": [{"binding": "DB", "database_name": "db", "database_id": %q}],
			"r2_buckets": [{"binding": "R2", "bucket_name": "bucket"}], "services": [{"binding": "PEER", "service": "peer"}],
			"queues": {"producers": [{"binding": "QUEUE", "queue": "jobs"}], "consumers": [{"queue": "jobs", "max_batch_timeout": 0}]},
			"durable_objects": {"bindings": [{"name": "ROOMS", "class_name": "Room"}]}, "migrations": [{"tag": "v1", "new_sqlite_classes": ["Room"]}],
			"workflows": [{"binding": "FLOW", "name": "flow", "class_name": "Flow"}]
		}`, date, create(c, "storage/kv/namespaces", object{"title": "kv"}), create(c, "d1/database", object{"name": "db"})))
	w.Run("deploy")
	equal(t, "what keeps code out of the snapshot", snapshotOf(t, c, "app").Obstacle, "")
	return w
}

var pythonDates = map[string]string{"3.14": testbed.Date, "3.13": "2026-09-07"}

func TestPythonWorkers(t *testing.T) {
	t.Parallel()
	for version, date := range pythonDates {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := testbed.NewCluster(t, "--freeze-after", "2s", "--sleep-after", "2s").Grow(1)
			n := c.Nodes[0]
			w := deployPythonApp(t, c, date)
			n.Expect("app/", "Grüße!")
			n.Expect("app/version", version)
			n.Expect("app/extensions", "[42,43,42,true]")
			n.Expect("app/storage", `["stored",42]`)
			n.Expect("app/spin", "over")
			foreign := append(counterLibrary(t), "\x00\x02\x01x"...)
			n.Expect("app/compile?code="+hex.EncodeToString(foreign), "[]")
			n.Expect("app/compile?code="+hex.EncodeToString(counterLibrary(t)), `["library","guard"]`)

			pythonCallsAndIsCalled(t, c)
			pythonHasObjectsAndBackgroundWork(t, c)

			// A new secret makes a version with the same snapshot, and so another start from that.
			before := decode[[]string](t, n.Get("app/random").Body)
			w.With("the-secret-word").Run("secret", "put", "SECRET")
			first := decode[[]string](t, n.Get("app/random").Body)
			stored := snapshotOf(t, c, "app")
			w.With("another-secret-word").Run("secret", "put", "SECRET")
			n.Expect("app/secret", "another-secret-word")
			equal(t, "the snapshot after a change of a secret", snapshotOf(t, c, "app").Blob, stored.Blob)
			all := slices.Concat(before, first, decode[[]string](t, n.Get("app/random").Body))
			slices.Sort(all)
			equal(t, "different random values", len(slices.Compact(all)), 15)

			n.Expect("app/visit", "1")
			c.AwaitAsleep("app", true)
			n.Expect("app/visit", "2")
			n.Expect("app/add", "21")
			testbed.EventuallyWithin(t, 90*time.Second, "a tick", func() bool { return n.Get("app/kv?key=tick").Body == "* * * * *" })
			expectNoCrash(t, c)
			pythonFails(t, c)
		})
	}
}

func pythonCallsAndIsCalled(t *testing.T, c *testbed.Cluster) {
	n := c.Nodes[0]
	n.Expect("app/echo?text=quiet", "QUIET")
	n.Expect("app/exports", `{"keys":["a"],"back":2}`)
	c.Deploy("peer", pythonsPeer, "bindings", bindings(object{"type": "service", "name": "NAMED", "service": "app", "entrypoint": "Named"}))
	n.Expect("peer/", `{"keys":["a","b"],"back":20}`)
	n.Expect("peer/email", `["dict",null]`)
	contains(t, n.Get("peer/fail").Body, "PythonError", "in fail", "KeyError: 'missing'")
}

func pythonHasObjectsAndBackgroundWork(t *testing.T, c *testbed.Cluster) {
	n := c.Nodes[0]
	counts := make([]int, 20)
	var calls sync.WaitGroup
	for i := range counts {
		calls.Go(func() { counts[i], _ = strconv.Atoi(n.Get("app/add").Body) })
	}
	calls.Wait()
	slices.Sort(counts)
	equal(t, "the counts", fmt.Sprint(counts), "[1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20]")

	var adding sync.WaitGroup
	for range 3 {
		adding.Go(func() { n.Get("app/add_often") })
	}
	adding.Wait()
	n.Expect("app/add_often", "4800")

	socket := openSocket(t, n, "app", "/socket")
	reply, err := exchange(socket, "hello")
	must(t, err)
	equal(t, "the object's message", reply, "HELLO")
	must(t, socket.CloseNow())

	n.Expect("app/begin", "begun")
	for key, value := range map[string]string{"waited": "done", "imported": "done", "alarm": "rang", "message": "queued", "flow": "42"} {
		eventually(t, key, func() bool { return n.Get("app/kv?key="+key).Body == value })
	}
}

func pythonFails(t *testing.T, c *testbed.Cluster) {
	n := c.Nodes[0]
	equal(t, "an exception's status", n.Get("app/throw").Status, http.StatusInternalServerError)
	eventually(t, "the exception is logged", func() bool { return strings.Contains(n.Output(), "ValueError: no such thing") })
	contains(t, n.Output(), `entry.py\", line`, "in _throw", "about to throw")
	if strings.Contains(n.Output(), "_hearth") {
		t.Errorf("a traceback has Hearth's own frames: %s", n.Output())
	}
	n.Expect("app/visit", "3")

	if reply := post(n, "app/abort"); reply.Status < http.StatusInternalServerError {
		t.Fatalf("a fatal error gave %v", reply)
	}
	eventually(t, "another instance", func() bool { return n.Get("app/visit").Body == "1" })
	equal(t, "instances that ended", strings.Count(n.Output(), "an instance ended"), 1)
}

// snapshotOf returns that of a Worker's live version, from a store that is a directory. Its Data is the interpreter's pages.
func snapshotOf(t *testing.T, c *testbed.Cluster, worker string) *catalog.PythonSnapshot {
	t.Helper()
	var deployed struct {
		Deployments []struct {
			Versions []struct {
				ID string `json:"version_id"`
			}
		}
	}
	must(t, c.Live().API.Call(t.Context(), http.MethodGet, client.ScriptPath(worker)+"/deployments", nil, &deployed))
	var snapshot *catalog.PythonSnapshot
	must(t, filepath.WalkDir(filepath.Join(c.Store, blob.Folder), func(path string, entry fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		if bytes.Contains(content, []byte(deployed.Deployments[0].Versions[0].ID)) && bytes.Contains(content, []byte(`"inputs"`)) {
			snapshot = decode[catalog.Manifest](t, string(content[bytes.IndexByte(content, '{'):])).Python
		}
		return err
	}))
	stored, err := os.ReadFile(filepath.Join(c.Store, snapshot.Blob.Key()))
	must(t, err)
	pages, err := zstd.NewReader(nil)
	must(t, err)
	defer pages.Close()
	snapshot.Data, err = pages.DecodeAll(stored[bytes.Index(stored, []byte("\x28\xb5\x2f\xfd")):], nil)
	must(t, err)
	return snapshot
}

// pythonSays is a Worker that runs some top-level code, and answers with what that left in value.
func pythonSays(topLevel string) client.File {
	return testbed.PythonMain("import colorsys\nfrom workers import Response, WorkerEntrypoint, env\n" + topLevel +
		"\nclass Default(WorkerEntrypoint):\n    def fetch(self, request):\n        return Response(str(value))\n")
}

func deployPython(c *testbed.Cluster, name string, main client.File, pairs ...any) error {
	files := append([]client.File{main}, testbed.StandInSDK(c.T)...)
	return c.Live().API.Deploy(context.Background(), name, testbed.PythonMetadata(pairs...), files...)
}

func putSecret(t *testing.T, c *testbed.Cluster, worker, text string) {
	secret := object{"name": "SECRET", "type": "secret_text", "text": text}
	must(t, c.Live().API.Call(t.Context(), http.MethodPut, client.ScriptPath(worker)+"/secrets", secret, nil))
}

func TestWhatASnapshotCannotHoldRunsAtEachStart(t *testing.T) {
	t.Parallel()
	type row struct{ code, obstacle, want string }
	rows := []row{
		{"from app import config\nimport reader\nvalue = reader.MODE + env.SECRET", "reads the binding SECRET", "set, the-secret-word"},
		{"import random\nvalue = random.random()", "uses random numbers", ""},
		{"from importlib import metadata\nvalue = len(list(metadata.distributions(name='none')))", "", "0"},
		{"import uuid\nvalue = uuid.uuid4()", "uses random numbers", ""},
		{"import js\nvalue = js.process.env.SECRET", "reads ", "the-secret-word"},
		{"try:\n    value = env.to_py()['SECRET']\nexcept Exception:\n    value = None", "reads the binding SECRET", "the-secret-word"},
		{"import js\njs.marked = 'yes'\nvalue = js.marked", "calls JavaScript", "yes"},
		{"from pyodide.ffi import to_js\nvalue = to_js([1, 2])", "keeps a JavaScript value", "1,2"},
		{"open('/tmp/made', 'w').write('kept')\nvalue = open('/tmp/made').read()", "writes a file", "kept"},
		{"file = open(__file__)\nvalue = file.read(6)", "keeps a file open", "import"},
		{"import ctypes\nback = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7)\nvalue = back()", "makes a function pointer", "7"},
	}
	// The second must run after the first, in the snapshot too.
	ownModules := []client.File{
		{Name: "app/config.py", Type: catalog.PythonType, Data: []byte("import os\nos.environ['MODE'] = 'set, '")},
		{Name: "reader.py", Type: catalog.PythonType, Data: []byte("import os\nMODE = os.environ.get('MODE', 'unset, ')")},
	}
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	for i, row := range pick(rows[:3], rows) {
		name := fmt.Sprint("app", i)
		metadata := testbed.PythonMetadata("bindings", bindings(object{"type": "secret_text", "name": "SECRET", "text": "the-secret-word"}))
		must(t, n.API.Deploy(t.Context(), name, metadata, slices.Concat([]client.File{pythonSays(row.code)}, ownModules, testbed.StandInSDK(t))...))
		first := n.Get(name).Body
		snapshot := snapshotOf(t, c, name)
		contains(t, snapshot.Obstacle, row.obstacle)
		equal(t, "there is an obstacle", snapshot.Obstacle != "", row.obstacle != "")
		equal(t, "the snapshot has the leading imports", bytes.Contains(snapshot.Data, []byte("rgb_to_yiq")), true)
		equal(t, "the snapshot has the secret", bytes.Contains(snapshot.Data, []byte("the-secret-word")), false)
		if row.want != "" {
			equal(t, row.code, first, row.want)
			continue
		}
		putSecret(t, c, name, "another")
		if again := n.Get(name); again.Status != http.StatusOK || again.Body == first {
			t.Errorf("two starts of %q gave %s and %v", row.code, first, again)
		}
	}
}

func TestAPythonDeployFailsWithTheWayForward(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	api := c.Nodes[0].API
	good := pythonSays("value = 1")
	requirement := client.File{Name: "fastapi", Type: "text/x-python-requirement"}
	contains(t, api.Deploy(t.Context(), "app", testbed.PythonMetadata(), good), "workers-runtime-sdk", "pywrangler")
	contains(t, api.Deploy(t.Context(), "app", testbed.PythonMetadata(), good, requirement), `"fastapi"`, "pyproject.toml")
	contains(t, api.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("")), good), "is Python, and the main module is not")
	impostor := client.File{Name: "cloudflare:sockets", Type: client.ESModule}
	contains(t, api.Deploy(t.Context(), "app", testbed.PythonMetadata(), good, impostor), "no colon")
	contains(t, deployPython(c, "app", good, "compatibility_flags", []string{"python_workers", "disable_weak_ref"}), "disable_weak_ref")
	contains(t, deployPython(c, "app", good, "compatibility_date", "2025-09-28"), "Python 3.12", "2025-09-29")
	contains(t, deployPython(c, "app", good, "compatibility_flags", []string{}), "python_workers")
	contains(t, deployPython(c, "app", good, "compatibility_flags", []string{"python_workers", "python_of_no_kind"}), "python_of_no_kind")

	err := deployPython(c, "app", pythonSays("import not_installed"))
	contains(t, err, "Traceback", `entry.py", line 3`, "No module named 'not_installed'")
	if strings.Contains(err.Error(), "_hearth") || strings.Contains(err.Error(), "wasm") {
		t.Errorf("the traceback has Hearth's own frames: %v", err)
	}
}

func TestAPythonUserWorkerIsLimitedAndTailed(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	createNamespace(n, t, "customers")
	c.Deploy("tail", pythonsPeer)
	const code = `from workers import Response, WorkerEntrypoint
class Default(WorkerEntrypoint):
    async def fetch(self, request):
        print("serving", self.ctx.props.plan)
        while request.url.endswith("/loop"):
            pass
        hoard = [b"x" * 50_000_000 for _ in range(20)] if request.url.endswith("/hoard") else []
        return Response(f"from Python {len(hoard)}")
`
	files := append([]client.File{testbed.PythonMain(code)}, testbed.StandInSDK(t)...)
	path := namespaces + "/customers/scripts/user"
	must(t, n.API.Upload(t.Context(), path, testbed.PythonMetadata(), files...))
	c.Deploy("dispatcher", `export default { fetch: (request, env) => env.USERS.get("user", { props: { plan: "free" } },
			{ limits: { cpuMs: request.url.endsWith("/loop") ? 300 : 20000 } }).fetch(request).catch((error) => new Response(error.message)) }`,
		"bindings", bindings(object{"type": "dispatch_namespace", "name": "USERS", "namespace": "customers"}),
		"tail_consumers", []object{{"service": "tail"}})
	n.Expect("dispatcher/", "from Python 0")
	eventually(t, "the tail has the line", func() bool { return strings.Contains(n.Get("tail/traces").Body, "serving free") })
	contains(t, post(n, "dispatcher/loop").Body, "CPU")
	eventually(t, "it answers again", func() bool { return n.Get("dispatcher/").Body == "from Python 0" })
	post(n, "dispatcher/hoard")
	eventually(t, "the kill is logged", func() bool { return strings.Contains(n.Output(), "reason=memory") })

	content := testbed.Send(http.DefaultClient, apiRequest(t, n, path+"/content"))
	contains(t, content.Body, `filename="entry.py"`, `filename="python_modules/seeded.py"`, "takes random bytes")
}

func apiRequest(t *testing.T, n *testbed.Node, path string) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, n.API.BaseURL+strings.Replace(path, "{account}", n.API.Account, 1), nil)
	must(t, err)
	req.Header.Set("Authorization", "Bearer "+n.API.Token)
	return req
}

func TestASnapshotIsMadeAgainAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	earlier := testbed.BuildEdited(t, map[string][2]string{
		"internal/runtime/python/py/_hearth/startup.py": {"import gc\n", "import gc\ngc.is_earlier = True\n"},
	})
	c := testbed.NewCluster(t)
	n := c.Add()
	n.Program = earlier
	n.Start()
	// The seed of hashes is in the snapshot, and so tells two apart.
	must(t, deployPython(c, "app", pythonSays("import gc\nvalue = hasattr(gc, 'is_earlier'), hash('text')")))
	contains(t, n.Get("app").Body, "True")
	n.Stop()

	n.Program = ""
	n.Start()
	remade := n.Get("app").Body
	contains(t, remade, "False")
	n.Stop()
	n.Start()
	n.Expect("app", remade)

	// So is one that the store has lost.
	putSecret(t, c, "app", "any")
	lost := snapshotOf(t, c, "app").Blob
	n.Stop()
	must(t, os.Remove(filepath.Join(c.Store, lost.Key())))
	must(t, os.RemoveAll(filepath.Join(n.Data, "blobs")))
	n.Start()
	contains(t, n.Get("app").Body, "False")
}
