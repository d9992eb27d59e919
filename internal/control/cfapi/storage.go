package cfapi

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// The API reads and writes KV, D1 and R2 as a binding does, through a storage Worker.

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
	resp, err := a.CallState(ctx, r, entry, req)
	if err != nil {
		return nil, apierror.New(http.StatusServiceUnavailable, apierror.CodeInternal,
			"the account's storage did not answer: %s", fault.Of(err).Message)
	}
	if resp.Status < http.StatusMultipleChoices {
		return resp, nil
	}
	defer resp.Close()
	failure := struct {
		Message string
		V4Code  int
	}{resp.Reason, apierror.CodeInvalid}
	if jsonheader.Decode(resp.Header.Get(workerd.ThrowHeader), &failure) != nil {
		_ = json.Unmarshal([]byte(resp.Header.Get("Cf-R2-Error")), &failure)
	}
	return nil, apierror.New(resp.Status, failure.V4Code, "%s", failure.Message)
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

// destroy deletes a KV namespace or a D1 database, and then its data.
func (a *api) destroy(c *call, r *catalog.Resource) (any, error) {
	if _, err := a.remove(c, r); err != nil {
		return nil, err
	}
	ctx := context.WithoutCancel(c.Ctx)
	entry := invocation.StorageEntry(r)
	entry.Entrypoint = "Destroy"
	resp, err := a.ask(ctx, r, entry, storageRequest(http.MethodDelete, "/", nil))
	if err == nil {
		defer resp.Close()
		var object []byte
		var keys []string
		if object, err = io.ReadAll(resp); err == nil {
			keys, err = store.List(ctx, a.Store, layout.FilePrefix(r.Account, "kv/"+string(object)+"/"))
		}
		for i := 0; i < len(keys) && err == nil; i++ {
			err = a.Store.Delete(ctx, keys[i])
		}
	}
	if err != nil {
		a.Log.Warn("a deleted resource's data stays in the store", "kind", r.Kind, "id", r.ID, "error", err)
	}
	err = a.Catalog.Update(ctx, func(tx *catalog.Tx) error {
		tx.DropDatabaseGroup(r)
		return nil
	})
	if err != nil {
		// The resource is gone, so the caller could not try again. Nothing starts this Worker any more.
		a.Log.Warn("a deleted database's storage Worker stays in the catalog", "id", r.ID, "error", err)
	}
	return nil, nil
}
