package figures

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// A page that is open asks every few seconds. So a reader keeps each account's listing for a while, and small files.
	listingLife  = 30 * time.Second
	keptListings = 512
	keptFiles    = 4096
	maxKeptFile  = 8 << 10
)

// Reader adds up the files in the store, and what nodes have yet to write.
type Reader struct {
	store store.Store
	// recent gives each node's Counter.Recent.
	recent   func(context.Context, []catalog.WorkerKey) map[string]ByWorker
	listings *lru.Cache[string, listing]
	files    *lru.Cache[string, []byte]
}

type listing struct {
	made time.Time
	// keys are those from the hour of since on.
	since time.Time
	keys  []string
}

// NewReader returns a node's.
func NewReader(s store.Store, recent func(context.Context, []catalog.WorkerKey) map[string]ByWorker) *Reader {
	r := &Reader{store: s, recent: recent}
	r.listings, _ = lru.New[string, listing](keptListings)
	r.files, _ = lru.New[string, []byte](keptFiles)
	return r
}

// Forget makes the next read list the store again. It is for when a node has left, and with it what that had in memory.
func (r *Reader) Forget() { r.listings.Purge() }

func (r *Reader) list(ctx context.Context, account string, since time.Time) ([]string, error) {
	if l, isKept := r.listings.Get(account); isKept && time.Since(l.made) < listingLife && !since.Before(l.since) {
		return l.keys, nil
	}
	l := listing{made: time.Now(), since: since}
	for e, err := range store.After(ctx, r.store, folderOf(account), folderOf(account)+since.UTC().Format(hourLayout)) {
		if err != nil {
			return nil, err
		}
		l.keys = append(l.keys, e.Key)
	}
	r.listings.Add(account, l)
	return l.keys, nil
}

func (r *Reader) read(ctx context.Context, key string, wanted map[catalog.WorkerKey]bool) (ByWorker, error) {
	packed, isKept := r.files.Get(key)
	if !isKept {
		var err error
		if packed, _, err = r.store.Get(ctx, key); err != nil {
			return nil, err
		}
		if len(packed) <= maxKeptFile {
			r.files.Add(key, packed)
		}
	}
	return unpack(key, packed, wanted)
}

// Each calls use with some Workers' figures for each minute or hour that begins at or after a time, in no order.
// A time can come more than once. Minutes are kept for the last two hours at least.
func (r *Reader) Each(ctx context.Context, workers []catalog.WorkerKey, since time.Time, use func(time.Time, ByWorker)) error {
	var mu sync.Mutex
	take := func(key string, found ByWorker) {
		mu.Lock()
		defer mu.Unlock()
		if start, _ := timeOf(key); !start.Before(since) {
			use(start, found)
		}
	}
	recent := r.recent(ctx, workers)
	for key, found := range recent {
		take(key, found)
	}
	var accounts errgroup.Group
	accounts.SetLimit(atOnce)
	for account, wanted := range byAccount(workers) {
		accounts.Go(func() error {
			keys, err := r.list(ctx, account, since)
			if err != nil {
				return err
			}
			var reads errgroup.Group
			reads.SetLimit(atOnce)
			for _, key := range keys {
				start, isHour := timeOf(key)
				_, isJoined := slices.BinarySearch(keys, hourKey(account, start))
				if start.Before(since) || recent[key] != nil || isJoined && !isHour {
					continue
				}
				reads.Go(func() error {
					found, err := r.read(ctx, key, wanted)
					if errors.Is(err, store.ErrNotFound) {
						r.listings.Remove(account) // Its hour has just been joined.
						return nil
					}
					take(key, found)
					return err
				})
			}
			return reads.Wait()
		})
	}
	return accounts.Wait()
}
