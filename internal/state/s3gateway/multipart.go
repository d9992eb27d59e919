package s3gateway

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// S3's own limits.
const (
	maxParts = 10_000
	minPart  = 5 << 20
)

const (
	// decisionFile, in an upload's folder, says whether it is completed or aborted.
	decisionFile = "decided"
	// retryCompletionFor is how long a completion may be sent again. It is well below deleteChunksAfter:
	// if the first try landed and its object was replaced, the chunks must still be there.
	retryCompletionFor = 5 * time.Minute
)

var (
	// ErrNoUpload is for an upload that never was, or that has ended.
	ErrNoUpload    = Refusal(http.StatusNotFound, "NoSuchUpload", "The specified multipart upload does not exist.")
	errInvalidPart = Refusal(http.StatusBadRequest, "InvalidPart", "One or more of the specified parts could not be found.")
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

func (b *Bucket) beginUpload(ctx context.Context, key string, headers map[string]string, only layout.Condition) (id string, _ error) {
	id = catalog.NewID()
	head := layout.Record{Headers: headers, Modified: time.Now().UTC(), Upload: &layout.Upload{Key: key, ID: id, Only: only}}
	return id, store.Put(ctx, b.store, b.upload(key, id).partKey(0), head.Encode())
}

func (b *Bucket) findUpload(ctx context.Context, key, id string) (u Upload, err error) {
	u = b.upload(key, id)
	if u.head, _, err = b.read(ctx, u.partKey(0)); errors.Is(err, store.ErrNotFound) {
		return u, ErrNoUpload
	}
	return u, err
}

func (b *Bucket) multipart(w http.ResponseWriter, r *http.Request, key string, query url.Values) error {
	ctx := r.Context()
	if query.Has("uploads") {
		id, err := b.beginUpload(ctx, key, metadata(r.Header), layout.Condition{})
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
		chosen, err := ParseCompletion(r.Body)
		if err != nil {
			return err
		}
		whole, err := u.Complete(ctx, chosen, condition(r))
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
		return "", Refusal(http.StatusBadRequest, "InvalidArgument", "A part's number must be from 1 to %d.", maxParts)
	}
	record, err := u.bucket.storeChunks(ctx, body, size, false)
	if err != nil {
		return "", err
	}
	// The chunks of a part that this replaces may be in a completion under way, so they are left to be collected.
	err = store.Create(ctx, u.bucket.store, u.partKey(number), record.Encode())
	if errors.Is(err, store.ErrConflict) {
		_, err = store.Rewrite(ctx, u.bucket.store, u.partKey(number), func([]byte) ([]byte, error) { return record.Encode(), nil })
	}
	return record.ETag, err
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
		err = ErrNoUpload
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

// Chosen is a part that a completion names.
type Chosen struct {
	PartNumber int
	ETag       string
}

// ParseCompletion reads the body of S3's CompleteMultipartUpload.
func ParseCompletion(body io.Reader) ([]Chosen, error) {
	var asked struct{ Part []Chosen }
	if xml.NewDecoder(io.LimitReader(body, 4<<20)).Decode(&asked) != nil || len(asked.Part) == 0 {
		return nil, Refusal(http.StatusBadRequest, "MalformedXML", "The body must list the parts.")
	}
	return asked.Part, nil
}

// Join returns the value that the chosen parts would make, and stores nothing.
func (u Upload) Join(ctx context.Context, chosen []Chosen) (*layout.Record, error) {
	parts, err := u.Parts(ctx)
	if err != nil {
		return nil, err
	}
	whole := &layout.Record{Modified: time.Now().UTC(), Headers: u.head.Headers}
	sums := md5.New()
	for i, p := range chosen {
		at, found := slices.BinarySearchFunc(parts, p.PartNumber, func(p Part, number int) int { return p.PartNumber - number })
		etag := strings.Trim(p.ETag, `"`)
		switch {
		case !found || parts[at].ETag != `"`+etag+`"`:
			return nil, errInvalidPart
		case i > 0 && p.PartNumber <= chosen[i-1].PartNumber:
			return nil, Refusal(http.StatusBadRequest, "InvalidPartOrder", "The parts must be listed once each, in ascending order.")
		case i < len(chosen)-1 && parts[at].Size < minPart:
			return nil, Refusal(http.StatusBadRequest, "EntityTooSmall", "Each part but the last must have at least %d bytes.", minPart)
		}
		sum, _ := hex.DecodeString(etag)
		sums.Write(sum)
		whole.Size += parts[at].Size
		whole.Chunks = append(whole.Chunks, parts[at].chunks...)
	}
	whole.ETag = fmt.Sprintf(`"%x-%d"`, sums.Sum(nil), len(chosen))
	return whole, nil
}

// Complete makes the value from the chosen parts, if the condition holds. With none, the one that the upload began with must.
func (u Upload) Complete(ctx context.Context, chosen []Chosen, only layout.Condition) (*layout.Record, error) {
	if u.head.Upload != nil && !u.head.Upload.Only.IsZero() {
		if !only.IsZero() && !reflect.DeepEqual(only, u.head.Upload.Only) {
			return nil, Refusal(http.StatusBadRequest, "InvalidRequest", "The upload began with another condition than its completion has.")
		}
		only = u.head.Upload.Only
	}
	whole, err := u.Join(ctx, chosen)
	if err != nil {
		return nil, err
	}
	// Once it is decided, no other parts can be chosen.
	if err := u.bucket.checkCondition(ctx, u.key, only); err != nil {
		return nil, err
	}
	// A completion deletes the chunks that it does not use, and an abort all of them. So only one choice may win.
	choice := sha256.New()
	for _, chunk := range whole.Chunks {
		fmt.Fprintln(choice, chunk.ID)
	}
	if err := u.decide(ctx, fmt.Sprintf("complete-%x", choice.Sum(nil))); err != nil {
		return nil, err
	}
	if err := u.bucket.commit(ctx, u.key, whole, only); err != nil {
		return nil, err
	}
	tidying, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	// What this leaves is collected later.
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

// decide settles once how an upload ends. It fails unless that is as the caller wants.
func (u Upload) decide(ctx context.Context, how string) error {
	s := u.bucket.store
	key := u.folder + decisionFile
	err := store.Create(ctx, s, key, fmt.Append(nil, how, " ", time.Now().Unix()))
	if errors.Is(err, store.ErrConflict) {
		var text []byte
		text, _, err = s.Get(ctx, key)
		decided, when, _ := strings.Cut(string(text), " ")
		seconds, _ := strconv.ParseInt(when, 10, 64)
		isLate := how != "abort" && time.Since(time.Unix(seconds, 0)) > retryCompletionFor
		if err == nil && (decided != how || isLate) {
			return ErrNoUpload
		}
	}
	if err == nil {
		_, _, err = s.Get(ctx, u.partKey(0))
	}
	// The upload may have ended, and its folder gone, since it was read.
	if errors.Is(err, store.ErrNotFound) {
		return ErrNoUpload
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
	return s.Delete(ctx, u.folder+decisionFile)
}
