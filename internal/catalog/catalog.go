// Package catalog holds what a cluster knows: accounts, Workers, versions and
// routes. It is a log of numbered changes in the store, each written only if its
// number is free, and a node serves from an immutable snapshot of it. It knows
// nothing of HTTP, peers or workerd.
package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	pollInterval = 5 * time.Second
	storeTimeout = 10 * time.Second
)

// Catalog is one node's copy of the catalog.
type Catalog struct {
	store store.Store
	blobs *blob.Store
	key   clusterkey.Key
	log   *slog.Logger

	current atomic.Pointer[Snapshot]
	// turn is held to read or write the log's end. It is a channel so that
	// waiting for it can be given up.
	turn    chan struct{}
	writing sync.Mutex // keeps this node's writers from racing for one number
	nudge   chan struct{}
	due     atomic.Pointer[Snapshot] // to be written as a checkpoint
}

// Open loads the catalog. It fails if the store belongs to another cluster key
// or a newer format, and then has written nothing.
func Open(
	ctx context.Context, s store.Store, blobs *blob.Store, key clusterkey.Key, log *slog.Logger,
) (*Catalog, error) {
	if err := claim(ctx, s, key); err != nil {
		return nil, err
	}
	c := &Catalog{store: s, blobs: blobs, key: key, log: log, turn: make(chan struct{}, 1), nudge: make(chan struct{}, 1)}
	first, err := c.readCheckpoint(ctx)
	if err != nil {
		return nil, err
	}
	c.current.Store(first)
	_, err = c.Sync(ctx)
	return c, err
}

// Snapshot returns what the node knows now.
func (c *Catalog) Snapshot() *Snapshot { return c.current.Load() }

// Sync returns a snapshot with every change that was acknowledged before the
// call. On an error it returns the newest snapshot that it has.
func (c *Catalog) Sync(ctx context.Context) (*Snapshot, error) { return c.Reach(ctx, ^uint64(0)) }

// Reach is Sync, but stops at the given change.
func (c *Catalog) Reach(ctx context.Context, number uint64) (*Snapshot, error) {
	if s := c.Snapshot(); s.Number >= number {
		return s, nil
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return c.Snapshot(), ctx.Err()
	}
	for c.Snapshot().Number < number {
		next, err := c.readChange(ctx, c.Snapshot().Number+1)
		if errors.Is(err, store.ErrNotFound) {
			break
		}
		if err == nil {
			err = c.advance(next)
		}
		if err != nil {
			return c.Snapshot(), err
		}
	}
	return c.Snapshot(), nil
}

// CatchUp is Reach for a request: it waits no longer than patience, and costs
// nothing when the node is not behind. The result may still be.
func (c *Catalog) CatchUp(ctx context.Context, number uint64, patience time.Duration) *Snapshot {
	s := c.Snapshot()
	if s.Number < number {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		s, _ = c.Reach(ctx, number)
	}
	return s
}

// advance applies the next change. The caller holds the turn.
func (c *Catalog) advance(next *change) error {
	s := c.Snapshot().clone()
	s.Number++
	for _, o := range next.Ops {
		if err := s.apply(o); err != nil {
			return fmt.Errorf("catalog change %d: %w", s.Number, err)
		}
	}
	c.current.Store(s)
	return nil
}

// Update commits what edit does to a Tx, all or nothing. If another node
// commits first, edit runs again on the newer state.
func (c *Catalog) Update(ctx context.Context, edit func(*Tx) error) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	for {
		done, err := c.tryUpdate(ctx, edit)
		if done || err != nil {
			return err
		}
	}
}

func (c *Catalog) tryUpdate(ctx context.Context, edit func(*Tx) error) (done bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if _, err := c.Sync(ctx); err != nil {
		return false, unavailable(err)
	}
	c.turn <- struct{}{} // Cloning a tree writes to it.
	tx := &Tx{Snapshot: c.Snapshot().clone(), ctx: ctx, catalog: c, now: time.Now().UTC()}
	<-c.turn
	if err := edit(tx); err != nil || len(tx.ops) == 0 {
		return true, err
	}
	number := tx.Number + 1
	next := &change{Format: format, ID: NewID(), Time: tx.now, By: actorOf(ctx), Ops: tx.ops}
	encoded, err := json.Marshal(next)
	if err != nil {
		return false, err
	}
	won, err := c.writeChange(ctx, number, next.ID, encoded)
	if err != nil {
		return false, unavailable(err)
	}
	if !won {
		return false, nil
	}
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	if c.Snapshot().Number < number {
		err = c.advance(next)
	}
	if checkpointDue(number, tx.size()) {
		c.due.Store(c.Snapshot())
		c.Nudge()
	}
	return true, err
}

// readBackTimeout bounds the read that finds out what became of a write.
const readBackTimeout = 2 * time.Second

// writeChange reports whether a change has got its number, or another node's has.
func (c *Catalog) writeChange(ctx context.Context, number uint64, id string, encoded []byte) (won bool, _ error) {
	writeErr := store.Create(ctx, c.store, changeKey(number), encoded)
	if writeErr == nil {
		return true, nil
	}
	// The write may have landed all the same: a client that retries can collide with its own first
	// attempt, and an answer can be lost. Every node would then apply the change, so the caller must
	// finish what follows from it, even if its own client has hung up.
	conflict := errors.Is(writeErr, store.ErrConflict)
	if !conflict {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), readBackTimeout)
		defer cancel()
	}
	winner, err := c.readChange(ctx, number)
	switch {
	case err == nil:
		return winner.ID == id, nil
	case conflict:
		return false, err
	default:
		return false, writeErr
	}
}

// Nudge makes Run look for changes now.
func (c *Catalog) Nudge() {
	select {
	case c.nudge <- struct{}{}:
	default:
	}
}

// Run keeps the snapshot fresh and writes checkpoints, until ctx ends.
func (c *Catalog) Run(ctx context.Context) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		case <-c.nudge:
		}
		attempt, cancel := context.WithTimeout(ctx, storeTimeout)
		_, err := c.Sync(attempt)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			c.log.Error("cannot read the catalog; serving what this node has", "error", err)
		case err == nil && failing:
			c.log.Info("the catalog can be read again")
		}
		failing = err != nil
		if s := c.due.Swap(nil); s != nil {
			if err := c.writeCheckpoint(ctx, s); err != nil && ctx.Err() == nil {
				c.log.Warn("cannot write a checkpoint; nodes will start more slowly", "error", err)
			}
		}
	}
}
