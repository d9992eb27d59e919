//go:build long

package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// frameworkProject puts the test app into a framework's folder. That is below the packages, as Next.js follows no link to them.
func frameworkProject(t *testing.T, framework string) string {
	frameworks := testbed.Root(testbed.SDK, "test/frameworks")
	dir, err := os.MkdirTemp(frameworks, "built-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join(frameworks, framework))))
	for from, to := range map[string]string{"routes.js": "routes.js", "workflows.js": "workflows/all.js"} {
		source, err := os.ReadFile(testbed.Root(testbed.SDK, "test/app", from))
		must(t, err)
		testbed.WriteFiles(t, dir, to, string(source))
	}
	return testbed.WriteFiles(t, dir, "package.json", `{"type": "module"}`)
}

func TestWorkflowsInFrameworks(t *testing.T) {
	const next = "../node_modules/next/dist/bin/next"
	for framework, commands := range map[string]struct{ build, serve []string }{
		"next":  {[]string{next, "build"}, []string{next, "start", "--hostname", "127.0.0.1"}},
		"nitro": {[]string{"../node_modules/.bin/nitro", "build"}, []string{".output/server/index.mjs"}},
	} {
		t.Run(framework, func(t *testing.T) {
			w := newWorld(t, 1, "--set", "SHARD_EPOCHS=["+fewShards+"]")
			w.Access = append(w.Access, "NEXT_TELEMETRY_DISABLED=1", "HOST=127.0.0.1")
			project := frameworkProject(t, framework)
			w.Node(project, commands.build...).Run()
			address := testbed.Address()
			app := w.NodeAppAt(address, project, commands.serve)
			exercise(t, w, app, framework, "BUILD")

			const nap = 10 * time.Second
			stepping := app.Start("slowStep", nap.Milliseconds())
			sleeping := app.Start("sleeps", nap.Milliseconds())
			for _, run := range []string{stepping, sleeping} {
				equal(t, "its first word", app.Call("first", run, nil), `"began"`)
			}
			time.Sleep(nap / 5)
			app.Kill()
			time.Sleep(2 * nap)
			app = w.NodeAppAt(address, project, commands.serve)
			app.Expect(stepping, `"slow"`)
			app.Expect(sleeping, 2*nap.Milliseconds())
		})
	}
}
