package cfapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/nested"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
)

const maxKVValue = 25 << 20

func (a *api) routeKV() {
	const all, one = account + "/storage/kv/namespaces", account + "/storage/kv/namespaces/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindKV, handle) }
	a.route("GET "+all, rest.ReadStorage, listing(catalog.KindKV, viewKV))
	a.route("POST "+all, rest.WriteStorage, creating(a, catalog.KindKV, "title", viewKV))
	a.route("GET "+one, rest.ReadStorage, with(viewing(viewKV)))
	a.route("PUT "+one, rest.WriteStorage, with(a.renameKV))
	a.route("DELETE "+one, rest.WriteStorage, with(a.discard))
	a.route("GET "+one+"/keys", rest.ReadStorage, with(a.listKeys))
	a.route("GET "+one+"/values/{key...}", rest.ReadStorage, with(a.getValue))
	a.route("GET "+one+"/metadata/{key...}", rest.ReadStorage, with(a.getMetadata))
	a.route("PUT "+one+"/values/{key...}", rest.WriteStorage, with(a.putValue))
	a.route("DELETE "+one+"/values/{key...}", rest.WriteStorage, with(func(c *call, r *catalog.Resource) (any, error) {
		change, err := deletion(c.PathValue("key"))
		if err != nil {
			return nil, err
		}
		return nil, a.changeKey(c.Ctx, r, change)
	}))
	a.route("POST "+one+"/bulk/get", rest.ReadStorage, with(a.getValues))
	a.route("PUT "+one+"/bulk", rest.WriteStorage, with(bulk(a, pair.change)))
	a.route("DELETE "+one+"/bulk", rest.WriteStorage, with(bulk(a, deletion)))
	a.route("POST "+one+"/bulk/delete", rest.WriteStorage, with(bulk(a, deletion)))
}

type kvView struct {
	ID          string `json:"id"`
	Title       string `json:"title"`
	URLEncoding bool   `json:"supports_url_encoding"`
}

func viewKV(_ *call, r *catalog.Resource) kvView {
	return kvView{ID: r.ID, Title: r.Name, URLEncoding: true}
}

type keyView struct {
	Name       string `json:"name"`
	Expiration int64  `json:"expiration,omitempty"`
	// Metadata comes from the storage Worker as text, and goes out as the JSON in that text.
	Metadata any `json:"metadata,omitempty"`
}

type cursorInfo struct {
	Count  int    `json:"count"`
	Cursor string `json:"cursor"`
}

type valuesView struct {
	Values json.RawMessage `json:"values"`
}

func (a *api) renameKV(c *call, r *catalog.Resource) (any, error) {
	r = new(*r)
	if err := c.Decode(&struct{ Title *string }{&r.Name}); err != nil {
		return nil, err
	}
	return viewKV(c, r), c.Update(func(tx *catalog.Tx) error { return resources.Put(tx, r) })
}

func keyTarget(key string) (string, error) {
	if key == "" || key == "." || key == ".." || len(key) > 512 {
		return "", apierror.Invalid(`the key %.600q must have 1 to 512 bytes, and not be "." or ".."`, key)
	}
	return "/" + url.PathEscape(key), nil
}

func (a *api) listKeys(c *call, r *catalog.Resource) (any, error) {
	query := c.URL.Query()
	if query.Has("limit") {
		query.Set("key_count_limit", query.Get("limit"))
	}
	var found struct {
		Keys   []keyView
		Cursor string
	}
	err := a.askJSON(c.Ctx, r, storageRequest(http.MethodGet, "/?"+query.Encode(), nil), &found)
	for i, key := range found.Keys {
		// The dashboard asks for the text, as a browser's parser would round large numbers.
		if text, ok := key.Metadata.(string); ok && !query.Has("hearth_metadata_as_text") {
			found.Keys[i].Metadata = json.RawMessage(text)
		}
	}
	return rest.Page{Items: rest.List(found.Keys), Info: cursorInfo{Count: len(found.Keys), Cursor: found.Cursor}}, err
}

