package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

const fewShards = `{"from":0,"store":4,"queue":4,"index":2}`

func newWorld(t *testing.T, nodes int, args ...string) *testbed.World {
	t.Helper()
	return testbed.InstallWorld(testbed.NewCluster(t, "--allow-outbound", "127.0.0.0/8").Grow(nodes), args...)
}

// deployBuild deploys the test app as a Worker that reports this build's name, and returns its version.
func deployBuild(w *testbed.World, build string) string {
	w.T.Helper()
	project := testbed.Project(w.T, testbed.SDK, "test/app")
	source, err := os.ReadFile(filepath.Join(project, "workflows.js"))
	testbed.Must(w.T, err)
	testbed.WriteFiles(w.T, project, "workflows.js", strings.Replace(string(source), "BUILD", build, 1))
	return strings.TrimSpace(w.Command(project).Run("deploy", "worker.js"))
}

// resume waits until the hook exists.
func resume(app *testbed.App, token string, payload any) {
	app.T.Helper()
	testbed.Eventually(app.T, "the hook "+token+" is resumed", func() bool { return app.Try("resume", token, payload).Status == http.StatusOK })
}

func mixedResult(n int, given, build string) string {
	return fmt.Sprintf(`{"sum":%d,"given":%q,"builds":[%q,%[3]q]}`, 10*n+30, given, build)
}

// exercise runs each of the test app's workflows.
func exercise(t *testing.T, w *testbed.World, app *testbed.App, way, build string) {
	t.Helper()
	const secret = "a-secret-of-the-user"
	text := strings.Repeat(secret, 2)
	for i := range 20_000 {
		text += fmt.Sprint(i * 7919 % 10007)
	}
	large := app.Start("large", text)
	retried := app.Start("errors")
	failing := app.Start("fails")
	mixed := app.Start("mixed", way+"-mixed", 1)
	webhook := app.Start("webhook")
	wide := app.Start("parallel", 70)
	resume(app, way+"-mixed", secret)
	app.Expect(mixed, mixedResult(1, secret, build))
	contains(t, app.Call("said", mixed, nil), `["begun","`+secret+`"]`)
	app.Expect(wide, 70*69)
	app.Expect(retried, `[3,"broken for good"]`)
	contains(t, app.Try("result", failing, nil).Body, "broken for good")
	if got := app.Call("result", large, nil); len(got) != len(text)+2 || !strings.HasSuffix(got, `terces-a"`) {
		t.Fatalf("a large value came back as %d bytes", len(got))
	}

	token := strings.Trim(app.Call("said", webhook, nil), `[]"`)
	eventually(t, "the webhook is taken", func() bool {
		return testbed.Send(testbed.Visitor, app.Request(http.MethodPost, "/.well-known/workflow/v1/webhook/"+token, strings.NewReader("knock"))).Status == http.StatusAccepted
	})
	app.Expect(webhook, `"knock"`)

	// A hook fires while an unrelated step is running. The step's body says "began" each time it runs.
	beside := app.Start("hookBesideStep", way+"-beside")
	resume(app, way+"-beside", "hook")
	app.Expect(beside, `["slow","hook"]`)
	contains(t, app.Call("said", beside, nil), `["began"]`)

	must(t, filepath.WalkDir(w.Store, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); strings.Contains(string(data), secret) {
			return fmt.Errorf("%s has a payload in plain text", path)
		}
		return nil
	}))
}

func TestTheWorldsContract(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, "--set", "SHARD_EPOCHS=["+fewShards+"]", "--set", "MAX_ATTEMPTS=3", "--set", fmt.Sprint("RETENTION_DAYS=", 15.0/86400))
	project := testbed.Root(testbed.SDK)
	contains(t, w.Node(project, "--test", "--test-reporter=tap", "test/*.test.js").Run(), "# fail 0", "# skipped 0")

	command := w.Command(project)
	contains(t, command.Fail("install", "--set", `SHARD_EPOCHS=[{"from":0,"store":8,"queue":4,"index":2}]`), "edits epoch 0")
	contains(t, command.Fail("install", "--set", "SHARD_EPOCHS=["+fewShards+`,{"from":5,"store":8,"queue":4,"index":2}]`), "starts in the past")
	// Behind the command's back, the World itself refuses.
	command.Run("install", "--", "--var", `SHARD_EPOCHS:[{"from":0,"store":8,"queue":4,"index":2}]`)
	contains(t, command.Fail("status"), "edits epoch 0", "["+fewShards+"]\n")
	command.Run("sweep")
}

