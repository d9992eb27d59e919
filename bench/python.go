package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// pythonApp is a row of pythonStarts.
type pythonApp struct {
	label, code string
	packages    []string
}

var pythonApps = []pythonApp{
	{"no framework", `from workers import Response, WorkerEntrypoint
class Default(WorkerEntrypoint):
    async def fetch(self, request):
        return Response("Hello")
`, nil},
	{"Starlette", `from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from workers import WorkerEntrypoint, asgi
async def home(request):
    return JSONResponse({"hello": request.url.path})
app = Starlette(routes=[Route("/", home)])
class Default(WorkerEntrypoint):
    async def fetch(self, request):
        return await asgi.fetch(app, request, self.env, self.ctx)
`, []string{"starlette", "anyio", "idna", "typing_extensions"}},
	{"Flask", `from flask import Flask, render_template_string, request
from workers import WorkerEntrypoint, wsgi
app = Flask(__name__)
@app.get("/")
def home():
    return render_template_string("<h1>{{ path }}</h1>", path=request.path)
class Default(WorkerEntrypoint):
    async def fetch(self, request):
        return await wsgi.fetch(app, request, self.env)
`, []string{"flask", "werkzeug", "jinja2", "markupsafe", "itsdangerous", "click", "blinker"}},
}

// pythonStarts gives each app three nodes, which take turns: it is warm, starts anew, or is frozen.
func pythonStarts(r *run) {
	heading("median", "memory", "image", "warm request", "a start with no snapshot", "a start from it adds",
		"against that", "a thaw adds", "against that")
	for _, app := range pick(r, pythonApps, pythonApps[:1]) {
		packages := testbed.RealSDK(r, app.packages...)
		nodeWith := func(flags ...string) *testbed.Cluster {
			c := newCluster(r).Grow(1, flags...)
			files := append([]client.File{testbed.PythonMain(app.code)}, packages...)
			testbed.Must(r, c.Nodes[0].API.Deploy(r.Context(), "app", testbed.PythonMetadata(), files...))
			return c
		}
		warm := nodeWith("--policy", "home")
		cold := nodeWith("--policy", "home")
		frozen := nodeWith("--freeze-after", "100ms")
		timed := func(c *testbed.Cluster) time.Duration {
			// What the last turn set off, such as a freeze or the start of a spare, must be over.
			frozen.AwaitFrozen("app")
			visitor := connect(r, c.Nodes[0].Listen)
			time.Sleep(300 * time.Millisecond)
			return visitor.get("app.localhost", "/")
		}
		// A new secret makes a new version, which has never run.
		timedAnew := func(c *testbed.Cluster, round int) time.Duration {
			secret := map[string]string{"name": "ROUND", "type": "secret_text", "text": fmt.Sprint(round)}
			testbed.Must(r, c.Nodes[0].API.Call(r.Context(), http.MethodPut, client.ScriptPath("app")+"/secrets", secret, nil))
			return timed(c)
		}
		timed(warm)
		timed(frozen)
		var warms, colds, bares, thaws []time.Duration
		for round := range pick(r, 7, 1) {
			warms = append(warms, timed(warm))
			colds = append(colds, timedAnew(cold, round))
			thaws = append(thaws, timed(frozen))
			frozen.AwaitFrozen("app")
			bares = append(bares, startWithNoSnapshot(r, cold.Nodes[0], app.code, packages))
		}
		frozen.AwaitFrozen("app")
		memory := testbed.PrivateMemory(warm.PIDs("app")[warm.Nodes[0].Name][0])
		added := func(times []time.Duration) time.Duration { return median(times) - median(warms) }
		row(app.label, fmt.Sprintf("%.0f MB", float64(memory)/1e6), fmt.Sprintf("%.0f MB", frozen.Sum("image_bytes")/1e6), median(warms),
			median(bares), added(colds), ratio(added(colds), median(bares)), added(thaws), ratio(added(thaws), added(colds)))
	}
}

// startWithNoSnapshot times a new interpreter and the app's top-level code. Only a deploy runs those, so this is one that
// fails on the last line, before any snapshot is taken. The upload's own time is that of one which is refused for its date.
func startWithNoSnapshot(r *run, n *testbed.Node, code string, packages []client.File) time.Duration {
	files := append([]client.File{testbed.PythonMain(code + `raise RuntimeError("the last line")`)}, packages...)
	failing := func(date, reason string) time.Duration {
		began := time.Now()
		err := n.API.Deploy(r.Context(), "failing", testbed.PythonMetadata("compatibility_date", date), files...)
		took := time.Since(began)
		testbed.Contains(r, err, reason)
		return took
	}
	return failing(testbed.Date, "RuntimeError: the last line") - failing("2025-01-01", "Python 3.12")
}

// countingPython is as countingHono.
const countingPython = `import uuid
from workers import Response, WorkerEntrypoint
token = None
visits = 0
class Default(WorkerEntrypoint):
    def fetch(self):
        global token, visits
        token = token or uuid.uuid4()
        visits += 1
        return Response(f"%d {token} {visits}")
`

func manyFrozenPythons(r *run) {
	sdk := testbed.RealSDK(r)
	measureFrozen(r, pick(r, 200, 2), func(n *testbed.Node, name string, i int) error {
		files := append([]client.File{testbed.PythonMain(fmt.Sprintf(countingPython, i))}, sdk...)
		return n.API.Deploy(r.Context(), name, testbed.PythonMetadata(), files...)
	}, "--freeze-disk", "16GiB")
}
