//go:build long

package e2e

import (
	"math/rand/v2"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestAnUpgradeFromTheLastRelease(t *testing.T) {
	released := testbed.BuildCommit(t, "4621c3d")
	c := testbed.NewCluster(t, "--r2-host", "127.0.0.1").On(testbed.StartS3(t))
	for range 3 {
		n := c.Add()
		n.Program = released
		n.Start()
	}
	h := newHistory(t, c)
	c.Deploy("plain", says("plain"))
	create(c, "r2/buckets", object{"name": "bucket"})
	ci := clientFrom(testbed.CLI(t, c.Nodes[0].API).Using(released).Run("token", "create", "default", "ci"))
	h.recover()
	useObjects := func() {
		traffic := startTraffic(t, 6, func(turn int) testbed.Reply {
			reply, _ := h.record(testbed.Visitor, c.Nodes[turn%3], registers[rand.IntN(len(registers))], []string{"read", "write"}[turn%2])
			return reply
		})
		traffic.flow(t, 200)
		traffic.expectNoFailure(t)
	}
	useObjects()

	early := c.Nodes[2]
	early.Stop()
	early.Program = ""
	early.Launch()
	equal(t, "the exit code of a node that is upgraded alone", early.Wait(), 1)
	contains(t, early.Output(), "Stop all nodes")
	early.Program = released
	early.Start().Expect("plain", "plain")

	c.Nodes[0].Stop()
	c.Nodes[1].Stop()
	// A node that dies leaves its record, and its leases.
	c.Nodes[2].Kill()
	for _, n := range c.Nodes {
		n.Program = ""
		n.Start().Expect("plain", "plain")
	}
	h.recover()
	useObjects()
	h.expectWhole()
	_, err := testbed.S3Client(c.Nodes[0].Listen, testbed.AccessKey(t, ci)).ListBuckets(t.Context(), nil)
	must(t, err)

	late := c.Add()
	late.Program = released
	late.Launch()
	equal(t, "the exit code of a node of the last release", late.Wait(), 1)
	contains(t, late.Output(), "has format 3", "Upgrade this node")
	c.Nodes[0].Expect("plain", "plain")
}
