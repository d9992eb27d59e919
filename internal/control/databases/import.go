package databases

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/sqltext"
	"github.com/hearth-workers/hearth/internal/control/textfile"
	"github.com/hearth-workers/hearth/internal/layout"
)

const (
	// MaxImport bounds a file, before and after it is unpacked.
	MaxImport = 5 << 30
	// maxAtOnce is the most that is run as one transaction, on the database itself. Of a larger
	// file, batchSize goes into each. A statement counts as statementCost more than its text.
	maxAtOnce     = 8 << 20
	batchSize     = 2 << 20
	statementCost = 100
)

// Imported is what an import did.
type Imported struct {
	Statements int
	Bookmark   string
	Meta
}

// Meta is as in Cloudflare's API.
type Meta struct {
	Read    int64 `json:"rows_read"`
	Written int64 `json:"rows_written"`
	Size    int64 `json:"size_after"`
}

// batch is statements for one transaction.
type batch struct {
	Statements  []sqltext.Statement `json:"statements,omitempty"`
	WithoutKeys bool                `json:"withoutKeys"`
	CheckKeys   bool                `json:"checkKeys"`
	size        int
}

func (b *batch) add(s sqltext.Statement) {
	b.Statements = append(b.Statements, s)
	b.size += len(s.SQL) + statementCost
	for _, p := range s.Params {
		b.size += len(p.Blob)
		if p.Text != nil {
			b.size += len(*p.Text)
		}
	}
}

// load runs a batch, and adds to the total.
func (d *Database) load(ctx context.Context, b batch, total *Meta) error {
	var answer struct {
		Meta
		Error     string
		Statement *int
	}
	switch err := d.ask(ctx, "load", b, &answer); {
	case err != nil:
		return err
	case answer.Statement != nil:
		return &sqltext.LineError{Line: b.Statements[*answer.Statement].Line, Reason: answer.Error}
	case answer.Error != "":
		return errors.New(answer.Error)
	}
	*total = Meta{Read: total.Read + answer.Read, Written: total.Written + answer.Written, Size: answer.Size}
	return nil
}

// eachStatement reads a file through.
func eachStatement(file io.Reader, do func(sqltext.Statement) error) (*sqltext.Dump, error) {
	text, err := textfile.NewReader(file)
	if err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: text, N: MaxImport + 1}
	dump := new(sqltext.Dump)
	for s, err := range dump.Statements(limited) {
		if err == nil {
			err = do(s)
		}
		if err != nil {
			return nil, err
		}
	}
	if limited.N == 0 {
		return nil, apierror.Invalid("the file is over the limit of %d GiB. Split it", MaxImport>>30)
	}
	return dump, nil
}

// Import runs a file of SQL, all or nothing. It opens the file once or twice, and tells of the share that it has run.
func (d *Database) Import(ctx context.Context, open func() io.Reader, progress func(done float64)) (Imported, error) {
	var whole batch
	var result Imported
	dump, err := eachStatement(open(), func(s sqltext.Statement) error {
		result.Statements++
		if whole.size <= maxAtOnce {
			whole.add(s)
		}
		return nil
	})
	if err != nil {
		return result, err
	}
	if whole.size <= maxAtOnce {
		err = d.importAtOnce(ctx, dump, whole, &result.Meta)
	} else {
		err = d.importByCopy(ctx, dump, open(), &result, progress)
	}
	if err == nil {
		// The import has happened, whether or not this is known.
		result.Bookmark, _ = d.Bookmark(ctx)
	}
	return result, err
}

func (d *Database) importAtOnce(ctx context.Context, dump *sqltext.Dump, whole batch, total *Meta) error {
	whole.WithoutKeys = dump.KeysOff
	whole.CheckKeys = dump.KeysOnAgain
	err := d.load(ctx, whole, total)
	// Even with keys deferred, SQLite refuses a row whose parent table, or that one's unique index, is yet to come.
	failed, isSQL := errors.AsType[*sqltext.LineError](err)
	lacksParent := isSQL && (strings.Contains(failed.Reason, "no such table") || strings.Contains(failed.Reason, "foreign key mismatch"))
	if !lacksParent || dump.KeysOff || dump.Changes {
		return err
	}
	whole.WithoutKeys = true
	whole.CheckKeys = true
	return d.load(ctx, whole, total)
}

func (d *Database) importByCopy(ctx context.Context, dump *sqltext.Dump, file io.Reader, result *Imported, progress func(float64)) error {
	release, err := d.hold(ctx)
	if err != nil {
		return err
	}
	start, err := d.position(ctx)
	var scratch *Database
	if err == nil {
		scratch, err = d.copyAt(ctx, start)
	}
	if err != nil {
		release()
		return err
	}
	defer scratch.discard(ctx)
	defer release()

	// Keys cannot be deferred from one transaction to the next. If the file only adds, checking them at its end is the same.
	next := batch{WithoutKeys: dump.KeysOff || !dump.Changes}
	done := 0
	_, err = eachStatement(file, func(s sqltext.Statement) error {
		if next.size >= batchSize {
			if err := scratch.load(ctx, next, &result.Meta); err != nil {
				return err
			}
			done += len(next.Statements)
			progress(float64(done) / float64(result.Statements))
			next = batch{WithoutKeys: next.WithoutKeys}
		}
		next.add(s)
		return nil
	})
	if err != nil {
		return err
	}
	next.CheckKeys = next.WithoutKeys && (!dump.KeysOff || dump.KeysOnAgain)
	if err := scratch.load(ctx, next, &result.Meta); err != nil {
		return err
	}
	files, err := scratch.log.State(ctx)
	if err != nil {
		return err
	}
	image, err := scratch.log.Image(ctx, files)
	if err == nil {
		// If the hold was lost, a write may have come that the copy lacks.
		_, err = d.replace(ctx, image, func(last layout.Position) bool { return last == start })
	}
	return err
}
