// Package memory is a store in a map, for tests. It makes no system call, so it runs on a fake clock.
package memory

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/store"
)

// Store implements store.Backend. Its zero value is empty.
type Store struct {
	mu     sync.Mutex
	values map[string]value
	writes int
}

type value struct {
	data     []byte
	tag      string
	modified time.Time
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, string, error) {
	if err := ctx.Err(); err != nil {
		return nil, "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v, ok := s.values[key]
	if !ok {
		return nil, "", store.ErrNotFound
	}
	return bytes.Clone(v.data), v.tag, nil
}

// Write implements store.Store.
func (s *Store) Write(ctx context.Context, key string, data []byte, only store.Condition) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	current := store.Nothing
	if old, ok := s.values[key]; ok {
		current = store.Condition(old.tag)
	}
	if only != store.Anything && only != current {
		return "", store.ErrConflict
	}
	if s.values == nil {
		s.values = map[string]value{}
	}
	s.writes++
	tag := strconv.Quote(strconv.Itoa(s.writes))
	s.values[key] = value{data: bytes.Clone(data), tag: tag, modified: time.Now()}
	return tag, nil
}

// Skim implements store.Skimmer.
func (s *Store) Skim(ctx context.Context, prefix, after, delimiter string, limit int) ([]store.Entry, error) {
	return store.SkimBySeeking(prefix, after, delimiter, limit, func(after string) ([]store.Entry, error) {
		return s.Scan(ctx, prefix, after, 1)
	})
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, prefix, after string, limit int) (entries []store.Entry, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, v := range s.values {
		if strings.HasPrefix(key, prefix) && key > after {
			entries = append(entries, store.Entry{Key: key, Size: int64(len(v.data)), Modified: v.modified, Tag: strings.Trim(v.tag, `"`)})
		}
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries[:min(len(entries), limit)], ctx.Err()
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.values, key)
	return nil
}

// DeleteIf implements store.Backend.
func (s *Store) DeleteIf(ctx context.Context, key, tag string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.values[key]; !ok || old.tag != tag {
		return store.ErrConflict
	}
	delete(s.values, key)
	return nil
}

// DeleteLeftovers implements store.Backend. A write leaves none.
func (*Store) DeleteLeftovers(context.Context, time.Time) error { return nil }
