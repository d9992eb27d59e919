package backlog

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

const capacity = 128

type fixture struct {
	*Pacer
	t                    *testing.T
	store                *memory.Store
	group                layout.Group
	nearLimit, overQuota atomic.Bool
	// opened and refused count the lookups that have ended.
	opened, refused atomic.Int64
	lookups         sync.WaitGroup
}

func withPacer(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, store: new(memory.Store), group: layout.GroupOf("account/app", []string{"class"})}
		f.Pacer = New(Config{
			Store:     f.store,
			Group:     f.group,
			Memory:    baseMemory + capacity*objectMemory,
			NearLimit: f.nearLimit.Load,
			HasDisk:   func() bool { return true },
			MayWrite:  func() bool { return !f.overQuota.Load() },
			PutOff:    func(string) {},
		})
		test(f)
		f.lookups.Wait()
	})
}

func (f *fixture) object(name string) string { return f.group.Classes[0] + "/" + name }

func (f *fixture) put(key string) {
	if err := store.Put(f.t.Context(), f.store, key, nil); err != nil {
		f.t.Fatal(err)
	}
}

// setAlarms puts alarms in a member's folder. The host itself is the member "own".
func (f *fixture) setAlarms(instance, name string, count int, due time.Time) {
	for i := range count {
		key := fmt.Sprint(f.group.AlarmsOf(instance), layout.AlarmsFrom(due), "/", f.object(name), i, "/a1")
		f.put(key)
		if instance == "own" {
			f.AlarmSet(f.group.Parse(key).Alarm)
		}
	}
}

func (f *fixture) alarmsRemain() bool {
	remain, err := f.AlarmsRemain(f.t.Context(), "dead")
	if err != nil {
		f.t.Fatal(err)
	}
	return remain
}

// lookUp returns when each lookup has ended or is waiting.
func (f *fixture) lookUp(name string, count int) {
	for i := range count {
		f.lookups.Go(func() {
			giveBack, err := f.AwaitRoom(f.t.Context(), f.object(fmt.Sprint(name, i)))
			if err != nil {
				f.refused.Add(1)
				return
			}
			f.opened.Add(1)
			if name == "elsewhere" {
				giveBack()
			}
		})
	}
	synctest.Wait()
}

func (f *fixture) expect(opened, refused int64) {
	f.t.Helper()
	synctest.Wait()
	if f.opened.Load() != opened || f.refused.Load() != refused {
		f.t.Fatalf("%d were opened and %d refused, want %d and %d", f.opened.Load(), f.refused.Load(), opened, refused)
	}
}

// adopt is one of workerd's rounds. It returns the alarms that it was shown, as the host's own.
func (f *fixture) adopt() (adopted []layout.Alarm) {
	shown, err := f.Adoptable(f.t.Context(), "dead", "", 1001)
	for _, entry := range shown {
		alarm := f.group.Parse(strings.Replace(entry.Key, "/dead/", "/own/", 1)).Alarm
		f.AlarmSet(alarm)
		adopted = append(adopted, alarm)
		err = errors.Join(err, f.store.Delete(f.t.Context(), entry.Key))
	}
	if err != nil {
		f.t.Fatal(err)
	}
	return adopted
}

func TestObjectsAreOpenedAsOthersClose(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.lookUp("a", capacity)
		f.lookUp("b", 2*capacity+5)
		f.expect(capacity, 5)
		f.lookUp("a", 1)
		f.expect(capacity+1, 5)
		time.Sleep(2 * openFor)
		f.expect(3*capacity+1, 5)
	})
}

func TestTheLookupThatConfirmsAWriteNeverWaits(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.lookUp("a", capacity)
		f.Wrote(f.object("b0"), true)
		f.lookUp("b", 1)
		f.expect(capacity+1, 0)
	})
}

func TestObjectsThatRunElsewhereTakeNoRoom(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.lookUp("elsewhere", 2*capacity)
		f.expect(2*capacity, 0)
	})
}

func TestAlarmsLeaveRoomForCalls(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms("own", "a", capacity, time.Now())
		f.lookUp("a", capacity)
		f.expect(alarmsAtOnce, 0)
		time.Sleep(openingLimit)
		f.expect(capacity*3/4, 0)
		f.lookUp("b", 10)
		f.expect(capacity*3/4+10, 0)
	})
}

func TestAnAlarmOpensItsObjectWhenAnotherIsOpen(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms("own", "a", alarmsAtOnce, time.Now())
		f.setAlarms("own", "b", 2, time.Now())
		f.lookUp("a", alarmsAtOnce)
		f.lookUp("b", 2)
		f.expect(alarmsAtOnce, 0)
		f.Wrote(f.object("a0"), true)
		f.expect(alarmsAtOnce+1, 0)
	})
}

