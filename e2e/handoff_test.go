package e2e

import (
	"fmt"
	"sync"
	"syscall"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func deployAndWarm(c *testbed.Cluster, workers int) {
	for i := range workers {
		c.Deploy(fmt.Sprint("w", i), says("hi"))
		c.Live().Expect(fmt.Sprint("w", i), "hi")
	}
}

// balancer is a load balancer that goes by /healthz.
type balancer struct {
	mu    sync.RWMutex
	nodes []*testbed.Node
}

func (b *balancer) use(nodes []*testbed.Node) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.nodes = nodes
}

func (b *balancer) pick(turn int) *testbed.Node {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.nodes[turn%len(b.nodes)]
}

func TestARollingRestartFailsNoRequestAndStartsNoneCold(t *testing.T) {
	const workers = 11
	c := testbed.NewCluster(t).Grow(3)
	deployAndWarm(c, workers)
	var cold sync.Map
	front := &balancer{nodes: c.Nodes}
	load := startTraffic(t, 6, func(turn int) testbed.Reply {
		reply := post(front.pick(turn), fmt.Sprint("w", turn%workers))
		if reply.Warmth() == "cold" {
			cold.Store(fmt.Sprint("w", turn%workers, " on ", reply.ServedBy()), true)
		}
		return reply
	})
	for _, n := range c.Nodes {
		load.flow(t, 200)
		n.Signal(syscall.SIGTERM)
		eventually(t, "/healthz turns", func() bool { return !n.Healthy() })
		front.use(c.Others(n))
		equal(t, "exit code", n.Wait(), 0)
		n.Start()
		front.use(c.Nodes)
	}
	load.expectNoFailure(t)
	for which := range cold.Range {
		t.Errorf("%s started cold", which)
	}
}

func TestWorkersAreWarmWhereTrafficMoves(t *testing.T) {
	const workers = 12
	c := testbed.NewCluster(t).Grow(1)
	deployAndWarm(c, workers)
	servedWarmBy := func(name string) (count int) {
		t.Helper()
		for i := range workers {
			reply := c.Nodes[0].Get(fmt.Sprint("w", i))
			if reply.Status != 200 || reply.Header.Get("Hearth-Start-Wait") != "" {
				t.Fatalf("w%d was %s: %v", i, reply.Warmth(), reply)
			}
			if reply.ServedBy() == name {
				count++
			}
		}
		return count
	}
	c.Grow(1, "--weight", "1000000")
	equal(t, "after a join", servedWarmBy("n2"), workers)
	c.Grow(1, "--weight", "0")
	cli := testbed.CLI(t, c.Nodes[0].API)
	cli.Run("node", "weight", "n3", "1000000")
	cli.Run("node", "weight", "n2", "0")
	eventually(t, "n1 knows the weights", func() bool { return servedWarmBy("n3") == workers })
	c.Deploy("w0", says("new"))
	equal(t, "after a deploy", c.Nodes[0].Expect("w0", "new").Warmth(), "prewarmed")
	contains(t, cli.Fail("node", "weight", "n9", "1"), "hearth node list")
}
