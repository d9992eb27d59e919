package s3gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// R2 is an R2 bucket's objects, for the node's own use. They are the records that the bucket's binding
// reads and writes, by way of workerd. A missing object is store.ErrNotFound.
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
	record, _, err := o.bucket.read(ctx, o.storeKey(key))
	return record, err
}

// Send writes an object's bytes from one offset up to another.
func (o R2) Send(ctx context.Context, w io.Writer, record *layout.Record, from, to int64) error {
	return o.bucket.send(ctx, w, record, from, to)
}

// admit waits until the node has memory for a body. Call release when it is stored.
func (o R2) admit(ctx context.Context, size int64) (release func(), _ error) {
	switch {
	case size > maxValue:
		return nil, refuse(http.StatusBadRequest, "EntityTooLarge")
	case o.bucket.overQuota(o.area, o.prefix):
		return nil, errOverQuota
	}
	held := min(size, chunkSize)
	return func() { o.bucket.buffered.Release(held) }, o.bucket.buffered.Acquire(ctx, held)
}

// Put writes an object, if the condition on its ETag holds.
func (o R2) Put(ctx context.Context, key string, v Value, only store.Condition) (*layout.Record, error) {
	release, err := o.admit(ctx, v.Size)
	if err != nil {
		return nil, err
	}
	defer release()
	return o.bucket.write(ctx, o.storeKey(key), v, only)
}

// Delete removes an object, if there is one.
func (o R2) Delete(ctx context.Context, key string) error {
	return o.bucket.delete(ctx, o.area, o.prefix+key)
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
	return page, err
}

// BeginUpload returns the ID of a new multipart upload.
func (o R2) BeginUpload(ctx context.Context, key string, headers map[string]string) (id string, _ error) {
	return o.bucket.beginUpload(ctx, o.storeKey(key), headers)
}

// FindUpload returns one that has neither been completed nor aborted.
func (o R2) FindUpload(ctx context.Context, key, id string) (Upload, error) {
	return o.bucket.findUpload(ctx, o.storeKey(key), id)
}

// PutPart writes a part of an upload.
func (o R2) PutPart(ctx context.Context, u Upload, number int, v Value) (etag string, _ error) {
	release, err := o.admit(ctx, v.Size)
	if err != nil {
		return "", err
	}
	defer release()
	return u.putPart(ctx, number, v.Body, v.Size)
}

// OpenUpload is one in a listing.
type OpenUpload struct {
	Key       string
	ID        string `xml:"UploadId"`
	Initiated time.Time
}

// Uploads lists the bucket's, in no order. It reads the first record of each that its account has.
func (o R2) Uploads(ctx context.Context) (all []OpenUpload, _ error) {
	for entry, err := range store.All(ctx, o.bucket.store, o.bucket.group.AccountPrefix+"uploads/") {
		if err != nil {
			return nil, err
		}
		if !strings.HasSuffix(entry.Key, Upload{folder: "/"}.partKey(0)) {
			continue
		}
		switch head, _, err := o.bucket.read(ctx, entry.Key); {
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
