package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// frozenProbe returns a node that has frozen the Worker "probe", and what that Worker calls its instance.
func frozenProbe(t *testing.T) (_ *testbed.Cluster, _ *testbed.Node, instance string) {
	c := testbed.NewCluster(t, "--freeze-after", "300ms").Grow(1)
	c.Deploy("probe", probe)
	instance = c.Nodes[0].Get("probe/instance").Body
	c.AwaitFrozen("probe")
	return c, c.Nodes[0], instance
}

func TestAFrozenWorkerKeepsItsGlobalsAndIsShown(t *testing.T) {
	c, n, instance := frozenProbe(t)
	if memory := testbed.PrivateMemory(c.PIDs("probe")["n1"][0]); memory > 100<<10 {
		t.Errorf("its process still has %d bytes", memory)
	}
	hearth := testbed.CLI(t, n.API)
	contains(t, hearth.Run("status"), "1 on n1 (1 frozen)")
	contains(t, hearth.Run("why", "http://probe.localhost/"), "it is frozen at its home")
	contains(t, n.Output(), "on, for up to")
	contains(t, n.Metrics(), "hearth_instances_frozen 1", "hearth_freezes_total 1")

	warmBefore := c.Sum("requests_total.warm")
	equal(t, "Hearth-Start", n.Expect("probe/instance", instance).Warmth(), "thawed")
	equal(t, "warm requests", c.Sum("requests_total.warm"), warmBefore)
	contains(t, n.Metrics(), "hearth_thaws_total 1", "hearth_thaw_wait_seconds_count 1")
}

func TestAHandshakeThaws(t *testing.T) {
	c := testbed.NewCluster(t, "--freeze-after", "3s").Grow(1, "--weight", "0").Grow(1)
	c.Deploy("probe", probe)
	c.AwaitFrozen("probe")
	conn := handshake(t, c.Nodes[0], "probe")
	eventually(t, "it is thawed", func() bool { return c.Sum("thaws_total") == 1 })
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: probe.localhost\r\n\r\n")
	equal(t, "Hearth-Start", readReply(t, bufio.NewReader(conn)).Warmth(), "thawed")
	equal(t, "waits", c.Sum("thaw_wait_seconds_count"), 0)
}

func TestCallsThawServicesAndUserWorkers(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--freeze-after", "300ms").Grow(1)
	n := c.Nodes[0]
	const counter = `import { WorkerEntrypoint } from "cloudflare:workers";
		let count = 0;
		export default class extends WorkerEntrypoint {
			next() { return ++count }
			fetch() { return new Response(String(++count)) }
		}`
	createNamespace(n, t, "customers")
	deployUser(c, "customers", "user", counter)
	c.Deploy("service", counter)
	c.Deploy("front", `export default { async fetch(request, env) {
			return new Response([await env.SERVICE.next(), await (await env.USERS.get("user").fetch(request)).text()].join());
		} }`, "bindings", []object{
		{"type": "service", "name": "SERVICE", "service": "service"},
		{"type": "dispatch_namespace", "name": "USERS", "namespace": "customers"},
	})
	for round := 1; round <= 3; round++ {
		eventually(t, "all are frozen", func() bool { return c.Sum("instances_frozen") == 3 })
		n.Expect("front", fmt.Sprint(round, ",", round))
	}
	equal(t, "starts", c.Sum("starts_total."), 3)
}

// The node closes a connection from workerd that has been idle for a minute, which a frozen workerd cannot notice.
func TestAThawedWorkerCanCallOut(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--freeze-after", "300ms").Grow(1)
	c.Deploy("probe", probe)
	c.Deploy("front", `export default { fetch: (request, env) => env.PROBE.fetch(request) }`,
		"bindings", bindings(serviceBinding("PROBE", "probe")))
	equal(t, "the first answer", post(c.Nodes[0], "front/echo").Body, "body")
	c.AwaitFrozen("front")
	time.Sleep(pick(6*time.Second, 65*time.Second))
	reply := post(c.Nodes[0], "front/echo")
	equal(t, "the answer", reply.Warmth()+" "+reply.Body, "thawed body")
}

