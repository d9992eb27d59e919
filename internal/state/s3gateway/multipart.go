package s3gateway

import (
	"context"
	"crypto/md5"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// S3's own limits.
const (
	maxParts = 10_000
	minPart  = 5 << 20
)

var (
	errNoUpload    = refuse(http.StatusNotFound, "NoSuchUpload")
	errInvalidPart = refuse(http.StatusBadRequest, "InvalidPart")
)

// Upload is a multipart upload: in its folder, a record with the metadata, and one for each part.
type Upload struct {
	bucket      *Bucket
	key, folder string
	head        *layout.Record
}

// Part is one of an Upload.
type Part struct {
	PartNumber   int
	ETag         string
	Size         int64
	LastModified time.Time
	chunks       []layout.Chunk
}

func (u Upload) partKey(number int) string { return fmt.Sprintf("%s%05d", u.folder, number) }

func (b *Bucket) upload(key, id string) Upload {
	// An upload's ID is good for its own key only.
	return Upload{bucket: b, key: key, folder: b.group.AccountPrefix + "uploads/" + catalog.StableID(id, key) + "/"}
}

func (b *Bucket) beginUpload(ctx context.Context, key string, headers map[string]string) (id string, _ error) {
	id = catalog.NewID()
	head := layout.Record{Headers: headers, Modified: time.Now().UTC(), Upload: &layout.Upload{Key: key, ID: id}}
	return id, store.Put(ctx, b.store, b.upload(key, id).partKey(0), head.Encode())
}

func (b *Bucket) findUpload(ctx context.Context, key, id string) (u Upload, err error) {
	u = b.upload(key, id)
	if u.head, _, err = b.read(ctx, u.partKey(0)); errors.Is(err, store.ErrNotFound) {
		return u, errNoUpload
	}
	return u, err
}

func (b *Bucket) multipart(w http.ResponseWriter, r *http.Request, key string, query url.Values) error {
	ctx := r.Context()
	if query.Has("uploads") {
		id, err := b.beginUpload(ctx, key, metadata(r.Header))
		if err == nil {
			writeXML(w, http.StatusOK, struct {
				XMLName  xml.Name `xml:"InitiateMultipartUploadResult"`
				UploadID string   `xml:"UploadId"`
			}{UploadID: id})
		}
		return err
	}
	u, err := b.findUpload(ctx, key, query.Get("uploadId"))
	if err != nil {
		return err
	}
	switch r.Method {
	case http.MethodPut:
		number, _ := strconv.Atoi(query.Get("partNumber"))
		etag, err := u.putPart(ctx, number, r.Body, r.ContentLength)
		w.Header().Set("ETag", etag)
		return err
	case http.MethodPost:
		whole, err := u.Complete(ctx, r.Body, condition(r))
		if err == nil {
			writeXML(w, http.StatusOK, struct {
				XMLName xml.Name `xml:"CompleteMultipartUploadResult"`
				ETag    string
			}{ETag: whole.ETag})
		}
		return err
	case http.MethodDelete:
		if err = u.Abort(ctx); err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
		return err
	}
	var out struct {
		XMLName     xml.Name `xml:"ListPartsResult"`
		IsTruncated bool
		Part        []Part
	}
	if out.Part, err = u.Parts(ctx); err == nil {
		writeXML(w, http.StatusOK, out)
	}
	return err
}

func (u Upload) putPart(ctx context.Context, number int, body io.Reader, size int64) (etag string, _ error) {
	if number < 1 || number > maxParts {
		return "", refuse(http.StatusBadRequest, "InvalidArgument")
	}
	record, err := u.bucket.storeChunks(ctx, body, size, false)
	if err != nil {
		return "", err
	}
	// The chunks of a part that this replaces may be in a completion under way, so they are left to be collected.
	return record.ETag, store.Put(ctx, u.bucket.store, u.partKey(number), record.Encode())
}

// Parts returns those that have been uploaded, in order.
func (u Upload) Parts(ctx context.Context) (parts []Part, _ error) {
	keys, err := store.List(ctx, u.bucket.store, u.folder)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		if number, _ := strconv.Atoi(key[len(u.folder):]); number > 0 {
			parts = append(parts, Part{PartNumber: number})
		}
	}
	err = eachPart(parts, func(p *Part) error {
		r, _, err := u.bucket.read(ctx, u.partKey(p.PartNumber))
		if err == nil {
			*p = Part{PartNumber: p.PartNumber, ETag: r.ETag, Size: r.Size, LastModified: r.Modified, chunks: r.Chunks}
		}
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		err = errNoUpload
	}
	return parts, err
}

func eachPart(parts []Part, do func(*Part) error) error {
	var work errgroup.Group
	work.SetLimit(readAtOnce)
	for i := range parts {
		work.Go(func() error { return do(&parts[i]) })
	}
	return work.Wait()
}

// Complete makes the value, from the parts that S3's CompleteMultipartUpload lists.
func (u Upload) Complete(ctx context.Context, list io.Reader, only store.Condition) (*layout.Record, error) {
	var asked struct {
		Part []struct {
			PartNumber int
			ETag       string
		}
	}
	if xml.NewDecoder(io.LimitReader(list, 4<<20)).Decode(&asked) != nil || len(asked.Part) == 0 {
		return nil, refuse(http.StatusBadRequest, "MalformedXML")
	}
	parts, err := u.Parts(ctx)
	if err != nil {
		return nil, err
	}
	whole := &layout.Record{Modified: time.Now().UTC(), Headers: u.head.Headers}
	sums := md5.New()
	for i, p := range asked.Part {
		at, found := slices.BinarySearchFunc(parts, p.PartNumber, func(p Part, number int) int { return p.PartNumber - number })
		etag := strings.Trim(p.ETag, `"`)
		switch {
		case !found || parts[at].ETag != `"`+etag+`"`:
			return nil, errInvalidPart
		case i > 0 && p.PartNumber <= asked.Part[i-1].PartNumber:
			return nil, refuse(http.StatusBadRequest, "InvalidPartOrder")
		case i < len(asked.Part)-1 && parts[at].Size < minPart:
			return nil, refuse(http.StatusBadRequest, "EntityTooSmall")
		}
		sum, _ := hex.DecodeString(etag)
		sums.Write(sum)
		whole.Size += parts[at].Size
		whole.Chunks = append(whole.Chunks, parts[at].chunks...)
	}
	whole.ETag = fmt.Sprintf(`"%x-%d"`, sums.Sum(nil), len(asked.Part))
	// Once it is decided, the upload can no longer be aborted.
	if err := u.bucket.checkCondition(ctx, u.key, only); err != nil {
		return nil, err
	}
	// Only one completion or abort may have the chunks: an abort deletes them, and so does the next overwrite.
	if err := u.decide(ctx, "complete"); err != nil {
		return nil, err
	}
	if err := u.bucket.commit(ctx, u.key, whole, only); err != nil {
		return nil, err
	}
	tidying, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_ = u.end(tidying, whole)
	return whole, nil
}

// Abort removes the upload and its parts.
func (u Upload) Abort(ctx context.Context) error {
	if err := u.decide(ctx, "abort"); err != nil {
		return err
	}
	return u.end(ctx, new(layout.Record))
}

// decide settles once whether an upload is completed or aborted.
func (u Upload) decide(ctx context.Context, how string) error {
	s := u.bucket.store
	key := u.folder + "decided"
	err := store.Create(ctx, s, key, []byte(how))
	if errors.Is(err, store.ErrConflict) {
		var decided []byte
		if decided, _, err = s.Get(ctx, key); err == nil && string(decided) != how {
			return errNoUpload
		}
	}
	if err == nil {
		// The upload may have ended, and its folder gone, since it was read.
		if _, _, err = s.Get(ctx, u.partKey(0)); errors.Is(err, store.ErrNotFound) {
			return errNoUpload
		}
	}
	return err
}

// end removes the upload, and the chunks that the completed value does not use.
func (u Upload) end(ctx context.Context, whole *layout.Record) error {
	s := u.bucket.store
	parts, err := u.Parts(ctx)
	if err == nil {
		err = s.Delete(ctx, u.partKey(0))
	}
	if err == nil {
		err = eachPart(parts, func(p *Part) error { return s.Delete(ctx, u.partKey(p.PartNumber)) })
	}
	if err != nil {
		return err
	}
	all := new(layout.Record)
	for _, p := range parts {
		all.Chunks = append(all.Chunks, p.chunks...)
	}
	u.bucket.discard(all.ChunksNotIn(whole))
	return s.Delete(ctx, u.folder+"decided")
}
