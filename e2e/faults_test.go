package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var (
	faultCount = flag.Int("faults", 7, "how many faults TestFaults makes; the first seven are one of each kind")
	faultSeed  = flag.Uint64("seed", 1, "the seed of TestFaults")
)

// pastLease is longer than workerd's lease of 20 s.
const pastLease = 22 * time.Second

// statefulPIDs returns the processes that may have registers, on one node or with nil on all.
func statefulPIDs(c *testbed.Cluster, on *testbed.Node) (pids []int) {
	for _, worker := range []string{"registers", "storage"} {
		all := c.PIDs(worker)
		for _, n := range c.Nodes {
			if on == nil || on == n {
				pids = append(pids, all[n.Name]...)
			}
		}
	}
	return pids
}

func TestFaults(t *testing.T) {
	t.Parallel()
	s3 := testbed.StartS3(t)
	// The third node keeps what enters it, so that a group has instances on several.
	c := testbed.NewCluster(t, "--drain-delay", "0s").On(s3)
	wires := map[*testbed.Node]*testbed.Wire{}
	for _, policy := range []string{"adaptive", "adaptive", "local"} {
		n := c.Add("--policy", policy)
		wires[n] = n.Through(s3)
		n.Start()
	}
	h := newHistory(t, c)
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	cut := func(n *testbed.Node, lasting time.Duration) {
		for other, wire := range wires {
			wire.Cut(n == nil || n == other)
		}
		time.Sleep(lasting)
		for _, wire := range wires {
			wire.Cut(false)
		}
	}
	faults := []struct {
		name   string
		weight int
		make   func(*testbed.Node)
	}{
		{"an instance is killed", 44, func(*testbed.Node) {
			pids := statefulPIDs(c, nil)
			_ = syscall.Kill(pids[random.IntN(len(pids))], syscall.SIGKILL)
		}},
		{"a deploy", 28, func(*testbed.Node) { must(t, deployRegisters(c)) }},
		{"the store is cut off for a moment", 12, func(n *testbed.Node) {
			cut([]*testbed.Node{n, nil}[random.IntN(2)], time.Duration(random.IntN(2000))*time.Millisecond)
		}},
		{"a node restarts", 5, func(n *testbed.Node) {
			n.Stop()
			n.Start()
		}},
		{"a node is killed", 5, func(n *testbed.Node) {
			n.Kill()
			n.Start()
		}},
		{"a node is paused past its lease", 4, func(n *testbed.Node) {
			// Half of the time its instances run on, with no way to the store.
			pids := []int{n.Cmd.Process.Pid}
			if random.IntN(2) == 0 {
				pids = append(pids, statefulPIDs(c, n)...)
			}
			for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
				for _, pid := range pids {
					_ = syscall.Kill(pid, signal)
				}
				if signal == syscall.SIGSTOP {
					time.Sleep(pastLease)
				}
			}
		}},
		{"the store is cut off past the lease", 2, func(n *testbed.Node) { cut([]*testbed.Node{n, nil}[random.IntN(2)], pastLease) }},
	}

	var stopped atomic.Bool
	var clients sync.WaitGroup
	stop := func() {
		stopped.Store(true)
		clients.Wait()
	}
	defer stop()
	for client := range 8 {
		clients.Go(func() {
			for own := rand.New(rand.NewPCG(*faultSeed, uint64(client+1))); !stopped.Load(); time.Sleep(time.Duration(own.IntN(150)) * time.Millisecond) {
				h.call(c.Nodes[own.IntN(3)], registers[own.IntN(len(registers))], []string{"read", "write"}[own.IntN(2)])
			}
		})
	}
	made := map[string]int{}
	for i := range *faultCount {
		h.recover()
		kind := i
		if i >= len(faults) {
			draw := random.IntN(100)
			for kind = 0; draw >= faults[kind].weight; kind++ {
				draw -= faults[kind].weight
			}
		}
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		// A node with no stateful instance would make a fault that tests nothing.
		n := c.Nodes[random.IntN(3)]
		for len(statefulPIDs(c, n)) == 0 {
			n = c.Nodes[random.IntN(3)]
		}
		t.Logf("%.0f s: fault %d, %s (%s)", time.Since(h.began).Seconds(), i+1, faults[kind].name, n.Name)
		faults[kind].make(n)
		made[faults[kind].name]++
	}
	h.recover()
	stop()
	t.Logf("seed %d: %v", *faultSeed, made)
	h.expectWhole()
}

func TestAFullDiskIsAnErrorAndPasses(t *testing.T) {
	t.Parallel()
	for _, full := range []string{"store", "data"} {
		t.Run(full, func(t *testing.T) {
			c := testbed.NewCluster(t)
			n := c.Add()
			disk := map[string]string{"store": c.Store, "data": n.Data + "/run"}[full]
			// The node gets a small disk, in a mount namespace of its own. Its folder "run" holds the objects' local copies.
			n.Wrap = []string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mkdir -p "$0" && mount -t tmpfs -o size=24m disk "$0" && exec "$@"`, disk}
			n.Start()
			h := newHistory(t, c)
			h.recover()
			filler := fmt.Sprint("/proc/", n.Cmd.Process.Pid, "/root", disk, "/.filler")
			contains(t, os.WriteFile(filler, make([]byte, 25<<20), 0o600), "no space left")
			for _, register := range []string{"a", "D1"} {
				eventually(t, "a write to "+register+" fails", func() bool { return !h.call(n, register, "write") })
			}
			if full == "store" {
				contains(t, deployRegisters(c), "no space left")
				equal(t, "a new namespace", n.API.Call(t.Context(), http.MethodPost, "/accounts/{account}/storage/kv/namespaces", object{"title": "kv"}, nil) != nil, true)
				equal(t, "the log names the cause", strings.Contains(n.Output(), "no space left"), true)
			}
			must(t, os.Remove(filler))
			h.recover()
			// What was acknowledged must be in the store, not only in a process.
			for _, pid := range statefulPIDs(c, nil) {
				must(t, syscall.Kill(pid, syscall.SIGKILL))
			}
			h.expectWhole()
		})
	}
}

func TestCallsWaitForADeadNodesObjects(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--policy", "local").Grow(3)
	h := newHistory(t, c)
	dead := c.Nodes[0]
	for _, n := range c.Nodes[:2] {
		for _, register := range registers {
			equal(t, register+" is written", h.call(n, register, "write"), true)
		}
	}
	dead.Kill()
	time.Sleep(time.Second)
	// The second node has called these objects before, and the third has no instance yet.
	var calls sync.WaitGroup
	for _, n := range c.Others(dead) {
		for _, register := range slices.Repeat(registers, 2) {
			calls.Go(func() {
				if reply, ok := h.record(testbed.Visitor, n, register, "write"); !ok {
					t.Errorf("%s through %s: %v", register, n.Name, reply)
				}
			})
		}
	}
	calls.Wait()
	h.expectWhole()
}
