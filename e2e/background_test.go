package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// withLedger runs a test on a directory, and under scripts/long also on the far S3. The cluster has no nodes yet.
func withLedger(t *testing.T, flags []string, test func(*testing.T, *testbed.Cluster, *ledger)) {
	t.Parallel()
	for _, store := range pick([]string{"directory"}, []string{"directory", "far S3"}) {
		t.Run(store, func(t *testing.T) {
			c := testbed.NewCluster(t, append(flags, "--allow-outbound", "127.0.0.1/32", "--drain-delay", "0s")...)
			if store != "directory" {
				c.OnFarS3()
			}
			test(t, c, newLedger(t, "127.0.0.1"))
		})
	}
}

func (l *ledger) awaitStart(ids ...string) {
	l.t.Helper()
	for _, id := range ids {
		eventually(l.t, id+" starts", func() bool { return len(l.piece(id).starts) > 0 })
	}
}

func TestWorkInFlightKeepsItsHostAwake(t *testing.T) {
	withLedger(t, pick([]string{"--sleep-after", "1s"}, nil), func(t *testing.T, c *testbed.Cluster, l *ledger) {
		t.Parallel()
		n := c.Grow(1).Nodes[0]
		l.deploy(c)
		// The long form outlasts the 140 s after which workerd ends an object that nothing calls.
		lasting := pick(8*time.Second, 150*time.Second)
		// Each round has a cluster's quiet to itself, so that no other keeps the host awake for it.
		for _, round := range [][]string{{"waitUntil"}, {"fetch", "socket", "webSocket", "reconnect", "upgrade"}, {"step"}} {
			for _, kind := range round {
				l.begin(n, job{Kind: kind, ID: kind, Lasting: lasting.Milliseconds()})
			}
			l.expectWhole(lasting + 10*time.Second)
		}
		testbed.EventuallyWithin(t, 3*time.Minute, "the host sleeps", func() bool { return c.Hosts("work") == 0 })
	})
}

func TestWorkThatIsCutRunsAgainSoonAndUsesNoRetry(t *testing.T) {
	withLedger(t, nil, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		n := c.Grow(1).Nodes[0]
		l.deploy(c)
		consumeOnce(c, nil)
		kinds := []string{"alarm", "message", "step"}
		for _, kind := range kinds {
			l.begin(n, job{Kind: kind, ID: kind, Lasting: 20_000, Format: "v8"})
		}
		l.begin(n, job{Kind: "step", ID: "woken", Lasting: 20_000, AwaitsEvent: true})
		eventually(t, "an instance waits for its event", func() bool {
			var instance struct{ Status string }
			inOwnAccount(t, n, http.MethodGet, "/workflows/flow/instances/woken", nil, &instance)
			return instance.Status == "waiting"
		})
		inOwnAccount(t, n, http.MethodPost, "/workflows/flow/instances/woken/events/go", object{}, nil)
		// The engine takes this one for still waiting, as it has begun no step since its sleep.
		l.begin(n, job{Kind: "step", ID: "between-steps", After: 100, Lasting: 20_000, OutsideStep: true})
		kinds = append(kinds, "woken", "between-steps")
		l.awaitStart(kinds...)
		l.during(func() {
			l.redeploy(c)
			for _, pid := range c.HostPIDs("storage")[n.Name] {
				must(t, syscall.Kill(pid, syscall.SIGKILL))
			}
		})
		for _, kind := range kinds {
			eventually(t, "the "+kind+" starts again", func() bool { return len(l.piece(kind).starts) > 1 })
		}
		l.expectWhole(time.Minute)
	})
}

func TestABatchThatKeepsEndingItsConsumerFailsAtLast(t *testing.T) {
	withLedger(t, nil, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		t.Parallel()
		n := c.Grow(1).Nodes[0]
		l.deploy(c)
		consumeOnce(c, nil)
		l.begin(n, job{Kind: "message", ID: "poison", Lasting: 600_000})
		// The pauses between tries grow to half a minute, so the short form ends early.
		const freeCuts = 10
		for cuts := range pick(2, freeCuts+1) {
			eventually(t, "the batch runs again", func() bool { return len(l.piece("poison").starts) > cuts })
			for _, pid := range c.PIDs("work")[n.Name] {
				must(t, syscall.Kill(pid, syscall.SIGKILL))
			}
		}
		eventually(t, "the message is tried again, or has been dropped", func() bool {
			count, _ := backlogOf(t, n)
			return pick(len(l.piece("poison").starts) > 2, count == 0)
		})
		equal(t, "its attempts", l.piece("poison").lastAttempt, 1)
	})
}

