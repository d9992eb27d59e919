package cfapi

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"

	"github.com/google/uuid"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// kindRules are Cloudflare's for a kind of resource. Wrangler acts on the codes.
type kindRules struct {
	name           *regexp.Regexp
	nameHelp       string
	missing, taken int
	command        string
}

var kinds = map[catalog.Kind]kindRules{
	catalog.KindKV:          {regexp.MustCompile(`^[^\x00-\x1f]{1,512}$`), "up to 512 characters", 10013, 10014, "kv namespace create"},
	catalog.KindD1:          {regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,254}$`), "up to 255 letters, digits, dashes and underscores", 7404, 7502, "d1 create"},
	catalog.KindR2:          {regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`), "3 to 63 lower-case letters, digits and inner dashes", 10006, 10004, "r2 bucket create"},
	catalog.KindQueue:       {regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,62}$`), "up to 63 letters, digits, dashes and underscores", 11000, 11009, "queues create"},
	catalog.KindWorkflow:    {regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`), "up to 64 letters, digits, dashes and underscores", 10200, codeTaken, "deploy"},
	catalog.KindSecretStore: {regexp.MustCompile(`^[A-Za-z0-9_-]{1,255}$`), "up to 255 letters, digits, dashes and underscores", codeNotFound, codeTaken, "secrets-store store create"},
	catalog.KindSecret:      {regexp.MustCompile(`^[A-Za-z0-9_-]{1,255}$`), "up to 255 letters, digits, dashes and underscores", codeNotFound, codeTaken, "secrets-store secret create"},
}

// findResource takes an ID or a name.
func findResource(s *catalog.Snapshot, account string, kind catalog.Kind, id string) (*catalog.Resource, error) {
	if r := s.Resource(account, kind, id); r != nil {
		return r, nil
	} else if r := s.Named(account, kind, "", id); r != nil {
		return r, nil
	}
	return nil, problem(http.StatusNotFound, kinds[kind].missing, "this account has no %s %.300q. Make one with: wrangler %s", kind, id, kinds[kind].command)
}

type resourceHandler func(*call, *catalog.Resource) (any, error)

// withResource finds the path's {id}.
func withResource(kind catalog.Kind, handle resourceHandler) handler {
	return func(c *call) (any, error) {
		r, err := findResource(c.snapshot, c.token.Account, kind, c.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return handle(c, r)
	}
}

// viewing makes a handler of a view.
func viewing(view func(*call, *catalog.Resource) object) resourceHandler {
	return func(c *call, r *catalog.Resource) (any, error) { return view(c, r), nil }
}

// views lists an owner's resources, or with ?name= those of these names.
func views(c *call, kind catalog.Kind, owner string, view func(*call, *catalog.Resource) object) []object {
	all, names := []object{}, c.URL.Query()["name"]
	for r := range c.snapshot.Owned(c.token.Account, kind, owner) {
		if names == nil || slices.Contains(names, r.Name) {
			all = append(all, view(c, r))
		}
	}
	return all
}

func listing(kind catalog.Kind, view func(*call, *catalog.Resource) object) handler {
	return func(c *call) (any, error) { return page(c, views(c, kind, "", view)), nil }
}

func newResource(c *call, kind catalog.Kind, name string) *catalog.Resource {
	r := &catalog.Resource{Account: c.token.Account, Kind: kind, ID: catalog.NewID(), Name: name}
	if kind == catalog.KindD1 {
		r.ID = uuid.NewString()
	}
	return r
}

func checkName(kind catalog.Kind, name string) error {
	if rules := kinds[kind]; !rules.name.MatchString(name) {
		return invalid("%s name %.600q: use %s", kind, name, rules.nameHelp)
	}
	return nil
}

func putResource(tx *catalog.Tx, r *catalog.Resource) error {
	if err := checkName(r.Kind, r.Name); err != nil {
		return err
	}
	if other := tx.Named(r.Account, r.Kind, r.Owner, r.Name); other != nil && other.ID != r.ID {
		return problem(http.StatusConflict, kinds[r.Kind].taken, "a %s named %q already exists", r.Kind, r.Name)
	}
	return tx.PutResource(r)
}

// updateStorage commits a change, with what it means for the storage Worker.
func (a *API) updateStorage(c *call, edit func(*catalog.Tx) error) error {
	key := catalog.StorageOf(c.token.Account)
	before := c.snapshot.Workers.Get(string(key))
	err := a.update(c, func(tx *catalog.Tx) error {
		if err := edit(tx); err != nil {
			return err
		}
		return tx.RefreshStorage(c.token.Account)
	})
	if after := c.snapshot.Workers.Get(string(key)); err == nil && after.Delivers && after != before {
		a.Cluster.Start(key)
	}
	return err
}

// create makes a resource from a body that has its name in a field. Where it is kept is the operator's choice.
func (a *API) create(kind catalog.Kind, field string, view func(*call, *catalog.Resource) object) handler {
	return func(c *call) (any, error) {
		var fields fieldSet
		r := newResource(c, kind, "")
		if err := c.read(&fields); err != nil {
			return nil, err
		}
		fields.skip("primary_location_hint", "locationHint", "storageClass")
		if err := cmp.Or(fields.take(field, &r.Name), fields.refuseRest(""), refuseJurisdiction(c)); err != nil {
			return nil, err
		}
		err := a.updateStorage(c, func(tx *catalog.Tx) error { return putResource(tx, r) })
		return view(c, r), err
	}
}

func refuseJurisdiction(c *call) error {
	if j := c.Header.Get("Cf-R2-Jurisdiction"); j != "" && j != "default" {
		return unsupported("jurisdiction")
	}
	return nil
}

func (a *API) remove(c *call, r *catalog.Resource) (any, error) {
	return nil, a.updateStorage(c, func(tx *catalog.Tx) error {
		tx.DeleteResource(r)
		return nil
	})
}
