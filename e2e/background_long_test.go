//go:build long

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// accepted counts the work of each kind that must happen.
func (l *ledger) accepted() (counts, repeats map[string]int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts = map[string]int{}
	repeats = map[string]int{}
	for _, p := range l.pieces {
		if p.isAccepted {
			counts[p.kind]++
			repeats[p.kind] += max(len(p.starts)-1, 0)
		}
	}
	return counts, repeats
}

// countUnhit counts the pieces that no fault met, so that a repeat of any would have been a complaint.
func (l *ledger) countUnhit() (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.pieces {
		if len(p.starts) > 0 && !p.wasHit(p.starts[0], time.Now(), l.faults) {
			count++
		}
	}
	return count
}

// describeLostInstances logs what the engine knows of each Workflow whose step never ended: whether it has failed, or still waits.
func (l *ledger) describeLostInstances(n *testbed.Node) {
	l.mu.Lock()
	var lost []string
	for id, p := range l.pieces {
		if p.kind == "step" && p.isAccepted && len(p.ends) == 0 {
			lost = append(lost, id)
		}
	}
	l.mu.Unlock()
	for _, id := range lost {
		var description json.RawMessage
		err := n.API.Call(l.t.Context(), http.MethodGet, "/accounts/{account}/workflows/flow/instances/"+id, nil, &description)
		l.t.Logf("%s: %s (%v)", id, description, err)
	}
}

func TestBackgroundWorkUnderFaults(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	network := testbed.NewNetwork(t)
	c := testbed.NewCluster(t, "--drain-delay", "0s", "--sandbox", "required", "--memory", "768MiB",
		"--allow-outbound", testbed.BridgeAddress+"/32")
	machines := []*testbed.Machine{network.Add(c), network.AddBehindNAT(c), network.Add(c, "--policy", "local")}
	for _, m := range machines {
		m.Start()
	}
	l := newLedger(t, testbed.BridgeAddress)
	l.deploy(c)
	consumeOnce(c, nil)
	const hogs, piecesPerFault = 24, 34
	for i := range hogs {
		c.Deploy(fmt.Sprint("hog", i), `let held; export default { async fetch() {
			held ??= new Uint8Array(90 << 20).fill(1);
			await scheduler.wait(3000);
			return new Response("" + held[7]);
		} }`)
	}
	const cron = "* * * * *"
	setCrons(t, c.Nodes[0].API, "work", cron)
	firstTick, _ := nextMinute(0)

	random := rand.New(rand.NewPCG(*faultSeed, 0))
	var evictions float64
	faults := append(faultsFor(c, machines, random, func() { l.redeploy(c) }),
		faultKind{"memory is short", 6, func(m *testbed.Machine) {
			// Together they want three times the node's memory, and are busy for long enough that work must wait for it.
			var hogging sync.WaitGroup
			for i := range hogs {
				hogging.Go(func() { m.Get(fmt.Sprint("hog", i)) })
			}
			hogging.Wait()
			evictions = max(evictions, c.Sum("evictions_total"))
		}},
		faultKind{"the account is over its quota", 4, func(m *testbed.Machine) {
			setStorageQuota(t, m.Node, 1)
			time.Sleep(3 * time.Second)
			setStorageQuota(t, m.Node, 0)
		}},
	)

	var stopped atomic.Bool
	var clients sync.WaitGroup
	stop := func() {
		stopped.Store(true)
		clients.Wait()
	}
	defer stop()
	for client, kind := range slices.Repeat([]string{"alarm", "message", "step"}, 2) {
		clients.Go(func() {
			own := rand.New(rand.NewPCG(*faultSeed, uint64(client+1)))
			for i := 0; !stopped.Load(); i++ {
				j := job{Kind: kind, ID: fmt.Sprint(kind, "-", client, "-", i), After: own.Int64N(2) * own.Int64N(3000), Lasting: own.Int64N(500)}
				l.tryToBegin(c.Nodes[own.IntN(3)], j)
				time.Sleep(time.Duration(own.IntN(300)) * time.Millisecond)
			}
		})
	}
	// works waits until a piece of each kind has been accepted and has ended, so that each fault meets a cluster that works.
	probes := 0
	works := func() bool {
		probes++
		var jobs []job
		for _, kind := range []string{"alarm", "message", "step"} {
			jobs = append(jobs, job{Kind: kind, ID: fmt.Sprint("probe-", kind, "-", probes)})
		}
		if l.tryToBegin(c.Nodes[probes%3], jobs...) != "" {
			return false
		}
		testbed.EventuallyWithin(t, 2*time.Minute, fmt.Sprint("probe ", probes, " has ended"), func() bool {
			return !slices.ContainsFunc(jobs, func(j job) bool { return len(l.piece(j.ID).ends) == 0 })
		})
		return true
	}
	eventually(t, "work is accepted", works)
	for i := range len(faults) + *faultCount {
		kind := chooseFault(faults, i, random)
		m := chooseMachine(c, machines, random)
		t.Logf("%s: fault %d, %s (%s)", clockTimes([]time.Time{time.Now()})[0], i+1, kind.name, m.Name)
		l.during(func() {
			kind.make(m)
			eventually(t, "work is accepted again", works)
		})
		// Work that begins and ends between two faults has no excuse for a repeat.
		time.Sleep(time.Duration(random.Int64N(int64(2 * (feltFor + recordedWithin)))))
		// On a busy machine the faults wait for the work, since 300 of them must come with 10,000 pieces of each kind.
		testbed.EventuallyWithin(t, 5*time.Minute, "there has been enough work", func() bool {
			counts, _ := l.accepted()
			return min(counts["alarm"], counts["message"], counts["step"]) >= (i+1)*piecesPerFault
		})
	}
	stop()
	for at := firstTick; at.Before(time.Now()); at = at.Add(time.Minute) {
		l.expectTick("work", cron, at)
	}
	l.expectWhole(2 * time.Minute)
	l.describeLostInstances(c.Live())
	counts, repeats := l.accepted()
	unhit := l.countUnhit()
	t.Logf("seed %d: accepted %v, of which repeated %v; %d met no fault", *faultSeed, counts, repeats, unhit)
	equal(t, "enough of the work had no excuse for a repeat", unhit >= (len(faults)+*faultCount)*piecesPerFault/10, true)
	equal(t, "memory was short", evictions > 0, true)
}

