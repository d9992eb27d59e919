package upkeep

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// holdings lists what an account holds. A chunk is in the size of the newest record that names it, as that keeps
// the chunk for longest. What only waits to be collected is left out: the owner has deleted it, and can do no more.
func (c *collector) holdings(ctx context.Context, snapshot *catalog.Snapshot, account string) ([]store.Entry, error) {
	entries, err := list(ctx, c, layout.AccountPrefix(account), nil)
	if err != nil {
		return nil, err
	}
	isChunk := func(e store.Entry) bool { return folderOf(e).area == "chunks" }
	lastNamedBy := map[string]store.Entry{}
	if slices.ContainsFunc(entries, isChunk) {
		err = c.markAccount(ctx, account, time.Now(), func(record store.Entry, chunk string) {
			if folderOf(record).area != "retired" && !record.Modified.Before(lastNamedBy[chunk].Modified) {
				lastNamedBy[chunk] = record
			}
		})
	}
	inChunks := map[string]int64{}
	for _, e := range entries {
		if isChunk(e) {
			inChunks[lastNamedBy[path.Base(e.Key)].Key] += e.Size
		}
	}
	inUse := foldersInUse(snapshot, account)
	entries = slices.DeleteFunc(entries, func(e store.Entry) bool {
		folder := folderOf(e)
		return isChunk(e) || folder.area == "retired" || folder.area == "objects" && !inUse[folder]
	})
	for i, e := range entries {
		entries[i].Size += inChunks[e.Key]
	}
	return entries, err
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
		entries, err := c.holdings(ctx, snapshot, account)
		if err != nil {
			return nil, err
		}
		meters := metersByPrefix(snapshot, account)
		for _, e := range entries {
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
