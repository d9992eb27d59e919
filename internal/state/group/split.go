package group

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/state/layout"
)

const (
	splitsAtOnce = 8
	// emptyLimit is longer than a member of the first release outlives its node.
	emptyLimit       = 30 * time.Second
	finishAgainAfter = time.Second
)

// SplitStorage gives the accounts that are from store format 1 their storage groups. It goes on
// with a split that another node began, and does no harm beside one that is still at it.
func (g *Groups) SplitStorage(ctx context.Context) error {
	snapshot := g.config.Catalog.Snapshot()
	if snapshot.Format < catalog.FormatOfStorageGroups {
		return nil
	}
	var splits errgroup.Group
	splits.SetLimit(splitsAtOnce)
	for account := range snapshot.Accounts.Prefix("") {
		if snapshot.StageOf(account) != catalog.Split {
			splits.Go(func() error { return g.split(ctx, account) })
		}
	}
	return splits.Wait()
}

func (g *Groups) split(ctx context.Context, account string) error {
	old := catalog.StorageOf(account)
	if err := g.config.Catalog.BeginSplit(ctx, account); err != nil {
		return err
	}
	g.supersede(old)
	waiting, cancel := context.WithTimeout(ctx, emptyLimit)
	defer cancel()
	if err := g.config.Rosters.AwaitEmpty(waiting, layout.GroupOf(old, nil)); err != nil {
		return err
	}
	// A namespace's alarm deletes its expired keys.
	kv := catalog.KVStorageOf(account)
	if err := g.config.Alarms.Move(ctx, old, kv, catalog.KVClass.ID); err != nil {
		return err
	}
	// One that fails may have landed all the same, and then no later SplitStorage would come here.
	for g.config.Catalog.FinishSplit(ctx, account) != nil {
		select {
		case <-time.After(finishAgainAfter):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	g.config.Alarms.Recheck(kv)
	if g.config.Catalog.Snapshot().Workers.Get(string(old)).Delivers {
		g.config.Alarms.Arm(old)
	}
	return nil
}

// checkNoSplitBegan is for a member that has just joined its group. If the node's catalog is behind, a
// split may have found the group empty a moment ago, and given its objects to others.
func (m *member) checkNoSplitBegan(ctx context.Context, manifest *catalog.Manifest) error {
	account := m.ref.Worker.Account()
	isUnsplit := m.ref.Worker == catalog.StorageOf(account) && slices.Contains(manifest.Classes, catalog.KVClass)
	if !isUnsplit || m.mode == objectless {
		return nil
	}
	snapshot, err := m.groups.config.Catalog.Sync(ctx)
	if err == nil && snapshot.StageOf(account) != catalog.Unsplit {
		return pool.ErrReplaced
	}
	return err
}
