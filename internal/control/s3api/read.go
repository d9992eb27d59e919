package s3api

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
	"github.com/hearth-workers/hearth/internal/store"
)

var errPrecondition = refuse(http.StatusPreconditionFailed, "PreconditionFailed", "A condition of the request does not hold.")

func (c *call) head(objects s3gateway.R2, key string) (*layout.Record, error) {
	record, err := objects.Head(c.Context(), key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, errNoKey
	}
	return record, err
}

// checkConditions follows RFC 9110, 13.2.2, for the headers whose names have a prefix.
func checkConditions(header http.Header, prefix string, record *layout.Record) (notModified bool, _ error) {
	lists := func(name string) bool {
		for tag := range strings.SplitSeq(header.Get(prefix+name), ",") {
			tag = strings.TrimPrefix(strings.TrimSpace(tag), "W/")
			if tag == "*" || strings.Trim(tag, `"`) == strings.Trim(record.ETag, `"`) {
				return true
			}
		}
		return false
	}
	changedSince := func(name string) (changed, isGiven bool) {
		since, err := http.ParseTime(header.Get(prefix + name))
		return record.Modified.Truncate(time.Second).After(since), err == nil
	}
	if header.Get(prefix+"If-Match") != "" {
		if !lists("If-Match") {
			return false, errPrecondition
		}
	} else if changed, isGiven := changedSince("If-Unmodified-Since"); isGiven && changed {
		return false, errPrecondition
	}
	if header.Get(prefix+"If-None-Match") != "" {
		return lists("If-None-Match"), nil
	}
	changed, isGiven := changedSince("If-Modified-Since")
	return isGiven && !changed, nil
}

func getObject(c *call) error {
	if number := c.query.Get("partNumber"); number != "" && number != "1" {
		return refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidPartNumber", "An object is read as one part. Use Range.")
	}
	record, err := c.head(c.objects, c.key)
	if err != nil {
		return err
	}
	header := http.Header{}
	metadata := envelopeOf(record)
	metadata.setHTTPFields(header)
	metadata.setCustomFields(header)
	for name := range c.query {
		overridden, isOverride := strings.CutPrefix(http.CanonicalHeaderKey(name), "Response-")
		if isOverride && (httpFields[overridden] != "" || overridden == "Expires") && httpguts.ValidHeaderFieldValue(c.query.Get(name)) {
			header.Set(overridden, c.query.Get(name))
		}
	}
	return c.send(record, header)
}

// send answers a GET or a HEAD with an object, or with the range of it that is asked for.
func (c *call) send(record *layout.Record, header http.Header) error {
	notModified, err := checkConditions(c.Header, "", record)
	if err != nil {
		return err
	}
	header.Set("ETag", record.ETag)
	header.Set("Last-Modified", record.Modified.UTC().Format(http.TimeFormat))
	if notModified {
		maps.Copy(c.w.Header(), header)
		c.w.WriteHeader(http.StatusNotModified)
		return nil
	}
	asked := c.Header.Get("Range")
	if only := c.Header.Get("If-Range"); only != "" && only != record.ETag && only != header.Get("Last-Modified") {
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
