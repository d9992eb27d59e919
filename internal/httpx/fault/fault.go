// Package fault is what a visitor is told when the platform, not a Worker, answers.
package fault

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"
)

// Fault is an error that is fit to show to a visitor.
type Fault struct {
	Status int
	// Code is Cloudflare's number for the error, or 0.
	Code       int
	Message    string
	RetryAfter time.Duration
	// Retryable is set if the trouble is Hearth's and may pass. A Worker's exception gets a property of that name.
	Retryable bool
}

func (f *Fault) Error() string { return f.Message }

// The faults that have no details.
var (
	Overloaded = &Fault{
		Status:     http.StatusServiceUnavailable,
		Message:    "This Worker has more requests than it can serve. Try again shortly.",
		RetryAfter: time.Second,
	}
	OverCPU = &Fault{
		Status:  http.StatusServiceUnavailable,
		Code:    1102,
		Message: "Worker exceeded resource limits: it reached its CPU time limit.",
	}
	OverQueryTime = &Fault{
		Status:  http.StatusServiceUnavailable,
		Message: "D1 DB exceeded its CPU time limit and was reset. Make the query cheaper, or do its work in parts.",
	}
	OverMemory = &Fault{
		Status:  http.StatusServiceUnavailable,
		Code:    1102,
		Message: "Worker exceeded resource limits: it used too much memory.",
	}
	NoStart = &Fault{
		Status:  http.StatusInternalServerError,
		Code:    1101,
		Message: "Worker threw an exception while it started. The node's log has it.",
	}
	NoCode = &Fault{
		Status:     http.StatusServiceUnavailable,
		Message:    "The Worker cannot be started now. The node's log has the reason.",
		RetryAfter: time.Second,
		Retryable:  true,
	}
	NoStore = &Fault{
		Status:     http.StatusServiceUnavailable,
		Message:    "The store is out of reach, so Durable Objects and storage cannot be used now.",
		RetryAfter: time.Second,
		Retryable:  true,
	}
	// Suspended has a RetryAfter, so that background work which meets it uses up no retry.
	Suspended = &Fault{
		Status:     http.StatusServiceUnavailable,
		Message:    "This service is suspended. Its owner can ask the operator to resume it.",
		RetryAfter: time.Minute,
	}
	Lost = &Fault{
		Status:    http.StatusBadGateway,
		Message:   "The Worker ended before it answered. It may have acted on the request.",
		Retryable: true,
	}
	BadBody = &Fault{
		Status:  http.StatusBadRequest,
		Message: "The request's body was cut short, malformed or too slow.",
	}
)

// Of returns the fault in err, or Lost if there is none. Other errors are not for tenants to see.
func Of(err error) *Fault {
	if f, ok := errors.AsType[*Fault](err); ok {
		return f
	}
	return Lost
}

// Write answers with the fault of err, and returns the status.
func Write(w http.ResponseWriter, err error) int {
	f := Of(err)
	text := f.Message + "\n"
	if f.Code != 0 {
		text = fmt.Sprintf("error code: %d\n%s", f.Code, text)
	}
	h := w.Header()
	h.Set("Content-Type", "text/plain; charset=utf-8")
	h.Set("Content-Length", strconv.Itoa(len(text)))
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	if f.RetryAfter > 0 {
		h.Set("Retry-After", strconv.Itoa(int(math.Ceil(f.RetryAfter.Seconds()))))
	}
	w.WriteHeader(f.Status)
	_, _ = w.Write([]byte(text))
	return f.Status
}
