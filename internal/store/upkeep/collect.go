package upkeep

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	// Grace is far longer than a deploy, with its assets, or the write of a value may take.
	Grace = 6 * time.Hour
	// uploadLife is how long R2 keeps a multipart upload that nobody adds to.
	uploadLife = 7 * 24 * time.Hour

	collectedKey = "collected.json"
	collectEvery = 24 * time.Hour
)

type collector struct {
	store.Store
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
		c.freed.Keys, c.freed.Bytes = c.freed.Keys+1, c.freed.Bytes+e.Size
		c.mu.Unlock()
		return c.Delete(ctx, e.Key)
	})
}

// Collect deletes what nothing has needed for longer than grace. Several may run at once.
func Collect(ctx context.Context, s store.Store, grace time.Duration, progress Progress) (Tally, error) {
	// Nothing is written to a store that cannot be read. Its own clock dates its entries, so it also says what time it is.
	if _, err := catalog.Load(ctx, s, false); err != nil {
		return Tally{}, err
	} else if err := store.Put(ctx, s, collectedKey, []byte(`{"format":1}`)); err != nil {
		return Tally{}, err
	}
	now, err := lastCollected(ctx, s)
	if err != nil {
		return Tally{}, err
	}
	c := &collector{Store: s, progress: progress, old: now.Add(-grace)}
	snapshot, err := catalog.Load(ctx, s, false)
	if err != nil {
		return Tally{}, err
	}
	temporary, err := list(ctx, s, "temp/", c.isOld)
	err = errors.Join(err, c.delete(ctx, temporary), c.blobs(ctx, snapshot), c.state(ctx, snapshot, now))
	return c.freed, err
}

func lastCollected(ctx context.Context, s store.Store) (time.Time, error) {
	entries, err := s.Scan(ctx, collectedKey, "", 1)
	if len(entries) == 0 {
		return time.Time{}, err
	}
	return entries[0].Modified, err
}

// blobs cannot simply delete one that is old and unnamed: a deploy may have found it
// there a moment ago. So it goes to the trash, where readers find it, and a later
// run deletes it or puts it back.
func (c *collector) blobs(ctx context.Context, snapshot *catalog.Snapshot) (err error) {
	needed := snapshot.Blobs(ctx, c, func(worker catalog.WorkerKey, id blob.ID, failure error) {
		err = fmt.Errorf("no blob is collected while %s of the Worker %s cannot be read: %w. Run: hearth store check", id.Key(), worker.Name(), failure)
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
	unnamed, err := list(ctx, c, blob.Folder, func(e store.Entry) bool { return c.isOld(e) && needed[blob.ID(path.Base(e.Key))] == "" })
	return errors.Join(err, c.delete(ctx, expired), each(ctx, unnamed, "Setting blobs aside", c.progress, func(ctx context.Context, e store.Entry) error {
		return c.move(ctx, e.Key, blob.Trash+path.Base(e.Key)+"/"+rand.Text())
	}))
}

func (c *collector) move(ctx context.Context, from, to string) error {
	value, _, err := c.Get(ctx, from)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err == nil {
		err = store.Put(ctx, c, to, value)
	}
	if err != nil {
		return err
	}
	return c.Delete(ctx, from)
}

// state deletes the objects and groups of what has been deleted, uploads that were given up, and chunks that no record names.
func (c *collector) state(ctx context.Context, snapshot *catalog.Snapshot, now time.Time) error {
	live := map[stateKey]bool{}
	for _, w := range snapshot.Workers.Prefix("") {
		live[stateKey{w.Key.Account(), "groups", layout.GroupFolder(w.Key)}] = true
		for _, class := range w.Classes {
			live[stateKey{w.Key.Account(), "objects", layout.ClassFolder(class)}] = true
		}
	}
	for _, r := range snapshot.Resources.Prefix("") {
		live[stateKey{r.Account, "objects", layout.ClassFolder(r.UniqueKey())}] = true
	}
	entries, err := list(ctx, c, layout.Root, nil)
	if err != nil {
		return err
	}
	folderOf := func(e store.Entry) stateKey {
		k := parseStateKey(e.Key)
		return stateKey{k.account, k.area, k.first()}
	}
	for _, e := range entries {
		if f := folderOf(e); f.area != "objects" && f.area != "groups" && f.area != "uploads" || !c.isOld(e) || f.area == "uploads" && now.Sub(e.Modified) < uploadLife {
			live[f] = true
		}
	}
	var dead, chunks []store.Entry
	for _, e := range entries {
		f, k := folderOf(e), parseStateKey(e.Key)
		alarm, isAlarm := layout.ParseAlarm(strings.TrimPrefix(k.rest, f.rest+"/"))
		if !live[f] || f.area == "groups" && isAlarm && c.isOld(e) && !live[stateKey{f.account, "objects", alarm.Class}] {
			dead = append(dead, e)
		} else if f.area == "chunks" && c.isOld(e) {
			chunks = append(chunks, e)
		}
	}
	if err := c.delete(ctx, dead); err != nil {
		return err
	}
	return c.chunks(ctx, chunks)
}

func (c *collector) chunks(ctx context.Context, old []store.Entry) error {
	accounts, named := map[string]bool{}, map[string]bool{}
	for _, e := range old {
		accounts[parseStateKey(e.Key).folder()] = true
	}
	for account := range accounts {
		// A completion moves chunks from an upload to a record, so uploads are read first.
		for _, area := range []string{"uploads/", "files/", "objects/"} {
			records, err := list(ctx, c, account+area, mayBeRecord)
			if err == nil {
				err = each(ctx, records, "Reading records", c.progress, func(ctx context.Context, e store.Entry) error { return c.mark(ctx, e.Key, named) })
			}
			if err != nil {
				return err
			}
		}
	}
	return c.delete(ctx, slices.DeleteFunc(old, func(e store.Entry) bool { return named[path.Base(e.Key)] }))
}

func (c *collector) mark(ctx context.Context, key string, named map[string]bool) error {
	value, _, err := c.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	record, err := layout.ParseRecord(value)
	if err != nil || record == nil && parseStateKey(key).area == "files" {
		return fmt.Errorf("no chunk is collected while %s is damaged. Run: hearth store check", key)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; record != nil && i < len(record.Chunks); i++ {
		named[record.Chunks[i].ID] = true
	}
	return nil
}

// KeepCollecting collects once a day, while it is this node's turn, until ctx ends.
func KeepCollecting(ctx context.Context, s store.Store, myTurn func() bool, log *slog.Logger) {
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
		if freed, err := Collect(ctx, s, Grace, func(string, float64) {}); err != nil && ctx.Err() == nil {
			log.Warn("cannot collect what the store no longer needs", "error", err)
		} else if freed.Keys > 0 {
			log.Info("collected what the store no longer needs", "keys", freed.Keys, "bytes", freed.Bytes)
		}
	}
}
