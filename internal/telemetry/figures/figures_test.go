package figures

import (
	"context"
	"maps"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

const app = catalog.WorkerKey("acme/app")

func TestPercentilesAreWithinATenth(t *testing.T) {
	var f Figure
	for millis := range 1000 {
		f.addLatency(bucketOf(time.Duration(millis+1)*time.Millisecond), 1)
	}
	for _, share := range []float64{0.01, 0.5, 0.9, 0.99} {
		if got := f.Percentile(share); math.Abs(got/(1000*share)-1) > 0.1 {
			t.Errorf("%v are within %v ms", share, got)
		}
	}
}

func TestEachRequestIsCountedOnceWhereverItsFigureIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(memory.Store)
		meterOf := catalog.NewSnapshot().MeterOf
		nodes := []*Counter{NewCounter(s, meterOf), NewCounter(s, meterOf)}
		reader := NewReader(s, func(_ context.Context, workers []catalog.WorkerKey) map[string]ByWorker {
			all := nodes[0].Recent(workers)
			maps.Copy(all, nodes[1].Recent(workers))
			return all
		})
		began := time.Now()
		requests := func() (count int64) {
			err := reader.Each(t.Context(), []catalog.WorkerKey{app}, began, func(_ time.Time, found ByWorker) { count += found.of(app).Requests })
			if err != nil {
				t.Fatal(err)
			}
			return count
		}
		for turn := range int64(700) {
			nodes[turn%2].Served(app, time.Millisecond, false)
			nodes[0].Served("acme/other", time.Millisecond, false)
			time.Sleep(25 * time.Second)
			for _, n := range nodes {
				_ = n.Flush(t.Context(), time.Now(), false)
			}
			if turn%72 == 0 {
				_ = JoinHours(t.Context(), s, time.Now())
			}
			if turn%7 < 2 && requests() != turn+1 {
				t.Fatalf("%d of %d are counted", requests(), turn+1)
			}
		}
		for _, later := range []struct {
			after time.Duration
			files int
		}{{4 * time.Hour, 5}, {Retention + 2*time.Hour, 0}} {
			_ = JoinHours(t.Context(), s, time.Now().Add(later.after))
			if keys, _ := store.List(t.Context(), s, Root); len(keys) != later.files {
				t.Fatalf("after %v there are %d files", later.after, len(keys))
			}
		}
	})
}
