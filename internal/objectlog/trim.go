package objectlog

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// While a log's early files are being deleted, those that are left can look like a whole state. So a
// mark first says where the log begins, and whoever has listed files then reads the mark.

// startMarks is a folder in the object's. A mark has the name of a snapshot. The newest is listed first.
const startMarks = "start/"

const deletesAtOnce = 16

// start returns the position before which the log may have gaps.
func (l Log) start(ctx context.Context) (layout.Position, error) {
	marks, err := l.Store.Scan(ctx, l.Folder+startMarks, "", 1)
	if len(marks) == 0 {
		return layout.Position{}, err
	}
	snapshot, _ := layout.ParseLogFile(strings.ReplaceAll(strings.TrimPrefix(marks[0].Key, l.Folder+startMarks), "-", "/"))
	return snapshot.Position, nil
}

// Trim makes the snapshot at a position the start of the log, and deletes the given files, which come before it.
func (l Log) Trim(ctx context.Context, start layout.Position, files []File) error {
	mark := l.Folder + startMarks + strings.ReplaceAll(layout.LogFile{Position: start, Snapshot: true}.Name(), "/", "-")
	if err := store.Put(ctx, l.Store, mark, []byte("{}")); err != nil {
		return err
	}
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for _, f := range files {
		deletes.Go(func() error { return l.delete(ctx, f) })
	}
	for older, err := range store.After(ctx, l.Store, l.Folder+startMarks, mark) {
		if err != nil {
			return errors.Join(err, deletes.Wait())
		}
		deletes.Go(func() error { return l.Store.Delete(ctx, older.Key) })
	}
	return deletes.Wait()
}

// delete first retires a snapshot that has chunks, as a restore that has just read it is about to name those.
func (l Log) delete(ctx context.Context, f File) error {
	if f.Snapshot {
		value, _, err := l.Store.Get(ctx, f.Key)
		if err == nil && layout.IsRecord(value) {
			err = store.Put(ctx, l.Store, layout.RetiredPrefix(l.Folder+layout.Snapshots)+catalog.NewID(), value)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return l.Store.Delete(ctx, f.Key)
}
