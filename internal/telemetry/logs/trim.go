package logs

import (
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

// Trim deletes an account's files that are past its retention. Then, while it is over its quota,
// it deletes the oldest. Errors go only once they take half of the quota.
func Trim(ctx context.Context, s store.Store, account *catalog.Account, now time.Time) (kept Kept, _ error) {
	var deletes errgroup.Group
	deletes.SetLimit(writesAtOnce)
	// keep returns the time of the oldest file that it has room for.
	keep := func(stream stream, room int64) (since time.Time, _ error) {
		files, err := listStream(ctx, s, account.ID, stream)
		isFull := false
		for _, f := range slices.Backward(files) {
			isFull = isFull || kept.Bytes+f.size > room
			if isFull || now.Sub(f.made()) > account.Quota.LogRetention() {
				deletes.Go(func() error { return s.Delete(ctx, f.key) })
				continue
			}
			kept.Bytes += f.size
			since = f.made()
		}
		return since, err
	}
	var errorsErr, othersErr error
	kept.ErrorsSince, errorsErr = keep(errorStream, account.Quota.LogRoom()/2)
	kept.Since, othersErr = keep(otherStream, account.Quota.LogRoom())
	return kept, errors.Join(errorsErr, othersErr, deletes.Wait())
}

// TrimAll trims each account that has logs.
func TrimAll(ctx context.Context, s store.Store, snapshot *catalog.Snapshot, now time.Time) error {
	for id, err := range store.Folders(ctx, s, Root) {
		if account := snapshot.Accounts.Get(id); err == nil && account != nil {
			_, err = Trim(ctx, s, account, now)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
