package s3gateway

import (
	"bytes"
	"context"
	"crypto/subtle"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/backlog"
	"github.com/hearth-workers/hearth/internal/store"
)

// Failure is an error in S3's terms.
type Failure struct {
	XMLName xml.Name `xml:"Error"`
	Code    string
	Message string
	Status  int `xml:"-"`
}

func (f *Failure) Error() string { return f.Code }

func refuse(status int, code string) error {
	return &Failure{Code: code, Message: code, Status: status}
}

var (
	errDenied    = refuse(http.StatusForbidden, "AccessDenied")
	errOverQuota = &Failure{
		Code:    "QuotaExceeded",
		Message: "The account is over its storage quota. Delete data, or ask the operator for more.",
		Status:  http.StatusForbidden,
	}
)

func (b *Bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.gateway.CountRequest()
	err := b.serve(w, r)
	f, known := errors.AsType[*Failure](err)
	switch {
	case err == nil:
		return
	case known:
	case errors.Is(err, gate.ErrShut):
		// workerd tries no more after this, so a call to an object fails at once.
		f = &Failure{Code: "AccessDenied", Message: "The node is cut off from the store.", Status: http.StatusForbidden}
	case errors.Is(err, backlog.ErrFull):
		f = &Failure{Code: "AccessDenied", Message: "The instance is opening too many objects.", Status: http.StatusForbidden}
	case errors.Is(err, store.ErrNotFound):
		f = &Failure{Code: "NoSuchKey", Status: http.StatusNotFound}
	case errors.Is(err, store.ErrConflict):
		f = &Failure{Code: "PreconditionFailed", Status: http.StatusPreconditionFailed}
	default:
		b.logStoreError(r.Context(), err)
		f = &Failure{
			Code:    "ServiceUnavailable",
			Message: "The store failed. The node's log has the reason.",
			Status:  http.StatusServiceUnavailable,
		}
	}
	writeXML(w, f.Status, f)
}

func writeXML(w http.ResponseWriter, status int, value any) {
	text, _ := xml.Marshal(value)
	w.Header().Set("Content-Type", "application/xml")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, _ = w.Write(text)
}

func (b *Bucket) serve(w http.ResponseWriter, r *http.Request) error {
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	credential, _, _ = strings.Cut(credential, "/")
	key, ours := strings.CutPrefix(r.URL.Path, "/"+BucketName+"/")
	if subtle.ConstantTimeCompare([]byte(credential), []byte(b.accessKey)) != 1 || !ours {
		return errDenied
	}
	// A body is held a chunk at a time.
	held := min(max(r.ContentLength, 0), chunkSize)
	if err := b.buffered.Acquire(r.Context(), held); err != nil {
		return err
	}
	defer b.buffered.Release(held)
	query := r.URL.Query()
	if key == "" && r.Method == http.MethodGet {
		return b.list(r.Context(), w, query)
	}
	a, ok := findArea(b.group, key)
	switch {
	case !ok || !a.files && strings.HasSuffix(key, "/"):
		return errDenied
	case r.ContentLength < 0 || r.ContentLength > maxValue:
		return refuse(http.StatusBadRequest, "EntityTooLarge")
	case r.Method == http.MethodPut && b.overQuota(a, key):
		return errOverQuota
	case query.Has("uploads") || query.Has("uploadId"):
		return b.multipart(w, r, a.key(key), query)
	case r.Method == http.MethodPut:
		return b.put(w, r, a, key)
	case r.Method == http.MethodDelete:
		return b.remove(r.Context(), w, a, key)
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return b.get(w, r, a, key)
	}
	return refuse(http.StatusNotImplemented, "NotImplemented")
}

// overQuota spares members' records, and whatever else a group must write in order to be read.
func (b *Bucket) overQuota(a area, key string) bool {
	fullness := b.gateway.config.Fullness(b.group.Worker.Account())
	if a.files {
		return fullness >= catalog.Over
	}
	return fullness >= catalog.TwiceOver && layout.IsObjectLog(key)
}

// storeCondition is that of a request for a value that is stored as it is, whose ETag is the store's tag.
func storeCondition(r *http.Request) store.Condition {
	if r.Header.Get("If-None-Match") == "*" {
		return store.Nothing
	}
	return store.Condition(r.Header.Get("If-Match"))
}

// condition is that of a request for a record.
func condition(r *http.Request) layout.Condition {
	return layout.Condition{Match: r.Header["If-Match"], NoneMatch: r.Header["If-None-Match"]}
}

// metadata returns the headers that are kept with a value.
func metadata(header http.Header) map[string]string {
	kept := map[string]string{}
	for name, values := range header {
		switch name {
		case "Content-Type", "Content-Encoding", "Content-Language", "Content-Disposition", "Cache-Control", "Expires":
		default:
			if !strings.HasPrefix(name, "X-Amz-Meta-") {
				continue
			}
		}
		kept[name] = values[0]
	}
	return kept
}

