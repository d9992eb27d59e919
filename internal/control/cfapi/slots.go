package cfapi

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// maxUploads bounds the large bodies that are in memory at once.
	maxUploads = 16
	// maxTransfers bounds the imports, exports and restores of databases.
	maxTransfers = 8
)

// slots bounds a kind of work. An account gets half of them at most, so that its slow work holds up no other's.
type slots struct {
	count int64
	all   *semaphore.Weighted
	// own maps an account to its bound.
	own sync.Map
}

func newSlots(count int64) *slots { return &slots{count: count, all: semaphore.NewWeighted(count)} }

func (s *slots) take(ctx context.Context, account string) (release func(), err error) {
	kept, _ := s.own.LoadOrStore(account, semaphore.NewWeighted(s.count/2))
	own := kept.(*semaphore.Weighted)
	if err := own.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := s.all.Acquire(ctx, 1); err != nil {
		own.Release(1)
		return nil, err
	}
	return func() {
		s.all.Release(1)
		own.Release(1)
	}, nil
}
