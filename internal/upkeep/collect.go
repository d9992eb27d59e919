package upkeep

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	// Grace is far longer than a deploy, with its assets, or the write of a value may take.
	Grace = 6 * time.Hour
	// uploadLife is how long R2 keeps a multipart upload that nobody adds to.
	uploadLife = 7 * 24 * time.Hour
	// leaseLife is how long the record of a dead node's lease is kept. Some servers would let a
	// holder that had been paused write it again, once it was gone.
	leaseLife = 7 * 24 * time.Hour
	// retiredLife is how long the record of a deleted snapshot is kept, however short the grace. Another
	// collection may be reading the account's records, and relies on it.
	retiredLife = 24 * time.Hour
	// tombstoneLife is how long a tombstone is kept, however short the grace. A request's signature is good for a quarter of that.
	tombstoneLife = time.Hour

	// leftoverLife is how long what a write has left in the store is kept, however short the grace. The write may be under way.
	leftoverLife = 24 * time.Hour

	// collectedKey is written when a collection has succeeded.
	collectedKey = "collected.json"
	collectEvery = 24 * time.Hour
)

// collectPause spaces a node's looks at whether a collection is due. It grows while collections fail, as each lists the whole store.
var collectPause = backoff.Doubling{First: time.Hour, Max: collectEvery}

type collector struct {
	store.Backend
	progress Progress
	// old is the time before which an entry is out of its grace.
	old   time.Time
	mu    sync.Mutex
	freed Tally
}

func (c *collector) isOld(e store.Entry) bool { return e.Modified.Before(c.old) }

func (c *collector) delete(ctx context.Context, entries []store.Entry) error {
	return each(ctx, entries, "Deleting", c.progress, func(ctx context.Context, e store.Entry) error {
		c.mu.Lock()
		c.freed.Keys = c.freed.Keys + 1
		c.freed.Bytes = c.freed.Bytes + e.Size
		c.mu.Unlock()
		return c.Delete(ctx, e.Key)
	})
}

// Collect deletes what nothing has needed for longer than grace. Several may run at once.
func Collect(ctx context.Context, s store.Backend, grace time.Duration, progress Progress) (Tally, error) {
	// Nothing is written to a store that cannot be read.
	if _, err := catalog.Load(ctx, s, false); err != nil {
		return Tally{}, err
	}
	now, err := storeTime(ctx, s)
	if err != nil {
		return Tally{}, err
	}
	c := &collector{Backend: s, progress: progress, old: now.Add(-grace)}
	snapshot, err := catalog.Load(ctx, s, false)
	if err != nil {
		return Tally{}, err
	}
	temporary, err := list(ctx, s, "temp/", c.isOld)
	leases, leasesErr := list(ctx, s, layout.NodeLeases, func(e store.Entry) bool { return now.Sub(e.Modified) > leaseLife })
	err = errors.Join(err, leasesErr, c.delete(ctx, append(temporary, leases...)), c.collectBlobs(ctx, snapshot), c.collectState(ctx, snapshot, now))
	err = errors.Join(err, s.DeleteLeftovers(ctx, now.Add(-leftoverLife)))
	if err == nil {
		err = store.Put(ctx, s, collectedKey, []byte(`{"format":1}`))
	}
	return c.freed, err
}

// storeTime reads the store's own clock, which dates its entries.
func storeTime(ctx context.Context, s store.Store) (time.Time, error) {
	key := "temp/" + rand.Text()
	if err := store.Put(ctx, s, key, nil); err != nil {
		return time.Time{}, err
	}
	now, err := writtenAt(ctx, s, key)
	return now, errors.Join(err, s.Delete(ctx, key))
}

// writtenAt returns the zero time for a key that is absent.
func writtenAt(ctx context.Context, s store.Store, key string) (time.Time, error) {
	entries, err := s.Scan(ctx, key, "", 1)
	if len(entries) == 0 {
		return time.Time{}, err
	}
	return entries[0].Modified, err
}

// collectBlobs removes the blobs that no version names. It cannot simply delete an old
// one: a deploy may have found it there a moment ago, and skipped the upload. So it
// goes to the trash, where readers find it, and a later run deletes it or puts it back.
func (c *collector) collectBlobs(ctx context.Context, snapshot *catalog.Snapshot) error {
	needed, err := c.neededBlobs(ctx, snapshot)
	if err != nil {
		return err
	}
	var expired []store.Entry
	for e, err := range store.All(ctx, c, blob.Trash) {
		if id := trashedBlob(e); err == nil && needed[id] != "" {
			err = c.move(ctx, e.Key, id.Key())
		} else if c.isOld(e) {
			expired = append(expired, e)
		}
		if err != nil {
			return err
		}
	}
	unnamed, err := list(ctx, c, blob.Folder, func(e store.Entry) bool {
		return c.isOld(e) && needed[blob.ID(path.Base(e.Key))] == ""
	})
	return errors.Join(err, c.delete(ctx, expired),
		each(ctx, unnamed, "Setting blobs aside", c.progress, func(ctx context.Context, e store.Entry) error {
			return c.setAside(ctx, blob.ID(path.Base(e.Key)))
		}))
}

func (c *collector) neededBlobs(ctx context.Context, snapshot *catalog.Snapshot) (needed map[blob.ID]catalog.WorkerKey, err error) {
	needed = snapshot.Blobs(ctx, c, func(worker catalog.WorkerKey, id blob.ID, failure error) {
		err = fmt.Errorf("no blob is collected while %s of the Worker %s cannot be read: %w. Run: hearth store check",
			id.Key(), worker.Name(), failure)
	})
	return needed, err
}

func (c *collector) setAside(ctx context.Context, id blob.ID) error {
	return c.move(ctx, id.Key(), blob.Trash+string(id)+"/"+rand.Text())
}

func (c *collector) move(ctx context.Context, from, to string) error {
	value, _, err := c.Get(ctx, from)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err == nil {
		err = store.Put(ctx, c, to, value)
	}
	if err != nil {
		return err
	}
	return c.Delete(ctx, from)
}

// KeepCollecting collects once a day, while it is this node's turn, until ctx ends.
func KeepCollecting(ctx context.Context, s store.Backend, c *catalog.Catalog, myTurn func() bool, log *slog.Logger) {
	for pause := collectPause.First; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if !myTurn() {
			continue
		}
		if last, err := writtenAt(ctx, s, collectedKey); err != nil || time.Since(last) < collectEvery {
			continue
		}
		began := time.Now()
		freed, err := Collect(ctx, s, Grace, noProgress)
		if err == nil {
			err = forgetExpired(ctx, c, began)
		}
		if err != nil && ctx.Err() == nil {
			pause = collectPause.After(pause)
			log.Warn("cannot collect what the store no longer needs", "error", err, "next_try_in", pause)
			continue
		}
		pause = collectPause.First
		if freed.Keys > 0 {
			log.Info("collected what the store no longer needs", "keys", freed.Keys, "bytes", freed.Bytes)
		}
	}
}
