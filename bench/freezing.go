package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// countingHono adds a path to the Hono example, whose answer shows whether the globals have survived.
const countingHono = `import app from "./hono.js";
let token;
let visits = 0;
app.get("/visits", (c) => c.text([%d, (token ??= crypto.randomUUID()), ++visits].join(" ")));
export default app;`

func manyFrozen(r *run) {
	code := hono(r)
	measureFrozen(r, pick(r, 2000, 5), func(n *testbed.Node, name string, i int) error {
		library := client.File{Name: "hono.js", Type: client.ESModule, Data: fmt.Appendf(nil, "%s// %d", code, i)}
		return n.API.Deploy(r.Context(), name, testbed.Metadata(), testbed.Module(fmt.Sprintf(countingHono, i)), library)
	})
}

// measureFrozen measures the whole machine's memory, so nothing else may run meanwhile.
func measureFrozen(r *run, count int, deploy func(n *testbed.Node, name string, i int) error, flags ...string) {
	c := newCluster(r, "--freeze-after", "1s", "--memory", "4GiB").Grow(1, flags...)
	n := c.Nodes[0]
	time.Sleep(time.Second) // The spares start.
	machineBefore := machineMemoryInUse(r)
	nodeBefore := testbed.PrivateMemory(n.PID())

	firstAnswers := make([]string, count)
	var deploys errgroup.Group
	deploys.SetLimit(2)
	for i := range count {
		deploys.Go(func() error {
			err := deploy(n, fmt.Sprint("app", i), i)
			firstAnswers[i] = n.Get(fmt.Sprint("app", i, "/visits")).Body
			return err
		})
	}
	testbed.Must(r, deploys.Wait())
	for began := time.Now(); int(c.Sum("instances_frozen")) < count; time.Sleep(time.Second) {
		if time.Since(began) > 10*time.Minute {
			r.Fatalf("only %v of %d are frozen", c.Sum("instances_frozen"), count)
		}
	}
	each := func(total int64) string { return fmt.Sprintf("%.2f MB", float64(total)/1e6/float64(count)) }
	machine := each(machineMemoryInUse(r) - machineBefore)
	node := each(testbed.PrivateMemory(n.PID()) - nodeBefore)
	counted := each(int64(c.Sum("instance_memory_bytes")))
	disk := each(int64(c.Sum("image_bytes")))

	intact := 0
	for i, first := range firstAnswers {
		same, visitedOnce := strings.CutSuffix(first, " 1")
		if visitedOnce && n.Get(fmt.Sprint("app", i, "/visits")).Body == same+" 2" {
			intact++
		}
	}
	heading("frozen Workers", "the machine's memory, each", "of which the node's", "counted toward `--memory`", "image",
		"answered with their globals")
	row(count, machine, node, counted, disk, intact)
	if intact != count {
		r.Fatalf("%d Workers lost their globals", count-intact)
	}
}

// machineMemoryInUse is all that is neither free nor page cache. It includes the kernel's caches of other kinds.
func machineMemoryInUse(r *run) (bytes int64) {
	text, err := os.ReadFile("/proc/meminfo")
	testbed.Must(r, err)
	signs := map[string]int64{"MemTotal:": 1, "MemFree:": -1, "Buffers:": -1, "Cached:": -1, "Shmem:": 1}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		kibibytes, _ := strconv.ParseInt(fields[1], 10, 64)
		bytes += signs[fields[0]] * kibibytes << 10
	}
	return bytes
}

// thawedApp is a Worker of the benchmark "thaw".
type thawedApp struct {
	label, name string
	// littleDisk is a budget in which its image fits only when it is compressed.
	littleDisk string
	// build and deploy are commands for its folder in e2e/testdata/apps. The Hono example has neither.
	build, deploy string
}

var thawedApps = []thawedApp{
	{label: "Hono", name: "hono", littleDisk: "24MiB"},
	{"React Router", "react-router", "48MiB", "react-router build", "wrangler deploy"},
	{"Next.js", "next", "160MiB", "opennextjs-cloudflare build", "wrangler deploy"},
}

func (a thawedApp) deployTo(r *run, clusters ...*testbed.Cluster) {
	for i, c := range clusters {
		if a.build == "" {
			deploy(r, c.Nodes[0], a.name, hono(r))
			continue
		}
		inApp := testbed.InApp(r, c.Nodes[0], a.name)
		// Wrangler would otherwise hand the deploy back to OpenNext.
		inApp.Env = append(inApp.Env, "OPEN_NEXT_DEPLOY=true")
		if i == 0 {
			inApp.Run(strings.Fields(a.build)...)
		}
		inApp.Run(strings.Fields(a.deploy)...)
	}
}

