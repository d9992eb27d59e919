package cfapi

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
)

const (
	maxKVValue  = 25 << 20
	maxBulkBody = 100 << 20
	maxBulkKeys = 10_000
	bulkAtOnce  = 32
)

func (a *API) routeKV() {
	const all, one = account + "/storage/kv/namespaces", account + "/storage/kv/namespaces/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindKV, handle) }
	a.route("GET "+all, listing(catalog.KindKV, kvView))
	a.route("POST "+all, a.create(catalog.KindKV, "title", kvView))
	a.route("GET "+one, with(viewing(kvView)))
	a.route("PUT "+one, with(a.renameKV))
	a.route("DELETE "+one, with(a.destroy))
	a.route("GET "+one+"/keys", with(a.listKeys))
	a.route("GET "+one+"/values/{key...}", with(a.getValue))
	a.route("GET "+one+"/metadata/{key...}", with(a.getMetadata))
	a.route("PUT "+one+"/values/{key...}", with(a.putValue))
	a.route("DELETE "+one+"/values/{key...}", with(func(c *call, r *catalog.Resource) (any, error) {
		return nil, a.deleteKey(c.ctx, r, c.PathValue("key"))
	}))
	a.route("POST "+one+"/bulk/get", with(a.getValues))
	a.route("PUT "+one+"/bulk", with(bulk(a.putPair)))
	a.route("DELETE "+one+"/bulk", with(bulk(a.deleteKey)))
	a.route("POST "+one+"/bulk/delete", with(bulk(a.deleteKey)))
}

func kvView(_ *call, r *catalog.Resource) object {
	return object{"id": r.ID, "title": r.Name, "supports_url_encoding": true}
}

func (a *API) renameKV(c *call, r *catalog.Resource) (any, error) {
	r = new(*r)
	if err := c.read(&struct{ Title *string }{&r.Name}); err != nil {
		return nil, err
	}
	return kvView(c, r), a.update(c, func(tx *catalog.Tx) error { return putResource(tx, r) })
}

func keyTarget(key string) (string, error) {
	if key == "" || key == "." || key == ".." || len(key) > 512 {
		return "", invalid(`the key %.600q must have 1 to 512 bytes, and not be "." or ".."`, key)
	}
	return "/" + url.PathEscape(key), nil
}

func (a *API) listKeys(c *call, r *catalog.Resource) (any, error) {
	query := c.URL.Query()
	if query.Has("limit") {
		query.Set("key_count_limit", query.Get("limit"))
	}
	var found struct {
		Keys   []object
		Cursor string
	}
	err := a.askJSON(c.ctx, r, storageRequest(http.MethodGet, "/?"+query.Encode(), nil), &found)
	for _, key := range found.Keys {
		if text, ok := key["metadata"].(string); ok {
			key["metadata"] = json.RawMessage(text)
		}
	}
	return paged{list(found.Keys), object{"count": len(found.Keys), "cursor": found.Cursor}}, err
}

func (a *API) readKey(c *call, r *catalog.Resource) (*relay.Response, error) {
	target, err := keyTarget(c.PathValue("key"))
	if err != nil {
		return nil, err
	}
	return a.ask(c.ctx, r.Account, invocation.StorageEntry(r), storageRequest(http.MethodGet, target, nil))
}

func (a *API) getValue(c *call, r *catalog.Resource) (any, error) {
	resp, err := a.readKey(c, r)
	if err != nil {
		return nil, err
	}
	return download{body: resp, close: resp.Close}, nil
}

func (a *API) getMetadata(c *call, r *catalog.Resource) (any, error) {
	resp, err := a.readKey(c, r)
	if err != nil {
		return nil, err
	}
	defer resp.Close()
	return json.RawMessage(cmp.Or(resp.Header.Get("Cf-Kv-Metadata"), "null")), nil
}

func (a *API) getValues(c *call, r *catalog.Resource) (any, error) {
	var asked, values json.RawMessage
	if err := c.read(&asked); err != nil {
		return nil, err
	}
	err := a.askJSON(c.ctx, r, storageRequest(http.MethodPost, "/bulk/get", asked), &values)
	return object{"values": values}, err
}

