// Package values keeps values of any size in the store: R2's objects, KV's large values, and what hosts write.
// A large value is a layout.Record that names its chunks. Chunks are never deleted here. Package upkeep
// collects those that no record names, so a failed or overtaken write can destroy nothing.
package values

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/state/chunks"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// MaxSize is that of one value.
	MaxSize = 5 << 30
	// maxInline is the largest value that a record holds itself.
	maxInline = 16 << 10
	// writesAtOnce bounds the chunks of one value that are being stored.
	writesAtOnce = 8
	// maxBuffered bounds the memory of the bodies that one View is storing. Further requests wait.
	maxBuffered = 256 << 20
)

// View is one user's way to an account's values. Each has its own bounds on memory, so one cannot hold up another.
type View struct {
	store         store.Store
	accountPrefix string
	copies        *chunks.Cache
	reader        *chunks.Reader
	buffered      *semaphore.Weighted
}

// NewView returns a View that several goroutines may use at once.
func NewView(account string, s store.Store, copies *chunks.Cache) *View {
	return &View{
		store:         s,
		accountPrefix: layout.AccountPrefix(account),
		copies:        copies,
		reader:        copies.NewReader(),
		buffered:      semaphore.NewWeighted(maxBuffered),
	}
}

// Admit waits until there is memory for a body, which is held a chunk at a time. Call release when the body is stored.
func (v *View) Admit(ctx context.Context, size int64) (release func(), _ error) {
	if size < 0 || size > MaxSize {
		return nil, Refusal(http.StatusBadRequest, "EntityTooLarge", "The body has %d bytes; the limit is %d.", size, int64(MaxSize))
	}
	held := min(size, layout.ChunkSize)
	return func() { v.buffered.Release(held) }, v.buffered.Acquire(ctx, held)
}

// Read returns what a key holds, as a record, and the store's tag. A tombstone is store.ErrNotFound, with its tag.
func (v *View) Read(ctx context.Context, key string) (*layout.Record, string, error) {
	value, tag, err := v.store.Get(ctx, key)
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

// Content is the bytes of a value, or of a part of one.
type Content struct {
	// Body may be a CheckedBody.
	Body io.Reader
	Size int64
}

// Store stores the chunks, and returns a record that is yet to be committed. With inline, a small value needs no chunk.
func (v *View) Store(ctx context.Context, content Content, inline bool) (*layout.Record, error) {
	r := &layout.Record{Size: content.Size}
	sum := md5.New()
	writes := v.beginWrites(ctx)
	for left := content.Size; left > 0 && writes.ctx.Err() == nil; left -= layout.ChunkSize {
		data := make([]byte, min(left, layout.ChunkSize))
		_, err := io.ReadFull(io.TeeReader(content.Body, sum), data)
		switch {
		case err != nil:
			writes.fail(err)
		case inline && content.Size <= maxInline:
			r.Inline = data
		default:
			chunk := layout.NewChunk(catalog.NewID(), data)
			r.Chunks = append(r.Chunks, chunk)
			writes.do(func() error { return store.Put(writes.ctx, v.store, v.accountPrefix+chunk.Key(), data) })
		}
	}
	err := writes.wait()
	if checked, ok := content.Body.(CheckedBody); ok && err == nil {
		err = checked.Check()
	}
	if err != nil {
		return nil, err
	}
	r.Modified = time.Now().UTC()
	r.ETag = `"` + hex.EncodeToString(sum.Sum(nil)) + `"`
	return r, nil
}

// chunkWrites stores the chunks of one value, several at once while the View has memory to spare for that.
type chunkWrites struct {
	// ctx ends at the first failure.
	ctx      context.Context
	fail     context.CancelCauseFunc
	running  errgroup.Group
	buffered *semaphore.Weighted
}

func (v *View) beginWrites(ctx context.Context) *chunkWrites {
	w := &chunkWrites{buffered: v.buffered}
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
	if !w.buffered.TryAcquire(layout.ChunkSize) {
		try()
		return
	}
	w.running.Go(func() error {
		defer w.buffered.Release(layout.ChunkSize)
		try()
		return nil
	})
}

func (w *chunkWrites) wait() error {
	defer w.fail(nil)
	_ = w.running.Wait()
	return context.Cause(w.ctx)
}

// ErrOutcomeUnknown is for a write that may have landed, and been overwritten since.
var ErrOutcomeUnknown = errors.New("the answer to a write was lost, and another write followed it")

// Change is what a Commit did. Old is nil if the key held nothing. Tag is empty if the store's answer was lost.
type Change struct {
	Old         *layout.Record
	OldTag, Tag string
}

// Commit makes a key hold a record, if the condition holds. The write itself is always conditional, on what
// was read. before gets that, or nil, and may stop the write. After store.ErrConflict the record has never been in the store.
func (v *View) Commit(
	ctx context.Context, key string, r *layout.Record, only layout.Condition, before func(old *layout.Record) error,
) (Change, error) {
	maybeWritten := false
	for {
		old, oldTag, err := v.Read(ctx, key)
		switch {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			return Change{}, err
		case old != nil && old.Modified.Equal(r.Modified) && old.ETag == r.ETag:
			return Change{}, nil // The store took a write that it was sent twice.
		case maybeWritten:
			// Reporting success could acknowledge a write that never landed. Writing again could
			// bring back a value that readers have seen replaced.
			return Change{}, ErrOutcomeUnknown
		case !only.Holds(old):
			return Change{}, store.ErrConflict
		}
		if err := before(old); err != nil {
			return Change{}, err
		}
		tag, err := v.store.Write(ctx, key, r.Encode(), cmp.Or(store.Condition(oldTag), store.Nothing))
		if !errors.Is(err, store.ErrConflict) {
			return Change{Old: old, OldTag: oldTag, Tag: tag}, err
		}
		maybeWritten = errors.Is(err, store.ErrMaybeWritten)
	}
}

// Send writes the bytes of a record from one offset up to another.
func (v *View) Send(ctx context.Context, w io.Writer, r *layout.Record, from, to int64) error {
	if r.Chunks != nil {
		return v.reader.Copy(ctx, w, v.accountPrefix, r.Chunks, from, to)
	}
	_, err := w.Write(r.Inline[min(from, int64(len(r.Inline))):min(to, int64(len(r.Inline)))])
	return err
}

// CheckCondition fails if a write with it would now.
func (v *View) CheckCondition(ctx context.Context, key string, only layout.Condition) error {
	if only.IsZero() {
		return nil
	}
	old, _, err := v.Read(ctx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if !only.Holds(old) {
		return store.ErrConflict
	}
	return nil
}
