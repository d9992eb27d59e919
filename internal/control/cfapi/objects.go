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
	// since is the time of its oldest write that the store has.
	since time.Time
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
			switch {
			case file == layout.LeaderFile:
			case id == current.id:
				if entry.Modified.Before(current.since) {
					current.since = entry.Modified
				}
			case current.id != "" && !yield(current, nil):
				return
			default:
				current = storedObject{id: id, since: entry.Modified}
			}
		}
		if current.id != "" {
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
