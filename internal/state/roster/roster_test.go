package roster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	moves "github.com/hearth-workers/hearth/internal/state/group/protocol"

	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/lease/protocol"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

var group = layout.GroupOf("account/app", nil)

// way is one node's way to the store.
type way struct {
	store.Store
	cut, full atomic.Bool
	// requests counts those about members.
	requests atomic.Int32
}

func (w *way) pass(key string) error {
	if group.InMemberFolder(key) {
		w.requests.Add(1)
	}
	if w.cut.Load() {
		return errors.New("the store is out of reach")
	}
	return nil
}

func (w *way) Get(ctx context.Context, key string) ([]byte, string, error) {
	if err := w.pass(key); err != nil {
		return nil, "", err
	}
	return w.Store.Get(ctx, key)
}

func (w *way) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if err := w.pass(key); err != nil {
		return "", err
	}
	if w.full.Load() {
		return "", errors.New("the store is full")
	}
	return w.Store.Write(ctx, key, value, only)
}

func (w *way) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	if err := w.pass(prefix); err != nil {
		return nil, err
	}
	return w.Store.Scan(ctx, prefix, after, limit)
}

func (w *way) Delete(ctx context.Context, key string) error {
	if err := w.pass(key); err != nil {
		return err
	}
	return w.Store.Delete(ctx, key)
}

// instance is a node with one member, which has the node's name.
type instance struct {
	*Roster
	t       *testing.T
	name    string
	cluster *peer.Cluster
	way     *way
	leases  *lease.Leases
	lease   *lease.Lease
	// holding is set while another member is on the move. The host leaves once leaving is set, and has left once released is.
	holding, leaving, released atomic.Bool
	// probed is the member that its last probe was led to.
	probed atomic.Value
	// callsTake is how long its calls take to be answered.
	callsTake time.Duration
}

func (in *instance) OtherMoves(_ string, isMoving bool) { in.holding.Store(isMoving) }
func (in *instance) AwaitCalls(context.Context)         { time.Sleep(in.callsTake) }
func (in *instance) Probe(_ context.Context, name string) {
	leader, _ := in.Probed(layout.ClassFolder("") + "/" + layout.NamedObjectID("", name))
	in.probed.Store(leaderIn(leader))
}

func (in *instance) IsLeaving() bool { return in.leaving.Load() }
func (in *instance) Released()       { in.released.Store(true) }

type fixture struct {
	network   peer.MemoryNetwork
	store     memory.Store
	near, far *instance
	// hasAlarms says whether a dead member has any.
	hasAlarms atomic.Bool
}

// withGroup has two members on a fake clock. The far one leads an object.
func withGroup(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := new(fixture)
		t.Cleanup(f.network.Close)
		f.near = f.join(t, "near")
		f.far = f.join(t, "far")
		time.Sleep(time.Second)
		test(t, f)
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) join(t *testing.T, name string) *instance {
	in := &instance{t: t, name: name, cluster: f.network.Add(peer.Info{Name: name}), way: &way{Store: &f.store}}
	in.leases = lease.New(lease.Config{Store: in.way, Cluster: in.cluster, Log: slog.New(slog.DiscardHandler), OnCutOff: func(bool) {}})
	t.Cleanup(in.leases.Close)
	var err error
	in.lease, err = in.leases.Acquire(t.Context())
	must(t, err)
	in.Roster = New(Config{
		Store: in.way, Catalog: catalogtest.New(t).Catalog, Cluster: in.cluster, Leases: in.leases, Timing: moves.DefaultTiming(0),
	}).Open(Membership{
		Group:     group,
		Lease:     in.lease,
		Address:   name + ":1",
		OnMember:  func(context.Context, string) {},
		Listener:  in,
		HasAlarms: func(context.Context, string) (bool, error) { return f.hasAlarms.Load(), nil },
	})
	t.Cleanup(func() { in.Close(t.Context()) })
	must(t, in.writeRecord(name, time.Now().Add(20*time.Second).UnixMilli()))
	must(t, in.CheckMembers(t.Context(), Census{}))
	return in
}

func (in *instance) writeRecord(of string, expiry int64) error {
	value := fmt.Appendf(nil, `{"address":"%s:1","expires_ms":%d,"write":7}`, of, expiry)
	return store.Put(in.t.Context(), in, group.MemberKey(of), value)
}

