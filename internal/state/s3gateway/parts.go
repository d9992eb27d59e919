package s3gateway

import (
	"encoding/xml"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/s3front"
	"github.com/hearth-workers/hearth/internal/state/values"
)

// workerd writes a KV value of over 8 MiB as a multipart upload, within one call. Such an upload ends with its host,
// so only the parts' chunks go to the store, and the bucket remembers which those are.

const (
	// keptParts is for more uploads at once than a host has memory for. Those of an upload that has failed make way.
	keptParts    = 1024
	maxPartsList = 64 << 10
)

type partName struct {
	key, upload string
	number      int
}

var errNoPart = values.Refusal(http.StatusBadRequest, "InvalidPart", "The upload has no such part.")

// serveUpload answers the requests of a multipart upload.
func (b *Bucket) serveUpload(w http.ResponseWriter, r *http.Request, key string) error {
	query := r.URL.Query()
	part := partName{key: key, upload: query.Get("uploadId")}
	switch {
	case r.Method == http.MethodPost && query.Has("uploads"):
		s3front.WriteXML(w, http.StatusOK, "InitiateMultipartUploadResult", struct {
			ID string `xml:"UploadId"`
		}{catalog.NewID()})
		return nil
	case part.upload == "":
	case r.Method == http.MethodPut:
		part.number, _ = strconv.Atoi(query.Get("partNumber"))
		return b.putPart(w, r, part)
	case r.Method == http.MethodPost:
		return b.completeUpload(w, r, part)
	case r.Method == http.MethodDelete:
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	return errNoSuchCall
}

func (b *Bucket) putPart(w http.ResponseWriter, r *http.Request, part partName) error {
	release, err := b.values.Admit(r.Context(), r.ContentLength)
	if err != nil {
		return err
	}
	defer release()
	record, err := b.values.Store(r.Context(), values.Content{Body: r.Body, Size: r.ContentLength}, false)
	if err == nil {
		b.parts.Add(part, record)
		w.Header()["Etag"] = []string{record.ETag}
	}
	return err
}

func (b *Bucket) completeUpload(w http.ResponseWriter, r *http.Request, part partName) error {
	var list struct{ Part []struct{ PartNumber int } }
	if xml.NewDecoder(io.LimitReader(r.Body, maxPartsList)).Decode(&list) != nil || len(list.Part) == 0 {
		return errNoPart
	}
	whole := &layout.Record{ETag: strconv.Quote(part.upload), Modified: time.Now().UTC()}
	for _, chosen := range list.Part {
		part.number = chosen.PartNumber
		record, isKept := b.parts.Get(part)
		if !isKept {
			return errNoPart
		}
		whole.Size += record.Size
		whole.Chunks = append(whole.Chunks, record.Chunks...)
	}
	if err := b.commit(r, part.key, whole); err != nil {
		return err
	}
	s3front.WriteXML(w, http.StatusOK, "CompleteMultipartUploadResult", struct{ ETag string }{whole.ETag})
	return nil
}