func TestWorkflowsInAWorker(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	first := deployBuild(w, "first")
	app := w.WorkerApp()
	waiting := app.Start("mixed", "old", 2)
	handing := app.Start("handsOver", "baton")
	exercise(t, w, app, "worker", "first")

	long := app.Start("long", "long")
	eventually(t, "a snapshot is stored", func() bool {
		found := false
		_ = filepath.WalkDir(w.Store, func(path string, _ fs.DirEntry, _ error) error {
			found = found || strings.HasSuffix(strings.ReplaceAll(path, "/", ""), strings.TrimPrefix(long, "wrun_")+"-2fsnapshot!")
			return nil
		})
		return found
	})
	resume(app, "long", 1000)
	resume(app, "long", 10_000)
	app.Expect(long, 2*40*39+11_000)
	equal(t, "a snapshot was refused", strings.Contains(w.Nodes[0].Output(), "falling back to full replay"), false)

	var versions []string
	for i := range pick(2, 30) {
		versions = append(versions, deployBuild(w, fmt.Sprint("build ", i)))
	}
	command := w.Command(testbed.Root(testbed.SDK))
	pruned := command.Run("prune", "--keep", "1")
	contains(t, pruned, versions[0])
	if strings.Contains(pruned, first) || strings.Contains(pruned, versions[len(versions)-1]) {
		t.Fatalf("a version that is needed was deleted:\n%s", pruned)
	}
	resume(app, "old", "late")
	app.Expect(waiting, mixedResult(2, "late", "first"))

	// A run of the first version loses its token to a new one, and starts another on the latest version.
	taking := app.Start("takes", "baton")
	var handed [2]string
	must(t, json.Unmarshal([]byte(app.Call("result", handing, nil)), &handed))
	equal(t, "what the first run caught", handed[0], "HookForceClaimedError")
	resume(app, "baton", "passed")
	app.Expect(taking, `"passed"`)
	resume(app, "baton-next", "")
	app.Expect(handed[1], mixedResult(0, "", fmt.Sprint("build ", len(versions)-1)))
	contains(t, command.Run("prune", "--keep", "1"), first)

	var runs struct {
		Data []struct{ RunID, Status string }
	}
	inspect := w.Workflow(testbed.Project(t, testbed.SDK, "test/app"))
	must(t, json.Unmarshal([]byte(inspect.Run("inspect", "runs", "--json", "--backend", "@hearth-workers/world")), &runs))
	contains(t, runs, long+" completed")
	contains(t, inspect.Run("inspect", "steps", "--runId", waiting, "--json", "--backend", "@hearth-workers/world"), `"stepId": "step_`)
	contains(t, inspect.Run("inspect", "run", waiting, "--json", "--decrypt", "--backend", "@hearth-workers/world"), `"given": "late"`)
}

func TestWorkflowsOnNode(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, "--set", "SHARD_EPOCHS=["+fewShards+"]")
	project := testbed.Project(t, testbed.SDK, "test/app")
	w.Workflow(project).Run("build")
	exercise(t, w, w.NodeApp(project, "server.js"), "node", "BUILD")
}

func TestAStepWithNoRetriesRunsAtMostOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, "--set", "SHARD_EPOCHS=["+fewShards+"]")
	deployBuild(w, "first")
	project := testbed.Project(t, testbed.SDK, "test/app")
	w.Workflow(project).Run("build")
	address := testbed.Address()
	onNode := w.NodeAppAt(address, project, []string{"server.js"})

	// Each step's first call is held until all have come. Then the node and the app die, within the second that a draft lasts.
	var mu sync.Mutex
	calls := map[string]int{}
	began := make(chan struct{}, 8)
	bank := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		calls[r.URL.Path]++
		isFirst := calls[r.URL.Path] == 1
		mu.Unlock()
		if isFirst {
			began <- struct{}{}
			<-r.Context().Done()
		}
	}))
	t.Cleanup(bank.Close)
	apps := []*testbed.App{w.WorkerApp(), onNode}
	for _, app := range apps {
		app.Expect(app.Start("chargesOnce", "not a URL", false), `"failed"`)
	}
	var runs []string
	for i := range 4 {
		runs = append(runs, apps[i/2].Start("chargesOnce", fmt.Sprint(bank.URL, "/", i), i%2 == 0))
	}
	for range runs {
		<-began
	}
	w.Nodes[0].Kill()
	onNode.Kill()
	w.Nodes[0].Start()
	apps[1] = w.NodeAppAt(address, project, []string{"server.js"})
	for i, run := range runs {
		apps[i/2].Expect(run, `"failed"`)
	}
	mu.Lock()
	defer mu.Unlock()
	equal(t, "the calls", fmt.Sprint(calls), "map[/0:1 /1:1 /2:1 /3:1]")
}
