//go:build long

package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestTheWorldPassesTheSDKsSuite(t *testing.T) {
	t.Parallel()
	vitest := newWorld(t, 1).Node(testbed.Root(testbed.BetaSDK), "node_modules/vitest/vitest.mjs", "run")
	// The suite reads results without a key.
	vitest.Env = append(vitest.Env, "WORKFLOW_HEARTH_ENCRYPT=0")
	t.Log(vitest.Run())
}

// TestThePackedWorld runs both examples and the SDK's web UI, from a package that npm installed.
func TestThePackedWorld(t *testing.T) {
	t.Parallel()
	npm := func(dir string, args ...string) string {
		cmd := exec.Command("npm", append([]string{"--loglevel=error", "--ignore-scripts"}, args...)...)
		cmd.Dir = dir
		cmd.Stderr = os.Stderr
		out, err := cmd.Output()
		must(t, err)
		lines := strings.Split(strings.TrimSpace(string(out)), "\n")
		return lines[len(lines)-1]
	}
	outside := testbed.WriteFiles(t, t.TempDir(), "package.json", `{"type": "module"}`)
	// The package must build in a copy of its folder alone.
	alone := t.TempDir()
	for _, name := range []string{"package.json", "package-lock.json", "build.ts", "tsconfig.json", "tsconfig.types.json", "README.md", "src"} {
		must(t, exec.Command("cp", "-r", testbed.Root(testbed.SDK, name), alone).Run())
	}
	npm(alone, "ci", "--no-audit")
	packed := npm(alone, "pack", "--pack-destination", outside, "--ignore-scripts=false")
	npm(outside, "install", "--no-audit", "./"+packed, "workflow@5.1.0", "wrangler@4.173.1", "express@5")
	in := func(example string) string {
		dir := filepath.Join(outside, example)
		must(t, os.CopyFS(dir, os.DirFS(testbed.Root(testbed.SDK, "examples", example))))
		must(t, os.Symlink(filepath.Join(outside, "node_modules"), filepath.Join(dir, "node_modules")))
		return testbed.WriteFiles(t, dir, "package.json", `{"type": "module"}`)
	}
	worker := in("worker")
	node := in("node")

	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.0/8").Grow(1)
	n := c.Nodes[0]
	w := &testbed.World{Cluster: c}
	command := w.Node(worker, "node_modules/.bin/hearth-world")
	command.Env = append(command.Env, "NODE_PATH=")
	w.Connect(command.Run("install"))
	command.Run("deploy", "src/index.ts")
	signup := n.Get("signup/signup?email=ada@example.com").Body
	eventually(t, "the address is confirmed", func() bool { return n.Get("signup/confirm?email=ada@example.com&name=Ada").Body == "Confirmed" })
	n.Expect("signup/result?run="+signup, "Welcome, Ada")

	w.Workflow(node).Run("build")
	app := w.NodeApp(node, "server.ts")
	get := func(path string) string {
		return testbed.Send(testbed.Visitor, app.Request(http.MethodGet, path, nil)).Body
	}
	report := get("/report?words=a,bb,ccc,dddd,eeeee")
	contains(t, get("/progress?run="+report), "Measured ccc\n", "15 letters")

	address := testbed.Address()
	_, port, _ := net.SplitHostPort(address)
	testbed.Serve(t, w.Workflow(node).Cmd("web", "--noBrowser", "--webPort", port, "--backend", "@hearth-workers/world"), address)
	tab := browser(t)
	for path, wanted := range map[string]string{"/": signup, "/run/" + report: "measure"} {
		must(t, chromedp.Do(tab, chromedp.Navigate("http://"+address+path)))
		eventually(t, "the web UI shows "+wanted, func() bool { return strings.Contains(pageText(t, tab), wanted) })
	}
}