func TestAChangeOfSettingsCutsNoBatch(t *testing.T) {
	withLedger(t, nil, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		n := c.Grow(2).Nodes[0]
		l.deploy(c)
		l.deployTicker(n.API, "other", 0)
		consumeOnce(c, nil)
		l.begin(n, job{Kind: "message", ID: "slow", Lasting: 12_000})
		l.awaitStart("slow")
		hosts := fmt.Sprint(c.HostPIDs("storage"))
		for i := range 4 {
			setCrons(t, n.API, "other", fmt.Sprint(i, " 0 29 2 *"))
			consumeOnce(c, object{"batch_size": 1 + i})
			create(c, "queues", object{"queue_name": fmt.Sprint("more", i)})
			create(c, fmt.Sprint("queues/more", i, "/consumers"), object{"script_name": "other"})
		}
		l.expectWhole(time.Minute)
		equal(t, "the storage Worker's hosts", fmt.Sprint(c.HostPIDs("storage")), hosts)
	})
}

func backlogOf(t *testing.T, n *testbed.Node) (count, bytes int) {
	t.Helper()
	var found struct {
		Count int `json:"backlog_count"`
		Bytes int `json:"backlog_bytes"`
	}
	inOwnAccount(t, n, http.MethodGet, "/queues/jobs/metrics", nil, &found)
	return found.Count, found.Bytes
}

// sendMany sends count messages, whose IDs begin with the prefix.
func (l *ledger) sendMany(n *testbed.Node, prefix string, count int, like job) {
	l.t.Helper()
	const atOnce = 50
	for first := 0; first < count; first += atOnce {
		var jobs []job
		for i := first; i < min(first+atOnce, count); i++ {
			like.ID = fmt.Sprint(prefix, i)
			jobs = append(jobs, like)
		}
		l.begin(n, jobs...)
	}
}

func TestALargeBacklogIsCountedAndDelivered(t *testing.T) {
	withLedger(t, nil, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		n := c.Grow(1).Nodes[0]
		l.deploy(c)
		const size = 127_000
		count := pick(300, 16_000)
		l.sendMany(n, "large", count, job{Kind: "message", Size: size})
		n.Stop()
		n.Start()
		counted, bytes := backlogOf(t, n)
		equal(t, "the backlog", counted, count)
		equal(t, "its thousands of bytes for each message", bytes/count/1000, size/1000)
		consumeOnce(c, nil)
		l.expectWhole(time.Minute)
		eventually(t, "the backlog is empty", func() bool {
			counted, bytes = backlogOf(t, n)
			return counted+bytes == 0
		})
		expectNoCrash(t, c)
	})
}

// mostAtOnce is the highest number of pieces that were running at one time.
func (l *ledger) mostAtOnce(prefix string, count int) (most int) {
	var pieces []piece
	for i := range count {
		pieces = append(pieces, l.piece(fmt.Sprint(prefix, i)))
	}
	for _, p := range pieces {
		running := 0
		for _, other := range pieces {
			if !other.starts[0].After(p.starts[0]) && other.ends[0].After(p.starts[0]) {
				running++
			}
		}
		most = max(most, running)
	}
	return most
}

func TestConsumersScaleWithTheBacklog(t *testing.T) {
	withLedger(t, nil, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		n := c.Grow(1).Nodes[0]
		l.deploy(c)
		const count, limit = 150, 24
		l.sendMany(n, "slow", count, job{Kind: "message", Lasting: 1500})
		consumeOnce(c, object{"batch_size": 1, "max_concurrency": limit})
		var background apitypes.Background
		must(t, n.API.Call(t.Context(), http.MethodGet, "/hearth/v1/accounts/{account}/workers/work/background", nil, &background))
		equal(t, "the queue is shown as late", background.Queues[0].LateMillis > 0, true)
		l.expectWhole(time.Minute)
		equal(t, "the most batches at once", l.mostAtOnce("slow", count), limit)
		contains(t, n.Metrics(), fmt.Sprint("hearth_message_lateness_seconds_count ", count))
	})
}

func TestWorkThatCannotBeRecordedWaitsForRoom(t *testing.T) {
	withLedger(t, nil, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		n := c.Grow(1).Nodes[0]
		l.deploy(c)
		consumeOnce(c, nil)
		const after = 6 * time.Second
		kinds := []string{"alarm", "message", "step"}
		for _, kind := range kinds {
			l.begin(n, job{Kind: kind, ID: kind, After: after.Milliseconds()})
		}
		at, cron := nextMinute(2 * after)
		setCrons(t, n.API, "work", cron)
		tick := l.expectTick("work", cron, at)
		l.during(func() {
			setStorageQuota(t, n, 1)
			time.Sleep(time.Until(at))
			l.awaitStart(tick)
			time.Sleep(after)
			for _, id := range append(kinds, tick) {
				if starts := len(l.piece(id).starts); starts > 1 {
					t.Errorf("%s ran %d times while nothing could be committed", id, starts)
				}
			}
			contains(t, n.Metrics(), `hearth_alarms_put_off_total{reason="quota"}`)
			setStorageQuota(t, n, 0)
		})
		l.expectWhole(2 * time.Minute)
	})
}

