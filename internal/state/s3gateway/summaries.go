package s3gateway

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// This file keeps and uses the summaries of R2 objects, which package layout describes.

const (
	// readAtOnce bounds the records that one listing reads together.
	readAtOnce = 32
	// summariesAtOnce bounds a node's writes and deletes of summaries. Further ones hold up their requests.
	summariesAtOnce = 256
	summaryTimeout  = 10 * time.Second
)

func (b *Bucket) isR2(key string) bool {
	return strings.HasPrefix(key, layout.FilePrefix(b.group.Worker.Account(), "r2/"))
}

func (b *Bucket) hasSummary(key string) bool { return b.gateway.config.Summaries && b.isR2(key) }

// later does something to a summary in the background. Nothing is lost if it fails.
func (g *Gateway) later(change func(context.Context) error) {
	g.summaries.Go(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), summaryTimeout)
		defer cancel()
		_ = change(ctx)
		return nil
	})
}

func (b *Bucket) summarize(key, tag string, r *layout.Record) {
	if b.hasSummary(key) {
		b.gateway.later(func(ctx context.Context) error {
			return store.Put(ctx, b.gateway.config.Store, layout.SummaryKey(key, tag, r), nil)
		})
	}
}

// dropSummary takes an empty record for one that did not exist.
func (b *Bucket) dropSummary(key, tag string, r *layout.Record) {
	if b.hasSummary(key) && r.ETag != "" {
		b.gateway.later(func(ctx context.Context) error {
			return b.gateway.config.Store.Delete(ctx, layout.SummaryKey(key, tag, r))
		})
	}
}

// describe gives listed files their sizes, ETags and times. One that has just been deleted is left out.
func (b *Bucket) describe(ctx context.Context, files []Listed, withMetadata bool) (_ []Listed, err error) {
	var summaries map[string]layout.Summary
	if !withMetadata {
		if summaries, err = b.findSummaries(ctx, files); err != nil {
			return nil, err
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readAtOnce)
	for i := range files {
		file := &files[i]
		if s, found := summaries[layout.SummaryID(file.stored.Key, file.stored.Tag)]; found {
			file.Size = s.Size
			file.ETag = s.ETag
			file.LastModified = s.Modified
		} else {
			reads.Go(func() error { return b.describeByRecord(ctx, file, withMetadata) })
		}
	}
	err = reads.Wait()
	return slices.DeleteFunc(files, func(file Listed) bool { return file.Key == "" }), err
}

func (b *Bucket) describeByRecord(ctx context.Context, file *Listed, withMetadata bool) error {
	r, tag, err := b.read(ctx, file.stored.Key)
	if errors.Is(err, store.ErrNotFound) {
		file.Key = ""
		return nil
	}
	if err != nil {
		return err
	}
	file.Size = r.Size
	file.ETag = r.ETag
	file.LastModified = cmp.Or(r.Modified, file.LastModified)
	if withMetadata {
		file.Metadata = new(r.Metadata())
	} else {
		b.summarize(file.stored.Key, tag, r) // It had none.
	}
	return nil
}

// findSummaries returns, by their IDs, the summaries from the first file to the last.
// A listing with a delimiter leaves gaps between its files, and each page goes past the gap that it ends in.
func (b *Bucket) findSummaries(ctx context.Context, files []Listed) (map[string]layout.Summary, error) {
	found := map[string]layout.Summary{}
	if len(files) == 0 || !b.hasSummary(files[0].stored.Key) {
		return found, nil
	}
	folder := layout.SummaryPrefix(layout.FilePrefix(b.group.Worker.Account(), "r2/"))
	for len(files) > 0 {
		limit := min(2*len(files), maxKeys)
		page, err := b.store.Scan(ctx, folder, layout.SummaryPrefix(files[0].stored.Key), limit)
		for _, entry := range page {
			if id, summary, ok := layout.ParseSummary(entry.Key); ok {
				found[id] = summary
			}
		}
		if err != nil || len(page) < limit {
			return found, err
		}
		// The first is passed over in any case, so that a file with many old summaries cannot hold this up.
		files = files[1:]
		for len(files) > 0 && layout.SummaryPrefix(files[0].stored.Key) <= page[limit-1].Key {
			files = files[1:]
		}
	}
	return found, nil
}
