package group

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/pool/pooltest"
)

// waitOf returns how long a call waits on a node.
func (f *fixture) waitOf(g *Groups) time.Duration {
	began := time.Now()
	f.borrow(g).Release()
	return time.Since(began)
}

func TestTheOtherMembersHoldTheirCallsUntilAHostHasLeft(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		leaving, staying := f.startBoth()
		go f.a.HandOverAll(t.Context())
		synctest.Wait()
		// Every phase is acknowledged, so none waits for its limit.
		if waited := f.waitOf(f.b); waited != releaseTime {
			t.Errorf("a call waited %v", waited)
		}
		synctest.Wait()
		if !leaving.Ended() || staying.Ended() {
			t.Error("the wrong process is left")
		}
	})
}

func TestAHandOverWaitsForTheCallsThatWereTaken(t *testing.T) {
	for lasting, want := range map[time.Duration]time.Duration{200 * time.Millisecond: 200 * time.Millisecond, time.Minute: timing.Drain} {
		for _, isOwn := range []bool{true, false} {
			withGroup(t, func(t *testing.T, f *fixture) {
				leaving, _ := f.startBoth()
				began := time.Now()
				time.AfterFunc(lasting, f.borrow(map[bool]*Groups{true: f.a, false: f.b}[isOwn]).Release)
				f.a.HandOverAll(t.Context())
				if took := leaving.stopped().Sub(began); took != want {
					t.Errorf("beside a call of %v it stopped after %v, want %v", lasting, took, want)
				}
				time.Sleep(lasting)
			})
		}
	}
}

func TestAHostThatDoesNotStopIsKilled(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		leaving, _ := f.startBoth()
		leaving.hangs.Store(true)
		go f.a.HandOverAll(t.Context())
		synctest.Wait()
		if waited := f.waitOf(f.b); waited != timing.Stop || !leaving.Ended() {
			t.Errorf("a call waited %v", waited)
		}
	})
}

func TestAHandOverGoesOnWithoutAMemberWhoseNodeIsDead(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		leaving, _ := f.startBoth()
		f.network.Kill(f.b.config.Cluster)
		began := time.Now()
		f.a.HandOverAll(t.Context())
		if took := leaving.stopped().Sub(began); took < 0 || took > timing.Acknowledgement() {
			t.Errorf("it stopped after %v", took)
		}
	})
}

func TestANodeWithNoMemberHasNoPartInAMove(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.borrow(f.a).Release()
		supersedeMethod.Handle(f.network.Add(peer.Info{Name: "c"}), func(context.Context, supersedeRequest) (struct{}, error) {
			t.Error("it was asked")
			return struct{}{}, nil
		})
		f.network.Kill(f.b.config.Cluster)
		f.catalog.Deploy("app", "Counter")
		began := time.Now()
		f.a.Supersede(t.Context(), f.ref.Worker)
		if took := time.Since(began); took != releaseTime {
			t.Errorf("the deploy took %v", took)
		}
	})
}

func TestAVersionThatIsNotLiveNeverJoinsItsGroup(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		next := hostOf(f.catalog.Upload("app", "Counter"))
		f.b.config.Pool.Ensure(t.Context(), next, core.ForAlarm, time.Second)
		if len(f.all()) > 0 {
			t.Error("it started")
		}
	})
}

func TestANewVersionsCallsWaitUntilTheOldOneHasLeft(t *testing.T) {
	const deployerIsLate = 500 * time.Millisecond
	withGroup(t, func(t *testing.T, f *fixture) {
		f.borrow(f.a).Release()
		f.ref = hostOf(f.catalog.Deploy("app", "Counter"))
		// A node that has just failed a request may be well, and must not miss the deploy.
		f.b.config.Cluster.View().Find("a").ReportFailure()
		time.AfterFunc(deployerIsLate, func() { f.b.Supersede(t.Context(), f.ref.Worker) })
		if waited := f.waitOf(f.b); waited != deployerIsLate+releaseTime {
			t.Errorf("a call waited %v", waited)
		}
		if !f.a.config.Pool.Has(f.ref) {
			t.Error("the old host has no successor")
		}
	})
}

func TestACallThatWasHeldInAHostWhichLeavesIsPlacedAnew(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.startBoth()
		go f.a.HandOverAll(t.Context())
		time.AfterFunc(releaseTime/2, func() { f.b.HandOverAll(t.Context()) })
		synctest.Wait()
		if _, err := f.b.config.Pool.Acquire(t.Context(), pooltest.Insist(f.ref)); !errors.Is(err, pool.Refusal(admission.Moved)) {
			t.Errorf("got %v", err)
		}
		time.Sleep(timing.Move())
	})
}

func TestAGroupSleepsOnlyWhenAllOfItIsIdleAndNoAlarmIsNear(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		idle, _ := f.startBoth()
		go f.a.Run(t.Context())
		expectAwake := func(want bool, when string) {
			time.Sleep(2 * sleepAfter)
			if idle.Ended() == want {
				t.Fatalf("%s, awake is %t", when, !want)
			}
		}
		loan := f.borrow(f.b)
		expectAwake(true, "while another member has a request")
		f.alarmIsNear.Store(true)
		loan.Release()
		expectAwake(true, "while an alarm is near")
		f.alarmIsNear.Store(false)
		expectAwake(false, "with nothing to do")
	})
}

func TestALargeObjectSleepsLater(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		go f.a.Run(t.Context())
		f.borrow(f.a).Release()
		p := f.all()[0]
		p.disk.Store(80 << 20)
		time.Sleep(9 * sleepAfter)
		early := p.Ended()
		time.Sleep(2 * sleepAfter)
		if early || !p.Ended() {
			t.Fatalf("asleep early: %t; in the end: %t", early, p.Ended())
		}
	})
}

func TestAnAccountOverItsDiskLosesTheHostThatWasUsedLongestAgo(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		go f.a.BoundDisks(t.Context())
		f.borrow(f.a).Release()
		time.Sleep(time.Second)
		f.ref = hostOf(f.catalog.Deploy("other", "Counter"))
		f.borrow(f.a).Release()
		older := f.all()[0]
		newer := f.all()[1]
		newer.disk.Store(accountDisk - 10)
		time.Sleep(3 * measureEvery)
		early := older.Ended() || newer.Ended()
		older.disk.Store(20)
		time.Sleep(3 * measureEvery)
		if early || newer.Ended() || !older.Ended() {
			t.Fatalf("ended within the limit: %t; the older one: %t; the newer one: %t", early, older.Ended(), newer.Ended())
		}
	})
}
