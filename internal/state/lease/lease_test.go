package lease

import (
	"encoding/json"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	cluster "github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

const (
	// otherAddress is where the group's other instance listens, on the node "far".
	otherAddress = "far:7000"
	leaderKey    = layout.ObjectFolder + "class/object/" + layout.LeaderFile
)

var otherIsLeader = []byte(`{"node":"other"}`)

// fixture is an instance on the node "near", in a group whose other instance has just renewed its lease.
type fixture struct {
	*Monitor
	t       *testing.T
	store   *memory.Store
	network cluster.MemoryNetwork
	far     *cluster.Cluster
	// connection is the other instance's end of the one that watches it.
	connection atomic.Value
	losses     atomic.Int32
}

func withMonitor(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, store: new(memory.Store)}
		defer f.network.Close()
		leases := &Leases{Store: f.store, Membership: f.network.Add(cluster.Info{Name: "near"}), Dir: t.TempDir()}
		f.far = f.network.Add(cluster.Info{Name: "far"})
		f.network.Listen(otherAddress, func(conn net.Conn) { f.connection.Store(conn) })
		f.putLease("other", time.Now().Add(duration))
		f.Monitor = leases.Monitor(testGroup(), func() { f.losses.Add(1) })
		defer f.Close(t.Context())
		<-f.MembersChecked()
		test(t, f)
	})
}

func testGroup() layout.Group { return layout.GroupOf("account/app", nil) }

func (f *fixture) putLease(instance string, expiry time.Time) []byte {
	value, _ := json.Marshal(map[string]any{"address": otherAddress, "expires_ms": expiry.UnixMilli(), "epoch": 4})
	err := store.Put(f.t.Context(), f.store, testGroup().StoreKey(layout.LeaseOf(instance)), value)
	if err != nil {
		f.t.Fatal(err)
	}
	return value
}

// lookUp returns how long the instance is kept from learning that the other one leads an object.
func (f *fixture) lookUp() time.Duration {
	began := time.Now()
	f.AwaitTakeover(f.t.Context(), leaderKey, otherIsLeader)
	return time.Since(began)
}

func (f *fixture) killOther() {
	f.network.Listen(otherAddress, nil)
	_ = f.connection.Load().(net.Conn).Close()
	synctest.Wait()
}

func TestCallsToALiveInstanceDoNotWait(t *testing.T) {
	withMonitor(t, func(t *testing.T, f *fixture) {
		time.Sleep(duration / 2)
		if f.lookUp() != 0 || f.losses.Load() != 0 || f.Alone() {
			t.Error("the other instance is taken for dead")
		}
	})
}

func TestCallsWaitOutTheLeaseOfADeadInstance(t *testing.T) {
	for name, death := range map[string]func(*fixture){
		"its process is killed": (*fixture).killOther,
		// Its connections stay open, as nothing is left to close them.
		"its machine falls silent": func(f *fixture) { f.network.DeclareDead(f.far) },
	} {
		t.Run(name, func(t *testing.T) {
			withMonitor(t, func(t *testing.T, f *fixture) {
				time.Sleep(5 * time.Second)
				death(f)
				synctest.Wait()
				if f.losses.Load() == 0 {
					t.Error("probes were not turned on")
				}
				waited := f.lookUp().Round(time.Second)
				if waited != duration-5*time.Second || !f.Alone() {
					t.Errorf("waited %v, want the rest of the lease", waited)
				}
			})
		})
	}
}

func TestTheWaitEndsWhenTheDeadInstancesNodeCutsItsLeaseShort(t *testing.T) {
	withMonitor(t, func(t *testing.T, f *fixture) {
		f.killOther()
		time.AfterFunc(time.Second, func() { f.putLease("other", time.UnixMilli(0)) })
		waited := f.lookUp()
		if waited < time.Second || waited > time.Second+pollEvery {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestTheLeaseOfAProcessThatCrashedIsExpired(t *testing.T) {
	withMonitor(t, func(t *testing.T, f *fixture) {
		f.BeforeWrite(layout.LeaseOf("own"), f.putLease("own", time.Now().Add(duration)))
		f.Close(t.Context())
		own, _, _ := f.store.Get(t.Context(), testGroup().StoreKey(layout.LeaseOf("own")))
		if !strings.Contains(string(own), `"expires_ms":0`) || !strings.Contains(string(own), `"epoch":4`) {
			t.Errorf("its lease is %s", own)
		}
		other, _, _ := f.store.Get(t.Context(), testGroup().StoreKey(layout.LeaseOf("other")))
		if strings.Contains(string(other), `"expires_ms":0`) {
			t.Error("another instance's lease was expired too")
		}
	})
}

func TestOnlyGivingUpItsOwnLeaseCountsAsReleased(t *testing.T) {
	withMonitor(t, func(t *testing.T, f *fixture) {
		f.BeforeWrite(layout.LeaseOf("own"), f.putLease("own", time.Now().Add(duration)))
		for _, instance := range []string{"other", "own"} {
			f.AfterWrite(layout.LeaseOf(instance), f.putLease(instance, time.UnixMilli(0)))
			released := false
			select {
			case <-f.Released():
				released = true
			default:
			}
			if released != (instance == "own") {
				t.Errorf("after the lease %q was given up, released is %t", instance, released)
			}
		}
	})
}
