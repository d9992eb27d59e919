package e2e

import (
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestLimitsEndOnlyTheWorkerThatBreaksThem(t *testing.T) {
	c := testbed.NewCluster(t, "--request-cpu", "2s").Grow(1, "--weight", "0").Grow(1)
	c.Deploy("bystander", probe)
	instance := c.Nodes[0].Get("bystander/instance").Body
	load := startTraffic(t, 2, func(turn int) testbed.Reply { return post(c.Nodes[turn%2], "bystander") })
	cases := map[string]string{"loop": "CPU", "yielding-loop": "CPU", "hog": "memory", "heap": "memory"}
	for name := range cases {
		if name == "loop" {
			c.Deploy(name, probe)
		} else {
			c.Deploy(name, probe, "limits", map[string]int{"cpu_ms": map[bool]int{true: 300, false: 60_000}[name == "yielding-loop"]})
		}
	}
	t.Run("together", func(t *testing.T) {
		for name, resource := range cases {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				contains(t, c.Nodes[0].Get(name+"/"+name), "503", "error code: 1102", resource)
				c.Nodes[1].Expect(name, "ok")
			})
		}
	})
	load.expectNoFailure(t)
	equal(t, "instances that were ended", c.Sum("crashes_total."), 4)
	eventually(t, "the bystander's first instance answers", func() bool { return c.Nodes[0].Get("bystander/instance").Body == instance })
}

func TestCPUIsLimitedForEachRequestNotForAll(t *testing.T) {
	c := testbed.NewCluster(t, "--cores", "1").Grow(1)
	n := c.Nodes[0]
	c.Deploy("probe", probe, "limits", map[string]int{"cpu_ms": 100})
	socket := openSocket(t, n, "probe", "/socket")
	load := startTraffic(t, 16, func(int) testbed.Reply { return post(n, "probe/burn?rounds=4") })
	load.flow(t, 300)
	load.expectNoFailure(t)
	_, err := exchange(socket, "still here")
	must(t, err)
	contains(t, n.Get("probe/loop"), "error code: 1102")
}

func TestAWorkerThatKeepsCrashingBacksOff(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.Deploy("probe", probe, "limits", map[string]int{"cpu_ms": 10})
	var reply testbed.Reply
	eventually(t, "it backs off", func() bool {
		reply = n.Get("probe/loop")
		return !strings.Contains(reply.Body, "1102")
	})
	contains(t, reply, "503", "keeps crashing")
	equal(t, "Retry-After is set", reply.Header.Get("Retry-After") != "", true)
	eventually(t, "it gets another chance", func() bool { return n.Get("probe").Body == "ok" })
	contains(t, n.Get("probe/loop"), "1102")
	c.Deploy("probe", says("fixed"))
	n.Expect("probe", "fixed")
}
