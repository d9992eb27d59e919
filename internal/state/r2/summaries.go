package r2

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hearth-workers/hearth/internal/state/values"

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
)

// later does something to a summary in the background. Nothing is lost if it fails.
func (b Bucket) later(change func(context.Context) error) {
	if b.all.config.IsRemote {
		b.all.summaries.Go(func() error { return change(context.Background()) })
	}
}

func (b Bucket) summarize(key, tag string, r *layout.Record) {
	b.later(func(ctx context.Context) error { return store.Put(ctx, b.store, layout.SummaryKey(key, tag, r), nil) })
}

// dropSummary takes nil for a record that did not exist.
func (b Bucket) dropSummary(key, tag string, r *layout.Record) {
	if r != nil && r.ETag != "" {
		b.later(func(ctx context.Context) error { return b.store.Delete(ctx, layout.SummaryKey(key, tag, r)) })
	}
}

// describe gives listed files their sizes, ETags and times. One that has just been deleted is left out.
// first is from scanSummariesAhead.
func (b Bucket) describe(ctx context.Context, files []values.Listed, withMetadata bool, first <-chan summaryPage) (_ []values.Listed, err error) {
	var summaries map[string]layout.Summary
	if !withMetadata {
		if summaries, err = b.findSummaries(ctx, files, first); err != nil {
			return nil, err
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readAtOnce)
	for i := range files {
		file := &files[i]
		if s, found := summaries[layout.SummaryID(file.Stored.Key, file.Stored.Tag)]; found {
			file.Size = s.Size
			file.ETag = s.ETag
			file.LastModified = s.Modified
		} else {
			reads.Go(func() error { return b.describeByRecord(ctx, file, withMetadata) })
		}
	}
	err = reads.Wait()
	return slices.DeleteFunc(files, func(file values.Listed) bool { return file.Key == "" }), err
}

func (b Bucket) describeByRecord(ctx context.Context, file *values.Listed, withMetadata bool) error {
	r, tag, err := b.view.Read(ctx, file.Stored.Key)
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
		b.summarize(file.Stored.Key, tag, r) // It had none.
	}
	return nil
}

// summaryPage is the result of one scan.
type summaryPage struct {
	entries []store.Entry
	isLast  bool
	err     error
}

// scanSummaries takes the store's keys of files. It reads enough for so many of those, of which a few have an old summary too.
func (b Bucket) scanSummaries(ctx context.Context, prefix, after string, files int) summaryPage {
	limit := min(files+files/8+2, values.MaxListed)
	entries, err := b.store.Scan(ctx, layout.SummaryPrefix(prefix), layout.SummaryPrefix(after), limit)
	return summaryPage{entries: entries, isLast: len(entries) < limit, err: err}
}

// scanSummariesAhead begins to read the summaries that a page will need, while its files are listed.
// It returns nil if the page may need none.
func (b Bucket) scanSummariesAhead(ctx context.Context, q values.Query) <-chan summaryPage {
	after, err := b.area.StartOf(q)
	if err != nil || !b.all.config.IsRemote || q.WithMetadata || q.Delimiter != "" {
		return nil
	}
	first := make(chan summaryPage, 1)
	go func() { first <- b.scanSummaries(ctx, b.area.Prefix(q.Prefix), after, q.Limit) }()
	return first
}

// findSummaries returns, by their IDs, the summaries from the first file to the last.
// A listing with a delimiter leaves gaps between its files, and each page goes past the gap that it ends in.
func (b Bucket) findSummaries(ctx context.Context, files []values.Listed, first <-chan summaryPage) (map[string]layout.Summary, error) {
	found := map[string]layout.Summary{}
	for len(files) > 0 && b.all.config.IsRemote {
		var page summaryPage
		if first != nil {
			page = <-first
			first = nil
		} else {
			page = b.scanSummaries(ctx, b.area.Prefix(""), files[0].Stored.Key, len(files))
			// The first is passed over in any case, so that a file with many old summaries cannot hold this up.
			files = files[1:]
		}
		for _, entry := range page.entries {
			if id, summary, ok := layout.ParseSummary(entry.Key); ok {
				found[id] = summary
			}
		}
		if page.err != nil || page.isLast {
			return found, page.err
		}
		for len(files) > 0 && layout.SummaryPrefix(files[0].Stored.Key) <= page.entries[len(page.entries)-1].Key {
			files = files[1:]
		}
	}
	return found, nil
}
