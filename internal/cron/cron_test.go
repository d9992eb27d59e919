package cron

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cron/ticks"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

// fixture is a cluster on a fake clock, which starts at midnight.
type fixture struct {
	t       *testing.T
	network peer.MemoryNetwork
	catalog *catalogtest.Catalog
	nodes   []*node
	// handle is the Workers' handler. It is told how many tries the tick has had before.
	handle func(ctx context.Context, tries int) error

	mu    sync.Mutex
	tries []*try
}

// try is one call of a Worker.
type try struct {
	worker       string
	tick         ticks.Tick
	node         *node
	began, ended time.Time
	err          error
}

// node is also its own way to the store, which tests can break.
type node struct {
	store.Store
	*Scheduler
	cluster *peer.Cluster
	stop    func(ctx context.Context)
	isCut   atomic.Bool
	// spoilWrite, if it is set, decides what becomes of each write to a record.
	spoilWrite atomic.Pointer[func(write func() error) error]
	killedAt   time.Time
}

var errCut = errors.New("the store is out of reach")

func (n *node) Get(ctx context.Context, key string) ([]byte, string, error) {
	if n.isCut.Load() {
		return nil, "", errCut
	}
	return n.Store.Get(ctx, key)
}

func (n *node) Delete(ctx context.Context, key string) error {
	if n.isCut.Load() {
		return errCut
	}
	return n.Store.Delete(ctx, key)
}

func (n *node) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if n.isCut.Load() {
		return "", errCut
	}
	if spoil := n.spoilWrite.Load(); spoil != nil && strings.Contains(key, "/ticks/") {
		return "", (*spoil)(func() error {
			_, err := n.Store.Write(context.WithoutCancel(ctx), key, value, only)
			return err
		})
	}
	return n.Store.Write(ctx, key, value, only)
}

func withCluster(t *testing.T, datacenters string, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, catalog: catalogtest.New(t), handle: func(context.Context, int) error { return nil }}
		t.Cleanup(f.network.Close)
		for _, datacenter := range datacenters {
			f.addNode(string(datacenter))
		}
		test(f)
	})
}

