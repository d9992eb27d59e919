package catalog

import "context"

// IsAccountSuspended takes an account's ID.
func (s *Snapshot) IsAccountSuspended(id string) bool {
	account := s.Accounts.Get(id)
	return account != nil && account.Suspended
}

// IsSuspended reports whether a Worker is kept from running, by itself or with its account.
func (s *Snapshot) IsSuspended(key WorkerKey) bool {
	return s.InService(key) == nil && s.Workers.Get(string(key)) != nil
}

// InService returns a Worker, or nil if that is deleted or suspended.
func (s *Snapshot) InService(key WorkerKey) *Worker {
	w := s.Workers.Get(string(key))
	if w == nil || w.Suspended || s.IsAccountSuspended(key.Account()) {
		return nil
	}
	return w
}

// AwaitResumed returns once a Worker is not suspended. It reports false if ctx ends first.
func (c *Catalog) AwaitResumed(ctx context.Context, key WorkerKey) bool {
	for c.Snapshot().IsSuspended(key) {
		c.mu.Lock()
		advanced := c.advanced
		c.mu.Unlock()
		// The change may have come just before that channel was made.
		if !c.Snapshot().IsSuspended(key) {
			break
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// UserWorker returns a Worker of a dispatch namespace.
func (s *Snapshot) UserWorker(account, namespace, name string) (*Worker, error) {
	found, err := s.FindNamespace(account, namespace)
	if err != nil {
		return nil, err
	}
	return s.Worker(found.Key(name))
}
