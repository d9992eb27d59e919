package s3gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// This file deletes chunks that are no longer needed. Any that it misses are collected later.

const (
	// deleteChunksAfter lets a read that began before an overwrite finish, and a snapshot that shares the chunks land.
	deleteChunksAfter = 10 * time.Minute
	deleteTimeout     = time.Minute
)

// discard deletes, in the background, chunks that no record has ever named.
func (b *Bucket) discard(chunks []layout.Chunk) {
	if len(chunks) > 0 {
		go deleteChunks(b.gateway.config.Store, b.group.AccountPrefix, chunks)
	}
}

// retire must come before a record is replaced or deleted. It keeps a copy of one that shares
// chunks. A collection could otherwise miss both this record and the one that takes them over.
func (b *Bucket) retire(ctx context.Context, r *layout.Record) error {
	if !r.SharesChunks() {
		return nil
	}
	return store.Put(ctx, b.store, b.group.AccountPrefix+"retired/"+catalog.NewID(), r.Encode())
}

// discardReplaced deletes, after a while, the chunks of a value that a key no longer holds.
func (b *Bucket) discardReplaced(key string, chunks []layout.Chunk) {
	if len(chunks) == 0 {
		return
	}
	// The timer outlives the bucket, and must not keep it in memory.
	s := b.gateway.config.Store
	group := b.group
	time.AfterFunc(deleteChunksAfter, func() {
		ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
		defer cancel()
		var current *layout.Record
		var err error
		if folder, isSnapshot := group.SnapshotFolder(key); isSnapshot {
			current, err = chunksInFolder(ctx, s, folder)
		} else if current, err = chunksAt(ctx, s, key); errors.Is(err, store.ErrNotFound) {
			// It is read at all because a write that was sent again may have brought the value back.
			err = nil
		}
		if err == nil {
			deleteChunks(s, group.AccountPrefix, (&layout.Record{Chunks: chunks}).ChunksNotIn(current))
		}
	})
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
	for _, key := range before {
		r, err := chunksAt(ctx, s, key)
		if err != nil {
			return nil, err
		}
		all.Chunks = append(all.Chunks, r.Chunks...)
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
