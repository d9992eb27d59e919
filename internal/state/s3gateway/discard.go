package s3gateway

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// This file deletes chunks that are no longer needed. Any that it misses are collected later.

const (
	// deleteChunksAfter lets a read that began before an overwrite finish, and a snapshot that shares the chunks land.
	deleteChunksAfter = 10 * time.Minute
	// commitSharedLimit is how long such a snapshot may take to land. It is far below deleteChunksAfter.
	commitSharedLimit = time.Minute
	deleteTimeout     = time.Minute
)

// discard deletes, in the background, chunks that no record has ever named.
func (b *Bucket) discard(chunks []layout.Chunk) {
	if len(chunks) > 0 {
		go deleteChunks(b.gateway.config.Store, b.group.AccountPrefix, chunks)
	}
}

// keepRetired must come before the record at a key is replaced or deleted. It keeps a copy of one that
// shares chunks, and returns the copy's key. Whoever looks for the records that name a chunk could
// otherwise miss both this one and the one that takes the chunk over.
func (b *Bucket) keepRetired(ctx context.Context, key string, r *layout.Record) (retired string, _ error) {
	if values, isLargeValue := b.largeValuePrefix(key); isLargeValue && r.ETag != "" {
		// A backup that has just copied the namespace may need it. Its chunks are its own.
		kept := *r
		kept.WasAt = key
		return "", store.Put(ctx, b.store, layout.RetiredPrefix(values)+catalog.NewID(), kept.Encode())
	}
	folder, isSnapshot := b.group.SnapshotFolder(key)
	if !isSnapshot || !r.SharesChunks() {
		return "", nil
	}
	retired = layout.RetiredPrefix(folder) + catalog.NewID()
	return retired, store.Put(ctx, b.store, retired, r.Encode())
}

// largeValuePrefix returns the layout.LargeValuePrefix that a key has, if any.
func (b *Bucket) largeValuePrefix(key string) (prefix string, ok bool) {
	encoded, isFile := strings.CutPrefix(key, b.group.AccountPrefix+"files/")
	rest, inKV := strings.CutPrefix(layout.DecodeName(encoded), "kv/")
	object, _, _ := strings.Cut(rest, "/")
	return layout.LargeValuePrefix(b.group.Worker.Account(), object), isFile && inKV
}

// discardReplaced deletes, after a while, the chunks of a value that a key no longer holds. retired is from keepRetired.
func (b *Bucket) discardReplaced(key, retired string, chunks []layout.Chunk) {
	// A database's chunks may also be in its scratch copies.
	if len(chunks) == 0 || b.keepsHistory(key) {
		return
	}
	// The timer outlives the bucket, and must not keep it in memory.
	s := b.gateway.config.Store
	group := b.group
	time.AfterFunc(deleteChunksAfter, func() {
		ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
		defer cancel()
		if needed, err := chunksNeeded(ctx, s, group, key, retired); err == nil {
			deleteChunks(s, group.AccountPrefix, (&layout.Record{Chunks: chunks}).ChunksNotIn(needed))
		}
	})
}

// chunksNeeded returns a record with the chunks of all that may have taken over from a key's earlier value.
func chunksNeeded(ctx context.Context, s store.Store, group layout.Group, key, retired string) (*layout.Record, error) {
	if retired == "" {
		// It is read at all because a write that was sent again may have brought the value back.
		current, err := chunksAt(ctx, s, key)
		if errors.Is(err, store.ErrNotFound) {
			err = nil
		}
		return current, err
	}
	folder, _ := group.SnapshotFolder(key)
	needed, err := chunksInFolder(ctx, s, folder)
	if err != nil {
		return nil, err
	}
	// A snapshot that has only just been deleted may be the base of one that is about to land.
	later, err := retiredSince(ctx, s, layout.RetiredPrefix(folder), retired)
	if err != nil {
		return nil, err
	}
	return needed, addChunks(ctx, s, needed, later)
}

// retiredSince returns the keys of an object's other retired records that are no older than one of them.
func retiredSince(ctx context.Context, s store.Store, prefix, retired string) (keys []string, _ error) {
	var others []store.Entry
	var since time.Time
	for e, err := range store.All(ctx, s, prefix) {
		switch {
		case err != nil:
			return nil, err
		case e.Key == retired:
			since = e.Modified
		default:
			others = append(others, e)
		}
	}
	for _, e := range others {
		if !e.Modified.Before(since) {
			keys = append(keys, e.Key)
		}
	}
	return keys, nil
}

// addChunks adds to a record the chunks that the keys name.
func addChunks(ctx context.Context, s store.Store, to *layout.Record, keys []string) error {
	for _, key := range keys {
		r, err := chunksAt(ctx, s, key)
		if err != nil {
			return err
		}
		to.Chunks = append(to.Chunks, r.Chunks...)
	}
	return nil
}

// chunksAt returns a record with the chunks, if any, that a key names.
func chunksAt(ctx context.Context, s store.Store, key string) (*layout.Record, error) {
	value, _, err := s.Get(ctx, key)
	if err != nil || !layout.IsRecord(value) {
		return new(layout.Record), err
	}
	return layout.ParseRecord(value)
}

var errChanged = errors.New("the folder changed while it was read")

// chunksInFolder is chunksAt for all of an object's snapshots, as of one moment.
func chunksInFolder(ctx context.Context, s store.Store, folder string) (*layout.Record, error) {
	before, err := store.List(ctx, s, folder)
	if err != nil {
		return nil, err
	}
	all := new(layout.Record)
	if err := addChunks(ctx, s, all, before); err != nil {
		return nil, err
	}
	after, err := store.List(ctx, s, folder)
	if err == nil && !slices.Equal(before, after) {
		err = errChanged
	}
	return all, err
}

func deleteChunks(s store.Store, accountPrefix string, chunks []layout.Chunk) {
	ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
	defer cancel()
	for _, c := range chunks {
		_ = s.Delete(ctx, accountPrefix+c.Key())
	}
}
