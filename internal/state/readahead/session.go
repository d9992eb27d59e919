package readahead

import (
	"context"
	"strings"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// maxListed bounds each listing. A database's session may have the history of many days.
	maxListed = 500
	// maxFiles and maxBytes bound the files that are read ahead for one object. A large snapshot is a
	// small record here, and its chunks come from the node's disk.
	maxFiles = 64
	maxBytes = 2 << 20
)

// session is the files of one that nothing adds to, as far as they have been read ahead.
type session struct {
	// listings has that of its snapshots and that of its batches, by their prefixes.
	listings map[string]func() listing
	files    func() map[string]func() read
}

// listing is the first entries that have a prefix. After an error it has none, and is not whole.
type listing struct {
	entries []store.Entry
	isWhole bool
}

// readSession begins to read a session of the object in a folder. If its leader may still run, that can replace
// batches by a snapshot. The batches are then listed first, as workerd does, so that neither listing misses them.
func readSession(ctx context.Context, from store.Store, folder string, number uint32, mayStillRun bool) *session {
	s := &session{listings: map[string]func() listing{}}
	list := func(snapshots bool, after func() listing) func() listing {
		prefix := folder + layout.LogFile{Position: layout.Position{Session: number}, Snapshot: snapshots}.SessionFolder()
		s.listings[prefix] = parallel.Ahead(func() listing {
			if after != nil && mayStillRun && !after().isWhole {
				return listing{}
			}
			entries, err := from.Scan(ctx, prefix, "", maxListed)
			if err != nil {
				return listing{}
			}
			return listing{entries: entries, isWhole: len(entries) < maxListed}
		})
		return s.listings[prefix]
	}
	batches := list(false, nil)
	snapshots := list(true, batches)
	s.files = parallel.Ahead(func() map[string]func() read {
		files := map[string]func() read{}
		var size int64
		for _, e := range currentFiles(folder, snapshots().entries, batches().entries) {
			if size += e.Size; size > maxBytes || len(files) == maxFiles {
				break
			}
			files[e.Key] = parallel.Ahead(func() (got read) {
				got.value, got.tag, got.err = from.Get(ctx, e.Key)
				return got
			})
		}
		return files
	})
	return s
}

// currentFiles returns the newest snapshot, and the batches after it.
func currentFiles(folder string, snapshots, batches []store.Entry) (files []store.Entry) {
	frameOf := func(e store.Entry) uint32 {
		file, _ := layout.ParseLogFile(strings.TrimPrefix(e.Key, folder))
		return file.Frame
	}
	var reached uint32
	if len(snapshots) > 0 {
		files = append(files, snapshots[0])
		reached = frameOf(snapshots[0])
	}
	for _, batch := range batches {
		if frameOf(batch) > reached {
			files = append(files, batch)
		}
	}
	return files
}

// get reports false for a key that has not been read.
func (s *session) get(key string) (_ read, ok bool) {
	if s.listings[key[:strings.LastIndexByte(key, '/')+1]] == nil {
		return read{}, false
	}
	file := s.files()[key]
	if file == nil {
		return read{}, false
	}
	return file(), file().err == nil
}

// scan reports false for a listing that needs more than has been read.
func (s *session) scan(prefix, after string, limit int) (entries []store.Entry, ok bool) {
	listed := s.listings[prefix]
	if listed == nil {
		return nil, false
	}
	for _, e := range listed().entries {
		if e.Key > after && len(entries) < limit {
			entries = append(entries, e)
		}
	}
	return entries, listed().isWhole || len(entries) == limit
}