// TestRunsOutliveFaults starts runs through any live node, while nodes are killed,
// the app is deployed again and an epoch begins.
func TestRunsOutliveFaults(t *testing.T) {
	const runs = 1000
	w := newWorld(t, 3, "--set", "SHARD_EPOCHS=["+fewShards+"]")
	deployBuild(w, "first")
	app := &testbed.App{T: t, Request: func(method, path string, body io.Reader) *http.Request {
		return w.Nodes[rand.N(len(w.Nodes))].Request(method, "app"+path, body)
	}}
	insist := func(action, name string, body any) (string, error) {
		for until := time.Now().Add(8 * time.Minute); ; time.Sleep(500 * time.Millisecond) {
			reply := app.Try(action, name, body)
			if reply.Status == http.StatusOK && reply.Err == nil {
				return reply.Body, nil
			}
			if time.Now().After(until) || strings.Contains(reply.Body, "WorkflowRunFailedError") {
				return "", fmt.Errorf("%s %s: %v", action, name, reply)
			}
		}
	}

	var done atomic.Int64
	var builds sync.Map
	var clients errgroup.Group
	for first := range 50 {
		clients.Go(func() error {
			for i := first; i < runs; i += 50 {
				// A start whose answer was lost may have made a run, so each try has its own token.
				var run, token string
				for try := 0; run == ""; try++ {
					token = fmt.Sprint("token-", i, "-", try)
					if reply := app.Try("start", "mixed", []any{token, i}); reply.Status == http.StatusOK && reply.Err == nil {
						run = strings.Trim(reply.Body, `"`)
					} else if try == 1000 {
						return fmt.Errorf("start %d: %v", i, reply)
					} else {
						time.Sleep(200 * time.Millisecond)
					}
				}
				finished := make(chan struct{})
				go func() {
					for app.Try("resume", token, token).Status != http.StatusOK {
						select {
						case <-finished:
							return
						case <-time.After(time.Second):
						}
					}
				}()
				result, err := insist("result", run, nil)
				close(finished)
				if err != nil {
					return err
				}
				if result != mixedResult(i, token, "first") && result != mixedResult(i, token, "second") {
					return fmt.Errorf("%s returned %s", run, result)
				}
				builds.Store(result == mixedResult(i, token, "first"), true)
				// A step that is cut short runs again, and so may say its word twice.
				said, err := insist("said", run, nil)
				if err != nil || !strings.HasPrefix(said, `["begun",`) || !strings.HasSuffix(said, `,"`+token+`"]`) {
					return fmt.Errorf("%s said %s (%v)", run, said, err)
				}
				done.Add(1)
			}
			return nil
		})
	}
	result := make(chan error, 1)
	go func() { result <- clients.Wait() }()

	kill := func() {
		for name := range w.HostPIDs("workflow-world") {
			w.Named(name).Kill()
			w.Named(name).Start()
			return
		}
		t.Fatal("no node runs the World")
	}
	var epoch time.Time
	appendEpoch := func() {
		epoch = time.Now().Add(50 * time.Second)
		w.Command(testbed.Root(testbed.SDK)).Run("install", "--set", fmt.Sprintf(`SHARD_EPOCHS=[%s,{"from":%d,"store":8,"queue":8,"index":2}]`, fewShards, epoch.UnixMilli()))
	}
	for i, fault := range []func(){kill, appendEpoch, func() { deployBuild(w, "second") }, kill, kill} {
		for done.Load() < int64(i+1)*runs/7 && len(result) == 0 {
			time.Sleep(100 * time.Millisecond)
		}
		t.Logf("fault %d after %d runs", i+1, done.Load())
		fault()
	}
	must(t, <-result)
	_, first := builds.Load(true)
	_, second := builds.Load(false)
	if !first || !second || time.Since(epoch) < 10*time.Second {
		t.Fatalf("the runs did not span both builds (%v, %v) and the epoch at %v", first, second, epoch)
	}
	contains(t, w.Command(testbed.Root(testbed.SDK)).Run("status"), fmt.Sprint(epoch.UnixMilli()))
}
