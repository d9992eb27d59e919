// Package catalog holds what a cluster knows: accounts, Workers, versions and
// routes. It is a log of numbered changes in the store, each written only if its
// number is free, and a node serves from an immutable snapshot of it. It knows
// nothing of HTTP or workerd, and needs its peers only to be quick.
//
//	catalog.go     opening it, and keeping up with the log
//	update.go      making an edit, and finding out what became of it
//	commit.go      writing many edits as one change
//	checkpoint.go  snapshots in the store, which shorten a start
//	archive.go     trimming the log
//	earlier.go     what package migrate needs of a store in an earlier format
package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	pollInterval = 5 * time.Second
	storeTimeout = 10 * time.Second
	// readAtOnce bounds the changes that are read together.
	readAtOnce = 64
	// recentChanges is how many a node keeps, to check edits against.
	recentChanges = 256
)

// Catalog is one node's copy of the catalog.
type Catalog struct {
	store store.Store
	blobs *blob.Store
	key   clusterkey.Key
	log   *slog.Logger

	current atomic.Pointer[Snapshot]
	peers   atomic.Pointer[Peers]
	failing atomic.Bool
	// overdue wakes the loop that writes checkpoints.
	overdue chan struct{}
	// checkpointed is the number of the last checkpoint that this node knows of.
	checkpointed atomic.Uint64
	// ignoreCheckpoints is for a check of the whole history.
	ignoreCheckpoints bool

	// reading is held to read the log's end. It is a channel so that waiting for it can be given up.
	reading chan struct{}
	// looks counts the reads of the log's end that have begun. endSeenBy, which reading guards, is the last that found it.
	looks     atomic.Uint64
	endSeenBy uint64
	// retrying is held by an edit that has lost to another, so that this node's do not go on racing.
	retrying sync.Mutex

	// mu is held to change current, and to clone it, which writes to its trees. It guards the rest.
	mu sync.Mutex
	// recent has the last changes that were applied, in order. The last is that of current.
	recent []*change
	// advanced is closed at the next change.
	advanced chan struct{}
	// queue has the edits that wait to be committed, and committing is set while a goroutine works on those.
	queue      []*queued
	committing bool
}

func newCatalog(s store.Store, log *slog.Logger) *Catalog {
	c := &Catalog{
		store:    s,
		log:      log,
		overdue:  make(chan struct{}, 1),
		reading:  make(chan struct{}, 1),
		advanced: make(chan struct{}),
	}
	c.current.Store(NewSnapshot())
	return c
}

// ErrNotMigrated means that the store has an earlier format, or is between two.
var ErrNotMigrated = errors.New("the store is not yet in this release's format. Stop the cluster, and start a node of this release on it")

// Open loads the catalog. It fails if the store belongs to another cluster key
// or has another format, and then has written nothing.
func Open(
	ctx context.Context, s store.Store, blobs *blob.Store, key clusterkey.Key, log *slog.Logger,
) (*Catalog, error) {
	record, err := claim(ctx, s, key)
	if err != nil {
		return nil, err
	}
	if !record.isCurrent() {
		return nil, ErrNotMigrated
	}
	c, err := load(ctx, s, blobs, key, log)
	if err != nil {
		return nil, err
	}
	return c, c.checkRotatedKey()
}

// load is Open with no check of the format or the key.
func load(ctx context.Context, s store.Store, blobs *blob.Store, key clusterkey.Key, log *slog.Logger) (*Catalog, error) {
	c := newCatalog(s, log)
	c.blobs = blobs
	c.key = key
	err := c.skipTo(ctx, 0)
	if err == nil {
		_, err = c.Sync(ctx)
	}
	return c, err
}

// checkRotatedKey fails unless the node has the key to which a rotation has switched.
func (c *Catalog) checkRotatedKey() error {
	if current := c.Snapshot().setting(keySetting); current != "" {
		return useKey(c.key, current)
	}
	return nil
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
	looksBefore := c.looks.Load()
	select {
	case c.reading <- struct{}{}:
		defer func() { <-c.reading }()
	case <-ctx.Done():
		return c.Snapshot(), ctx.Err()
	}
	// A look that began after this call did serves it too, so many callers share a few reads.
	for count := uint64(1); c.endSeenBy <= looksBefore; count = min(4*count, readAtOnce) {
		have := c.Snapshot().Number
		if have >= number {
			break
		}
		look := c.looks.Add(1)
		atEnd, err := c.readOn(ctx, have+1, min(count, number-have))
		if err != nil {
			return c.Snapshot(), err
		}
		if atEnd {
			c.endSeenBy = look
		}
	}
	return c.Snapshot(), nil
}

