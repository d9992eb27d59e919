package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestRequestsShareOneStart(t *testing.T) {
	c := testbed.NewCluster(t, "--cores", "1").Grow(1)
	c.Deploy("probe", probe)
	var instances sync.Map
	var requests sync.WaitGroup
	for range 30 {
		requests.Go(func() { instances.Store(c.Nodes[0].Get("probe/instance").Body, true) })
	}
	requests.Wait()
	equal(t, "starts", c.Sum("starts_total."), 1)
	reply := c.Nodes[0].Get("probe/instance")
	for instance := range instances.Range {
		equal(t, "instance", instance.(string), reply.Body)
	}
	equal(t, "Hearth-Start", reply.Warmth(), "warm")
}

func TestEvictionSparesWorkInFlight(t *testing.T) {
	c := testbed.NewCluster(t, "--memory", "80MiB", "--policy", "local").Grow(1)
	n := c.Nodes[0]
	logged := []any{"observability", map[string]any{"enabled": true}}
	for _, name := range []string{"request", "socket", "later", "imported", "f0", "f1", "f2", "f3", "f4", "f5", "f6", "f7", "f8", "f9"} {
		c.Deploy(name, probe, logged...)
	}
	must(t, n.API.Deploy(t.Context(), "classic", testbed.Metadata(append(logged, "main_module", "", "body_part", "index.js")...), testbed.Module(
		`"use strict"; addEventListener("fetch", function (e) {
			e.waitUntil(scheduler.wait(3000).then(() => console.log("finished classic")));
			e.respondWith(new Response((function () { return this ? "sloppy" : "strict" })()));
		})`)))

	waiting := make(chan testbed.Reply)
	go func() { waiting <- post(n, "request/wait?for=go") }()
	eventually(t, "the request runs", func() bool { return c.Instances("request") == 1 })
	socket := openSocket(t, n, "socket", "/socket")
	n.Expect("later/later?ms=3000&id=later", "ok")
	n.Expect("imported/later?ms=3000&id=imported&imported", "ok")
	n.Expect("classic", "strict")

	turn := 0
	eventually(t, "all waitUntil work finishes", func() bool {
		turn++
		n.Expect(fmt.Sprint("f", turn%10), "ok")
		return turn > 20 && strings.Count(n.Output(), "finished ") == 3
	})
	if evictions := c.Sum("evictions_total"); evictions < 10 {
		t.Fatalf("only %v evictions", evictions)
	}
	n.Get("request/note?text=go")
	equal(t, "the long request", (<-waiting).Body, "ok")
	reply, err := exchange(socket, "still here")
	must(t, err)
	equal(t, "the WebSocket", reply, "still here")

	eventually(t, "instances whose work is done are evicted", func() bool {
		turn++
		n.Expect(fmt.Sprint("f", turn%10), "ok")
		return c.Instances("later")+c.Instances("imported")+c.Instances("classic")+c.Instances("request") == 0
	})
	eventually(t, "the budget holds", func() bool { return c.Sum("instance_memory_bytes") <= 80<<20 })
}

func TestStoppingWaitsForWaitUntil(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	c.Deploy("probe", probe, "observability", map[string]any{"enabled": true})
	c.Nodes[0].Expect("probe/later?ms=1000&id=late", "ok")
	c.Nodes[0].Stop()
	contains(t, c.Nodes[0].Output(), "finished late")
}
