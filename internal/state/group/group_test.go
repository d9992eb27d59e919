package group

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

func TestAHandOverStopsItsMemberOnlyWhileTheWholeGroupIsPaused(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		leaving, staying := f.startBoth()
		began := time.Now()
		f.a.HandOverAll(t.Context())
		_, unpaused := leaving.stopped()
		if len(unpaused) > 0 || staying.paused() {
			t.Errorf("%q could send calls at the stop; the pause has outlasted it: %t", unpaused, staying.paused())
		}
		// Every phase was acknowledged, so none waited for its limit.
		if time.Since(began) != releaseTime {
			t.Errorf("the hand-over took %v", time.Since(began))
		}
		time.Sleep(exitLimit)
		if !leaving.Ended() || staying.Ended() {
			t.Error("the wrong process is left")
		}
	})
}

func TestAHandOverWaitsForRequestsThatBeganWithoutProbes(t *testing.T) {
	for lasting, want := range map[time.Duration]time.Duration{
		200 * time.Millisecond: 200 * time.Millisecond,
		time.Minute:            drainLimit + settleLimit,
	} {
		withGroup(t, func(t *testing.T, f *fixture) {
			leaving, _ := f.startBoth()
			began := time.Now()
			time.AfterFunc(lasting, f.borrow(f.b).Release)
			f.a.HandOverAll(t.Context())
			at, _ := leaving.stopped()
			if at.Sub(began) != want {
				t.Errorf("beside a request of %v it stopped after %v, want %v", lasting, at.Sub(began), want)
			}
			time.Sleep(lasting)
		})
	}
}

func TestARequestThatOutlastsItsMemberHasAnotherToCall(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		first, second := f.startBoth()
		go f.a.HandOverAll(t.Context())
		time.Sleep(releaseTime / 2)
		// The first hand-over has paused this request, so the second cannot wait for it.
		paused := f.borrow(f.b)
		f.b.HandOverAll(t.Context())
		all := f.all()
		if len(all) != 3 || all[2].node != "b" {
			t.Fatalf("%d instances have started, want one more on the request's node", len(all))
		}
		if !slices.Contains(all[2].peersAtStart, second) {
			t.Error("the replacement started only after the stop")
		}
		paused.Release()
		time.Sleep(exitLimit)
		if !first.Ended() || !second.Ended() || all[2].Ended() {
			t.Error("the wrong process is left")
		}
	})
}

func TestALoneMemberIsReplacedOnlyForWaitUntilWork(t *testing.T) {
	for pending, want := range []int{1, 2} {
		withGroup(t, func(t *testing.T, f *fixture) {
			f.borrow(f.a).Release()
			f.all()[0].Pending.Store(int64(pending))
			time.Sleep(2 * quietAfter)
			f.a.HandOverAll(t.Context())
			if got := len(f.all()); got != want {
				t.Errorf("with %d promises pending, %d instances have started, want %d", pending, got, want)
			}
			time.Sleep(exitLimit)
		})
	}
}

func TestAMemberLingersForAReplacementThatIsSlowToStart(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		slow := f.borrow(f.a)
		f.launcher.Fail = func(catalog.Ref) error {
			time.Sleep(2 * replaceLimit)
			return nil
		}
		f.a.HandOverAll(t.Context())
		if all := f.all(); len(all) != 2 || !slices.Contains(all[1].peersAtStart, all[0]) {
			t.Error("it stopped before its replacement had started")
		}
		slow.Release()
		time.Sleep(exitLimit)
	})
}

func TestTheLastMemberOfAStoppingNodeLingersForItsRequests(t *testing.T) {
	for lasting, want := range map[time.Duration]time.Duration{
		2 * time.Second: 2 * time.Second,
		time.Minute:     drainLimit + lingerLimit,
	} {
		withGroup(t, func(t *testing.T, f *fixture) {
			began := time.Now()
			time.AfterFunc(lasting, f.borrow(f.a).Release)
			f.a.config.Pool.Drain(t.Context())
			at, _ := f.all()[0].stopped()
			if late := at.Sub(began) - want; late < 0 || late > time.Second || len(f.all()) != 1 {
				t.Errorf("beside a request of %v it stopped after %v, and %d instances have started", lasting, at.Sub(began), len(f.all()))
			}
			time.Sleep(lasting)
		})
	}
}

func TestAHandOverGoesOnWithoutAMemberThatDoesNotAnswer(t *testing.T) {
	for name, obstacle := range map[string]func(*fixture, *process){
		"its process hangs": func(_ *fixture, p *process) { p.deaf.Store(true) },
		"its node is dead":  func(f *fixture, _ *process) { f.network.Kill(f.b.config.Cluster) },
	} {
		t.Run(name, func(t *testing.T) {
			withGroup(t, func(t *testing.T, f *fixture) {
				leaving, other := f.startBoth()
				obstacle(f, other)
				began := time.Now()
				f.a.HandOverAll(t.Context())
				at, _ := leaving.stopped()
				if at.Sub(began) < settleLimit || at.Sub(began) > 2*answerLimit+settleLimit {
					t.Errorf("it stopped after %v", at.Sub(began))
				}
				time.Sleep(exitLimit)
			})
		})
	}
}

