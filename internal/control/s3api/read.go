package s3api

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/s3front"
	"github.com/hearth-workers/hearth/internal/state/values"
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

func (c *call) send(record *layout.Record, header http.Header) error {
	// With no type, a browser would guess one.
	if header["Content-Type"] == nil {
		header.Set("Content-Type", "application/octet-stream")
	}
	header.Set("Accept-Ranges", "bytes")
	return s3front.Send(c.w, c.Request, record, header, c.objects.Send)
}

func listObjects(c *call) error {
	return s3front.List(c.w, c.query, c.bucketName, func(q values.Query) (values.Page, error) {
		if max(len(q.Prefix), len(q.StartAfter)) > r2.MaxKeyLength {
			return values.Page{}, refuse(http.StatusBadRequest, "InvalidArgument", "A prefix or a marker may have %d bytes.", r2.MaxKeyLength)
		}
		return c.objects.List(c.Context(), q)
	})
}