func TestMemoryPressureFreezesAndEndsNothing(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--memory", "100MiB").Grow(1)
	instances := map[string]string{}
	for i := range 20 {
		c.Deploy(fmt.Sprint("w", i), probe)
		url := fmt.Sprint("w", i, "/instance")
		instances[url] = c.Nodes[0].Get(url).Body
	}
	for range 3 {
		for url, instance := range instances {
			c.Nodes[0].Expect(url, instance)
		}
	}
	equal(t, "evictions", c.Sum("evictions_total"), 0)
	eventually(t, "the budget holds", func() bool { return c.Sum("instance_memory_bytes") <= 100<<20 })
}

func TestAnImageShowsNothingAndGoesWithItsNode(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--freeze-after", "300ms").Grow(1)
	n := c.Nodes[0]
	const secret = "qZ7-the-only-secret-Xw2"
	c.Deploy("keeper", `export default { fetch: (_, env) => new Response(env.SECRET) }`,
		"bindings", []object{{"type": "secret_text", "name": "SECRET", "text": secret}})
	n.Expect("keeper", secret)
	c.AwaitFrozen("keeper")
	image, err := os.ReadFile(n.Images()[0])
	must(t, err)
	// Memory that was only compressed would still have runs to find.
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err = packer.Write(image)
	must(t, errors.Join(err, packer.Close()))
	if bytes.Contains(image, []byte(secret)) || packed.Len() < len(image) {
		t.Error("the image is not encrypted")
	}
	name, err := os.Readlink(n.Images()[0])
	must(t, err)
	contains(t, name, n.Data, "(deleted)")

	pid := c.PIDs("keeper")["n1"][0]
	n.Kill()
	eventually(t, "the frozen process has ended", func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		return err != nil || strings.Contains(string(status), "zombie")
	})
}

func TestALostImageOrProcessCostsOneStart(t *testing.T) {
	t.Parallel()
	signal := func(signal syscall.Signal) func(*testing.T, *testbed.Cluster) {
		return func(t *testing.T, c *testbed.Cluster) { must(t, syscall.Kill(c.PIDs("probe")["n1"][0], signal)) }
	}
	for name, harm := range map[string]func(*testing.T, *testbed.Cluster){
		"a changed bit": func(t *testing.T, c *testbed.Cluster) {
			image, err := os.ReadFile(c.Nodes[0].Images()[0])
			must(t, err)
			image[len(image)/2] ^= 1
			must(t, os.WriteFile(c.Nodes[0].Images()[0], image, 0))
		},
		"a short image":   func(t *testing.T, c *testbed.Cluster) { must(t, os.Truncate(c.Nodes[0].Images()[0], 100_000)) },
		"a kill":          signal(syscall.SIGKILL),
		"a stray SIGCONT": signal(syscall.SIGCONT),
	} {
		t.Run(name, func(t *testing.T) {
			c, n, instance := frozenProbe(t)
			harm(t, c)
			equal(t, "the answer", post(n, "probe/echo").Body, "body")
			if n.Get("probe/instance").Body == instance {
				t.Error("the old instance answered")
			}
			equal(t, "starts", c.Sum("starts_total."), 2)
			equal(t, "crashes", c.Sum("crashes_total."), 0)
		})
	}
}

