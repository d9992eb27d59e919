package cfapi

import (
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/databases"
)

type bookmarkView struct {
	Bookmark string `json:"bookmark"`
	Previous string `json:"previous_bookmark,omitempty"`
	Message  string `json:"message,omitempty"`
}

func (a *api) getBookmark(c *call, r *catalog.Resource) (any, error) {
	database := a.databases.Open(r)
	var view bookmarkView
	var err error
	if c.URL.Query().Get("timestamp") == "" {
		view.Bookmark, err = database.Bookmark(c.Ctx)
	} else {
		view.Bookmark, err = bookmarkAtTimestamp(c, database)
	}
	return view, err
}

func bookmarkAtTimestamp(c *call, database *databases.Database) (string, error) {
	text := c.URL.Query().Get("timestamp")
	moment, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return "", apierror.Invalid("the timestamp is %.100q; give one such as 2026-12-01T09:30:00Z", text)
	}
	return database.BookmarkAt(c.Ctx, moment)
}

func (a *api) restoreDatabase(c *call, r *catalog.Resource) (any, error) {
	database := a.databases.Open(r)
	bookmark := c.URL.Query().Get("bookmark")
	if (bookmark == "") == (c.URL.Query().Get("timestamp") == "") {
		return nil, apierror.Invalid("give either a bookmark or a timestamp")
	}
	if bookmark == "" {
		var err error
		if bookmark, err = bookmarkAtTimestamp(c, database); err != nil {
			return nil, err
		}
	}
	release, err := a.transfers.Take(c.Ctx, r.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	view := bookmarkView{Message: "The database has been restored."}
	view.Previous, view.Bookmark, err = database.Restore(c.Ctx, bookmark)
	return view, err
}
