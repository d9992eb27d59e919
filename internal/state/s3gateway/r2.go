package s3gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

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

var (
	// ErrNoKey and ErrPrecondition are what users are told of store.ErrNotFound and store.ErrConflict.
	ErrNoKey        = Refusal(http.StatusNotFound, "NoSuchKey", "The specified key does not exist.")
	ErrPrecondition = Refusal(http.StatusPreconditionFailed, "PreconditionFailed", "A condition of the request does not hold.")
	// ErrSuspended refuses a change that a restore would lose.
	ErrSuspended = Refusal(http.StatusServiceUnavailable, "ServiceUnavailable", "The account is being restored from a backup.")
	errStore     = Refusal(http.StatusServiceUnavailable, "ServiceUnavailable", "The store failed. The node's log has the reason.")
)

// Explain returns what a user may be told of an error of R2's methods. It logs one that is the store's.
func Explain(ctx context.Context, err error, log *slog.Logger) *Failure {
	failure, known := errors.AsType[*Failure](err)
	switch {
	case known:
		return failure
	case errors.Is(err, store.ErrNotFound):
		return ErrNoKey
	case errors.Is(err, store.ErrConflict):
		return ErrPrecondition
	case ctx.Err() == nil:
		log.Error("a call to a bucket failed", "error", err)
	}
	return errStore
}

// Refusal returns a Failure that has a message.
func Refusal(status int, code, format string, args ...any) *Failure {
	return &Failure{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// CheckKey refuses what is no key of an R2 object.
func CheckKey(key string) error {
	segments := strings.Split(key, "/")
	switch {
	case len(key) > MaxKeyLength:
		return Refusal(http.StatusBadRequest, "KeyTooLongError", "The key has %d bytes; the limit is %d.", len(key), MaxKeyLength)
	case !utf8.ValidString(key) || slices.Contains(segments, ".") || slices.Contains(segments, ".."):
		return Refusal(http.StatusBadRequest, "InvalidObjectName", `A key must be UTF-8, with no "." or ".." between its slashes.`)
	}
	return nil
}

// checkNew refuses a key or metadata that no new object may have.
func checkNew(key string, m layout.Metadata) error {
	switch {
	case m.Size() > maxMetadata:
		return Refusal(http.StatusBadRequest, "MetadataTooLarge", "The metadata has %d bytes; the limit is %d.", m.Size(), maxMetadata)
	case m.HTTP.Size() > maxHTTPFields:
		return Refusal(http.StatusBadRequest, "MetadataTooLarge", "The HTTP metadata has %d bytes; the limit is %d.", m.HTTP.Size(), maxHTTPFields)
	case !slices.Contains([]string{"", layout.StandardClass, layout.InfrequentClass}, m.StorageClass):
		return Refusal(http.StatusBadRequest, "InvalidStorageClass", "R2 has no storage class %.40q.", m.StorageClass)
	}
	return CheckKey(key)
}

// R2 is an R2 bucket's objects. The binding, the S3 API and Cloudflare's API all come here, on whichever
// node they reach: every change is one conditional write, so no node has to be in charge of a bucket.
// A missing object is store.ErrNotFound, and a condition that does not hold store.ErrConflict.
type R2 struct {
	bucket *Bucket
	area   area
	// prefix comes before an object's key, in workerd's bucket.
	prefix string
}

// R2 returns a bucket's.
func (g *Gateway) R2(r *catalog.Resource) R2 {
	group := layout.GroupOf(catalog.StorageOf(r.Account), nil)
	kept, found := g.forR2.Load(r.Account)
	if !found {
		kept, _ = g.forR2.LoadOrStore(r.Account, g.newBucket(group, g.config.Store))
	}
	prefix := layout.FileFolder + "r2/" + r.ID + "/"
	files, _ := findArea(group, prefix)
	return R2{bucket: kept.(*Bucket), area: files, prefix: prefix}
}

func (o R2) storeKey(key string) string { return o.area.key(o.prefix + key) }

// Head returns an object's record.
func (o R2) Head(ctx context.Context, key string) (*layout.Record, error) {
	if err := CheckKey(key); err != nil {
		return nil, err
	}
	record, _, err := o.bucket.read(ctx, o.storeKey(key))
	return record, err
}

// Send writes an object's bytes from one offset up to another.
func (o R2) Send(ctx context.Context, w io.Writer, record *layout.Record, from, to int64) error {
	return o.bucket.send(ctx, w, record, from, to)
}

// Open is Send for a caller that wants a reader. Close it.
func (o R2) Open(ctx context.Context, record *layout.Record, from, to int64) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		// The cause is not wrapped: a missing chunk must not be reported as a missing key.
		if err := o.Send(ctx, writer, record, from, to); err != nil {
			writer.CloseWithError(fmt.Errorf("reading an object's chunks: %s", err.Error()))
		}
		_ = writer.Close()
	}()
	return reader
}

