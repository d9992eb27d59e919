package e2e

// These tests give nodes more work than they can do at once. Under scripts/long they have their
// full sizes, and run both on a directory and on a far S3 server.

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// underLoad runs a test on clusters that have no node yet. far is nil for the one on a directory.
func underLoad(t *testing.T, test func(t *testing.T, c *testbed.Cluster, far *testbed.FarS3)) {
	t.Parallel()
	t.Run("directory", func(t *testing.T) {
		t.Parallel()
		test(t, testbed.NewCluster(t), nil)
	})
	if long {
		t.Run("far S3", func(t *testing.T) {
			t.Parallel()
			c := testbed.NewCluster(t)
			test(t, c, c.OnFarS3())
		})
	}
}

// paced is startTraffic for one visitor, who asks for the URLs in turn and pauses after each.
func paced(t *testing.T, n *testbed.Node, pause time.Duration, urls ...string) *load {
	return startTraffic(t, 1, func(turn int) testbed.Reply {
		defer time.Sleep(pause)
		return n.Get(urls[turn%len(urls)])
	})
}

func expectNoCrash(t *testing.T, c *testbed.Cluster) {
	t.Helper()
	equal(t, "instances that were killed", c.Sum("crashes_total."), 0)
}

func TestAHerdOfAlarmsRuns(t *testing.T) {
	underLoad(t, func(t *testing.T, c *testbed.Cluster, far *testbed.FarS3) {
		// A small instance holds few objects, so that a small herd is too much for it.
		// With one core the herd is not spread over several.
		c.Grow(2, "--allow-outbound", "127.0.0.0/8", "--instance-memory", pick("32MiB", "256MiB"), "--cores", "1")
		c.DeployClocks(true)
		home := homeOf(c, "clocks/hello")
		entry := c.Others(home)[0]
		size := pick(360, 6000)
		if far != nil {
			size = 4000
		}
		herd := entry.ArmHerd("", size, pick[time.Duration](45, 130)*time.Second)
		// Each call opens an object, and so competes with the alarms for room.
		calls := startTraffic(t, 1, func(turn int) testbed.Reply {
			defer time.Sleep(pick[time.Duration](1000, 100) * time.Millisecond)
			return entry.Get(fmt.Sprint("clocks/count?name=other", turn))
		})
		herd.Await(size / 2)
		calls.flow(t, 2)
		calls.stop()
		equal(t, "calls that failed", fmt.Sprint(calls.failures), "[]")
		expectNoCrash(t, c)
		// Setting the alarms is load enough to spread the objects, so the herd may be on either node.
		contains(t, home.Output()+entry.Output(), "so that its many alarms can be run at a pace")
		home.Kill()
		t.Logf("with its node killed half-way, the last alarm ran after %v", herd.Await(size))
		expectNoCrash(t, c)
	})
}

func TestARequestOutlastsAHandOver(t *testing.T) {
	underLoad(t, func(t *testing.T, c *testbed.Cluster, _ *testbed.FarS3) {
		// The object is over this limit, so its host is handed over when its disk is next measured.
		n := c.Grow(1, "--account-disk", "1MiB").Nodes[0]
		c.DeployClocks(true)
		// No other request comes, which would start an instance. A POST is never sent again.
		contains(t, post(n, "clocks/follow?name=followed"), `200 "1"`)
		contains(t, n.Output(), "take more than --account-disk")
	})
}

func TestAnEndlessQueryStopsOnlyItsDatabase(t *testing.T) {
	underLoad(t, func(t *testing.T, c *testbed.Cluster, _ *testbed.FarS3) {
		n := c.Grow(1, "--query-cpu", pick("2s", "30s")).Nodes[0]
		c.DeployStores()
		n.Upload("small", 100)
		n.Expect(testbed.Query("SLOW", "CREATE TABLE kept AS SELECT 7"), "[]")
		others := []string{"stores/put?key=k&value=v", "stores/download?key=small", "stores/send", testbed.Query("DB", "SELECT 1")}
		neighbours := paced(t, n, 20*time.Millisecond, others...)
		neighbours.flow(t, 8)
		before := neighbours.sent.Load()
		contains(t, n.Get(testbed.EndlessQuery), "500", "exceeded its CPU time limit")
		equal(t, "the others were answered meanwhile", neighbours.sent.Load() > before+8, true)
		neighbours.expectNoFailure(t)
		equal(t, "instances that were killed", c.Sum("crashes_total."), 1)
		n.Expect(testbed.Query("SLOW", "SELECT * FROM kept"), "[7]")
	})
}

