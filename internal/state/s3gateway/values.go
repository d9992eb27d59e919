package s3gateway

import (
	"cmp"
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
	deleteTimeout     = time.Minute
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
	r := &layout.Record{Size: size, Modified: time.Now().UTC()}
	sum := md5.New()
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
			b.discard(r.Chunks)
			return nil, err
		}
	}
	r.ETag = `"` + hex.EncodeToString(sum.Sum(nil)) + `"`
	return r, nil
}

// errOutcomeUnknown is for a write that may have landed, and been overwritten since.
var errOutcomeUnknown = errors.New("the answer to a write was lost, and another write followed it")

// commit makes a key hold a record, if the condition on its ETag holds.
// After store.ErrConflict the record has never been in the store.
func (b *Bucket) commit(ctx context.Context, key string, r *layout.Record, only store.Condition) error {
	maybeWritten := false
	for {
		old, tag, err := b.read(ctx, key)
		absent := errors.Is(err, store.ErrNotFound)
		current := store.Nothing
		unchanged := store.Nothing
		switch {
		case absent:
			old = new(layout.Record)
		case err != nil:
			return err
		default:
			current = store.Condition(old.ETag)
			unchanged = store.Condition(tag)
		}

		switch {
		case old.Modified.Equal(r.Modified) && old.ETag == r.ETag:
			return nil // The store took a write that it was sent twice.
		case maybeWritten:
			// Reporting success could acknowledge a write that never landed. Writing again could
			// bring back a value that readers have seen replaced.
			return errOutcomeUnknown
		case only != store.Anything && only != current:
			return store.ErrConflict
		}

		_, err = b.store.Write(ctx, key, r.Encode(), unchanged)
		if err == nil {
			b.discardReplaced(key, old.ChunksNotIn(r))
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		maybeWritten = errors.Is(err, store.ErrMaybeWritten)
	}
}

// discard deletes, in the background, chunks that no record has ever named.
// Any that it or discardReplaced misses are collected later.
func (b *Bucket) discard(chunks []layout.Chunk) {
	if len(chunks) > 0 {
		go deleteChunks(b.gateway.config.Store, b.group.AccountPrefix, chunks)
	}
}

// discardReplaced deletes, after a while, the chunks of a value that a key no longer holds.
func (b *Bucket) discardReplaced(key string, chunks []layout.Chunk) {
	if len(chunks) == 0 {
		return
	}
	// The timer outlives the bucket, and must not keep it in memory.
	s := b.gateway.config.Store
	account := b.group.AccountPrefix
	time.AfterFunc(deleteChunksAfter, func() {
		// A write that was sent again may have brought the value back.
		ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
		defer cancel()
		value, _, err := s.Get(ctx, key)
		current, damaged := layout.ParseRecord(value)
		if damaged != nil || err != nil && !errors.Is(err, store.ErrNotFound) {
			return
		}
		replaced := layout.Record{Chunks: chunks}
		deleteChunks(s, account, replaced.ChunksNotIn(cmp.Or(current, new(layout.Record))))
	})
}

func deleteChunks(s store.Store, accountPrefix string, chunks []layout.Chunk) {
	ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
	defer cancel()
	for _, c := range chunks {
		_ = s.Delete(ctx, accountPrefix+c.Key())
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
		from = from - c.Size
		to = to - c.Size
	}
	return nil
}