func TestDeadMembersFoldersShareTheRoom(t *testing.T) {
	withPacer(t, func(f *fixture) {
		const folders = 8
		shown := 0
		for round := range 2 {
			time.Sleep(time.Second)
			shown = 0
			for i := range folders {
				name := fmt.Sprint("dead", i)
				if round == 0 {
					f.setAlarms(name, name+"-", capacity, time.Now())
				}
				entries, _ := f.Adoptable(t.Context(), name, "", 1001)
				shown += len(entries)
			}
		}
		if shown != alarmShare(capacity) {
			f.t.Fatalf("%d were shown in one round", shown)
		}
	})
}

func TestFewObjectsAreOpenedNearTheMemoryLimitAndAllInAHandOver(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.nearLimit.Store(true)
		f.lookUp("a", capacity)
		f.expect(capacity/4, 0)
		f.Lift()
		f.expect(capacity, 0)
	})
}

func TestOnlyAHostNearItsLimitThatHasClosedManyObjectsIsFillingWithLeftovers(t *testing.T) {
	withPacer(t, func(f *fixture) {
		for range 10 {
			time.Sleep(openFor)
			f.lookUp("same", capacity)
		}
		f.nearLimit.Store(true)
		withOpenObjects := f.IsFillingWithLeftovers()
		f.nearLimit.Store(false)
		for wave := range 8 {
			time.Sleep(openFor)
			f.lookUp(fmt.Sprint("wave", wave, "-"), capacity)
		}
		withRoom := f.IsFillingWithLeftovers()
		f.nearLimit.Store(true)
		if withOpenObjects || withRoom || !f.IsFillingWithLeftovers() {
			f.t.Fatalf("with open objects: %t; with room: %t; with neither: %t", withOpenObjects, withRoom, f.IsFillingWithLeftovers())
		}
	})
}

func TestAHostThatClosesNothingIsFilledByFewerObjects(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.lookUp("first", capacity/2)
		time.Sleep(openFor)
		f.lookUp("second", capacity)
		f.nearLimit.Store(true)
		if f.IsFillingWithLeftovers() {
			f.t.Fatal("a host that has closed those objects is filled by them")
		}
		f.config.KeepsOpen = true
		if !f.IsFillingWithLeftovers() {
			f.t.Fatal("a host that keeps them open would be left to run out of memory")
		}
	})
}

func TestAHerdIsAdoptedAtAPace(t *testing.T) {
	withPacer(t, func(f *fixture) {
		const herd = 3000
		due := time.Now().Add(time.Hour)
		f.setAlarms("dead", "a", herd, due)
		f.setAlarms("dead", "later", 3, due.Add(time.Minute))
		adopted := 0
		for ; time.Now().Before(due); time.Sleep(5 * time.Second) {
			adopted += len(f.adopt())
			if f.HerdIsNear() || !f.alarmsRemain() {
				f.t.Fatal("adoption has made a herd, or the dead member's record is gone")
			}
		}
		if adopted != capacity/8+3 {
			f.t.Fatalf("%d were adopted before they were due", adopted)
		}
		for shown := len(f.adopt()); shown > 0; shown = len(f.adopt()) {
			if shown > alarmShare(capacity) {
				f.t.Fatalf("%d were shown at once", shown)
			}
			adopted += shown
			time.Sleep(time.Second)
		}
		if adopted != herd+3 || f.alarmsRemain() {
			f.t.Fatalf("%d were adopted in all", adopted)
		}
	})
}

func TestAdoptedAlarmsLeaveNoRoomEmpty(t *testing.T) {
	withPacer(t, func(f *fixture) {
		const waves = 10
		herd := waves * alarmShare(capacity)
		f.setAlarms("dead", "a", herd, time.Now())
		for began := time.Now(); time.Since(began) < waves*openFor; time.Sleep(5 * time.Second) {
			for _, alarm := range f.adopt() {
				f.lookups.Go(func() {
					if _, err := f.AwaitRoom(f.t.Context(), alarm.Object); err == nil {
						f.opened.Add(1)
						f.Wrote(alarm.Object, true)
					}
				})
			}
		}
		f.expect(int64(herd), 0)
	})
}

func TestOnlyDueAlarmsGoBeyondAListingsFirstPage(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.capacity = maxOpen
		f.setAlarms("due", "a", maxOpen, time.Now())
		for i := range 4 {
			f.setAlarms("later", fmt.Sprint("b", i, "-"), maxShown/2, time.Now().Add(time.Duration(i+1)*time.Hour))
		}
		for instance, want := range map[string]int{"due": alarmShare(maxOpen), "later": maxShown} {
			time.Sleep(openFor)
			shown := 0
			after := ""
			for hasMore := true; hasMore; {
				page, _ := f.Adoptable(f.t.Context(), instance, after, 100)
				shown += len(page)
				if hasMore = len(page) == 100; hasMore {
					after = page[99].Key
				}
			}
			if shown != want {
				f.t.Errorf("of the alarms that are %s, %d were shown and not %d", instance, shown, want)
			}
		}
	})
}

