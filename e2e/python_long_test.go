//go:build long

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestPythonIsRightUnderLoadWithFlatMemory(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--cores", "1").Grow(1)
	n := c.Nodes[0]
	deployPythonApp(t, c, testbed.Date)
	n.Expect("app/visit", "1")
	pids := c.PIDs("app")[n.Name]
	traffic := startTraffic(t, 20, func(turn int) testbed.Reply {
		text := fmt.Sprint("turn", turn)
		reply := post(n, "app/echo?text="+text)
		if reply.Err == nil && reply.Body != strings.ToUpper(text) {
			reply.Err = fmt.Errorf("that is not the answer to %s", text)
		}
		return reply
	})
	var memory []int64
	for range 6 {
		for range 5 {
			traffic.flow(t, 1000)
		}
		memory = append(memory, testbed.PrivateMemory(pids[0])>>20)
	}
	traffic.expectNoFailure(t)
	n.Expect("app/visit", "2")
	expectFlat(t, "every 5,000 requests", memory)
}

// expectFlat allows for the first third, in which V8 compiles what is hot.
func expectFlat(t *testing.T, when string, mebibytes []int64) {
	t.Logf("private memory in MiB, %s: %v", when, mebibytes)
	if settled := slices.Max(mebibytes[:len(mebibytes)/3]); mebibytes[len(mebibytes)-1] > settled*21/20 {
		t.Error("it grows")
	}
}

func TestPythonOutlastsCyclesOfFreezeAndThaw(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--freeze-after", "10ms").Grow(1)
	n := c.Nodes[0]
	deployPythonApp(t, c, testbed.Date)
	var memory []int64
	for cycle := 1; cycle <= 1000; cycle++ {
		c.AwaitFrozen("app")
		n.Expect("app/visit", strconv.Itoa(cycle))
		if cycle%100 == 0 {
			n.Expect("app/extensions", fmt.Sprintf("[42,%d,%d,true]", 42+cycle/100, 41+cycle/100))
			c.AwaitFrozen("app")
			n.Expect("app/", "Grüße!")
			memory = append(memory, testbed.PrivateMemory(c.PIDs("app")[n.Name][0])>>20)
		}
	}
	expectFlat(t, "every 100 cycles", memory)
	expectNoCrash(t, c)
}

var pytestPackages = []string{"pytest", "_pytest", "py", "pytest_asyncio", "pluggy", "iniconfig", "packaging", "pygments"}

// pythonProject copies a project, and puts packages where pywrangler would.
func pythonProject(t *testing.T, c *testbed.Cluster, from string, packages []client.File) testbed.Command {
	w := testbed.Wrangler(t, c.Nodes[0].API, t.TempDir())
	must(t, os.CopyFS(w.Dir, os.DirFS(from)))
	for _, file := range packages {
		testbed.WriteFiles(t, w.Dir, file.Name, string(file.Data))
	}
	return w
}

// runsPytest is a main module that runs pytest beside the SDK's own.
const runsPytest = `import contextlib, io, os, pytest, worker
from worker import *
from workers import Response
class Default(worker.Default):
    async def fetch(self, request):
        if "/pytest/" not in request.url:
            return await super().fetch(request)
        os.chdir("/session/metadata")
        with contextlib.redirect_stdout(io.StringIO()) as said:
            status = pytest.main(request.url.split("/pytest/")[1].split(",") + ["-q", "-rs", "-p", "no:cacheprovider", "--capture=no"])
        return Response(said.getvalue(), status=500 if status else 200)
`

var pytestSummary = regexp.MustCompile(`\d+ passed.* in `)

func expectPytest(t *testing.T, n *testbed.Node, url string) {
	t.Helper()
	reply := post(n, url)
	if reply.Status != http.StatusOK || !pytestSummary.MatchString(reply.Body) {
		t.Errorf("%s: %d %v\n%s", url, reply.Status, reply.Err, reply.Body)
	}
	t.Logf("%s: %s", url, strings.TrimSuffix(pytestSummary.FindString(reply.Body), " in "))
}

// seesFraming wants a response through a service binding to have no header but the app's, and here it has Content-Length too.
const seesFraming = "tests/test_asgi.py::test_headers"

func TestTheSDKsOwnTestsPass(t *testing.T) {
	t.Parallel()
	for version, date := range pythonDates {
		t.Run(version, func(t *testing.T) {
			// The tests of queues look in a global for what the consumer got, so there must be only one instance.
			c := testbed.NewCluster(t, "--request-cpu", "2m", "--cores", "1").Grow(1)
			for _, suite := range []string{"asgi", "asgi-ws-disconnect", "wsgi"} {
				w := pythonProject(t, c, testbed.WorkersPy(t, "runtime-sdk", "tests", "workerd-test", suite), testbed.RealSDK(t, pytestPackages...))
				c.Deploy(suite, says(""))
				testbed.WriteFiles(t, w.Dir, "runs_pytest.py", runsPytest, "wrangler.jsonc", fmt.Sprintf(`{"name": %q, "main": "runs_pytest.py",
					"compatibility_date": %q, "compatibility_flags": ["python_workers"], "services": [{"binding": "SELF", "service": %[1]q}]}`, suite, date))
				w.Run("deploy")
				expectPytest(t, c.Nodes[0], suite+"/pytest/tests,--deselect,"+seesFraming)
			}
			theSDKsTestsOfBindings(t, c, date)
		})
	}
}

