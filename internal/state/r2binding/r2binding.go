// Package r2binding answers a Worker's R2 binding, in the protocol that workerd speaks for it. It only
// decodes and encodes: r2.Bucket has the objects. It knows nothing of which Worker calls.
//
// A read is a GET with JSON in a header. A write is a PUT whose body begins with JSON. An answer
// begins with JSON too, and an object's bytes follow that.
package r2binding

import (
	"cmp"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/values"
)

const (
	requestHeader = "Cf-R2-Request"
	// sizeHeader is the length of the JSON with which a body begins.
	sizeHeader  = "Cf-R2-Metadata-Size"
	errorHeader = "Cf-R2-Error"
	// maxRequest is above the JSON of the most keys that can be deleted at once, however they are escaped.
	maxRequest = 8 << 20
)

// call is one request of a binding.
type call struct {
	request
	w       http.ResponseWriter
	r       *http.Request
	objects r2.Bucket
	// size is that of the bytes which follow the request's JSON.
	size int64
}

// IsCall reports whether a request is in the protocol.
func IsCall(r *http.Request) bool {
	return r.Header[requestHeader] != nil || r.Header[sizeHeader] != nil
}

// Serve answers a call. It panics with http.ErrAbortHandler if an object's bytes break off.
func Serve(w http.ResponseWriter, r *http.Request, objects r2.Bucket, log *slog.Logger) {
	c := &call{w: w, r: r, objects: objects}
	err := c.serve()
	if err == nil {
		return
	}
	// workerd sends the whole body before it reads the response.
	_, _ = io.Copy(io.Discard, r.Body)
	failure := values.Explain(r.Context(), err, log)
	SetError(w.Header(), failure)
	w.WriteHeader(failure.Status)
}

// errorCodes has R2's number for each of S3's errors. workerd goes by them, and so do apps.
var errorCodes = map[string]int{
	"NoSuchKey":           10007,
	"EntityTooSmall":      10011,
	"MetadataTooLarge":    10012,
	"IncompleteBody":      10013,
	"InvalidObjectName":   10020,
	"KeyTooLongError":     10020,
	"InvalidMaxKeys":      10022,
	"NoSuchUpload":        10024,
	"InvalidPart":         10025,
	"InvalidPartOrder":    10025,
	"InvalidArgument":     10029,
	"InvalidStorageClass": 10029,
	"PreconditionFailed":  10031,
	"BadDigest":           10037,
	"InvalidRange":        10039,
	"ServiceUnavailable":  10043,
	"EntityTooLarge":      100100,
}

// Code is R2's number for a failure.
func Code(failure *values.Failure) int {
	const internalError = 10001
	return cmp.Or(errorCodes[failure.Code], internalError)
}

// SetError makes a response one that the binding throws for.
func SetError(header http.Header, failure *values.Failure) {
	text, _ := json.Marshal(map[string]any{"version": 1, "v4code": Code(failure), "message": failure.Message})
	header.Set(errorHeader, string(text))
}

func invalid(format string, args ...any) error {
	return values.Refusal(http.StatusBadRequest, "InvalidArgument", format, args...)
}

func (c *call) serve() error {
	if err := c.decode(); err != nil {
		return err
	}
	if c.SSEC != nil {
		return invalid("Hearth does not encrypt with a customer's key, so it refuses ssecKey. Encrypt the value in the Worker.")
	}
	switch c.Operation {
	case "head":
		return c.head()
	case "get":
		return c.get()
	case "list":
		return c.list()
	case "put":
		return c.put()
	case "delete":
		if c.Objects == nil {
			c.Objects = []string{c.Object}
		}
		return c.objects.DeleteAll(c.r.Context(), c.Objects)
	case "createMultipartUpload":
		return c.beginUpload()
	case "uploadPart":
		return c.putPart()
	case "completeMultipartUpload":
		return c.complete()
	case "abortMultipartUpload":
		return c.abort()
	}
	return invalid("An R2 binding has no method %.40q.", c.Operation)
}

func (c *call) decode() error {
	text := []byte(c.r.Header.Get(requestHeader))
	if c.r.Method == http.MethodPut {
		length, err := strconv.ParseInt(c.r.Header.Get(sizeHeader), 10, 64)
		if err != nil || length < 0 || length > min(maxRequest, c.r.ContentLength) {
			return invalid("The call's keys and options must have a known length, of at most %d bytes.", maxRequest)
		}
		if text, err = io.ReadAll(io.LimitReader(c.r.Body, length)); err != nil {
			return values.ErrIncomplete
		}
		c.size = c.r.ContentLength - length
	}
	if json.Unmarshal(text, &c.request) != nil {
		return invalid("The call's options cannot be read.")
	}
	return nil
}

// reply begins a response with JSON. following is the number of bytes that the caller will add.
func (c *call) reply(status int, value any, following int64) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	c.w.Header().Set(sizeHeader, strconv.Itoa(len(text)))
	c.w.Header().Set("Content-Length", strconv.FormatInt(int64(len(text))+following, 10))
	c.w.WriteHeader(status)
	_, _ = c.w.Write(text)
	return nil
}
