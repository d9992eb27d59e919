package upkeep

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/objectlog"
	"github.com/hearth-workers/hearth/internal/store"
)

// This file finds what has outlasted the retention, and the scratch copies that were left behind.

// expiredBy returns the deleted resources that could not be brought back after a time.
func expiredBy(snapshot *catalog.Snapshot, moment time.Time) []catalog.Deleted {
	return slices.DeleteFunc(snapshot.DeletedOf(""), func(d catalog.Deleted) bool { return !d.Until.Before(moment) })
}

// findOutdated returns the keys, among the entries of an account, that are due for those reasons.
func (c *collector) findOutdated(ctx context.Context, needed needs, entries []store.Entry) (map[string]bool, error) {
	// Each of these is an object's folder, or a prefix of files.
	gone := map[string]bool{}
	for _, d := range needed.expired {
		for _, prefix := range prefixesOf(&d.Resource) {
			gone[prefix] = true
		}
	}
	outdated := map[string]bool{}
	for _, e := range entries {
		if key := parseStateKey(e.Key); key.area == "scratch" && c.isOld(e) {
			outdated[e.Key] = true
			gone[layout.DatabasePrefix(key.account)+key.rest+"/"] = true
		}
	}
	logs := map[string][]objectlog.File{}
	for _, e := range entries {
		folder, name, _ := layout.SplitObjectKey(e.Key)
		file, inLog := layout.ParseLogFile(name)
		switch {
		case gone[folder], len(gone) > 0 && gone[ownerOf(e)]:
			// A new key may be from a restore of its account, which the snapshot does not have yet.
			outdated[e.Key] = c.isOld(e)
		case inLog && strings.HasPrefix(folder, layout.DatabasePrefix(layout.AccountOf(folder))):
			logs[folder] = append(logs[folder], objectlog.File{LogFile: file, Entry: e})
		}
	}
	for folder, files := range logs {
		start, err := c.historyStart(ctx, folder, files, c.old.Add(-needed.retention))
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			if order := f.Compare(start); order < 0 || order == 0 && !f.Snapshot {
				outdated[f.Key] = true
			}
		}
	}
	return outdated, nil
}

// prefixesOf returns where a resource's data is: in an object's folder, in files with a prefix, or both.
func prefixesOf(r *catalog.Resource) []string {
	switch r.Kind {
	case catalog.KindD1:
		return []string{layout.DatabaseFolder(r.Account, r.ID)}
	case catalog.KindKV:
		folder := layout.NamespaceFolder(r.Account, r.ID)
		return []string{folder, layout.LargeValuePrefix(r.Account, path.Base(folder))}
	}
	return []string{layout.BucketPrefix(r.Account, r.ID)}
}

// ownerOf returns the prefix of a file's namespace or bucket, or the folder of an alarm's object.
func ownerOf(e store.Entry) string {
	key := parseStateKey(e.Key)
	if key.area == "files" {
		if parts := strings.SplitAfterN(layout.DecodeName(key.rest), "/", 3); len(parts) == 3 {
			return layout.FilePrefix(key.account, parts[0]+parts[1])
		}
	}
	if alarm, isAlarm := layout.ParseAlarm(strings.TrimPrefix(key.rest, key.first()+"/")); isAlarm && key.area == "groups" {
		return key.folder() + "objects/" + alarm.Object + "/"
	}
	return ""
}

// historyStart returns the position of a database's last snapshot before a time. Nothing before that is needed.
func (c *collector) historyStart(
	ctx context.Context, folder string, files []objectlog.File, horizon time.Time,
) (start layout.Position, _ error) {
	isCandidate := func(f objectlog.File) bool { return f.Snapshot && f.Modified.Before(horizon) }
	if !slices.ContainsFunc(files, isCandidate) {
		return start, nil
	}
	leader, _, err := objectlog.Log{Store: c, Folder: folder}.Leader(ctx)
	for _, f := range files {
		// A later session has a snapshot before it begins, and may never do so.
		if isCandidate(f) && f.Session <= leader.From && f.Compare(start) > 0 {
			start = f.Position
		}
	}
	return start, err
}

// forgetExpired takes from the catalog the deleted resources whose data a collection that began at this time has deleted.
func forgetExpired(ctx context.Context, c *catalog.Catalog, began time.Time) error {
	const inAnEdit = 256
	// The second grace allows for the store's clock.
	for some := range slices.Chunk(expiredBy(c.Snapshot(), began.Add(-2*Grace)), inAnEdit) {
		err := c.Update(ctx, func(tx *catalog.Tx) error {
			for _, d := range some {
				tx.ForgetDeleted(&d.Resource)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
