package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/store/blob"
)

// Blobs are shared by their content, so a purge can delete one that another account's deploy has
// just found in the store, and has yet to name. After a purge, deploys look again before they commit.

const (
	blobsPurgedSetting = "blobs_purged"
	// uploadTime is longer than a deploy may take from its first upload to its commit.
	uploadTime = 3 * time.Hour
)

// ErrUnchecked means that a new version needs CheckUploads, before its edit is made again.
var ErrUnchecked = errors.New("blobs have been purged since the upload")

// Checked names the last purge after which a version's blobs were all in the store. The zero Checked names none.
type Checked string

// NoteBlobsPurged must come between setting blobs aside and the last look at which of them are needed.
func (tx *Tx) NoteBlobsPurged() {
	put(tx, &tx.Settings, blobsPurgedSetting, tx.now.Format(time.RFC3339Nano))
}

// NeedChecked fails with ErrUnchecked if a purge may have taken a new version's blobs.
func (tx *Tx) NeedChecked(checked Checked) error {
	last := tx.setting(blobsPurgedSetting)
	if purged, _ := time.Parse(time.RFC3339Nano, last); last != string(checked) && tx.now.Sub(purged) < uploadTime {
		return ErrUnchecked
	}
	return nil
}

// CheckUploads fails unless the store has the blobs of a stored manifest. Those that an earlier version names too are safe from purges.
func (c *Catalog) CheckUploads(ctx context.Context, id blob.ID, earlier *Manifest) (Checked, error) {
	checked := Checked(c.Snapshot().setting(blobsPurgedSetting))
	m, err := c.Manifest(ctx, id)
	if err != nil {
		return "", err
	}
	named, namedErr := c.blobsOf(ctx, m)
	safe, safeErr := c.blobsOf(ctx, earlier)
	if err := errors.Join(namedErr, safeErr); err != nil {
		return "", err
	}
	maps.DeleteFunc(named, func(id blob.ID, _ bool) bool { return safe[id] })
	isAnyMissing, err := inParallel(slices.Collect(maps.Keys(named)), func(id blob.ID) (bool, error) {
		found, err := c.store.Scan(ctx, id.Key(), "", 1)
		return len(found) == 0, err
	})
	switch {
	case err != nil:
		return "", unavailable(err)
	case isAnyMissing:
		return "", fail(ErrInvalid, "a file of this upload was removed from the store before the deploy was done. Deploy again")
	}
	return checked, nil
}

func (c *Catalog) blobsOf(ctx context.Context, m *Manifest) (map[blob.ID]bool, error) {
	ids := map[blob.ID]bool{}
	for _, content := range m.blobs() {
		ids[content.Blob] = true
	}
	if m.Assets == nil {
		return ids, nil
	}
	ids[m.Assets.Index] = true
	index, err := c.AssetIndex(ctx, m.Assets.Index)
	for _, file := range index.Files {
		ids[file.Blob] = true
	}
	return ids, err
}
