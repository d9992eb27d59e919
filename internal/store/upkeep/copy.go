package upkeep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

// lasting leaves out what speaks only of running processes.
func lasting(e store.Entry) bool {
	top, _, _ := strings.Cut(e.Key, "/")
	k := parseStateKey(e.Key)
	return !slices.Contains([]string{"nodes", "probes", "temp", collectedKey, catalog.CopyMarker}, top) &&
		(k.area != "groups" || !strings.HasPrefix(k.rest, k.first()+"/nodes/"))
}

// ErrChanged means that a copy may mix two moments.
var ErrChanged = errors.New("the source changed while it was copied, so the copy is not consistent and no node will open it. " +
	"Stop the source's nodes, and run the same command again: it then writes only what differs")

// Copy makes a store that is empty, or an unfinished copy, hold what another does.
// It reads back all that it writes. A copy is finished only if the source did not change meanwhile.
func Copy(ctx context.Context, from, to store.Store, progress Progress) (Tally, error) {
	if err := catalog.CheckStore(ctx, from); err != nil {
		return Tally{}, fmt.Errorf("the source: %w", err)
	}
	there, err := list(ctx, to, "", lasting)
	if err != nil {
		return Tally{}, err
	}
	if _, _, err := to.Get(ctx, catalog.CopyMarker); errors.Is(err, store.ErrNotFound) && len(there) > 0 {
		return Tally{}, fmt.Errorf("the destination is not empty: it has %s. Give a new directory or prefix", there[0].Key)
	} else if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Tally{}, err
	}
	if err := store.Put(ctx, to, catalog.CopyMarker, []byte(`{"format":1}`)); err != nil {
		return Tally{}, err
	}
	before, err := list(ctx, from, "", lasting)
	if err != nil {
		return Tally{}, err
	}
	has := func(entries []store.Entry, key string) bool {
		_, found := slices.BinarySearchFunc(entries, key, func(e store.Entry, key string) int { return strings.Compare(e.Key, key) })
		return found
	}
	// Some S3 servers list a folder's keys out of byte order.
	for _, entries := range [][]store.Entry{before, there} {
		slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	}
	stale := slices.DeleteFunc(slices.Clone(there), func(e store.Entry) bool { return has(before, e.Key) })
	if err := each(ctx, stale, "Removing", progress, func(ctx context.Context, e store.Entry) error { return to.Delete(ctx, e.Key) }); err != nil {
		return Tally{}, err
	}
	if err := each(ctx, before, "Copying", progress, func(ctx context.Context, e store.Entry) error {
		return copyKey(ctx, from, to, e.Key, has(there, e.Key))
	}); err != nil {
		return Tally{}, err
	}
	after, err := list(ctx, from, "", lasting)
	slices.SortFunc(after, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	if err != nil {
		return Tally{}, err
	} else if !slices.EqualFunc(before, after, func(a, b store.Entry) bool { return a.Key == b.Key && a.Size == b.Size && a.Modified.Equal(b.Modified) }) {
		return Tally{}, ErrChanged
	}
	return tally(before), to.Delete(ctx, catalog.CopyMarker)
}

func copyKey(ctx context.Context, from, to store.Store, key string, mayBeThere bool) error {
	value, _, err := from.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil // The second listing will tell.
	} else if err != nil {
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
	} else if !holds() {
		return fmt.Errorf("the destination does not give back %s as it was written", key)
	}
	return nil
}
