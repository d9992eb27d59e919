package cfapi

import (
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const maxStoredSecret = 64 << 10

func (a *API) routeSecretStore() {
	const all, one = account + "/secrets_store/stores", account + "/secrets_store/stores/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindSecretStore, handle) }
	withSecret := func(handle resourceHandler) handler {
		return with(func(c *call, store *catalog.Resource) (any, error) {
			if r := c.snapshot.Resource(store.Account, catalog.KindSecret, c.PathValue("secret")); r != nil && r.Owner == store.ID {
				return handle(c, r)
			}
			return nil, problem(http.StatusNotFound, codeNotFound, "the store has no secret with this ID. List them with: wrangler secrets-store secret list")
		})
	}
	a.route("GET "+all, listing(catalog.KindSecretStore, storedView))
	a.route("POST "+all, a.create(catalog.KindSecretStore, "name", storedView))
	a.route("DELETE "+one, with(func(c *call, store *catalog.Resource) (any, error) {
		for r := range c.snapshot.Owned(store.Account, catalog.KindSecret, store.ID) {
			return nil, invalid("the store still has secrets, such as %q. Delete them first", r.Name)
		}
		return a.remove(c, store)
	}))
	a.route("GET "+one+"/secrets", with(func(c *call, store *catalog.Resource) (any, error) {
		return page(c, slices.DeleteFunc(views(c, catalog.KindSecret, store.ID, storedView), func(view object) bool {
			return !strings.Contains(view["name"].(string), c.URL.Query().Get("search"))
		})), nil
	}))
	a.route("POST "+one+"/secrets", with(a.createStoredSecrets))
	a.route("GET "+one+"/secrets/{secret}", withSecret(viewing(storedView)))
	a.route("DELETE "+one+"/secrets/{secret}", withSecret(a.remove))
	a.route("PATCH "+one+"/secrets/{secret}", withSecret(func(c *call, r *catalog.Resource) (any, error) { return a.rewriteSecret(c, r, new(*r)) }))
	a.route("POST "+one+"/secrets/{secret}/duplicate", withSecret(func(c *call, r *catalog.Resource) (any, error) {
		twin := newResource(c, catalog.KindSecret, "")
		twin.Owner = r.Owner
		return a.rewriteSecret(c, r, twin)
	}))
}

// storedView is for a store or a secret, and never shows a value.
func storedView(_ *call, r *catalog.Resource) object {
	view := object{"id": r.ID, "name": r.Name, "account_id": r.Account, "created": r.Created, "modified": r.Modified}
	if r.Secret != nil {
		view["store_id"], view["status"], view["scopes"], view["comment"] = r.Owner, "active", list(r.Secret.Scopes), r.Secret.Comment
	}
	return view
}

type storedSecret struct {
	Name, Value, Comment string
	Scopes               []string
}

func (a *API) putStoredSecret(tx *catalog.Tx, r *catalog.Resource, s storedSecret) error {
	if size := len(s.Value) + len(s.Comment) + len(strings.Join(s.Scopes, " ")); size > maxStoredSecret {
		return invalid("the secret has %d bytes with its comment; the limit is %d", size, maxStoredSecret)
	}
	r.Name, r.Secret = s.Name, &catalog.Secret{Sealed: a.Catalog.SealSecret(r, s.Value), Scopes: s.Scopes, Comment: s.Comment}
	return putResource(tx, r)
}

func (a *API) createStoredSecrets(c *call, store *catalog.Resource) (any, error) {
	var given []storedSecret
	if err := c.read(&given); err != nil {
		return nil, err
	}
	made := make([]object, len(given))
	return made, a.update(c, func(tx *catalog.Tx) error {
		for i, s := range given {
			r := newResource(c, catalog.KindSecret, "")
			r.Owner = store.ID
			if err := a.putStoredSecret(tx, r, s); err != nil {
				return err
			}
			made[i] = storedView(c, r)
		}
		return nil
	})
}

// rewriteSecret saves a secret, with what the body changes, as another or as itself.
func (a *API) rewriteSecret(c *call, from, to *catalog.Resource) (any, error) {
	value, err := a.Catalog.OpenSecret(from)
	s := storedSecret{from.Name, string(value), from.Secret.Comment, slices.Clone(from.Secret.Scopes)}
	if err == nil {
		err = c.read(&s)
	}
	if err == nil {
		err = a.update(c, func(tx *catalog.Tx) error { return a.putStoredSecret(tx, to, s) })
	}
	return storedView(c, to), err
}
