package s3api

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
)

// overridable are the headers of a response that its request may set, by a parameter response-….
var overridable = []string{"Content-Type", "Content-Language", "Content-Disposition", "Content-Encoding", "Cache-Control", "Expires"}

func getObject(c *call) error {
	if number := c.query.Get("partNumber"); number != "" && number != "1" {
		return refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidPartNumber", "An object is read as one part. Use Range.")
	}
	record, err := c.objects.Head(c.Context(), c.key)
	if err != nil {
		return err
	}
	header := http.Header{}
	writeMetadata(header, record.Metadata())
	for name := range c.query {
		overridden, isOverride := strings.CutPrefix(http.CanonicalHeaderKey(name), "Response-")
		if isOverride && slices.Contains(overridable, overridden) && httpguts.ValidHeaderFieldValue(c.query.Get(name)) {
			header.Set(overridden, c.query.Get(name))
		}
	}
	return c.send(record, header)
}

// send answers a GET or a HEAD with an object, or with the range of it that is asked for.
func (c *call) send(record *layout.Record, header http.Header) error {
	only, _ := conditionFrom(c.Header, "") // A browser may send any date.
	if !only.IsUnchanged(record) {
		return s3gateway.ErrPrecondition
	}
	header.Set("ETag", record.ETag)
	header.Set("Last-Modified", record.Modified.UTC().Format(http.TimeFormat))
	if !only.IsChanged(record) {
		maps.Copy(c.w.Header(), header)
		c.w.WriteHeader(http.StatusNotModified)
		return nil
	}
	asked := c.Header.Get("Range")
	if known := c.Header.Get("If-Range"); known != "" && known != record.ETag && known != header.Get("Last-Modified") {
		asked = ""
	}
	from, to, partial := s3gateway.ParseRange(asked, record.Size)
	status := http.StatusOK
	switch {
	case partial && from >= to:
		c.w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", record.Size))
		return refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "The object has %d bytes.", record.Size)
	case partial:
		status = http.StatusPartialContent
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to-1, record.Size))
	}
	// With no type, a browser would guess one.
	if header["Content-Type"] == nil {
		header.Set("Content-Type", "application/octet-stream")
	}
	header.Set("Accept-Ranges", "bytes")
	header.Set("Content-Length", strconv.FormatInt(to-from, 10))
	maps.Copy(c.w.Header(), header)
	c.w.WriteHeader(status)
	if c.Method != http.MethodHead && c.objects.Send(c.Context(), c.w, record, from, to) != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}
