package room

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
	"github.com/hearth-workers/hearth/internal/store"
)

// This file gathers the facts by which tickets/silence.go tells a dead node from one that is cut off.

const (
	signVersion = 1
	// signEvery spaces a node's signs, which serve all of its rooms.
	signEvery = 2 * time.Second
	// signsAtOnce bounds a counter's reads of them.
	signsAtOnce = 16
	// rememberFor is how long a gate misses a node. One that has left for good looks like one beyond a cut.
	rememberFor = 10 * time.Minute
)

// storedSign is a sign of life, from a node that cannot report to a counter.
type storedSign struct {
	Version int       `json:"version"`
	Written time.Time `json:"written"`
}

func signKey(node string) string { return "rooms/alive/" + node + ".json" }

// signs is the state of a node's own.
type signs struct {
	mu             sync.Mutex
	tried, written time.Time
}

// leaveSign returns when the node's last sign was written, which is zero if none was.
func (r *Rooms) leaveSign() time.Time {
	r.signs.mu.Lock()
	defer r.signs.mu.Unlock()
	now := time.Now()
	if now.Sub(r.signs.tried) >= signEvery {
		ctx, cancel := context.WithTimeout(r.life, callTimeout)
		defer cancel()
		text, _ := json.Marshal(storedSign{Version: signVersion, Written: now})
		if store.Put(ctx, r.Store, signKey(r.Cluster.View().Self.Name), text) == nil {
			r.signs.written = now
		}
		r.signs.tried = time.Now()
	}
	return r.signs.written
}

// contact is what a gate knows of its own standing.
type contact struct {
	// last is when it last reported or left a sign.
	last atomic.Int64

	mu sync.Mutex
	// seen has the last report at which each node was live. The counter may be on the gate's side of
	// a cut, so an answer does not show that those who are missing by then are gone.
	seen map[string]time.Time
}

// note takes the outcome of a report that was sent at a time.
func (c *contact) note(r *Rooms, sent time.Time, answered bool) {
	if answered {
		c.see(r.Cluster.View(), sent)
		c.last.Store(int64(clock(sent)))
	} else if written := r.leaveSign(); !written.IsZero() {
		c.last.Store(max(c.last.Load(), int64(clock(written))))
	}
}

func (c *contact) see(view *peer.View, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen == nil {
		c.seen = map[string]time.Time{}
	}
	for _, p := range view.Peers {
		c.seen[p.Name] = now
	}
	maps.DeleteFunc(c.seen, func(_ string, at time.Time) bool { return now.Sub(at) > rememberFor })
}

// isIsolated reports whether a counter may take the node for dead. While every node is still in sight none
// does, so a failure of the store alone sends nobody back to the queue.
func (c *contact) isIsolated(current *peer.View, now tickets.Time) bool {
	if now-tickets.Time(c.last.Load()) < tickets.FenceAfter {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.seen {
		if current.Find(name) == nil {
			return true
		}
	}
	return false
}

// lookForSilent tells the ledger what can be seen of the nodes that do not report.
func (c *counter) lookForSilent(ledger *tickets.Ledger) {
	c.ledgerMu.Lock()
	silent := ledger.Silent(clock(time.Now()))
	c.ledgerMu.Unlock()
	ctx, cancel := context.WithTimeout(c.life, callTimeout)
	defer cancel()
	var reads errgroup.Group
	reads.SetLimit(signsAtOnce)
	for _, holder := range silent {
		reads.Go(func() error {
			asked := time.Now()
			seen, err := c.sight(ctx, holder.Name)
			c.ledgerMu.Lock()
			defer c.ledgerMu.Unlock()
			if err == nil {
				ledger.Judge(holder, seen, clock(asked))
			}
			return nil
		})
	}
	_ = reads.Wait()
}

func (c *counter) sight(ctx context.Context, node string) (seen tickets.Sighting, _ error) {
	if p := c.Cluster.View().Find(node); p != nil {
		seen.Live = true
		seen.Started = clock(p.Started)
	}
	text, _, err := c.Store.Get(ctx, signKey(node))
	if errors.Is(err, store.ErrNotFound) {
		return seen, nil
	}
	var sign storedSign
	if err != nil {
		return seen, err
	}
	if json.Unmarshal(text, &sign) != nil || sign.Version != signVersion {
		return seen, fmt.Errorf("%s is damaged, or from a later release", signKey(node))
	}
	seen.Sign = clock(sign.Written)
	return seen, nil
}

// keepLooking runs beside the counter's ticks, so that a slow store does not delay those.
func (c *counter) keepLooking(stop <-chan struct{}) {
	tick := time.NewTicker(tickets.ReportEvery)
	defer tick.Stop()
	for {
		select {
		case <-stop:
			return
		case <-tick.C:
		}
		if ledger := c.current(); ledger != nil {
			c.lookForSilent(ledger)
		}
	}
}
