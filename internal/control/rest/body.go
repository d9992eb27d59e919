package rest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// MaxJSONBody bounds a request's JSON, unless its route has a limit of its own.
const MaxJSONBody = 4 << 20

// Decode reads JSON from the request's body.
func (c *Call) Decode(into any) error { return c.DecodeUpTo(MaxJSONBody, "the request's body", into) }

// DecodeUpTo is Decode with another limit. what names the body in errors.
func (c *Call) DecodeUpTo(limit int, what string, into any) error {
	return ReadJSON(c.Body, limit, what, into)
}

// ReadJSON decodes up to limit bytes. what names them in errors.
func ReadJSON(r io.Reader, limit int, what string, into any) error {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	switch {
	case err != nil:
		return apierror.Invalid("%s was cut short: %v", what, err)
	case len(data) > limit:
		return apierror.New(http.StatusRequestEntityTooLarge, apierror.CodeInvalid,
			"%s is over the limit of %d MiB", what, limit>>20)
	}
	return ParseJSON(bytes.TrimPrefix(data, []byte("\ufeff")), what, into)
}

// ParseJSON is json.Unmarshal with an error that a user can act on.
func ParseJSON(data []byte, what string, into any) error {
	err := json.Unmarshal(data, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("it has a %s where %q needs another type", wrong.Value, wrong.Field)
	}
	if err != nil {
		return apierror.Invalid("%s is not the JSON that this call takes: %v", what, err)
	}
	return nil
}
