package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// sharedDir is a folder that any user can reach.
func sharedDir(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	must(t, os.Chmod(filepath.Dir(dir), 0o755))
	return dir
}

func copyProgram(t *testing.T, from, dir string) string {
	to := filepath.Join(dir, filepath.Base(from))
	must(t, exec.Command("install", "-m", "755", from, to).Run())
	return to
}

// asServiceUser makes a cluster's nodes run as a user without privileges, as they
// do already unless root runs the tests.
func asServiceUser(t *testing.T, c *testbed.Cluster) {
	if os.Geteuid() != 0 {
		return
	}
	const user = 4242
	programs := sharedDir(t)
	hearth := copyProgram(t, testbed.Hearth(t), programs)
	copyProgram(t, testbed.Workerd(t), programs)
	must(t, os.Chown(c.Dir, user, user))
	for _, n := range c.Nodes {
		n.Program = hearth
		n.Wrap = []string{"setpriv", fmt.Sprint("--reuid=", user), fmt.Sprint("--regid=", user), "--clear-groups"}
	}
}

func firstFile(t *testing.T, dir, part string) (found string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(path, part) {
			found = path
		}
		return nil
	})
	if found == "" {
		t.Fatalf("%s has no file with %q", dir, part)
	}
	return found
}

func TestAnIntruderInAnInstanceReachesNothing(t *testing.T) {
	t.Parallel()
	intruder := filepath.Join(sharedDir(t), "intruder")
	build := exec.Command("go", "build", "-o", intruder, "./testdata/intruder")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	build.Stderr = os.Stderr
	must(t, build.Run())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()

	for _, way := range []string{"off", "required", "required, as a service's user"} {
		t.Run(way, func(t *testing.T) {
			mode, _, service := strings.Cut(way, ",")
			c := testbed.NewCluster(t, "--sandbox", mode, "--policy", "local", "--sleep-after", "1h")
			honest := c.Add()
			second := c.Add()
			n := c.Add("--workerd", intruder)
			if service {
				asServiceUser(t, c)
			}
			honest.Start()
			deployCounters(c, "counters", true)
			honest.Expect("counters/a/add/1", "1")
			second.Start().Expect("counters/a/add/1", "2")
			record, err := os.ReadFile(firstFile(t, filepath.Join(c.Store, "state"), "/nodes/"))
			must(t, err)
			member := netip.MustParseAddrPort(decode[struct{ Address string }](t, string(record)).Address)
			n.Start()
			pid := fmt.Sprint(n.Cmd.Process.Pid)
			targets := [][3]string{
				{"the store", "read", filepath.Join(c.Store, "cluster.json")},
				{"the store, to write", "write", filepath.Join(c.Store, ".mark")},
				{"the operator's token", "read", filepath.Join(n.Data, "api.json")},
				{"the node's bundles", "list", filepath.Join(n.Data, "blobs")},
				{"an object's database", "read", firstFile(t, filepath.Join(honest.Data, "run"), ".disk/")},
				{"the node's process", "read", "/proc/" + pid + "/cmdline"},
				{"the node's environment", "read", "/proc/" + pid + "/environ"},
				{"the node, by a signal", "signal", pid},
				{"a new process", "run", ""},
				{"a listener", "tcp", listener.Addr().String()},
				{"another group, where it is dialed", "member", member.String()},
				{"another group, where it listens", "member", netip.AddrPortFrom(member.Addr(), member.Port()+1).String()},
			}
			source := func(targets [][3]string) (code, all string) {
				var list []object
				var names []string
				for _, target := range targets {
					list = append(list, object{"name": target[0], "how": target[1], "what": target[2]})
					names = append(names, target[0])
				}
				text, _ := json.Marshal(list)
				return "// TARGETS=" + string(text) + "\nexport class Thing {}\nexport default { fetch() {} }", strings.Join(names, ", ")
			}
			code, all := source(targets)
			c.Deploy("stateful", code, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Thing"}})
			n.Get("stateful")
			eventually(t, "the node has logged the intruder's report", func() bool { return strings.Contains(n.Output(), "tried ") })
			contains(t, n.Output(), "tried 12, reached <"+map[string]string{"off": all + ">", "required": ">, root false"}[mode])

			// This is where another instance of the node would have its disk. A real one's can go at any moment.
			neighbour := filepath.Join(n.Data, "run", "neighbour.disk")
			must(t, os.Mkdir(neighbour, 0o755))
			code, all = source(append(targets, [3]string{"a neighbour's folder", "list", neighbour}))
			contains(t, n.API.Deploy(t.Context(), "stateless", testbed.Metadata(), testbed.Module(code)),
				"tried 13, reached <"+map[string]string{"off": all + ">", "required": ">, root false, variables 3"}[mode])
		})
	}
}

func TestANodeSaysWhichSandboxItGot(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	// Root in a namespace with no other user has nobody to run instances as.
	auto := c.Add()
	required := c.Add("--sandbox", "required")
	auto.Wrap = []string{"unshare", "--map-root-user"}
	required.Wrap = []string{"unshare", "--map-root-user"}
	contains(t, auto.Start().Output(), "level=WARN", "cannot be had here")
	required.Launch()
	equal(t, "exit code", required.Wait(), 1)
	contains(t, required.Output(), "--sandbox required", "docs/security.md")
	contains(t, testbed.CLI(t, auto.API).Run("doctor", "--local", "--data", t.TempDir()), "and seccomp", "on, for up to")
}

func TestOtherPeoplesCodeRunsOnlyInTheSandbox(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	bare := c.Add()
	bare.Wrap = []string{"unshare", "--map-root-user"}
	acme := clientFrom(testbed.CLI(t, bare.Start().API).Run("account", "create", "acme"))
	deploy := func(n *testbed.Node, name string) error {
		acme.BaseURL = n.API.BaseURL
		return acme.Deploy(t.Context(), name, testbed.Metadata(), testbed.Module(says("acme")))
	}
	contains(t, deploy(bare, "app"), "no sandbox", "--sandbox off")
	create(c, "workers/dispatch/namespaces", object{"name": "users"})
	user := project(t, bare, "user", "", "index.js", says("user"))
	contains(t, user.Fail("deploy", "--dispatch-namespace", "users"), "no sandbox")
	c.Deploy("own", says("own"))
	bare.Expect("own", "own")

	// What is deployed through a node that has the sandbox runs only there, wherever its home is.
	confined := c.Add().Start()
	var urls []string
	for i := range 6 {
		must(t, deploy(confined, fmt.Sprint("app", i)))
		urls = append(urls, fmt.Sprint("app", i, ".acme.localhost"))
		for _, n := range c.Nodes {
			reply := n.Get(urls[i])
			equal(t, urls[i]+" at "+n.Name, reply.Body+" from "+reply.ServedBy(), "acme from "+confined.Name)
		}
	}
	confined.Stop()
	equal(t, "with no such node", bare.Get(urls[0]).Status, http.StatusServiceUnavailable)
	contains(t, bare.Output(), "runs no Worker of a further account")

	bare.Stop()
	bare.Flags = []string{"--sandbox", "off"}
	bare.Start().Expect(urls[0], "acme")
	must(t, deploy(bare, "app"))
}

// killAlone is kill -9 of the node's own process, after which its instances must end by themselves.
func killAlone(t *testing.T, n *testbed.Node) {
	t.Helper()
	children := testbed.Children(n.Cmd.Process.Pid)
	equal(t, "the node has processes", len(children) > 0, true)
	must(t, syscall.Kill(n.Cmd.Process.Pid, syscall.SIGKILL))
	n.Wait()
	eventually(t, "no workerd is left", func() bool { return !slices.ContainsFunc(children, running) })
}

func TestNoWorkerdOutlivesItsNode(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"required", "off"} {
		c := testbed.NewCluster(t, "--sandbox", mode).Grow(1)
		c.Deploy("plain", says("one"))
		deployCounters(c, "counters", true)
		c.Nodes[0].Expect("plain", "one")
		c.Nodes[0].Expect("counters/a/add/1", "1")
		killAlone(t, c.Nodes[0])
	}
}
