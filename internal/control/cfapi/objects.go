package cfapi

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// workerd keeps no list of a class's objects, or of a Workflow's instances. The store's keys are the only one.

const maxObjectIDsListed = 10_000

// storedObject is a Durable Object that has been written to.
type storedObject struct {
	id string
	// since is when it was created, if it has a mark of that, and otherwise the time of its oldest write that the store has.
	since time.Time
	// hasData is false for one that has only been opened.
	hasData bool
}

// add takes in one of the files in its folder.
func (o *storedObject) add(file string, written time.Time) {
	if file == layout.LeaderFile {
		return
	}
	if created, isMark := layout.ParseCreationMark(file); isMark {
		written = created
	} else {
		o.hasData = true
	}
	if o.since.IsZero() || written.Before(o.since) {
		o.since = written
	}
}

// storedObjects yields the objects of a class or a Workflow whose IDs come after one, in order.
func (a *api) storedObjects(ctx context.Context, r *catalog.Resource, after string) iter.Seq2[storedObject, error] {
	prefix := layout.ObjectPrefix(r.Account, r.UniqueKey())
	if after != "" {
		after = prefix + after + "/" + layout.PastAll
	}
	return func(yield func(storedObject, error) bool) {
		var current storedObject
		for entry, err := range store.After(ctx, a.Store, prefix, after) {
			if err != nil {
				yield(storedObject{}, err)
				return
			}
			id, file, _ := strings.Cut(strings.TrimPrefix(entry.Key, prefix), "/")
			if id != current.id {
				if current.hasData && !yield(current, nil) {
					return
				}
				current = storedObject{id: id}
			}
			current.add(file, entry.Modified)
		}
		if current.hasData {
			yield(current, nil)
		}
	}
}

type objectIDView struct {
	ID      string `json:"id"`
	HasData bool   `json:"hasStoredData"`
}

// objectIDsInfo has its cursor twice, as the SDKs differ in where they look.
type objectIDsInfo struct {
	cursorInfo
	Cursors struct {
		After string `json:"after,omitempty"`
	} `json:"cursors"`
}

func (a *api) listObjectIDs(c *call, r *catalog.Resource) (any, error) {
	limit, err := wholeNumber(c.URL.Query(), "limit", 1000, maxObjectIDsListed)
	if err != nil {
		return nil, err
	}
	views := []objectIDView{}
	var info objectIDsInfo
	for stored, err := range a.storedObjects(c.Ctx, r, c.URL.Query().Get("cursor")) {
		if err != nil {
			return nil, err
		}
		if len(views) == limit {
			info.Cursor = views[limit-1].ID
			break
		}
		views = append(views, objectIDView{ID: stored.id, HasData: true})
	}
	info.Count = len(views)
	info.Cursors.After = info.Cursor
	return rest.Page{Items: views, Info: info}, nil
}