func TestAPauseEndsByItselfIfItsNodeDies(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.a.beginPause(pause{Worker: f.ref.Worker, ID: "never ended"})
		f.borrow(f.b).Release()
		late := f.all()[0]
		if !late.paused() {
			t.Error("a member that started during the pause was not told of it")
		}
		time.Sleep(pauseLimit)
		if late.paused() {
			t.Error("it is still paused")
		}
	})
}

func TestAVersionThatIsNotLiveNeverJoinsItsGroup(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.borrow(f.a).Release()
		next := f.catalog.Upload("app", "Counter")
		f.a.config.Pool.Prestart(t.Context(), next, false)
		f.b.config.Pool.Wake(t.Context(), next, time.Second)
		for _, p := range f.all() {
			if p.Ref == next {
				t.Errorf("it started on %s", p.node)
			}
		}
	})
}

func TestACutOverKeepsTheNewVersionPausedUntilTheOldOneHasLeft(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.borrow(f.a).Release()
		next := f.catalog.Upload("app", "Counter")
		err := f.b.CutOver(next, func() error {
			// The store is slow, so the commit takes longer than a pause lasts.
			time.Sleep(2 * pauseLimit)
			f.catalog.GoLive(next)
			loan, err := f.b.config.Pool.Acquire(t.Context(), next, admission.Insist, pool.Unpinned)
			if err != nil {
				return err
			}
			loan.Release()
			if f.all()[0].paused() || !f.all()[1].paused() {
				t.Error("the new version alone should be paused")
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		at, _ := f.all()[0].stopped()
		if at.IsZero() || f.all()[1].paused() {
			t.Error("the old version should have stopped, and the new one resumed")
		}
		if !f.a.config.Pool.Has(next) {
			t.Error("the old member has no successor")
		}
		time.Sleep(exitLimit)
	})
}

func TestACutOverReachesANodeThatFailedARequestAMomentAgo(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		f.borrow(f.a).Release()
		for _, p := range f.b.config.Cluster.View().Peers {
			if !p.Self {
				p.ReportFailure()
			}
		}
		next := f.catalog.Upload("app", "Counter")
		err := f.b.CutOver(next, func() error {
			f.catalog.GoLive(next)
			return nil
		})
		at, _ := f.all()[0].stopped()
		if err != nil || at.IsZero() {
			t.Errorf("the cut-over ended with %v while the old version still ran", err)
		}
		time.Sleep(exitLimit)
	})
}

func TestAFailedCommitLeavesTheOldVersionRunning(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		old, _ := f.startBoth()
		refused := errors.New("the store is down")
		err := f.b.CutOver(f.catalog.Upload("app", "Counter"), func() error { return refused })
		at, _ := old.stopped()
		if !errors.Is(err, refused) || !at.IsZero() || old.paused() {
			t.Errorf("got %v; the old member was stopped at %v", err, at)
		}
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

func TestACutOverNeverPausesAVersionThatIsLiveAlready(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		live, _ := f.startBoth()
		_ = f.a.CutOver(f.ref, func() error {
			if live.paused() {
				t.Error("a change of percentages paused the live version")
			}
			return nil
		})
	})
}

func TestLateMessagesNeitherEndNorReviveAPause(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		member, _ := f.startBoth()
		p := pause{Worker: f.ref.Worker, ID: "another member"}
		f.b.beginPause(p)
		_, _ = f.a.answerDrain(t.Context(), p)
		if !member.paused() {
			t.Error("a late drain ended the pause")
		}
		f.b.endPause(p)
		f.b.beginPause(p)
		if member.paused() {
			t.Error("a late renewal brought the pause back")
		}
	})
}

func TestALargeObjectSleepsLater(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		go f.a.Run(t.Context())
		f.borrow(f.a).Release()
		p := f.all()[0]
		p.disk.Store(10 * cheapToWake)
		time.Sleep(9 * sleepAfter)
		early := p.Ended()
		time.Sleep(2 * sleepAfter)
		if early || !p.Ended() {
			t.Fatalf("asleep early: %t; in the end: %t", early, p.Ended())
		}
	})
}

func TestAnAccountOverItsDiskLosesItsLargestInstance(t *testing.T) {
	withGroup(t, func(t *testing.T, f *fixture) {
		go f.a.BoundDisks(t.Context())
		f.borrow(f.a).Release()
		f.ref = f.catalog.Deploy("other", "Counter")
		f.borrow(f.a).Release()
		small := f.all()[0]
		large := f.all()[1]
		large.disk.Store(accountDisk - 10)
		time.Sleep(3 * measureEvery)
		early := large.Ended()
		small.disk.Store(20)
		time.Sleep(3 * measureEvery)
		if early || !large.Ended() || small.Ended() {
			t.Fatalf("ended within the limit: %t; the large one: %t; the small one: %t", early, large.Ended(), small.Ended())
		}
	})
}