func TestAlarmsRemainInAFolderThatWasNeverListed(t *testing.T) {
	withPacer(t, func(f *fixture) {
		whenEmpty := f.alarmsRemain()
		f.setAlarms("dead", "a", 1, time.Now().Add(time.Hour))
		if whenEmpty || !f.alarmsRemain() {
			f.t.Fatalf("when it is empty: %t; when it is not: %t", whenEmpty, f.alarmsRemain())
		}
	})
}

func TestARecordOutlastsAListingWhoseAnswerWasDropped(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms("dead", "a", 3, time.Now())
		shown, _ := f.Adoptable(t.Context(), "dead", "", 1001)
		if len(shown) != 3 || !f.alarmsRemain() {
			f.t.Fatalf("%d were shown, and none is taken to remain", len(shown))
		}
	})
}

func TestAHostsOwnHerdIsSeenComing(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms("own", "a", 2*capacity, time.Now().Add(time.Minute))
		early := f.HerdIsNear()
		time.Sleep(42 * time.Second)
		near := f.HerdIsNear()
		f.setAlarms("own", "a", capacity, time.Now().Add(time.Hour))
		if early || !near || f.HerdIsNear() {
			f.t.Fatalf("early: %t; near: %t; once half are put off: %t", early, near, f.HerdIsNear())
		}
	})
}

func TestASmallerHerdCountsIfItsObjectsNeedNoLookup(t *testing.T) {
	withPacer(t, func(f *fixture) {
		due := time.Now().Add(herdAhead + time.Second)
		f.setAlarms("own", "adopted", capacity, due)
		adopted := f.HerdIsNear()
		f.lookUp("a", capacity)
		f.setAlarms("own", "a", capacity, due.Add(time.Second))
		f.setAlarms("own", "adopted", capacity, due.Add(time.Hour))
		if adopted || !f.HerdIsNear() {
			f.t.Fatalf("with adopted alarms: %t; with its own: %t", adopted, f.HerdIsNear())
		}
	})
}

func TestObjectsThatStayBusyKeepNoOtherOut(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.lookUp("a", capacity)
		time.Sleep(openFor - time.Second)
		f.lookUp("a", capacity)
		f.lookUp("b", capacity)
		time.Sleep(2 * time.Second)
		f.expect(3*capacity, 0)
	})
}

func TestAHandOverLeavesAlarmsToTheSuccessor(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms("own", "a", capacity, time.Now())
		f.setAlarms("dead", "b", 1, time.Now())
		f.lookUp("a", capacity)
		time.Sleep(openingLimit)
		synctest.Wait()
		f.Lift()
		f.expect(capacity*3/4, capacity/4)
		if shown := len(f.adopt()); shown > 0 {
			f.t.Fatalf("it was shown %d alarms", shown)
		}
	})
}

func TestADeletedClassHidesNoAlarm(t *testing.T) {
	withPacer(t, func(f *fixture) {
		for i := range maxPages * maxShown {
			f.put(fmt.Sprintf("%salarms/dead/%s/gone/%d/a1", f.group.Prefix, layout.AlarmsFrom(time.Now().Add(-time.Hour)), i))
		}
		f.setAlarms("dead", "a", 1, time.Now())
		if shown := len(f.adopt()); shown != 1 {
			f.t.Fatalf("it was shown %d alarms", shown)
		}
	})
}

func TestACallGoesBeforeTheAlarmsThatWait(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.lookUp("first", 1)
		time.Sleep(time.Second)
		f.lookUp("a", capacity-1)
		f.setAlarms("own", "alarm", 5, time.Now())
		f.lookUp("alarm", 5)
		f.lookUp("call", 1)
		time.Sleep(openFor - time.Second)
		f.expect(capacity+1, 0)
		f.lookUp("call", 1)
		f.expect(capacity+2, 0)
	})
}

func TestAnAlarmWhoseCommitsFailRunsEverMoreRarely(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms("own", "a", 1, time.Now())
		runs := 0
		for began := time.Now(); time.Since(began) < 5*time.Minute; time.Sleep(50 * time.Millisecond) {
			if _, err := f.AwaitRoom(f.t.Context(), f.object("a0")); err == nil {
				runs++
				f.Wrote(f.object("a0"), false)
				f.Wrote(f.object("a0"), false)
			}
		}
		if runs < 8 || runs > 11 {
			t.Errorf("it ran %d times", runs)
		}
		f.Wrote(f.object("a0"), true)
		f.lookUp("a", 1)
		f.expect(1, 0)
	})
}

func TestAlarmsWaitForRoomInTheQuotaAndReadsDoNot(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms("own", "a", 1, time.Now())
		f.overQuota.Store(true)
		f.lookUp("a", 2)
		f.expect(1, 1)
		f.overQuota.Store(false)
		f.lookUp("a", 1)
		f.expect(2, 1)
	})
}
