package logs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

const (
	app   = catalog.WorkerKey("acme/app")
	other = catalog.WorkerKey("acme/other")
)

// flaky is a store that can be down.
type flaky struct {
	memory.Store
	isDown atomic.Bool
}

func (f *flaky) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if f.isDown.Load() {
		return "", errors.New("down")
	}
	return f.Store.Write(ctx, key, value, only)
}

type fixture struct {
	room atomic.Int64
	*Keeper
	t       *testing.T
	store   flaky
	dropped atomic.Int64
}

func withKeeper(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t}
		f.room.Store(1 << 30)
		f.Keeper = New(Config{
			Store: &f.store, Log: slog.New(slog.DiscardHandler),
			Rate:     func(catalog.WorkerKey) float64 { return 1 },
			Describe: func(catalog.WorkerKey) (string, catalog.LogPolicy) { return "", catalog.LogPolicy{} },
			Room:     func(string) int64 { return f.room.Load() },
			Dropped:  func(catalog.WorkerKey) { f.dropped.Add(1) },
		})
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			f.Run(ctx)
		}()
		test(t, f)
		stop()
		<-ended
		if len(f.held) > 1 || f.held[""] != 0 {
			t.Errorf("it still holds %v", f.held)
		}
	})
}

func (f *fixture) begin(worker catalog.WorkerKey, id string) *Entry {
	return f.Begin(&Record{Time: time.Now(), Worker: worker, ID: id, Event: "fetch"}, 1)
}

func (f *fixture) print(id, text string) {
	f.Print(app, "", id, Line{Time: time.Now(), Text: text}, strings.Clone)
}

// all follows the cursors to the end.
func (f *fixture) all(q Query) (found []Found) {
	q.Worker = app
	q.Since = time.Now().Add(-30 * 24 * time.Hour)
	for {
		page, err := Search(f.t.Context(), &f.store, q, time.Now())
		if err != nil {
			f.t.Fatal(err)
		}
		found = append(found, page.Records...)
		if q.Cursor = page.Cursor; q.Cursor == "" {
			return found
		}
	}
}

func TestLinesAreStoredWithinTenSecondsThoughTheirRequestGoesOn(t *testing.T) {
	withKeeper(t, func(t *testing.T, f *fixture) {
		e := f.begin(app, "ray")
		f.print("ray", "first")
		time.Sleep(9 * time.Second)
		if found := f.all(Query{}); len(found) != 1 || found[0].Outcome != "" || found[0].Lines[0].Text != "first" {
			t.Fatalf("got %+v", found)
		}
		f.End(e, 500, "")
		f.Tell(&Record{Worker: app, ID: "ray", Outcome: threw, Exceptions: []Exception{{Name: "Error"}}})
		time.Sleep(9 * time.Second)
		if found := f.all(Query{Errors: true}); len(found) != 1 || found[0].Outcome != threw || found[0].Status != 500 || found[0].Lines != nil {
			t.Fatalf("got %+v", found)
		}
	})
}

func TestPagesHaveEachRecordOnce(t *testing.T) {
	withKeeper(t, func(t *testing.T, f *fixture) {
		random := rand.New(rand.NewPCG(1, 2))
		var want []string
		for i := range 400 {
			worker := []catalog.WorkerKey{app, other}[random.IntN(2)]
			f.End(f.begin(worker, fmt.Sprint(i)), []int{200, 500}[random.IntN(2)], "")
			if worker == app {
				want = append(want, fmt.Sprint(i))
			}
			time.Sleep([]time.Duration{0, 0, time.Second, 3 * time.Minute}[random.IntN(4)])
		}
		time.Sleep(10 * time.Second)
		slices.Sort(want)
		for _, limit := range []int{1, 7, 1000} {
			var got []string
			for _, r := range f.all(Query{Limit: limit}) {
				got = append(got, r.ID)
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				t.Fatalf("in pages of %d: got %v, want %v", limit, got, want)
			}
		}
	})
}

