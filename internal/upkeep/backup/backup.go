package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

const (
	nameLayout = "20060102T150405.000Z"
	// A part is written when it has itemsInAPart, or is partEvery old.
	itemsInAPart = 5000
	partEvery    = 10 * time.Second
)

// run is a backup that is being made.
type run struct {
	*Vault
	source   store.Store
	progress upkeep.Progress
	// earlier has the items of the last whole backup and of those since, and earlierValues their values. Both are by name.
	earlier       map[string]item
	earlierValues map[string]value
	// chunkSlots bounds the chunks that are in memory.
	chunkSlots *semaphore.Weighted

	mu      sync.Mutex
	summary Summary
	copied  upkeep.Tally
	// has is the vault's data, and needed that which this backup names.
	has, needed map[blob.ID]bool
	// added has the names of this backup's items, and unwritten those items that are in no part yet.
	added     map[string]bool
	unwritten []item
	lastPart  time.Time
}

// Backup copies a store, which may be in use. The catalog is as of one change. Each object and each file is whole, as of some
// moment during the backup. It also returns what it had to write. Only one backup may run to a vault at a time.
func (v *Vault) Backup(ctx context.Context, source store.Store, progress upkeep.Progress) (Summary, upkeep.Tally, error) {
	began := time.Now().UTC()
	r := &run{
		Vault:         v,
		source:        source,
		progress:      progress,
		earlier:       map[string]item{},
		earlierValues: map[string]value{},
		chunkSlots:    semaphore.NewWeighted(atOnce),
		summary:       Summary{Format: format, Name: began.Format(nameLayout), Began: began},
		needed:        map[blob.ID]bool{},
		added:         map[string]bool{},
		lastPart:      began,
	}
	export, err := catalog.ExportFrom(ctx, source)
	if err != nil {
		return r.summary, r.copied, fmt.Errorf("the source: %w", err)
	}
	for _, step := range []func(context.Context) error{
		r.readEarlier,
		func(ctx context.Context) error { return r.copyCatalog(ctx, export) },
		func(ctx context.Context) error { return r.copyBlobs(ctx, export.Snapshot) },
		func(ctx context.Context) error { return r.copyState(ctx, export.Snapshot) },
		r.finish,
	} {
		if err := step(ctx); err != nil {
			return r.summary, r.copied, err
		}
	}
	return r.summary, r.copied, nil
}

func (r *run) readEarlier(ctx context.Context) (err error) {
	if r.has, err = r.data(ctx); err != nil {
		return err
	}
	// Should there be none, its name is empty.
	last, _ := r.Find(ctx, "")
	for entry, err := range store.After(ctx, r.store, partFolder, partFolder+last.Name) {
		if err != nil {
			return err
		}
		// One that is damaged only costs time.
		items, _ := r.readPart(ctx, entry.Key)
		for _, it := range items {
			isThere := true
			it.eachName(func(name blob.ID) { isThere = isThere && r.has[name] })
			if !isThere {
				continue
			}
			r.earlier[it.Name] = it
			for _, v := range it.Values {
				r.earlierValues[v.Key] = v
			}
		}
	}
	return nil
}

