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
	"strings"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/fsync"
)

// Store implements store.Backend.
type Store struct {
	root     string
	work     string // files being written, and locks
	listings *listings
}

// Open opens the directory, and makes it if need be.
func Open(root string) (*Store, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	s := &Store{root: root, work: filepath.Join(root, ".work"), listings: newListings()}
	if err := fsync.MkdirAll(s.work); err != nil {
		return nil, fmt.Errorf("cannot use %s as the store: %w", root, err)
	}
	return s, nil
}

// DeleteLeftovers implements store.Backend.
func (s *Store) DeleteLeftovers(_ context.Context, before time.Time) error {
	left, err := os.ReadDir(s.work)
	for _, entry := range left {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), ".tmp-") && info.ModTime().Before(before) {
			_ = os.Remove(filepath.Join(s.work, entry.Name()))
		}
	}
	return err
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
	return value, tagOf(value), nil
}

func tagOf(value []byte) string { return fmt.Sprintf(`"%x"`, xxh3.Hash128(value).Bytes()) }

// Write implements store.Store.
func (s *Store) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	path, err := s.path(ctx, key)
	if err != nil {
		return "", err
	}
	temp, err := fsync.Temp(s.work, bytes.NewReader(value))
	if err != nil {
		return "", err
	}
	defer os.Remove(temp)
	// A delete may take an empty folder away at any moment.
	for range 10 {
		if err = fsync.MkdirAll(filepath.Dir(path)); err == nil {
			err = s.locked(ctx, key, func() error { return s.publish(ctx, key, temp, path, only) })
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	// The loser of a race syncs too: its caller may rely on the winner's file.
	if synced := fsync.Dir(filepath.Dir(path)); synced != nil && !errors.Is(synced, fs.ErrNotExist) {
		return "", synced
	}
	return tagOf(value), err
}

func (s *Store) publish(ctx context.Context, key, temp, path string, only store.Condition) error {
	switch only {
	case store.Anything:
	case store.Nothing:
		err := os.Link(temp, path)
		if errors.Is(err, fs.ErrExist) {
			return store.ErrConflict
		}
		return err
	default:
		if err := s.checkTag(ctx, key, string(only)); err != nil {
			return err
		}
	}
	return os.Rename(temp, path)
}

// checkTag fails with store.ErrConflict unless the key holds the value with a tag.
func (s *Store) checkTag(ctx context.Context, key, wanted string) error {
	_, tag, err := s.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) || err == nil && tag != wanted {
		return store.ErrConflict
	}
	return err
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string) error { return s.remove(ctx, key, os.Remove) }

// DeleteIf implements store.Backend.
func (s *Store) DeleteIf(ctx context.Context, key, tag string) error {
	return s.remove(ctx, key, func(path string) error {
		if err := s.checkTag(ctx, key, tag); err != nil {
			return err
		}
		return os.Remove(path)
	})
}

// remove calls removeFile under the key's lock, and then removes the folders that this has left empty.
func (s *Store) remove(ctx context.Context, key string, removeFile func(path string) error) error {
	path, err := s.path(ctx, key)
	if err == nil {
		err = s.locked(ctx, key, func() error { return removeFile(path) })
	}
	if errors.Is(err, fs.ErrNotExist) {
		return s.checkRoot()
	}
	if err != nil {
		return err
	}
	folder := filepath.Dir(path)
	for folder != s.root && syscall.Rmdir(folder) == nil {
		folder = filepath.Dir(folder)
	}
	if err := fsync.Dir(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// checkRoot fails if the store's directory is gone. It is for the calls that take a missing key for no error.
func (s *Store) checkRoot() error {
	if err := s.absent(); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}

// locked runs do under the key's lock, which is one of 1,024 files. It polls, so that it can
// give up with ctx: a process that is paused keeps its lock.
func (s *Store) locked(ctx context.Context, key string, do func() error) error {
	lock, err := os.OpenFile(filepath.Join(s.work, fmt.Sprintf("lock-%03x", xxh3.HashString(key)%1024)),
		os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	backoff.Doubling{First: 50 * time.Microsecond, Max: 20 * time.Millisecond}.Retry(ctx, func() bool {
		err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		return !errors.Is(err, syscall.EWOULDBLOCK)
	})
	if err != nil {
		return errors.Join(err, ctx.Err())
	}
	return do()
}
