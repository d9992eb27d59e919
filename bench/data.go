package main

import (
	"fmt"
	"net/http/httptest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// nearby is the round trip to PostgreSQL.
const nearby = time.Millisecond

var kindNames = map[string]string{testbed.Object: "an object", testbed.D1: "D1", testbed.KV: "KV"}

// sleeper is a node whose Workers go to sleep at once.
func sleeper(r *run, program string, prepare func(*testbed.Cluster)) *testbed.Cluster {
	c := newCluster(r, "--debug-headers", "--sleep-after", "1s", "--freeze-after", "500ms")
	prepare(c)
	n := c.Add()
	n.Program = program
	n.Start()
	return c
}

func onPostgres(c *testbed.Cluster) { c.OnPostgres(nearby) }
func onFarS3(c *testbed.Cluster)    { c.OnFarS3() }

// sleepingApp is a row of fromSleep.
type sleepingApp struct {
	label, name, path string
	hasClass          bool
	deploy            func(*testbed.Cluster)
}

func sleepingApps(r *run) []sleepingApp {
	apps := []sleepingApp{{"no data", "none", "/none/read", false, func(c *testbed.Cluster) { c.DeployWithData("none") }}}
	for _, kind := range testbed.Kinds {
		apps = append(apps, sleepingApp{kindNames[kind], kind, "/" + kind + "/read", kind == testbed.Object, func(c *testbed.Cluster) {
			c.DeployWithData(kind, kind)
			c.Nodes[0].FillData(kind, kind)
		}})
	}
	if r.short {
		return apps
	}
	deployAgent := func(c *testbed.Cluster) { testbed.InApp(r, c.Nodes[0], "agent").Run("wrangler", "deploy") }
	return append(apps, sleepingApp{"an `agents` app", "agent", "/agents/counter/one", true, deployAgent})
}

// fromSleep times the first read of an app whose instance is frozen and whose host sleeps. Its nodes take turns.
func fromSleep(r *run) {
	programs := programs(r)
	const before, postgres = 0, 1
	clusters := []*testbed.Cluster{
		sleeper(r, programs[earlier], onFarS3),
		sleeper(r, programs[current], onPostgres),
		sleeper(r, programs[current], func(*testbed.Cluster) {}),
		sleeper(r, programs[current], onFarS3),
	}
	heading("first read, median", sideNames()[earlier]+" on the far S3", "on PostgreSQL", "against that", "against no data", "on a directory", "on the far S3")
	var withoutData time.Duration
	for _, app := range sleepingApps(r) {
		took := make([][]time.Duration, len(clusters))
		for _, c := range clusters {
			app.deploy(c)
			connect(r, c.Nodes[0].Listen).get(app.name+".localhost", app.path)
		}
		for range pick(r, 7, 1) {
			awaitQuiet(clusters[before], app.name)
			for _, c := range clusters[postgres:] {
				c.AwaitAsleep(app.name, app.hasClass)
			}
			for i, c := range clusters {
				// What the last turn set off, such as the start of a spare, must be over.
				visitor := connect(r, c.Nodes[0].Listen)
				time.Sleep(200 * time.Millisecond)
				took[i] = append(took[i], visitor.get(app.name+".localhost", app.path))
			}
		}
		wake := median(took[postgres])
		if withoutData == 0 {
			withoutData = wake
		}
		row(app.label, median(took[before]), wake, ratio(wake, median(took[before])), ratio(wake, withoutData), median(took[2]), median(took[3]))
	}
	overTLS(r, clusters[postgres])
}

// awaitQuiet is AwaitAsleep for the last release, in which a Worker with a class has no frozen instance and no host.
func awaitQuiet(c *testbed.Cluster, name string) {
	testbed.Eventually(c.T, name+" is asleep", func() bool { return c.Instances(name) == c.Frozen(name) && c.Instances(testbed.Storage) == 0 })
}

// honoWithD1 has the Hono example read a row for each request.
const honoWithD1 = `import app from "./hono.js";
export default { async fetch(request, env) {
	await env.D1.exec("CREATE TABLE IF NOT EXISTS t (n); SELECT * FROM t");
	return app.fetch(request, env);
} }`

func overTLS(r *run, c *testbed.Cluster) {
	n := c.Nodes[0]
	c.Create("d1/database", "name", "hono")
	metadata := testbed.Metadata("bindings", []map[string]string{{"type": "d1", "name": "D1", "id": "hono"}})
	library := client.File{Name: "hono.js", Type: client.ESModule, Data: []byte(hono(r))}
	testbed.Must(r, n.API.Deploy(r.Context(), "hono", metadata, testbed.Module(honoWithD1), library))
	distant := delayed(r, n.TLSListen, 25*time.Millisecond)
	firstOverTLS(r, distant, n, "hono")
	var asleep, awake []time.Duration
	waited := 0
	for range pick(r, 15, 1) {
		c.AwaitAsleep("hono", false)
		time.Sleep(200 * time.Millisecond)
		took, hadToWait := firstOverTLS(r, distant, n, "hono")
		again, _ := firstOverTLS(r, distant, n, "hono")
		asleep = append(asleep, took)
		awake = append(awake, again)
		if hadToWait {
			waited++
		}
	}
	heading("Hono with D1, over TLS", "requests that waited", "median, from the ClientHello", "when it is awake")
	row("asleep, on PostgreSQL", fmt.Sprint(waited, " of ", len(asleep)), median(asleep), median(awake))
}

// dataWrites compares writes on each kind of store with those of plain workerd on the far S3.
func dataWrites(r *run) {
	// It goes without TLS, as workerd would not trust the far way's certificate.
	far := httptest.NewServer(testbed.StartS3(r).Far(r, "127.0.0.1"))
	r.Cleanup(far.Close)
	plain := plainCounter(r, far.URL)
	postgres := newCluster(r, "--cores", "1")
	onPostgres(postgres)
	var nodes []*testbed.Node
	for _, c := range []*testbed.Cluster{postgres, newCluster(r, "--cores", "1")} {
		c.Grow(1).DeployWithData("app", testbed.Kinds...)
		nodes = append(nodes, c.Nodes[0])
	}

	visitor := connect(r, plain)
	var onFar []time.Duration
	for range pick(r, 101, 3) {
		onFar = append(onFar, visitor.get("counter.localhost", "/1"))
	}
	heading("one client's write, median", "an object of plain workerd on the far S3", "on PostgreSQL", "against that", "on a directory")
	for _, kind := range testbed.Kinds {
		var requests []func() time.Duration
		for _, n := range nodes {
			n.FillData("app", kind)
			visitor := connect(r, n.Listen)
			requests = append(requests, func() time.Duration { return visitor.get("app.localhost", "/"+kind+"/write") })
		}
		took := latenciesOf(pick(r, 12, 2), requests...)
		row(kindNames[kind], median(onFar), took[0], fmt.Sprintf("%.3f×", float64(took[0])/float64(median(onFar))), took[1])
	}
	targets := []target{{"workerd", "http://" + plain + "/32", "counter.localhost"}}
	for _, n := range nodes {
		targets = append(targets, target{"Hearth", "http://" + n.Listen + "/object/write/0/32", "app.localhost"})
	}
	rates := race(r, targets...)
	row("32 clients and 32 objects: writes a second", int(rates[0]), int(rates[1]), ratio(rates[1], rates[0]), int(rates[2]))
}

// manySleeping measures the whole machine's memory, so nothing else may run meanwhile.
func manySleeping(r *run) {
	count := pick(r, 2000, 5)
	c := newCluster(r, "--freeze-after", "1s", "--sleep-after", "1s", "--memory", "8GiB").Grow(1)
	n := c.Nodes[0]
	time.Sleep(time.Second) // The spares start.
	before := machineMemoryInUse(r)
	kinds := []string{testbed.Object, testbed.D1}
	each := func(do func(name string)) {
		var clients errgroup.Group
		clients.SetLimit(2)
		for i := range count {
			clients.Go(func() error {
				do(fmt.Sprint("app", i))
				return nil
			})
		}
		testbed.Must(r, clients.Wait())
	}
	each(func(name string) {
		c.DeployWithData(name, kinds...)
		n.FillData(name, kinds...)
	})
	// All is asleep once no process has run for a while. Hosts are parked for as long as there is room.
	for quiet := 0; quiet < 5; time.Sleep(time.Second) {
		quiet++
		if c.Sum("instances") > c.Sum("instances_frozen") {
			quiet = 0
		}
	}
	machine := float64(machineMemoryInUse(r)-before) / 1e6 / float64(count)
	counted := c.Sum("instance_memory_bytes") / 1e6 / float64(count)
	frozen := map[bool]int{}
	for _, resident := range c.Describe()[0].Workers {
		frozen[resident.Host] += resident.Frozen
	}
	each(func(name string) {
		for _, kind := range kinds {
			n.ReadData(name, kind)
		}
	})
	heading("sleeping apps", "frozen instances", "parked hosts", "the machine's memory, each", "counted toward `--memory`", "answered with their data")
	row(count, frozen[false], frozen[true], fmt.Sprintf("%.2f MB", machine), fmt.Sprintf("%.2f MB", counted), count)
}
