package s3

import (
	"net/http"

	"github.com/hearth-workers/hearth/internal/store/retry"
)

// answer is the outcome of one try.
type answer struct {
	// status is 0 if no answer came, and code is S3's name for a failure.
	status int
	code   string
	// err is nil for a success.
	err          error
	tag, writeID string
	body         []byte
}

func (a answer) absent() bool { return a.code == "NoSuchKey" }

// conflict reports whether a write's condition did not hold. Servers differ on that of If-Match for an absent key.
func (a answer) conflict() bool { return a.status == http.StatusPreconditionFailed || a.absent() }

// ending takes a write that raced with another for turned away, as the other may yet fail.
func (a answer) ending() retry.Ending {
	isBroken := a.status >= http.StatusInternalServerError && a.status != http.StatusNotImplemented
	switch {
	case a.status == http.StatusTooManyRequests, a.code == "SlowDown", a.code == "ConditionalRequestConflict", a.code == "OperationAborted":
		return retry.TurnedAway
	case a.status == 0, isBroken, a.code == "RequestTimeout", a.code == skewed:
		return retry.Unknown
	}
	return retry.Answered
}
