package catalog

import (
	"context"
	"slices"
)

// An account from store format 1 has all its storage in one group. Objects are stored apart from
// groups, so splitting that moves no data. But an object must never be within reach of two groups
// at once, as each would take the other's instances for dead. So between BeginSplit and FinishSplit
// the account has no storage Worker that may run, and its calls wait.

// Stage is how far an account's storage has come in that.
type Stage uint8

// The stages.
const (
	// Split has several storage Workers. An account that is newer than store format 1 begins so.
	Split Stage = iota
	// Unsplit has one storage Worker, which runs everything.
	Unsplit
	// Splitting has none in service, until the members of that one have ended.
	Splitting
)

// StageOf returns an account's stage.
func (s *Snapshot) StageOf(account string) Stage {
	w := s.Workers.Get(string(StorageOf(account)))
	switch {
	case w == nil || !slices.Contains(w.Classes, KVClass.ID):
		return Split
	case len(w.Live) == 0:
		return Splitting
	}
	return Unsplit
}

// groupsInAnEdit keeps an edit short, as each group's manifest is written to the store.
const groupsInAnEdit = 16

// BeginSplit makes an account's other storage Workers, and then takes the first out of service.
// Like FinishSplit, it does nothing if that has been done.
func (c *Catalog) BeginSplit(ctx context.Context, account string) error {
	var lacking []*Resource
	s := c.Snapshot()
	for _, kind := range []Kind{KindKV, KindD1} {
		lacking = slices.AppendSeq(lacking, s.Owned(account, kind, ""))
	}
	lacking = slices.DeleteFunc(lacking, func(r *Resource) bool { return !s.lacksGroup(r) })
	for some := range slices.Chunk(lacking, groupsInAnEdit) {
		if err := c.Update(ctx, func(tx *Tx) error { return tx.addGroups(some) }); err != nil {
			return err
		}
	}
	return c.Update(ctx, func(tx *Tx) error {
		if tx.StageOf(account) != Unsplit {
			return nil
		}
		// A node that had not heard of the new format may have made a resource meanwhile.
		for _, kind := range []Kind{KindKV, KindD1} {
			if err := tx.addGroups(slices.Collect(tx.Owned(account, kind, ""))); err != nil {
				return err
			}
		}
		return tx.EditWorker(StorageOf(account), func(w *Worker) error {
			w.Live = nil
			return nil
		})
	})
}

func (tx *Tx) addGroups(resources []*Resource) error {
	for _, r := range resources {
		if tx.Resource(r.Account, r.Kind, r.ID) == nil {
			continue
		}
		if err := tx.addGroup(r); err != nil {
			return err
		}
	}
	return nil
}

// FinishSplit puts the account's storage Workers into service. Call it only once the old group has no member left.
func (c *Catalog) FinishSplit(ctx context.Context, account string) error {
	return c.Update(ctx, func(tx *Tx) error {
		if tx.StageOf(account) != Splitting {
			return nil
		}
		return tx.putStorage(tx.triggerManifest(account))
	})
}

// AwaitSplit returns the first snapshot in which an account is not Splitting, or the newest when ctx ends.
func (c *Catalog) AwaitSplit(ctx context.Context, account string) *Snapshot {
	for {
		c.mu.Lock()
		advanced := c.advanced
		c.mu.Unlock()
		s := c.Snapshot()
		if s.StageOf(account) != Splitting {
			return s
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return s
		}
	}
}