func TestWhileTheStoreIsDownAFloodIsDroppedAndErrorsAreNot(t *testing.T) {
	withKeeper(t, func(t *testing.T, f *fixture) {
		f.store.isDown.Store(true)
		for i := 0; f.dropped.Load() < 100; i++ {
			f.print(fmt.Sprint(i), strings.Repeat("x", 100_000))
		}
		if f.held["acme"] > maxForAccount {
			t.Fatalf("it holds %d bytes", f.held["acme"])
		}
		f.Tell(&Record{Time: time.Now(), Worker: app, Outcome: threw, Exceptions: []Exception{{Message: `A "needle"`, Stack: strings.Repeat("x", 8000)}}})
		time.Sleep(time.Minute)
		f.store.isDown.Store(false)
		time.Sleep(10 * time.Second)
		if found := f.all(Query{Text: `a "NEEDLE`}); len(found) != 1 {
			t.Fatalf("found %d", len(found))
		}
	})
}

func TestANodeWritesNoMoreThanTheQuotaBetweenTrims(t *testing.T) {
	withKeeper(t, func(t *testing.T, f *fixture) {
		f.room.Store(1000)
		for range 60 {
			f.print("", "a line")
			time.Sleep(8 * time.Second)
		}
		kept, excess, _ := Measure(t.Context(), &f.store, &catalog.Account{ID: app.Account()}, time.Now())
		if kept.Bytes == 0 || kept.Bytes > 1000 || len(excess) > 0 || f.dropped.Load() == 0 {
			t.Fatalf("%d bytes were written, and %d records dropped", kept.Bytes, f.dropped.Load())
		}
	})
}

func TestEveryTextOfARecordTakesRoom(t *testing.T) {
	withKeeper(t, func(t *testing.T, f *fixture) {
		url := strings.Repeat("x", 16<<10)
		for i := range 2 * maxForAccount / len(url) {
			f.print(fmt.Sprint(i), "")
			f.Tell(&Record{Worker: app, ID: fmt.Sprint(i), Event: "fetch", URL: url})
		}
		if f.dropped.Load() == 0 {
			t.Fatal("twice the limit was held")
		}
	})
}

func TestTrimmingGoesByAgeAndThenSparesErrors(t *testing.T) {
	s := new(memory.Store)
	now := time.Now()
	for hours := range 100 {
		made := now.Add(-time.Duration(hours) * time.Hour)
		for _, status := range []int{200, 500}[:1+1/(1+hours%20)] {
			key, _ := NewFile([]*Record{{Worker: app, Status: status}}, made)
			_ = store.Put(t.Context(), s, key, make([]byte, 100))
		}
	}
	account := &catalog.Account{ID: "acme", Quota: catalog.Quota{LogDays: 3, Logs: 1400}}
	kept, err := Trim(t.Context(), s, account, now.Add(time.Minute))
	left, _ := store.List(t.Context(), s, Root)
	hoursOf := func(since time.Time) int { return int(now.Sub(since).Hours()) }
	if err != nil || len(left) != 14 || hoursOf(kept.ErrorsSince) != 60 || hoursOf(kept.Since) != 9 {
		t.Fatalf("%d files are left, and it says %+v, %v", len(left), kept, err)
	}
}

func TestASampleHasItsShareAndWholeFlows(t *testing.T) {
	count := 0
	for i := range 10_000 {
		ray := fmt.Sprintf("%016x-AMS", i)
		if isSampled(ray, 0.1) != isSampled(ray+"/call", 0.1) {
			t.Fatalf("%s is not sampled with its call", ray)
		}
		if isSampled(ray, 0.1) {
			count++
		}
	}
	if count < 900 || count > 1100 {
		t.Fatalf("%d of 10,000 are sampled", count)
	}
}

func FuzzCursors(f *testing.F) {
	f.Add("2026-12-01T09/3000.000-1-A.jsonl.gz:-4")
	s := new(memory.Store)
	now := time.Date(2026, 12, 1, 10, 0, 0, 0, time.UTC)
	key, packed := NewFile([]*Record{{Worker: app}}, now.Add(-time.Minute))
	_ = store.Put(f.Context(), s, key, packed)
	f.Fuzz(func(t *testing.T, cursor string) {
		_, err := Search(t.Context(), s, Query{Worker: app, Since: now.Add(-time.Hour), Cursor: cursor}, now)
		if err != nil && !errors.Is(err, ErrCursor) {
			t.Fatal(err)
		}
	})
}