func TestAFullDiskCostsOneStart(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--freeze-after", "2s")
	n := c.Add()
	n.Wrap = []string{
		"unshare", "--map-root-user", "--mount",
		"sh", "-c", `mkdir -p "$0" && mount -t tmpfs -o size=24m disk "$0" && exec "$@"`, n.Data,
	}
	// The test reads the node's files as the node sees them.
	seen := func(name string) string { return filepath.Join("/proc", fmt.Sprint(n.PID()), "root", n.Data, name) }
	n.Launch()
	eventually(t, "the node is healthy", n.Healthy)
	n.API = c.Add("--weight", "0").Start().API
	c.Deploy("probe", probe)
	n.Expect("probe", "ok")
	if os.WriteFile(seen("filler"), make([]byte, 24<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	eventually(t, "a freeze fails", func() bool { return c.Sum("freezer_failures_total.freeze") > 0 })
	eventually(t, "the log names the cause", func() bool { return strings.Contains(n.Output(), "the disk is nearly full") })
	equal(t, "Hearth-Start", n.Expect("probe", "ok").Warmth(), "cold")

	must(t, os.Remove(seen("filler")))
	n.Expect("probe", "ok")
	c.AwaitFrozen("probe")
}

func TestANodeThatCannotFreezeSaysSoAndEvicts(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("strace"); err != nil {
		t.Fatal("Missing: strace (Debian: apt install strace)")
	}
	c := testbed.NewCluster(t, "--memory", "50MiB", "--sandbox", "off")
	n := c.Add()
	// A process has one tracer at most, so the node cannot trace what strace follows.
	n.Wrap = []string{"strace", "--daemonize", "--follow-forks", "--seccomp-bpf", "--trace=none", "--output=/dev/null"}
	n.Start()
	contains(t, n.Output(), "off, since it cannot be had here", "ptrace")
	for i := range 10 {
		c.Deploy(fmt.Sprint("w", i), probe)
		n.Expect(fmt.Sprint("w", i), "ok")
	}
	if c.Sum("evictions_total") == 0 || c.Sum("freezes_total") > 0 {
		t.Errorf("%v evictions, %v freezes", c.Sum("evictions_total"), c.Sum("freezes_total"))
	}
}

func TestHomesAreFilledBeforeVisitorsCome(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	const count = 12
	for i := range count {
		c.Deploy(fmt.Sprint("w", i), probe)
		equal(t, "instances after a deploy", c.Instances(fmt.Sprint("w", i)), 1)
	}
	allAreAtHome := func(after string) {
		eventually(t, "all are frozen after "+after, func() bool { return c.Sum("instances_frozen") == count })
	}
	c.Nodes[0].Stop()
	c.Nodes[0].Start()
	allAreAtHome("a restart")
	c.Grow(1)
	eventually(t, "the new node has some", func() bool { return c.Describe()[1].Counters["instances_frozen"] > 0 })
	c.Nodes[0].Kill()
	allAreAtHome("a death")
	for i := range count {
		equal(t, "Hearth-Start", c.Nodes[1].Expect(fmt.Sprint("w", i), "ok").Warmth(), "thawed")
	}
}

func TestAnEntryNodeKeepsACopyOfABusyWorker(t *testing.T) {
	c := testbed.NewCluster(t).Grow(2)
	c.Deploy("probe", probe)
	home := homeOf(c, "probe")
	entry := c.Others(home)[0]
	equal(t, "the first requests run on", entry.Get("probe").ServedBy(), home.Name)
	eventually(t, "the entry node runs it", func() bool { return entry.Expect("probe", "ok").ServedBy() == entry.Name })
	equal(t, "requests that waited for a start", c.Sum("start_wait_seconds_count"), 0)
	equal(t, "its home still has it", len(c.PIDs("probe")[home.Name]), 1)
}

func TestGarbageIsNotFrozen(t *testing.T) {
	c := testbed.NewCluster(t, "--freeze-after", "1s").Grow(1)
	c.Deploy("litter", `let kept = [];
		export default { fetch(request) {
			if (request.method === "POST") kept = [];
			else for (let i = 0; i < 500_000; i++) kept.push({ i, list: [i, i + 0.5, Math.random()] });
			return new Response("ok");
		} }`)
	c.Nodes[0].Expect("litter", "ok")
	post(c.Nodes[0], "litter")
	running := float64(testbed.PrivateMemory(c.PIDs("litter")["n1"][0]))
	c.AwaitFrozen("litter")
	if image := c.Sum("image_bytes"); image > running/2 {
		t.Errorf("an instance of %.0f bytes has an image of %.0f", running, image)
	}
}
