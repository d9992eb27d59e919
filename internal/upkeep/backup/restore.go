package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

// restoring writes a backup's values to a store.
type restoring struct {
	*Vault
	to store.Store
	// renameChunks gives each chunk a new ID. In a running cluster the old one may be about to be deleted.
	renameChunks bool
	chunkSlots   *semaphore.Weighted
}

func (v *Vault) restoreValues(
	ctx context.Context, step string, values []value, to store.Store, renameChunks bool, progress upkeep.Progress,
) error {
	r := &restoring{Vault: v, to: to, renameChunks: renameChunks, chunkSlots: semaphore.NewWeighted(atOnce)}
	return each(ctx, values, step, progress, func(v value) int64 { return v.Size }, r.restore)
}

// restore writes a record after its chunks, so a key that is there is whole.
func (r *restoring) restore(ctx context.Context, v value) error {
	data, err := r.read(ctx, v.Sum)
	if err != nil {
		return err
	}
	if len(v.Chunks) > 0 {
		record, err := layout.ParseRecord(data)
		if err != nil || record == nil {
			return fmt.Errorf("the backup's record of %s is damaged", v.Key)
		}
		if err := r.restoreChunks(ctx, layout.AccountPrefix(layout.AccountOf(v.Key)), record); err != nil {
			return err
		}
		if r.renameChunks {
			data = record.Encode()
		}
	}
	return store.Put(ctx, r.to, v.Key, data)
}

func (r *restoring) restoreChunks(ctx context.Context, accountPrefix string, record *layout.Record) error {
	copies, inner := errgroup.WithContext(ctx)
	for i := range record.Chunks {
		if r.chunkSlots.Acquire(inner, 1) != nil {
			break
		}
		copies.Go(func() error {
			defer r.chunkSlots.Release(1)
			chunk := &record.Chunks[i]
			key := dataKey(chunkName(accountPrefix + chunk.Key()))
			data, _, err := r.store.Get(inner, key)
			if err == nil && !chunk.Matches(data) {
				err = errors.New("it is damaged")
			}
			if err != nil {
				return fmt.Errorf("reading the backup's %s: %w", key, err)
			}
			if r.renameChunks {
				chunk.ID = catalog.NewID()
			}
			return store.Put(inner, r.to, accountPrefix+chunk.Key(), data)
		})
	}
	return cmp.Or(copies.Wait(), ctx.Err())
}

func (v *Vault) values(ctx context.Context, s Summary) (all []value, _ error) {
	items, err := v.items(ctx, s)
	for _, it := range items {
		all = append(all, it.Values...)
	}
	return all, err
}

// Restore makes a whole cluster's store of an empty one, or finishes that. No node opens it until it is whole.
func (v *Vault) Restore(ctx context.Context, s Summary, to store.Store, progress upkeep.Progress) error {
	values, err := v.values(ctx, s)
	if err != nil {
		return err
	}
	there, err := store.List(ctx, to, "")
	if err != nil {
		return err
	}
	marker := fmt.Sprintf(`{"format":1,"backup":%q}`, s.Name)
	if found, _, _ := to.Get(ctx, catalog.CopyMarker); len(there) > 0 && string(found) != marker {
		return fmt.Errorf("the destination is not empty: it has %s. Give a new directory, prefix, database or ?table=NAME, or restore one --account", there[0])
	}
	if err := store.Put(ctx, to, catalog.CopyMarker, []byte(marker)); err != nil {
		return err
	}
	slices.Sort(there)
	values = slices.DeleteFunc(values, func(v value) bool {
		_, isThere := slices.BinarySearch(there, v.Key)
		return isThere
	})
	if err := v.restoreValues(ctx, "Restoring", values, to, false, progress); err != nil {
		return err
	}
	if err := catalog.ResendRestoredQueues(ctx, to); err != nil {
		return err
	}
	return to.Delete(ctx, catalog.CopyMarker)
}
