package cfapi

import (
	"maps"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/values"
)

const (
	defaultObjectsListed = 20
	maxObjectsListed     = 1000
)

type listedObjectView struct {
	Key            string            `json:"key"`
	ETag           string            `json:"etag"`
	Size           int64             `json:"size"`
	Modified       time.Time         `json:"last_modified"`
	StorageClass   string            `json:"storage_class"`
	HTTPMetadata   httpMetadataView  `json:"http_metadata"`
	CustomMetadata map[string]string `json:"custom_metadata"`
}

// httpMetadataView has the expiry as a time.
type httpMetadataView struct {
	layout.HTTPFields
	CacheExpiry time.Time `json:"cacheExpiry,omitzero"`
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
	found, err := a.objectsOf(c, r).List(c.Ctx, values.Query{
		Limit:        limit,
		Prefix:       query.Get("prefix"),
		Delimiter:    query.Get("delimiter"),
		StartAfter:   query.Get("start_after"),
		Token:        query.Get("cursor"),
		WithMetadata: true,
	})
	views := make([]listedObjectView, len(found.Objects))
	for i, object := range found.Objects {
		views[i] = listedObjectView{
			Key:            object.Key,
			ETag:           strings.Trim(object.ETag, `"`),
			Size:           object.Size,
			Modified:       object.LastModified.Truncate(time.Millisecond),
			StorageClass:   object.Metadata.StorageClass,
			HTTPMetadata:   httpMetadataView{HTTPFields: object.Metadata.HTTP},
			CustomMetadata: map[string]string{},
		}
		maps.Copy(views[i].CustomMetadata, object.Metadata.Custom)
		if millis := object.Metadata.HTTP.CacheExpiry; millis != nil {
			views[i].HTTPMetadata.CacheExpiry = time.UnixMilli(*millis).UTC()
		}
	}
	return rest.Page{Items: views, Info: objectListInfo{
		Cursor:    found.Token,
		Truncated: found.Token != "",
		PerPage:   limit,
		Prefixes:  rest.List(found.Prefixes),
	}}, a.bucketError(c, err)
}