func TestReadingADatabaseDoesNotStoreItAgain(t *testing.T) {
	underLoad(t, func(t *testing.T, c *testbed.Cluster, _ *testbed.FarS3) {
		n := c.Grow(1).Nodes[0]
		c.DeployStores()
		megabytes := pick(20, 500)
		n.GrowDatabase(megabytes)
		reopen := func() (stored float64) {
			for _, pid := range c.HostPIDs(testbed.Storage)[n.Name] {
				must(t, syscall.Kill(pid, syscall.SIGKILL))
				eventually(t, "the instance has ended", func() bool { return !slices.Contains(c.HostPIDs(testbed.Storage)[n.Name], pid) })
			}
			before := c.Sum("store_written_bytes_total")
			n.Expect(testbed.OneRow, "[100000]")
			return c.Sum("store_written_bytes_total") - before
		}
		// The first time, what was only in the log goes into the snapshot.
		reopen()
		if stored := reopen(); stored > float64(megabytes)*1e6/100 {
			t.Fatalf("reading a row of %d MB stored %.0f bytes", megabytes, stored)
		}
		reopen()
		n.Expect(testbed.Query("DB", "SELECT count(DISTINCT substr(data, -16)), sum(length(data)) FROM bulk"),
			fmt.Sprintf("[%d,%d]", megabytes*10, megabytes*1_000_000))
	})
}

func TestSlowDownloadsAllFinish(t *testing.T) {
	underLoad(t, func(t *testing.T, c *testbed.Cluster, _ *testbed.FarS3) {
		n := c.Grow(1).Nodes[0]
		c.DeployStores()
		sum := n.Upload("film", pick[int64](6e6, 60e6))
		must(t, n.DownloadSlowly("stores/download?key=film", sum, 250, pick[time.Duration](2, 30)*time.Second))
		if long {
			n.Expect("stores/cache?key=film", "null")
			must(t, n.DownloadSlowly("stores/cached?key=film", sum, 250, 30*time.Second))
		}
		expectNoCrash(t, c)
	})
}

func TestSlowDownloadsTakeNoneOfAWorkersOwnMemory(t *testing.T) {
	c := testbed.NewCluster(t, "--instance-memory", "64MiB").Grow(1)
	n := c.Nodes[0]
	c.DeployStores()
	sum := n.Upload("film", 8e6)
	must(t, n.DownloadSlowly("stores/download?key=film", sum, 100, 2*time.Second))
	expectNoCrash(t, c)
}

func TestALoopingRequestHurtsOnlyItself(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.Deploy("app", testbed.LoadWorker, "limits", object{"cpu_ms": 50})
	n.Expect("app/hello", `"hello"`)
	var requests sync.WaitGroup
	var failed atomic.Int64
	count := pick(300, 900)
	for i := range count {
		if i%pick(75, 150) == 30 {
			requests.Go(func() {
				if reply := n.Get("app/loop"); !strings.Contains(reply.Body, "1102") {
					t.Errorf("the loop got %v", reply)
				}
			})
		}
		requests.Go(func() {
			if reply := n.Get("app/hello"); reply.Status != http.StatusOK {
				t.Logf("%v", reply)
				failed.Add(1)
			}
		})
		time.Sleep(pick[time.Duration](20, 33) * time.Millisecond)
	}
	requests.Wait()
	if failed.Load() >= int64(count/100) {
		t.Fatalf("%d of %d other requests failed", failed.Load(), count)
	}
}

