package cfapi

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/resources"
)

type resourceHandler func(*call, *catalog.Resource) (any, error)

// withResource finds the path's {id}.
func withResource(kind catalog.Kind, handle resourceHandler) handler {
	return func(c *call) (any, error) {
		r, err := resources.Find(c.Snapshot, c.Token.Account, kind, c.PathValue("id"))
		// A bucket in a jurisdiction is another than the one of that name outside.
		if err = cmp.Or(refuseJurisdiction(c), err); err != nil {
			return nil, err
		}
		return handle(c, r)
	}
}

// viewer shows a resource as the API does.
type viewer[V any] = func(*call, *catalog.Resource) V

// viewing makes a handler of a view.
func viewing[V any](view viewer[V]) resourceHandler {
	return func(c *call, r *catalog.Resource) (any, error) { return view(c, r), nil }
}

// views lists an owner's resources, or with ?name= those of these names.
func views[V any](c *call, kind catalog.Kind, owner string, view viewer[V]) []V {
	all := []V{}
	names := c.URL.Query()["name"]
	for r := range c.Snapshot.Owned(c.Token.Account, kind, owner) {
		if names == nil || slices.Contains(names, r.Name) {
			all = append(all, view(c, r))
		}
	}
	return all
}

func listing[V any](kind catalog.Kind, view viewer[V]) handler {
	return func(c *call) (any, error) { return page(c, views(c, kind, "", view)), nil }
}

func newResource(c *call, kind catalog.Kind, name string) *catalog.Resource {
	r := &catalog.Resource{Account: c.Token.Account, Kind: kind, ID: catalog.NewID(), Name: name}
	if kind == catalog.KindD1 {
		r.ID = uuid.NewString()
	}
	return r
}

// updateStorage commits a change to an account's storage.
func (c *call) updateStorage(edit func(*catalog.Tx) error) error {
	return c.Update(func(tx *catalog.Tx) error {
		if err := edit(tx); err != nil {
			return err
		}
		return tx.EnsureStorage(c.Token.Account)
	})
}

// creating makes a resource from a body that has its name in a field. Where it is kept is the operator's choice.
func creating[V any](a *api, kind catalog.Kind, field string, view viewer[V]) handler {
	return func(c *call) (any, error) {
		var fields fieldSet
		r := newResource(c, kind, "")
		if err := c.Decode(&fields); err != nil {
			return nil, err
		}
		fields.skip("primary_location_hint", "locationHint", "storageClass", "read_replication")
		if err := cmp.Or(fields.take(field, &r.Name), fields.refuseRest(""), refuseJurisdiction(c)); err != nil {
			return nil, err
		}
		err := c.updateStorage(func(tx *catalog.Tx) error { return resources.Put(tx, r) })
		return view(c, r), err
	}
}

func refuseJurisdiction(c *call) error {
	if j := c.Header.Get("Cf-R2-Jurisdiction"); j != "" && j != "default" {
		return apierror.Unsupported("jurisdiction")
	}
	return nil
}

func (a *api) remove(c *call, r *catalog.Resource) (any, error) {
	return nil, c.updateStorage(func(tx *catalog.Tx) error {
		tx.DeleteResource(r)
		return nil
	})
}
