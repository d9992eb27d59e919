package s3gateway

import (
	"context"
	"math"
	"strings"

	"github.com/hearth-workers/hearth/internal/state/values"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/objectlog"
)

// A D1 database keeps its history, for Time Travel: the files of its log stay where they are when
// workerd deletes them, and are only left out of its listings. The collector deletes them in the end.

// keepsHistory reports whether a key of the store, or a prefix, is in the log of a database.
func (b *Bucket) keepsHistory(key string) bool {
	_, name, inObject := layout.SplitObjectKey(key)
	inLog := strings.HasPrefix(name, layout.Batches) || strings.HasPrefix(name, layout.Snapshots)
	return inObject && inLog && b.group.Worker.IsDatabase()
}

// hideHistory narrows a listing in such a log to what would be there if workerd's deletes had happened.
func (b *Bucket) hideHistory(ctx context.Context, prefix string) (filter values.Filter, _ error) {
	if !b.keepsHistory(prefix) {
		return filter, nil
	}
	folder, name, _ := layout.SplitObjectKey(prefix)
	_, session, _ := strings.Cut(name, "/")
	batch, isSession := layout.ParseLogFile(layout.Batches + session + "a0")
	if !isSession {
		// workerd lists all sessions only to delete the earlier ones.
		return values.Filter{After: prefix + layout.PastAll}, nil
	}
	wholeSession := layout.Position{Session: batch.Session, Frame: math.MaxUint32}
	snapshot, err := objectlog.Log{Store: b.store, Folder: folder}.LastSnapshot(ctx, wholeSession)
	if strings.HasPrefix(name, layout.Snapshots) {
		return values.Filter{Last: snapshot.Key}, err
	}
	batch.Frame = snapshot.Frame
	return values.Filter{After: folder + batch.Name()}, err
}
