package testbed

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// The folders whose node_modules have the World beside a version of the Workflow SDK.
const (
	SDK     = "packages/world"
	BetaSDK = "packages/world/test/beta"
)

// World is packages/world, installed on a cluster whose nodes allow outbound calls to loopback.
type World struct {
	*Cluster
	// Access has the variables by which Node reaches it, through the first node.
	Access []string
}

// InstallWorld runs the package's own command.
func InstallWorld(c *Cluster, args ...string) *World {
	c.T.Helper()
	w := &World{Cluster: c}
	w.Connect(w.Command(Root(SDK)).Run(append([]string{"install"}, args...)...))
	return w
}

// Connect takes what the first install printed.
func (w *World) Connect(exported string) {
	_, port, _ := net.SplitHostPort(w.Nodes[0].Listen)
	w.Access = []string{
		strings.TrimSpace(strings.TrimPrefix(exported, "export ")),
		"WORKFLOW_HEARTH_URL=http://workflow-world.localhost:" + port, "WORKFLOW_TARGET_WORLD=@hearth-workers/world",
	}
}

// Project copies a folder of packages/world, and gives it an SDK's packages.
func Project(t T, sdk, folder string) string {
	t.Helper()
	modules := Root(sdk, "node_modules")
	dir := t.TempDir()
	if _, err := os.Stat(filepath.Join(modules, "@hearth-workers", "world", "dist")); err != nil {
		t.Fatalf("the World is not built. scripts/test installs what the tests need")
	}
	Must(t, os.CopyFS(dir, os.DirFS(Root(SDK, folder))))
	Must(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	return WriteFiles(t, dir, "package.json", `{"type": "module"}`)
}

// Node is node in a project's folder, with the World's and wrangler's variables.
func (w *World) Node(project string, args ...string) Command {
	w.T.Helper()
	node := Wrangler(w.T, w.Live().API, project)
	node.start = append([]string{"node", "--no-warnings"}, args...)
	node.Env = slices.Concat(node.Env, w.Access,
		[]string{"NODE_PATH=" + Root("node_modules"), "WORKFLOW_NO_UPDATE_CHECK=1"})
	return node
}

// Command is hearth-world.
func (w *World) Command(project string) Command {
	return w.Node(project, "node_modules/@hearth-workers/world/dist/cli.js")
}

// Workflow is the SDK's own command.
func (w *World) Workflow(project string) Command {
	return w.Node(project, "node_modules/workflow/bin/run.js")
}

// App is packages/world/test/app, running.
type App struct {
	// Process is nil for a Worker.
	*Process
	T       T
	Request func(method, path string, body io.Reader) *http.Request
}

// WorkerApp reaches the deployed Worker "app" through a live node.
func (w *World) WorkerApp() *App {
	return &App{T: w.T, Request: func(method, path string, body io.Reader) *http.Request {
		return w.Live().Request(method, "app"+path, body)
	}}
}

// NodeApp starts a server in a project that `workflow build` has run in.
func (w *World) NodeApp(project, server string, env ...string) *App {
	w.T.Helper()
	return w.NodeAppAt(Address(), project, []string{server}, env...)
}

// NodeAppAt starts a server, with these arguments to node, at an address that earlier runs may know.
func (w *World) NodeAppAt(address, project string, args []string, env ...string) *App {
	w.T.Helper()
	_, port, _ := net.SplitHostPort(address)
	cmd := w.Node(project, args...).Cmd()
	cmd.Env = slices.Concat(cmd.Env,
		[]string{"PORT=" + port, "WORKFLOW_HEARTH_APP_URL=http://" + address, "WORKFLOW_LOCAL_BASE_URL=http://" + address},
		env)
	return &App{Serve(w.T, cmd, address), w.T, func(method, path string, body io.Reader) *http.Request {
		req, _ := http.NewRequest(method, "http://"+address+path, body)
		return req
	}}
}

// Serve starts a program, and waits until it listens.
func Serve(t T, cmd *exec.Cmd, address string) *Process {
	t.Helper()
	p := Start(t, cmd)
	Eventually(t, cmd.Path+" listens", func() bool { return p.Ended() || Listening(address) })
	if p.Ended() {
		t.Fatalf("%v did not start:\n%s", cmd.Args, p.Output())
	}
	return p
}

var patient = &http.Client{Transport: Visitor.Transport}

// Try calls one of the app's routes.
func (a *App) Try(action, name string, body any) Reply {
	text, _ := json.Marshal(body)
	return Send(patient, a.Request(http.MethodPost, "/"+action+"/"+name, strings.NewReader(string(text))))
}

// Call returns a route's JSON, and ends the test if it fails.
func (a *App) Call(action, name string, body any) string {
	a.T.Helper()
	reply := a.Try(action, name, body)
	if reply.Status != http.StatusOK || reply.Err != nil {
		a.T.Fatalf("%s %s: %v", action, name, reply)
	}
	return reply.Body
}

// Start returns a new run's id.
func (a *App) Start(workflow string, args ...any) string {
	a.T.Helper()
	return strings.Trim(a.Call("start", workflow, append([]any{}, args...)), `"`)
}

// Expect ends the test unless the run's result is this JSON.
func (a *App) Expect(run string, want any) {
	a.T.Helper()
	if got := a.Call("result", run, nil); got != fmt.Sprint(want) {
		a.T.Fatalf("%s returned %.300s, want %.300v", run, got, want)
	}
}
