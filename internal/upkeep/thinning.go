package upkeep

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/objectlog"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/store"
)

// This file has what is done for an account that seems to be over its quota, before any write is refused.

const (
	// Thinning goes on to this share of the quota, so that it is not due again at the next write.
	thinToPercent = 75
	// An object's file does not shrink when data in it is deleted, and its owner cannot make it. So that room
	// counts only one part in vacantShare. If it were free, an account could fill and empty any number of objects.
	vacantShare = 10
	// maxAsked bounds the databases and namespaces that one measurement wakes, to ask for their sizes.
	maxAsked    = 32
	askedAtOnce = 8
	// askTime is for all those answers, as other accounts' measurements wait meanwhile.
	askTime = 10 * time.Second
	// sizeLife is how long an answer is used again, if no write has come since.
	sizeLife = time.Hour
	// undoLife is how long after a restore the state before it is kept, beyond the quota.
	undoLife = time.Hour
)

// makeRoom thins the history of an account's databases, and returns the bytes that then count toward its quota.
func (q *Quotas) makeRoom(ctx context.Context, account *catalog.Account) (int64, error) {
	c := &collector{Backend: q.Store, progress: noProgress}
	snapshot := q.Catalog.Snapshot()
	held, err := c.holdings(ctx, snapshot, account.ID)
	if err == nil {
		// Their retired records stay, as a collection that is under way may rely on those for other chunks.
		err = c.delete(ctx, held.thinned)
	}
	if err != nil {
		return 0, err
	}
	logs := logsByFolder(held.counted)
	counted := tally(held.counted).Bytes
	for folder, files := range logs {
		if last := files[len(files)-1]; !last.Snapshot && layout.EmptiesObject(last.Size) {
			counted -= discount(sizeOfFiles(files))
			delete(logs, folder)
		}
	}
	if account.Quota.Fullness(counted) == 0 {
		return counted, nil
	}
	freed, err := c.thin(ctx, account, logs, counted-account.Quota.Storage/100*thinToPercent)
	counted -= freed
	if err != nil || account.Quota.Fullness(counted) == 0 {
		return counted, err
	}
	return counted - discount(q.vacantBytes(ctx, snapshot, account.ID, logs)), nil
}

func discount(vacant int64) int64 { return vacant - vacant/vacantShare }

// logsByFolder returns the files of each object's log, oldest first.
func logsByFolder(entries []store.Entry) map[string][]objectlog.File {
	logs := map[string][]objectlog.File{}
	for _, e := range entries {
		folder, name, _ := layout.SplitObjectKey(e.Key)
		if file, inLog := layout.ParseLogFile(name); inLog {
			logs[folder] = append(logs[folder], objectlog.File{LogFile: file, Entry: e})
		}
	}
	for _, files := range logs {
		// A batch is listed before the snapshot that has it.
		slices.SortStableFunc(files, func(a, b objectlog.File) int { return a.Compare(b.Position) })
	}
	return logs
}

func sizeOfFiles(files []objectlog.File) (size int64) {
	for _, f := range files {
		size += f.Size
	}
	return size
}

// stretch is a part of a database's history: the files up to a snapshot, which can take their place.
type stretch struct {
	folder string
	files  []objectlog.File
	next   objectlog.File
}

// thin deletes the oldest history of an account's databases, until it has freed what is wanted or
// there is no more. It takes the deleted files out of logs, and returns their size.
// The history of a database that has just been restored is spared, up to another quota in all, and counts as deleted.
func (c *collector) thin(ctx context.Context, account *catalog.Account, logs map[string][]objectlog.File, wanted int64) (freed int64, _ error) {
	var stretches []stretch
	for folder, files := range logs {
		if !strings.HasPrefix(folder, layout.DatabasePrefix(account.ID)) {
			continue
		}
		last, err := c.historyStart(ctx, folder, files, time.Now().Add(time.Hour))
		if err != nil {
			return 0, err
		}
		from := 0
		for i, f := range files {
			if f.Snapshot && i > from && f.Compare(last) <= 0 {
				stretches = append(stretches, stretch{folder, files[from:i], f})
				from = i
			}
		}
	}
	slices.SortStableFunc(stretches, func(a, b stretch) int { return a.next.Modified.Compare(b.next.Modified) })
	starts := map[string]layout.Position{}
	for _, s := range stretches {
		if freed >= wanted {
			break
		}
		freed += sizeOfFiles(s.files)
		if s.next.Compare(starts[s.folder]) > 0 {
			starts[s.folder] = s.next.Position
		}
	}
	freed = 0
	mayBeSpared := account.Quota.Storage
	for folder, start := range starts {
		kept := slices.IndexFunc(logs[folder], func(f objectlog.File) bool { return f.Snapshot && f.Position == start })
		gone := logs[folder][:kept]
		marks, err := c.Scan(ctx, layout.RestoreMark(folder), "", 1)
		if len(marks) > 0 && time.Since(marks[0].Modified) < undoLife && sizeOfFiles(gone) <= mayBeSpared {
			mayBeSpared -= sizeOfFiles(gone)
		} else if err == nil {
			err = objectlog.Log{Store: c, Folder: folder}.Trim(ctx, start, gone)
		}
		if err != nil {
			return freed, err
		}
		freed += sizeOfFiles(gone)
		logs[folder] = logs[folder][kept:]
	}
	return freed, nil
}

// vacantBytes asks the largest of an account's databases and KV namespaces how much of their files holds no data.
func (q *Quotas) vacantBytes(ctx context.Context, snapshot *catalog.Snapshot, account string, logs map[string][]objectlog.File) int64 {
	sizes := map[*catalog.Resource]int64{}
	for _, kind := range []catalog.Kind{catalog.KindD1, catalog.KindKV} {
		for r := range snapshot.Owned(account, kind, "") {
			sizes[r] = sizeOfFiles(logs[prefixesOf(r)[0]])
		}
	}
	largest := slices.SortedFunc(maps.Keys(sizes), func(a, b *catalog.Resource) int { return cmp.Compare(sizes[b], sizes[a]) })
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	var sum atomic.Int64
	parallel.UpTo(askedAtOnce, largest[:min(len(largest), maxAsked)], func(r *catalog.Resource) {
		if sizes[r] == 0 {
			return
		}
		// One that does not answer counts in full.
		if used, err := q.usedBytes(ctx, r, logs[prefixesOf(r)[0]]); err == nil {
			sum.Add(max(sizes[r]-used, 0))
		}
	})
	return sum.Load()
}

// knownSize is a resource's answer, and where its log ended before that.
type knownSize struct {
	used int64
	end  layout.Position
	at   time.Time
}

// usedBytes asks a resource only if its log has grown since its last answer, as asking wakes it.
// A new snapshot counts as a write, since the batches before it may have been thinned away.
func (q *Quotas) usedBytes(ctx context.Context, r *catalog.Resource, log []objectlog.File) (used int64, err error) {
	now := knownSize{end: log[len(log)-1].Position, at: time.Now()}
	q.mu.Lock()
	maps.DeleteFunc(q.sizes, func(_ string, size knownSize) bool { return now.at.Sub(size.at) > sizeLife })
	known, isKnown := q.sizes[r.ID]
	q.mu.Unlock()
	if isKnown && now.end == known.end {
		return known.used, nil
	}
	if now.used, err = q.SizeOf(ctx, r); err != nil {
		return 0, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sizes == nil {
		q.sizes = map[string]knownSize{}
	}
	q.sizes[r.ID] = now
	return now.used, nil
}
