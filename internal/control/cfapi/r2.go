package cfapi

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/state/layout"
)

// In the R2 binding's protocol, JSON of this many bytes comes before a body.
const r2SizeHeader = "Cf-R2-Metadata-Size"

var httpFields = map[string]string{
	"contentType": "Content-Type", "contentLanguage": "Content-Language", "contentDisposition": "Content-Disposition",
	"contentEncoding": "Content-Encoding", "cacheControl": "Cache-Control",
}

func (a *api) routeR2() {
	const all, one = account + "/r2/buckets", account + "/r2/buckets/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindR2, handle) }
	a.route("GET "+all, rest.ReadStorage, func(c *call) (any, error) {
		return bucketsView{views(c, catalog.KindR2, "", viewBucket)}, nil
	})
	a.route("POST "+all, rest.WriteStorage, creating(a, catalog.KindR2, "name", viewBucket))
	a.route("GET "+one, rest.ReadStorage, with(viewing(viewBucket)))
	a.route("DELETE "+one, rest.WriteStorage, with(a.deleteBucket))
	// Only the storage class can be changed, which is a matter of price.
	a.route("PATCH "+one, rest.WriteStorage, with(viewing(viewBucket)))
	a.route("DELETE "+one+"/objects", rest.WriteStorage, with(a.deleteObjects))
	a.route("GET "+one+"/objects", rest.ReadStorage, with(a.listObjects))
	a.route("GET "+one+"/objects/{key...}", rest.ReadStorage, with(a.getObject))
	a.server.RouteOpaque("PUT "+one+"/objects/{key...}", rest.WriteStorage, func(checked *rest.Call) (any, error) {
		return with(a.putObject)(&call{Call: checked})
	})
	a.route("DELETE "+one+"/objects/{key...}", rest.WriteStorage, with(func(c *call, r *catalog.Resource) (any, error) {
		deleted := deletedObjectView{c.PathValue("key")}
		return deleted, a.askJSON(c.Ctx, r, r2Write(operationOn(c, "delete"), http.NoBody, 0), nil)
	}))
}

type bucketView struct {
	Name         string    `json:"name"`
	Created      time.Time `json:"creation_date"`
	StorageClass string    `json:"storage_class"`
}

func viewBucket(_ *call, r *catalog.Resource) bucketView {
	return bucketView{Name: r.Name, Created: r.Created, StorageClass: "Standard"}
}

type bucketsView struct {
	Buckets []bucketView `json:"buckets"`
}

type objectView struct {
	Key  string `json:"key"`
	ETag string `json:"etag"`
	Size int64  `json:"size,string"`
}

type deletedObjectView struct {
	Key string `json:"key"`
}

// r2Operation is a request in the R2 binding's protocol.
type r2Operation struct {
	Version    int            `json:"version"`
	Method     string         `json:"method"`
	Object     string         `json:"object,omitempty"`
	Objects    []string       `json:"objects,omitempty"`
	HTTPFields map[string]any `json:"httpFields,omitzero"`
}

func operationOn(c *call, method string) r2Operation {
	return r2Operation{Version: 1, Method: method, Object: c.PathValue("key")}
}

func (a *api) deleteBucket(c *call, r *catalog.Resource) (any, error) {
	objects, err := a.Store.Scan(c.Ctx, layout.BucketPrefix(r.Account, r.ID), "", 1)
	if err != nil {
		return nil, err
	}
	if len(objects) > 0 {
		return nil, apierror.New(http.StatusConflict, apierror.CodeNotEmpty,
			"the bucket %q is not empty. Delete its objects first", r.Name)
	}
	return a.discard(c, r)
}

func (a *api) deleteObjects(c *call, r *catalog.Resource) (any, error) {
	operation := operationOn(c, "delete")
	if err := c.Decode(&operation.Objects); err != nil {
		return nil, err
	}
	if err := catalog.Between("the number of keys", len(operation.Objects), 1, maxObjectsListed); err != nil {
		return nil, err
	}
	return rest.Empty{}, a.askJSON(c.Ctx, r, r2Write(operation, http.NoBody, 0), nil)
}

func r2Read(operation any) *relay.Request {
	text, _ := json.Marshal(operation)
	req := storageRequest(http.MethodGet, "/", nil)
	req.Header.Set("Cf-R2-Request", string(text))
	return req
}

func r2Write(operation r2Operation, body io.Reader, size int64) *relay.Request {
	head, _ := json.Marshal(operation)
	req := storageRequest(http.MethodPut, "/", nil)
	req.Header.Set(r2SizeHeader, strconv.Itoa(len(head)))
	req.Body = relay.NewBody(io.MultiReader(bytes.NewReader(head), body), int64(len(head))+size)
	return req
}

func (a *api) putObject(c *call, r *catalog.Resource) (any, error) {
	if c.ContentLength < 0 {
		return nil, apierror.New(http.StatusLengthRequired, apierror.CodeInvalid, "an object needs a Content-Length")
	}
	put := operationOn(c, "put")
	put.HTTPFields = map[string]any{}
	for field, header := range httpFields {
		if value := c.Header.Get(header); value != "" {
			put.HTTPFields[field] = value
		}
	}
	if expires, err := http.ParseTime(c.Header.Get("Expires")); err == nil {
		put.HTTPFields["cacheExpiry"] = expires.UnixMilli()
	}
	var stored struct{ ETag string }
	err := a.askJSON(c.Ctx, r, r2Write(put, c.Body, c.ContentLength), &stored)
	return objectView{Key: c.PathValue("key"), ETag: stored.ETag, Size: c.ContentLength}, err
}

func (a *api) getObject(c *call, r *catalog.Resource) (any, error) {
	if c.PathValue("key") == "" {
		return a.listObjects(c, r)
	}
	req := r2Read(operationOn(c, "get"))
	resp, err := a.ask(c.Ctx, r, invocation.StorageEntry(r), req)
	if err != nil {
		return nil, err
	}
	size, _ := strconv.ParseUint(resp.Header.Get(r2SizeHeader), 10, 20)
	head := make([]byte, size)
	var described struct{ HTTPFields map[string]any }
	if _, err := io.ReadFull(resp, head); err != nil || json.Unmarshal(head, &described) != nil {
		resp.Close()
		return nil, apierror.New(http.StatusServiceUnavailable, apierror.CodeInternal,
			"the object could not be read. Try again")
	}
	header := http.Header{}
	for field, name := range httpFields {
		// A client would undo the encoding, and save other bytes than the object's.
		if value, ok := described.HTTPFields[field].(string); ok && name != "Content-Encoding" {
			header.Set(name, value)
		}
	}
	return rest.Download{Header: header, Body: resp, Close: resp.Close}, nil
}
