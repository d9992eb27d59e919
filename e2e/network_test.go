package e2e

// These tests run nodes as they are in production: on machines of their own, with a far S3 server.

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// threeMachines starts a node for each policy. The second is behind NAT.
func threeMachines(t *testing.T, policies ...string) (*testbed.Network, *testbed.Cluster, []*testbed.Machine) {
	network := testbed.NewNetwork(t)
	c, machines := threeMachinesOn(t, network, policies...)
	return network, c, machines
}

func threeMachinesOn(t *testing.T, network *testbed.Network, policies ...string) (*testbed.Cluster, []*testbed.Machine) {
	c := testbed.NewCluster(t, "--drain-delay", "0s", "--sandbox", "required")
	machines := []*testbed.Machine{
		network.Add(c, "--policy", policies[0]),
		network.AddBehindNAT(c, "--policy", policies[1]),
		network.Add(c, "--policy", policies[2]),
	}
	for _, m := range machines {
		m.Start()
	}
	return c, machines
}

// expectWrites writes to every register through each node at once, and waits as long as it takes.
func (h *history) expectWrites(nodes ...*testbed.Node) {
	h.t.Helper()
	var calls sync.WaitGroup
	for _, n := range nodes {
		for _, register := range registers {
			calls.Go(func() {
				if reply, ok := h.record(testbed.Visitor, n, register, "write"); !ok {
					h.t.Errorf("%s through %s: %v", register, n.Name, reply)
				}
			})
		}
	}
	calls.Wait()
}

func sortedPIDs(c *testbed.Cluster) string {
	return fmt.Sprint(slices.Sorted(slices.Values(hostPIDs(c, nil))))
}

