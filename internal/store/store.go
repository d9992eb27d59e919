// Package store defines the one place where a cluster keeps anything: a map
// of keys to bytes with conditional writes. It knows nothing of what is kept.
package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	// ErrNotFound means that the store answered, and has no such key.
	ErrNotFound = errors.New("not in the store")
	// ErrConflict means that a write's condition did not hold.
	ErrConflict = errors.New("changed by another writer")
	// ErrMaybeWritten is an ErrConflict for a write that was sent more than once. The other writer
	// may have been its own first try, whose answer was lost.
	ErrMaybeWritten = fmt.Errorf("%w, or by an earlier try of this write", ErrConflict)
	// ErrLost means that the store has the key, and something has destroyed its value.
	ErrLost = errors.New("the value is lost")
)

// Condition is what a key must hold for a write to happen: Anything, Nothing, or a value with this tag.
type Condition string

// Anything writes whatever the key holds, and Nothing only if the key is absent.
const (
	Anything Condition = ""
	Nothing  Condition = "*"
)

// Entry is a key in a listing.
type Entry struct {
	Key      string
	Size     int64
	Modified time.Time
	// Tag is the value's, without quotes. It is empty if the store lists none.
	Tag string
}

// Store is strongly consistent, and a write is durable when it returns. A write that
// fails with a plain ErrConflict has not happened. After any other error, ErrMaybeWritten
// included, it may or may not have.
//
// A try that a client gave up on can still land after a later one has succeeded. So a key whose
// later values must stand is written with a condition.
//
// A key is a path with "/" between parts, none of which starts with a dot. No
// key is also the folder of another.
type Store interface {
	// Get returns the value, and a tag that changes when the value does.
	Get(ctx context.Context, key string) (value []byte, tag string, err error)
	// Write returns the new tag.
	Write(ctx context.Context, key string, value []byte, only Condition) (tag string, err error)
	// Scan lists, in byte order, up to limit keys that begin with prefix and sort
	// after the given one. Fewer than limit means that there are no more. Some S3
	// servers list a folder before the names that begin with the folder's name.
	Scan(ctx context.Context, prefix, after string, limit int) ([]Entry, error)
	// Delete removes the key. An absent key is no error.
	Delete(ctx context.Context, key string) error
}

// Backend is a whole store, and not the view of one that an instance gets.
type Backend interface {
	Store
	Skimmer
	// DeleteIf removes the key if it holds the value with this tag, and otherwise fails as a write does.
	// The error is errors.ErrUnsupported if the store cannot do that, as many S3 servers cannot.
	DeleteIf(ctx context.Context, key, tag string) error
	// DeleteLeftovers frees what belongs to no key, and was written before a time. A crash in the middle of a write leaves such.
	DeleteLeftovers(ctx context.Context, before time.Time) error
}

// Skimmer lists keys, and passes over the rest of each folder.
type Skimmer interface {
	// Skim is Scan for a listing with a delimiter. It may leave out a key that is the same as the last one that
	// it has listed, up to and including the first delimiter after the prefix. The error is errors.ErrUnsupported
	// if the store cannot do that at little cost.
	Skim(ctx context.Context, prefix, after, delimiter string, limit int) ([]Entry, error)
}

// Skim is Skimmer's for any store. With no delimiter it is Scan.
func Skim(ctx context.Context, s Store, prefix, after, delimiter string, limit int) ([]Entry, error) {
	if delimiter == "" {
		return s.Scan(ctx, prefix, after, limit)
	}
	if skimmer, ok := s.(Skimmer); ok {
		return skimmer.Skim(ctx, prefix, after, delimiter, limit)
	}
	return nil, errors.ErrUnsupported
}

// SkimBySeeking implements Skimmer for a store that has no round trips. next lists the first key after one.
func SkimBySeeking(prefix, after, delimiter string, limit int, next func(after string) ([]Entry, error)) (entries []Entry, _ error) {
	for len(entries) < limit {
		found, err := next(after)
		if err != nil || len(found) == 0 {
			return entries, err
		}
		entries = append(entries, found[0])
		after = found[0].Key
		if at := strings.Index(after[len(prefix):], delimiter); at >= 0 {
			// No key has this byte, which UTF-8 does not use.
			after = after[:len(prefix)+at+len(delimiter)] + "\xff"
		}
	}
	return entries, nil
}

// Create writes the value if the key is absent.
func Create(ctx context.Context, s Store, key string, value []byte) error {
	_, err := s.Write(ctx, key, value, Nothing)
	return err
}

// Put writes the value whatever the key holds now.
func Put(ctx context.Context, s Store, key string, value []byte) error {
	_, err := s.Write(ctx, key, value, Anything)
	return err
}

// All yields every key that begins with prefix, in order. It ends at an error.
func All(ctx context.Context, s Store, prefix string) iter.Seq2[Entry, error] {
	return After(ctx, s, prefix, "")
}

// After is All for the keys that sort after one.
func After(ctx context.Context, s Store, prefix, start string) iter.Seq2[Entry, error] {
	const page = 10_000
	return func(yield func(Entry, error) bool) {
		for after := start; ; {
			entries, err := s.Scan(ctx, prefix, after, page)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, entry := range entries {
				after = entry.Key
				if !yield(entry, nil) {
					return
				}
			}
			if len(entries) < page {
				return
			}
		}
	}
}

// List returns the keys that begin with prefix, in order.
func List(ctx context.Context, s Store, prefix string) (keys []string, err error) {
	for entry, err := range All(ctx, s, prefix) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, entry.Key)
	}
	return keys, nil
}

// DeleteAll removes every key that begins with prefix.
func DeleteAll(ctx context.Context, s Store, prefix string) error {
	const atOnce = 16
	deletes, inner := errgroup.WithContext(ctx)
	deletes.SetLimit(atOnce)
	for entry, err := range All(inner, s, prefix) {
		if err != nil || inner.Err() != nil {
			return cmp.Or(deletes.Wait(), err, ctx.Err())
		}
		deletes.Go(func() error { return s.Delete(inner, entry.Key) })
	}
	return deletes.Wait()
}

// Rewrite replaces a key's value with what edit makes of it, and reports whether that differs. An absent key stays so.
func Rewrite(ctx context.Context, s Store, key string, edit func([]byte) ([]byte, error)) (changed bool, _ error) {
	for {
		value, tag, err := s.Get(ctx, key)
		if errors.Is(err, ErrNotFound) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		next, err := edit(value)
		if err != nil || bytes.Equal(next, value) {
			return false, err
		}
		if _, err := s.Write(ctx, key, next, Condition(tag)); !errors.Is(err, ErrConflict) {
			return true, err
		}
	}
}

// Folders yields the names of the folders in one, with a request for each. It ends at an error.
func Folders(ctx context.Context, s Store, parent string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for after := ""; ; {
			entries, err := s.Scan(ctx, parent, after, 1)
			if err != nil {
				yield("", err)
			}
			if len(entries) == 0 {
				return
			}
			name, _, _ := strings.Cut(entries[0].Key[len(parent):], "/")
			if !yield(name, nil) {
				return
			}
			after = max(parent+name+"/~", entries[0].Key)
		}
	}
}
