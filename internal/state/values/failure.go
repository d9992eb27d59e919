package values

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

// Failure is an error that a user may be told, in S3's terms.
type Failure struct {
	Code    string
	Message string
	Status  int `xml:"-"`
}

func (f *Failure) Error() string { return f.Code }

// Refusal returns a Failure.
func Refusal(status int, code, format string, args ...any) *Failure {
	return &Failure{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

var (
	// ErrNoKey and ErrPrecondition are what users are told of store.ErrNotFound and store.ErrConflict.
	ErrNoKey        = Refusal(http.StatusNotFound, "NoSuchKey", "The specified key does not exist.")
	ErrPrecondition = Refusal(http.StatusPreconditionFailed, "PreconditionFailed", "A condition of the request does not hold.")
	// ErrStore is what they are told of any other error of the store.
	ErrStore = Refusal(http.StatusServiceUnavailable, "ServiceUnavailable", "The store failed. The node's log has the reason.")
	// ErrIncomplete is for a body that ends early.
	ErrIncomplete = Refusal(http.StatusBadRequest, "IncompleteBody", "The value is not as long as it was said to be.")
)

// NoSpace refuses a write that an account has no space for.
func NoSpace(space catalog.Space) *Failure {
	return Refusal(http.StatusForbidden, "QuotaExceeded", "%s", space.Refusal)
}

// FailureOf returns what a user may be told of an error.
func FailureOf(err error) *Failure {
	failure, known := errors.AsType[*Failure](err)
	switch {
	case known:
		return failure
	case errors.Is(err, store.ErrNotFound):
		return ErrNoKey
	case errors.Is(err, store.ErrConflict):
		return ErrPrecondition
	}
	return ErrStore
}

// Explain is FailureOf, and logs the reason for ErrStore.
func Explain(ctx context.Context, err error, log *slog.Logger) *Failure {
	failure := FailureOf(err)
	if failure == ErrStore && ctx.Err() == nil {
		log.Error("a call to a bucket failed", "error", err)
	}
	return failure
}
