// Package apierror has the errors that the API answers with. They are in the form of
// Cloudflare's, and carry its codes, since wrangler acts on several of them.
package apierror

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Cloudflare's error codes.
const (
	CodeNoRoute        = 7003
	CodeSQL            = 7500
	CodeAuthentication = 10000
	CodeInvalid        = 10001
	CodeNoWorker       = 10007
	CodeNotEmpty       = 10008
	CodeInternal       = 10013
	CodeTaken          = 10020
	CodeValidation     = 10021
	CodeTooLarge       = 10027
	CodeNoSecret       = 10056
	CodeInherit        = 10057
	CodeNoClass        = 10061
	CodeMigration      = 10079
	CodeNoUserWorker   = 10092
	CodeNoService      = 10143
	CodeNotDeployed    = 10215
	CodeSecretsChanged = 10220
	CodeNoNamespace    = 100119
	CodeNotFound       = 100146
)

// Error is an entry of a reply's errors.
type Error struct {
	Status  int    `json:"-"`
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// New returns an error with an HTTP status and a code.
func New(status, code int, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid is for a request that is malformed, or out of range.
func Invalid(format string, args ...any) error {
	return New(http.StatusBadRequest, CodeInvalid, format, args...)
}

// Rejected is for a Worker that cannot be deployed as it is.
func Rejected(format string, args ...any) error {
	return New(http.StatusBadRequest, CodeValidation, format, args...)
}

// NotFound is for something that has no code of its own.
func NotFound(format string, args ...any) error {
	return New(http.StatusNotFound, CodeNotFound, format, args...)
}

// Unsupported refuses a setting by its name in wrangler's config.
func Unsupported(setting string) error {
	return Rejected(
		"Hearth does not support the setting %.300q. Remove it from wrangler's config; see docs/compatibility.md", setting)
}

// BundleTooLarge says by how much. what is the start of the sentence, such as "bundle is".
func BundleTooLarge(what string, size, limit int64) error {
	const mebibyte = 1 << 20
	return New(http.StatusRequestEntityTooLarge, CodeTooLarge,
		"the %s %.1f MiB (%d bytes) uncompressed; the limit is %g MiB. Move large files out of the bundle",
		what, float64(size)/mebibyte, size, float64(limit)/mebibyte)
}

// Of returns the answer for any error.
func Of(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	answer := func(status, code int) *Error { return &Error{Status: status, Code: code, Message: err.Error()} }
	switch {
	case errors.Is(err, catalog.ErrUnavailable):
		return answer(http.StatusServiceUnavailable, CodeInternal)
	case errors.Is(err, catalog.ErrNoWorker):
		return answer(http.StatusNotFound, CodeNoWorker)
	case errors.Is(err, catalog.ErrNoNamespace):
		return answer(http.StatusNotFound, CodeNoNamespace)
	case errors.Is(err, catalog.ErrNotFound):
		return answer(http.StatusNotFound, CodeNotFound)
	case errors.Is(err, catalog.ErrInvalid):
		return answer(http.StatusBadRequest, CodeInvalid)
	case errors.Is(err, catalog.ErrTaken):
		return answer(http.StatusConflict, CodeTaken)
	}
	return answer(http.StatusInternalServerError, CodeInternal)
}