func theSDKsTestsOfBindings(t *testing.T, c *testbed.Cluster, date string) {
	w := pythonProject(t, c, testbed.WorkersPy(t, "runtime-sdk", "tests", "bindings-test"), testbed.RealSDK(t, pytestPackages...))
	create(c, "r2/buckets", object{"name": "test-bucket"})
	create(c, "queues", object{"queue_name": "test-queue"})
	testbed.WriteFiles(t, w.Dir, "src/runs_pytest.py", runsPytest, "wrangler.jsonc", fmt.Sprintf(`{
		"name": "bindings", "main": "src/runs_pytest.py", "compatibility_date": %q, "compatibility_flags": ["python_workers"],
		"kv_namespaces": [{"binding": "KV", "id": %q}], "d1_databases": [{"binding": "DB", "database_name": "db", "database_id": %q}],
		"r2_buckets": [{"binding": "BUCKET", "bucket_name": "test-bucket"}], "version_metadata": {"binding": "VERSION"},
		"queues": {"producers": [{"binding": "TEST_QUEUE", "queue": "test-queue"}], "consumers": [{"queue": "test-queue", "max_batch_timeout": 1}]},
		"durable_objects": {"bindings": [{"name": "TEST_DO", "class_name": "TestDurableObject"}]},
		"migrations": [{"tag": "v1", "new_sqlite_classes": ["TestDurableObject"]}],
		"workflows": [{"binding": "MY_WORKFLOW", "name": "test-workflow", "class_name": "TestWorkflow"}],
		"ratelimits": [{"name": "RATE_LIMITER", "namespace_id": "1001", "simple": {"period": 60, "limit": 100}}],
		"assets": {"directory": "public", "binding": "ASSETS", "run_worker_first": true}
	}`, date, create(c, "storage/kv/namespaces", object{"title": "kv"}), create(c, "d1/database", object{"name": "db"})))
	w.Run("deploy")
	for _, suite := range []string{"kv", "d1", "r2", "do", "queue", "workflow", "ratelimit", "assets", "version_metadata"} {
		expectPytest(t, c.Nodes[0], "bindings/pytest/test_"+suite+".py")
	}
}

func TestThePythonExampleRuns(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	pythonProject(t, c, testbed.Root("examples", "python"), testbed.RealSDK(t)).Run("deploy")
	c.Nodes[0].Expect("python/a", "/a has had 1 visits\n")
	c.Nodes[0].Expect("python/a", "/a has had 2 visits\n")
}

// pythonExample is one of cloudflare/python-workers-examples. answers has a part of the body for each URL, in turn.
type pythonExample struct {
	folder   string
	packages []string
	answers  [][2]string
	// needs314 is set if its own date chooses Python 3.13, which lacks a module that it imports.
	needs314 bool
	// before are wrangler's commands that come before the deploy, and more is a further check.
	before [][]string
	more   func(*testing.T, *testbed.Node)
}

var (
	djangoPackages  = []string{"django", "asgiref", "sqlparse", "typing_extensions"}
	fastAPIPackages = []string{"fastapi", "starlette", "anyio", "idna", "sniffio", "pydantic", "pydantic_core", "annotated_types",
		"annotated_doc", "typing_extensions", "typing_inspection", "jinja2", "markupsafe"}
	clientPackages = []string{"requests", "urllib3", "httpx", "httpcore", "h11", "anyio", "idna", "certifi", "charset_normalizer", "typing_extensions"}
)