// admit waits until the node has memory for a body. Call release when it is stored.
func (o R2) admit(ctx context.Context, size int64) (release func(), _ error) {
	switch {
	case size > maxValue:
		return nil, Refusal(http.StatusBadRequest, "EntityTooLarge", "The body has %d bytes; the limit is %d.", size, int64(maxValue))
	case o.bucket.overQuota(o.area, o.prefix):
		return nil, errOverQuota
	}
	held := min(size, chunkSize)
	return func() { o.bucket.buffered.Release(held) }, o.bucket.buffered.Acquire(ctx, held)
}

// Content is the bytes of an object or a part.
type Content struct {
	// Body may be a CheckedBody.
	Body io.Reader
	Size int64
}

// Put writes an object, if the condition holds.
func (o R2) Put(
	ctx context.Context, key string, content Content, metadata layout.Metadata, only layout.Condition,
) (*layout.Record, error) {
	if err := checkNew(key, metadata); err != nil {
		return nil, err
	}
	// This only spares a large body from being stored in vain. The commit decides.
	if content.Size > chunkSize {
		if err := o.bucket.checkCondition(ctx, o.storeKey(key), only); err != nil {
			return nil, err
		}
	}
	release, err := o.admit(ctx, content.Size)
	if err != nil {
		return nil, err
	}
	defer release()
	return o.bucket.write(ctx, o.storeKey(key), Value{Body: content.Body, Size: content.Size, Headers: metadata.Headers()}, only)
}

// Delete removes an object, if there is one and the condition holds.
func (o R2) Delete(ctx context.Context, key string, only layout.Condition) error {
	if err := CheckKey(key); err != nil {
		return err
	}
	b := o.bucket
	stored := o.storeKey(key)
	for {
		// A record that is damaged comes with an error, and can be deleted too.
		old, tag, err := b.read(ctx, stored)
		switch {
		case old == nil && !errors.Is(err, store.ErrNotFound):
			return err
		case !only.Holds(old):
			return store.ErrConflict
		case old == nil:
			return nil
		case b.gateway.config.Suspended(b.group.Worker.Account()):
			return ErrSuspended
		case b.gateway.config.Tombstones:
			_, err = b.store.Write(ctx, stored, layout.Tombstone(), store.Condition(tag))
		default:
			err = b.gateway.config.Store.DeleteIf(ctx, stored, tag)
			b.gateway.countWrite(b.group.Worker.Account(), 1)
		}
		switch {
		case err == nil:
			b.discardReplaced(stored, "", old.Chunks)
			b.dropSummary(stored, tag, old)
			return nil
		case errors.Is(err, store.ErrMaybeWritten):
			return errOutcomeUnknown
		case !errors.Is(err, store.ErrConflict):
			return err
		}
	}
}

const (
	// MaxDeletes is the most keys that one call may delete.
	MaxDeletes    = 1000
	deletesAtOnce = 16
)

// DeleteAll removes objects. It removes none if one of the keys is not valid.
func (o R2) DeleteAll(ctx context.Context, keys []string) error {
	if len(keys) > MaxDeletes {
		return Refusal(http.StatusBadRequest, "InvalidArgument", "One call may delete %d objects, and this has %d.", MaxDeletes, len(keys))
	}
	for _, key := range keys {
		if err := CheckKey(key); err != nil {
			return err
		}
	}
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for _, key := range keys {
		deletes.Go(func() error { return o.Delete(ctx, key, layout.Condition{}) })
	}
	return deletes.Wait()
}

