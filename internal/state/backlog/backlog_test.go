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
	t         *testing.T
	store     *memory.Store
	group     layout.Group
	nearLimit atomic.Bool
	// opened and refused count the lookups that have ended.
	opened, refused atomic.Int64
	lookups         sync.WaitGroup
}

func withPacer(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, store: new(memory.Store), group: layout.GroupOf("account/app", []string{"class"})}
		f.Pacer = New(Config{
			Store:         f.store,
			Group:         f.group,
			Memory:        capacity * objectMemory,
			NearLimit:     f.nearLimit.Load,
			RunsElsewhere: func(leader []byte) bool { return string(leader) == "elsewhere" },
		})
		test(f)
		f.lookups.Wait()
	})
}

func (f *fixture) leader(object string) string {
	return f.group.AccountPrefix + "objects/" + f.group.Classes[0] + "/" + object + "/" + layout.LeaderFile
}

func (f *fixture) put(in store.Store, key, value string) {
	if err := store.Put(f.t.Context(), in, key, []byte(value)); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) setAlarms(in store.Store, instance, name string, count int, due time.Time) {
	for i := range count {
		f.put(in, fmt.Sprintf("%salarms/%s/%s/%s/%s%d/a1", f.group.Prefix, instance, layout.AlarmsFrom(due), f.group.Classes[0], name, i), "")
	}
}

