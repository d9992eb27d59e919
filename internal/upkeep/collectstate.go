package upkeep

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// collectState takes one account at a time, so that only its keys are in memory, and its failure stops no other.
func (c *collector) collectState(ctx context.Context, snapshot *catalog.Snapshot, now time.Time) (failures error) {
	inUse := foldersInUse(snapshot, "")
	deleted := map[string][]catalog.Deleted{}
	for _, d := range expiredBy(snapshot, c.old) {
		deleted[d.Account] = append(deleted[d.Account], d)
	}
	for account, err := range store.Folders(ctx, c, layout.Root) {
		switch {
		case err != nil:
		case snapshot.Accounts.Get(account) == nil:
			err = c.collectStray(ctx, account)
		default:
			err = c.collectAccount(ctx, account, needs{folders: inUse, expired: deleted[account], retention: snapshot.Retention()}, now)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// collectStray deletes the state of an account that the catalog lacks: what a restore that failed has
// left, or what landed after a purge. While any of it is new, a restore may be under way.
func (c *collector) collectStray(ctx context.Context, account string) error {
	entries, err := list(ctx, c, layout.AccountPrefix(account), nil)
	if err != nil || slices.ContainsFunc(entries, func(e store.Entry) bool { return !c.isOld(e) }) {
		return err
	}
	return c.delete(ctx, entries)
}

// needs is what the catalog says of an account's state.
type needs struct {
	// folders are those in use, of all accounts.
	folders map[stateKey]bool
	// expired are the account's deleted resources that cannot be brought back.
	expired   []catalog.Deleted
	retention time.Duration
}

// collectAccount deletes the objects and groups of what has been deleted, uploads
// that were given up, summaries that are out of date, old tombstones, old history, and chunks that no record names.
func (c *collector) collectAccount(ctx context.Context, account string, needed needs, now time.Time) error {
	entries, err := list(ctx, c, layout.AccountPrefix(account), nil)
	if err != nil {
		return err
	}
	// A folder is deleted whole or not at all, so one entry that must stay keeps all of it.
	kept := map[stateKey]bool{}
	isLive := func(folder stateKey) bool { return needed.folders[folder] || kept[folder] }
	summarized := map[string]bool{}
	for _, e := range entries {
		if c.keepsFolder(e, now) {
			kept[folderOf(e)] = true
		}
		if folderOf(e).area == "files" {
			summarized[layout.SummaryID(e.Key, e.Tag)] = true
		}
	}
	outdated, err := c.findOutdated(ctx, needed, entries)
	if err != nil {
		return err
	}
	var dead, oldChunks, tombstones []store.Entry
	for _, e := range entries {
		folder := folderOf(e)
		switch {
		case !isLive(folder), outdated[e.Key], c.isOrphanedAlarm(e, isLive):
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
	return c.collectChunks(ctx, account, oldChunks, now)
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

// foldersInUse returns the folders of the catalog's Workers, their classes, and its resources. With an account's ID, it returns only that account's.
func foldersInUse(snapshot *catalog.Snapshot, only string) map[stateKey]bool {
	folders := map[stateKey]bool{}
	for _, w := range snapshot.Workers.Prefix(only) {
		folders[stateKey{w.Key.Account(), "groups", layout.GroupFolder(w.Key)}] = true
		if len(w.Schedules) > 0 {
			folders[parseStateKey(layout.TicksKey(w))] = true
		}
		for _, class := range w.Classes {
			folders[stateKey{w.Key.Account(), "objects", layout.ClassFolder(class)}] = true
		}
	}
	// A database has no Worker while it is deleted.
	for account := range snapshot.Accounts.Prefix(only) {
		folders[stateKey{account, "objects", layout.ClassFolder(catalog.DatabaseClass.ID)}] = true
	}
	for _, r := range snapshot.Resources.Prefix(only) {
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
func (c *collector) isOrphanedAlarm(e store.Entry, isLive func(stateKey) bool) bool {
	folder := folderOf(e)
	if folder.area != "groups" || !c.isOld(e) {
		return false
	}
	alarm, isAlarm := layout.ParseAlarm(strings.TrimPrefix(parseStateKey(e.Key).rest, folder.rest+"/"))
	return isAlarm && !isLive(stateKey{folder.account, "objects", alarm.Class})
}
