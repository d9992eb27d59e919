package usage

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

// unsure fails some writes, before or after they land.
type unsure struct {
	memory.Store
	random *rand.Rand
}

func (s *unsure) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	fate := s.random.IntN(6)
	if fate != 0 {
		_, _ = s.Store.Write(ctx, key, value, only)
	}
	if fate <= 1 {
		return "", errors.New("no answer")
	}
	return "", nil
}

func TestWhatWasFlushedIsCountedOnce(t *testing.T) {
	s := &unsure{random: rand.New(rand.NewPCG(1, 2))}
	log := Log{Store: s}
	now := time.Date(2027, 1, 1, 20, 0, 0, 0, time.UTC)
	var flushed int64
	for added := int64(1); added <= 600; added++ {
		now = now.Add(time.Minute)
		log.Add("account/app", Count{Requests: 1})
		if log.Flush(t.Context(), now) == nil {
			flushed = added
		}
		counts, err := Read(t.Context(), s, "account", Period{Last: now, Days: 2})
		if got := counts["account/app"].Requests; err != nil || got < flushed || got > added {
			t.Fatalf("%d are counted, of %d that were added and %d that were flushed (%v)", got, added, flushed, err)
		}
	}
}

func TestAFileOfFormatOneIsRead(t *testing.T) {
	s := new(memory.Store)
	_ = store.Put(t.Context(), s, "usage/2026-12-01/RUN.json", []byte(`{"format":1,"workers":{"account/app":{"requests":3,"waited":1,"errors":0,"cpu_ns":5}}}`))
	counts, err := Read(t.Context(), s, "account", Period{Last: time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC), Days: 1})
	if want := (Count{Requests: 3, Waited: 1, CPU: 5}); err != nil || counts["account/app"] != want {
		t.Errorf("got %+v, %v", counts, err)
	}
}

func TestPlusAddsEveryField(t *testing.T) {
	var count Count
	fields := reflect.ValueOf(&count).Elem()
	for i := range fields.NumField() {
		fields.Field(i).SetInt(int64(i + 1))
	}
	if got := (Count{}).Plus(count, 1); got != count {
		t.Errorf("got %+v", got)
	}
}