// keep gives the vault data, unless it has that. Only then is read called.
func (r *run) keep(ctx context.Context, name blob.ID, read func() ([]byte, error)) error {
	r.mu.Lock()
	has := r.has[name]
	r.mu.Unlock()
	if has {
		return nil
	}
	data, err := read()
	if err != nil {
		return err
	}
	if err := store.Put(ctx, r.store, dataKey(name), data); err != nil {
		return fmt.Errorf("writing to the destination: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.has[name] = true
	r.copied.Keys++
	r.copied.Bytes += int64(len(data))
	return nil
}

func (r *run) keepValue(ctx context.Context, key string, data []byte) (value, error) {
	v := value{Key: key, Sum: blob.Sum(data), Size: int64(len(data))}
	return v, r.keep(ctx, v.Sum, func() ([]byte, error) { return data, nil })
}

func (r *run) hasAdded(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.added[name]
}

// add makes an item part of the backup, once the vault has its data.
func (r *run) add(ctx context.Context, it item) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.added[it.Name] {
		return nil
	}
	r.added[it.Name] = true
	it.eachName(func(name blob.ID) { r.needed[name] = true })
	for _, v := range it.Values {
		r.summary.Keys += int64(1 + len(v.Chunks))
		r.summary.Bytes += v.Size
	}
	r.unwritten = append(r.unwritten, it)
	if len(r.unwritten) < itemsInAPart && time.Since(r.lastPart) < partEvery {
		return nil
	}
	return r.flushLocked(ctx)
}

func (r *run) addValue(ctx context.Context, v value) error {
	return r.add(ctx, item{Name: v.Key, Values: []value{v}})
}

func (r *run) flushLocked(ctx context.Context) error {
	if err := r.writePart(ctx, partKey(r.summary.Name, r.summary.Parts), r.unwritten); err != nil {
		return fmt.Errorf("writing to the destination: %w", err)
	}
	r.summary.Parts++
	r.unwritten = nil
	r.lastPart = time.Now()
	return nil
}

func (r *run) copyCatalog(ctx context.Context, export *catalog.Export) error {
	r.summary.Change = export.Snapshot.Number
	r.summary.Checkpoint = blob.Sum(export.Values[export.Checkpoint])
	r.summary.Fingerprint = export.Fingerprint
	size := func(key string) int64 { return int64(len(export.Values[key])) }
	err := each(ctx, slices.Collect(maps.Keys(export.Values)), "Copying the catalog", r.progress, size, func(ctx context.Context, key string) error {
		v, err := r.keepValue(ctx, key, export.Values[key])
		if err != nil {
			return err
		}
		return r.addValue(ctx, v)
	})
	if err != nil {
		return err
	}
	return r.copyEntries(ctx, "Copying the audit log", export.Archive)
}

func (r *run) copyBlobs(ctx context.Context, snapshot *catalog.Snapshot) (err error) {
	users := snapshot.Blobs(ctx, r.source, func(worker catalog.WorkerKey, id blob.ID, failure error) {
		err = fmt.Errorf("%s of the Worker %s cannot be read: %w. Run the backup again, or else: hearth store check", id.Key(), worker.Name(), failure)
	})
	if err != nil {
		return err
	}
	ids := slices.Collect(maps.Keys(users))
	return each(ctx, ids, "Copying code and assets", r.progress, func(blob.ID) int64 { return 0 }, func(ctx context.Context, id blob.ID) error {
		v, isKnown := r.earlierValues[id.Key()]
		if !isKnown {
			content, err := blob.Fetch(ctx, r.source, id)
			if err != nil {
				return fmt.Errorf("%s, which the Worker %s needs: %w", id.Key(), users[id].Name(), err)
			}
			if v, err = r.keepValue(ctx, id.Key(), content); err != nil {
				return err
			}
		}
		return r.addValue(ctx, v)
	})
}

// finish writes the summary, once it has seen that the vault has all else.
func (r *run) finish(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.flushLocked(ctx); err != nil {
		return err
	}
	has, err := r.data(ctx)
	parts, partsErr := store.List(ctx, r.store, path.Dir(partKey(r.summary.Name, 0))+"/")
	if err := errors.Join(err, partsErr); err != nil {
		return err
	}
	maps.DeleteFunc(r.needed, func(name blob.ID, _ bool) bool { return has[name] })
	if len(r.needed) > 0 || len(parts) != r.summary.Parts {
		return errors.New("the destination has lost some of what was written. Is another backup running to it? Run this one again")
	}
	r.summary.Ended = time.Now().UTC()
	text, _ := json.Marshal(r.summary)
	return store.Put(ctx, r.store, summaryFolder+r.summary.Name+".json", text)
}
