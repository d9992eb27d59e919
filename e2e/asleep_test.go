package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestDataStaysAwakeWhileThereIsRoom(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	far := c.OnFarS3()
	n := c.Grow(1).Nodes[0]
	for _, kind := range testbed.Kinds {
		c.DeployWithData(kind, kind)
		n.FillData(kind, kind)
	}
	// workerd drops an object after 140 s at most.
	time.Sleep(pick(145*time.Second, time.Hour))
	for kind, most := range map[string]int{testbed.D1: 0, testbed.KV: 0, testbed.Object: 3} {
		var reply testbed.Reply
		trips := far.CountTrips(func() { reply = n.ReadData(kind, kind) })
		t.Logf("%s: %d round trips, %s", kind, trips, reply.Warmth())
		equal(t, fmt.Sprint(kind, " waits for few round trips, and not ", trips), trips <= most, true)
		equal(t, kind+" counts as cold if it waits for any", reply.Warmth() == "cold", trips > 0)
	}
}

func TestAWakeTakesFewRoundTripsAndCountsAsCold(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--sleep-after", "1s", "--freeze-after", "500ms")
	far := c.OnFarS3()
	n := c.Grow(1).Nodes[0]
	cli := testbed.CLI(t, n.API)
	for _, kind := range testbed.Kinds {
		c.DeployWithData(kind, kind)
		n.FillData(kind, kind)
		var reply testbed.Reply
		var cold float64
		eventually(t, kind+" wakes in 5 round trips", func() bool {
			c.AwaitAsleep(kind, kind == testbed.Object)
			contains(t, cli.Run("why", kind+".localhost"), map[string]string{testbed.Object: "asleep     object", testbed.D1: "storage-d1-", testbed.KV: "storage-kv"}[kind])
			cold = c.Sum("requests_total.cold")
			return far.CountTrips(func() { reply = n.ReadData(kind, kind) }) <= 5
		})
		waited, err := time.ParseDuration(reply.Header.Get("Hearth-Start-Wait"))
		must(t, err)
		equal(t, "what the request found", reply.Warmth(), "cold")
		equal(t, fmt.Sprint("its wait has the round trips, in ", waited), waited > 750*time.Millisecond, true)
		equal(t, "the metrics count it", c.Sum("requests_total.cold") > cold, true)
	}
}

func TestASleepingWorkerKeepsAParkedHost(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--sleep-after", "1s", "--freeze-after", "500ms").Grow(1)
	n := c.Nodes[0]
	c.DeployWithData("app", testbed.Object)
	n.FillData("app", testbed.Object)
	parked := func() int {
		c.AwaitAsleep("app", true)
		for _, r := range c.Describe()[0].Workers {
			if r.Host {
				return r.PIDs[0]
			}
		}
		return 0
	}

	pid := parked()
	// That is longer than workerd's own lease, and than it waits for its bucket.
	time.Sleep(pick(25*time.Second, 10*time.Minute))
	n.ReadData("app", testbed.Object)
	equal(t, "the host that answers", fmt.Sprint(c.HostPIDs("app")[n.Name]), fmt.Sprint([]int{pid}))

	must(t, syscall.Kill(parked(), syscall.SIGKILL))
	n.ReadData("app", testbed.Object)

	parked()
	c.Deploy("app", `import { DurableObject } from "cloudflare:workers";
		export class Thing extends DurableObject { read() { return "new " + this.ctx.storage.kv.get("n") } }
		export default { fetch: async (_, env) => new Response(await env.THINGS.getByName("o0").read()) }`,
		"bindings", bindings(object{"type": "durable_object_namespace", "name": "THINGS", "class_name": "Thing"}))
	n.Expect("app", "new 7")
	expectNoCrash(t, c)
}

