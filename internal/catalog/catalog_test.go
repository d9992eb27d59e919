package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/dir"
)

// watched counts reads, and can make a write look like the retry of itself, or lose its answer.
type watched struct {
	store.Store
	reads atomic.Int32
	retry bool
	// afterWrite, if it is set, runs once a write has landed, and gives its error.
	afterWrite func() error
}

func (w *watched) Get(ctx context.Context, key string) ([]byte, string, error) {
	w.reads.Add(1)
	if err := ctx.Err(); err != nil {
		return nil, "", err
	}
	return w.Store.Get(ctx, key)
}

func (w *watched) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if w.retry {
		_, _ = w.Store.Write(ctx, key, value, only)
	}
	tag, err := w.Store.Write(ctx, key, value, only)
	if err == nil && w.afterWrite != nil {
		return "", w.afterWrite()
	}
	return tag, err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tryOpen(t *testing.T, root, secret string) (*Catalog, *watched, error) {
	plain, err := dir.Open(root)
	must(t, err)
	s := &watched{Store: plain}
	blobs, err := blob.Open(s, t.TempDir())
	must(t, err)
	key, err := clusterkey.Parse(secret)
	must(t, err)
	c, err := Open(t.Context(), s, blobs, key, slog.New(slog.DiscardHandler))
	return c, s, err
}

func open(t *testing.T, root string) (*Catalog, *watched) {
	c, s, err := tryOpen(t, root, "a-key-for-tests-only")
	must(t, err)
	return c, s
}

func addAccount(c *Catalog, name string) error {
	return c.Update(context.Background(), func(tx *Tx) error {
		_, err := tx.CreateAccount(name)
		return err
	})
}

func TestRacingWritersAreSerialized(t *testing.T) {
	root := t.TempDir()
	var won atomic.Int32
	var writers sync.WaitGroup
	for range 4 {
		c, _ := open(t, root)
		writers.Go(func() {
			for i := range 20 {
				if err := addAccount(c, fmt.Sprint("a", i)); err == nil {
					won.Add(1)
				} else if !errors.Is(err, ErrTaken) {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if c, _ := open(t, root); won.Load() != 20 || c.Snapshot().Accounts.Len() != 20 {
		t.Fatalf("%d writes won, and there are %d accounts", won.Load(), c.Snapshot().Accounts.Len())
	}
}

func TestAWriteThatMeetsItsOwnRetryHappensOnce(t *testing.T) {
	c, s := open(t, t.TempDir())
	before := c.Snapshot()
	s.retry = true
	must(t, addAccount(c, "once"))
	if c.Snapshot().Number != 1 || before.Accounts.Len() != 0 {
		t.Fatalf("at change %d; the earlier snapshot has %d accounts", c.Snapshot().Number, before.Accounts.Len())
	}
}

func TestAChangeThatLandedIsReportedSoThoughItsCallerHungUp(t *testing.T) {
	c, s := open(t, t.TempDir())
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	s.afterWrite = func() error {
		hangUp()
		return ctx.Err()
	}
	must(t, c.Update(ctx, func(tx *Tx) error {
		_, err := tx.CreateAccount("landed")
		return err
	}))
	if c.Snapshot().Accounts.Len() != 1 {
		t.Fatal("the node does not have its own change")
	}
}

func TestCheckpointsSaveReadsAndAreNotNeeded(t *testing.T) {
	root := t.TempDir()
	c, _ := open(t, root)
	for i := range 260 {
		must(t, addAccount(c, fmt.Sprint("a", i)))
	}
	must(t, c.compact(t.Context()))
	if again, s := open(t, root); again.Snapshot().Accounts.Len() != 260 || s.reads.Load() > 10 {
		t.Fatalf("%d accounts after %d reads", again.Snapshot().Accounts.Len(), s.reads.Load())
	}
	files, _ := filepath.Glob(filepath.Join(root, checkpointFolder, "*"))
	must(t, os.Truncate(files[0], 2000))
	if again, _ := open(t, root); again.Snapshot().Accounts.Len() != 260 {
		t.Fatalf("%d accounts after damage", again.Snapshot().Accounts.Len())
	}
}

func TestForeignStoresAreRefused(t *testing.T) {
	root := t.TempDir()
	_, s := open(t, root)
	if _, _, err := tryOpen(t, root, "some-other-cluster-key"); !errors.Is(err, ErrWrongKey) {
		t.Errorf("another key: %v", err)
	}
	must(t, store.Create(t.Context(), s, changeKey(1), []byte(`{"format": 4, "ops": "of another shape"}`)))
	if _, _, err := tryOpen(t, root, "a-key-for-tests-only"); err == nil || !strings.Contains(err.Error(), "format 4") {
		t.Errorf("a newer format: %v", err)
	}
}

func TestHistoryIsBoundedButKeepsTheLiveVersion(t *testing.T) {
	c, _ := open(t, t.TempDir())
	key := KeyOf("account", "app")
	must(t, c.Update(t.Context(), func(tx *Tx) error {
		for i := range historyLength + 20 {
			if _, err := tx.AddVersion(key, Version{ID: fmt.Sprint(i), Manifest: blob.ID(fmt.Sprint(i))}); err != nil {
				return err
			}
			if i == 0 {
				_, err := tx.Deploy(key, Deployment{Traffic: []Traffic{{Version: "0", Percent: 100}}})
				must(t, err)
			}
		}
		return nil
	}))
	h, err := c.History(t.Context(), c.Snapshot().Workers.Get(string(key)))
	must(t, err)
	if _, err := h.Find("0"); err != nil || len(h.Versions) != historyLength+1 {
		t.Fatalf("%d versions; the live one: %v", len(h.Versions), err)
	}
}

func TestDamagedBlobsAreNeverReturned(t *testing.T) {
	root := t.TempDir()
	copies := t.TempDir()
	s, _ := dir.Open(root)
	blobs, _ := blob.Open(s, copies)
	id, err := blobs.Put(t.Context(), []byte("content"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(copies, string(id)), []byte("damage"), 0o600))
	if content, err := blobs.Get(t.Context(), id); string(content) != "content" {
		t.Fatalf("got %q (%v)", content, err)
	}
	must(t, os.Remove(filepath.Join(copies, string(id))))
	must(t, store.Put(t.Context(), s, "blobs/"+string(id[:2])+"/"+string(id), []byte("damage")))
	if content, err := blobs.Get(t.Context(), id); err == nil {
		t.Fatalf("got %q", content)
	}
}
