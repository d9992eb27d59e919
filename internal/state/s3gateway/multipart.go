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
	"strconv"
	"strings"
	"time"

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

// upload is a multipart upload: in its folder, a record with the metadata, and one for each part.
type upload struct {
	*Bucket
	key, folder string
	head        *layout.Record
}

type part struct {
	PartNumber int
	ETag       string
	Size       int64
}

func (u upload) partKey(number int) string { return fmt.Sprintf("%s%05d", u.folder, number) }

func (b *Bucket) multipart(w http.ResponseWriter, r *http.Request, key string, query url.Values) (err error) {
	ctx := r.Context()
	id := query.Get("uploadId")
	if query.Has("uploads") {
		id = catalog.NewID()
	}
	// An upload's ID is good for its own key only.
	u := upload{Bucket: b, key: key, folder: b.group.AccountPrefix + "uploads/" + catalog.StableID(id, key) + "/"}
	if query.Has("uploads") {
		if err = store.Put(ctx, b.store, u.partKey(0), (&layout.Record{Headers: metadata(r.Header)}).Encode()); err == nil {
			writeXML(w, http.StatusOK, struct {
				XMLName  xml.Name `xml:"InitiateMultipartUploadResult"`
				UploadID string   `xml:"UploadId"`
			}{UploadID: id})
		}
		return err
	}
	if u.head, _, err = b.read(ctx, u.partKey(0)); errors.Is(err, store.ErrNotFound) {
		return errNoUpload
	}
	if err != nil {
		return err
	}
	switch r.Method {
	case http.MethodPut:
		return u.putPart(w, r, query.Get("partNumber"))
	case http.MethodPost:
		return u.complete(w, r)
	case http.MethodDelete:
		if err = u.end(ctx, nil); err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
		return err
	}
	return u.listParts(ctx, w)
}

func (u upload) putPart(w http.ResponseWriter, r *http.Request, partNumber string) error {
	number, _ := strconv.Atoi(partNumber)
	if number < 1 || number > maxParts {
		return refuse(http.StatusBadRequest, "InvalidArgument")
	}
	record, err := u.storeChunks(r.Context(), r.Body, r.ContentLength, false)
	if err != nil {
		return err
	}
	w.Header().Set("ETag", record.ETag)
	// The chunks of a part that this replaces may be in a completion under way, so they are left to be collected.
	return store.Put(r.Context(), u.store, u.partKey(number), record.Encode())
}

func (u upload) parts(ctx context.Context) (numbers []int, records map[int]*layout.Record, err error) {
	keys, err := store.List(ctx, u.store, u.folder)
	records = map[int]*layout.Record{}
	for i := 0; i < len(keys) && err == nil; i++ {
		if number, _ := strconv.Atoi(keys[i][len(u.folder):]); number > 0 {
			numbers = append(numbers, number)
			records[number], _, err = u.read(ctx, keys[i])
		}
	}
	if errors.Is(err, store.ErrNotFound) {
		err = errNoUpload
	}
	return numbers, records, err
}

func (u upload) listParts(ctx context.Context, w http.ResponseWriter) error {
	numbers, records, err := u.parts(ctx)
	if err != nil {
		return err
	}
	var out struct {
		XMLName     xml.Name `xml:"ListPartsResult"`
		IsTruncated bool
		Part        []part
	}
	for _, number := range numbers {
		out.Part = append(out.Part, part{number, records[number].ETag, records[number].Size})
	}
	writeXML(w, http.StatusOK, out)
	return nil
}

func (u upload) complete(w http.ResponseWriter, r *http.Request) error {
	var asked struct{ Part []part }
	if xml.NewDecoder(io.LimitReader(r.Body, 4<<20)).Decode(&asked) != nil || len(asked.Part) == 0 {
		return refuse(http.StatusBadRequest, "MalformedXML")
	}
	_, records, err := u.parts(r.Context())
	if err != nil {
		return err
	}
	whole := &layout.Record{Modified: time.Now().UTC(), Headers: u.head.Headers}
	sums := md5.New()
	for i, p := range asked.Part {
		record := records[p.PartNumber]
		etag := strings.Trim(p.ETag, `"`)
		switch {
		case record == nil || record.ETag != `"`+etag+`"`:
			return errInvalidPart
		case i > 0 && p.PartNumber <= asked.Part[i-1].PartNumber:
			return refuse(http.StatusBadRequest, "InvalidPartOrder")
		case i < len(asked.Part)-1 && record.Size < minPart:
			return refuse(http.StatusBadRequest, "EntityTooSmall")
		}
		sum, _ := hex.DecodeString(etag)
		sums.Write(sum)
		whole.Size = whole.Size + record.Size
		whole.Chunks = append(whole.Chunks, record.Chunks...)
	}
	whole.ETag = fmt.Sprintf(`"%x-%d"`, sums.Sum(nil), len(asked.Part))
	// Only one completion or abort may have the chunks: an abort deletes them, and so does the next overwrite.
	if err := u.decide(r.Context(), "complete"); err != nil {
		return err
	}
	if err := u.commit(r.Context(), u.key, whole, condition(r)); err != nil {
		return err
	}
	_ = u.end(r.Context(), whole)
	writeXML(w, http.StatusOK, struct {
		XMLName xml.Name `xml:"CompleteMultipartUploadResult"`
		ETag    string
	}{ETag: whole.ETag})
	return nil
}

// decide settles once whether an upload is completed or aborted.
func (u upload) decide(ctx context.Context, how string) error {
	key := u.folder + "decided"
	err := store.Create(ctx, u.store, key, []byte(how))
	if errors.Is(err, store.ErrConflict) {
		var decided []byte
		if decided, _, err = u.store.Get(ctx, key); err == nil && string(decided) != how {
			return errNoUpload
		}
	}
	if err == nil {
		// The upload may have ended, and its folder gone, since it was read.
		if _, _, err = u.store.Get(ctx, u.partKey(0)); errors.Is(err, store.ErrNotFound) {
			return errNoUpload
		}
	}
	return err
}

// end removes the upload, and the chunks that the completed value, if any, does not use.
func (u upload) end(ctx context.Context, whole *layout.Record) error {
	if whole == nil {
		whole = new(layout.Record)
		if err := u.decide(ctx, "abort"); err != nil {
			return err
		}
	}
	numbers, records, err := u.parts(ctx)
	if err == nil {
		err = u.store.Delete(ctx, u.partKey(0))
	}
	unused := new(layout.Record)
	for i := 0; i < len(numbers) && err == nil; i++ {
		if err = u.store.Delete(ctx, u.partKey(numbers[i])); err == nil {
			unused.Chunks = append(unused.Chunks, records[numbers[i]].Chunks...)
		}
	}
	u.discard(unused.ChunksNotIn(whole))
	if err != nil {
		return err
	}
	return u.store.Delete(ctx, u.folder+"decided")
}
