package upkeep

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
)

// A purge erases what has been deleted, without the grace that a collection gives.

// PurgeEvery is how often Purger.PurgeDue should be called.
const PurgeEvery = time.Second

// purgePause spaces the tries after a failure, as each reads the catalog's whole history.
var purgePause = backoff.Doubling{First: 10 * time.Second, Max: time.Hour}

// Purger erases deleted accounts. Each step can be cut off, and done again by another node.
type Purger struct {
	Store             store.Backend
	Catalog           *catalog.Catalog
	PurgeCertificates func(ctx context.Context, account string) error
	Log               *slog.Logger

	pause    time.Duration
	failedAt time.Time
}

// PurgeDue purges the accounts whose retention is over.
func (p *Purger) PurgeDue(ctx context.Context) {
	if time.Since(p.failedAt) < p.pause {
		return
	}
	hasFailed := false
	for id, account := range p.Catalog.Snapshot().Accounts.Prefix("") {
		if !account.IsDueForPurge(time.Now()) {
			continue
		}
		if err := p.purge(ctx, id); err == nil {
			p.Log.Info("purged a deleted account", "account", id)
		} else if ctx.Err() == nil {
			hasFailed = true
			p.Log.Warn("cannot purge a deleted account; it is tried again", "account", id, "error", err)
		}
	}
	if hasFailed {
		p.failedAt = time.Now()
		p.pause = purgePause.After(p.pause)
	} else {
		p.pause = 0
	}
}

func (p *Purger) purge(ctx context.Context, account string) error {
	// After this, no node can bring the account back, whatever its clock says.
	err := p.Catalog.Update(ctx, func(tx *catalog.Tx) error {
		_, err := tx.EndRetention(account)
		return err
	})
	for _, step := range []func(context.Context, string) error{
		func(ctx context.Context, account string) error { return AwaitStop(ctx, p.Store, account, noProgress) },
		p.Catalog.RemoveRowsOf,
		p.purgeBlobs,
		p.PurgeCertificates,
		p.purgeFolders,
		p.Catalog.ForgetAccount,
	} {
		if err == nil {
			err = step(ctx, account)
		}
	}
	return err
}

func (p *Purger) purgeFolders(ctx context.Context, account string) error {
	return errors.Join(
		store.DeleteAll(ctx, p.Store, layout.AccountPrefix(account)),
		store.DeleteAll(ctx, p.Store, logs.Root+account+"/"),
		store.DeleteAll(ctx, p.Store, figures.Root+account+"/"),
		p.Store.Delete(ctx, indexKey(account)),
	)
}

// purgeBlobs deletes those of an account's blobs that no other has too. They go by way of the trash. A deploy
// that commits before the note in the catalog gets its blobs back, and a later one checks that it has them.
func (p *Purger) purgeBlobs(ctx context.Context, account string) error {
	c := &collector{Backend: p.Store, progress: noProgress}
	doomed, err := p.Catalog.BlobsOnceOf(ctx, account)
	if err != nil {
		return err
	}
	before := p.Catalog.Snapshot()
	needed, err := c.neededBlobs(ctx, before)
	if err != nil {
		return err
	}
	maps.DeleteFunc(doomed, func(id blob.ID, _ catalog.WorkerKey) bool { return needed[id] != "" })
	if len(doomed) == 0 {
		return nil
	}
	var blobs []store.Entry
	for id := range doomed {
		blobs = append(blobs, store.Entry{Key: id.Key()})
	}
	err = each(ctx, blobs, "", noProgress, func(ctx context.Context, e store.Entry) error { return c.setAside(ctx, blob.ID(path.Base(e.Key))) })
	if err != nil {
		return err
	}
	setAside, err := list(ctx, c, blob.Trash, func(e store.Entry) bool { return doomed[trashedBlob(e)] != "" })
	if err != nil {
		return err
	}
	err = p.Catalog.Update(ctx, func(tx *catalog.Tx) error {
		tx.NoteBlobsPurged()
		return nil
	})
	if err != nil {
		return err
	}
	if needed, err = c.neededBlobs(ctx, p.Catalog.Snapshot().WorkersChangedSince(before)); err != nil {
		return err
	}
	return each(ctx, setAside, "", noProgress, func(ctx context.Context, e store.Entry) error {
		if id := trashedBlob(e); needed[id] != "" {
			return c.move(ctx, e.Key, id.Key())
		}
		return c.Delete(ctx, e.Key)
	})
}

func trashedBlob(e store.Entry) blob.ID { return blob.ID(path.Base(path.Dir(e.Key))) }

// PurgeResource erases a deleted database, KV namespace or bucket that can no longer be brought back.
func PurgeResource(ctx context.Context, s store.Backend, r *catalog.Resource) error {
	c := &collector{Backend: s, progress: noProgress}
	if r.Kind == catalog.KindD1 {
		// Its host writes until it has left.
		if err := awaitMembersGone(ctx, s, layout.GroupOf(catalog.StorageFor(r), nil).Prefix, 0, noProgress); err != nil {
			return err
		}
	}
	entries, err := c.entriesOf(ctx, r)
	if err != nil {
		return err
	}
	return c.deleteWithChunks(ctx, r.Account, entries)
}

// entriesOf lists a resource's keys, but for its chunks.
func (c *collector) entriesOf(ctx context.Context, r *catalog.Resource) (entries []store.Entry, _ error) {
	var prefixes []string
	for _, prefix := range prefixesOf(r) {
		prefixes = append(prefixes, prefix, layout.SummaryPrefix(prefix), layout.RetiredPrefix(prefix), layout.RetiredPrefix(prefix+layout.Snapshots))
	}
	uploads, err := list(ctx, c, layout.AccountPrefix(r.Account)+"uploads/", nil)
	if err != nil {
		return nil, err
	}
	// An upload's first key is a record that names its object.
	for _, head := range slices.CompactFunc(uploads, func(a, b store.Entry) bool { return folderOf(a) == folderOf(b) }) {
		value, _, err := c.Get(ctx, head.Key)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if record, _ := layout.ParseRecord(value); record != nil && record.Upload != nil && strings.HasPrefix(record.Upload.Key, prefixes[0]) {
			prefixes = append(prefixes, path.Dir(head.Key)+"/")
		}
	}
	for _, prefix := range slices.Compact(prefixes) {
		found, err := list(ctx, c, prefix, nil)
		if err != nil {
			return nil, err
		}
		entries = append(entries, found...)
	}
	return entries, nil
}

// deleteWithChunks deletes keys of an account, and then the chunks that only those named.
func (c *collector) deleteWithChunks(ctx context.Context, account string, entries []store.Entry) error {
	var chunks []store.Entry
	err := each(ctx, entries, "", noProgress, func(ctx context.Context, e store.Entry) error {
		if mayBeRecord(e) {
			// A record that cannot be read leaves its chunks to the collection.
			ids, _ := c.readChunks(ctx, e.Key)
			c.mu.Lock()
			for _, id := range ids {
				chunks = append(chunks, store.Entry{Key: layout.AccountPrefix(account) + layout.Chunk{ID: id}.Key()})
			}
			c.mu.Unlock()
		}
		return c.Delete(ctx, e.Key)
	})
	if err != nil {
		return err
	}
	return c.collectChunks(ctx, account, chunks, time.Now())
}
