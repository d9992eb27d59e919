package s3gateway

import (
	"context"
	"errors"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// retire must come before the record at a key is replaced or deleted. If others may still need the
// record's chunks, it keeps a copy of the record, which the collector heeds for a day. old may be nil.
func (b *Bucket) retire(ctx context.Context, key string, old *layout.Record) error {
	if old == nil {
		return nil
	}
	kept := *old
	from, isSnapshot := b.group.SnapshotFolder(key)
	switch prefix, isLargeValue := b.largeValuePrefix(key); {
	case isLargeValue:
		// A backup that has just copied the namespace may need the value.
		kept.WasAt = key
		from = prefix
	case isSnapshot && old.SharesChunks():
		// The collector could otherwise miss both this snapshot and the next, which takes chunks over.
	default:
		return nil
	}
	return store.Put(ctx, b.store, layout.RetiredPrefix(from)+catalog.NewID(), kept.Encode())
}

func (b *Bucket) readAndRetire(ctx context.Context, key string) error {
	value, _, err := b.store.Get(ctx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// A record that is damaged can be deleted too.
	if record, damaged := layout.ParseRecord(value); damaged == nil {
		return b.retire(ctx, key, record)
	}
	return nil
}

// largeValuePrefix returns the layout.LargeValuePrefix that a key has, if any.
func (b *Bucket) largeValuePrefix(key string) (prefix string, ok bool) {
	encoded, isFile := strings.CutPrefix(key, b.group.AccountPrefix+"files/")
	rest, inKV := strings.CutPrefix(layout.DecodeName(encoded), "kv/")
	object, _, _ := strings.Cut(rest, "/")
	return layout.LargeValuePrefix(b.group.Worker.Account(), object), isFile && inKV
}
