package upkeep

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/layout"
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

func TestADamagedRecordSavesEveryChunkOfItsAccountAndNoOther(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		chunk := f.putChunk("perhaps-named", "")
		f.put(f.account+"files/value", []byte("no record"))
		var others []string
		for _, id := range []string{"0", "z"} {
			other := f
			other.account = layout.AccountPrefix(id)
			others = append(others, other.putChunk("unnamed", ""))
		}
		time.Sleep(2 * Grace)
		_, err := Collect(t.Context(), f.Store, Grace, func(string, float64) {})
		if err == nil || !strings.Contains(err.Error(), "files/value is damaged") {
			t.Errorf("got %v", err)
		}
		f.expectStored(true, chunk)
		f.expectStored(false, others...)
	})
}

func TestACollectionThatFailsIsTriedAgainSoon(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		chunk := f.putChunk("unnamed", "")
		damaged := f.put(f.account+"files/value", []byte("no record"))
		time.Sleep(2 * Grace)
		go KeepCollecting(t.Context(), f.Store, f.Catalog.Catalog, func() bool { return true }, slog.New(slog.DiscardHandler))
		time.Sleep(time.Hour + time.Minute)
		f.expectStored(true, chunk)
		f.put(damaged, new(layout.Record).Encode())
		time.Sleep(2 * time.Hour)
		f.expectStored(false, chunk)
	})
}

func TestANodeCollectsOnceADayAndOnlyInItsTurn(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		var myTurn atomic.Bool
		go KeepCollecting(t.Context(), f.Store, f.Catalog.Catalog, myTurn.Load, slog.New(slog.DiscardHandler))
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

// counted counts the reads and the listings of state.
type counted struct {
	store.Backend
	gets, scans atomic.Int32
}

func (c *counted) Get(ctx context.Context, key string) ([]byte, string, error) {
	if strings.HasPrefix(key, layout.Root) {
		c.gets.Add(1)
	}
	return c.Backend.Get(ctx, key)
}

func (c *counted) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	c.scans.Add(1)
	return c.Backend.Scan(ctx, prefix, after, limit)
}

func TestACollectionReadsOnlyTheRecordsThatHaveChanged(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		var kept []string
		for i := range 50 {
			kept = append(kept, f.putChunk(fmt.Sprint("old", i), fmt.Sprint("files/", i)))
		}
		f.collectAfter(2 * Grace)
		// The new record has the size of the old one.
		replaced := kept[0]
		kept[0] = f.putChunk("new0", "files/0")
		time.Sleep(2 * Grace)
		s := &counted{Backend: f.Store}
		if _, err := Collect(t.Context(), s, Grace, func(string, float64) {}); err != nil || s.gets.Load() != 1 {
			t.Errorf("it read %d records (%v)", s.gets.Load(), err)
		}
		f.expectStored(true, kept...)
		f.expectStored(false, replaced)

		f.put(indexKey(f.Snapshot().FirstAccount()), []byte("damaged"))
		f.collectAfter(Grace)
		f.expectStored(true, kept...)
	})
}

func TestAnAccountIsMeasuredOnlyWhenItCouldHaveCrossedItsQuota(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		id := f.Snapshot().FirstAccount()
		err := f.Update(t.Context(), func(tx *catalog.Tx) error {
			_, err := tx.EditAccount(id, func(a *catalog.Account) { a.Quota.Storage = 1000 })
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		s := &counted{Backend: f.Store}
		written := Written{Runs: "one node", Bytes: map[string]int64{}}
		quotas := Quotas{Store: s, Catalog: f.Catalog.Catalog, Written: func(context.Context) Written { return written }}
		write := func(key string, size int) {
			f.put(f.account+key, make([]byte, size))
			written.Bytes[id] += int64(max(size, 1))
		}
		expect := func(when string, measured bool, fullness catalog.Fullness) {
			t.Helper()
			time.Sleep(QuotasEvery)
			err := quotas.Update(t.Context())
			got := f.Snapshot().Accounts.Get(id).Fullness
			if scans := s.scans.Swap(0); err != nil || scans > 0 != measured || got != fullness {
				t.Errorf("%s: %d listings, and the fullness %d (%v)", when, scans, got, err)
			}
		}
		expect("at first", true, 0)
		write("a", 600)
		expect("well within it", false, 0)
		write("a", 600)
		expect("after an overwrite that could have crossed it", true, 0)
		write("b", 600)
		expect("after crossing it", true, catalog.Over)
		expect("while nothing changes", false, catalog.Over)
		write("b", 0)
		expect("after making room", true, 0)
		f.put(f.account+"c", make([]byte, 600))
		written.Runs = "another node"
		expect("after a node died with its count", true, catalog.Over)
	})
}

func TestARetiredSnapshotKeepsItsChunksForADay(t *testing.T) {
	withStore(t, func(_ *testing.T, f fixture) {
		f.putChunk("shared", "")
		time.Sleep(2 * Grace)
		chunk := layout.NewChunk("shared", []byte("shared"))
		retired := f.put(f.account+"retired/one", (&layout.Record{Chunks: []layout.Chunk{chunk}}).Encode())
		f.collectAfter(retiredLife - time.Minute)
		f.expectStored(true, f.account+chunk.Key())
		f.collectAfter(2 * time.Minute)
		f.expectStored(false, f.account+chunk.Key(), retired)
	})
}

func TestOnlySummariesThatAreOutOfDateAreCollected(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		file := f.put(f.account+"files/name!", new(layout.Record).Encode())
		_, tag, _ := f.Store.Get(t.Context(), file)
		current := f.put(layout.SummaryKey(file, tag, new(layout.Record)), nil)
		outdated := f.put(layout.SummaryKey(file, "earlier", new(layout.Record)), nil)
		f.collectAfter(2 * Grace)
		f.expectStored(true, current)
		f.expectStored(false, outdated)
	})
}

func TestOnlyOldTombstonesAreCollected(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		old := f.put(f.account+"files/old!", layout.Tombstone())
		empty := f.put(f.account+"files/empty!", new(layout.Record).Encode())
		time.Sleep(2 * Grace)
		young := f.put(f.account+"files/young!", layout.Tombstone())
		f.collectAfter(time.Minute)
		f.expectStored(false, old)
		f.expectStored(true, young, empty)
	})
}

func TestChunksThatOnlyAwaitCollectionCountTowardNoQuota(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		id := f.Snapshot().FirstAccount()
		err := f.Update(t.Context(), func(tx *catalog.Tx) error {
			_, err := tx.EditAccount(id, func(a *catalog.Account) { a.Quota.Storage = 5000 })
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		quotas := Quotas{Store: f.Store, Catalog: f.Catalog.Catalog, Written: func(context.Context) Written { return Written{} }}
		putLarge := func(chunk, record string, want catalog.Fullness) {
			t.Helper()
			f.put(f.putChunk(chunk, record), make([]byte, 3000))
			time.Sleep(QuotasEvery)
			err := quotas.Update(t.Context())
			if got := f.Snapshot().Accounts.Get(id).Fullness; err != nil || got != want {
				t.Errorf("after %s: the fullness is %d (%v)", chunk, got, err)
			}
		}
		putLarge("first", "files/a", 0)
		putLarge("replacement", "files/a", 0)
		putLarge("deleted", "retired/b", 0)
		putLarge("second", "files/c", catalog.Over)
	})
}
