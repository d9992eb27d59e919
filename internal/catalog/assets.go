package catalog

import (
	"context"
	"encoding/json"

	"github.com/hearth-workers/hearth/internal/store/blob"
)

// Assets are a version's static files.
type Assets struct {
	// Index names an AssetIndex.
	Index blob.ID `json:"index"`
	// Config is in the form that workerd's assets service takes.
	Config json.RawMessage `json:"config"`
	// Rewrites is set if a rule or a base path can make a URL lead to any file.
	Rewrites bool `json:"rewrites,omitempty"`
	// Alone is set if the Worker has no code of its own.
	Alone bool `json:"alone,omitempty"`
}

// AssetIndex lists files by their paths, which begin with "/".
type AssetIndex struct {
	Format int              `json:"format"`
	Files  map[string]Asset `json:"files"`
}

// Asset is a file. Its hash is the uploader's own, and only tells what need not be sent again.
type Asset struct {
	Hash string  `json:"hash"`
	Size int64   `json:"size"`
	Blob blob.ID `json:"blob,omitempty"`
}

// AssetIndex reads an index.
func (c *Catalog) AssetIndex(ctx context.Context, id blob.ID) (*AssetIndex, error) {
	index := new(AssetIndex)
	return index, c.readDocument(ctx, id, index)
}

// SaveAssetIndex stores an index.
func (c *Catalog) SaveAssetIndex(ctx context.Context, files map[string]Asset) (blob.ID, error) {
	return c.writeDocument(ctx, AssetIndex{documentFormat, files})
}

// SaveBlob stores content that a document will name.
func (c *Catalog) SaveBlob(ctx context.Context, content []byte) (blob.ID, error) {
	id, err := c.blobs.Put(ctx, content)
	if err != nil {
		return "", unavailable(err)
	}
	return id, nil
}