// IsEmpty reports whether the bucket has no object.
func (o R2) IsEmpty(ctx context.Context) (bool, error) {
	page, err := o.List(ctx, Query{Limit: 1})
	return len(page.Objects) == 0 && page.Token == "", err
}

// Page is a part of a listing. Unless it is the last, it has a Token, and the Last key or prefix, to go on from.
type Page struct {
	Objects     []Listed
	Prefixes    []string
	Token, Last string
}

// List returns a page.
func (o R2) List(ctx context.Context, q Query) (page Page, _ error) {
	q.Prefix = o.prefix + q.Prefix
	if q.StartAfter != "" {
		q.StartAfter = o.prefix + q.StartAfter
	}
	// After a common prefix is after all that it stands for.
	rest, hasPrefix := strings.CutPrefix(q.StartAfter, q.Prefix)
	if at := strings.Index(rest, q.Delimiter); hasPrefix && q.Delimiter != "" && at >= 0 && rest[at:] == q.Delimiter {
		q.StartAfter += "\xff"
	}
	found, err := o.bucket.listPage(ctx, q)
	if err != nil {
		return page, err
	}
	for _, object := range found.Contents {
		object.Key = object.Key[len(o.prefix):]
		page.Objects = append(page.Objects, object)
	}
	for _, common := range found.CommonPrefixes {
		page.Prefixes = append(page.Prefixes, common.Prefix[len(o.prefix):])
	}
	if found.IsTruncated {
		page.Token = found.NextContinuationToken
		page.Last = found.last[len(o.prefix):]
	}
	return page, nil
}

// BeginUpload returns the ID of a new multipart upload. The condition must hold now, and when it is completed.
func (o R2) BeginUpload(ctx context.Context, key string, metadata layout.Metadata, only layout.Condition) (id string, _ error) {
	if err := checkNew(key, metadata); err != nil {
		return "", err
	}
	if err := o.bucket.checkCondition(ctx, o.storeKey(key), only); err != nil {
		return "", err
	}
	return o.bucket.beginUpload(ctx, o.storeKey(key), metadata.Headers(), only)
}

// FindUpload returns one that has neither been completed nor aborted.
func (o R2) FindUpload(ctx context.Context, key, id string) (Upload, error) {
	return o.bucket.findUpload(ctx, o.storeKey(key), id)
}

// PutPart writes a part of an upload.
func (o R2) PutPart(ctx context.Context, u Upload, number int, content Content) (etag string, _ error) {
	release, err := o.admit(ctx, content.Size)
	if err != nil {
		return "", err
	}
	defer release()
	return u.putPart(ctx, number, content.Body, content.Size)
}

// OpenUpload is one in a listing.
type OpenUpload struct {
	Key       string
	ID        string `xml:"UploadId"`
	Initiated time.Time
}

// Uploads lists the bucket's open ones, in no order. It reads the first record of each that its account has.
func (o R2) Uploads(ctx context.Context) (all []OpenUpload, _ error) {
	keys, err := store.List(ctx, o.bucket.store, o.bucket.group.AccountPrefix+"uploads/")
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		folder, isHead := strings.CutSuffix(key, "/"+Upload{}.partKey(0))
		// One that has been decided is over, even if its records could not be removed.
		if _, decided := slices.BinarySearch(keys, folder+"/"+decisionFile); !isHead || decided {
			continue
		}
		switch head, _, err := o.bucket.read(ctx, key); {
		case errors.Is(err, store.ErrNotFound):
		case err != nil:
			return nil, err
		case head.Upload != nil:
			if key, isOwn := strings.CutPrefix(o.area.name(head.Upload.Key), o.prefix); isOwn {
				all = append(all, OpenUpload{Key: key, ID: head.Upload.ID, Initiated: head.Modified})
			}
		}
	}
	return all, nil
}
