package catalog

import (
	"regexp"
	"time"
)

// Namespace is a dispatch namespace. Its Workers are reached only through a binding to it.
type Namespace struct {
	ID      string `json:"id"`
	Account string `json:"account"`
	Name    string `json:"name"`
	// Trusted gives its Workers request.cf and the account's cache.
	Trusted  bool      `json:"trusted,omitempty"`
	Created  time.Time `json:"created"`
	Modified time.Time `json:"modified"`
}

// Key names a Worker of the namespace.
func (n *Namespace) Key(name string) WorkerKey { return WorkerKey(n.Account + ":" + n.ID + "/" + name) }

// NamespaceOf returns the Worker's namespace, or nil.
func (s *Snapshot) NamespaceOf(key WorkerKey) *Namespace {
	if id := key.Namespace(); id != "" {
		return s.Namespaces.Get(key.Account() + "/" + id)
	}
	return nil
}

// FindNamespace returns an account's namespace of this name or ID.
func (s *Snapshot) FindNamespace(account, name string) (*Namespace, error) {
	for _, n := range s.Namespaces.Prefix(account + "/") {
		if n.Name == name || n.ID == name {
			return n, nil
		}
	}
	return nil, fail(ErrNoNamespace,
		"this account has no dispatch namespace %.100q. Make it with: wrangler dispatch-namespace create", name)
}

var namespaceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`)

// PutNamespace adds a namespace, or changes one if it has an ID.
func (tx *Tx) PutNamespace(n *Namespace) error {
	if !namespaceName.MatchString(n.Name) {
		return fail(ErrInvalid, "dispatch namespace name %.100q: use up to 64 letters, digits, dashes and underscores",
			n.Name)
	}
	if other, err := tx.FindNamespace(n.Account, n.Name); err == nil && other.ID != n.ID {
		return fail(ErrTaken, "there is already a dispatch namespace %q", n.Name)
	}
	n.Modified = tx.now
	if n.ID == "" {
		n.ID = NewID()
		n.Created = tx.now
	}
	put(tx, &tx.Namespaces, n.Account+"/"+n.ID, *n)
	return nil
}

// DeleteNamespace removes a namespace that is empty.
func (tx *Tx) DeleteNamespace(account, name string) error {
	n, err := tx.FindNamespace(account, name)
	if err != nil {
		return err
	}
	for _, w := range tx.Workers.Prefix(string(n.Key(""))) {
		return fail(ErrInvalid, "the dispatch namespace %q still has Workers, such as %q. Delete them first", n.Name,
			w.Key.Name())
	}
	remove(tx, &tx.Namespaces, account+"/"+n.ID)
	return nil
}
