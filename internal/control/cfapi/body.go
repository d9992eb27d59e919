package cfapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"golang.org/x/sync/semaphore"
)

// uploadSlot bounds the large bodies that are in memory at once. An account gets
// half of the slots at most, so that its slow uploads hold up no other's.
func (a *API) uploadSlot(ctx context.Context, account string) (release func(), err error) {
	kept, _ := a.uploadsBy.LoadOrStore(account, semaphore.NewWeighted(maxUploads/2))
	own := kept.(*semaphore.Weighted)
	if err := own.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := a.uploads.Acquire(ctx, 1); err != nil {
		own.Release(1)
		return nil, err
	}
	return func() {
		a.uploads.Release(1)
		own.Release(1)
	}, nil
}

func readJSON(r io.Reader, what string, into any) error {
	return readJSONUpTo(r, maxJSONBody, what, into)
}

func readJSONUpTo(r io.Reader, limit int, what string, into any) error {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	switch {
	case err != nil:
		return invalid("%s was cut short: %v", what, err)
	case len(data) > limit:
		return problem(http.StatusRequestEntityTooLarge, codeInvalid, "%s is over the limit of %d MiB", what, limit>>20)
	}
	return parseJSON([]byte(strings.TrimPrefix(string(data), "\ufeff")), what, into)
}

func parseJSON(data []byte, what string, into any) error {
	err := json.Unmarshal(data, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("it has a %s where %q needs another type", wrong.Value, wrong.Field)
	}
	if err != nil {
		return invalid("%s is not the JSON that this call takes: %v", what, err)
	}
	return nil
}

func (c *call) read(into any) error { return readJSON(c.Body, "the request's body", into) }
