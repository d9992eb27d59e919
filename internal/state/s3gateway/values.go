package s3gateway

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	chunkSize = layout.ChunkSize
	// maxInline is the largest value that a record holds itself.
	maxInline = 16 << 10
	// writesAtOnce bounds the chunks of one value that are being stored.
	writesAtOnce = 8
)

// read returns what a key holds, as a record, and the store's tag. A tombstone is store.ErrNotFound, with its tag.
func (b *Bucket) read(ctx context.Context, key string) (*layout.Record, string, error) {
	value, tag, err := b.store.Get(ctx, key)
	if err != nil {
		return nil, "", err
	}
	r, err := layout.ParseRecord(value)
	if r == nil {
		r = &layout.Record{Size: int64(len(value)), ETag: tag, Inline: value}
	} else if r.Deleted != "" {
		return nil, tag, store.ErrNotFound
	}
	return r, tag, err
}

// CheckedBody is a body that can tell, once it has been read, whether it came as it was sent.
type CheckedBody interface {
	io.Reader
	Check() error
}

// storeChunks stores a body's chunks, and returns a record that nothing names yet.
func (b *Bucket) storeChunks(ctx context.Context, body io.Reader, size int64, inline bool) (*layout.Record, error) {
	r := &layout.Record{Size: size}
	sum := md5.New()
	writes := b.beginWrites(ctx)
	for left := size; left > 0 && writes.ctx.Err() == nil; left -= chunkSize {
		data := make([]byte, min(left, chunkSize))
		_, err := io.ReadFull(io.TeeReader(body, sum), data)
		switch {
		case err != nil:
			writes.fail(err)
		case inline && size <= maxInline:
			r.Inline = data
		default:
			chunk := layout.NewChunk(catalog.NewID(), data)
			r.Chunks = append(r.Chunks, chunk)
			writes.do(func() error { return store.Put(writes.ctx, b.store, b.group.AccountPrefix+chunk.Key(), data) })
		}
	}
	err := writes.wait()
	if checked, ok := body.(CheckedBody); ok && err == nil {
		err = checked.Check()
	}
	if err != nil {
		b.discard(r.Chunks)
		return nil, err
	}
	r.Modified = time.Now().UTC()
	r.ETag = `"` + hex.EncodeToString(sum.Sum(nil)) + `"`
	return r, nil
}

// chunkWrites stores the chunks of one value, several at once while the instance has memory to spare for that.
type chunkWrites struct {
	// ctx ends at the first failure.
	ctx      context.Context
	fail     context.CancelCauseFunc
	running  errgroup.Group
	buffered *semaphore.Weighted
}

func (b *Bucket) beginWrites(ctx context.Context) *chunkWrites {
	w := &chunkWrites{buffered: b.buffered}
	w.ctx, w.fail = context.WithCancelCause(ctx)
	w.running.SetLimit(writesAtOnce)
	return w
}

func (w *chunkWrites) do(write func() error) {
	try := func() {
		if err := write(); err != nil {
			w.fail(err)
		}
	}
	// The request has room for one chunk already. Waiting for more could wait for ever on others that do the same.
	if !w.buffered.TryAcquire(chunkSize) {
		try()
		return
	}
	w.running.Go(func() error {
		defer w.buffered.Release(chunkSize)
		try()
		return nil
	})
}

func (w *chunkWrites) wait() error {
	defer w.fail(nil)
	_ = w.running.Wait()
	return context.Cause(w.ctx)
}

// errOutcomeUnknown is for a write that may have landed, and been overwritten since.
var errOutcomeUnknown = errors.New("the answer to a write was lost, and another write followed it")

// commit makes a key hold a record, if the condition holds. The write itself is always conditional,
// on what was read. After store.ErrConflict the record has never been in the store.
func (b *Bucket) commit(ctx context.Context, key string, r *layout.Record, only layout.Condition) error {
	maybeWritten := false
	for {
		old, tag, err := b.read(ctx, key)
		switch {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			return err
		case old != nil && old.Modified.Equal(r.Modified) && old.ETag == r.ETag:
			return nil // The store took a write that it was sent twice.
		case maybeWritten:
			// Reporting success could acknowledge a write that never landed. Writing again could
			// bring back a value that readers have seen replaced.
			return errOutcomeUnknown
		case !only.Holds(old):
			return store.ErrConflict
		case b.isR2(key) && b.gateway.config.Suspended(b.group.Worker.Account()):
			return ErrSuspended
		case old == nil:
			old = new(layout.Record)
		}

		retired, err := b.keepRetired(ctx, key, old)
		if err != nil {
			return err
		}
		newTag, err := b.store.Write(ctx, key, r.Encode(), cmp.Or(store.Condition(tag), store.Nothing))
		if err == nil {
			b.summarize(key, newTag, r)
			b.dropSummary(key, tag, old)
			b.discardReplaced(key, retired, old.ChunksNotIn(r))
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		maybeWritten = errors.Is(err, store.ErrMaybeWritten)
	}
}

// send writes the bytes of a record from one offset up to another.
func (b *Bucket) send(ctx context.Context, w io.Writer, r *layout.Record, from, to int64) error {
	if r.Chunks != nil {
		return b.chunks.Copy(ctx, w, b.group.AccountPrefix, r.Chunks, from, to)
	}
	_, err := w.Write(r.Inline[min(from, int64(len(r.Inline))):min(to, int64(len(r.Inline)))])
	return err
}

// Value is what is to be written.
type Value struct {
	Body    io.Reader
	Size    int64
	Headers map[string]string
}

// write stores a value as a record.
func (b *Bucket) write(ctx context.Context, key string, v Value, only layout.Condition) (*layout.Record, error) {
	record, err := b.storeChunks(ctx, v.Body, v.Size, true)
	if err != nil {
		return nil, err
	}
	record.Headers = v.Headers
	err = b.commit(ctx, key, record, only)
	if errors.Is(err, store.ErrConflict) {
		b.discard(record.Chunks)
	}
	return record, err
}

// checkCondition fails if a write with it would now.
func (b *Bucket) checkCondition(ctx context.Context, key string, only layout.Condition) error {
	if only.IsZero() {
		return nil
	}
	old, _, err := b.read(ctx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if !only.Holds(old) {
		return store.ErrConflict
	}
	return nil
}
