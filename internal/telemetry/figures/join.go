package figures

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// JoinEvery is how often JoinHours should be called.
	JoinEvery = 30 * time.Minute
	// joinAfter is from an hour's start.
	joinAfter = 3 * time.Hour
	// Retention is how long figures are kept.
	Retention = 30 * 24 * time.Hour
)

// JoinHours makes one file of each past hour's minutes, and deletes what is past the retention.
func JoinHours(ctx context.Context, s store.Store, now time.Time) error {
	for account, err := range store.Folders(ctx, s, Root) {
		if err == nil {
			err = joinAccount(ctx, s, account, now)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func joinAccount(ctx context.Context, s store.Store, account string, now time.Time) error {
	keys, err := store.List(ctx, s, folderOf(account))
	if err != nil {
		return err
	}
	var spent []string
	minutes := map[time.Time][]string{}
	for _, key := range keys {
		start, isHour := timeOf(key)
		switch hour := start.Truncate(time.Hour); {
		case now.Sub(hour) > Retention+time.Hour:
			spent = append(spent, key)
		case !isHour && now.Sub(hour) > joinAfter:
			minutes[hour] = append(minutes[hour], key)
		}
	}
	for hour, keys := range minutes {
		if err := join(ctx, s, keys, hourKey(account, hour)); err != nil {
			return err
		}
		spent = append(spent, keys...)
	}
	return eachKey(spent, func(key string) error { return s.Delete(ctx, key) })
}

// join leaves a file that is there as it is, since some of the minutes in that may have been deleted.
func join(ctx context.Context, s store.Store, keys []string, into string) error {
	var mu sync.Mutex
	sum := ByWorker{}
	err := eachKey(keys, func(key string) error {
		packed, _, err := s.Get(ctx, key)
		if err != nil {
			return err
		}
		// One that is damaged must not hold up the rest for ever.
		found, _ := unpack(key, packed, nil)
		mu.Lock()
		defer mu.Unlock()
		sum.Add(found)
		return nil
	})
	if err == nil {
		err = store.Create(ctx, s, into, sum.pack())
	}
	if errors.Is(err, store.ErrConflict) {
		return nil
	}
	return err
}

func eachKey(keys []string, do func(string) error) error {
	var work errgroup.Group
	work.SetLimit(atOnce)
	for _, key := range keys {
		work.Go(func() error { return do(key) })
	}
	return work.Wait()
}
