package dir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sort"
	"strings"
	"syscall"

	"github.com/hearth-workers/hearth/internal/store"
)

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	return scanner{s, s.listings.namesIn}.scan(ctx, prefix, after, limit)
}

// Skim implements store.Skimmer.
func (s *Store) Skim(ctx context.Context, prefix, after, delimiter string, limit int) ([]store.Entry, error) {
	// Otherwise a folder that is being written to would be read again for each key.
	read := map[string][]string{}
	readingOnce := scanner{s, func(path string) (names []string, err error) {
		if read[path] == nil {
			read[path], err = s.listings.namesIn(path)
		}
		return read[path], err
	}}
	return store.SkimBySeeking(prefix, after, delimiter, limit, func(after string) ([]store.Entry, error) {
		return readingOnce.scan(ctx, prefix, after, 1)
	})
}

// scanner is a store, with a way to read its folders.
type scanner struct {
	*Store
	namesIn func(path string) ([]string, error)
}

func (s scanner) scan(ctx context.Context, prefix, after string, limit int) (entries []store.Entry, err error) {
	folder := prefix[:strings.LastIndexByte(prefix, '/')+1]
	if folder != "" {
		if _, err := s.path(ctx, strings.TrimSuffix(folder, "/")); err != nil {
			return nil, err
		}
	}
	if err = s.walk(ctx, folder, prefix, after, limit, &entries); err == nil && len(entries) == 0 {
		err = s.checkRoot()
	}
	return entries, err
}

func (s scanner) walk(ctx context.Context, folder, prefix, after string, limit int, entries *[]store.Entry) error {
	names, err := s.namesIn(filepath.Join(s.root, folder))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	if err != nil {
		return err
	}
	// A folder that sorts before the place to go on from may still have that place inside it.
	first := sort.Search(len(names), func(i int) bool {
		key := folder + names[i]
		return key >= prefix && (key > after || strings.HasSuffix(key, "/") && strings.HasPrefix(after, key))
	})
	for _, name := range names[first:] {
		key := folder + name
		if len(*entries) == limit || !strings.HasPrefix(key, prefix) {
			break
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if strings.HasSuffix(key, "/") {
			err = s.walk(ctx, key, prefix, after, limit, entries)
		} else {
			err = s.addEntry(key, entries)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addEntry leaves out a key that has just been deleted.
func (s *Store) addEntry(key string, entries *[]store.Entry) error {
	info, err := os.Stat(filepath.Join(s.root, key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		*entries = append(*entries, store.Entry{Key: key, Size: info.Size(), Modified: info.ModTime()})
	}
	return err
}