// thawRounds has an app's times, from a request to the end of its response.
type thawRounds struct {
	warm, cold, thawed, fromDisk, compressed []time.Duration
	// waitedOverTLS counts the first requests of a distant visitor that had to wait for the thaw.
	waitedOverTLS int
	memory, image float64
}

// thaw gives each app four nodes, which take turns. It is warm on one, cold on the next, and frozen on the
// others, of which one has so little disk that it compresses the image.
func thaw(r *run) {
	heading("median", "memory", "image", "warm request", "a cold start adds", "a thaw adds", "against cold",
		"with the image not in the page cache", "against cold", "with the image compressed", "against cold",
		"first TLS requests that waited")
	for _, app := range pick(r, thawedApps, thawedApps[:1]) {
		got := measureThaws(r, app)
		warm := median(got.warm)
		cold := median(got.cold) - warm
		thawed := median(got.thawed) - warm
		fromDisk := median(got.fromDisk) - warm
		compressed := median(got.compressed) - warm
		row(app.label, fmt.Sprintf("%.0f MB", got.memory/1e6), fmt.Sprintf("%.1f MB", got.image/1e6), warm, cold,
			thawed, ratio(thawed, cold), fromDisk, ratio(fromDisk, cold), compressed, ratio(compressed, cold),
			fmt.Sprint(got.waitedOverTLS, " of ", len(got.warm)))
	}
}

func measureThaws(r *run, app thawedApp) (got thawRounds) {
	nodeWith := func(flags ...string) *testbed.Cluster {
		return newCluster(r, "--debug-headers", "--sleep-after", "1h").Grow(1, flags...)
	}
	warm := nodeWith("--policy", "home")
	cold := nodeWith("--policy", "home")
	frozen := nodeWith("--freeze-after", "100ms")
	compressing := nodeWith("--freeze-after", "100ms", "--freeze-disk", app.littleDisk)
	app.deployTo(r, warm, cold, frozen, compressing)
	distant := delayed(r, frozen.Nodes[0].TLSListen, 25*time.Millisecond)
	timed := func(c *testbed.Cluster) time.Duration {
		// What the last turn set off, such as a freeze or the start of a spare, must be over.
		frozen.AwaitFrozen(app.name)
		compressing.AwaitFrozen(app.name)
		visitor := connect(r, c.Nodes[0].Listen)
		time.Sleep(200 * time.Millisecond)
		return visitor.get(app.name+".localhost", "/")
	}
	// The first request has work that a Worker does only once.
	timed(warm)
	timed(frozen)
	timed(compressing)
	for round := range pick(r, 15, 1) {
		got.warm = append(got.warm, timed(warm))

		// A new secret makes a new version, which has never run.
		secret := map[string]string{"name": "ROUND", "type": "secret_text", "text": fmt.Sprint(round)}
		testbed.Must(r,
			cold.Nodes[0].API.Call(context.Background(), http.MethodPut, client.ScriptPath(app.name)+"/secrets", secret, nil))
		got.cold = append(got.cold, timed(cold))
		got.compressed = append(got.compressed, timed(compressing))
		got.thawed = append(got.thawed, timed(frozen))

		frozen.AwaitFrozen(app.name)
		got.image = frozen.Sum("image_bytes")
		for _, path := range frozen.Nodes[0].Images() {
			testbed.Must(r, dropFromPageCache(path))
		}
		got.fromDisk = append(got.fromDisk, timed(frozen))

		frozen.AwaitFrozen(app.name)
		if _, waited := firstOverTLS(r, distant, frozen.Nodes[0], app.name); waited {
			got.waitedOverTLS++
		}
	}
	got.memory = float64(testbed.PrivateMemory(frozen.PIDs(app.name)["n1"][0]))
	if found := int(frozen.Sum("requests_total.thawed")); found != 1+3*len(got.warm) {
		r.Fatalf("in %d rounds, %d requests found %s frozen, %v warm and %v cold", len(got.warm), found, app.name,
			frozen.Sum("requests_total.warm"), frozen.Sum("requests_total.cold"))
	}
	for _, c := range []*testbed.Cluster{warm, cold, frozen, compressing} {
		killAll(c)
	}
	return got
}

// dropFromPageCache uses dd, as the system call is not on every platform that this program builds for.
func dropFromPageCache(path string) error {
	return exec.Command("dd", "of="+path, "oflag=nocache", "conv=notrunc,fdatasync", "count=0").Run()
}
