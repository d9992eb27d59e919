package catalog

import (
	"context"
	"encoding/json"
	"slices"
	"time"
)

// Actor is who made a change, and by which call. It is stored in the change, so the log and its archive are the audit log.
type Actor struct {
	Token     string `json:"token_id"`
	TokenName string `json:"token_name"`
	Account   string `json:"account"`
	Address   string `json:"address"`
	Method    string `json:"method"`
	Path      string `json:"path"`
	// Detail names what the path does not. The catalog adds what has changed: see auditnotes.go.
	Detail string `json:"detail,omitempty"`
	// Caller is the account that the token acts for. Account begins as that, and a handler may name another that it changes.
	Caller string `json:"-"`
}

type actorKey struct{}

// WithActor makes the updates with the context an actor's.
func WithActor(ctx context.Context, actor *Actor) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

func actorOf(ctx context.Context) *Actor {
	actor, _ := ctx.Value(actorKey{}).(*Actor)
	return actor
}

// Note makes a change that only records its actor, for an action outside the catalog.
func (tx *Tx) Note() { put(tx, &tx.Settings, "noted", tx.now.Format(time.RFC3339Nano)) }

// Action is an entry of the audit log.
type Action struct {
	Number uint64    `json:"number"`
	Time   time.Time `json:"time"`
	Actor
}

// actionsRead bounds the changes that one call reads.
const actionsRead = 5000

// Actions lists about limit of an account's actions, or of all with "", back from before a change. Those
// of one change are never parted. next is the number to go on from, or 0 at the log's start.
func (c *Catalog) Actions(
	ctx context.Context, account string, before uint64, limit int,
) (actions []Action, next uint64, err error) {
	next = c.Snapshot().Number + 1
	if before > 0 {
		next = min(next, before)
	}
	floor, _, err := c.readFloor(ctx)
	if err != nil {
		return nil, 0, unavailable(err)
	}
	for start := next; next > 1 && len(actions) < limit && start-next < actionsRead; {
		changes, err := c.readBefore(ctx, next, floor)
		if err != nil {
			return nil, 0, unavailable(err)
		}
		for _, made := range slices.Backward(changes) {
			if len(actions) >= limit {
				break
			}
			next--
			for _, e := range slices.Backward(made.edits()) {
				var by Actor
				if json.Unmarshal(e.By, &by) == nil && (account == "" || by.Account == account) {
					actions = append(actions, Action{next, e.Time, by})
				}
			}
		}
	}
	if next == 1 {
		next = 0
	}
	return actions, next, nil
}

// readBefore returns some of the changes that come just before one.
func (c *Catalog) readBefore(ctx context.Context, number, floor uint64) ([]*change, error) {
	last := number - 1
	inSegment := (last-1)%segmentLength + 1
	if last <= floor {
		changes, err := c.readArchive(ctx, number-inSegment)
		return changes[:min(uint64(len(changes)), inSegment)], err
	}
	count := min(inSegment, readAtOnce)
	return c.readPast(ctx, number-count, count)
}
