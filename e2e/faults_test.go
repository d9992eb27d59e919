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
	faultCount = flag.Int("faults", 0, "how many faults TestFaults makes at random, after one of each kind")
	faultSeed  = flag.Uint64("seed", 1, "the seed of TestFaults")
)

const (
	// pastLease is long enough for a node's lease to be revoked, and its objects to run elsewhere.
	pastLease = 5 * time.Second
	// pastPatience is longer than a node tries to renew its lease, and than workerd's own lease lasts.
	pastPatience = 22 * time.Second
)

// hostPIDs returns the processes that may have registers or background work, on one node or with nil on all.
func hostPIDs(c *testbed.Cluster, on *testbed.Node) (pids []int) {
	for _, worker := range []string{"registers", testbed.Storage, "work", "storage"} {
		all := c.HostPIDs(worker)
		for _, n := range c.Nodes {
			if on == nil || on == n {
				pids = append(pids, all[n.Name]...)
			}
		}
	}
	return pids
}

type faultKind struct {
	name   string
	weight int
	make   func(*testbed.Machine)
}

// chooseFault returns one of each kind in turn, and after that one by their weights.
func chooseFault(faults []faultKind, turn int, random *rand.Rand) faultKind {
	if turn < len(faults) {
		return faults[turn]
	}
	total := 0
	for _, kind := range faults {
		total += kind.weight
	}
	i := 0
	for draw := random.IntN(total); draw >= faults[i].weight; i++ {
		draw -= faults[i].weight
	}
	return faults[i]
}

// chooseMachine returns one that has a host, as a fault in any other would test nothing.
func chooseMachine(c *testbed.Cluster, machines []*testbed.Machine, random *rand.Rand) *testbed.Machine {
	for {
		if m := machines[random.IntN(len(machines))]; len(hostPIDs(c, m.Node)) > 0 {
			return m
		}
	}
}

func faultsFor(c *testbed.Cluster, machines []*testbed.Machine, random *rand.Rand, deploy func()) []faultKind {
	upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
	others := func(m *testbed.Machine) []*testbed.Machine {
		return slices.DeleteFunc(slices.Clone(machines), func(other *testbed.Machine) bool { return other == m })
	}
	// atStore troubles one machine's way to the store, or as often everyone's.
	atStore := func(m *testbed.Machine, trouble testbed.Trouble, lasting time.Duration) {
		troubled := [][]*testbed.Machine{{m}, machines}[random.IntN(2)]
		for _, m := range troubled {
			m.Store.Set(trouble)
			defer m.Store.Set(testbed.NoTrouble)
		}
		time.Sleep(lasting)
	}
	pause := func(m *testbed.Machine, lasting time.Duration) {
		// Half of the time its instances run on, with no way out.
		defer m.Pause(random.IntN(2) == 0)()
		time.Sleep(lasting)
	}
	// One clock at a time stays wrong, through the faults that follow. workerd's handshake allows 30 s between two.
	mendClock := func() {}
	return []faultKind{
		{"a clock is set wrong", 7, func(m *testbed.Machine) {
			mendClock()
			mendClock = m.SkewClock([]int32{-25, 25, -3, 3}[random.IntN(4)])
		}},
		{"an instance is killed", 22, func(m *testbed.Machine) {
			if pids := hostPIDs(c, m.Node); len(pids) > 0 {
				_ = syscall.Kill(pids[random.IntN(len(pids))], syscall.SIGKILL)
			}
		}},
		{"a deploy", 12, func(*testbed.Machine) { deploy() }},
		{"a node restarts", 4, func(m *testbed.Machine) {
			m.Stop()
			m.Start()
		}},
		{"a node is killed", 5, func(m *testbed.Machine) {
			m.Kill()
			m.Start()
		}},
		{"a machine dies silently", 5, func(m *testbed.Machine) {
			m.DieSilently()
			time.Sleep(upTo(pastLease))
			m.Mend()
			m.Start()
		}},
		{"a node is paused", 6, func(m *testbed.Machine) { pause(m, time.Second+upTo(pastLease)) }},
		{"a node is paused for long", 1, func(m *testbed.Machine) { pause(m, pastPatience) }},
		{"packets are lost", 6, func(m *testbed.Machine) {
			m.Lose(5 + random.IntN(25))
			defer m.Mend()
			time.Sleep(time.Second + upTo(2*time.Second))
		}},
		{"a one-way partition", 6, func(m *testbed.Machine) {
			m.DropFrom(others(m)[random.IntN(2)])
			defer m.Mend()
			time.Sleep(time.Second + upTo(3*time.Second))
		}},
		{"only visitors reach a node", 6, func(m *testbed.Machine) {
			m.DropFrom(others(m)...)
			defer m.Mend()
			m.Store.Set(testbed.Stall)
			defer m.Store.Set(testbed.NoTrouble)
			time.Sleep(pastLease)
		}},
		{"the store is down for a moment", 5, func(m *testbed.Machine) { atStore(m, testbed.Down, upTo(3*time.Second)) }},
		{"the store is down for long", 1, func(m *testbed.Machine) { atStore(m, testbed.Down, pastPatience) }},
		{"the store stalls", 5, func(m *testbed.Machine) { atStore(m, testbed.Stall, upTo(6*time.Second)) }},
		{"the store throttles", 4, func(m *testbed.Machine) { atStore(m, testbed.Throttle, 2*time.Second) }},
		{"the store's replies are lost", 5, func(m *testbed.Machine) { atStore(m, testbed.LoseReplies, 2*time.Second) }},
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	if inOwnNetwork(t) {
		runFaults(t, testbed.NewNetwork(t), slices.Clone)
	}
}

func TestFaultsOnPostgres(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	network := testbed.NewNetwork(t).OnPostgres()
	runFaults(t, network, func(faults []faultKind) []faultKind {
		if *faultCount == 0 {
			// The other faults meet the same code as on S3.
			faults = slices.DeleteFunc(faults, func(f faultKind) bool { return !strings.Contains(f.name, "store") })
		}
		return append(faults,
			faultKind{"PostgreSQL restarts", 6, func(*testbed.Machine) {
				network.Postgres.Primary.Crash()
				network.Postgres.Primary.Start()
			}},
			faultKind{"PostgreSQL fails over", 6, func(*testbed.Machine) { network.Postgres.FailOver() }},
		)
	})
}

// runFaults checks the registers' history through the faults that choose makes of the usual ones.
func runFaults(t *testing.T, network *testbed.Network, choose func([]faultKind) []faultKind) {
	// The third node keeps what enters it, so that a group has instances on several.
	c, machines := threeMachinesOn(t, network, "adaptive", "adaptive", "local")
	h := newHistory(t, c)
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	faults := choose(faultsFor(c, machines, random, func() { must(t, deployRegisters(c)) }))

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
	for i := range len(faults) + *faultCount {
		h.recover()
		kind := chooseFault(faults, i, random)
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		n := chooseMachine(c, machines, random)
		t.Logf("%.0f s: fault %d, %s (%s)", time.Since(h.began).Seconds(), i+1, kind.name, n.Name)
		kind.make(n)
		made[kind.name]++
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
			for _, pid := range hostPIDs(c, nil) {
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
