package pool_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/pool/pooltest"
)

type fixture struct {
	*pool.Pool
	t        *testing.T
	catalog  *catalogtest.Catalog
	launcher *pooltest.Launcher
}

// withPool runs a test on a fake clock, with a pool that has room for one instance.
func withPool(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{t: t, catalog: catalogtest.New(t), launcher: new(pooltest.Launcher)}
		f.Pool = pooltest.New(t, f.catalog.Catalog, 1)
		f.Start(f.launcher, pooltest.NoCallees)
		test(t, f)
	})
}

// withFreezingPool has room for many instances, and freezes those that are idle for a second.
func withFreezingPool(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{t: t, catalog: catalogtest.New(t), launcher: new(pooltest.Launcher)}
		f.Pool = pooltest.NewFreezing(t, f.catalog.Catalog, 10, core.FreezerConfig{After: time.Second, Disk: 1 << 30})
		f.Start(f.launcher, pooltest.NoCallees)
		test(t, f)
	})
}

func (f fixture) borrow(ref catalog.Ref) *pool.Loan {
	f.t.Helper()
	loan, err := f.Acquire(f.t.Context(), pooltest.Insist(ref))
	if err != nil {
		f.t.Fatal(err)
	}
	return loan
}

func TestOnlyTheFirstRequestWaitsForAStart(t *testing.T) {
	withPool(t, func(t *testing.T, f fixture) {
		ref := f.catalog.Deploy("a")
		first := f.borrow(ref)
		defer first.Release()
		second := f.borrow(ref)
		defer second.Release()
		if first.Warmth != core.Cold || first.Wait != pooltest.StartTime || second.Warmth != core.Warm || second.Wait != 0 {
			t.Errorf("got %s after %v, then %s after %v", first.Warmth, first.Wait, second.Warmth, second.Wait)
		}
	})
}

func TestNothingStartsASuspendedWorker(t *testing.T) {
	withPool(t, func(t *testing.T, f fixture) {
		ref := f.catalog.Deploy("a")
		f.catalog.SetSuspended(true)
		f.Prewarm(ref)
		f.Prestart(t.Context(), ref, true)
		f.Ensure(t.Context(), ref, core.ForDeploy, 0)
		_, err := f.Acquire(t.Context(), pooltest.Insist(ref))
		synctest.Wait()
		if started := len(f.launcher.Processes()); started > 0 || !errors.Is(err, fault.Suspended) {
			t.Errorf("%d processes started, and a request got %v", started, err)
		}
		f.catalog.SetSuspended(false)
		f.borrow(ref).Release()
	})
}

func TestARequestThatWasRoutedBeforeADeployRunsTheNewVersion(t *testing.T) {
	withPool(t, func(t *testing.T, f fixture) {
		old := f.catalog.Deploy("a")
		live := f.catalog.Deploy("a")
		f.borrow(old).Release()
		if f.Has(old) || !f.Has(live) {
			t.Error("the old version was started")
		}
	})
}

func TestASuspectSharesAnInstanceOnlyIfItCanHaveNoQuarantine(t *testing.T) {
	expect := func(wantQuarantine, isHost bool) func(*testing.T, fixture) {
		return func(t *testing.T, f fixture) {
			ref := f.catalog.Deploy("a", "Counter")
			ref.Host = isHost
			ordinary := f.borrow(ref)
			defer ordinary.Release()
			loan, err := f.AcquireForSuspect(t.Context(), pooltest.Insist(ref))
			if err != nil {
				t.Fatal(err)
			}
			defer loan.Release()
			if isApart := loan.Caller() != ordinary.Caller(); isApart != wantQuarantine {
				t.Errorf("in quarantine: %v, want %v", isApart, wantQuarantine)
			}
		}
	}
	t.Run("with room", func(t *testing.T) { withFreezingPool(t, expect(true, false)) })
	t.Run("without room", func(t *testing.T) { withPool(t, expect(false, false)) })
	t.Run("a host", func(t *testing.T) { withFreezingPool(t, expect(false, true)) })
}

