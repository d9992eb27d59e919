package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// The very next request succeeds: nothing waits for gossip to notice the death.
func TestDeadHomeIsRoutedAround(t *testing.T) {
	c := testbed.NewCluster(t).Grow(3)
	c.Deploy("app", says("up"))
	home := homeOf(c, "app")
	for _, n := range c.Nodes {
		n.Expect("app", "up")
	}
	home.Kill()
	served := map[string]bool{}
	for _, n := range c.Others(home) {
		reply := post(n, "app")
		equal(t, "a POST after the kill", reply.Body, "up")
		served[reply.ServedBy()] = true
	}
	equal(t, "nodes that took over", len(served), 1)
	home.Start()
	eventually(t, "the home serves again", func() bool { return c.Others(home)[0].Get("app").ServedBy() == home.Name })
}

func TestFrozenHomeIsRoutedAround(t *testing.T) {
	c := testbed.NewCluster(t).Grow(3)
	c.Deploy("app", says("up"))
	home := homeOf(c, "app")
	entry := c.Others(home)[0]
	entry.Expect("app", "up")
	home.Signal(syscall.SIGSTOP)
	entry.Expect("app", "up")
	home.Signal(syscall.SIGCONT)
	eventually(t, "the home serves again", func() bool { return entry.Get("app").ServedBy() == home.Name })
}

func TestARequestThatMayHaveRunIsNotSentAgain(t *testing.T) {
	c := testbed.NewCluster(t).Grow(2)
	c.Deploy("probe", probe)
	home := homeOf(c, "probe")
	entry := c.Others(home)[0]
	replies := make(chan testbed.Reply)
	go func() { replies <- post(entry, "probe/wait?for=never") }()
	eventually(t, "the request runs", func() bool {
		return slices.ContainsFunc(c.Describe(), func(n apitypes.Node) bool { return len(n.Workers) == 1 && n.Workers[0].InFlight == 1 })
	})
	// A request is in flight from just before it is written to the instance, and this one follows it there.
	equal(t, "a later request", home.Get("probe").Err, nil)
	home.Kill()
	contains(t, <-replies, "502", "may have acted")
	equal(t, "instances on the entry node", c.Instances("probe"), 0)
}

func TestWeightsAndDataCenters(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1, "--weight", "0").Grow(1, "--weight", "1000").Grow(1).Grow(1, "--datacenter", "far", "--weight", "1000000")
	for i := range 4 {
		name := fmt.Sprint("app", i)
		c.Deploy(name, says("up"))
		if by := c.Nodes[0].Expect(name, "up").ServedBy(); by != "n2" && by != "n3" {
			t.Fatalf("%s was served by %s", name, by)
		}
		equal(t, "in the other data center", c.Nodes[3].Expect(name, "up").ServedBy(), "n4")
	}
	if nodes := c.Describe(); len(nodes[1].Workers) < 3 {
		t.Fatalf("the node with 99.9%% of the weight has %d of 4 Workers", len(nodes[1].Workers))
	}
}

func TestNodesThatCannotJoinAreToldWhy(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	first := c.Nodes[0]
	refused := func(n *testbed.Node, why ...string) {
		t.Helper()
		n.Launch()
		equal(t, "exit code", n.Wait(), 1)
		contains(t, n.Output(), why...)
	}
	refused(c.Add("--cluster-key", "another-cluster-key"), "wrong cluster key", "HEARTH_CLUSTER_KEY")
	refused(c.Add("--name", first.Name), `a node named "n1" is running`)
	refused(c.Add("--data", first.Data), "another node is using")
	refused(c.Add("--listen", first.Listen), "address already in use", "--listen")
	refused(c.Add("--memory", "512"), "Give a unit")
	refused(c.Add("--workerd", "/bin/true"), "is not workerd")
	equal(t, "live nodes", len(c.Describe()), 1)
}

