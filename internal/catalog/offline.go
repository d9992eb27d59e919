package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// These read a store without its cluster key, and write nothing.

// CopyMarker is in a store while `hearth store copy` or `restore` fills it.
const CopyMarker = "copying.json"

// CheckStore fails unless the store is a whole cluster's, in a format that this release reads.
func CheckStore(ctx context.Context, s store.Store) error {
	record, err := readClusterRecord(ctx, s)
	if record.Migrating {
		return ErrNotMigrated
	}
	return err
}

// readClusterRecord fails unless the store is a whole cluster's, of this format or an earlier one.
func readClusterRecord(ctx context.Context, s store.Store) (record clusterRecord, _ error) {
	if err := checkWhole(ctx, s); err != nil {
		return record, err
	}
	data, _, err := s.Get(ctx, clusterRecordKey)
	if errors.Is(err, store.ErrNotFound) {
		return record, errors.New("it has no " + clusterRecordKey +
			", so it is no cluster's store. A node's default store is the folder \"store\" in its --data")
	}
	if err == nil {
		err = decode("the store's "+clusterRecordKey, data, &record)
	}
	return record, err
}

func checkWhole(ctx context.Context, s store.Store) error {
	_, _, err := s.Get(ctx, CopyMarker)
	if err == nil {
		return errors.New("the store is a copy that was not finished. Run hearth store copy or restore again")
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// Load reads the catalog. With everything it replays the archive and the whole log, and not from a checkpoint.
func Load(ctx context.Context, s store.Store, everything bool) (*Snapshot, error) {
	if err := CheckStore(ctx, s); err != nil {
		return nil, err
	}
	c := newCatalog(s, slog.New(slog.DiscardHandler))
	c.ignoreCheckpoints = everything
	var keys []string
	err := c.skipTo(ctx, 0)
	if err == nil && everything {
		keys, err = store.List(ctx, s, logFolder)
	}
	if err != nil {
		return nil, err
	}
	last, err := c.Sync(ctx)
	if err == nil && len(keys) > 0 && numberOfChange(keys[len(keys)-1]) > last.Number {
		err = fmt.Errorf("%s is missing, and later changes are there", changeKey(last.Number+1))
	}
	return last, err
}

// Blobs returns every blob that the snapshot leads to, with a Worker that needs it.
// It reads the documents among them, and tells unreadable of those that it cannot.
func (s *Snapshot) Blobs(
	ctx context.Context, remote store.Store, unreadable func(WorkerKey, blob.ID, error),
) map[blob.ID]WorkerKey {
	var mu sync.Mutex
	found := map[blob.ID]WorkerKey{}
	read := map[blob.ID]bool{}
	// visit notes a blob, and reads it into a value if it is a document.
	visit := func(w *Worker, id blob.ID, into any) {
		mu.Lock()
		// Whoever read a document first goes on to what it names.
		isRead := read[id]
		found[id] = w.Key
		if into != nil {
			read[id] = true
		}
		mu.Unlock()
		if id == "" || into == nil || isRead {
			return
		}
		data, err := blob.Fetch(ctx, remote, id)
		if err == nil {
			err = decode("it", data, into)
		}
		mu.Lock()
		if err != nil {
			unreadable(w.Key, id, err)
		}
		mu.Unlock()
	}
	var walks errgroup.Group
	walks.SetLimit(16)
	for _, w := range s.Workers.Prefix("") {
		walks.Go(func() error {
			walk(w, func(id blob.ID, into any) { visit(w, id, into) })
			return nil
		})
	}
	_ = walks.Wait()
	delete(found, "")
	return found
}

// WorkersChangedSince returns a snapshot that has only the Workers which an earlier one lacks, or has otherwise.
func (s *Snapshot) WorkersChangedSince(earlier *Snapshot) *Snapshot {
	changed := NewSnapshot()
	keepRows(&s.Workers, &changed.Workers, func(key string, w *Worker) bool { return w != earlier.Workers.Get(key) })
	return changed
}

func walk(w *Worker, visit func(id blob.ID, into any)) {
	var history History
	visit(w.History, &history)
	manifests := map[blob.ID]bool{}
	indexes := map[blob.ID]bool{}
	for _, t := range w.Live {
		manifests[t.Manifest] = true
	}
	for _, v := range history.Versions {
		manifests[v.Manifest] = true
	}
	for id := range manifests {
		var m Manifest
		visit(id, &m)
		for _, content := range m.blobs() {
			visit(content.Blob, nil)
		}
		if m.Assets != nil {
			indexes[m.Assets.Index] = true
		}
	}
	for id := range indexes {
		var index AssetIndex
		visit(id, &index)
		for _, file := range index.Files {
			visit(file.Blob, nil)
		}
	}
}
