package rest

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Slots bounds a kind of work. An account gets half of them at most, so that its slow work holds up no other's.
type Slots struct {
	count int64
	all   *semaphore.Weighted
	// own maps an account to its bound.
	own sync.Map
}

// NewSlots returns so many.
func NewSlots(count int64) *Slots { return &Slots{count: count, all: semaphore.NewWeighted(count)} }

// Take waits for one.
func (s *Slots) Take(ctx context.Context, account string) (release func(), err error) {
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
