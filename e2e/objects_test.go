package e2e

import (
	_ "embed"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/objects.js
var objectsWorker string

// deployCounters deploys objects.js. The first deploy makes its class.
func deployCounters(c *testbed.Cluster, name string, first bool) {
	c.T.Helper()
	pairs := []any{"observability", object{"enabled": true}, "bindings", bindings(
		object{"type": "durable_object_namespace", "name": "COUNTERS", "class_name": "Counter"}, object{"type": "version_metadata", "name": "VERSION"})}
	if first {
		pairs = append(pairs, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Counter"}})
	}
	c.Deploy(name, objectsWorker, pairs...)
}

// A stopping node answers no heartbeats, and gives up its lease. That must not be taken for its death.
func TestARequestOutlastsTheLeaseOfItsStoppingNode(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--drain-delay", "0s").Grow(1)
	stopping := c.Nodes[0]
	entry := c.Add("--weight", "0").Start()
	deployCounters(c, "app", true)
	c.Deploy("slow", `export default { async fetch() { console.log("it has begun"); await scheduler.wait(7000); return new Response("done") } }`,
		"observability", object{"enabled": true})
	entry.Expect("app/a/add/1", "1")
	answered := make(chan testbed.Reply, 1)
	go func() { answered <- post(entry, "slow") }()
	eventually(t, "the request runs", func() bool { return strings.Contains(stopping.Output(), "it has begun") })
	stopping.Stop()
	equal(t, "the reply", (<-answered).Body, "done")
}

func TestClassMigrations(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	bind := func(class, more string) string {
		return `"durable_objects": {"bindings": [{"name": "COUNTERS", "class_name": "` + class + `"` + more + `}]}`
	}
	const v1, v2 = `{"tag": "v1", "new_sqlite_classes": ["Counter"]}`, `{"tag": "v2", "renamed_classes": [{"from": "Counter", "to": "Tally"}]}`
	// Here the alarm only sets itself again, so that one is pending however long the transfer takes.
	renamed := strings.NewReplacer("class Counter", "class Tally", `console.log("the alarm rang")`, "return this.arm(2000)").Replace(objectsWorker)
	w := project(t, n, "first", bind("Counter", ""), "index.js", objectsWorker)
	contains(t, w.Fail("deploy"), "no migration has made", "new_sqlite_classes")
	configure(t, w, "first", bind("Counter", "")+`, "migrations": [`+v1+`]`)
	w.Run("deploy")
	n.Expect("first/a/add/5", "5")

	user := project(t, n, "user", bind("Counter", `, "script_name": "first"`), "index.js", objectsWorker)
	user.Run("deploy")
	n.Expect("user/a/add/1", "6")
	n.Expect("user/a/fetch", "7")
	contains(t, n.Get("user/a/where").Body, n.Get("first/a/where").Body)

	testbed.WriteFiles(t, w.Dir, "index.js", renamed)
	contains(t, n.API.Deploy(t.Context(), "first", testbed.Metadata(), testbed.Module(renamed)), `does not export the class "Counter"`)
	configure(t, w, "first", bind("Tally", "")+`, "migrations": [`+v1+`,`+v2+`]`)
	w.Run("deploy")
	n.Expect("first/a/add/1", "8")
	n.Expect("user/a/add/1", "9")
	contains(t, w.Fail("rollback", "--yes"), "neither rolled back")

	n.Expect("first/a/arm/2000", "armed")
	second := project(t, n, "second", bind("Counter", "")+`, "observability": {"enabled": true},
		"migrations": [{"tag": "t", "transferred_classes": [{"from": "Tally", "from_script": "first", "to": "Counter"}]}]`, "index.js", objectsWorker)
	second.Run("deploy")
	eventually(t, "the alarm rings in the Worker that took the class", func() bool {
		return strings.Contains(n.Output()+c.Nodes[1].Output(), "the alarm rang")
	})
	for i, worker := range []string{"second", "first", "user"} {
		n.Expect(worker+"/a/add/1", fmt.Sprint(10+i))
	}

	configure(t, second, "second", `"exports": {"Counter": {"type": "durable-object", "state": "deleted"}}`)
	second.Run("deploy")
	contains(t, n.Get("user/a/add/1").Body, "has been deleted")
	configure(t, second, "second", bind("Counter", "")+`, "exports": {"Counter": {"type": "durable-object", "storage": "sqlite"}}`)
	second.Run("deploy")
	n.Expect("second/a/add/1", "1")
}

func TestWorkflows(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	n := c.Nodes[0]
	const workflow = `"workflows": [{"binding": "GREETING", "name": "greeting", "class_name": "Greeting"`
	project(t, n, "owner", workflow+`, "limits": {"steps": 50}}]`, "index.js", objectsWorker).Run("deploy")
	project(t, n, "user", workflow+`, "script_name": "owner"}]`, "index.js", objectsWorker).Run("deploy")
	for creator, sender := range map[string]string{"owner": "user", "user": "owner"} {
		contains(t, n.Get(creator+"/workflow/create/by-"+creator), "200 ")
		for _, pids := range c.HostPIDs("owner") {
			must(t, syscall.Kill(pids[0], syscall.SIGKILL))
		}
		eventually(t, "the event is taken", func() bool { return n.Get(sender+"/workflow/send/by-"+creator).Status == http.StatusOK })
		eventually(t, "the instance completes", func() bool {
			return strings.Contains(n.Get(sender+"/workflow/status/by-"+creator).Body, "hello BY-"+strings.ToUpper(creator))
		})
	}
}

func TestALocationHintPlacesANewObject(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1, "--datacenter", "sjc", "--region", "wnam").Grow(1, "--datacenter", "lhr", "--region", "weur,eeur")
	deployCounters(c, "app", true)
	west := c.Nodes[0]
	east := c.Nodes[1]
	process := func(n *testbed.Node, path string) string { return strings.Fields(n.Get("app/" + path).Body)[2] }
	inEast := process(east, "east/where")
	inWest := process(west, "west/where")
	equal(t, "one host has both", inEast == inWest, false)
	for _, step := range [][2]string{
		{"a/where?hint=weur", inEast}, {"a/where", inEast}, {"b/where", inWest}, {"b/where?hint=weur", inWest}, {"c/where?hint=oc", inWest},
	} {
		equal(t, step[0], process(west, step[0]), step[1])
	}
}

func TestAHotWorkersObjectsSpread(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--debug-refuse").Grow(3)
	deployCounters(c, "app", true)
	places := map[string]bool{}
	for i, first := range c.Nodes {
		place := first.Get(fmt.Sprint("app/o", i, "/where")).Body
		for j, n := range c.Nodes {
			n.Expect(fmt.Sprint("app/o", i, "/where"), place)
			n.Expect(fmt.Sprint("app/o", i, "/add/1"), fmt.Sprint(j+1))
		}
		places[strings.Fields(place)[2]] = true
	}
	equal(t, "processes with objects", len(places), 3)
}

func TestDeploysAndRestartsLoseNoWrite(t *testing.T) {
	c := testbed.NewCluster(t, "--drain-delay", "0s").Grow(3)
	deployCounters(c, "app", true)
	rows := `export default { fetch: async (_, env) => Response.json(await env.DB.prepare("UPDATE t SET n = n + 1 RETURNING n").first("n")), queue() {} }`
	database := create(c, "d1/database", object{"name": "db"})
	must(t, c.Nodes[0].API.Call(t.Context(), http.MethodPost, "/accounts/{account}/d1/database/db/query", object{"sql": "CREATE TABLE t (n); INSERT INTO t VALUES (0)"}, nil))
	c.Deploy("rows", rows, "bindings", bindings(object{"type": "d1", "name": "DB", "id": database}))
	c.Deploy("user", objectsWorker, "bindings", bindings(object{"type": "durable_object_namespace", "name": "COUNTERS", "class_name": "Counter", "script_name": "app"}))
	entry := c.Add("--weight", "0").Start()
	paths := []string{"app/a/add/1", "app/b/fetch", "user/c/add/1", "user/d/fetch", "rows"}
	var counts [5]atomic.Int64
	traffic := startTraffic(t, 6, func(turn int) testbed.Reply {
		counts[turn%5].Add(1)
		return post(entry, paths[turn%5])
	})
	for i, n := range c.Others(entry) {
		traffic.flow(t, 100)
		before := entry.Get("app/a/where").Body
		deployCounters(c, "app", false)
		eventually(t, "the object runs the new version", func() bool { return strings.Fields(entry.Get("app/a/where").Body)[1] != strings.Fields(before)[1] })
		create(c, "queues", object{"queue_name": fmt.Sprint("q", i)})
		create(c, fmt.Sprint("queues/q", i, "/consumers"), object{"script_name": "rows"})
		traffic.flow(t, 300)
		n.Stop()
		n.Start()
	}
	traffic.expectNoFailure(t)
	for i, path := range paths {
		equal(t, path, post(entry, path).Body, fmt.Sprint(counts[i].Load()+1))
	}
}

func TestALargeObjectSurvivesItsProcess(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	deployCounters(c, "app", true)
	for i := range 3 {
		n.Expect("app/big/grow/12", fmt.Sprint(12_000_000*(i+1)))
		must(t, syscall.Kill(c.HostPIDs("app")["n1"][0], syscall.SIGKILL))
		eventually(t, "the process is gone", func() bool { return c.Hosts("app") == 0 })
	}
	n.Expect("app/big/grow/0", "36000000")
	contains(t, testbed.CLI(t, n.API).Run("store", "check", c.Store), "No damage")
}

func TestRequestsDoNotWaitForADeadHostsFilesToGo(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	deployCounters(c, "app", true)
	n.Expect("app/a/grow/1", "1000000")
	// So many folders take as long to remove as a few files do on a busy disk.
	disk, _, _ := strings.Cut(firstFile(t, filepath.Join(n.Data, "run"), ".disk/"), ".disk/")
	disk += ".disk"
	for i := range 20_000 {
		must(t, os.Mkdir(filepath.Join(disk, fmt.Sprint("ballast", i)), 0o700))
	}
	pid := c.HostPIDs("app")["n1"][0]
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	eventually(t, "the process has ended", func() bool { return !running(pid) })
	equal(t, "the status", post(n, "app/a/add/1").Status, http.StatusOK)
	eventually(t, "its files are gone", func() bool {
		_, err := os.Stat(disk)
		return os.IsNotExist(err)
	})
}
