// Package blob keeps immutable content in the store under its SHA-256, with a
// copy on the node's disk.
package blob

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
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

// Folders of the store. A blob that nothing seems to name waits in the trash, at
// <ID>/<any name>, for a deploy that was about to name it.
const (
	Folder = "blobs/"
	Trash  = "trash/"
)

// Key is the blob's place in the store.
func (id ID) Key() string { return Folder + string(id[:2]) + "/" + string(id) }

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
	if err := store.Create(ctx, s.remote, id.Key(), content); err != nil && !errors.Is(err, store.ErrConflict) {
		return "", err
	}
	s.keep(string(id), content)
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
		content, err := Fetch(ctx, s.remote, id)
		if err != nil {
			return nil, fmt.Errorf("reading blob %s: %w", id, err)
		}
		s.keep(string(id), content)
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

// ErrDamaged means that a blob's content does not have its ID.
var ErrDamaged = errors.New("the store's copy is damaged")

// Fetch reads a blob from the store, or from its trash, and checks it.
func Fetch(ctx context.Context, remote store.Store, id ID) ([]byte, error) {
	content, _, err := remote.Get(ctx, id.Key())
	if errors.Is(err, store.ErrNotFound) {
		// It may be on its way back, so the last look is at its place again.
		keys, _ := store.List(ctx, remote, Trash+string(id)+"/")
		for _, key := range append(keys, id.Key()) {
			if content, _, err = remote.Get(ctx, key); err == nil {
				break
			}
		}
	}
	if err == nil && Sum(content) != id {
		err = ErrDamaged
	}
	return content, err
}

// Link makes a file with a blob's content, whole or not at all, unless there is one.
// Any user who can reach the path may read it, as an instance may be another user.
func (s *Store) Link(ctx context.Context, id ID, path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	content, err := s.Get(ctx, id)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err != nil {
		return err
	}
	if err = os.Link(filepath.Join(s.dir, string(id)), path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return s.replace(path, content)
}

func (s *Store) replace(path string, content []byte) error {
	temp := filepath.Join(s.dir, "."+rand.Text())
	defer os.Remove(temp)
	if err := os.WriteFile(temp, content, 0o644); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

// KeepDerived puts on the node's disk what can be made again from the inputs that have this hash.
func (s *Store) KeepDerived(inputs ID, content []byte) {
	s.keep(derivedName(inputs), append([]byte(Sum(content)), content...))
}

// Derived returns what KeepDerived was given, if the disk still has it whole.
func (s *Store) Derived(inputs ID) ([]byte, bool) {
	path := filepath.Join(s.dir, derivedName(inputs))
	kept, _ := os.ReadFile(path)
	const sumSize = 2 * sha256.Size
	if len(kept) < sumSize || ID(kept[:sumSize]) != Sum(kept[sumSize:]) {
		return nil, false
	}
	_ = os.Chtimes(path, time.Time{}, time.Now())
	return kept[sumSize:], true
}

func derivedName(inputs ID) string { return "from-" + string(inputs) }

// keep writes a file of the node's disk. It need not be synced or succeed: readers check what they read.
func (s *Store) keep(name string, content []byte) {
	path := filepath.Join(s.dir, name)
	if old, err := os.ReadFile(path); err == nil && slices.Equal(old, content) {
		return
	}
	if s.replace(path, content) != nil {
		_ = os.Remove(path)
	}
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
		total += file.Size()
		if total > diskLimit-diskLimit/8 {
			_ = os.Remove(filepath.Join(s.dir, file.Name()))
		}
	}
}