func TestAccountsAreApart(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	cli := testbed.CLI(t, n.API)
	tenant := clientFrom(cli.Run("account", "create", "tenant"))
	c.Deploy("app", says("first"))
	must(t, tenant.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("tenant"))))
	n.Expect("app", "first")
	n.Expect("app.tenant.localhost", "tenant")

	route := func(as client.Client, pattern string) error {
		return as.Call(t.Context(), "PUT", client.ScriptPath("app")+"/routes", []any{map[string]string{"pattern": pattern}}, nil)
	}
	must(t, route(n.API, "example.com/a/*"))
	contains(t, route(tenant, "www.example.com/*"), "another account")
	contains(t, route(tenant, "*.com/*"), "another account")
	contains(t, route(tenant, "*.org/*"), "public suffix")
	contains(t, route(tenant, "other.localhost/*"), "cluster's own domain")
	cli.Run("zone", "add", "ample.com", "--account", "tenant")
	must(t, route(tenant, "*ample.com/*"))
	equal(t, "a pattern that ends another zone's name", n.Get("example.com/b").Status, 404)

	intruder := tenant
	intruder.Account = n.API.Account
	contains(t, intruder.Deploy(t.Context(), "app", testbed.Metadata(), testbed.Module(says("mine"))), "Authentication error")
	contains(t, testbed.CLI(t, tenant).Fail("token", "list"), "operator's token")
	cli.Run("token", "create", "tenant", "ci\x1b[2J")
	contains(t, cli.Run("token", "list"), `"ci\x1b[2J"`)
	for _, token := range decode[[]struct{ ID, Name string }](t, cli.Run("token", "list", "--json")) {
		if token.Name == "tenant" {
			cli.Run("token", "revoke", token.ID)
		}
	}
	contains(t, route(tenant, "ample.com/*"), "does not know the API token")
	n.Expect("app", "first")
}

func TestServeNeedsNoConfig(t *testing.T) {
	listen := testbed.Address()
	cli := testbed.CLI(t, client.Client{})
	cli.Env = append(os.Environ(), "XDG_DATA_HOME="+t.TempDir()+"/a folder", "HEARTH_LISTEN="+listen, "HEARTH_API_LISTEN="+testbed.Address())
	contains(t, cli.Fail("env"), "no node has run")
	var exports string
	for range 2 {
		node := testbed.Start(t, cli.Cmd("serve"))
		eventually(t, "it says how to deploy", func() bool { return strings.Contains(node.Output(), "wrangler deploy") })
		contains(t, node.Output(), "http://"+listen, ` env)"`)
		if exports == "" {
			exports = cli.Run("env")
		}
		equal(t, "the variables after a restart", cli.Run("env"), exports)
		list := exec.Command("sh", "-c", exports+`exec "$0" node list`, testbed.Hearth(t))
		out, err := list.CombinedOutput()
		contains(t, string(out), listen)
		must(t, err)
		node.Signal(syscall.SIGINT)
		equal(t, "exit code", node.Wait(), 0)
	}
}

func TestDemo(t *testing.T) {
	t.Run("with the sandbox", func(t *testing.T) { tryDemo(t, testbed.Hearth(t)) })
	t.Run("where that cannot be had", func(t *testing.T) { tryDemo(t, "unshare", "--map-root-user", testbed.Hearth(t)) })
}

func tryDemo(t *testing.T, command ...string) {
	demo := testbed.Start(t, exec.Command(command[0], append(command[1:], "demo", "--port", "0")...))
	eventually(t, "the demo is ready", func() bool { return demo.Ended() || strings.Contains(demo.Output(), "Ctrl-C") })
	tries := regexp.MustCompile(`curl (?:-\w )?http://(\w+)\.localhost:(\d+)(\S*)`).FindAllStringSubmatch(demo.Output(), -1)
	equal(t, "things to try", len(tries), 6)
	for _, try := range tries {
		reply := (&testbed.Node{Listen: "127.0.0.1:" + try[2]}).Get(try[1] + try[3])
		equal(t, try[0], reply.Status, 200)
	}
	demo.Signal(syscall.SIGINT)
	equal(t, "exit code", demo.Wait(), 0)
}
