package backup

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

func quietly(string, float64) {}

// withVault gives a test a store with a Worker and a file of one chunk, and an empty vault.
func withVault(t *testing.T, test func(t *testing.T, source *catalogtest.Catalog, v *Vault)) {
	synctest.Test(t, func(t *testing.T) {
		source := catalogtest.New(t)
		source.Deploy("app")
		putFile(t, source, "first")
		v, err := Open(t.Context(), new(memory.Store), true)
		must(t, err)
		test(t, source, v)
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fileKey(c *catalogtest.Catalog) string {
	return layout.FilePrefix(c.Snapshot().FirstAccount(), "r2/bucket/file") + layout.NameEnd
}

func chunkKey(c *catalogtest.Catalog, chunk layout.Chunk) string {
	return layout.AccountPrefix(c.Snapshot().FirstAccount()) + chunk.Key()
}

func putFile(t *testing.T, c *catalogtest.Catalog, text string) {
	chunk := layout.NewChunk(catalog.NewID(), []byte(text))
	record := layout.Record{Size: chunk.Size, ETag: `"` + text + `"`, Chunks: []layout.Chunk{chunk}}
	must(t, store.Put(t.Context(), c.Store, chunkKey(c, chunk), []byte(text)))
	must(t, store.Put(t.Context(), c.Store, fileKey(c), record.Encode()))
}

func backUp(t *testing.T, v *Vault, source *catalogtest.Catalog) (Summary, upkeep.Tally) {
	time.Sleep(2 * time.Hour)
	summary, copied, err := v.Backup(t.Context(), source.Store, quietly)
	must(t, err)
	return summary, copied
}

func expectRestored(t *testing.T, v *Vault, s Summary, want string) {
	t.Helper()
	to := new(memory.Store)
	must(t, v.Restore(t.Context(), s, to, quietly))
	c := catalogtest.On(t, to)
	value, _, err := to.Get(t.Context(), fileKey(c))
	must(t, err)
	record, err := layout.ParseRecord(value)
	must(t, err)
	text, _, err := to.Get(t.Context(), chunkKey(c, record.Chunks[0]))
	if string(text) != want || c.Snapshot().Workers.Get(string(c.KeyOf("app"))) == nil {
		t.Errorf("the file has %q (%v), or the Worker is missing", text, err)
	}
}

func TestEachBackupRestoresItsOwnMomentAndCopiesOnlyWhatIsNew(t *testing.T) {
	withVault(t, func(t *testing.T, source *catalogtest.Catalog, v *Vault) {
		first, _ := backUp(t, v, source)
		if _, copied := backUp(t, v, source); copied.Keys != 0 {
			t.Errorf("with nothing changed, it copied %+v", copied)
		}
		putFile(t, source, "second")
		second, _ := backUp(t, v, source)
		expectRestored(t, v, first, "first")
		expectRestored(t, v, second, "second")
	})
}

func TestARestoredQueueIsSentItsSettingsAgain(t *testing.T) {
	withVault(t, func(t *testing.T, source *catalogtest.Catalog, v *Vault) {
		queue := catalog.Resource{
			Account: source.Snapshot().FirstAccount(), Kind: catalog.KindQueue, ID: catalog.NewID(), Name: "jobs", Queue: &catalog.Queue{Log: "jobs"},
		}
		must(t, source.Update(t.Context(), func(tx *catalog.Tx) error { return tx.PutResource(&queue) }))
		summary, _ := backUp(t, v, source)
		to := new(memory.Store)
		must(t, v.Restore(t.Context(), summary, to, quietly))
		unsent := func(c *catalogtest.Catalog) int { return len(slices.Collect(c.Snapshot().UnsentQueues())) }
		before := unsent(source)
		if after := unsent(catalogtest.On(t, to)); before != 0 || after != 1 {
			t.Errorf("%d queues were unsent before, and %d are after", before, after)
		}
	})
}

func TestPruningKeepsAllThatTheNewestBackupsNeed(t *testing.T) {
	withVault(t, func(t *testing.T, source *catalogtest.Catalog, v *Vault) {
		backUp(t, v, source)
		putFile(t, source, "second")
		second, _ := backUp(t, v, source)
		before, _ := v.data(t.Context())
		must(t, v.Prune(t.Context(), 1, quietly))
		after, _ := v.data(t.Context())
		if left, _ := v.List(t.Context()); len(left) != 1 || len(after) >= len(before) {
			t.Errorf("%d backups are left, with %d of %d values", len(left), len(after), len(before))
		}
		expectRestored(t, v, second, "second")
	})
}

func TestNeitherAVaultNorARestoreTakesAPlaceThatIsInUse(t *testing.T) {
	withVault(t, func(t *testing.T, source *catalogtest.Catalog, v *Vault) {
		summary, _ := backUp(t, v, source)
		if _, err := Open(t.Context(), source.Store, true); err == nil {
			t.Error("a cluster's store became a vault")
		}
		if err := v.Restore(t.Context(), summary, source.Store, quietly); err == nil || !strings.Contains(err.Error(), "not empty") {
			t.Errorf("got %v", err)
		}
	})
}

func TestADamagedBackupGivesNoStoreThatANodeWouldOpen(t *testing.T) {
	withVault(t, func(t *testing.T, source *catalogtest.Catalog, v *Vault) {
		summary, _ := backUp(t, v, source)
		keys, _ := store.List(t.Context(), v.store, dataFolder)
		must(t, store.Put(t.Context(), v.store, keys[0], []byte("damaged")))
		to := new(memory.Store)
		err := v.Restore(t.Context(), summary, to, quietly)
		if _, _, unmarked := to.Get(t.Context(), catalog.CopyMarker); err == nil || unmarked != nil {
			t.Errorf("the restore gave %v, and its marker %v", err, unmarked)
		}
	})
}
