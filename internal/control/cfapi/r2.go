package cfapi

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog"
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

func (a *API) routeR2() {
	const all, one = account + "/r2/buckets", account + "/r2/buckets/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindR2, handle) }
	a.route("GET "+all, func(c *call) (any, error) { return object{"buckets": views(c, catalog.KindR2, "", bucketView)}, nil })
	a.route("POST "+all, a.create(catalog.KindR2, "name", bucketView))
	a.route("GET "+one, with(viewing(bucketView)))
	a.route("DELETE "+one, with(a.deleteBucket))
	a.route("GET "+one+"/objects/{key...}", with(a.getObject))
	a.route("PUT "+one+"/objects/{key...}", with(a.putObject))
	a.route("DELETE "+one+"/objects/{key...}", with(func(c *call, r *catalog.Resource) (any, error) {
		return object{}, a.askJSON(c.ctx, r, r2Write(object{"method": "delete", "object": c.PathValue("key")}, http.NoBody, 0), nil)
	}))
}

func bucketView(_ *call, r *catalog.Resource) object {
	return object{"name": r.Name, "creation_date": r.Created, "storage_class": "Standard"}
}

func (a *API) deleteBucket(c *call, r *catalog.Resource) (any, error) {
	if objects, err := a.Store.Scan(c.ctx, layout.FilePrefix(r.Account, "r2/"+r.ID+"/"), "", 1); err != nil {
		return nil, err
	} else if len(objects) > 0 {
		return nil, problem(http.StatusConflict, codeNotEmpty, "the bucket %q is not empty. Delete its objects first", r.Name)
	}
	return a.remove(c, r)
}

func r2Write(operation object, body io.Reader, size int64) *relay.Request {
	operation["version"] = 1
	head, _ := json.Marshal(operation)
	req := storageRequest(http.MethodPut, "/", nil)
	req.Header.Set(r2SizeHeader, strconv.Itoa(len(head)))
	req.Body = relay.NewBody(io.MultiReader(bytes.NewReader(head), body), int64(len(head))+size)
	return req
}

func (a *API) putObject(c *call, r *catalog.Resource) (any, error) {
	if c.ContentLength < 0 {
		return nil, problem(http.StatusLengthRequired, codeInvalid, "an object needs a Content-Length")
	}
	fields := object{}
	for field, header := range httpFields {
		if value := c.Header.Get(header); value != "" {
			fields[field] = value
		}
	}
	if expires, err := http.ParseTime(c.Header.Get("Expires")); err == nil {
		fields["cacheExpiry"] = expires.UnixMilli()
	}
	var stored struct{ ETag string }
	err := a.askJSON(c.ctx, r, r2Write(object{"method": "put", "object": c.PathValue("key"), "httpFields": fields}, c.Body, c.ContentLength), &stored)
	return object{"key": c.PathValue("key"), "etag": stored.ETag, "size": strconv.FormatInt(c.ContentLength, 10)}, err
}

func (a *API) getObject(c *call, r *catalog.Resource) (any, error) {
	operation, _ := json.Marshal(object{"version": 1, "method": "get", "object": c.PathValue("key")})
	req := storageRequest(http.MethodGet, "/", nil)
	req.Header.Set("Cf-R2-Request", string(operation))
	resp, err := a.ask(c.ctx, r.Account, invocation.StorageEntry(r), req)
	if err != nil {
		return nil, err
	}
	size, _ := strconv.ParseUint(resp.Header.Get(r2SizeHeader), 10, 20)
	head := make([]byte, size)
	var described struct{ HTTPFields object }
	if _, err := io.ReadFull(resp, head); err != nil || json.Unmarshal(head, &described) != nil {
		resp.Close()
		return nil, problem(http.StatusServiceUnavailable, codeInternal, "the object could not be read. Try again")
	}
	header := http.Header{}
	for field, name := range httpFields {
		// A client would undo the encoding, and save other bytes than the object's.
		if value, ok := described.HTTPFields[field].(string); ok && name != "Content-Encoding" {
			header.Set(name, value)
		}
	}
	return download{header, resp, resp.Close}, nil
}