func TestAStartOutlivesTheRequestThatCausedIt(t *testing.T) {
	withPool(t, func(t *testing.T, f fixture) {
		ref := f.catalog.Deploy("a")
		ctx, cancel := context.WithTimeout(t.Context(), pooltest.StartTime/2)
		defer cancel()
		_, err := f.Acquire(ctx, pooltest.Insist(ref))
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		loan := f.borrow(ref)
		defer loan.Release()
		if loan.Wait != pooltest.StartTime/2 {
			t.Errorf("the next request waited %v", loan.Wait)
		}
	})
}

func TestAStartWaitsForItsVictimsBackgroundWork(t *testing.T) {
	withPool(t, func(t *testing.T, f fixture) {
		f.borrow(f.catalog.Deploy("old")).Release()
		old := f.launcher.Processes()[0]
		old.Pending.Store(1)
		time.AfterFunc(2*time.Second, func() { old.Pending.Store(0) })
		loan := f.borrow(f.catalog.Deploy("new"))
		defer loan.Release()
		if loan.Wait < 2*time.Second || !old.Ended() {
			t.Errorf("waited %v, and the old process has ended: %t", loan.Wait, old.Ended())
		}
	})
}

func TestARequestIsToldThatItPassedItsCPULimit(t *testing.T) {
	withPool(t, func(t *testing.T, f fixture) {
		f.launcher.Handler = func(p *pooltest.Process, _ http.ResponseWriter, _ *http.Request) {
			for !p.Ended() {
				p.Used.Add(int64(time.Millisecond))
				time.Sleep(time.Millisecond)
			}
			panic(http.ErrAbortHandler)
		}
		loan := f.borrow(f.catalog.Deploy("a"))
		defer loan.Release()
		_, err := loan.Do(t.Context(), &relay.Request{Method: http.MethodGet, Target: "/", Host: "a"})
		if !errors.Is(err, fault.OverCPU) {
			t.Errorf("got %v", err)
		}
	})
}

func TestDrainWaitsForRequestsAndThenForBackgroundWork(t *testing.T) {
	withPool(t, func(t *testing.T, f fixture) {
		loan := f.borrow(f.catalog.Deploy("a"))
		process := f.launcher.Processes()[0]
		process.Pending.Store(1)
		time.AfterFunc(time.Second, loan.Release)
		time.AfterFunc(3*time.Second, func() { process.Pending.Store(0) })
		began := time.Now()
		f.Drain(t.Context())
		synctest.Wait()
		took := time.Since(began)
		if took < 3*time.Second || took > 4*time.Second || !process.Ended() {
			t.Errorf("took %v, and the process has ended: %t", took, process.Ended())
		}
	})
}

func TestAFilledWorkerIsThawedOrElseStartsAnew(t *testing.T) {
	for damaged, want := range map[bool]core.Warmth{false: core.Thawed, true: core.Cold} {
		withFreezingPool(t, func(t *testing.T, f fixture) {
			ref := f.catalog.Deploy("a")
			took, failed := f.Fill(t.Context(), core.FromDailyUse(ref, 1))
			if took != pooltest.StartTime+pooltest.FreezeTime || failed {
				t.Fatalf("the fill took %v, and failed: %t", took, failed)
			}
			first := f.launcher.Processes()[0]
			first.Damaged.Store(damaged)
			loan := f.borrow(ref)
			defer loan.Release()
			synctest.Wait()
			if loan.Warmth != want || first.Ended() != damaged {
				t.Errorf("got %s, and the first process has ended: %t", loan.Warmth, first.Ended())
			}
		})
	}
}

func TestARequestDoesNotWaitForAFreezeToFinish(t *testing.T) {
	withFreezingPool(t, func(t *testing.T, f fixture) {
		ref := f.catalog.Deploy("a")
		go f.Fill(t.Context(), core.FromDailyUse(ref, 1))
		time.Sleep(pooltest.StartTime + pooltest.FreezeTime/2)
		loan := f.borrow(ref)
		defer loan.Release()
		if loan.Wait != 0 {
			t.Errorf("it waited %v", loan.Wait)
		}
	})
}
