package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hearth-workers/hearth/internal/store/retry"
)

const (
	// commitsAtOnce is how many shared transactions a node has under way. A write waits only if there are so many.
	commitsAtOnce = 4
	// A value of over maxShared bytes has a transaction of its own. One that is shared has up to maxChanges.
	maxShared  = 64 << 10
	maxChanges = 64
)

// change is a statement that changes the row of one key.
type change struct {
	key       string
	size      int // of its value
	sql       string
	arguments []any
	// thenRead, if it is set, is a key to read once the change is committed.
	thenRead string
}

// outcome is how one try of a change ended.
type outcome struct {
	ending retry.Ending
	err    error
	// hasChanged is set if its condition held, and object is then its row's.
	hasChanged bool
	object     pgtype.Text
	// read is the row of its thenRead, if that was found.
	read row
	// isRepeat is set if an earlier try may have been committed too.
	isRepeat bool
}

// committer puts the changes that arrive together in one transaction, which costs the server one flush of its log.
type committer struct {
	connections *connections
	table       *table

	mu       sync.Mutex
	waiting  []*waiter
	underWay int
}

type waiter struct {
	change
	ctx  context.Context
	done chan outcome
}

// commit makes one try.
func (c *committer) commit(ctx context.Context, one change) outcome {
	if one.size > maxShared {
		return c.transact(ctx, c.connections.general, []change{one})[0]
	}
	w := &waiter{change: one, ctx: ctx, done: make(chan outcome, 1)}
	c.mu.Lock()
	c.waiting = append(c.waiting, w)
	if c.underWay < commitsAtOnce {
		c.underWay++
		go c.commitWaiting()
	}
	c.mu.Unlock()
	select {
	case ended := <-w.done:
		return ended
	case <-ctx.Done():
		return outcome{ending: retry.Unknown, err: ctx.Err()}
	}
}

// commitWaiting makes one transaction after another, until no change waits.
func (c *committer) commitWaiting() {
	for waiters := c.take(); len(waiters) > 0; waiters = c.take() {
		// Transactions that lock rows in one order cannot deadlock.
		slices.SortStableFunc(waiters, func(a, b *waiter) int { return strings.Compare(a.key, b.key) })
		changes := make([]change, len(waiters))
		for i, w := range waiters {
			changes[i] = w.change
		}
		ctx, release := whileAnyWaits(waiters)
		outcomes := c.transact(ctx, c.connections.commits, changes)
		release()
		for i, w := range waiters {
			w.done <- outcomes[i]
		}
	}
}

// take returns the next transaction's waiters. If there are none, its caller no longer counts as under way.
func (c *committer) take() []*waiter {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = slices.DeleteFunc(c.waiting, func(w *waiter) bool { return w.ctx.Err() != nil })
	taken := slices.Clone(c.waiting[:min(len(c.waiting), maxChanges)])
	c.waiting = slices.Delete(c.waiting, 0, len(taken))
	if len(taken) == 0 {
		c.underWay--
	}
	return taken
}

// whileAnyWaits returns a context that ends when all the waiters' have.
func whileAnyWaits(waiters []*waiter) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	var gone atomic.Int32
	stops := make([]func() bool, len(waiters))
	for i, w := range waiters {
		stops[i] = context.AfterFunc(w.ctx, func() {
			if int(gone.Add(1)) == len(waiters) {
				cancel(context.Cause(w.ctx))
			}
		})
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

// beDurable begins each transaction. What it sets ends with that, so it holds behind a pooler too.
const beDurable = `SELECT current_setting('fsync')::bool, set_config('client_min_messages', 'warning', true),
	set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true)`

// transact commits changes together, in one round trip.
func (c *committer) transact(ctx context.Context, pool *pgxpool.Pool, changes []change) []outcome {
	outcomes := make([]outcome, len(changes))
	var hasFsync bool
	batch := new(pgx.Batch)
	batch.Queue("BEGIN")
	batch.Queue(beDurable).QueryRow(func(row pgx.Row) error { return row.Scan(&hasFsync, nil, nil) })
	for i, one := range changes {
		batch.Queue(one.sql, one.arguments...).QueryRow(func(row pgx.Row) error {
			err := row.Scan(&outcomes[i].object)
			outcomes[i].hasChanged = err == nil
			if errors.Is(err, pgx.ErrNoRows) {
				return nil
			}
			return err
		})
	}
	batch.Queue("COMMIT")
	c.queueReads(batch, changes, outcomes)
	ending, err := c.connections.use(ctx, pool, func(conn *pgx.Conn) error {
		notes := conn.PgConn().CustomData()
		clear(notes)
		switch err := conn.SendBatch(ctx, batch).Close(); {
		case err != nil:
			return err
		case !hasFsync:
			return errNoFsync
		case notes[unreplicatedNote] != nil:
			return errUnreplicated
		}
		return nil
	})
	for i := range outcomes {
		outcomes[i].ending = ending
		outcomes[i].err = err
	}
	return outcomes
}

// queueReads adds the reads that follow a commit.
func (c *committer) queueReads(batch *pgx.Batch, changes []change, outcomes []outcome) {
	var keys [][]byte
	for _, one := range changes {
		if one.thenRead != "" {
			keys = append(keys, []byte(one.thenRead))
		}
	}
	if len(keys) == 0 {
		return
	}
	batch.Queue(c.table.getSeveral, keys).Query(func(rows pgx.Rows) error {
		var key []byte
		var found row
		_, err := pgx.ForEachRow(rows, []any{&key, &found.value, &found.tag}, func() error {
			for i, one := range changes {
				if one.thenRead == string(key) {
					outcomes[i].read = found
				}
			}
			return nil
		})
		return err
	})
}

const unreplicatedNote = "unreplicated"

var errUnreplicated = errors.New("PostgreSQL has stopped waiting for its standby")

// noteUnreplicated hears of a commit whose wait for a standby was canceled. The server reports that as a success.
func noteUnreplicated(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" {
		conn.CustomData()[unreplicatedNote] = true
	}
}
