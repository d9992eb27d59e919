// Package blob keeps immutable content in the store under its SHA-256, with a
// copy on the node's disk.
package blob

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hearth-workers/hearth/internal/store"
)

// ID is the hex SHA-256 of a blob.
type ID string

// Sum returns the ID that the content has.
func Sum(content []byte) ID {
	sum := sha256.Sum256(content)
	return ID(hex.EncodeToString(sum[:]))
}

func (id ID) key() string { return "blobs/" + string(id[:2]) + "/" + string(id) }

const (
	fetchTimeout = 2 * time.Minute
	// diskLimit bounds the node's copies. Those that were used longest ago go first.
	diskLimit = 8 << 30
)

// Store reads and writes blobs.
type Store struct {
	remote  store.Store
	dir     string
	fetches singleflight.Group
	added   atomic.Int64 // bytes copied to disk since it was last trimmed
}

// Open uses dir for the node's copies.
func Open(remote store.Store, dir string) (*Store, error) {
	s := &Store{remote: remote, dir: dir}
	s.added.Store(diskLimit/8 - 64<<20)
	return s, os.MkdirAll(dir, 0o700)
}

// Put stores the content durably.
func (s *Store) Put(ctx context.Context, content []byte) (ID, error) {
	id := Sum(content)
	if err := s.remote.Create(ctx, id.key(), content); err != nil && !errors.Is(err, store.ErrConflict) {
		return "", err
	}
	s.keep(id, content)
	return id, nil
}

// Get returns the content, checked against its ID. Callers must not change it.
func (s *Store) Get(ctx context.Context, id ID) ([]byte, error) {
	if _, err := hex.DecodeString(string(id)); err != nil || len(id) != 2*sha256.Size {
		return nil, fmt.Errorf("%q is not a blob's ID", id)
	}
	path := filepath.Join(s.dir, string(id))
	if content, err := os.ReadFile(path); err == nil && Sum(content) == id {
		_ = os.Chtimes(path, time.Time{}, time.Now())
		return content, nil
	}
	fetch := s.fetches.DoChan(string(id), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
		defer cancel()
		content, _, err := s.remote.Get(ctx, id.key())
		if err == nil && Sum(content) != id {
			err = errors.New("the store's copy is damaged")
		}
		if err != nil {
			return nil, fmt.Errorf("reading blob %s: %w", id, err)
		}
		s.keep(id, content)
		return content, nil
	})
	select {
	case result := <-fetch:
		content, _ := result.Val.([]byte)
		return content, result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// keep copies a blob to disk. It need not be atomic or succeed: Get checks what it reads.
func (s *Store) keep(id ID, content []byte) {
	path := filepath.Join(s.dir, string(id))
	if old, err := os.ReadFile(path); err == nil && slices.Equal(old, content) {
		return
	}
	_ = os.WriteFile(path, content, 0o600)
	if added := s.added.Add(int64(len(content))); added > diskLimit/8 && s.added.CompareAndSwap(added, 0) {
		s.trim()
	}
}

func (s *Store) trim() {
	entries, _ := os.ReadDir(s.dir)
	var files []os.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, file := range files {
		if total += file.Size(); total > diskLimit-diskLimit/8 {
			_ = os.Remove(filepath.Join(s.dir, file.Name()))
		}
	}
}