// put stores a small value of workerd's own as it is, and any other as a record.
func (b *Bucket) put(w http.ResponseWriter, r *http.Request, a area, key string) error {
	folder, isSnapshot := b.group.SnapshotFolder(a.key(key))
	if isSnapshot && r.ContentLength > minShared {
		return b.putSnapshot(w, r, a.key(key), folder)
	}
	if a.files || r.ContentLength > chunkSize {
		return b.putRecord(w, r, r.Body, a, key)
	}
	value := make([]byte, r.ContentLength)
	if _, err := io.ReadFull(r.Body, value); err != nil {
		return refuse(http.StatusBadRequest, "IncompleteBody")
	}
	if layout.IsRecord(value) {
		// Stored as it is, it would be read back as the record that it looks like.
		return b.putRecord(w, r, bytes.NewReader(value), a, key)
	}
	tag, err := b.store.Write(r.Context(), a.key(key), value, storeCondition(r))
	if err != nil {
		return err
	}
	w.Header()["Etag"] = []string{tag}
	return nil
}

func (b *Bucket) putRecord(w http.ResponseWriter, r *http.Request, body io.Reader, a area, key string) error {
	record, err := b.write(r.Context(), a.key(key), Value{Body: body, Size: r.ContentLength, Headers: metadata(r.Header)}, condition(r))
	if err == nil {
		w.Header().Set("ETag", record.ETag)
	}
	return err
}

func (b *Bucket) remove(ctx context.Context, w http.ResponseWriter, a area, key string) error {
	if !b.keepsHistory(a.key(key)) {
		if err := b.delete(ctx, a, key); err != nil {
			return err
		}
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// delete is for workerd's own values and large KV values, whose keys are not written again.
func (b *Bucket) delete(ctx context.Context, a area, key string) error {
	stored := a.key(key)
	old := new(layout.Record)
	// Only a value that may be large is worth reading, to learn whether it has chunks.
	if _, isSnapshot := b.group.SnapshotFolder(stored); a.files || isSnapshot {
		value, _, err := b.store.Get(ctx, stored)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		// One that is damaged can be deleted too.
		if record, damaged := layout.ParseRecord(value); record != nil && damaged == nil {
			old = record
		}
	}
	retired, err := b.keepRetired(ctx, stored, old)
	if err != nil {
		return err
	}
	if err := b.store.Delete(ctx, stored); err != nil {
		return err
	}
	b.discardReplaced(stored, retired, old.Chunks)
	return nil
}

func (b *Bucket) get(w http.ResponseWriter, r *http.Request, a area, key string) error {
	record, _, err := b.read(r.Context(), a.key(key))
	if err != nil {
		return err
	}
	if match := r.Header.Get("If-Match"); match != "" && match != record.ETag {
		return store.ErrConflict
	}
	from, to, partial := ParseRange(r.Header.Get("Range"), record.Size)
	if partial && from >= to {
		return refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidRange")
	}
	h := w.Header()
	status := http.StatusOK
	for name, value := range record.Headers {
		h.Set(name, value)
	}
	if partial {
		status = http.StatusPartialContent
		h.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to-1, record.Size))
	}
	h.Set("ETag", record.ETag)
	h.Set("Content-Length", strconv.FormatInt(to-from, 10))
	if !record.Modified.IsZero() {
		h.Set("Last-Modified", record.Modified.Format(http.TimeFormat))
	}
	if r.Method == http.MethodHead {
		w.WriteHeader(status)
		return nil
	}
	body := &lateHead{w: w, status: status}
	err = b.send(r.Context(), body, record, from, to)
	if err == nil {
		return nil
	}
	if !body.begun {
		clear(h)
		// The cause is not wrapped: a missing chunk must not be reported as a missing key.
		return fmt.Errorf("reading the chunks of %s: %s", key, err.Error())
	}
	if _, gone := errors.AsType[*net.OpError](err); !gone {
		b.logStoreError(r.Context(), err)
	}
	panic(http.ErrAbortHandler)
}

// lateHead writes a response's head with its first bytes, so that a failure until then can still get an error's status.
type lateHead struct {
	w      http.ResponseWriter
	status int
	begun  bool
}

func (l *lateHead) Write(p []byte) (int, error) {
	if !l.begun {
		l.begun = true
		l.w.WriteHeader(l.status)
	}
	return l.w.Write(p)
}

// ParseRange reads one range, and ignores any other form, as S3 does.
func ParseRange(header string, size int64) (from, to int64, partial bool) {
	first, last, _ := strings.Cut(strings.TrimPrefix(header, "bytes="), "-")
	a, noFirst := strconv.ParseUint(first, 10, 62)
	z, noLast := strconv.ParseUint(last, 10, 62)
	switch {
	case noFirst == nil && last == "":
		return int64(a), size, true
	case noFirst == nil && noLast == nil && z >= a:
		return int64(a), min(int64(z)+1, size), true
	case first == "" && noLast == nil:
		return max(size-int64(z), 0), size, true
	}
	return 0, size, false
}