// seesAlive reads a record as workerd would.
func (in *instance) seesAlive(other string) bool {
	value, _, err := in.Get(in.t.Context(), group.MemberKey(other))
	must(in.t, err)
	r, _ := parseRecord(value)
	if r.Holder != nil || string(r.fields["write"]) != "7" {
		in.t.Errorf("workerd is shown %s", value)
	}
	if time.Since(time.UnixMilli(r.Expires)) > 200*time.Second {
		in.t.Errorf("workerd would wait for the store after reading %s", value)
	}
	return !r.expired()
}

// lookUp returns how long the instance is kept from learning that the far one leads an object.
func (in *instance) lookUp() time.Duration {
	began := time.Now()
	in.AwaitTakeover(in.t.Context(), []byte(`{"node":"far"}`))
	synctest.Wait()
	return time.Since(began)
}

// isFenced is true unless the gate opens at once.
func (in *instance) isFenced() bool {
	ctx, cancel := context.WithTimeout(in.t.Context(), time.Nanosecond)
	defer cancel()
	return in.lease.Gate.Wait(ctx) != nil
}

func TestAnIdleGroupAsksNothingOfTheStore(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.near.way.requests.Store(0)
		for range 20 {
			time.Sleep(3 * time.Second)
			must(t, f.near.writeRecord("near", time.Now().Add(20*time.Second).UnixMilli()))
			keys, err := store.List(t.Context(), f.near, group.StoreKey(layout.MemberFolder))
			if len(keys) != 2 || !f.near.seesAlive("far") || !f.far.seesAlive("near") || len(f.near.Nodes()) != 2 {
				t.Fatalf("it sees %q (%v)", keys, err)
			}
		}
		if requests := f.near.way.requests.Load(); requests > 0 || f.near.lookUp() > 0 || f.near.holding.Load() {
			t.Errorf("%d requests; calls are held: %t", requests, f.near.holding.Load())
		}
	})
}

func TestCallsWaitUntilADeadNodesLeaseIsRevoked(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.network.Kill(f.far.cluster)
		f.far.way.cut.Store(true)
		time.Sleep(time.Second)
		if !f.near.holding.Load() || !f.near.seesAlive("far") {
			t.Error("calls should be held, and the member still alive")
		}
		target, _ := f.near.Find("far:1")
		waited := f.near.lookUp()
		if waited < time.Second || waited > protocol.Default.Length || f.near.seesAlive("far") || f.near.Nodes() != nil || f.near.holding.Load() {
			t.Errorf("waited %v", waited)
		}
		if !f.far.isFenced() || target.Reach.Err() == nil {
			t.Error("the dead node is not fenced, or connections to it are not cut")
		}
		f.far.way.cut.Store(false)
		time.Sleep(time.Second)
		if f.far.lease.Life().Err() == nil {
			t.Error("the node has not learned that its lease was revoked")
		}
	})
}

func TestAStallOfTheStoreFencesAndEndsNothing(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.far.way.cut.Store(true)
		time.Sleep(8 * time.Second)
		if !f.far.isFenced() || !f.near.seesAlive("far") {
			t.Error("it should be fenced, and still a member")
		}
		f.far.way.cut.Store(false)
		time.Sleep(time.Second)
		if f.far.isFenced() || !f.near.seesAlive("far") {
			t.Error("it should go on")
		}
	})
}

func TestANodeThatIsCutOffForLongGivesUpItsObjects(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.far.way.cut.Store(true)
		time.Sleep(20 * time.Second)
		_, err := f.far.leases.Acquire(t.Context())
		if !errors.Is(err, lease.ErrCutOff) || f.near.seesAlive("far") {
			t.Errorf("got %v", err)
		}
		if err := f.far.lease.Gate.Wait(t.Context()); !errors.Is(err, gate.ErrShut) {
			t.Errorf("its instance still has a way to the store: %v", err)
		}
		f.far.way.cut.Store(false)
		time.Sleep(time.Second)
		next, err := f.far.leases.Acquire(t.Context())
		if err != nil || next.Lease == f.far.lease.Lease {
			t.Errorf("it should have a new lease: %v", err)
		}
	})
}

