package upkeep

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

type fixture struct {
	*catalogtest.Catalog
	t *testing.T
	// account is the folder of the first account's state.
	account string
}

func withStore(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		c := catalogtest.New(t)
		test(t, fixture{Catalog: c, t: t, account: layout.Root + c.Snapshot().FirstAccount() + "/"})
	})
}

func (f fixture) put(key string, value []byte) string {
	err := store.Put(f.t.Context(), f.Store, key, value)
	if err != nil {
		f.t.Fatal(err)
	}
	return key
}

func (f fixture) collectAfter(wait time.Duration) {
	f.t.Helper()
	time.Sleep(wait)
	_, err := Collect(f.t.Context(), f.Store, Grace, func(string, float64) {})
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) expectStored(want bool, keys ...string) {
	f.t.Helper()
	for _, key := range keys {
		_, _, err := f.Store.Get(f.t.Context(), key)
		if (err == nil) != want {
			f.t.Errorf("%s: stored is %t", key, !want)
		}
	}
}

// putChunk stores a chunk, and a record that names it unless recordKey is empty.
func (f fixture) putChunk(id, recordKey string) string {
	chunk := layout.NewChunk(id, []byte(id))
	if recordKey != "" {
		record := layout.Record{Size: chunk.Size, Chunks: []layout.Chunk{chunk}}
		f.put(f.account+recordKey, record.Encode())
	}
	return f.put(f.account+chunk.Key(), []byte(id))
}

func TestOnlyWhatNothingNamesIsCollectedAndOnlyAfterItsGrace(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		ref := f.Deploy("app", "Counter")
		m, _ := f.Manifest(t.Context(), ref.Manifest)
		needed := []string{
			ref.Manifest.Key(),
			f.put(f.account+"objects/"+layout.ClassFolder(m.UniqueKeys()[0])+"/one/log/1", []byte("x")),
			f.putChunk("named", "files/value"),
		}
		unneeded := []string{
			f.put(f.account+"objects/deleted/one/log/1", []byte("x")),
			f.putChunk("unnamed", ""),
			f.put("temp/left", nil),
		}
		f.collectAfter(Grace - time.Minute)
		f.expectStored(true, unneeded...)
		f.collectAfter(2 * time.Minute)
		f.expectStored(false, unneeded...)
		f.expectStored(true, needed...)
	})
}

func TestAnUploadKeepsItsChunksForAWeek(t *testing.T) {
	withStore(t, func(_ *testing.T, f fixture) {
		chunk := f.putChunk("part", "uploads/one/1")
		f.collectAfter(uploadLife - time.Minute)
		f.expectStored(true, chunk)
		f.collectAfter(2 * time.Minute)
		f.expectStored(false, chunk)
	})
}

func TestABlobCanStillBeReadForAGraceAfterItIsSetAside(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		id := blob.Sum([]byte("code"))
		f.put(id.Key(), []byte("code"))
		f.collectAfter(Grace + time.Minute)
		f.expectStored(false, id.Key())
		if _, err := blob.Fetch(t.Context(), f.Store, id); err != nil {
			t.Errorf("a deploy that had just found it would fail: %v", err)
		}
		f.collectAfter(Grace + time.Minute)
		if _, err := blob.Fetch(t.Context(), f.Store, id); err == nil {
			t.Error("it is never deleted")
		}
	})
}

func TestADamagedRecordSavesEveryChunk(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		chunk := f.putChunk("perhaps-named", "")
		f.put(f.account+"files/value", []byte("no record"))
		time.Sleep(2 * Grace)
		_, err := Collect(t.Context(), f.Store, Grace, func(string, float64) {})
		if err == nil || !strings.Contains(err.Error(), "files/value is damaged") {
			t.Errorf("got %v", err)
		}
		f.expectStored(true, chunk)
	})
}

func TestANodeCollectsOnceADayAndOnlyInItsTurn(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		var myTurn atomic.Bool
		go KeepCollecting(t.Context(), f.Store, myTurn.Load, slog.New(slog.DiscardHandler))
		first := f.put("temp/first", nil)
		time.Sleep(2*collectEvery + time.Minute)
		f.expectStored(true, first)
		myTurn.Store(true)
		time.Sleep(time.Hour)
		f.expectStored(false, first)

		second := f.put("temp/second", nil)
		time.Sleep(collectEvery - time.Hour)
		f.expectStored(true, second)
		time.Sleep(2 * time.Hour)
		f.expectStored(false, second)
	})
}
