// Package upkeep looks after a store as a whole: it copies it, checks it, and
// collects what nothing needs. It works beside running nodes, and needs no cluster key.
package upkeep

import (
	"context"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// Progress is told of a step, and the share of it that is done. It must be safe for concurrent use.
type Progress func(step string, done float64)

func noProgress(string, float64) {}

// Tally counts keys and their bytes.
type Tally struct{ Keys, Bytes int64 }

func tally(entries []store.Entry) (t Tally) {
	for _, e := range entries {
		t.Keys = t.Keys + 1
		t.Bytes = t.Bytes + e.Size
	}
	return t
}

const atOnce = 8

// each works through entries, several at a time, until one fails.
func each(
	ctx context.Context, entries []store.Entry, step string, progress Progress, do func(context.Context, store.Entry) error,
) error {
	// A key costs about as much as this many bytes.
	const keyCost = 64 << 10
	all := tally(entries)
	var done atomic.Int64
	work, inner := errgroup.WithContext(ctx)
	work.SetLimit(atOnce)
	for _, entry := range entries {
		if inner.Err() != nil {
			break
		}
		work.Go(func() error {
			defer func() { progress(step, float64(done.Add(entry.Size+keyCost))/float64(all.Bytes+keyCost*all.Keys)) }()
			return do(inner, entry)
		})
	}
	if err := work.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// list returns the entries with a prefix that keep accepts.
func list(
	ctx context.Context, s store.Store, prefix string, keep func(store.Entry) bool,
) (entries []store.Entry, err error) {
	for entry, err := range store.All(ctx, s, prefix) {
		if err != nil {
			return nil, err
		}
		if keep == nil || keep(entry) {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// stateKey is a key below layout.Root.
type stateKey struct{ account, area, rest string }

func parseStateKey(key string) (k stateKey) {
	if rest, ok := strings.CutPrefix(key, layout.Root); ok {
		k.account, rest, _ = strings.Cut(rest, "/")
		k.area, k.rest, _ = strings.Cut(rest, "/")
	}
	return k
}

func (k stateKey) folder() string { return layout.Root + k.account + "/" }

// first is the class, group or upload that the key belongs to.
func (k stateKey) first() string {
	first, _, _ := strings.Cut(k.rest, "/")
	return first
}

// mayBeRecord reports whether an entry could name chunks.
func mayBeRecord(e store.Entry) bool {
	area := parseStateKey(e.Key).area
	return area == "files" || area == "uploads" || area == "retired" || area == "objects" && e.Size <= layout.MaxRecord
}
