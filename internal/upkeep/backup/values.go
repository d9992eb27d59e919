package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// maxTries bounds the copies of something that is replaced each time before it has been read.
const maxTries = 30

// errReplaced means that something was deleted between its listing and its reading.
var errReplaced = errors.New("it was deleted while it was being copied")

// seen returns a hash of an entry that changes when it is written again, or "" if it might not.
func (r *run) seen(e store.Entry) string {
	// Without a tag only the time tells, and a write that follows at once could get the same.
	if e.Tag == "" && r.summary.Began.Sub(e.Modified) < 100*time.Millisecond {
		return ""
	}
	return catalog.StableID(e.Key, e.Tag, fmt.Sprint(e.Size, e.Modified.UnixNano()))
}

// readUnlessKept returns an earlier backup's value for an entry, or else reads its bytes.
func (r *run) readUnlessKept(ctx context.Context, e store.Entry) (kept value, data []byte, _ error) {
	if kept = r.earlierValues[e.Key]; kept.Seen != "" && kept.Seen == r.seen(e) {
		return kept, nil, nil
	}
	data, _, err := r.source.Get(ctx, e.Key)
	if errors.Is(err, store.ErrNotFound) {
		err = errReplaced
	}
	return value{}, data, err
}

// keepEntry gives the vault a value that has been read, and the chunks that it names.
func (r *run) keepEntry(ctx context.Context, e store.Entry, data []byte) (value, error) {
	var record *layout.Record
	var err error
	if isState(e.Key) {
		if record, err = layout.ParseRecord(data); err != nil {
			return value{}, fmt.Errorf("%s is damaged. Run: hearth store check", e.Key)
		}
	}
	v, err := r.keepValue(ctx, e.Key, data)
	v.Seen = r.seen(e)
	if err != nil || record == nil {
		return v, err
	}
	copies, inner := errgroup.WithContext(ctx)
	for _, chunk := range record.Chunks {
		key := layout.AccountPrefix(layout.AccountOf(e.Key)) + chunk.Key()
		v.Chunks = append(v.Chunks, chunkName(key))
		v.Size += chunk.Size
		if r.chunkSlots.Acquire(inner, 1) != nil {
			break
		}
		copies.Go(func() error {
			defer r.chunkSlots.Release(1)
			return r.keep(inner, chunkName(key), func() ([]byte, error) { return r.readChunk(inner, key, chunk) })
		})
	}
	return v, cmp.Or(copies.Wait(), ctx.Err())
}

func (r *run) readChunk(ctx context.Context, key string, chunk layout.Chunk) ([]byte, error) {
	data, _, err := r.source.Get(ctx, key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, fmt.Errorf("%s: %w", key, errReplaced)
	case err == nil && !chunk.Matches(data):
		return nil, fmt.Errorf("%s is damaged. Run: hearth store check", key)
	}
	return data, err
}

// retry calls do until what it copies is not replaced meanwhile.
func retry(name string, do func() error) (err error) {
	for range maxTries {
		if err = do(); !errors.Is(err, errReplaced) {
			return err
		}
	}
	return fmt.Errorf("cannot copy %s: %w, %d times. If nothing is writing to it, run: hearth store check", name, err, maxTries)
}

// copyEntry adds a key that stands by itself, unless it has been deleted.
func (r *run) copyEntry(ctx context.Context, e store.Entry) error {
	if r.hasAdded(e.Key) {
		return nil
	}
	return retry(e.Key, func() error {
		v, data, err := r.readUnlessKept(ctx, e)
		if errors.Is(err, errReplaced) {
			return nil
		}
		if err == nil && v.Key == "" {
			v, err = r.keepEntry(ctx, e, data)
		}
		// A part can be left of an upload that was completed, and whose value has gone since.
		if errors.Is(err, errReplaced) && isState(e.Key) && strings.HasPrefix(e.Key, layout.AccountPrefix(layout.AccountOf(e.Key))+"uploads/") {
			return nil
		}
		if err != nil {
			return err
		}
		return r.addValue(ctx, v)
	})
}

func (r *run) copyEntries(ctx context.Context, step string, entries []store.Entry) error {
	return each(ctx, entries, step, r.progress, func(e store.Entry) int64 { return e.Size }, r.copyEntry)
}

func (r *run) list(ctx context.Context, prefix string) (entries []store.Entry, _ error) {
	for entry, err := range store.All(ctx, r.source, prefix) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}
