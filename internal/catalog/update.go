package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Peers is the rest of the cluster. The store's conditional write is what keeps the log whole,
// so all of this may fail. It saves nodes from racing for each number, and from reading each change.
type Peers interface {
	// Propose has the catalog's home call Commit. After any error but ErrNotProposed, it may have.
	Propose(context.Context, Proposal) (Verdict, error)
	// Announce has every other node call Learn, and returns when those that answer have.
	Announce(Announcement)
	IsHome() bool
}

// ErrNotProposed means that this node is the catalog's home, or that the home is not to be used now.
var ErrNotProposed = errors.New("not sent to the catalog's home")

// Connect gives the catalog its peers.
func (c *Catalog) Connect(peers Peers) { c.peers.Store(&peers) }

// Announcement is a change that has been committed.
type Announcement struct {
	Number uint64          `json:"number"`
	Change json.RawMessage `json:"change"`
}

// Learn applies a change that another node has announced, and reads any that were missed before it.
func (c *Catalog) Learn(ctx context.Context, a Announcement) error {
	next := new(change)
	if err := decode("an announced change", a.Change, next); err != nil {
		return err
	}
	if _, err := c.Await(ctx, a.Number-1); err != nil {
		return err
	}
	return c.advance(a.Number, next)
}

// announcementTime is how long a change that is known to exist is waited for, before it is read from the store.
const announcementTime = 100 * time.Millisecond

// Await is Reach for a change whose announcement should be on its way.
func (c *Catalog) Await(ctx context.Context, number uint64) (*Snapshot, error) {
	patience := time.After(announcementTime)
	for {
		s := c.Snapshot()
		if s.Number >= number {
			return s, nil
		}
		select {
		case <-c.replaced(s):
		case <-patience:
			return c.Reach(ctx, number)
		}
	}
}

// Update commits what apply does to a Tx, all or nothing. If another edit changes something that
// it read or wrote, apply runs again on the newer state. Edits run side by side, and only what apply
// reads from the Tx's tables is checked. After nil, every node that answers has the edit.
func (c *Catalog) Update(ctx context.Context, apply func(*Tx) error) error {
	done, err := c.tryUpdate(ctx, apply)
	if done || err != nil {
		return err
	}
	c.retrying.Lock()
	defer c.retrying.Unlock()
	for !done && err == nil {
		done, err = c.tryUpdate(ctx, apply)
	}
	return err
}

// rowsInAnEdit keeps edits of many rows well below the limits of a change, in size and in time.
const rowsInAnEdit = 64

// updateEach is Update for each of any number of items, some of them in each edit.
func updateEach[T any](ctx context.Context, c *Catalog, items []T, apply func(*Tx, T) error) error {
	for some := range slices.Chunk(items, rowsInAnEdit) {
		err := c.Update(ctx, func(tx *Tx) error {
			for _, item := range some {
				if err := apply(tx, item); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) tryUpdate(ctx context.Context, apply func(*Tx) error) (done bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if _, err := c.Sync(ctx); err != nil {
		return false, unavailable(err)
	}
	tx := c.begin(ctx)
	if err := tx.checkActor(actorOf(ctx)); err != nil {
		return true, err
	}
	if actor := actorOf(ctx); actor != nil {
		tx.audit = &auditNotes{actor: actor}
	}
	if err := apply(tx); err != nil || len(tx.ops) == 0 {
		return true, err
	}
	if err := ctx.Err(); err != nil {
		return false, unavailable(err)
	}

	// Once the edit may land, every node would apply it. So the caller must learn of that and
	// finish what follows from it, even if its own client has hung up.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 2*storeTimeout)
	defer cancel()
	verdict, err := c.propose(ctx, Proposal{
		Base:  tx.Number,
		Reads: tx.reads.list(),
		Edit:  edit{ID: NewID(), Time: tx.now, By: tx.audit.encodeActor(), Ops: tx.ops},
	})
	if err != nil {
		return false, unavailable(err)
	}
	if verdict.Number == 0 {
		return false, nil
	}
	// Callers go on from a snapshot that has their edit.
	for ctx.Err() == nil {
		if _, err = c.Await(ctx, verdict.Number); err == nil {
			return true, nil
		}
	}
	return true, unavailable(fmt.Errorf("the change was made, but this node cannot read it back: %w", cmp.Or(err, ctx.Err())))
}

func (c *Catalog) begin(ctx context.Context) *Tx {
	c.mu.Lock()
	defer c.mu.Unlock()
	tx := &Tx{Snapshot: c.Snapshot().clone(), ctx: ctx, catalog: c, now: time.Now().UTC(), reads: readSet{}}
	for _, t := range tx.tables() {
		t.noteReadsIn(tx.reads)
	}
	return tx
}

// propose has the home commit an edit, or else commits it here. Should both try, the second finds the first's.
func (c *Catalog) propose(ctx context.Context, p Proposal) (Verdict, error) {
	homeErr := ErrNotProposed
	if peers := c.peers.Load(); peers != nil {
		var verdict Verdict
		if verdict, homeErr = (*peers).Propose(ctx, p); homeErr == nil {
			return verdict, nil
		}
	}
	verdict, err := c.Commit(ctx, p)
	if err == nil && verdict.TooOld && !errors.Is(homeErr, ErrNotProposed) {
		return verdict, fmt.Errorf("cannot tell whether the catalog's home made the change: %w", homeErr)
	}
	return verdict, err
}