var pythonExamples = []pythonExample{
	{folder: "01-hello", answers: [][2]string{{"hello-python", "Hello world!"}}},
	{folder: "02-binding", answers: [][2]string{{"hello-python-bindings", "baz"}}},
	{folder: "03-fastapi", packages: fastAPIPackages, answers: [][2]string{{"fastapi-worker/hi/Ada", "Hello, Ada!"}, {"fastapi-worker/env", "My env var"}}},
	{folder: "04-query-d1", before: [][]string{{"d1", "execute", "DB", "--remote", "--file", "db_init.sql"}}, answers: [][2]string{{"python-d1", `"author"`}}},
	{folder: "06-assets", answers: [][2]string{{"assets-worker/", "<html"}, {"assets-worker/image.svg", "<svg"}}},
	{folder: "07-durable-objects", answers: [][2]string{{"python-durable-object/a/add/hi", "Message sent"}, {"python-durable-object/a/show", "hi"}}},
	{folder: "08-cron", answers: [][2]string{{"python-cron", "Hello from Cron Worker"}}, more: logsSoon("Scheduled task has been executed.")},
	{folder: "10-workflows", answers: [][2]string{{"python-workflows/start", "workflow with ID"}}, more: logsSoon("now I am done")},
	{folder: "11-opengraph", answers: [][2]string{{"python-opengraph/blog/a", `property="og:title"`}}},
	{folder: "12-image-gen", packages: []string{"PIL"}, answers: [][2]string{{"python-image-gen/gradient?width=40&height=30", "PNG"}, {"python-image-gen/badge", "PNG"}}},
	{folder: "13-js-api-pygments/py", packages: []string{"pygments"}, answers: [][2]string{{"py-rpc-server", "is running"}}},
	{folder: "13-js-api-pygments/ts", answers: [][2]string{{"ts-rpc-client", `<span class="nx">fetchUserData`}}},
	{folder: "14-websocket-stream-consumer", answers: [][2]string{{"python-websocket-stream-consumer/status", "Firehose status"}}, more: logsSoon("a post of the test's")},
	{folder: "15-chatroom", answers: [][2]string{{"python-chatroom/", "<html"}}, more: func(t *testing.T, n *testbed.Node) {
		welcome, err := exchange(openSocket(t, n, "python-chatroom", "/room/a"), `{"text": "hi"}`)
		must(t, err)
		contains(t, welcome, "Connected to chatroom")
	}},
	{folder: "16-sync-http-clients", packages: clientPackages, answers: [][2]string{{"python-sync-http-clients/sync", `"httpx.Client", "status_code": 200`}}},
	{folder: "18-django", packages: djangoPackages, answers: [][2]string{{"django-worker", "Hello from Django"}}},
	{folder: "19-django-todo-d1", needs314: true, packages: append([]string{"django_cf"}, djangoPackages...), before: [][]string{{"d1", "migrations", "apply", "DB", "--remote"}},
		answers: [][2]string{{"django-todo-d1-worker/api/todos/", `"todos"`}}, more: func(t *testing.T, n *testbed.Node) {
			made := n.Do(http.MethodPost, "django-todo-d1-worker/api/todos/", strings.NewReader(`{"title": "Milk"}`), "Content-Type", "application/json")
			equal(t, "the status of "+made.String(), made.Status, http.StatusCreated)
			contains(t, n.Get("django-todo-d1-worker/api/todos/").Body, "Milk")
		}},
}

func logsSoon(text string) func(*testing.T, *testbed.Node) {
	return func(t *testing.T, n *testbed.Node) {
		testbed.EventuallyWithin(t, 90*time.Second, text, func() bool { return strings.Contains(n.Output(), text) })
	}
}

// standInOrigin takes the place of the sites that the examples call.
func standInOrigin(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "" {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, "<html><head><title>Example Domain</title></head></html>")
		return
	}
	if socket, err := websocket.Accept(w, r, nil); err == nil {
		const post = `{"kind": "commit", "commit": {"collection": "app.bsky.feed.post", "record": "a post of the test's"}}`
		_ = socket.Write(r.Context(), websocket.MessageText, []byte(post))
		<-socket.CloseRead(r.Context()).Done()
	}
}

func TestCloudflaresPythonExamplesRun(t *testing.T) {
	t.Parallel()
	checkout := testbed.FolderFrom(t, "HEARTH_TEST_PYTHON_EXAMPLES", "a checkout of cloudflare/python-workers-examples")
	origin := httptest.NewServer(http.HandlerFunc(standInOrigin))
	t.Cleanup(origin.Close)
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.1/32").Grow(1)
	n := c.Nodes[0]
	for _, example := range pythonExamples {
		t.Run(example.folder, func(t *testing.T) {
			w := pythonProject(t, c, filepath.Join(checkout, example.folder), testbed.RealSDK(t, example.packages...))
			rewrite := func(file, pattern string, with func() string) {
				if text, err := os.ReadFile(filepath.Join(w.Dir, file)); err == nil {
					testbed.WriteFiles(t, w.Dir, file, regexp.MustCompile(pattern).ReplaceAllStringFunc(string(text), func(string) string { return with() }))
				}
			}
			rewrite("wrangler.jsonc", `<YOUR_KV_NAMESPACE_ID>`, func() string { return create(c, "storage/kv/namespaces", object{"title": "kv"}) })
			rewrite("wrangler.jsonc", `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`, func() string { return create(c, "d1/database", object{"name": example.folder}) })
			rewrite("src/entry.py", `https://example\.com`, func() string { return origin.URL })
			rewrite("src/entry.py", `wss://[a-z0-9.-]+`, func() string { return "ws://" + origin.Listener.Addr().String() })
			for _, command := range example.before {
				w.Run(command...)
			}
			if example.needs314 {
				rewrite("wrangler.jsonc", `20\d\d-\d\d-\d\d`, func() string { return testbed.Date })
			}
			w.Run("deploy")
			worker, _, _ := strings.Cut(example.answers[0][0], "/")
			if !strings.HasSuffix(example.folder, "/ts") {
				equal(t, "what keeps code out of the snapshot", snapshotOf(t, c, worker).Obstacle, "")
			}
			for _, answer := range example.answers {
				contains(t, n.Get(answer[0]).Body, answer[1])
			}
			if example.more != nil {
				example.more(t, n)
			}
		})
	}
}
