package upkeep

import (
	"context"
	"errors"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// Stored is the size of an account's state, with what is replaced and not yet collected.
func Stored(ctx context.Context, s store.Store, account string) (size int64, _ error) {
	for entry, err := range store.All(ctx, s, layout.Root+account+"/") {
		if err != nil {
			return 0, err
		}
		size += entry.Size
	}
	return size, nil
}

// UpdateQuotaState measures the accounts that have a storage quota, and records those whose fullness has changed.
func UpdateQuotaState(ctx context.Context, s store.Store, c *catalog.Catalog) (failures error) {
	for id, account := range c.Snapshot().Accounts.Prefix("") {
		if account.Quota.Storage == 0 {
			continue
		}
		size, err := Stored(ctx, s, id)
		if err == nil && account.Quota.Fullness(size) != account.Fullness {
			err = c.Update(ctx, func(tx *catalog.Tx) error {
				_, err := tx.EditAccount(id, func(a *catalog.Account) { a.Fullness = a.Quota.Fullness(size) })
				return err
			})
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
