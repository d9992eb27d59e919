package databases

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/objectlog"
	"github.com/hearth-workers/hearth/internal/store"
)

// A bookmark is a position in a database's log, and a hash of the database's ID. Later ones sort after earlier ones.
const bookmarkForm = "%08x-%08x-%s"

func (d *Database) bookmark(at layout.Position) string {
	return fmt.Sprintf(bookmarkForm, at.Session, at.Frame, catalog.StableID(d.resource.ID))
}

func (d *Database) parseBookmark(text string) (at layout.Position, _ error) {
	_, _ = fmt.Sscanf(text, bookmarkForm, &at.Session, &at.Frame, new(string))
	if d.bookmark(at) != text {
		return at, apierror.Invalid("%.100q is no bookmark of the database %q. Get one with: wrangler d1 time-travel info",
			text, d.resource.Name)
	}
	return at, nil
}

// Bookmark returns the one for now.
func (d *Database) Bookmark(ctx context.Context) (string, error) {
	at, err := d.position(ctx)
	return d.bookmark(at), err
}

func (d *Database) horizon() time.Time {
	return time.Now().Add(-d.service.Catalog.Snapshot().Retention())
}

// BookmarkAt returns the one for a time.
func (d *Database) BookmarkAt(ctx context.Context, moment time.Time) (string, error) {
	if moment.Before(d.resource.Created) {
		return "", apierror.Invalid("the database %q was made at %s. Give a later time", d.resource.Name,
			d.resource.Created.Format(time.RFC3339))
	}
	if moment.Before(d.horizon()) {
		return "", d.explain(objectlog.ErrGone)
	}
	at, err := d.log.PositionAt(ctx, moment)
	return d.bookmark(at), d.explain(err)
}

func (d *Database) explain(err error) error {
	if errors.Is(err, objectlog.ErrGone) {
		return apierror.Invalid("the history of %q does not have that moment. It goes back to %s at most, and not before the database's first write or the store's last restore. "+
			"Where it does not fit the account's storage quota, its oldest part is deleted sooner",
			d.resource.Name, d.horizon().UTC().Format(time.RFC3339))
	}
	return err
}

// Restore puts the database back as it was at a bookmark. It returns the bookmarks from just before that, and just after.
func (d *Database) Restore(ctx context.Context, bookmark string) (before, after string, _ error) {
	at, err := d.parseBookmark(bookmark)
	if err != nil {
		return "", "", err
	}
	// Anything earlier may be half collected.
	earliest, err := d.log.PositionAt(ctx, d.horizon())
	if err != nil && !errors.Is(err, objectlog.ErrGone) {
		return "", "", err
	}
	if at.Compare(earliest) < 0 {
		return "", "", d.explain(objectlog.ErrGone)
	}
	image, err := d.imageAt(ctx, at)
	if err != nil {
		return "", "", d.explain(err)
	}
	// The restore's own copy can take the account over its quota, and thinning must then spare the way back.
	if err := store.Put(ctx, d.log.Store, layout.RestoreMark(d.log.Folder), nil); err != nil {
		return "", "", err
	}
	release, err := d.hold(ctx)
	if err != nil {
		return "", "", err
	}
	defer release()
	next, err := d.replace(ctx, image, func(last layout.Position) bool {
		before = d.bookmark(last)
		return true
	})
	return before, d.bookmark(next), err
}
