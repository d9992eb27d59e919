package upkeep

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"time"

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

	collectedKey = "collected.json"
	collectEvery = 24 * time.Hour
)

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
	// Nothing is written to a store that cannot be read. Its own clock dates its
	// entries, so it also says what time it is.
	if _, err := catalog.Load(ctx, s, false); err != nil {
		return Tally{}, err
	} else if err := store.Put(ctx, s, collectedKey, []byte(`{"format":1}`)); err != nil {
		return Tally{}, err
	}
	now, err := lastCollected(ctx, s)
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
	return c.freed, err
}

func lastCollected(ctx context.Context, s store.Store) (time.Time, error) {
	entries, err := s.Scan(ctx, collectedKey, "", 1)
	if len(entries) == 0 {
		return time.Time{}, err
	}
	return entries[0].Modified, err
}

// collectBlobs removes the blobs that no version names. It cannot simply delete an old
// one: a deploy may have found it there a moment ago, and skipped the upload. So it
// goes to the trash, where readers find it, and a later run deletes it or puts it back.
func (c *collector) collectBlobs(ctx context.Context, snapshot *catalog.Snapshot) (err error) {
	needed := snapshot.Blobs(ctx, c, func(worker catalog.WorkerKey, id blob.ID, failure error) {
		err = fmt.Errorf("no blob is collected while %s of the Worker %s cannot be read: %w. Run: hearth store check",
			id.Key(), worker.Name(), failure)
	})
	if err != nil {
		return err
	}
	var expired []store.Entry
	for e, err := range store.All(ctx, c, blob.Trash) {
		if id := blob.ID(path.Base(path.Dir(e.Key))); err == nil && needed[id] != "" {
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
			return c.move(ctx, e.Key, blob.Trash+path.Base(e.Key)+"/"+rand.Text())
		}))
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

// collectState deletes the objects and groups of what has been deleted, uploads
// that were given up, summaries that are out of date, old tombstones, old history, and chunks that no record names.
func (c *collector) collectState(ctx context.Context, snapshot *catalog.Snapshot, now time.Time) error {
	entries, err := list(ctx, c, layout.Root, nil)
	if err != nil {
		return err
	}
	// A folder is deleted whole or not at all, so one entry that must stay keeps all of it.
	live := foldersInUse(snapshot)
	summarized := map[string]bool{}
	for _, e := range entries {
		if c.keepsFolder(e, now) {
			live[folderOf(e)] = true
		}
		if folderOf(e).area == "files" {
			summarized[layout.SummaryID(e.Key, e.Tag)] = true
		}
	}
	outdated, err := c.findOutdated(ctx, snapshot, entries)
	if err != nil {
		return err
	}
	var dead, oldChunks, tombstones []store.Entry
	for _, e := range entries {
		folder := folderOf(e)
		switch {
		case !live[folder], outdated[e.Key], c.isOrphanedAlarm(e, live):
			dead = append(dead, e)
		case folder.area == "chunks" && c.isOld(e):
			oldChunks = append(oldChunks, e)
		case folder.area == "files" && e.Size == layout.TombstoneSize && c.isOld(e) && now.Sub(e.Modified) > tombstoneLife:
			tombstones = append(tombstones, e)
		case folder.area == "summaries" && c.isOld(e):
			if id, _, _ := layout.ParseSummary(e.Key); !summarized[id] {
				dead = append(dead, e)
			}
		}
	}
	if err := errors.Join(c.delete(ctx, dead), each(ctx, tombstones, "Deleting tombstones", c.progress, c.deleteTombstone)); err != nil {
		return err
	}
	return c.collectChunks(ctx, oldChunks, now)
}

// deleteTombstone spares the key if it has been written since it was listed. A store that cannot
// delete conditionally keeps its tombstones, as an object could be put at any moment.
func (c *collector) deleteTombstone(ctx context.Context, e store.Entry) error {
	// A store that lists no tags is not one that needs tombstones. It has them from a copy, and any may go.
	value, tag, err := c.Get(ctx, e.Key)
	isSame := int64(len(value)) == layout.TombstoneSize && (e.Tag == "" || e.Tag == strings.Trim(tag, `"`))
	if err == nil && isSame {
		err = c.DeleteIf(ctx, e.Key, tag)
	}
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrConflict) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// folderOf returns the folder of the class, the group or the upload that an entry belongs to.
func folderOf(e store.Entry) stateKey {
	key := parseStateKey(e.Key)
	return stateKey{key.account, key.area, key.first()}
}

// foldersInUse returns the folders of the catalog's Workers, their classes, and its resources.
func foldersInUse(snapshot *catalog.Snapshot) map[stateKey]bool {
	folders := map[stateKey]bool{}
	for _, w := range snapshot.Workers.Prefix("") {
		folders[stateKey{w.Key.Account(), "groups", layout.GroupFolder(w.Key)}] = true
		if len(w.Schedules) > 0 {
			folders[parseStateKey(layout.TicksKey(w))] = true
		}
		for _, class := range w.Classes {
			folders[stateKey{w.Key.Account(), "objects", layout.ClassFolder(class)}] = true
		}
	}
	// A database has no Worker while it is deleted.
	for account := range snapshot.Accounts.Prefix("") {
		folders[stateKey{account, "objects", layout.ClassFolder(catalog.DatabaseClass.ID)}] = true
	}
	for _, r := range snapshot.Resources.Prefix("") {
		folders[stateKey{r.Account, "objects", layout.ClassFolder(r.UniqueKey())}] = true
	}
	return folders
}

// keepsFolder reports whether an entry keeps its folder, even if the catalog does not name that.
func (c *collector) keepsFolder(e store.Entry, now time.Time) bool {
	switch folderOf(e).area {
	case "objects", "groups", "ticks":
		return !c.isOld(e)
	case "retired":
		return !c.isOld(e) || now.Sub(e.Modified) < retiredLife
	case "uploads":
		return !c.isOld(e) || now.Sub(e.Modified) < uploadLife
	default:
		return true
	}
}

// isOrphanedAlarm reports whether an entry is a live group's alarm for a class that has been deleted.
func (c *collector) isOrphanedAlarm(e store.Entry, live map[stateKey]bool) bool {
	folder := folderOf(e)
	if folder.area != "groups" || !c.isOld(e) {
		return false
	}
	alarm, isAlarm := layout.ParseAlarm(strings.TrimPrefix(parseStateKey(e.Key).rest, folder.rest+"/"))
	return isAlarm && !live[stateKey{folder.account, "objects", alarm.Class}]
}

// KeepCollecting collects once a day, while it is this node's turn, until ctx ends.
func KeepCollecting(ctx context.Context, s store.Backend, c *catalog.Catalog, myTurn func() bool, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Hour):
		}
		if !myTurn() {
			continue
		}
		if last, err := lastCollected(ctx, s); err != nil || time.Since(last) < collectEvery {
			continue
		}
		began := time.Now()
		freed, err := Collect(ctx, s, Grace, func(string, float64) {})
		if err == nil {
			err = forgetExpired(ctx, c, began)
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot collect what the store no longer needs", "error", err)
		} else if freed.Keys > 0 {
			log.Info("collected what the store no longer needs", "keys", freed.Keys, "bytes", freed.Bytes)
		}
	}
}
