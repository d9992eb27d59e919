package cfapi

import (
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

const (
	defaultObjectsListed = 20
	maxObjectsListed     = 1000
)

// r2List is the request for a page of objects in the R2 binding's protocol, and r2Page the answer.
type r2List struct {
	Version    int    `json:"version"`
	Method     string `json:"method"`
	Limit      int    `json:"limit"`
	Prefix     string `json:"prefix,omitempty"`
	Delimiter  string `json:"delimiter,omitempty"`
	StartAfter string `json:"startAfter,omitempty"`
	Cursor     string `json:"cursor,omitempty"`
	// Include has 0 for HTTP metadata, and 1 for custom metadata.
	Include []int `json:"include,omitempty"`
}

type r2Page struct {
	Objects []struct {
		Name, ETag     string
		Size, Uploaded int64
		HTTPFields     map[string]any
		CustomFields   []struct{ K, V string }
	}
	DelimitedPrefixes []string
	Truncated         bool
	Cursor            string
}

func (a *api) readObjectPage(ctx context.Context, r *catalog.Resource, list r2List) (found r2Page, err error) {
	list.Version = 1
	list.Method = "list"
	err = a.askJSON(ctx, r, r2Read(list), &found)
	return found, err
}

type listedObjectView struct {
	Key            string            `json:"key"`
	ETag           string            `json:"etag"`
	Size           int64             `json:"size"`
	Modified       time.Time         `json:"last_modified"`
	StorageClass   string            `json:"storage_class"`
	HTTPMetadata   map[string]any    `json:"http_metadata,omitempty"`
	CustomMetadata map[string]string `json:"custom_metadata"`
}

type objectListInfo struct {
	Cursor    string   `json:"cursor,omitempty"`
	Truncated bool     `json:"is_truncated"`
	PerPage   int      `json:"per_page"`
	Prefixes  []string `json:"delimited"`
}

func (a *api) listObjects(c *call, r *catalog.Resource) (any, error) {
	query := c.URL.Query()
	limit, err := wholeNumber(query, "per_page", defaultObjectsListed, maxObjectsListed)
	if err != nil {
		return nil, err
	}
	found, err := a.readObjectPage(c.Ctx, r, r2List{
		Limit:      limit,
		Prefix:     query.Get("prefix"),
		Delimiter:  query.Get("delimiter"),
		StartAfter: query.Get("start_after"),
		Cursor:     query.Get("cursor"),
		Include:    []int{0, 1},
	})
	views := make([]listedObjectView, len(found.Objects))
	for i, object := range found.Objects {
		views[i] = listedObjectView{
			Key:            object.Name,
			ETag:           object.ETag,
			Size:           object.Size,
			Modified:       time.UnixMilli(object.Uploaded).UTC(),
			StorageClass:   "Standard",
			HTTPMetadata:   object.HTTPFields,
			CustomMetadata: map[string]string{},
		}
		for _, field := range object.CustomFields {
			views[i].CustomMetadata[field.K] = field.V
		}
		if millis, ok := object.HTTPFields["cacheExpiry"].(float64); ok {
			object.HTTPFields["cacheExpiry"] = time.UnixMilli(int64(millis)).UTC()
		}
	}
	return rest.Page{Items: views, Info: objectListInfo{
		Cursor:    found.Cursor,
		Truncated: found.Truncated,
		PerPage:   limit,
		Prefixes:  rest.List(found.DelimitedPrefixes),
	}}, err
}