func TestManyKeysAtOnce(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	id := create(c, "storage/kv/namespaces", object{"title": "kv"})
	c.Deploy("app", `export default { async fetch(request, { KV }) {
		const { keys, prefix } = Object.fromEntries(new URL(request.url).searchParams);
		if (keys) return Response.json([...(await KV.getWithMetadata(keys.split(","))).values()].map((got) => got && [got.value.slice(0, 5), got.metadata]));
		const names = [];
		for (let page = {}; !page.list_complete; names.push(...page.keys.map((key) => key.name + (key.expiration ? "!" : "")))) {
			page = await KV.list({ prefix, limit: 2, cursor: page.cursor });
		}
		return Response.json(names);
	} }`, "bindings", bindings(object{"type": "kv_namespace", "name": "KV", "namespace_id": id}))
	bulk := func(method string, items any) error {
		return n.API.Call(t.Context(), method, "/accounts/{account}/storage/kv/namespaces/"+id+"/bulk", items, nil)
	}
	const read = "app/?keys=%C3%A9/%25,empty,large,twice,n0,n1999,absent"
	n.Expect(read, `[null,null,null,null,null,null,null]`)

	pairs := []object{
		{"key": "é/%", "value": "w6k=", "base64": true, "metadata": object{"ü": 1}, "expiration_ttl": 600},
		{"key": "empty", "value": ""},
		{"key": "large", "value": strings.Repeat("large", 20_000)},
		{"key": "twice", "value": "first"},
		{"key": "é"}, {"key": "é/"}, {"key": "é/😀"}, {"key": "é/\uffff"}, {"key": "é0"},
	}
	for i := range 2000 {
		pairs = append(pairs, object{"key": fmt.Sprint("n", i), "value": fmt.Sprint(i)})
	}
	requests := func() float64 { return c.Sum("requests_total.warm") }
	before := requests()
	must(t, bulk(http.MethodPut, append(pairs, object{"key": "twice", "value": "last"})))
	equal(t, "requests for the writes: five batches, and the large value", requests()-before, 6)
	before = requests()
	for range 2 {
		n.Expect(read, `[["é",{"ü":1}],["",null],["large",null],["last",null],["0",null],["1999",null],null]`)
	}
	equal(t, "requests for the reads: two visitors, a batch, and the large value", requests()-before, 4)
	equal(t, "reads that the node answered", c.Sum("kv_reads_total.hit"), 8)
	n.Expect("app/?prefix=%C3%A9/", "[\"é/\",\"é/%!\",\"é/\uffff\",\"é/😀\"]")
	n.Expect("app/?prefix=n199", `["n199","n1990","n1991","n1992","n1993","n1994","n1995","n1996","n1997","n1998","n1999"]`)
	n.Expect("app/?prefix=m", `[]`)

	err := bulk(http.MethodPut, []object{{"key": "good"}, {"key": "brief", "expiration_ttl": 5}})
	contains(t, err, `key "brief"`, "must be at least 60")
	must(t, bulk(http.MethodDelete, []string{"é/%", "large", "n0", "absent"}))
	n.Expect(read, `[null,["",null],null,["last",null],null,["1999",null],null]`)
}

func TestNodesShareARateLimit(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--policy", "local").Grow(3)
	c.Deploy("app", `export default { fetch: (request, { LIMIT }) => LIMIT.limit(JSON.parse(decodeURIComponent(request.url.split("?")[1])))
		.then(({ success }) => success, String).then((outcome) => new Response(outcome)) }`,
		"bindings", bindings(object{"type": "ratelimit", "name": "LIMIT", "namespace_id": "1", "simple": object{"limit": 2, "period": 60}}))
	limit := func(n *testbed.Node, options string) string { return n.Get("app/?" + url.PathEscape(options)).Body }
	tries := 0
	testbed.Eventually(t, "three calls fall into one window", func() bool {
		tries++
		options := fmt.Sprintf(`{"key": "é %d"}`, tries)
		return limit(c.Nodes[0], options)+limit(c.Nodes[1], options)+limit(c.Nodes[2], options) == "truetruefalse"
	})
	for options, want := range map[string]string{
		`{"limit": 0}`:       "false",
		`{"period": 10}`:     "true",
		`{"account": "any"}`: "Error: bad rate limit options: [account]",
		`{"key": 1}`:         "Error: invalid key: 1",
		`{"period": 5}`:      "Error: unsupported period: 5",
		`{"delta": 0}`:       "RangeError: delta must be non-zero",
		`null`:               "Error: invalid rate limit options",
	} {
		equal(t, options, limit(c.Nodes[0], options), want)
	}
	equal(t, "storage processes", c.Instances(testbed.Storage), 0)
	c.Nodes[1].Kill()
	c.Nodes[2].Kill()
	equal(t, "with the other nodes dead", limit(c.Nodes[0], `{"key": "new"}`), "true")
}