// lookUp returns when each lookup has ended or is waiting.
func (f *fixture) lookUp(name string, count int) {
	for i := range count {
		f.lookups.Go(func() {
			if _, _, err := f.Get(f.t.Context(), f.leader(fmt.Sprint(name, i))); errors.Is(err, ErrFull) {
				f.refused.Add(1)
			} else {
				f.opened.Add(1)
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

// adopt is one of workerd's rounds. It returns how many alarms it was shown.
func (f *fixture) adopt() int {
	shown, err := f.Scan(f.t.Context(), f.group.Prefix+"alarms/dead/", "", 1001)
	for _, entry := range shown {
		f.put(f, strings.Replace(entry.Key, "/dead/", "/own/", 1), "")
		err = errors.Join(err, f.Delete(f.t.Context(), entry.Key))
	}
	if err != nil {
		f.t.Fatal(err)
	}
	return len(shown)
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
		f.put(f, strings.Replace(f.leader("b0"), layout.LeaderFile, "log/1", 1), "pages")
		f.lookUp("b", 1)
		f.expect(capacity+1, 0)
	})
}

func TestObjectsThatRunElsewhereTakeNoRoom(t *testing.T) {
	withPacer(t, func(f *fixture) {
		for i := range 2 * capacity {
			f.put(f.store, f.leader(fmt.Sprint("a", i)), "elsewhere")
		}
		f.lookUp("a", 2*capacity)
		f.expect(2*capacity, 0)
	})
}

func TestAlarmsLeaveRoomForCalls(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms(f, "own", "a", capacity, time.Now())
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
		f.setAlarms(f, "own", "a", alarmsAtOnce, time.Now())
		f.setAlarms(f, "own", "b", 2, time.Now())
		f.lookUp("a", alarmsAtOnce)
		f.lookUp("b", 2)
		f.put(f, f.leader("a0"), "here")
		f.expect(alarmsAtOnce, 0)
		f.put(f, strings.Replace(f.leader("a0"), layout.LeaderFile, "snapshot/1", 1), "pages")
		f.expect(alarmsAtOnce+1, 0)
	})
}

func TestDeadMembersFoldersShareTheRoom(t *testing.T) {
	withPacer(t, func(f *fixture) {
		const folders = 8
		shown := 0
		for round := range 2 {
			time.Sleep(backlogEvery)
			shown = 0
			for i := range folders {
				name := fmt.Sprint("dead", i)
				if round == 0 {
					f.setAlarms(f.store, name, name+"-", capacity, time.Now())
				}
				entries, _ := f.Scan(t.Context(), f.group.Prefix+"alarms/"+name+"/", "", 1001)
				shown += len(entries)
			}
		}
		if shown != capacity/2 {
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

func TestAHerdIsAdoptedAtAPace(t *testing.T) {
	withPacer(t, func(f *fixture) {
		const herd = 3000
		due := time.Now().Add(time.Hour)
		record := f.group.MemberKey("dead")
		isKept := func() bool {
			_ = f.Delete(t.Context(), record)
			_, _, err := f.store.Get(t.Context(), record)
			return err == nil
		}
		f.put(f.store, record, "{}")
		f.setAlarms(f.store, "dead", "a", herd, due)
		f.setAlarms(f.store, "dead", "later", 3, due.Add(time.Minute))
		adopted := 0
		for ; time.Now().Before(due); time.Sleep(5 * time.Second) {
			adopted += f.adopt()
			if f.HerdIsNear() || !isKept() {
				f.t.Fatal("adoption has made a herd, or the dead member's record is gone")
			}
		}
		if adopted != capacity/8+3 {
			f.t.Fatalf("%d were adopted before they were due", adopted)
		}
		for shown := f.adopt(); shown > 0; shown = f.adopt() {
			if shown > capacity/2 {
				f.t.Fatalf("%d were shown at once", shown)
			}
			adopted += shown
			if isKept() && f.adopt() > 0 {
				f.t.Fatal("the folder was read again at once")
			}
			time.Sleep(backlogEvery)
		}
		if adopted != herd+3 || isKept() {
			f.t.Fatalf("%d were adopted in all", adopted)
		}
	})
}

func TestARecordOutlastsAListingWhoseAnswerWasDropped(t *testing.T) {
	withPacer(t, func(f *fixture) {
		record := f.group.MemberKey("dead")
		f.put(f.store, record, "{}")
		f.setAlarms(f.store, "dead", "a", 3, time.Now())
		shown, _ := f.Scan(t.Context(), f.group.Prefix+"alarms/dead/", "", 1001)
		_ = f.Delete(t.Context(), record)
		if _, _, err := f.store.Get(t.Context(), record); len(shown) != 3 || err != nil {
			f.t.Fatalf("%d were shown, and of the record: %v", len(shown), err)
		}
	})
}

func TestAnInstancesOwnHerdIsSeenComing(t *testing.T) {
	withPacer(t, func(f *fixture) {
		f.setAlarms(f, "own", "a", 2*capacity, time.Now().Add(time.Minute))
		early := f.HerdIsNear()
		time.Sleep(42 * time.Second)
		near := f.HerdIsNear()
		f.setAlarms(f, "own", "a", capacity, time.Now().Add(time.Hour))
		if early || !near || f.HerdIsNear() {
			f.t.Fatalf("early: %t; near: %t; once half are put off: %t", early, near, f.HerdIsNear())
		}
	})
}

func TestASmallerHerdCountsIfItsObjectsNeedNoLookup(t *testing.T) {
	withPacer(t, func(f *fixture) {
		due := time.Now().Add(herdAhead + time.Second)
		f.setAlarms(f, "own", "adopted", capacity, due)
		adopted := f.HerdIsNear()
		f.lookUp("a", capacity)
		f.setAlarms(f, "own", "a", capacity, due.Add(time.Second))
		f.setAlarms(f, "own", "adopted", capacity, due.Add(time.Hour))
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
		f.setAlarms(f, "own", "a", capacity, time.Now())
		f.setAlarms(f.store, "dead", "b", 1, time.Now())
		f.lookUp("a", capacity)
		time.Sleep(openingLimit)
		synctest.Wait()
		f.Lift()
		f.expect(capacity*3/4, capacity/4)
		if shown := f.adopt(); shown > 0 {
			f.t.Fatalf("it was shown %d alarms", shown)
		}
	})
}

func TestADeletedClassHidesNoAlarm(t *testing.T) {
	withPacer(t, func(f *fixture) {
		for i := range maxPages * maxShown {
			f.put(f.store, fmt.Sprintf("%salarms/dead/%s/gone/%d/a1", f.group.Prefix, layout.AlarmsFrom(time.Now().Add(-time.Hour)), i), "")
		}
		f.setAlarms(f.store, "dead", "a", 1, time.Now())
		if shown := f.adopt(); shown != 1 {
			f.t.Fatalf("it was shown %d alarms", shown)
		}
	})
}