func (f *fixture) addNode(datacenter string) *node {
	n := &node{Store: f.catalog.Store}
	n.cluster = f.network.Add(peer.Info{Name: fmt.Sprint("n", len(f.nodes)), Datacenter: datacenter, Weight: 1})
	log := slog.New(slog.DiscardHandler)
	metrics := prometheus.NewRegistry()
	leases := lease.New(lease.Config{Store: n, Cluster: n.cluster, Log: log, OnCutOff: func(cutOff bool) {
		n.cluster.SetStatus(func(s *peer.Status) { s.CutOff = cutOff })
	}})
	n.Scheduler = New(Config{
		Catalog: f.catalog.Catalog,
		Homes:   homes.New(n.cluster, f.catalog.Catalog, metrics),
		Leases:  leases,
		Store:   n,
		Log:     log,
		Metrics: metrics,
		Call: func(ctx context.Context, worker catalog.WorkerKey, tick ticks.Tick, placed func()) (Called, error) {
			placed()
			return Called{}, f.call(ctx, &try{worker: worker.Name(), tick: tick, node: n, began: time.Now()})
		},
		IsResident: func(catalog.WorkerKey) bool { return true },
		Cores:      1,
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.stop = func(ctx context.Context) {
		cancel()
		running.Wait()
		n.Close(ctx)
		leases.Close()
	}
	// The test's context has ended by then.
	f.t.Cleanup(func() { n.stop(f.t.Context()) })
	f.nodes = append(f.nodes, n)
	return n
}

func (f *fixture) call(ctx context.Context, this *try) error {
	f.mu.Lock()
	before := 0
	for _, other := range f.tries {
		if other.worker == this.worker && other.tick == this.tick {
			before++
		}
	}
	f.tries = append(f.tries, this)
	f.mu.Unlock()
	err := f.handle(ctx, before)
	f.mu.Lock()
	defer f.mu.Unlock()
	this.ended = time.Now()
	this.err = err
	return err
}

// kill ends a node with no word to the store or its peers.
func (f *fixture) kill(n *node) {
	n.killedAt = time.Now()
	n.isCut.Store(true)
	f.network.Kill(n.cluster)
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	n.stop(ended)
	time.Sleep(5 * time.Second)
	f.network.DeclareDead(n.cluster)
}

func (f *fixture) schedule(worker string, crons ...string) {
	if f.catalog.Snapshot().Workers.Get(string(f.catalog.KeyOf(worker))) == nil {
		f.catalog.Deploy(worker)
	}
	f.catalog.Edit(func(tx *catalog.Tx) error { return tx.SetSchedules(f.catalog.KeyOf(worker), crons) })
}

func (f *fixture) all() (tries []try) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, one := range f.tries {
		tries = append(tries, *one)
	}
	return tries
}

// expect takes the minutes of the ticks that have been tried, in order.
func (f *fixture) expect(what, minutes string) {
	f.t.Helper()
	got := []int{}
	for _, one := range f.all() {
		got = append(got, one.tick.Time().Minute())
	}
	slices.Sort(got)
	if fmt.Sprint(got) != minutes {
		f.t.Errorf("%s: the ticks tried are %v, and not %s", what, got, minutes)
	}
}

func (f *fixture) record(worker string) *ticks.Record {
	record, err := Read(f.t.Context(), f.catalog.Store, f.catalog.Snapshot().Workers.Get(string(f.catalog.KeyOf(worker))))
	if err != nil {
		f.t.Fatal(err)
	}
	return record
}

func (f *fixture) expectOutcome(cron, want string) {
	f.t.Helper()
	if record := f.record("app"); record.Triggers[cron].Last.Outcome != want || len(record.Claims) > 0 {
		f.t.Errorf("want the outcome %s and no claim, got %+v", want, record)
	}
}

func runsFor(length time.Duration) func(context.Context, int) error {
	return func(ctx context.Context, _ int) error {
		select {
		case <-time.After(length):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestATickRunsOnceForAllDataCentersAndOnTime(t *testing.T) {
	withCluster(t, "aab", func(f *fixture) {
		time.Sleep(59500 * time.Millisecond)
		f.schedule("app", "* * * * *", "2 * * * *")
		time.Sleep(150 * time.Second)
		f.expect("at first", "[1 2 2 3]")
		for _, one := range f.all() {
			if late := one.began.Sub(one.tick.Time()); late != 0 {
				t.Errorf("%v was %v late", one.tick, late)
			}
		}
		f.schedule("app", "5 * * * *")
		time.Sleep(5 * time.Minute)
		f.expect("after a change", "[1 2 2 3 5]")
		f.expectOutcome("5 * * * *", "ok")
	})
}

func TestTicksOverlapAndEndAtTheirLimit(t *testing.T) {
	withCluster(t, "aa", func(f *fixture) {
		f.handle = runsFor(time.Hour)
		f.schedule("app", "1,2 * * * *")
		time.Sleep(30 * time.Minute)
		f.expect("ticks", "[1 2]")
		for _, one := range f.all() {
			if took := one.ended.Sub(one.tick.Time()); took != ticks.RunLimit {
				t.Errorf("%v ended after %v", one.tick, took)
			}
		}
		f.expectOutcome("1,2 * * * *", overRunLimit)
	})
}

func TestATickWaitsForRoomAsLongAsItTakes(t *testing.T) {
	withCluster(t, "a", func(f *fixture) {
		f.handle = func(_ context.Context, tries int) error {
			if tries < 100 {
				return fault.Overloaded
			}
			return nil
		}
		f.schedule("app", "1 * * * *")
		time.Sleep(40 * time.Minute)
		if tries := f.all(); len(tries) != 101 || tries[100].began.Sub(tries[0].began) < 10*time.Minute {
			t.Errorf("there were %d tries, or they came too fast", len(tries))
		}
		f.expectOutcome("1 * * * *", "ok")
	})
}

func TestATickThatKeepsKillingItsInstanceIsGivenUp(t *testing.T) {
	withCluster(t, "a", func(f *fixture) {
		f.handle = func(context.Context, int) error { return fault.OverMemory }
		f.schedule("app", "1 * * * *")
		time.Sleep(10 * time.Minute)
		f.expect("tries", "[1 1 1 1 1 1 1]")
		f.expectOutcome("1 * * * *", "exceededMemory")
	})
}

func TestADeadNodesTickRunsElsewhere(t *testing.T) {
	withCluster(t, "aaa", func(f *fixture) {
		f.handle = runsFor(30 * time.Second)
		f.schedule("app", "1 * * * *")
		time.Sleep(70 * time.Second)
		f.kill(f.all()[0].node)
		time.Sleep(5 * time.Second)
		f.expect("soon after", "[1 1]")
		time.Sleep(5 * time.Minute)
		f.expect("in the end", "[1 1]")
		f.expectOutcome("1 * * * *", "ok")
	})
}

func TestANewHomeLeavesATickToTheNodeThatRunsIt(t *testing.T) {
	withCluster(t, "aa", func(f *fixture) {
		f.handle = runsFor(150 * time.Second)
		f.schedule("app", "1,2 * * * *")
		time.Sleep(70 * time.Second)
		first := f.all()[0].node
		first.cluster.SetWeight(0)
		first.stop(f.t.Context())
		time.Sleep(5 * time.Minute)
		f.expect("ticks", "[1 2]")
		if tries := f.all(); tries[0].err != nil || tries[1].node == first || !tries[1].began.Equal(tries[1].tick.Time()) {
			t.Errorf("the tries were %+v", tries)
		}
		f.expectOutcome("1,2 * * * *", "ok")
	})
}

func TestAHomeWithoutTheStoreIsPassedOver(t *testing.T) {
	withCluster(t, "aa", func(f *fixture) {
		f.schedule("app", "* * * * *")
		time.Sleep(90 * time.Second)
		home := f.all()[0].node
		home.isCut.Store(true)
		home.cluster.SetStatus(func(s *peer.Status) { s.CutOff = true })
		time.Sleep(2 * time.Minute)
		f.expect("ticks", "[1 2 3]")
	})
}

func TestATickWhoseEndCannotBeRecordedIsNotRunAgain(t *testing.T) {
	withCluster(t, "a", func(f *fixture) {
		f.handle = runsFor(20 * time.Second)
		f.schedule("app", "1,3,4 * * * *")
		time.Sleep(65 * time.Second)
		f.nodes[0].isCut.Store(true)
		time.Sleep(4 * time.Minute)
		f.expect("without the store", "[1]")
		f.nodes[0].isCut.Store(false)
		time.Sleep(time.Minute)
		f.expect("with it", "[1 3 4]")
		f.expectOutcome("1,3,4 * * * *", "ok")
	})
}

func TestNoTickIsLostOrRepeatedThroughFaults(t *testing.T) {
	const workers, minutes = 8, 12
	for seed := range uint64(6) {
		withCluster(t, "aab", func(f *fixture) {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			draw := func(n int) int {
				mu.Lock()
				defer mu.Unlock()
				return random.IntN(n)
			}
			var delayed sync.WaitGroup
			defer delayed.Wait()
			spoil := func(write func() error) error {
				switch draw(6) {
				case 0:
					return errCut
				case 1:
					return errors.Join(write(), store.ErrMaybeWritten)
				case 2:
					delayed.Go(func() {
						time.Sleep(time.Duration(draw(3000)) * time.Millisecond)
						_ = write()
					})
					return errCut
				}
				return write()
			}
			f.handle = func(ctx context.Context, tries int) error {
				return runsFor(time.Duration(draw(40))*time.Second)(ctx, tries)
			}
			for i := range workers {
				f.schedule(fmt.Sprint("app", i), fmt.Sprintf("1-%d 0 * * *", minutes))
			}
			live := slices.Clone(f.nodes)
			for end := time.Now().Add(minutes * time.Minute); time.Now().Before(end); time.Sleep(time.Duration(draw(30_000)) * time.Millisecond) {
				i := draw(len(live))
				live[i].spoilWrite.Store(&spoil)
				if draw(4) == 0 {
					f.kill(live[i])
					live[i] = f.addNode(live[i].cluster.View().Self.Datacenter)
				} else {
					live[i].cluster.SetWeight(1 + draw(4))
				}
			}
			time.Sleep(3 * time.Minute)
			checkTries(t, seed, f.all(), workers*minutes)
		})
	}
}

// checkTries wants each tick to have run to its end, and again only after the death of the node that had it.
func checkTries(t *testing.T, seed uint64, tries []try, want int) {
	last := map[string]try{}
	for _, one := range tries {
		name := fmt.Sprint(one.worker, one.tick)
		if before, isRepeat := last[name]; isRepeat {
			// The end of a tick takes a few tries to record.
			killedAt := before.node.killedAt
			if killedAt.IsZero() || killedAt.After(one.began) || killedAt.Sub(before.ended) > 30*time.Second {
				t.Errorf("seed %d: %s ran again at %v, though no fault hit the try that ended at %v", seed, name, one.began, before.ended)
			}
		}
		last[name] = one
	}
	for name, one := range last {
		if one.err != nil || one.ended.IsZero() {
			t.Errorf("seed %d: %s did not run to its end", seed, name)
		}
	}
	if len(last) != want {
		t.Errorf("seed %d: %d of %d ticks ran", seed, len(last), want)
	}
}
