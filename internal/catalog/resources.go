package catalog

import (
	"encoding/json"
	"iter"
	"slices"
	"strings"
	"time"
)

// Kind is a kind of resource, in words for messages. It is also stored.
type Kind string

// The kinds.
const (
	KindKV          Kind = "KV namespace"
	KindD1          Kind = "D1 database"
	KindR2          Kind = "R2 bucket"
	KindQueue       Kind = "queue"
	KindClass       Kind = "Durable Object class"
	KindWorkflow    Kind = "Workflow"
	KindSecretStore Kind = "secrets store"
	KindSecret      Kind = "secret"
	KindHyperdrive  Kind = "Hyperdrive config"
	// KindTerms is no binding's. See terms.go.
	KindTerms Kind = "terms"
)

// maxResources bounds an account's resources of one kind, other than classes.
const maxResources = 50_000

// Resource is something of an account's that bindings name. Its data is kept by its ID.
type Resource struct {
	Account  string    `json:"account"`
	Kind     Kind      `json:"kind"`
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Created  time.Time `json:"created"`
	Modified time.Time `json:"modified"`
	// Owner is the Worker that has a class or a Workflow, or the ID of a secret's store. Names are unique for each.
	Owner string `json:"owner,omitempty"`

	Queue  *Queue  `json:"queue,omitempty"`
	Secret *Secret `json:"secret,omitempty"`
	Bucket Bucket  `json:"bucket,omitzero"`
	// SQLite is set for a class with the SQL API.
	SQLite bool `json:"sqlite,omitempty"`
	// Class and Settings are a Workflow's. The latter are in the form that workerd's engine takes.
	// A Hyperdrive config has a Database as its Settings, and the password as its Secret.
	Class    string          `json:"class,omitempty"`
	Settings json.RawMessage `json:"settings,omitempty"`
}

// IsForWorkers reports whether a stored secret's scopes let a Worker be bound to it.
func (s *Secret) IsForWorkers() bool {
	return len(s.Scopes) == 0 || slices.Contains(s.Scopes, "workers")
}

// Database is where a Hyperdrive config leads.
type Database struct {
	// Scheme is "postgres", "postgresql" or "mysql".
	Scheme string `json:"scheme"`
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Name   string `json:"database"`
	User   string `json:"user"`
	// Verify and Require are the sslmode. The certificate is checked in any case, and with either there must be TLS at any address.
	Verify  bool `json:"verify,omitempty"`
	Require bool `json:"require,omitempty"`
	// Connections is how many one node may have open.
	Connections int `json:"connections"`
}

// IsMySQL reports which of the two protocols the database speaks.
func (d Database) IsMySQL() bool { return d.Scheme == "mysql" }

// Database returns a Hyperdrive config's.
func (r *Resource) Database() (d Database) {
	_ = json.Unmarshal(r.Settings, &d)
	return d
}

// Secret is one of the Secrets Store, or a database's password.
type Secret struct {
	Sealed  []byte   `json:"sealed"`
	Scopes  []string `json:"scopes"`
	Comment string   `json:"comment,omitempty"`
}

func resourceKey(account string, kind Kind, id string) string {
	return account + "/" + string(kind) + "/" + id
}

func nameKey(account string, kind Kind, owner, name string) string {
	if kind == KindWorkflow {
		owner = ""
	}
	return resourceKey(account, kind, owner+"\n"+name)
}

// Resource returns an account's resource by its ID, or nil.
func (s *Snapshot) Resource(account string, kind Kind, id string) *Resource {
	return s.Resources.Get(resourceKey(account, kind, id))
}

// Named returns a resource by its name, or nil.
func (s *Snapshot) Named(account string, kind Kind, owner, name string) *Resource {
	if id := s.ResourceNames.Get(nameKey(account, kind, owner, name)); id != nil {
		return s.Resource(account, kind, *id)
	}
	return nil
}

// Owned yields an owner's resources of a kind, by name. Most kinds have no owner.
func (s *Snapshot) Owned(account string, kind Kind, owner string) iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) {
		for _, id := range s.ResourceNames.Prefix(nameKey(account, kind, owner, "")) {
			if r := s.Resource(account, kind, *id); (owner == "" || r.Owner == owner) && !yield(r) {
				return
			}
		}
	}
}

// PutResource adds a resource, or changes the one with its ID.
func (tx *Tx) PutResource(r *Resource) error {
	name := nameKey(r.Account, r.Kind, r.Owner, r.Name)
	if other := tx.ResourceNames.Get(name); other != nil && *other != r.ID {
		return fail(ErrTaken, "there is already a %s named %q", r.Kind, r.Name)
	}
	r.Modified = tx.now
	if r.Created.IsZero() {
		r.Created = tx.now
	}
	old := tx.Resource(r.Account, r.Kind, r.ID)
	r.reviseQueue(old)
	if old != nil {
		tx.DeleteResource(old)
	} else {
		count := 0
		for range tx.Owned(r.Account, r.Kind, r.Owner) {
			count++
			if count >= maxResources {
				return fail(ErrInvalid, "the account has %d of the kind %s, which is the limit. Delete some", count, r.Kind)
			}
		}
	}
	put(tx, &tx.Resources, resourceKey(r.Account, r.Kind, r.ID), *r)
	put(tx, &tx.ResourceNames, name, r.ID)
	return tx.addGroup(r)
}

// DeleteResource removes a resource. Its data is left to be collected.
func (tx *Tx) DeleteResource(r *Resource) {
	remove(tx, &tx.Resources, resourceKey(r.Account, r.Kind, r.ID))
	remove(tx, &tx.ResourceNames, nameKey(r.Account, r.Kind, r.Owner, r.Name))
}

// UniqueKey is workerd's name for the objects of a class or a Workflow.
func (r *Resource) UniqueKey() string {
	if r.Kind == KindWorkflow {
		return WorkflowKey(r.Name)
	}
	return r.ID
}

const workflowKeyPrefix = "miniflare-workflows-"

// WorkflowKey is the unique key of a Workflow's instances. It is the one that workerd would choose, and is part of the store's format.
func WorkflowKey(name string) string { return workflowKeyPrefix + name }

// IsWorkflowKey reports whether a unique key is one of those.
func IsWorkflowKey(uniqueKey string) bool { return strings.HasPrefix(uniqueKey, workflowKeyPrefix) }

// SealSecret and OpenSecret bind a value to its secret.
func (c *Catalog) SealSecret(r *Resource, value string) []byte {
	return c.key.Seal(r.ID, []byte(value))
}

// OpenSecret returns a secret's value.
func (c *Catalog) OpenSecret(r *Resource) ([]byte, error) {
	value, err := c.key.Open(r.ID, r.Secret.Sealed)
	if err != nil {
		return nil, fail(ErrInvalid, "the secret of the %s %q was lost with an earlier cluster key. Set it again", r.Kind, r.Name)
	}
	return value, nil
}
