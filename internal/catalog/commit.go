package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// maxBatchBytes bounds the values in a change, unless its one edit has more.
	maxBatchBytes = 1 << 20
	maxBatchEdits = 256
)

// Proposal is an edit that was made on a snapshot. It may be committed as long as no later change
// has written a key that it read or wrote.
type Proposal struct {
	Base  uint64 `json:"base"`
	Reads []read `json:"reads"`
	Edit  edit   `json:"edit"`
}

// Verdict is what became of a Proposal.
type Verdict struct {
	// Number is that of the change that has the edit. With 0 the edit must be made again, on a newer snapshot.
	Number uint64 `json:"number"`
	// TooOld is set if this node no longer has the changes since Base, and so does not know whether another committed it.
	TooOld bool `json:"too_old,omitempty"`
}

// queued is a proposal that waits for its verdict.
type queued struct {
	Proposal
	// deadline is when its caller gives up. It is not sent after that.
	deadline time.Time
	reads    readSet
	verdict  Verdict
	err      error
	decided  chan struct{}
}

func (q *queued) decide(verdict Verdict, err error) {
	q.verdict = verdict
	q.err = err
	close(q.decided)
}

// Commit writes an edit to the log, in one change with the others that wait. It is safe to repeat, on any node.
func (c *Catalog) Commit(ctx context.Context, p Proposal) (Verdict, error) {
	if _, err := c.Await(ctx, p.Base); err != nil {
		return Verdict{}, err
	}
	q := &queued{Proposal: p, reads: newReadSet(p.Reads), decided: make(chan struct{})}
	q.deadline, _ = ctx.Deadline()
	c.mu.Lock()
	c.queue = append(c.queue, q)
	if !c.committing {
		c.committing = true
		go c.commitQueue()
	}
	c.mu.Unlock()
	// A write that is under way is waited for, as it may land.
	<-q.decided
	return q.verdict, q.err
}

// commitQueue writes batches until none waits.
func (c *Catalog) commitQueue() {
	var waiting []*queued
	for {
		c.mu.Lock()
		waiting = append(waiting, c.queue...)
		c.queue = nil
		c.committing = len(waiting) > 0
		base := c.Snapshot()
		recent := c.recent
		c.mu.Unlock()
		if len(waiting) == 0 {
			return
		}
		batch, later := chooseBatch(waiting, base, recent)
		waiting = later
		if len(batch) == 0 {
			continue
		}
		won, err := c.writeBatch(base, batch)
		switch {
		case err != nil:
			// Those that waited behind a failing store do not each wait for it again.
			for _, q := range slices.Concat(batch, later) {
				q.decide(Verdict{}, err)
			}
			waiting = nil
		case won != nil:
			// The next batch need not wait for the other nodes.
			go c.announce(*won, batch)
		default:
			waiting = append(batch, later...)
		}
	}
}

// announce gives a batch its verdict once the nodes that answer have the change, so that they all serve it by then.
func (c *Catalog) announce(a Announcement, batch []*queued) {
	if peers := c.peers.Load(); peers != nil {
		(*peers).Announce(a)
	}
	for _, q := range batch {
		q.decide(Verdict{Number: a.Number}, nil)
	}
}

// chooseBatch decides the proposals that the recent changes settle. Of the rest it returns those
// that can be the next change together, and those that must wait for it.
func chooseBatch(waiting []*queued, base *Snapshot, recent []*change) (batch, later []*queued) {
	size := 0
	for _, q := range waiting {
		if verdict, settled := q.judge(base.Number, recent); settled {
			q.decide(verdict, nil)
			continue
		}
		if !q.deadline.IsZero() && time.Now().After(q.deadline) {
			q.decide(Verdict{}, context.DeadlineExceeded)
			continue
		}
		clashes := slices.ContainsFunc(batch, func(earlier *queued) bool { return q.reads.overlaps(earlier.Edit.Ops) })
		if clashes || len(batch) == maxBatchEdits || size > maxBatchBytes {
			later = append(later, q)
			continue
		}
		batch = append(batch, q)
		for _, o := range q.Edit.Ops {
			size += len(o.Value)
		}
	}
	return batch, later
}

