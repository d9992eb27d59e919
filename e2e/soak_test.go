package e2e

import (
	"flag"
	"fmt"
	"maps"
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

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var soakFaults = flag.Int("soak-faults", pick(5, 90), "how many faults TestSoak makes")

const (
	soakWorkers = 40
	// noticeDeath is how long a busy node may take to find that a killed one's connections have closed.
	noticeDeath = 250 * time.Millisecond
)

// visit is one request of the soak. It may have run in any of the Workers.
type visit struct {
	needsNoStore bool
	entry        *testbed.Node
	workers      []string
	began, end   time.Time
	problem      string
}

// killing is a kill -9 of a node, or of an instance of a Worker.
type killing struct {
	// ofStore is set if it was the store that was taken away.
	ofStore    bool
	node       *testbed.Node
	workers    []string
	began, end time.Time
}

// explains reports whether the request may have been in flight on what was killed.
func (k killing) explains(v visit) bool {
	if k.ofStore && v.needsNoStore {
		return false
	}
	// A Worker that the node had only begun to start is not among its Workers.
	wasThere := v.entry == k.node || k.node != nil && strings.Contains(v.problem, fault.Lost.Message)
	return v.began.Before(k.end) && v.end.After(k.began) &&
		(wasThere || slices.ContainsFunc(v.workers, func(worker string) bool { return slices.Contains(k.workers, worker) }))
}

type soak struct {
	*history
	// out is the node that a load balancer would have taken out.
	out atomic.Pointer[testbed.Node]

	// filmSum is that of the object that is downloaded. querying is set during an endless query.
	filmSum  []byte
	querying atomic.Bool

	visits   atomic.Int64
	failedMu sync.Mutex
	failed   []visit
	killings []killing
}

func (s *soak) visit(random *rand.Rand) {
	v := visit{began: time.Now()}
	for v.entry == nil || v.entry == s.out.Load() {
		v.entry = s.c.Nodes[random.IntN(3)]
	}
	expect := func(reply testbed.Reply, part string) {
		if reply.Status != http.StatusOK || reply.Err != nil || !strings.Contains(reply.Body, part) {
			v.problem = reply.String()
		}
	}
	// Low numbers are the more popular.
	worker := fmt.Sprint("w", random.IntN(1+random.IntN(soakWorkers)))
	if random.IntN(10) == 0 {
		s.visitLoads(&v, random, expect)
		s.count(v)
		return
	}
	switch random.IntN(8) {
	case 0, 1:
		v.workers = []string{worker}
		expect(post(v.entry, worker), worker)
	case 2:
		v.workers = []string{"front", "w0"}
		expect(v.entry.Get("front"), "w0")
	case 3:
		v.workers = []string{"the cache"}
		expect(v.entry.Get(fmt.Sprint("site.test/", random.IntN(3000), "?Size=20000")), "0123456789")
	case 4:
		v.workers = []string{"shop"}
		expect(v.entry.Get("shop/sale"), "<title>")
	default:
		register := registers[random.IntN(len(registers))]
		v.workers = []string{"registers", testbed.Storage}
		if reply, ok := s.record(testbed.Visitor, v.entry, register, []string{"read", "write"}[random.IntN(2)]); !ok {
			v.problem = register + ": " + reply.String()
		}
	}
	s.count(v)
}

// visitLoads is a visit that could hurt others, or that such a one could hurt.
func (s *soak) visitLoads(v *visit, random *rand.Rand, expect func(testbed.Reply, string)) {
	expectFailure := func(reply testbed.Reply, part string) {
		if !strings.Contains(reply.Body, part) {
			v.problem = reply.String()
		}
	}
	v.workers = []string{"stores", testbed.Storage}
	switch draw := random.IntN(100); {
	case draw == 0:
		// A second would wait for the first, and be killed with it.
		if s.querying.CompareAndSwap(false, true) {
			defer s.querying.Store(false)
			// If its database is being handed over, the hand-over's limit ends it instead.
			if reply := v.entry.Get(testbed.EndlessQuery); !strings.Contains(reply.Body, fault.Lost.Message) {
				expectFailure(reply, "exceeded its CPU time limit")
			}
		}
	case draw < 3:
		v.workers = []string{"greedy"}
		expectFailure(v.entry.Get("greedy/loop"), "1102")
	case draw < 30:
		v.workers = []string{"greedy"}
		expect(v.entry.Get("greedy/hello"), "hello")
	case draw < 45:
		if err := v.entry.DownloadSlowly("stores/download?key=film", s.filmSum, 1, time.Second); err != nil {
			v.problem = err.Error()
		}
	default:
		v.needsNoStore = true
		expect(v.entry.Get("stores/get?key=k"), "v")
	}
}

func (s *soak) count(v visit) {
	s.visits.Add(1)
	if v.problem != "" {
		v.end = time.Now()
		s.failedMu.Lock()
		defer s.failedMu.Unlock()
		s.failed = append(s.failed, v)
	}
}

func (s *soak) killInstance(worker string, random *rand.Rand) {
	var pids []int
	eventually(s.t, worker+" has an instance", func() bool {
		for _, onNodes := range []map[string][]int{s.c.PIDs(worker), s.c.HostPIDs(worker)} {
			pids = append(pids, slices.Concat(slices.Collect(maps.Values(onNodes))...)...)
		}
		return len(pids) > 0
	})
	pid := pids[random.IntN(len(pids))]
	began := time.Now()
	_ = syscall.Kill(pid, syscall.SIGKILL)
	eventually(s.t, "it has ended", func() bool { return !running(pid) })
	s.killings = append(s.killings, killing{workers: []string{worker}, began: began, end: time.Now()})
}

func (s *soak) killNode(n *testbed.Node) {
	k := killing{node: n, workers: []string{"the cache"}}
	for _, described := range s.c.Describe() {
		for _, resident := range described.Workers {
			if described.Name == n.Name {
				k.workers = append(k.workers, testbed.NameOf(resident.Worker))
			}
		}
	}
	k.began = time.Now()
	s.out.Store(n)
	killAlone(s.t, n)
	k.end = time.Now().Add(noticeDeath)
	s.killings = append(s.killings, k)
	n.Start()
	s.out.Store(nil)
}

// gauges are the memory in MB, the descriptors and the processes of a node, and its instances' memory.
func gauges(n *testbed.Node) [4]int {
	pid := n.Cmd.Process.Pid
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	children := testbed.Children(pid)
	memory := int64(0)
	for _, child := range children {
		memory += testbed.PrivateMemory(child)
	}
	return [4]int{int(testbed.PrivateMemory(pid) / 1e6), len(descriptors), len(children), int(memory / 1e6)}
}

// expectLevel compares the medians of the run's fifths, leaving out the first as warming up.
func expectLevel(t *testing.T, samples [][4]int) {
	for i, name := range []string{"the node's memory, MB", "its descriptors", "its processes", "their memory, MB"} {
		var medians []int
		for fifth := range slices.Chunk(samples[len(samples)%5:], len(samples)/5) {
			slices.SortFunc(fifth, func(a, b [4]int) int { return a[i] - b[i] })
			medians = append(medians, fifth[len(fifth)/2][i])
		}
		t.Logf("%s: %v", name, medians)
		if long && medians[4] > medians[1]*5/4 {
			t.Errorf("%s grew by over a quarter", name)
		}
	}
}

// cutStore takes the store from every node, for longer than they keep their leases.
func (s *soak) cutStore(far *testbed.FarS3) {
	for _, n := range s.c.Nodes {
		n.Expect("stores/get?key=k", `"v"`)
	}
	k := killing{workers: []string{"registers", testbed.Storage}, ofStore: true, began: time.Now()}
	far.Set(testbed.Down)
	time.Sleep(12 * time.Second)
	far.Set(testbed.NoTrouble)
	s.recover()
	k.end = time.Now()
	s.killings = append(s.killings, k)
}

// TestSoak ends the first node only with its last fault, so that what it leaks adds up.
// It runs alone, since a hand-over has limits in seconds, which a starved machine passes.
func TestSoak(t *testing.T) {
	c := testbed.NewCluster(t, "--memory", "400MiB", "--cache-size", "8MiB", "--drain-delay", "1s",
		"--query-cpu", "1s", "--allow-outbound", "127.0.0.0/8")
	var far *testbed.FarS3
	if long {
		far = c.OnFarS3()
	}
	s := &soak{history: newHistory(t, c.Grow(3))}
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	deploy := func(i int) {
		c.Deploy(fmt.Sprint("w", i), fmt.Sprintf("const held = new Uint8Array(%d).fill(1);\n", random.IntN(30<<20))+says(fmt.Sprint("w", i)))
	}
	for i := range soakWorkers {
		deploy(i)
	}
	c.Deploy("front", `export default { fetch: (_, env) => env.BACK.fetch("http://back/") }`, "bindings", bindings(serviceBinding("BACK", "w0")))
	c.Deploy("shop", shopWorker)
	addZone(t, c, "site.test", apitypes.ZoneSettings{Origin: startSite(t).URL, Cache: "all"})
	cli := testbed.CLI(t, c.Nodes[0].API)
	cli.Run("zone", "add", "localhost")
	cli.Run("room", "create", "sale", "shop.localhost/sale", "--total-active-users", "200", "--session-duration", "1")
	c.Deploy("greedy", testbed.LoadWorker, "limits", object{"cpu_ms": 50})
	c.Nodes[0].Expect("greedy/hello", `"hello"`)
	c.DeployStores()
	s.filmSum = c.Nodes[0].Upload("film", 1e6)
	c.Nodes[0].Expect("stores/put?key=k&value=v", "null")
	c.DeployClocks(true)
	herdSize := pick(20, 4000)
	herd := c.Nodes[0].ArmHerd("", herdSize, pick(15*time.Second, 3*time.Minute))
	s.recover()

	var stopped atomic.Bool
	var visitors sync.WaitGroup
	stop := func() {
		stopped.Store(true)
		visitors.Wait()
	}
	defer stop()
	// Requests arrive at their own pace, so that those which wait hold up no others.
	visitors.Go(func() {
		for turn := uint64(1); !stopped.Load(); turn++ {
			visitors.Go(func() { s.visit(rand.New(rand.NewPCG(*faultSeed, turn))) })
			time.Sleep(pick[time.Duration](50, 20) * time.Millisecond)
		}
	})

	faults := []func(*testbed.Node){
		func(*testbed.Node) { s.killInstance("w0", random) },
		func(*testbed.Node) { s.killInstance([]string{"registers", testbed.Storage}[random.IntN(2)], random) },
		func(n *testbed.Node) {
			s.out.Store(n)
			n.Stop()
			n.Start()
			s.out.Store(nil)
		},
		func(*testbed.Node) {
			cli.Run("drain", "n1")
			cli.Run("drain", "--undo", "n1")
		},
		s.killNode,
	}
	if long {
		faults = append(faults, func(*testbed.Node) { s.cutStore(far) })
	}
	var samples [][4]int
	began := time.Now()
	every := pick[time.Duration](2, 20) * time.Second
	for i := range *soakFaults {
		time.Sleep(time.Until(began.Add(time.Duration(i)*every + every/2)))
		deploy(random.IntN(4))
		if i%3 == 0 {
			must(t, deployRegisters(c))
		}
		time.Sleep(time.Until(began.Add(time.Duration(i+1) * every)))
		samples = append(samples, gauges(c.Nodes[0]))
		faults[i%len(faults)](c.Nodes[1+random.IntN(2)])
	}
	s.killNode(c.Nodes[0])
	time.Sleep(every)
	stop()
	herd.Await(herdSize)

	others := slices.DeleteFunc(slices.Clone(s.failed), func(v visit) bool {
		return slices.ContainsFunc(s.killings, func(k killing) bool { return k.explains(v) })
	})
	t.Logf("%v, %d requests, %d kills: %d failed in flight on what was killed, and %d others",
		time.Since(began).Round(time.Second), s.visits.Load(), len(s.killings), len(s.failed)-len(others), len(others))
	for _, v := range others[:min(len(others), 30)] {
		t.Errorf("from %.3f s to %.3f s, %v through %s: %s", v.began.Sub(began).Seconds(), v.end.Sub(began).Seconds(), v.workers, v.entry.Name, v.problem)
	}
	for _, k := range s.killings {
		if slices.ContainsFunc(others, func(v visit) bool { return v.began.Sub(k.began).Abs() < every/2 }) {
			t.Logf("from %.3f s to %.3f s, a kill of %v", k.began.Sub(began).Seconds(), k.end.Sub(began).Seconds(), k.workers)
		}
	}
	s.expectWhole()
	expectLevel(t, samples)
	for _, n := range c.Nodes {
		killAlone(t, n)
	}
}
