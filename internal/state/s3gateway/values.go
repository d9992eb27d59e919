package s3gateway

import (
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	chunkSize = 4 << 20
	// maxInline is the largest value that a record holds itself.
	maxInline = 16 << 10
	// deleteChunksAfter lets a read that began before an overwrite finish.
	deleteChunksAfter = 10 * time.Minute
)

// read returns what a key holds, as a record, and the store's tag.
func (b *Bucket) read(ctx context.Context, key string) (*layout.Record, string, error) {
	value, tag, err := b.store.Get(ctx, key)
	if err != nil {
		return nil, "", err
	}
	r, err := layout.ParseRecord(value)
	if r == nil {
		r = &layout.Record{Size: int64(len(value)), ETag: tag, Inline: value}
	}
	return r, tag, err
}

// storeChunks stores a body's chunks, and returns a record that nothing names yet.
func (b *Bucket) storeChunks(ctx context.Context, body io.Reader, size int64, inline bool) (*layout.Record, error) {
	r, sum := &layout.Record{Size: size, Modified: time.Now().UTC()}, md5.New()
	buffer := make([]byte, min(size, chunkSize))
	for left := size; left > 0; left -= chunkSize {
		data := buffer[:min(left, chunkSize)]
		_, err := io.ReadFull(io.TeeReader(body, sum), data)
		if err == nil && inline && size <= maxInline {
			r.Inline = data
		} else if err == nil {
			chunk := layout.NewChunk(catalog.NewID(), data)
			r.Chunks = append(r.Chunks, chunk)
			err = store.Put(ctx, b.store, b.group.AccountPrefix+chunk.Key(), data)
		}
		if err != nil {
			b.discard(r.Chunks, 0)
			return nil, err
		}
	}
	r.ETag = `"` + hex.EncodeToString(sum.Sum(nil)) + `"`
	return r, nil
}

// commit makes a key hold a record, if the condition on its ETag holds.
func (b *Bucket) commit(ctx context.Context, key string, r *layout.Record, only store.Condition) error {
	for {
		old, tag, err := b.read(ctx, key)
		condition := store.Condition(tag)
		switch absent := errors.Is(err, store.ErrNotFound); {
		case err != nil && !absent:
			return err
		case absent && (only == store.Anything || only == store.Nothing):
			old, condition = new(layout.Record), store.Nothing
		case !absent && old.Modified.Equal(r.Modified) && old.ETag == r.ETag:
			return nil // The store took a write that it was sent twice.
		case absent || only != store.Anything && string(only) != old.ETag:
			return store.ErrConflict
		}
		if _, err = b.store.Write(ctx, key, r.Encode(), condition); err == nil {
			b.discard(old.ChunksNotIn(r), deleteChunksAfter)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// discard deletes chunks that nothing names. Those that it misses are collected.
func (b *Bucket) discard(chunks []layout.Chunk, after time.Duration) {
	if s, account := b.store, b.group.AccountPrefix; len(chunks) > 0 {
		time.AfterFunc(after, func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			for _, c := range chunks {
				_ = s.Delete(ctx, account+c.Key())
			}
		})
	}
}

// send writes the bytes of a record from one offset up to another.
func (b *Bucket) send(ctx context.Context, w io.Writer, r *layout.Record, from, to int64) error {
	if r.Chunks == nil {
		_, err := w.Write(r.Inline[min(from, int64(len(r.Inline))):min(to, int64(len(r.Inline)))])
		return err
	}
	for _, c := range r.Chunks {
		if from < c.Size && to > 0 {
			data, _, err := b.store.Get(ctx, b.group.AccountPrefix+c.Key())
			if err == nil && !c.Matches(data) {
				err = fmt.Errorf("%s is damaged", b.group.AccountPrefix+c.Key())
			}
			if err == nil {
				_, err = w.Write(data[max(from, 0):min(to, c.Size)])
			}
			if err != nil {
				return err
			}
		}
		from, to = from-c.Size, to-c.Size
	}
	return nil
}
