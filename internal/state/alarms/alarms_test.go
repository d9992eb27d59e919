package alarms

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// fixture is two nodes, and a sleeping Worker with the class Room.
type fixture struct {
	*catalogtest.Catalog
	t      *testing.T
	worker catalog.WorkerKey
	home   *peer.Cluster
	// woken gets "home" or "other", for the node that starts the Worker.
	woken chan string
}

func withNodes(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		var network peer.MemoryNetwork
		defer network.Close()
		f := &fixture{Catalog: catalogtest.New(t), t: t, woken: make(chan string, 100)}
		f.worker = f.Deploy("app", "Room").Worker
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		for _, cluster := range []*peer.Cluster{network.Add(peer.Info{Name: "a", Weight: 1}), network.Add(peer.Info{Name: "b", Weight: 1})} {
			h := homes.New(cluster, f.Catalog.Catalog, prometheus.NewRegistry())
			role := "other"
			if h.Now().Workers.Home(string(f.worker), homes.Upkeep).Self {
				role = "home"
				f.home = cluster
			}
			s := New(Config{
				Catalog: f.Catalog.Catalog, Cluster: cluster, Homes: h, Store: f.Store,
				CountRequest: func() {},
				Wake:         func(context.Context, catalog.Ref, time.Duration) { f.woken <- role },
				Overdue:      func(context.Context, catalog.WorkerKey) {},
			})
			running.Go(func() { s.Run(ctx) })
		}
		test(t, f)
	})
}

// setAlarm writes an entry of the index, as the host with an ID of that digit would.
func (f *fixture) setAlarm(worker catalog.WorkerKey, host, class string, after time.Duration) {
	key := layout.GroupOf(worker, nil).StoreKey(layout.AlarmFolder) + fmt.Sprintf("%s/k%x/%s/%s",
		strings.Repeat(host, 32), time.Now().Add(after).UnixMilli(), layout.ClassFolder(class), layout.NamedObjectID(class, "object"))
	if err := store.Put(f.t.Context(), f.Store, key, nil); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) expectWake(node string, due time.Time) {
	f.t.Helper()
	got := <-f.woken
	if ahead := time.Until(due); got != node || ahead > startAhead || ahead < startAhead-time.Second {
		f.t.Errorf("the %s started it %v ahead", got, ahead)
	}
}

func TestTheHomeStartsAWorkerJustBeforeItsFirstAlarm(t *testing.T) {
	withNodes(t, func(_ *testing.T, f *fixture) {
		for i := range 2 * scanPage {
			f.setAlarm(f.worker, "1", "Room", time.Hour+time.Duration(i)*time.Second)
		}
		f.setAlarm(f.worker, "2", "Deleted", time.Minute)
		f.setAlarm(f.worker, "2", "Room", 10*time.Minute)
		f.expectWake("home", time.Now().Add(10*time.Minute))
	})
}

func TestAnotherNodeStandsInForAHomeThatIsCutOffFromTheStore(t *testing.T) {
	withNodes(t, func(_ *testing.T, f *fixture) {
		due := time.Now().Add(10 * time.Minute)
		f.setAlarm(f.worker, "1", "Room", time.Until(due))
		time.Sleep(time.Minute)
		f.home.SetStatus(func(s *peer.Status) { s.CutOff = true })
		f.expectWake("other", due)
	})
}

func TestAClassTakesOnlyItsOwnAlarmsToAnotherWorker(t *testing.T) {
	withNodes(t, func(t *testing.T, f *fixture) {
		f.setAlarm("account/from", "1", "Room", time.Hour)
		f.setAlarm("account/from", "1", "Other", time.Hour)
		err := Move(t.Context(), f.Store, "account/from", "account/to", "Room")
		keys, _ := store.List(t.Context(), f.Store, layout.GroupOf("account/to", nil).Prefix)
		if err != nil || len(keys) != 1 || !strings.Contains(keys[0], layout.ClassFolder("Room")) {
			t.Errorf("got %q (%v)", keys, err)
		}
	})
}