// judge looks at the changes since the proposal's base, which end with the one numbered last. Every
// node finds the same in them, so an edit that one has turned down cannot be committed by another.
func (q *queued) judge(last uint64, recent []*change) (_ Verdict, settled bool) {
	if q.Base > last || last-q.Base > uint64(len(recent)) {
		return Verdict{TooOld: true}, true
	}
	for i, since := range recent[uint64(len(recent))-(last-q.Base):] {
		for _, e := range since.edits() {
			if e.ID == q.Edit.ID {
				return Verdict{Number: q.Base + 1 + uint64(i)}, true
			}
			if q.reads.overlaps(e.Ops) {
				return Verdict{}, true
			}
		}
	}
	return Verdict{}, false
}

// writeBatch returns nil if another node has taken the next number. This one has then caught up.
func (c *Catalog) writeBatch(base *Snapshot, batch []*queued) (won *Announcement, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	next := &change{Format: Format, edit: edit{ID: NewID()}}
	for _, q := range batch {
		next.Edits = append(next.Edits, q.Edit)
	}
	won, err := c.write(ctx, base.Number+1, next)
	if err == nil && won == nil {
		_, err = c.Sync(ctx)
	}
	return won, err
}

// write applies a change that gets its number. It returns nil if another has got that.
func (c *Catalog) write(ctx context.Context, number uint64, next *change) (won *Announcement, _ error) {
	encoded, err := json.Marshal(next)
	if err != nil {
		return nil, err
	}
	writeErr := store.Create(ctx, c.store, changeKey(number), encoded)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	winner, err := c.findWinner(ctx, number, next, writeErr)
	if err != nil || winner.ID != next.ID {
		return nil, err
	}
	if err := c.advance(number, next); err != nil {
		return nil, err
	}
	return &Announcement{Number: number, Change: encoded}, nil
}

// findWinner returns the change that has a number, after a write of one to it.
func (c *Catalog) findWinner(ctx context.Context, number uint64, written *change, writeErr error) (*change, error) {
	winner, err := c.readBack(ctx, number, written, writeErr)
	floor, _, floorErr := c.readFloor(ctx)
	if floorErr != nil {
		return nil, cmp.Or(err, floorErr)
	}
	if floor < number {
		return winner, err
	}
	// The log's own entry means nothing down here.
	archived, err := c.readArchive(ctx, number)
	if err != nil {
		return nil, err
	}
	return archived[0], nil
}

// readBack returns the change that the log has at a number. A write that failed may have landed all
// the same: a client that retries can collide with its own first try, and an answer can be lost.
func (c *Catalog) readBack(ctx context.Context, number uint64, written *change, writeErr error) (*change, error) {
	if writeErr == nil {
		return written, nil
	}
	found, err := c.readChange(ctx, number)
	if err != nil && !errors.Is(writeErr, store.ErrConflict) {
		return nil, writeErr
	}
	return found, err
}

// read is a key of a table, or all its keys with a prefix.
type read struct {
	Table  string `json:"table"`
	Key    string `json:"key"`
	Prefix bool   `json:"prefix,omitempty"`
}

// readSet is what an edit has read or written.
type readSet map[read]struct{}

func newReadSet(reads []read) readSet {
	set := readSet{}
	for _, r := range reads {
		set.add(r)
	}
	return set
}

// add does nothing to the nil set, which is that of a snapshot outside an edit.
func (set readSet) add(r read) {
	if set != nil {
		set[r] = struct{}{}
	}
}

func (set readSet) list() []read { return slices.Collect(maps.Keys(set)) }

func (set readSet) overlaps(ops []op) bool {
	for _, o := range ops {
		if _, found := set[read{Table: o.Table, Key: o.Key}]; found {
			return true
		}
		for end := range len(o.Key) + 1 {
			if _, found := set[read{Table: o.Table, Key: o.Key[:end], Prefix: true}]; found {
				return true
			}
		}
	}
	return false
}
