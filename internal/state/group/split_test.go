package group

import (
	"fmt"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

// withUnsplit gives a test an account from store format 1, in a store that has been upgraded. f.ref is its storage Worker.
func withUnsplit(t *testing.T, test func(*testing.T, *fixture, *catalog.Resource)) {
	s := new(memory.Store)
	record := fmt.Appendf(nil, `{"format":1,"key_fingerprint":%q}`, catalogtest.Key().Fingerprint())
	if err := store.Put(t.Context(), s, "cluster.json", record); err != nil {
		t.Fatal(err)
	}
	withGroupOn(t, s, func(t *testing.T, f *fixture) {
		account := f.catalog.Snapshot().FirstAccount()
		database := &catalog.Resource{Account: account, Kind: catalog.KindD1, ID: catalog.NewID(), Name: "shop"}
		f.catalog.Edit(func(tx *catalog.Tx) error { return tx.PutResource(database) })
		f.catalog.Edit(func(tx *catalog.Tx) error { return tx.RefreshStorage(account) })
		if err := f.catalog.Upgrade(t.Context()); err != nil {
			t.Fatal(err)
		}
		f.ref, _ = f.catalog.Snapshot().LiveRef(catalog.Ref{Worker: catalog.StorageOf(account)}, 0)
		test(t, f, database)
	})
}

func TestASplitThatOneNodeBeganIsFinishedByAnother(t *testing.T) {
	withUnsplit(t, func(t *testing.T, f *fixture, database *catalog.Resource) {
		f.borrow(f.a).Release()
		if err := f.catalog.BeginSplit(t.Context(), database.Account); err != nil {
			t.Fatal(err)
		}
		if stage := f.catalog.Snapshot().StageOf(database.Account); stage != catalog.Splitting {
			t.Fatalf("the stage is %d", stage)
		}
		if err := f.b.SplitStorage(t.Context()); err != nil {
			t.Fatal(err)
		}
		snapshot := f.catalog.Snapshot()
		owner := snapshot.StorageFor(database)
		if stopped, _ := f.all()[0].stopped(); stopped.IsZero() || !owner.IsDatabase() || snapshot.Workers.Get(string(owner)) == nil {
			t.Fatalf("the old member was stopped at %v, and the database is in %s", stopped, owner)
		}
	})
}

func TestANodeThatMissedASplitStartsNoOldMember(t *testing.T) {
	withUnsplit(t, func(t *testing.T, f *fixture, database *catalog.Resource) {
		ahead := catalogtest.On(t, f.catalog.Store)
		if err := ahead.BeginSplit(t.Context(), database.Account); err != nil {
			t.Fatal(err)
		}
		_, err := f.a.config.Pool.Acquire(t.Context(), f.ref, admission.Insist, pool.Unpinned)
		if err == nil || !f.all()[0].Ended() {
			t.Fatalf("the member runs, and its start gave %v", err)
		}
	})
}