func TestTheLedgerCatchesABrokenScheduler(t *testing.T) {
	broken := testbed.BuildEdited(t, map[string][2]string{
		// No sleeping Worker is woken for its alarms, and each tick is run twice.
		"internal/state/alarms/alarms.go": {"s.config.Wake(ctx, ref, keepAwake)", "_ = ref"},
		"internal/cron/run.go":            {"ending, hasEnded := t.tryUntilEnded(tick)", "t.tryUntilEnded(tick)\nending, hasEnded := t.tryUntilEnded(tick)"},
	})
	c := testbed.NewCluster(t, "--sleep-after", "1s", "--allow-outbound", "127.0.0.1/32")
	n := c.Add()
	n.Program = broken
	n.Start()
	l := newLedger(t, "127.0.0.1")
	l.deploy(c)
	consumeOnce(c, nil)
	at, cron := nextMinute(30 * time.Second)
	l.deployTicker(n.API, "ticker", 0)
	setCrons(t, n.API, "ticker", cron)
	l.expectTick("ticker", cron, at)
	for _, kind := range []string{"alarm", "message", "step"} {
		l.begin(n, job{Kind: kind, ID: "late-" + kind, After: time.Until(at).Milliseconds()})
	}
	time.Sleep(time.Until(at))
	l.awaitEnds(15 * time.Second)
	contains(t, strings.Join(l.complaints(), "\n"),
		`"late-alarm" was lost`, `"late-message" was lost`, `"late-step" was lost`, fmt.Sprint(at.UnixMilli(), `" was repeated for no fault`))
}

func TestATickThatRunsForLongRunsOnce(t *testing.T) {
	withLedger(t, nil, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		t.Parallel()
		n := c.Grow(1).Nodes[0]
		l.deployTicker(n.API, "slow", 11*time.Minute)
		at, cron := nextMinute(2 * time.Second)
		setCrons(t, n.API, "slow", cron)
		l.expectTick("slow", cron, at)
		l.expectWhole(14 * time.Minute)
	})
}