// readOn applies up to count changes from the log, and reports whether it has no more.
func (c *Catalog) readOn(ctx context.Context, first, count uint64) (atEnd bool, _ error) {
	// A change that is absent may have been trimmed. Most looks find nothing, and so that they
	// take one round trip, the floor is read beside the change. It is far ahead of what is deleted.
	var floor uint64
	var beside errgroup.Group
	beside.Go(func() (err error) {
		floor, _, err = c.readFloor(ctx)
		return err
	})
	changes, readErr := c.readLog(ctx, first, count)
	floorErr := beside.Wait()
	if len(changes) > 0 {
		// One that is present may be what a node wrote into the gap, which only a later read of the floor rules out.
		floor, _, floorErr = c.readFloor(ctx)
	}
	if floorErr != nil {
		return false, floorErr
	}
	if floor >= first {
		return false, c.skipTo(ctx, floor)
	}
	for i, next := range changes {
		if err := c.advance(first+uint64(i), next); err != nil {
			return false, err
		}
	}
	return uint64(len(changes)) < count, readErr
}

// skipTo takes the newest checkpoint, if the node is behind that, and then the archive up to the floor.
func (c *Catalog) skipTo(ctx context.Context, floor uint64) error {
	if !c.ignoreCheckpoints {
		s, err := c.readCheckpoint(ctx)
		if err != nil {
			return err
		}
		c.mu.Lock()
		if s.Number > c.Snapshot().Number {
			c.recent = nil
			c.publishLocked(s)
		}
		c.mu.Unlock()
	}
	for c.Snapshot().Number < floor {
		first := c.Snapshot().Number + 1
		changes, err := c.readArchive(ctx, first)
		if err != nil {
			return err
		}
		for i, next := range changes {
			if err := c.advance(first+uint64(i), next); err != nil {
				return err
			}
		}
	}
	return nil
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

// replaced returns a channel that is closed once the snapshot is no longer the current one.
func (c *Catalog) replaced(s *Snapshot) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Snapshot() == s {
		return c.advanced
	}
	already := make(chan struct{})
	close(already)
	return already
}

// AwaitThat returns the first snapshot of which something holds. It reports false, with the newest, if ctx ends first.
func (c *Catalog) AwaitThat(ctx context.Context, holds func(*Snapshot) bool) (*Snapshot, bool) {
	for {
		s := c.Snapshot()
		if holds(s) {
			return s, true
		}
		select {
		case <-c.replaced(s):
		case <-ctx.Done():
			return s, false
		}
	}
}

// advance applies a change, if it is the next.
func (c *Catalog) advance(number uint64, next *change) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if number != c.Snapshot().Number+1 {
		return nil
	}
	s := c.Snapshot().clone()
	s.Number = number
	for _, e := range next.edits() {
		for _, o := range e.Ops {
			if err := s.apply(o); err != nil {
				return fmt.Errorf("catalog change %d: %w", number, err)
			}
		}
	}
	c.recent = append(c.recent, next.summary())
	c.recent = c.recent[max(len(c.recent)-recentChanges, 0):]
	c.publishLocked(s)
	return nil
}

func (c *Catalog) publishLocked(s *Snapshot) {
	c.key.Use(s.setting(keySetting))
	c.current.Store(s)
	close(c.advanced)
	c.advanced = make(chan struct{})
	if s.Number >= c.checkpointed.Load()+minCheckpointEvery {
		signal(c.overdue)
	}
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// Failing reports whether Run's last look at the store failed.
func (c *Catalog) Failing() bool { return c.failing.Load() }

// Run keeps the snapshot fresh, writes checkpoints and trims the log, until ctx ends.
func (c *Catalog) Run(ctx context.Context) {
	var compacting sync.WaitGroup
	defer compacting.Wait()
	compacting.Go(func() { c.keepCompact(ctx) })
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		}
		attempt, cancel := context.WithTimeout(ctx, storeTimeout)
		_, err := c.Sync(attempt)
		cancel()
		failed := c.failing.Swap(err != nil)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failed:
			c.log.Error("cannot read the catalog; serving what this node has", "error", err)
		case err == nil && failed:
			c.log.Info("the catalog can be read again")
		}
	}
}
