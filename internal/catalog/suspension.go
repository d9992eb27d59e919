package catalog

import "context"

// IsAccountSuspended takes an account's ID. An account that is deleted counts as suspended until it is purged.
func (s *Snapshot) IsAccountSuspended(id string) bool {
	account := s.Accounts.Get(id)
	return account != nil && (account.Suspended || account.IsDeleted())
}

// Suspends reports whether a Worker is kept from running, by itself or with its account. It takes nil, for one that is deleted.
func (s *Snapshot) Suspends(w *Worker) bool {
	return w != nil && (w.Suspended || s.IsAccountSuspended(w.Key.Account()))
}

// IsSuspended is Suspends for a Worker's key.
func (s *Snapshot) IsSuspended(key WorkerKey) bool { return s.Suspends(s.Workers.Get(string(key))) }

// inService returns a Worker, or nil if that is deleted or suspended.
func (s *Snapshot) inService(key WorkerKey) *Worker {
	if w := s.Workers.Get(string(key)); !s.Suspends(w) {
		return w
	}
	return nil
}

// AwaitResumed returns once a Worker is not suspended. It reports false if ctx ends first.
func (c *Catalog) AwaitResumed(ctx context.Context, key WorkerKey) bool {
	_, isResumed := c.AwaitThat(ctx, func(s *Snapshot) bool { return !s.IsSuspended(key) })
	return isResumed
}

// UserWorker returns a Worker of a dispatch namespace.
func (s *Snapshot) UserWorker(account, namespace, name string) (*Worker, error) {
	found, err := s.FindNamespace(account, namespace)
	if err != nil {
		return nil, err
	}
	return s.Worker(found.Key(name))
}