func (a *api) readKey(c *call, r *catalog.Resource) (*relay.Response, error) {
	target, err := keyTarget(c.PathValue("key"))
	if err != nil {
		return nil, err
	}
	return a.ask(c.Ctx, r, invocation.StorageEntry(r), storageRequest(http.MethodGet, target, nil))
}

func (a *api) getValue(c *call, r *catalog.Resource) (any, error) {
	resp, err := a.readKey(c, r)
	if err != nil {
		return nil, err
	}
	return rest.Download{Body: resp, Close: resp.Close, Size: resp.Length}, nil
}

func (a *api) getMetadata(c *call, r *catalog.Resource) (any, error) {
	resp, err := a.readKey(c, r)
	if err != nil {
		return nil, err
	}
	defer resp.Close()
	return json.RawMessage(cmp.Or(resp.Header.Get("Cf-Kv-Metadata"), "null")), nil
}

func (a *api) getValues(c *call, r *catalog.Resource) (any, error) {
	var asked, values json.RawMessage
	if err := c.Decode(&asked); err != nil {
		return nil, err
	}
	err := a.askJSON(c.Ctx, r, storageRequest(http.MethodPost, "/bulk/get", asked), &values)
	return valuesView{values}, err
}

type pair struct {
	Key        string          `json:"key"`
	Value      string          `json:"value"`
	Base64     bool            `json:"base64"`
	Expiration int64           `json:"expiration"`
	TTL        int64           `json:"expiration_ttl"`
	Metadata   json.RawMessage `json:"metadata"`
}

func (a *api) putValue(c *call, r *catalog.Resource) (_ any, err error) {
	p := pair{Key: c.PathValue("key")}
	for name, into := range map[string]*int64{"expiration": &p.Expiration, "expiration_ttl": &p.TTL} {
		if *into, err = strconv.ParseInt(cmp.Or(c.URL.Query().Get(name), "0"), 10, 64); err != nil {
			return nil, apierror.Invalid("%s must be a whole number of seconds", name)
		}
	}
	body := http.MaxBytesReader(nil, c.Body, maxKVValue+1<<20)
	if kind, params, _ := mime.ParseMediaType(c.Header.Get("Content-Type")); kind == "multipart/form-data" {
		err = p.readForm(multipart.NewReader(body, params["boundary"]))
	} else {
		var data []byte
		data, err = io.ReadAll(body)
		p.Value = string(data)
	}
	if _, known := errors.AsType[*apierror.Error](err); known {
		return nil, err
	}
	if err != nil {
		return nil, apierror.Invalid("the value was cut short, or is over the limit of %d MiB: %v", maxKVValue>>20, err)
	}
	change, err := p.change()
	if err != nil {
		return nil, err
	}
	return nil, a.changeKey(c.Ctx, r, change)
}

// readForm reads the field "value", and the metadata as JSON or as nested fields.
func (p *pair) readForm(parts *multipart.Reader) error {
	var flattened nested.Value
	hasValue := false
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF {
			break
		}
		if err != nil {
			return err
		}
		data, err := io.ReadAll(part)
		if err != nil {
			return err
		}
		switch name := part.FormName(); {
		case name == "value" && !hasValue:
			hasValue = true
			p.Value = string(data)
		case name == "metadata" && p.Metadata == nil:
			p.Metadata = data
		case name == "value" || name == "metadata":
			return apierror.Invalid("the form has the field %q twice", name)
		case !nested.Within(name, "metadata"):
			return unknownField(name)
		default:
			if err := addNested(&flattened, name, string(data)); err != nil {
				return err
			}
		}
	}
	switch metadata := flattened.JSON(); {
	case !hasValue:
		return apierror.Invalid(`the form has no field "value"`)
	case metadata != nil && p.Metadata != nil:
		return apierror.Invalid("the form has its metadata both as JSON and as fields. Send one")
	case metadata != nil:
		p.Metadata = metadata
	}
	return nil
}
