package upkeep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

type checker struct {
	store.Store
	mu     sync.Mutex
	damage []string
}

func (c *checker) found(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.damage = append(c.damage, fmt.Sprintf(format, args...))
}

// Check reads the catalog's whole log, every blob that it leads to, and all state.
// It returns a line for each damage. The error is for a check that could not be made.
func Check(ctx context.Context, s store.Store, progress Progress) (damage []string, checked Tally, err error) {
	if err := catalog.CheckStore(ctx, s); err != nil {
		return nil, checked, err
	}
	c := &checker{Store: s}
	snapshot, err := catalog.Load(ctx, s, true)
	if snapshot == nil {
		return nil, checked, err
	}
	if err != nil {
		c.found("the catalog: %v", err)
	}
	var entries []store.Entry
	users := snapshot.Blobs(ctx, s, func(catalog.WorkerKey, blob.ID, error) {}) // Each is read again below.
	for id := range users {
		entries = append(entries, store.Entry{Key: string(id)})
	}
	var blobBytes atomic.Int64
	if err := each(ctx, entries, "Checking blobs", progress, func(ctx context.Context, e store.Entry) error {
		content, err := blob.Fetch(ctx, s, blob.ID(e.Key))
		blobBytes.Add(int64(len(content)))
		if err != nil {
			c.found("%s, which the Worker %s needs: %v", blob.ID(e.Key).Key(), users[blob.ID(e.Key)].Name(), err)
		}
		return nil
	}); err != nil {
		return nil, checked, err
	}
	state, err := list(ctx, s, layout.Root, isDurable)
	if err != nil {
		return nil, checked, err
	}
	checked = tally(state)
	checked.Keys += int64(len(entries))
	checked.Bytes += blobBytes.Load()
	state = slices.DeleteFunc(state, func(e store.Entry) bool { return parseStateKey(e.Key).area == "chunks" })
	err = each(ctx, state, "Checking state", progress, c.checkState)
	slices.Sort(c.damage)
	return c.damage, checked, err
}

func (c *checker) checkState(ctx context.Context, e store.Entry) error {
	value, tag, err := c.Get(ctx, e.Key)
	if errors.Is(err, store.ErrNotFound) {
		return nil // A running node has deleted it.
	}
	if errors.Is(err, store.ErrLost) {
		c.found("%s: %v", e.Key, err)
		return nil
	}
	if err != nil {
		return err
	}
	k := parseStateKey(e.Key)
	what := e.Key
	if k.area == "files" {
		what = fmt.Sprintf("%s (%q)", e.Key, layout.DecodeName(k.rest))
	}
	record, err := layout.ParseRecord(value)
	switch {
	case err != nil || record == nil && k.area == "files" || strings.HasSuffix(e.Key, ".json") && !json.Valid(value):
		c.found("%s is damaged", what)
	case record != nil && !record.Valid():
		c.found("%s does not match its size or its checksum", what)
	case record != nil:
		for _, chunk := range record.Chunks {
			data, _, err := c.Get(ctx, k.folder()+chunk.Key())
			if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrLost) {
				return err
			}
			if err == nil && chunk.Matches(data) {
				continue
			}
			if _, now, _ := c.Get(ctx, e.Key); now == tag {
				c.found("%s: its chunk %s is missing or damaged", what, chunk.ID)
			}
		}
	case k.area == "objects" && path.Base(e.Key) != layout.LeaderFile && len(value) == 0:
		c.found("%s is empty", what)
	}
	return nil
}
