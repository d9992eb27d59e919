package cfapi

import (
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

const maxStoredSecret = 64 << 10

func (a *api) routeSecretStore() {
	const all, one = account + "/secrets_store/stores", account + "/secrets_store/stores/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindSecretStore, handle) }
	withSecret := func(handle resourceHandler) handler {
		return with(func(c *call, store *catalog.Resource) (any, error) {
			if r := c.Snapshot.Resource(store.Account, catalog.KindSecret, c.PathValue("secret")); r != nil &&
				r.Owner == store.ID {
				return handle(c, r)
			}
			return nil, apierror.NotFound(
				"the store has no secret with this ID. List them with: wrangler secrets-store secret list")
		})
	}
	a.route("GET "+all, rest.ReadStorage, listing(catalog.KindSecretStore, viewStored))
	a.route("POST "+all, rest.WriteStorage, creating(a, catalog.KindSecretStore, "name", viewStored))
	a.route("GET "+one, rest.ReadStorage, with(viewing(viewStored)))
	a.route("DELETE "+one, rest.WriteStorage, with(func(c *call, store *catalog.Resource) (any, error) {
		for r := range c.Snapshot.Owned(store.Account, catalog.KindSecret, store.ID) {
			return nil, apierror.Invalid("the store still has secrets, such as %q. Delete them first", r.Name)
		}
		return a.remove(c, store)
	}))
	a.route("GET "+one+"/secrets", rest.ReadStorage, with(func(c *call, store *catalog.Resource) (any, error) {
		return page(c, slices.DeleteFunc(views(c, catalog.KindSecret, store.ID, viewStored), func(view storedView) bool {
			return !strings.Contains(view.Name, c.URL.Query().Get("search"))
		})), nil
	}))
	a.route("POST "+one+"/secrets", rest.WriteStorage, with(a.createStoredSecrets))
	a.route("GET "+one+"/secrets/{secret}", rest.ReadStorage, withSecret(viewing(viewStored)))
	a.route("DELETE "+one+"/secrets/{secret}", rest.WriteStorage, withSecret(a.remove))
	a.route("PATCH "+one+"/secrets/{secret}", rest.WriteStorage,
		withSecret(func(c *call, r *catalog.Resource) (any, error) {
			return a.rewriteSecret(c, r, new(*r))
		}))
	a.route("POST "+one+"/secrets/{secret}/duplicate", rest.WriteStorage,
		withSecret(func(c *call, r *catalog.Resource) (any, error) {
			twin := newResource(c, catalog.KindSecret, "")
			twin.Owner = r.Owner
			return a.rewriteSecret(c, r, twin)
		}))
}

// storedView is for a store or a secret, and never shows a value.
type storedView struct {
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Account  string    `json:"account_id"`
	Created  time.Time `json:"created"`
	Modified time.Time `json:"modified"`
	// secretDetails is nil for a store.
	*secretDetails
}

// secretDetails is the part of a storedView that only a secret has.
type secretDetails struct {
	Store   string   `json:"store_id"`
	Status  string   `json:"status"`
	Scopes  []string `json:"scopes"`
	Comment string   `json:"comment,omitempty"`
}

func viewStored(_ *call, r *catalog.Resource) storedView {
	view := storedView{ID: r.ID, Name: r.Name, Account: r.Account, Created: r.Created, Modified: r.Modified}
	if r.Secret != nil {
		view.secretDetails = &secretDetails{
			Store:   r.Owner,
			Status:  "active",
			Scopes:  rest.List(r.Secret.Scopes),
			Comment: r.Secret.Comment,
		}
	}
	return view
}

type storedSecret struct {
	Name, Value, Comment string
	Scopes               []string
}

func (a *api) putStoredSecret(tx *catalog.Tx, r *catalog.Resource, s storedSecret) error {
	if size := len(s.Value) + len(s.Comment) + len(strings.Join(s.Scopes, " ")); size > maxStoredSecret {
		return apierror.Invalid("the secret has %d bytes with its comment; the limit is %d", size, maxStoredSecret)
	}
	r.Secret = &catalog.Secret{Sealed: a.Catalog.SealSecret(r, s.Value), Scopes: s.Scopes, Comment: s.Comment}
	r.Name = s.Name
	return resources.Put(tx, r)
}

func (a *api) createStoredSecrets(c *call, store *catalog.Resource) (any, error) {
	var given []storedSecret
	if err := c.Decode(&given); err != nil {
		return nil, err
	}
	made := make([]storedView, len(given))
	return made, c.Update(func(tx *catalog.Tx) error {
		for i, s := range given {
			r := newResource(c, catalog.KindSecret, "")
			r.Owner = store.ID
			if err := a.putStoredSecret(tx, r, s); err != nil {
				return err
			}
			made[i] = viewStored(c, r)
		}
		return nil
	})
}

// rewriteSecret saves a secret, with what the body changes, as another or as itself.
func (a *api) rewriteSecret(c *call, from, to *catalog.Resource) (any, error) {
	value, err := a.Catalog.OpenSecret(from)
	s := storedSecret{from.Name, string(value), from.Secret.Comment, slices.Clone(from.Secret.Scopes)}
	if err == nil {
		err = c.Decode(&s)
	}
	if err == nil {
		err = c.Update(func(tx *catalog.Tx) error { return a.putStoredSecret(tx, to, s) })
	}
	return viewStored(c, to), err
}
