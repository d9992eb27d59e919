package r2

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/state/values"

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

// decisionFile, in an upload's folder, says whether it is completed or aborted.
const decisionFile = "decided"

var (
	// ErrNoUpload is for an upload that never was, or that has ended.
	ErrNoUpload    = values.Refusal(http.StatusNotFound, "NoSuchUpload", "The specified multipart upload does not exist.")
	errInvalidPart = values.Refusal(http.StatusBadRequest, "InvalidPart", "One or more of the specified parts could not be found.")
)

// Upload is a multipart upload: in its folder, a record with the metadata, and one for each part.
type Upload struct {
	bucket      Bucket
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

func (b Bucket) uploadsFolder() string { return layout.AccountPrefix(b.account) + "uploads/" }

func (b Bucket) upload(key, id string) Upload {
	// An upload's ID is good for its own key only.
	stored := b.area.Key(key)
	return Upload{bucket: b, key: stored, folder: b.uploadsFolder() + catalog.StableID(id, stored) + "/"}
}

// BeginUpload returns the ID of a new multipart upload. The condition must hold now, and when it is completed.
func (b Bucket) BeginUpload(ctx context.Context, key string, metadata layout.Metadata, only layout.Condition) (id string, _ error) {
	if err := checkNew(key, metadata); err != nil {
		return "", err
	}
	id = catalog.NewID()
	u := b.upload(key, id)
	if err := b.view.CheckCondition(ctx, u.key, only); err != nil {
		return "", err
	}
	head := layout.Record{Headers: metadata.Headers(), Modified: time.Now().UTC(), Upload: &layout.Upload{Key: u.key, ID: id, Only: only}}
	return id, store.Put(ctx, b.store, u.partKey(0), head.Encode())
}

// FindUpload returns one that has neither been completed nor aborted.
func (b Bucket) FindUpload(ctx context.Context, key, id string) (u Upload, err error) {
	u = b.upload(key, id)
	if u.head, _, err = b.view.Read(ctx, u.partKey(0)); errors.Is(err, store.ErrNotFound) {
		return u, ErrNoUpload
	}
	return u, err
}

// PutPart writes a part.
func (u Upload) PutPart(ctx context.Context, number int, content values.Content) (etag string, _ error) {
	if number < 1 || number > maxParts {
		return "", values.Refusal(http.StatusBadRequest, "InvalidArgument", "A part's number must be from 1 to %d.", maxParts)
	}
	record, err := u.bucket.storeContent(ctx, content, false)
	if err != nil {
		return "", err
	}
	// The write is conditional, so that one which lands late cannot undo a later one.
	err = store.Create(ctx, u.bucket.store, u.partKey(number), record.Encode())
	if errors.Is(err, store.ErrConflict) {
		_, err = store.Rewrite(ctx, u.bucket.store, u.partKey(number), func([]byte) ([]byte, error) { return record.Encode(), nil })
	}
	return record.ETag, err
}

// partNumbers returns the parts in order, with nothing but their numbers.
func (u Upload) partNumbers(ctx context.Context) (parts []Part, _ error) {
	keys, err := store.List(ctx, u.bucket.store, u.folder)
	for _, key := range keys {
		if number, _ := strconv.Atoi(key[len(u.folder):]); number > 0 {
			parts = append(parts, Part{PartNumber: number})
		}
	}
	return parts, err
}

// Parts returns those that have been uploaded, in order.
func (u Upload) Parts(ctx context.Context) ([]Part, error) {
	parts, err := u.partNumbers(ctx)
	if err != nil {
		return nil, err
	}
	err = eachPart(parts, func(p *Part) error {
		r, _, err := u.bucket.view.Read(ctx, u.partKey(p.PartNumber))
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
			return nil, values.Refusal(http.StatusBadRequest, "InvalidPartOrder", "The parts must be listed once each, in ascending order.")
		case i < len(chosen)-1 && parts[at].Size < minPart:
			return nil, values.Refusal(http.StatusBadRequest, "EntityTooSmall", "Each part but the last must have at least %d bytes.", minPart)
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
			return nil, values.Refusal(http.StatusBadRequest, "InvalidRequest", "The upload began with another condition than its completion has.")
		}
		only = u.head.Upload.Only
	}
	whole, err := u.Join(ctx, chosen)
	if err != nil {
		return nil, err
	}
	// Once it is decided, no other parts can be chosen.
	if err := u.bucket.view.CheckCondition(ctx, u.key, only); err != nil {
		return nil, err
	}
	// Only one choice may win, as the chunks that it does not use are then collected.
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
	// What this leaves is collected later.
	_ = u.end(context.WithoutCancel(ctx))
	return whole, nil
}

// Abort removes the upload and its parts.
func (u Upload) Abort(ctx context.Context) error {
	if err := u.decide(ctx, "abort"); err != nil {
		return err
	}
	return u.end(ctx)
}

// decide settles once how an upload ends. It fails unless that is as the caller wants.
func (u Upload) decide(ctx context.Context, how string) error {
	s := u.bucket.store
	key := u.folder + decisionFile
	err := store.Create(ctx, s, key, []byte(how))
	if errors.Is(err, store.ErrConflict) {
		var text []byte
		text, _, err = s.Get(ctx, key)
		if decided, _, _ := strings.Cut(string(text), " "); err == nil && decided != how {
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

// end removes the upload's records: its head first, and its decision last.
func (u Upload) end(ctx context.Context) error {
	s := u.bucket.store
	parts, err := u.partNumbers(ctx)
	if err == nil {
		err = s.Delete(ctx, u.partKey(0))
	}
	if err == nil {
		err = eachPart(parts, func(p *Part) error { return s.Delete(ctx, u.partKey(p.PartNumber)) })
	}
	if err != nil {
		return err
	}
	return s.Delete(ctx, u.folder+decisionFile)
}

// OpenUpload is one in a listing.
type OpenUpload struct {
	Key       string
	ID        string
	Initiated time.Time
}

// Uploads lists the bucket's open ones, in no order. It reads the first record of each that its account has.
func (b Bucket) Uploads(ctx context.Context) (all []OpenUpload, _ error) {
	keys, err := store.List(ctx, b.store, b.uploadsFolder())
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		folder, isHead := strings.CutSuffix(key, "/"+Upload{}.partKey(0))
		// One that has been decided is over, even if its records could not be removed.
		if _, decided := slices.BinarySearch(keys, folder+"/"+decisionFile); !isHead || decided {
			continue
		}
		switch head, _, err := b.view.Read(ctx, key); {
		case errors.Is(err, store.ErrNotFound):
		case err != nil:
			return nil, err
		case head.Upload != nil && strings.HasPrefix(head.Upload.Key, b.area.Folder):
			if key, isOwn := b.area.Name(head.Upload.Key); isOwn {
				all = append(all, OpenUpload{Key: key, ID: head.Upload.ID, Initiated: head.Modified})
			}
		}
	}
	return all, nil
}