func TestThousandsOfAccountsTick(t *testing.T) {
	c := testbed.NewCluster(t, "--memory", "2GiB", "--allow-outbound", "127.0.0.1/32").Grow(1)
	l := newLedger(t, "127.0.0.1")
	const accounts, period, cron = 2000, 5 * time.Minute, "*/5 * * * *"
	cli := testbed.CLI(t, c.Nodes[0].API)
	var making errgroup.Group
	making.SetLimit(4)
	for i := range accounts {
		making.Go(func() error {
			api := clientFrom(cli.Run("account", "create", fmt.Sprint("tenant", i)))
			l.deployTicker(api, fmt.Sprint("ticker", i), 0)
			setCrons(t, api, fmt.Sprint("ticker", i), cron)
			return nil
		})
	}
	must(t, making.Wait())
	first := time.Now().Add(period).Truncate(period)
	var worst time.Duration
	for at := first; at.Before(first.Add(3 * period)); at = at.Add(period) {
		var ids []string
		for i := range accounts {
			ids = append(ids, l.expectTick(fmt.Sprint("ticker", i), cron, at))
		}
		l.expectWhole(time.Until(at) + time.Minute)
		if t.Failed() {
			return
		}
		var late []time.Duration
		for _, id := range ids {
			late = append(late, l.piece(id).starts[0].Sub(at))
		}
		slices.Sort(late)
		t.Logf("late by: median %v, 99%% %v, most %v", late[accounts/2], late[accounts*99/100], late[accounts-1])
		worst = max(worst, late[accounts*99/100])
	}
	// The last period's repeats would come after its ends.
	time.Sleep(time.Minute)
	l.expectWhole(0)
	equal(t, "hosts of storage Workers", c.Hosts(testbed.Storage), 0)
	equal(t, "99% are within 30 s", worst <= 30*time.Second, true)
}

func TestFinishedWorkflowsHoldNothing(t *testing.T) {
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.1/32").Grow(1)
	n := c.Nodes[0]
	l := newLedger(t, "127.0.0.1")
	l.deploy(c)
	const total, atOnce = 50_000, 20
	for tenth := range 10 {
		began := time.Now()
		var memory, files int
		for i := 0; i < total/10; i += atOnce {
			var jobs []job
			for k := range atOnce {
				jobs = append(jobs, job{Kind: "step", ID: fmt.Sprint("flow-", tenth, "-", i+k)})
			}
			l.begin(n, jobs...)
			for _, j := range jobs {
				eventually(t, j.ID+" ends", func() bool { return len(l.piece(j.ID).ends) > 0 })
			}
			memory = max(memory, int(c.Sum("instance_memory_bytes"))/1e6)
			for _, pid := range c.HostPIDs("work")[n.Name] {
				open, _ := os.ReadDir(fmt.Sprint("/proc/", pid, "/fd"))
				files = max(files, len(open))
			}
		}
		t.Logf("tenth %d: %v, with at most %d MB and %d open files, in %v", tenth+1, time.Since(began).Round(time.Second), memory, files, c.HostPIDs("work"))
	}
	l.expectWhole(time.Minute)
	expectNoCrash(t, c)
}

func TestBackgroundWorkCarriesOverFromTheLastRelease(t *testing.T) {
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.1/32")
	n := c.Add()
	n.Program = testbed.BuildCommit(t, "4621c3d")
	n.Start()
	l := newLedger(t, "127.0.0.1")
	l.deploy(c)
	// These fill the engine's first shard, and go on into another.
	const large = 2200
	l.sendMany(n, "large", large, job{Kind: "message", Size: 127_000})
	inOwnAccount(t, n, "PATCH", "/queues/jobs", object{"settings": object{"delivery_paused": true}}, nil)
	consumeOnce(c, nil)
	const cron = "* * * * *"
	// With so little notice, the index of alarms may still show the tick after it has run.
	const notice = 4 * time.Second
	first, _ := nextMinute(notice)
	time.Sleep(time.Until(first.Add(-notice)))
	setCrons(t, n.API, "work", cron)
	for _, kind := range []string{"alarm", "step"} {
		l.begin(n, job{Kind: kind, ID: kind, After: time.Until(first.Add(70 * time.Second)).Milliseconds()})
	}
	// One tick runs before the upgrade, one falls due while no node runs, and one comes after.
	ran := l.expectTick("work", cron, first)
	testbed.EventuallyWithin(t, 2*time.Minute, "the first tick ends", func() bool { return len(l.piece(ran).ends) > 0 })
	time.Sleep(recordedWithin)
	n.Stop()
	l.expectTick("work", cron, first.Add(time.Minute))
	l.expectTick("work", cron, first.Add(2*time.Minute))
	time.Sleep(time.Until(first.Add(time.Minute + time.Second)))
	n.Program = ""
	n.Start()
	count, _ := backlogOf(t, n)
	equal(t, "the backlog", count, large)
	inOwnAccount(t, n, "PATCH", "/queues/jobs", object{"settings": object{"delivery_paused": false}}, nil)
	l.expectWhole(2 * time.Minute)
}
