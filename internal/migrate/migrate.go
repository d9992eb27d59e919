// Package migrate brings a store of an earlier format up to this release's. A node calls it before
// it opens the catalog, when no node of an earlier release is running.
//
// Each step does nothing if it has been done. So a migration can be cut off anywhere and run again,
// and nodes that start together can all run it.
package migrate

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/state/alarms"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

// Store does nothing to one that is new, or has this release's format. With the wrong key it writes nothing.
func Store(ctx context.Context, s store.Store, blobs *blob.Store, key clusterkey.Key, log *slog.Logger) error {
	earlier, err := catalog.OpenEarlier(ctx, s, blobs, key)
	if err != nil || earlier == nil {
		return err
	}
	log.Info("migrating the store; no earlier release will open it again", "format", catalog.Format)
	for _, step := range []func(context.Context) error{
		// From format 1.
		func(ctx context.Context) error { return splitStorage(ctx, s, earlier) },
		// From format 2.
		earlier.DropR2Storage,
		func(ctx context.Context) error { return carryOverWork(ctx, s, earlier) },
		earlier.SealTokens,
		earlier.EraseSigningKeys,

		earlier.Finish,
	} {
		if err := step(ctx); err != nil {
			return fmt.Errorf("migrating the store, which the next start goes on with: %w", err)
		}
	}
	return nil
}

// splitStorage divides the one storage Worker that each account had.
func splitStorage(ctx context.Context, s store.Store, earlier *catalog.Earlier) error {
	for _, account := range earlier.UnsplitAccounts() {
		// A namespace's alarm deletes its expired keys.
		if err := alarms.Move(ctx, s, catalog.StorageOf(account), catalog.KVStorageOf(account), catalog.KVClass.ID); err != nil {
			return err
		}
		if err := earlier.SplitStorage(ctx, account); err != nil {
			return err
		}
	}
	return nil
}

// carryOverWork is for cron triggers and queues' consumers, which were part of the storage Worker's manifest.
func carryOverWork(ctx context.Context, s store.Store, earlier *catalog.Earlier) error {
	for account := range earlier.Snapshot().Accounts.Prefix("") {
		if err := upkeep.CarryOverCrons(ctx, s, earlier.Catalog, account); err != nil {
			return err
		}
		if err := earlier.ResendQueues(ctx, account); err != nil {
			return err
		}
	}
	return nil
}
