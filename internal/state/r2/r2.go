// Package r2 keeps R2's buckets. The binding, the S3 API and Cloudflare's API all come here, on whichever
// node they reach: every change is one conditional write, so no node has to be in charge of a bucket.
package r2

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/hearth-workers/hearth/internal/state/chunks"
	"github.com/hearth-workers/hearth/internal/state/values"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// R2's own limits.
const (
	MaxKeyLength = 1024
	maxMetadata  = 8192
	// maxHTTPFields is Hearth's. It keeps a record, and a page of a listing, small.
	maxHTTPFields = 32 << 10
)

// ErrBeingRestored refuses a change that a restore would lose.
var ErrBeingRestored = values.Refusal(http.StatusServiceUnavailable, "ServiceUnavailable", "The account is being restored from a backup.")

// CheckKey refuses what is no key of an R2 object.
func CheckKey(key string) error {
	segments := strings.Split(key, "/")
	switch {
	case len(key) > MaxKeyLength:
		return values.Refusal(http.StatusBadRequest, "KeyTooLongError", "The key has %d bytes; the limit is %d.", len(key), MaxKeyLength)
	case !utf8.ValidString(key) || slices.Contains(segments, ".") || slices.Contains(segments, ".."):
		return values.Refusal(http.StatusBadRequest, "InvalidObjectName", `A key must be UTF-8, with no "." or ".." between its slashes.`)
	}
	return nil
}

// checkNew refuses a key or metadata that no new object may have.
func checkNew(key string, m layout.Metadata) error {
	switch {
	case m.Size() > maxMetadata:
		return values.Refusal(http.StatusBadRequest, "MetadataTooLarge", "The metadata has %d bytes; the limit is %d.", m.Size(), maxMetadata)
	case m.HTTP.Size() > maxHTTPFields:
		return values.Refusal(http.StatusBadRequest, "MetadataTooLarge", "The HTTP metadata has %d bytes; the limit is %d.", m.HTTP.Size(), maxHTTPFields)
	case !slices.Contains([]string{"", layout.StandardClass, layout.InfrequentClass}, m.StorageClass):
		return values.Refusal(http.StatusBadRequest, "InvalidStorageClass", "R2 has no storage class %.40q.", m.StorageClass)
	}
	return CheckKey(key)
}

// Config is what Buckets is made from.
type Config struct {
	Store  store.Backend
	Chunks *chunks.Cache
	// IsRemote is set for a store where reading a record costs so much that objects should have summaries, and
	// where a write that the client gave up on can land later (see layout.Tombstone). Such a store must list tags.
	IsRemote bool
	// IsBeingRestored reports whether an account's state is being replaced from a backup.
	IsBeingRestored func(account string) bool
	// SpaceOf says how an account stands against its storage quota.
	SpaceOf func(account string) catalog.Space
}

// Buckets is a node's way to all of them.
type Buckets struct {
	config Config
	// summaries runs the changes to those.
	summaries errgroup.Group
	// views maps an account to its *values.View.
	views sync.Map
}

// New returns the buckets of a store.
func New(config Config) *Buckets {
	all := &Buckets{config: config}
	all.summaries.SetLimit(summariesAtOnce)
	return all
}

// Bucket is one bucket's objects. A missing object is store.ErrNotFound, and a condition that does not hold store.ErrConflict.
type Bucket struct {
	all     *Buckets
	store   store.Backend
	account string
	view    *values.View
	area    values.Area
}

// Of returns a resource's bucket.
func (all *Buckets) Of(r *catalog.Resource) Bucket {
	view, found := all.views.Load(r.Account)
	if !found {
		view, _ = all.views.LoadOrStore(r.Account, values.NewView(r.Account, all.config.Store, all.config.Chunks))
	}
	area := values.Area{Folder: layout.FilePrefix(r.Account, ""), IsFiles: true, Hidden: "r2/" + r.ID + "/"}
	return Bucket{all: all, store: all.config.Store, account: r.Account, view: view.(*values.View), area: area}
}

// Head returns an object's record.
func (b Bucket) Head(ctx context.Context, key string) (*layout.Record, error) {
	if err := CheckKey(key); err != nil {
		return nil, err
	}
	record, _, err := b.view.Read(ctx, b.area.Key(key))
	return record, err
}

// Send writes an object's bytes from one offset up to another.
func (b Bucket) Send(ctx context.Context, w io.Writer, record *layout.Record, from, to int64) error {
	return b.view.Send(ctx, w, record, from, to)
}

