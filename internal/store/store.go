// Package store defines the one place where a cluster keeps anything: a map
// of keys to bytes with conditional writes. It knows nothing of what is kept.
package store

import (
	"context"
	"errors"
)

var (
	// ErrNotFound means that the store answered, and has no such key.
	ErrNotFound = errors.New("not in the store")
	// ErrConflict means that a write's condition did not hold.
	ErrConflict = errors.New("changed by another writer")
)

// Store is strongly consistent, and a write is durable when it returns. After
// any error but ErrConflict, a write may or may not have happened.
//
// A key is a path with "/" between parts, none of which starts with a dot. No
// key is also the folder of another.
type Store interface {
	// Get returns the value, and a tag that changes when the value does.
	Get(ctx context.Context, key string) (value []byte, tag string, err error)
	// Create writes the value if the key is absent.
	Create(ctx context.Context, key string, value []byte) error
	// Swap writes the value if the key is present and still has that tag.
	Swap(ctx context.Context, key string, value []byte, tag string) error
	// List returns the keys below a folder, which ends in "/", sorted.
	List(ctx context.Context, folder string) ([]string, error)
	// Delete removes the key. An absent key is no error.
	Delete(ctx context.Context, key string) error
}

// Put writes the value whatever the key holds now.
func Put(ctx context.Context, s Store, key string, value []byte) error {
	for {
		_, tag, err := s.Get(ctx, key)
		switch {
		case errors.Is(err, ErrNotFound):
			err = s.Create(ctx, key, value)
		case err == nil:
			err = s.Swap(ctx, key, value, tag)
		}
		if !errors.Is(err, ErrConflict) {
			return err
		}
	}
}
