package adminapi

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
)

// shared lets calls use one costly answer for a while, so that a tenant cannot keep the cluster busy by asking.
type shared[T any] struct {
	life    time.Duration
	making  singleflight.Group
	answers *lru.Cache[string, answer[T]]
}

type answer[T any] struct {
	value T
	made  time.Time
}

func newShared[T any](life time.Duration) *shared[T] {
	const kept = 64
	answers, _ := lru.New[string, answer[T]](kept)
	return &shared[T]{life: life, answers: answers}
}

func (s *shared[T]) get(key string, ask func() (T, error)) (T, error) {
	if kept, found := s.answers.Get(key); found && time.Since(kept.made) < s.life {
		return kept.value, nil
	}
	value, err, _ := s.making.Do(key, func() (any, error) {
		value, err := ask()
		if err == nil {
			s.answers.Add(key, answer[T]{value, time.Now()})
		}
		return value, err
	})
	return value.(T), err
}