func setStorageQuota(t *testing.T, n *testbed.Node, bytes int64) {
	t.Helper()
	// This lists the account, which a busy S3 server can fail to do in time.
	testbed.EventuallyWithin(t, 3*time.Minute, "the quota is set", func() bool {
		return n.API.Call(t.Context(), http.MethodPatch, "/hearth/v1/accounts/{account}/quota", apitypes.QuotaChange{Storage: &bytes}, nil) == nil
	})
}

func TestTicksNeedLittleRoomAndMayOverlap(t *testing.T) {
	withLedger(t, []string{"--memory", "128MiB"}, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		n := c.Grow(1).Nodes[0]
		cli := testbed.CLI(t, n.API)
		const tenants = 16
		for i := range tenants {
			api := clientFrom(cli.Run("account", "create", fmt.Sprint("tenant", i)))
			l.deployTicker(api, fmt.Sprint("ticker", i), 0)
			at, cron := nextMinute(2 * time.Second)
			setCrons(t, api, fmt.Sprint("ticker", i), cron)
			l.expectTick(fmt.Sprint("ticker", i), cron, at)
		}
		// The second trigger is due while the first still runs.
		l.deployTicker(n.API, "slow", pick(5*time.Second, 70*time.Second))
		at, first := nextMinute(2 * time.Second)
		secondAt := at.Add(pick(0, time.Minute))
		second := fmt.Sprint(secondAt.Minute(), " 0-23 * * *")
		setCrons(t, n.API, "slow", first, second)
		ids := []string{l.expectTick("slow", first, at), l.expectTick("slow", second, secondAt)}
		l.expectWhole(3 * time.Minute)
		equal(t, "the ticks overlap", l.piece(ids[1]).starts[0].Before(l.piece(ids[0]).ends[0]), true)
		equal(t, "hosts of storage Workers", c.Hosts("storage"), 0)
		eventually(t, "the status shows the last tick", func() bool {
			return strings.Contains(cli.Run("status", "slow"), at.Format("2006-01-02 15:04:05Z ok"))
		})
	})
}

func TestASleepingWorkersWorkRunsElsewhereWhenItsHomeIsCutOff(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.1/32", "--sleep-after", "1s")
	s3 := testbed.StartS3(t)
	c.Store = s3.URL
	l := newLedger(t, "127.0.0.1")
	// The weights make the first node the home of every Worker.
	ways := []*testbed.FarS3{s3.Far(t, "127.0.0.1"), s3.Far(t, "127.0.0.1")}
	for i, weight := range []string{"1000", "1"} {
		n := c.Add("--weight", weight)
		n.Env = append(n.Env, ways[i].Env...)
		n.Start()
	}
	home := c.Nodes[0]
	l.deploy(c)
	consumeOnce(c, nil)
	at, cron := nextMinute(30 * time.Second)
	setCrons(t, home.API, "work", cron)
	l.expectTick("work", cron, at)
	for _, kind := range []string{"alarm", "message"} {
		l.begin(home, job{Kind: kind, ID: kind, After: time.Until(at).Milliseconds()})
	}
	equal(t, "hosts on the home", len(c.HostPIDs("work")[home.Name])+len(c.HostPIDs("storage")[home.Name]), 2)
	eventually(t, "the hosts sleep", func() bool { return c.Hosts("work")+c.Hosts("storage") == 0 })
	ways[0].Set(testbed.Down)
	defer ways[0].Set(testbed.NoTrouble)
	l.expectWhole(time.Until(at) + time.Minute)
}

func TestAChangeOfMembershipWakesNothingThatIsNotDue(t *testing.T) {
	withLedger(t, []string{"--sleep-after", "1s"}, func(t *testing.T, c *testbed.Cluster, l *ledger) {
		n := c.Grow(1).Nodes[0]
		l.deploy(c)
		consumeOnce(c, nil)
		setCrons(t, n.API, "work", "0 0 29 2 *")
		eventually(t, "the storage Worker sleeps", func() bool { return c.Hosts("storage") == 0 })
		c.Grow(1).Nodes[1].Stop()
		for until := time.Now().Add(3 * time.Second); time.Now().Before(until); time.Sleep(50 * time.Millisecond) {
			if c.Hosts("storage") > 0 {
				t.Fatal("the storage Worker was started")
			}
		}
	})
}
