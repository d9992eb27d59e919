package logs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

// TrimEvery is how often TrimAll should be called.
const TrimEvery = 10 * time.Minute

// Kept is what an account has in the store. Its times are those of each stream's oldest file, or zero.
type Kept struct {
	Bytes       int64     `json:"bytes"`
	Since       time.Time `json:"since,omitzero"`
	ErrorsSince time.Time `json:"errors_since,omitzero"`
}

func listStream(ctx context.Context, s store.Store, account string, stream stream) (files []file, _ error) {
	folder := stream.folder(account)
	for e, err := range store.All(ctx, s, folder) {
		if err != nil {
			return nil, err
		}
		files = append(files, file{key: e.Key, name: e.Key[len(folder):], size: e.Size})
	}
	return files, nil
}

// Measure returns what Trim would keep of an account's files, and the keys of those that it would delete.
// Those past the retention go first. Then, while the account is over its quota, the oldest do.
// Errors go only once they take half of the quota.
func Measure(ctx context.Context, s store.Store, account *catalog.Account, now time.Time) (kept Kept, excess []string, _ error) {
	errorFiles, errorsErr := listStream(ctx, s, account.ID, errorStream)
	otherFiles, othersErr := listStream(ctx, s, account.ID, otherStream)
	// keep returns the time of the oldest file that it has room for.
	keep := func(files []file, room int64) (since time.Time) {
		isFull := false
		for _, f := range slices.Backward(files) {
			isFull = isFull || kept.Bytes+f.size > room
			if isFull || now.Sub(f.made()) > account.Quota.LogRetention() {
				excess = append(excess, f.key)
				continue
			}
			kept.Bytes += f.size
			since = f.made()
		}
		return since
	}
	room := account.Quota.LogRoom()
	leftByOthers := room
	for _, f := range otherFiles {
		leftByOthers -= f.size
	}
	kept.ErrorsSince = keep(errorFiles, max(room/2, leftByOthers))
	kept.Since = keep(otherFiles, room)
	return kept, excess, errors.Join(errorsErr, othersErr)
}

// Trim deletes what Measure finds in excess.
func Trim(ctx context.Context, s store.Store, account *catalog.Account, now time.Time) (Kept, error) {
	kept, excess, err := Measure(ctx, s, account, now)
	var deletes errgroup.Group
	deletes.SetLimit(writesAtOnce)
	for _, key := range excess {
		deletes.Go(func() error { return s.Delete(ctx, key) })
	}
	return kept, errors.Join(err, deletes.Wait())
}

// TrimAll trims each account that has logs. It goes on past one that fails, and returns the first error.
func TrimAll(ctx context.Context, s store.Store, snapshot *catalog.Snapshot, now time.Time) (first error) {
	for id, err := range store.Folders(ctx, s, Root) {
		if err != nil {
			return err
		}
		if account := snapshot.Accounts.Get(id); account != nil {
			_, err = Trim(ctx, s, account, now)
			first = cmp.Or(first, err)
		}
	}
	return first
}
