//go:build long

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestARollingUpgradeFromTheFirstRelease(t *testing.T) {
	released := testbed.BuildCommit(t, "7820415")
	c := testbed.NewCluster(t).On(testbed.StartS3(t))
	// The third node keeps what enters it, so that a group has members of both releases.
	for _, policy := range []string{"adaptive", "adaptive", "local"} {
		n := c.Add("--policy", policy)
		n.Program = released
		n.Start()
	}
	h := newHistory(t, c)
	c.Deploy("plain", says("plain"))
	h.recover()

	// As a load balancer would, visitors pick a node that says that it is healthy.
	healthy := func() *testbed.Node {
		for {
			if n := c.Nodes[rand.IntN(3)]; n.Healthy() {
				return n
			}
		}
	}
	stateless := startTraffic(t, 4, func(int) testbed.Reply { return post(healthy(), "plain") })
	stateful := startTraffic(t, 6, func(turn int) testbed.Reply {
		reply, _ := h.record(testbed.Visitor, healthy(), registers[rand.IntN(len(registers))], []string{"read", "write"}[turn%2])
		time.Sleep(20 * time.Millisecond)
		return reply
	})
	for i, n := range []*testbed.Node{c.Nodes[2], c.Nodes[0], c.Nodes[1]} {
		stateful.flow(t, 100)
		for _, other := range c.Nodes {
			equal(t, "the store is upgraded early", strings.Contains(other.Output(), "new format"), false)
		}
		// Each release must read what the other deploys.
		must(t, c.Nodes[2].API.Deploy(t.Context(), fmt.Sprint("by-third", i), testbed.Metadata(), testbed.Module(says("one"))))
		must(t, n.API.Deploy(t.Context(), fmt.Sprint("by-old", i), testbed.Metadata(), testbed.Module(says("two"))))
		n.Expect(fmt.Sprint("by-third", i), "one")
		c.Nodes[2].Expect(fmt.Sprint("by-old", i), "two")
		n.Stop()
		n.Program = ""
		n.Start()
	}
	eventually(t, "every member has a network of its own", func() bool {
		for _, pid := range statefulPIDs(c, nil) {
			if !testbed.HasOwnNamespace(pid, "net") {
				return false
			}
		}
		return true
	})
	stateful.flow(t, 300)
	stateless.expectNoFailure(t)
	stateful.stop()
	t.Logf("%d of %d calls to objects failed: %q", len(stateful.failures), stateful.sent.Load(), stateful.failures)
	h.recover()
	h.expectWhole()

	late := c.Add()
	late.Program = released
	late.Launch()
	equal(t, "the exit code of a node of the first release", late.Wait(), 1)
	contains(t, late.Output(), "has format 2", "Upgrade this node")
	equal(t, "the cluster goes on", c.Nodes[0].Get("plain").Status, http.StatusOK)
}
