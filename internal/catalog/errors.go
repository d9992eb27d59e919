package catalog

import (
	"errors"
	"fmt"
)

// The kinds of failure that callers tell apart, with errors.Is.
var (
	ErrInvalid     = errors.New("invalid")
	ErrNotFound    = errors.New("not found")
	ErrNoWorker    = errors.New("no such Worker")
	ErrNoNamespace = errors.New("no such dispatch namespace")
	ErrTaken       = errors.New("taken")
	ErrUnavailable = errors.New("the store is unavailable")
)

// kindError has a kind that its text does not repeat.
type kindError struct {
	kind error
	text string
}

func (e *kindError) Error() string { return e.text }
func (e *kindError) Unwrap() error { return e.kind }

func fail(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Sprintf(format, args...)}
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }

// Between refuses a number that is out of its range.
func Between(name string, value, low, high int) error {
	if value < low || value > high {
		return fail(ErrInvalid, "%s is %d; use %d to %d", name, value, low, high)
	}
	return nil
}