// Open is Send for a caller that wants a reader. Close it.
func (b Bucket) Open(ctx context.Context, record *layout.Record, from, to int64) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		// The cause is not wrapped: a missing chunk must not be reported as a missing key.
		if err := b.Send(ctx, writer, record, from, to); err != nil {
			writer.CloseWithError(fmt.Errorf("reading an object's chunks: %s", err.Error()))
		}
		_ = writer.Close()
	}()
	return reader
}

// storeContent stores the chunks of an object or a part, once the node has memory for that.
func (b Bucket) storeContent(ctx context.Context, content values.Content, inline bool) (*layout.Record, error) {
	if space := b.all.config.SpaceOf(b.account); space.Fullness >= catalog.Over {
		return nil, values.NoSpace(space)
	}
	release, err := b.view.Admit(ctx, content.Size)
	if err != nil {
		return nil, err
	}
	defer release()
	return b.view.Store(ctx, content, inline)
}

// commit makes a key of the store hold an object.
func (b Bucket) commit(ctx context.Context, stored string, r *layout.Record, only layout.Condition) error {
	change, err := b.view.Commit(ctx, stored, r, only, func(*layout.Record) error {
		if b.all.config.IsBeingRestored(b.account) {
			return ErrBeingRestored
		}
		return nil
	})
	if err == nil && change.Tag != "" {
		b.summarize(stored, change.Tag, r)
		b.dropSummary(stored, change.OldTag, change.Old)
	}
	return err
}

// Put writes an object, if the condition holds.
func (b Bucket) Put(
	ctx context.Context, key string, content values.Content, metadata layout.Metadata, only layout.Condition,
) (*layout.Record, error) {
	if err := checkNew(key, metadata); err != nil {
		return nil, err
	}
	// This only spares a large body from being stored in vain. The commit decides.
	if content.Size > layout.ChunkSize {
		if err := b.view.CheckCondition(ctx, b.area.Key(key), only); err != nil {
			return nil, err
		}
	}
	record, err := b.storeContent(ctx, content, true)
	if err != nil {
		return nil, err
	}
	record.Headers = metadata.Headers()
	return record, b.commit(ctx, b.area.Key(key), record, only)
}

// Delete removes an object, if there is one and the condition holds.
func (b Bucket) Delete(ctx context.Context, key string, only layout.Condition) error {
	if err := CheckKey(key); err != nil {
		return err
	}
	stored := b.area.Key(key)
	for {
		// A record that is damaged comes with an error, and can be deleted too.
		old, tag, err := b.view.Read(ctx, stored)
		switch {
		case old == nil && !errors.Is(err, store.ErrNotFound):
			return err
		case !only.Holds(old):
			return store.ErrConflict
		case old == nil:
			return nil
		case b.all.config.IsBeingRestored(b.account):
			return ErrBeingRestored
		case b.all.config.IsRemote:
			_, err = b.store.Write(ctx, stored, layout.Tombstone(), store.Condition(tag))
		default:
			err = b.store.DeleteIf(ctx, stored, tag)
		}
		switch {
		case err == nil:
			b.dropSummary(stored, tag, old)
			return nil
		case errors.Is(err, store.ErrMaybeWritten):
			return values.ErrOutcomeUnknown
		case !errors.Is(err, store.ErrConflict):
			return err
		}
	}
}

const (
	// MaxDeletes is the most keys that one call may delete.
	MaxDeletes    = 1000
	deletesAtOnce = 64
)

// DeleteAll removes objects. It removes none if one of the keys is not valid.
func (b Bucket) DeleteAll(ctx context.Context, keys []string) error {
	if len(keys) > MaxDeletes {
		return values.Refusal(http.StatusBadRequest, "InvalidArgument", "One call may delete %d objects, and this has %d.", MaxDeletes, len(keys))
	}
	for _, key := range keys {
		if err := CheckKey(key); err != nil {
			return err
		}
	}
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for _, key := range keys {
		deletes.Go(func() error { return b.Delete(ctx, key, layout.Condition{}) })
	}
	return deletes.Wait()
}

// IsEmpty reports whether the bucket has no object.
func (b Bucket) IsEmpty(ctx context.Context) (bool, error) {
	page, err := b.view.List(ctx, b.area, values.Query{Limit: 1}, values.Filter{})
	return len(page.Objects) == 0 && page.Token == "", err
}

// List returns a page.
func (b Bucket) List(ctx context.Context, q values.Query) (values.Page, error) {
	first := b.scanSummariesAhead(ctx, q)
	page, err := b.view.List(ctx, b.area, q, values.Filter{})
	if err == nil {
		page.Objects, err = b.describe(ctx, page.Objects, q.WithMetadata, first)
	}
	return page, err
}
