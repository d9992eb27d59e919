package cfapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// The API reads and writes KV, D1 and queues as a binding does, through a storage Worker.

func storageRequest(method, target string, body []byte) *relay.Request {
	req := &relay.Request{Method: method, Target: target, Host: "storage", Header: http.Header{"Content-Length": {"0"}}}
	if len(body) > 0 {
		req.Body = relay.NewBody(bytes.NewReader(body), int64(len(body)))
	}
	return req
}

// ask returns a response with a status below 300. Any other is the error.
func (a *api) ask(
	ctx context.Context, r *catalog.Resource, entry invocation.Entry, req *relay.Request,
) (*relay.Response, error) {
	return successful(a.CallState(ctx, r, entry, req))
}

// successful makes an API error of a storage Worker's failure.
func successful(resp *relay.Response, err error) (*relay.Response, error) {
	if refusal, isFault := errors.AsType[*fault.Fault](err); isFault && refusal.Status == http.StatusForbidden {
		return nil, apierror.New(refusal.Status, apierror.CodeInvalid, "%s", refusal.Message)
	}
	if err != nil {
		return nil, apierror.New(http.StatusServiceUnavailable, apierror.CodeInternal,
			"the account's storage did not answer: %s", fault.Of(err).Message)
	}
	if resp.Status < http.StatusMultipleChoices {
		return resp, nil
	}
	defer resp.Close()
	failure := struct{ Message string }{resp.Reason}
	_ = jsonheader.Decode(resp.Header.Get(workerd.ThrowHeader), &failure)
	return nil, apierror.New(resp.Status, apierror.CodeInvalid, "%s", failure.Message)
}

// askJSON reads the answer into out, unless that is nil.
func (a *api) askJSON(ctx context.Context, r *catalog.Resource, req *relay.Request, out any) error {
	resp, err := a.ask(ctx, r, invocation.StorageEntry(r), req)
	if err != nil {
		return err
	}
	defer resp.Close()
	if out == nil {
		_, err = io.Copy(io.Discard, resp)
		return err
	}
	return json.NewDecoder(resp).Decode(out)
}

// discard deletes a KV namespace, a D1 database or an R2 bucket. Its data stays for the retention.
func (a *api) discard(c *call, r *catalog.Resource) (any, error) {
	return nil, c.updateStorage(func(tx *catalog.Tx) error {
		if current := tx.Resource(r.Account, r.Kind, r.ID); current != nil {
			tx.Discard(current)
		}
		return nil
	})
}
