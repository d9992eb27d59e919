package upkeep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// isDurable reports whether an entry matters after every node has stopped. Leases, members' records,
// the list of nodes, the index of chunks, retired records and summaries do not. Nor are Workers' logs and figures worth a stop.
func isDurable(e store.Entry) bool {
	k := parseStateKey(e.Key)
	passing := []string{"nodes/", "probes/", "temp/", "logs/", "figures/", layout.NodeLeases, indexFolder, collectedKey, catalog.CopyMarker}
	return !slices.ContainsFunc(passing, func(prefix string) bool { return strings.HasPrefix(e.Key, prefix) }) &&
		k.area != "retired" && k.area != "summaries" &&
		(k.area != "groups" || !strings.HasPrefix(k.rest, k.first()+"/nodes/"))
}

// ErrChanged means that a copy may mix two moments.
var ErrChanged = errors.New("the source changed while it was copied, so the copy is not consistent and no node will open it. " +
	"Stop the source's nodes, and run the same command again: it then writes only what differs. " +
	"Or leave them running, and use hearth store backup and restore")

// Copy makes a store that is empty, or an unfinished copy, hold what another does.
// It reads back all that it writes. A copy is finished only if the source did not change meanwhile.
func Copy(ctx context.Context, from, to store.Store, progress Progress) (Tally, error) {
	if err := catalog.CheckStore(ctx, from); err != nil {
		return Tally{}, fmt.Errorf("the source: %w", err)
	}
	there, err := listSorted(ctx, to)
	if err != nil {
		return Tally{}, err
	}
	if _, _, err := to.Get(ctx, catalog.CopyMarker); errors.Is(err, store.ErrNotFound) && len(there) > 0 {
		return Tally{}, fmt.Errorf("the destination is not empty: it has %s. Give a new directory, prefix or table", there[0].Key)
	} else if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Tally{}, err
	}
	if err := store.Put(ctx, to, catalog.CopyMarker, []byte(`{"format":1}`)); err != nil {
		return Tally{}, err
	}
	before, err := listSorted(ctx, from)
	if err != nil {
		return Tally{}, err
	}
	stale := slices.DeleteFunc(slices.Clone(there), func(e store.Entry) bool { return has(before, e.Key) })
	if err := each(ctx, stale, "Removing", progress, func(ctx context.Context, e store.Entry) error {
		return to.Delete(ctx, e.Key)
	}); err != nil {
		return Tally{}, err
	}
	if err := each(ctx, before, "Copying", progress, func(ctx context.Context, e store.Entry) error {
		return copyKey(ctx, from, to, e.Key, has(there, e.Key))
	}); err != nil {
		return Tally{}, err
	}
	after, err := listSorted(ctx, from)
	if err != nil {
		return Tally{}, err
	}
	if !slices.EqualFunc(before, after, isUnchanged) {
		return Tally{}, ErrChanged
	}
	return tally(before), to.Delete(ctx, catalog.CopyMarker)
}

// listSorted lists a store's durable entries in byte order, which some S3 servers do not keep.
func listSorted(ctx context.Context, s store.Store) ([]store.Entry, error) {
	entries, err := list(ctx, s, "", isDurable)
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, err
}

func has(sorted []store.Entry, key string) bool {
	_, found := slices.BinarySearchFunc(sorted, key, func(e store.Entry, key string) int {
		return strings.Compare(e.Key, key)
	})
	return found
}

func isUnchanged(before, after store.Entry) bool {
	return before.Key == after.Key && before.Size == after.Size && before.Modified.Equal(after.Modified)
}

func copyKey(ctx context.Context, from, to store.Store, key string, mayBeThere bool) error {
	value, _, err := from.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil // The second listing will tell.
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", key, err)
	}
	holds := func() bool {
		written, _, err := to.Get(ctx, key)
		return err == nil && bytes.Equal(written, value)
	}
	if mayBeThere && holds() {
		return nil
	}
	if err := store.Put(ctx, to, key, value); err != nil {
		return fmt.Errorf("writing %s: %w", key, err)
	}
	if !holds() {
		return fmt.Errorf("the destination does not give back %s as it was written", key)
	}
	return nil
}