func TestAHandshakeWakesAWorkersData(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--sleep-after", "5s", "--freeze-after", "4s").Grow(2)
	n := c.Nodes[0]
	c.DeployWithData("app", testbed.Kinds...)
	n.FillData("app", testbed.Kinds...)
	// A busy node passes over such hints.
	eventually(t, "a visitor over TLS waits for nothing", func() bool {
		c.AwaitAsleep("app", true)
		conn, err := tls.Dial("tcp", n.TLSListen, n.Trust("app.localhost"))
		must(t, err)
		defer conn.Close()
		time.Sleep(2 * time.Second)
		if c.Hosts("app") != 1 || c.Hosts(testbed.Storage) != 2 {
			return false
		}
		answers := bufio.NewReader(conn)
		waits := ""
		for _, kind := range []string{testbed.D1, testbed.KV} {
			fmt.Fprintf(conn, "GET /%s/read HTTP/1.1\r\nHost: app.localhost\r\n\r\n", kind)
			resp, err := http.ReadResponse(answers, nil)
			must(t, err)
			must(t, resp.Body.Close())
			equal(t, "the status", resp.StatusCode, http.StatusOK)
			waits += resp.Header.Get("Hearth-Start-Wait")
		}
		return waits == ""
	})
}

func TestHostsSleepWhenMemoryIsShort(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--memory", "160MiB").Grow(1)
	n := c.Nodes[0]
	const apps = 14
	for i := range apps {
		c.DeployWithData(fmt.Sprint("app", i), testbed.Object)
		n.FillData(fmt.Sprint("app", i), testbed.Object)
	}
	eventually(t, "there is room for a start again", func() bool { return c.Sum("instance_memory_bytes") <= (160-32)<<20 })
	for i := range apps {
		n.ReadData(fmt.Sprint("app", i), testbed.Object)
	}
	expectNoCrash(t, c)
}

func TestAClusterMovesToPostgresAndBack(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--drain-delay", "0s").Grow(1)
	n := c.Nodes[0]
	c.DeployWithData("app", testbed.Kinds...)
	n.FillData("app", testbed.Kinds...)
	c.Create("r2/buckets", "name", "files")
	c.Deploy("files", `export default { fetch: async (request, { R2 }) => new Response(request.body ? (await R2.put("file", request.body)).size : (await R2.get("file")).body) }`,
		"bindings", bindings(object{"type": "r2_bucket", "name": "R2", "bucket_name": "files"}))
	large := strings.Repeat("0123456789", 600_000)
	equal(t, "the file is stored", n.Do(http.MethodPut, "files", strings.NewReader(large)).Body, "6000000")
	n.Stop()

	server := testbed.NewPostgres(t).Start()
	bucket := testbed.StartS3(t)
	c.Env = append(c.Env, bucket.Env...)
	cli := testbed.CLI(t, n.API)
	cli.Env = append(cli.Env, c.Env...)
	var printed string
	run := func(args ...string) string {
		said := cli.Run(args...)
		printed += said
		return said
	}
	expectDataOn := func(store string) {
		c.Store = store
		n = c.Add().Start()
		for _, kind := range testbed.Kinds {
			n.ReadData("app", kind)
		}
		equal(t, "the file is whole", n.Get("files").Body == large, true)
		n.FillData("app", testbed.Object)
		printed += n.Output() + testbed.CLI(t, n.API).Run("doctor")
	}

	pooled := testbed.PostgresURL(server.StartPooler())
	run("store", "copy", c.Store, pooled, "--bucket", bucket.URL)
	equal(t, "large values are in the bucket", server.Query("SELECT count(object) > 1 AND max(length(value)) <= 262144 FROM hearth_store"), "t")
	expectDataOn(pooled)
	contains(t, printed, "store     postgres://127.0.0.1:", "has this store's large values", "no standby")
	contains(t, run("store", "check", pooled), "No damage")
	run("store", "collect", pooled)
	run("store", "backup", pooled, server.URL()+"?table=backups")
	n.Stop()

	restored := server.URL() + "?table=restored"
	run("store", "restore", server.URL()+"?table=backups", restored)
	expectDataOn(restored)
	n.Stop()
	back := t.TempDir()
	run("store", "copy", pooled, back)
	expectDataOn(back)
	equal(t, "the password is printed", strings.Contains(printed, testbed.DatabasePassword), false)
}
