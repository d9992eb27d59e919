package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestBundleLimit(t *testing.T) {
	t.Parallel()
	n := testbed.NewCluster(t).Grow(1).Nodes[0]
	noise := make([]byte, 65<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	w := project(t, n, "large", ``, "noise.bin", string(noise[:60<<20]), "index.js", `import noise from "./noise.bin";
		export default { async fetch() { return new Response(new Uint8Array(await crypto.subtle.digest("SHA-256", noise)).join(" ")) } }`)
	w.Run("deploy")
	digest := strings.Trim(fmt.Sprint(sha256.Sum256(noise[:60<<20])), "[]")
	n.Expect("large", digest)

	testbed.WriteFiles(t, w.Dir, "noise.bin", string(noise))
	contains(t, w.Fail("deploy"), "65.0 MiB", "64 MiB")
	n.Expect("large", digest)
}

func TestBrokenCodeLeavesTheLiveVersion(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.Deploy("app", says("live"))
	for code, want := range map[string][]string{
		"export default {\n  fetch( {\n}":                   {"SyntaxError", "index.js:3"},
		"\n\nnull.x; export default {}":                     {"TypeError", "index.js:3"},
		`import "./missing.js"; export default {}`:          {"missing.js"},
		`for (;;); export default {}`:                       {"startup exceeded CPU time limit", "1s"},
		`await new Promise(() => {}); export default {}`:    {"await"},
		`await fetch("http://localhost"); export default 1`: {"global scope"},
		`const unused = 1`:                                  {"exports nothing"},
		`const all = []; for (;;) all.push(new Uint8Array(1 << 24).fill(1)); export default {}`: {"startup exceeded"},
	} {
		failure := n.API.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(code))
		err, ok := errors.AsType[*apierror.Error](failure)
		if !ok || err.Code != 10021 || strings.Contains(err.Message, "__hearth") {
			t.Fatalf("%s: got %+v", code, failure)
		}
		contains(t, err, want...)
		n.Expect("app", "live")
	}
}

func TestDeploysDropNoRequest(t *testing.T) {
	for _, policy := range []string{"adaptive", "home"} {
		t.Run(policy, func(t *testing.T) {
			c := testbed.NewCluster(t, "--policy", policy).Grow(3)
			code := func(version int) string {
				return fmt.Sprintf(`export default { async fetch(r) { await r.text(); await scheduler.wait(5); return new Response("v%d") } }`, version)
			}
			c.Deploy("app", code(0))
			load := startTraffic(t, 12, func(turn int) testbed.Reply { return post(c.Nodes[turn%3], "app") })
			load.flow(t, 50)
			for version := 1; version <= 20; version++ {
				must(t, c.Nodes[version%3].API.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(code(version))))
				for _, n := range c.Nodes {
					n.Expect("app", fmt.Sprint("v", version))
				}
			}
			load.expectNoFailure(t)
			eventually(t, "the old versions end", func() bool { return c.Sum("instances") == 1 || policy == "home" && c.Sum("instances") <= 3 })
		})
	}
}

func TestAcknowledgedDeploysSurviveLosingEveryNode(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, c *testbed.Cluster) {
		var acknowledged sync.Map
		var deployers sync.WaitGroup
		for _, n := range c.Nodes {
			deployers.Go(func() {
				for i := 0; ; i++ {
					name := fmt.Sprint(n.Name, "-", i)
					secret := []any{map[string]string{"type": "secret_text", "name": "S", "text": name}}
					if n.API.Deploy(t.Context(), name, testbed.Metadata("bindings", secret), testbed.Module(`export default { fetch: (_, env) => new Response(env.S) }`)) != nil {
						return
					}
					acknowledged.Store(name, true)
				}
			})
		}
		eventually(t, "every node has deployed some", func() bool {
			for _, n := range c.Nodes {
				if _, ok := acknowledged.Load(n.Name + "-5"); !ok {
					return false
				}
			}
			return true
		})
		c.Nodes[0].Expect("n1-0", "n1-0")
		pid := c.PIDs("n1-0")[homeOf(c, "n1-0").Name][0]
		for _, n := range c.Nodes {
			n.Kill()
			must(t, os.RemoveAll(n.Data))
		}
		deployers.Wait()
		eventually(t, "no workerd outlives its node", func() bool { return !running(pid) })
		c.Grow(1)
		for name := range acknowledged.Range {
			c.Nodes[3].Expect(name.(string), name.(string))
		}
	})
}

// running is true of a zombie that still has other threads, since its sockets are open.
func running(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && (!strings.Contains(string(status), "(zombie)") || !strings.Contains(string(status), "Threads:\t1\n"))
}

func TestConcurrentSecretsAreAllKept(t *testing.T) {
	c := testbed.NewCluster(t).Grow(2)
	c.Deploy("app", `export default { fetch: (_, env) => new Response(Object.keys(env).sort().join("")) }`)
	var puts sync.WaitGroup
	for i, name := range "ABCDEFGH" {
		puts.Go(func() {
			if err := c.Nodes[i%2].API.Call(t.Context(), "PUT", client.ScriptPath("app")+"/secrets", map[string]string{"name": string(name), "text": "x"}, nil); err != nil {
				t.Error(err)
			}
		})
	}
	puts.Wait()
	c.Nodes[0].Expect("app", "ABCDEFGH")
}

func TestServesWhileTheStoreIsDown(t *testing.T) {
	c := testbed.NewCluster(t).Grow(2)
	c.Deploy("app", says("one"))
	home := homeOf(c, "app")
	must(t, os.Rename(c.Store, c.Store+".away"))
	must(t, syscall.Kill(c.PIDs("app")[home.Name][0], syscall.SIGKILL))
	for _, n := range c.Nodes {
		n.Expect("app", "one")
	}
	contains(t, home.API.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("two"))), "the store is unavailable")
	must(t, os.Rename(c.Store+".away", c.Store))
	c.Deploy("app", says("three"))
	home.Expect("app", "three")
}
