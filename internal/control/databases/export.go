package databases

import (
	"context"
	"io"
)

// DumpOptions are those of Cloudflare's API.
type DumpOptions struct {
	NoSchema bool     `json:"no_schema"`
	NoData   bool     `json:"no_data"`
	Tables   []string `json:"tables,omitempty"`
}

// CheckExport fails if an Export would now.
func (d *Database) CheckExport(ctx context.Context, options DumpOptions) error {
	return d.ask(ctx, "check", options, new(struct{}))
}

// Export returns the database as it was at a bookmark, as SQL. Call end when it has been read.
func (d *Database) Export(ctx context.Context, bookmark string, options DumpOptions) (sql io.Reader, end func(), _ error) {
	at, err := d.parseBookmark(bookmark)
	if err != nil {
		return nil, nil, err
	}
	scratch, err := d.copyAt(ctx, at)
	if err != nil {
		return nil, nil, d.explain(err)
	}
	ctx, cancel := context.WithTimeout(ctx, WorkLimit)
	resp, err := scratch.send(ctx, "dump", options)
	if err != nil {
		cancel()
		scratch.discard(ctx)
		return nil, nil, err
	}
	return resp, func() {
		resp.Close()
		cancel()
		scratch.discard(ctx)
	}, nil
}
