package s3front

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/values"
)

// Source writes a value's bytes from one offset up to another.
type Source func(ctx context.Context, w io.Writer, record *layout.Record, from, to int64) error

// Send answers a GET or a HEAD with a value, or with the range of it that is asked for. It adds to header,
// which is then the response's. After an error nothing has been written.
func Send(w http.ResponseWriter, r *http.Request, record *layout.Record, header http.Header, source Source) error {
	only, _ := Condition(r.Header, "") // A browser may send any date.
	if !only.IsUnchanged(record) {
		return values.ErrPrecondition
	}
	header.Set("ETag", record.ETag)
	if !record.Modified.IsZero() {
		header.Set("Last-Modified", record.Modified.UTC().Format(http.TimeFormat))
	}
	response := &lateHead{w: w, header: header, status: http.StatusOK}
	if !only.IsChanged(record) {
		response.status = http.StatusNotModified
		response.begin()
		return nil
	}
	asked := r.Header.Get("Range")
	if known := r.Header.Get("If-Range"); known != "" && known != record.ETag && known != header.Get("Last-Modified") {
		asked = ""
	}
	from, to, partial := ParseRange(asked, record.Size)
	switch {
	case partial && from >= to:
		w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", record.Size))
		return values.Refusal(http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "The object has %d bytes.", record.Size)
	case partial:
		response.status = http.StatusPartialContent
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to-1, record.Size))
	}
	header.Set("Content-Length", strconv.FormatInt(to-from, 10))
	if r.Method != http.MethodHead {
		switch err := source(r.Context(), response, record, from, to); {
		case err != nil && response.begun:
			panic(http.ErrAbortHandler)
		case err != nil:
			// The cause is not wrapped: a missing chunk must not be reported as a missing key.
			return fmt.Errorf("reading the chunks of %.1024s: %s", r.URL.Path, err.Error())
		}
	}
	response.begin()
	return nil
}

// lateHead writes a response's head with its first bytes, so that a failure until then can still get an error's status.
type lateHead struct {
	w      http.ResponseWriter
	header http.Header
	status int
	begun  bool
}

func (l *lateHead) begin() {
	if !l.begun {
		l.begun = true
		maps.Copy(l.w.Header(), l.header)
		l.w.WriteHeader(l.status)
	}
}

func (l *lateHead) Write(p []byte) (int, error) {
	l.begin()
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