func TestStateOnARealNetwork(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	// Each node keeps what enters it, so that every group has a member on all three.
	network, c, machines := threeMachines(t, "local", "local", "local")
	h := newHistory(t, c)
	// An object lives where it is first called, so that each node has some.
	for i, register := range registers {
		eventually(t, register+" is written", func() bool { return h.call(c.Nodes[i%3], register, "write") })
	}
	h.expectWrites(c.Nodes...)
	step := func(name string, run func()) {
		t.Logf("%.0f s: %s", time.Since(h.began).Seconds(), name)
		run()
		if t.Failed() {
			t.FailNow()
		}
	}
	setStores := func(trouble testbed.Trouble) {
		for _, m := range machines {
			m.Store.Set(trouble)
		}
	}

	step("nothing of an object crosses the bridge in clear", func() {
		c.Deploy("diary", `import { DurableObject } from "cloudflare:workers";
			export class Diary extends DurableObject {
				keep(text) { this.ctx.storage.kv.put("text", text ?? this.ctx.storage.kv.get("text")); return this.ctx.storage.kv.get("text") }
			}
			export default { fetch: async (request, env) => new Response(await env.DIARY.getByName("one").keep(request.headers.get("Text"))) }`,
			"migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Diary"}},
			"bindings", bindings(object{"type": "durable_object_namespace", "name": "DIARY", "class_name": "Diary"}))
		capture := network.Capture()
		secret := rand.Text()
		for _, m := range machines {
			visitor := &http.Client{Transport: &http.Transport{TLSClientConfig: m.Trust("diary.localhost")}}
			req := m.Request(http.MethodGet, "diary", nil, "Text", secret)
			req.URL.Scheme = "https"
			req.URL.Host = m.TLSListen
			equal(t, "the object's answer", testbed.Send(visitor, req).Body, secret)
		}
		// This visitor does not use TLS, which shows that the capture would find the text, and has caught up.
		control := rand.Text()
		machines[2].Expect("diary", control, "Text", control)
		eventually(t, "the capture has the text that was sent in clear", func() bool { return capture.Count([]byte(control)) > 0 })
		between := slices.Concat(net.ParseIP(machines[2].Address).To4(), net.ParseIP(machines[0].Address).To4())
		equal(t, "the capture has frames between nodes", capture.Count(between) > 0, true)
		equal(t, "frames with the text", capture.Count([]byte(secret)), 0)
	})

	step("lost replies and throttling fail no first call", func() {
		deployCounters(c, "counters", true)
		c.Nodes[0].Expect("counters/first/add/1", "1")
		for _, trouble := range []testbed.Trouble{testbed.LoseReplies, testbed.Throttle} {
			setStores(trouble)
			var calls sync.WaitGroup
			for i := range 20 {
				calls.Go(func() {
					if reply := c.Nodes[0].Get(fmt.Sprint("counters/o", trouble, "-", i, "/add/1")); reply.Body != "1" {
						t.Errorf("under the trouble %d: %v", trouble, reply)
					}
				})
			}
			calls.Wait()
		}
		setStores(testbed.NoTrouble)
	})

	step("a stall of the store fails no call and restarts no instance", func() {
		before := sortedPIDs(c)
		setStores(testbed.Stall)
		var calls sync.WaitGroup
		for range 6 {
			calls.Go(func() { h.expectWrites(c.Nodes...) })
			time.Sleep(time.Second)
		}
		setStores(testbed.NoTrouble)
		calls.Wait()
		equal(t, "the instances", sortedPIDs(c), before)
	})

	step("a node that is cut off gives no stale read, whatever its clock says", func() {
		lost := machines[0]
		lost.SkewClock(-25)
		said, err := http.ParseTime(lost.Get("no-such-worker").Header.Get("Date"))
		must(t, err)
		equal(t, "its clock is behind", time.Since(said) > 20*time.Second, true)
		h.recover()
		lost.Store.Set(testbed.Stall)
		lost.DropFrom(machines[1:]...)
		// Visitors still reach it, and its instances still have objects in memory.
		reading := startTraffic(t, len(registers), func(turn int) testbed.Reply {
			h.call(lost.Node, registers[turn%len(registers)], "read")
			time.Sleep(20 * time.Millisecond)
			return testbed.Reply{}
		})
		for range 2 {
			for _, register := range registers {
				eventually(t, register+" is taken over", func() bool { return h.call(machines[1].Node, register, "write") })
			}
		}
		eventually(t, "a route that touches no object answers there", func() bool { return lost.Get("registers/plain").Body == "plain" })
		reading.stop()
		equal(t, "a read there is answered", h.call(lost.Node, "a", "read"), false)
		lost.Store.Set(testbed.NoTrouble)
		lost.Mend()
		h.recover()
	})

	step("calls wait for the objects of a node that has died silently", func() {
		for _, register := range []string{"e", "f"} {
			if reply, ok := h.record(testbed.Visitor, machines[2].Node, register, "read"); !ok {
				t.Fatalf("%s: %v", register, reply)
			}
		}
		machines[2].DieSilently()
		// Calls that are sent before its heartbeats are missed may have run, and so fail.
		time.Sleep(2 * time.Second)
		for _, register := range []string{"e", "f"} {
			if reply, ok := h.record(testbed.Visitor, machines[0].Node, register, "read"); !ok {
				t.Errorf("%s: %v", register, reply)
			}
		}
		h.expectWrites(c.Nodes[:2]...)
	})
	h.expectWhole()
}

func TestAStatefulWorkerLeavesANodeThatIsCutOffFromTheStore(t *testing.T) {
	t.Parallel()
	s3 := testbed.StartS3(t)
	c := testbed.NewCluster(t).On(s3)
	wires := map[*testbed.Node]*testbed.Wire{}
	for range 2 {
		n := c.Add()
		wires[n] = n.Through(s3)
		n.Start()
	}
	deployCounters(c, "counters", true)
	home := c.Named(c.Nodes[0].Expect("counters/a/add/1", "1").ServedBy())
	wires[home].Cut(true)
	eventually(t, "the home gives up", func() bool { return strings.Contains(home.Output(), "cannot renew this node's lease") })
	for _, n := range c.Nodes {
		eventually(t, "the object answers through "+n.Name, func() bool { return n.Get("counters/a/add/0").Body == "1" })
	}
	wires[home].Cut(false)
	eventually(t, "the Worker is back at its home", func() bool {
		reply := home.Get("counters/a/add/0")
		return reply.Body == "1" && reply.ServedBy() == home.Name
	})
}

// Without the sandbox, as on macOS, instances share the machine's loopback.
func TestMembersReachEachOtherWithAndWithoutTheSandbox(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--policy", "local").Grow(2, "--sandbox", "off").Grow(1, "--sandbox", "required")
	deployCounters(c, "counters", true)
	for first := range c.Nodes {
		for calls := range c.Nodes {
			c.Nodes[(first+calls)%3].Expect(fmt.Sprint("counters/o", first, "/add/1"), fmt.Sprint(calls+1))
		}
	}
}
