// Package longkeys gives a store that limits the length of its keys, as S3 does, keys of any length.
//
// A key that is too long is stored under its stem, which is as much of it as fits, and a hash. Its value
// then begins with the whole key, on a line. Keys that have one stem lie together in a listing, but
// not in their order. So a listing reads and sorts all of them whenever it comes to one.
package longkeys

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// mark follows a stem. No key has it.
	mark       = "("
	hashLength = 32
	readAtOnce = 16
	keptKeys   = 4096
)

// Store implements store.Backend.
type Store struct {
	inner   store.Backend
	longest int
	// whole has long keys, by those that they are stored under.
	whole *lru.Cache[string, string]
}

// New wraps a store whose keys may have so many bytes.
func New(inner store.Backend, longest int) *Store {
	whole, _ := lru.New[string, string](keptKeys)
	return &Store{inner: inner, longest: longest, whole: whole}
}

func (s *Store) stemLength() int { return s.longest - len(mark) - hashLength }

func (s *Store) stem(key string) string { return key[:min(len(key), s.stemLength())] }

func (s *Store) storedKey(key string) string {
	if len(key) <= s.longest {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s%s%x", s.stem(key), mark, sum[:hashLength/2])
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, string, error) {
	value, tag, err := s.inner.Get(ctx, s.storedKey(key))
	if len(key) > s.longest {
		_, value, _ = bytes.Cut(value, []byte("\n"))
	}
	return value, tag, err
}

// Write implements store.Store.
func (s *Store) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if len(key) > s.longest {
		value = append([]byte(key+"\n"), value...)
	}
	return s.inner.Write(ctx, s.storedKey(key), value, only)
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string) error {
	return s.inner.Delete(ctx, s.storedKey(key))
}

// DeleteIf implements store.Backend.
func (s *Store) DeleteIf(ctx context.Context, key, tag string) error {
	return s.inner.DeleteIf(ctx, s.storedKey(key), tag)
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	return s.Skim(ctx, prefix, after, "", limit)
}

// Skim implements store.Skimmer.
func (s *Store) Skim(ctx context.Context, prefix, after, delimiter string, limit int) (found []store.Entry, _ error) {
	if len(prefix) >= s.stemLength() {
		found, err := s.withStem(ctx, s.stem(prefix), prefix, after)
		return found[:min(len(found), limit)], err
	}
	// takeStem adds the keys that have one, and goes on past them.
	takeStem := func(stem string) error {
		entries, err := s.withStem(ctx, stem, prefix, after)
		found = append(found, entries...)
		after = stem + "~~~"
		return err
	}
	if len(after) >= s.stemLength() {
		if err := takeStem(s.stem(after)); err != nil {
			return nil, err
		}
	}
	for more := true; more && len(found) < limit; {
		asked := limit - len(found)
		page, err := store.Skim(ctx, s.inner, prefix, after, delimiter, asked)
		if err != nil {
			return nil, err
		}
		more = len(page) == asked
		taken := ""
		for _, entry := range page {
			switch {
			case len(entry.Key) < s.stemLength():
				found = append(found, entry)
				after = entry.Key
			case s.stem(entry.Key) != taken:
				taken = s.stem(entry.Key)
				if err := takeStem(taken); err != nil {
					return nil, err
				}
			}
		}
	}
	return found[:min(len(found), limit)], nil
}

// withStem returns, in order, the entries that have a stem and a prefix, and come after a key.
func (s *Store) withStem(ctx context.Context, stem, prefix, after string) (entries []store.Entry, _ error) {
	for entry, err := range store.All(ctx, s.inner, stem) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	var reads errgroup.Group
	reads.SetLimit(readAtOnce)
	for i := range entries {
		if strings.HasPrefix(entries[i].Key, stem+mark) {
			reads.Go(func() error { return s.lengthen(ctx, &entries[i]) })
		}
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return !strings.HasPrefix(e.Key, prefix) || e.Key <= after })
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, nil
}

// lengthen gives an entry its whole key, or none if it has just been deleted.
func (s *Store) lengthen(ctx context.Context, e *store.Entry) error {
	key, isKept := s.whole.Get(e.Key)
	if !isKept {
		value, _, err := s.inner.Get(ctx, e.Key)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		line, _, _ := bytes.Cut(value, []byte("\n"))
		if key = string(line); key != "" {
			s.whole.Add(e.Key, key)
		}
	}
	e.Key = key
	e.Size -= int64(len(key) + 1)
	return nil
}

// DeleteLeftovers implements store.Backend.
func (s *Store) DeleteLeftovers(ctx context.Context, before time.Time) error {
	return s.inner.DeleteLeftovers(ctx, before)
}