type pair struct {
	Key        string          `json:"key"`
	Value      string          `json:"value"`
	Base64     bool            `json:"base64"`
	Expiration int64           `json:"expiration"`
	TTL        int64           `json:"expiration_ttl"`
	Metadata   json.RawMessage `json:"metadata"`
}

func (a *API) putValue(c *call, r *catalog.Resource) (_ any, err error) {
	p := pair{Key: c.PathValue("key")}
	for name, into := range map[string]*int64{"expiration": &p.Expiration, "expiration_ttl": &p.TTL} {
		if *into, err = strconv.ParseInt(cmp.Or(c.URL.Query().Get(name), "0"), 10, 64); err != nil {
			return nil, invalid("%s must be a whole number of seconds", name)
		}
	}
	body := io.LimitReader(c.Body, maxKVValue+1<<20)
	var data []byte
	if kind, params, _ := mime.ParseMediaType(c.Header.Get("Content-Type")); kind != "multipart/form-data" {
		data, err = io.ReadAll(body)
		p.Value = string(data)
	} else {
		for parts := multipart.NewReader(body, params["boundary"]); err == nil; {
			var part *multipart.Part
			if part, err = parts.NextRawPart(); err != nil {
				break
			}
			if data, err = io.ReadAll(part); part.FormName() == "metadata" {
				p.Metadata = data
			} else {
				p.Value = string(data)
			}
		}
	}
	if err != nil && err != io.EOF {
		return nil, invalid("the value was cut short, or is over the limit of %d MiB: %v", maxKVValue>>20, err)
	}
	return nil, a.putPair(c.ctx, r, p)
}

func (a *API) putPair(ctx context.Context, r *catalog.Resource, p pair) error {
	target, err := keyTarget(p.Key)
	value, query := []byte(p.Value), url.Values{}
	if p.Base64 && err == nil {
		if value, err = base64.StdEncoding.DecodeString(p.Value); err != nil {
			err = invalid("the value of %q is not base64", p.Key)
		}
	}
	if err != nil {
		return err
	}
	if p.TTL != 0 {
		query.Set("expiration_ttl", strconv.FormatInt(p.TTL, 10))
	} else if p.Expiration != 0 {
		query.Set("expiration", strconv.FormatInt(p.Expiration, 10))
	}
	req := storageRequest(http.MethodPut, target+"?"+query.Encode(), value)
	if p.Metadata != nil && string(p.Metadata) != "null" {
		compact, err := json.Marshal(p.Metadata)
		if err != nil {
			return invalid("the metadata of %q is not JSON", p.Key)
		}
		req.Header.Set("Cf-Kv-Metadata", string(compact))
	}
	if err := a.askJSON(ctx, r, req, nil); err != nil {
		failure := *classify(err)
		failure.Message = fmt.Sprintf("key %q: %s", p.Key, failure.Message)
		return &failure
	}
	return nil
}

func (a *API) deleteKey(ctx context.Context, r *catalog.Resource, key string) error {
	target, err := keyTarget(key)
	if err != nil {
		return err
	}
	return a.askJSON(ctx, r, storageRequest(http.MethodDelete, target, nil), nil)
}

// bulk does something for each item of a JSON array. It is not all or nothing, and can be repeated.
func bulk[T any](do func(context.Context, *catalog.Resource, T) error) resourceHandler {
	return func(c *call, r *catalog.Resource) (any, error) {
		var items []T
		if err := readJSONUpTo(c.Body, maxBulkBody, "the request's body", &items); err != nil {
			return nil, err
		} else if len(items) > maxBulkKeys {
			return nil, invalid("the call has %d keys; the limit is %d", len(items), maxBulkKeys)
		}
		work, ctx := errgroup.WithContext(c.ctx)
		work.SetLimit(bulkAtOnce)
		for _, item := range items {
			work.Go(func() error { return do(ctx, r, item) })
		}
		return object{"successful_key_count": len(items), "unsuccessful_keys": []string{}}, work.Wait()
	}
}
