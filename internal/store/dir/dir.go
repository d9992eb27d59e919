// Package dir is a store in a local directory, a file for each key. Several
// nodes on one machine may share it.
package dir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/fsync"
	"github.com/hearth-workers/hearth/internal/store"
)

// Store implements store.Store.
type Store struct {
	root string
	work string // files being written; also the lock for swaps and deletes
}

// Open opens the directory, and makes it if need be.
func Open(root string) (*Store, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	s := &Store{root: root, work: filepath.Join(root, ".work")}
	if err := fsync.MkdirAll(s.work); err != nil {
		return nil, fmt.Errorf("cannot use %s as the store: %w", root, err)
	}
	// What is a day old was left by a crash, not by a node that is writing.
	left, _ := os.ReadDir(s.work)
	for _, entry := range left {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.Remove(filepath.Join(s.work, entry.Name()))
		}
	}
	return s, nil
}

func (s *Store) path(ctx context.Context, key string) (string, error) {
	if !fs.ValidPath(key) || strings.Contains("/"+key, "/.") {
		return "", fmt.Errorf("%q is not a store key", key)
	}
	return filepath.Join(s.root, key), ctx.Err()
}

// absent tells a missing key from a missing store, such as an unmounted disk.
func (s *Store) absent() error {
	if _, err := os.Stat(s.work); err != nil {
		return fmt.Errorf("the store's directory is gone: %w", err)
	}
	return store.ErrNotFound
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, string, error) {
	path, err := s.path(ctx, key)
	if err != nil {
		return nil, "", err
	}
	value, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = s.absent()
	}
	if err != nil {
		return nil, "", err
	}
	return value, fmt.Sprintf("%x", xxh3.Hash128(value).Bytes()), nil
}

// write syncs the value to a temporary file, and lets publish give it its name.
func (s *Store) write(ctx context.Context, key string, value []byte, publish func(temp, path string) error) error {
	path, err := s.path(ctx, key)
	if err != nil {
		return err
	}
	temp, err := fsync.Temp(s.work, bytes.NewReader(value))
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	if err := fsync.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	// The loser of a race syncs too: its caller may rely on the winner's file.
	published := publish(temp, path)
	if err := fsync.Dir(filepath.Dir(path)); err != nil {
		return err
	}
	return published
}

// Create implements store.Store.
func (s *Store) Create(ctx context.Context, key string, value []byte) error {
	return s.write(ctx, key, value, func(temp, path string) error {
		err := os.Link(temp, path)
		if errors.Is(err, fs.ErrExist) {
			return store.ErrConflict
		}
		return err
	})
}

// Swap implements store.Store.
func (s *Store) Swap(ctx context.Context, key string, value []byte, tag string) error {
	return s.write(ctx, key, value, func(temp, path string) error {
		return s.locked(func() error {
			_, current, err := s.Get(ctx, key)
			if errors.Is(err, store.ErrNotFound) || err == nil && current != tag {
				return store.ErrConflict
			}
			if err != nil {
				return err
			}
			return os.Rename(temp, path)
		})
	})
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string) error {
	path, err := s.path(ctx, key)
	if err != nil {
		return err
	}
	return s.locked(func() error {
		if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		return fsync.Dir(filepath.Dir(path))
	})
}

func (s *Store) locked(do func() error) error {
	lock, err := os.Open(s.work)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return do()
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, folder string) ([]string, error) {
	top, err := s.path(ctx, strings.TrimSuffix(folder, "/"))
	if err != nil {
		return nil, err
	}
	var keys []string
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			keys = append(keys, folder+filepath.ToSlash(path[len(top)+1:]))
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.absent(); errors.Is(err, store.ErrNotFound) {
			err = nil
		}
	}
	slices.Sort(keys)
	return keys, err
}