func TestKVIsReadFromTheCallersNode(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--policy", "local").Grow(2)
	here := c.Nodes[0]
	there := c.Nodes[1]
	c.DeployStores()
	const key = "key=a%2F%C3%A9+%25%3F"
	here.Expect("stores/get?"+key, "null")
	for _, value := range []string{"1", "2"} {
		here.Expect("stores/put?"+key+"&value="+value, "null")
		here.Expect("stores/get?"+key, `"`+value+`"`)
		there.Expect("stores/get?"+key, `"1"`)
	}
	here.Expect("stores/put?key=b&value=[3]", "null")
	here.Expect("stores/bulk?keys=b,absent&type=json", `[["b",{"value":[3],"metadata":{"value":"[3]"}}],["absent",null]]`)
	here.Expect("stores/bulk?keys=b&type=text", `[["b",{"value":"[3]","metadata":{"value":"[3]"}}]]`)
	here.Expect("stores/put?key=b&value=words", "null")
	contains(t, here.Get("stores/bulk?keys=b&type=json"), "non-json value")
	contains(t, here.Get("stores/get?key=b&ttl=1"), "Cache TTL must be at least 30")
	here.Expect("stores/delete?key=b", "null")
	here.Expect("stores/get?key=b", "null")
	equal(t, "reads that the node answered", c.Sum("kv_reads_total.hit"), 2)
}

func TestWorkersGoOnWithoutTheStore(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	far := c.OnFarS3()
	c.Grow(pick(1, 3)).DeployStores()
	c.DeployClocks(true)
	const warmKey = "stores/get?key=k&ttl=30"
	n := c.Nodes[0]
	if long {
		// Away from the home, the requests are enough for a copy that has never read the key.
		n = c.Others(homeOf(c, warmKey))[0]
	}
	n.Expect("stores/put?key=k&value=v", "null")
	n.Expect(warmKey, `"v"`)
	n.Expect("clocks/count?name=a", "1")

	going := paced(t, n, 100*time.Millisecond, warmKey, "clocks/hello")
	far.Set(testbed.Down)
	restored := time.After(pick[time.Duration](0, 60) * time.Second)
	eventually(t, "a key is read that is past its cacheTtl", func() bool { return c.Sum("kv_reads_total.stale") > 0 })
	for _, url := range []string{"stores/put?key=k&value=lost", "stores/get?key=cold", "clocks/count?name=a"} {
		equal(t, url, testbed.Send(impatient, n.Request(http.MethodGet, url, nil)).Status, http.StatusInternalServerError)
	}
	n.Expect(warmKey, `"v"`)
	<-restored
	far.Set(testbed.NoTrouble)
	eventually(t, "objects are back", func() bool { return n.Get("clocks/count?name=b").Status == http.StatusOK })
	equal(t, "the count is kept", decode[int](t, n.Get("clocks/count?name=a").Body) >= 2, true)
	going.expectNoFailure(t)
}

func TestListingABucketDoesNotReadEachObject(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	c.OnFarS3()
	n := c.Grow(1).Nodes[0]
	c.DeployStores()
	const atOnce = 200
	count := pick(400, 20_000)
	for from := 0; from < count; from += atOnce {
		n.Expect(fmt.Sprintf("stores/fill?from=%d&count=%d", from, atOnce), "null")
	}
	n.Upload("listed/7", 12)
	requests := func() float64 { return c.Sum("store_requests_total.get") + c.Sum("store_requests_total.list") }
	before := requests()
	found := decode[struct{ Objects, Bytes, Pages int }](t, n.Get("stores/list").Body)
	made := requests() - before
	t.Logf("%.0f requests for %d pages", made, found.Pages)
	equal(t, "objects", found.Objects, count)
	equal(t, "bytes", found.Bytes, 5*count+7)
	// The node makes some of its own meanwhile.
	equal(t, "there are a few requests for each page", made < float64(10*found.Pages+20), true)
}

func TestADeployClosesAnObjectsSocketsWith1012(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t).Grow(2)
	c.DeployClocks(true)
	var sockets []*websocket.Conn
	for _, n := range c.Nodes {
		socket := openSocket(t, n, "clocks", "/socket?name=room")
		echo, err := exchange(socket, strings.Repeat("long ", 5000))
		must(t, err)
		equal(t, "the echo", len(echo), 25_000)
		sockets = append(sockets, socket)
	}
	c.DeployClocks(false)
	for _, socket := range sockets {
		_, _, err := socket.Read(t.Context())
		closed, _ := errors.AsType[websocket.CloseError](err)
		equal(t, fmt.Sprint("the code of ", err), closed.Code, websocket.StatusServiceRestart)
	}
}
