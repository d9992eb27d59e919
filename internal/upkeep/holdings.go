package upkeep

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/objectlog"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// thinnedLife is how long the chunks of a database's thinned snapshot stay, for a restore or a backup that has
// just read the snapshot. If they waited for the daily collection, no quota would bound a busy database's history.
const thinnedLife = 2 * objectlog.ImageLife

// holdings is what an account has in the store.
type holdings struct {
	// counted has no chunks. Each is in the size of the newest record that names it, as that keeps the chunk
	// for longest. What only waits to be collected is left out: the owner has deleted it, and can do no more.
	counted []store.Entry
	// thinned are the chunks that only snapshots name which were thinned over thinnedLife ago.
	thinned []store.Entry
}

func (c *collector) holdings(ctx context.Context, snapshot *catalog.Snapshot, account string) (held holdings, _ error) {
	entries, err := list(ctx, c, layout.AccountPrefix(account), nil)
	if err != nil {
		return held, err
	}
	uses, err := c.usesOfChunks(ctx, snapshot, account, entries)
	// With a damaged record, any chunk may be in use. The collection reports the damage.
	isDamaged := errors.Is(err, errDamagedRecord)
	if err != nil && !isDamaged {
		return held, err
	}
	inChunks := map[string]int64{}
	inUse := foldersInUse(snapshot, account)
	for _, e := range entries {
		switch folder := folderOf(e); {
		case isChunk(e) && !isDamaged:
			use := uses[path.Base(e.Key)]
			inChunks[use.newest.Key] += e.Size
			if use.wasThinned && !use.isNeeded {
				held.thinned = append(held.thinned, e)
			}
		case folder.area != "retired" && (folder.area != "objects" || inUse[folder]):
			held.counted = append(held.counted, e)
		}
	}
	for i, e := range held.counted {
		held.counted[i].Size += inChunks[e.Key]
	}
	return held, nil
}

func isChunk(e store.Entry) bool { return folderOf(e).area == "chunks" }

// chunkUse is what names a chunk.
type chunkUse struct {
	// newest is the last record to name it that is not retired.
	newest store.Entry
	// wasThinned is set if a snapshot named it that was thinned over thinnedLife ago, and isNeeded if any other record does.
	wasThinned, isNeeded bool
}

// usesOfChunks takes a listing of the account, and returns the uses by the chunks' IDs.
func (c *collector) usesOfChunks(ctx context.Context, snapshot *catalog.Snapshot, account string, entries []store.Entry) (map[string]chunkUse, error) {
	if !slices.ContainsFunc(entries, isChunk) {
		return nil, nil
	}
	// This time is by the store's clock, and from before any record is read. So a snapshot
	// that is thinned while the records are read still keeps the chunks that it has passed on.
	var latest time.Time
	for _, e := range entries {
		if e.Modified.After(latest) {
			latest = e.Modified
		}
	}
	// Scratch copies are left out: an import passes its chunks on to the database, and leaves no retired record.
	ofDatabases := map[string]bool{}
	for r := range snapshot.Owned(account, catalog.KindD1, "") {
		ofDatabases[layout.RetiredPrefix(layout.DatabaseFolder(account, r.ID)+layout.Snapshots)] = true
	}
	uses := map[string]chunkUse{}
	err := c.markAccount(ctx, account, time.Now(), func(record store.Entry, chunk string) {
		use := uses[chunk]
		retiredPrefix := record.Key[:strings.LastIndexByte(record.Key, '-')+1]
		if ofDatabases[retiredPrefix] && latest.Sub(record.Modified) > thinnedLife {
			use.wasThinned = true
		} else {
			use.isNeeded = true
		}
		if folderOf(record).area != "retired" && !record.Modified.Before(use.newest.Modified) {
			use.newest = record
		}
		uses[chunk] = use
	})
	return uses, err
}

// StoredByMeter returns what all accounts hold now. A Worker's meter has its objects and Workflows, a
// database, a KV namespace or a bucket has a meter of its own, and the account's storage Worker has the rest.
func StoredByMeter(ctx context.Context, s store.Backend, snapshot *catalog.Snapshot) (usage.Counts, error) {
	c := &collector{Backend: s, progress: noProgress}
	counts := usage.Counts{}
	for account, err := range store.Folders(ctx, s, layout.Root) {
		if err != nil {
			return nil, err
		}
		if owner := snapshot.Accounts.Get(account); owner == nil || owner.IsDeleted() {
			continue
		}
		held, err := c.holdings(ctx, snapshot, account)
		if err != nil {
			return nil, err
		}
		meters := metersByPrefix(snapshot, account)
		for _, e := range held.counted {
			object, _, _ := layout.SplitObjectKey(e.Key)
			meter := cmp.Or(meters[object], meters[path.Dir(path.Clean(object))+"/"], meters[ownerOf(e)], catalog.StorageOf(account))
			counts.Add(meter, usage.Count{StoredByteDays: e.Size})
		}
	}
	return counts, nil
}

// metersByPrefix has the folders of an account's classes, and the prefixes of its resources.
func metersByPrefix(snapshot *catalog.Snapshot, account string) map[string]catalog.WorkerKey {
	meters := map[string]catalog.WorkerKey{}
	var resources []*catalog.Resource
	for _, r := range snapshot.Resources.Prefix(account) {
		resources = append(resources, r)
	}
	for _, d := range snapshot.DeletedOf(account) {
		resources = append(resources, &d.Resource)
	}
	for _, r := range resources {
		switch r.Kind {
		case catalog.KindClass, catalog.KindWorkflow:
			meters[layout.ObjectPrefix(account, r.UniqueKey())] = snapshot.MeterOf(catalog.WorkerKey(r.Owner))
		case catalog.KindD1, catalog.KindKV, catalog.KindR2:
			for _, prefix := range prefixesOf(r) {
				meters[prefix] = r.Meter()
			}
		}
	}
	return meters
}