func TestAMemberThatIsOutOfReachButRenewsKeepsItsObjects(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.network.Kill(f.far.cluster)
		f.network.DeclareDead(f.far.cluster)
		synctest.Wait()
		if waited := f.near.lookUp(); waited != missingLimit || !f.near.seesAlive("far") || f.far.isFenced() {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestAProcessThatEndsLeavesAtOnce(t *testing.T) {
	for name, died := range map[string]bool{"it hands over": false, "it dies": true} {
		t.Run(name, func(t *testing.T) {
			withGroup(t, func(t *testing.T, f *fixture) {
				if !died {
					must(t, f.far.writeRecord("far", 0))
				}
				f.far.Close(t.Context())
				if f.near.seesAlive("far") || f.near.lookUp() > 0 || f.near.holding.Load() || !died && !f.far.released.Load() {
					t.Error("the other member does not know")
				}
				if f.join(t, "late").seesAlive("far") {
					t.Error("the store does not know")
				}
				for _, hasAlarms := range []bool{true, false} {
					f.hasAlarms.Store(hasAlarms)
					_, err := f.near.Scan(t.Context(), group.StoreKey(layout.MemberFolder), "", 10)
					must(t, err)
					synctest.Wait()
					if _, _, err := f.store.Get(t.Context(), group.MemberKey("far")); errors.Is(err, store.ErrNotFound) == hasAlarms {
						t.Errorf("with alarms: %t; reading its record: %v", hasAlarms, err)
					}
				}
			})
		})
	}
}

func TestAnInstanceCanEndNoOtherMember(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		if err := f.near.writeRecord("far", 0); !errors.Is(err, errNotOwn) {
			t.Errorf("got %v", err)
		}
		must(t, f.near.Delete(t.Context(), group.MemberKey("far")))
		if !f.join(t, "late").seesAlive("far") {
			t.Error("it has ended the other")
		}
		if _, found := f.near.Find("elsewhere:1"); found {
			t.Error("it can dial an address that is no member's")
		}
	})
}

func TestALeaseIsGivenUpSoonAfterItsLastInstance(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.far.lease.Release()
		time.Sleep(5 * time.Second)
		keys, _ := store.List(t.Context(), &f.store, layout.NodeLeases)
		if len(keys) != 1 || !strings.Contains(keys[0], f.near.lease.Lease) {
			t.Errorf("the store has %q", keys)
		}
	})
}

func TestALeaseIsNamedOnlyOnceItsRecordExists(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		// The store still answers reads, as a full one does.
		f.far.way.full.Store(true)
		time.Sleep(time.Minute)
		if named := f.far.cluster.View().Self.LastHealth().Lease; named != "" || !f.far.leases.CutOff() {
			t.Errorf("it names the lease %q, or does not know that it is cut off", named)
		}
	})
}

func TestAMemberWhoseLeavingWasNeverStoredIsFoundOut(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		joined, _, _ := f.store.Get(t.Context(), group.MemberKey("far"))
		f.far.Close(t.Context())
		must(t, store.Put(t.Context(), &f.store, group.MemberKey("far"), joined))
		must(t, store.Put(t.Context(), &f.store, group.MemberKey("damaged"), []byte("no record")))
		if late := f.join(t, "late"); late.seesAlive("far") || !late.seesAlive("near") {
			t.Error("a new member has the wrong ones for alive")
		}
	})
}

func TestCallsAreHeldFromAMembersLeavingUntilItHasLeft(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.near.callsTake = 300 * time.Millisecond
		began := time.Now()
		f.far.leaving.Store(true)
		f.far.TellOfLeaving(t.Context())
		if took := time.Since(began); took != f.near.callsTake || !f.near.holding.Load() {
			t.Errorf("the answer came after %v; calls are held: %t", took, f.near.holding.Load())
		}
		late := f.join(t, "late")
		if !late.holding.Load() {
			t.Error("a member that joined meanwhile holds no calls")
		}
		f.near.seesAlive("far")
		must(t, f.far.writeRecord("far", 0))
		// Only the workerd that has read the record has to be corrected.
		if !f.near.holding.Load() || late.holding.Load() {
			t.Error("the wrong member holds calls")
		}
		time.Sleep(2 * f.near.callsTake)
		if f.near.holding.Load() || f.near.probed.Load() != "far" {
			t.Error("calls are still held, or there was no probe")
		}
	})
}
