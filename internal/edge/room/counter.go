package room

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
	"github.com/hearth-workers/hearth/internal/store"
)

// A room's ledger runs on the room's home. Its record in the store is written
// conditionally before any ticket leaves, so two nodes that each think they are
// the home cannot hand out one slot twice.

const (
	recordVersion = 1
	// takeOverAfter is how long a record must lie unwritten before another node may have it.
	takeOverAfter = 4 * time.Second
)

type storedLedger struct {
	Version int    `json:"version"`
	Owner   string `json:"owner"`
	// Written is zero once the owner has let go.
	Written time.Time `json:"written"`
	tickets.Record
}

type counter struct {
	*Rooms
	room string

	// storeMu is held while the store is asked, and is taken before ledgerMu.
	storeMu sync.Mutex
	tag     store.Condition
	// stored is the last grant that the store has.
	stored uint64
	tried  time.Time

	ledgerMu sync.Mutex
	ledger   *tickets.Ledger // nil until this node has the record
	// grants numbers the calls that the ledger has answered.
	grants uint64
}

func (c *counter) key() string { return "rooms/" + c.room + ".json" }

var errNotHere = errors.New("the waiting room's counter is moving. Try again in a few seconds")

type ledgerMethod[T any] = func(*tickets.Ledger, T, tickets.Time) tickets.Reply

func onLedger[T any](r *Rooms, method ledgerMethod[T]) func(context.Context, roomMessage[T]) (tickets.Reply, error) {
	return func(_ context.Context, in roomMessage[T]) (tickets.Reply, error) {
		c := r.counter(in.Room)
		if c == nil {
			return tickets.Reply{}, errNotHere
		}
		return c.run(func(l *tickets.Ledger) tickets.Reply { return method(l, in.Body, clock(time.Now())) })
	}
}

func (r *Rooms) isHome(room string) bool {
	return r.Homes.Global(room).Self && r.Catalog.Snapshot().Rooms.Get(room) != nil
}

// counter returns nil if this node is not the room's home.
func (r *Rooms) counter(room string) *counter {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.counters[room]
	if c == nil && r.life.Err() == nil && r.isHome(room) {
		c = &counter{Rooms: r, room: room}
		r.counters[room] = c
		r.tasks.Go(c.keepTicking)
	}
	return c
}

func (c *counter) current() *tickets.Ledger {
	c.ledgerMu.Lock()
	defer c.ledgerMu.Unlock()
	return c.ledger
}

// run calls the ledger, and stores it before any ticket in the reply leaves.
func (c *counter) run(method func(*tickets.Ledger) tickets.Reply) (reply tickets.Reply, err error) {
	ledger := c.current()
	if ledger == nil {
		if ledger, err = c.load(); err != nil {
			return reply, err
		}
	}
	c.ledgerMu.Lock()
	reply = method(ledger)
	c.grants++
	grant := c.grants
	c.ledgerMu.Unlock()
	if len(reply.Tickets) > 0 {
		if err := c.save(ledger, grant, time.Now()); err != nil {
			return tickets.Reply{}, err
		}
	}
	return reply, nil
}

func (c *counter) load() (*tickets.Ledger, error) {
	c.storeMu.Lock()
	defer c.storeMu.Unlock()
	room := c.Catalog.Snapshot().Rooms.Get(c.room)
	if ledger := c.current(); ledger != nil {
		return ledger, nil
	}
	if room == nil || time.Since(c.tried) < tickets.ReportEvery/4 {
		return nil, errNotHere
	}
	defer func() { c.tried = time.Now() }()
	ctx, cancel := context.WithTimeout(c.life, callTimeout)
	defer cancel()
	var old storedLedger
	text, tag, err := c.Store.Get(ctx, c.key())
	c.tag = store.Condition(tag)
	switch {
	case errors.Is(err, store.ErrNotFound):
		c.tag = store.Nothing
	case err != nil:
		return nil, err
	case json.Unmarshal(text, &old) != nil || old.Version != recordVersion:
		return nil, fmt.Errorf("%s is damaged, or from a later release. Upgrade this node, or delete the file", c.key())
	case old.Owner != c.Cluster.View().Self.Name && time.Since(old.Written) < takeOverAfter:
		return nil, errNotHere
	}
	m := momentOf(room, time.Now())
	ledger := tickets.NewLedger(rand.Uint64()|1, old.Record, m.Settings, clock(m.now))
	c.ledgerMu.Lock()
	defer c.ledgerMu.Unlock()
	c.ledger = ledger
	return ledger, nil
}

// save stores the ledger, unless a write since the given grant has done so. Grants that come together share one.
func (c *counter) save(ledger *tickets.Ledger, grant uint64, written time.Time) error {
	c.storeMu.Lock()
	defer c.storeMu.Unlock()
	if c.current() != ledger {
		return errNotHere
	}
	if c.stored >= grant {
		return nil
	}
	c.ledgerMu.Lock()
	next := storedLedger{recordVersion, c.Cluster.View().Self.Name, written, ledger.Record()}
	grants := c.grants
	c.ledgerMu.Unlock()
	text, _ := json.Marshal(next)
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	tag, err := c.Store.Write(ctx, c.key(), text, c.tag)
	if err == nil {
		c.tag = store.Condition(tag)
		c.stored = grants
		return nil
	}
	c.Log.Warn("a waiting room's counter could not be stored, so it hands out nothing", "room", c.room, "error", err)
	c.ledgerMu.Lock()
	defer c.ledgerMu.Unlock()
	c.ledger = nil
	return err
}

// anyGrant makes save write whatever was stored before: no write can have covered a grant this late.
const anyGrant = 1<<64 - 1

// keepTicking runs until the room is idle or gone, or has another home.
func (c *counter) keepTicking() {
	stop := make(chan struct{})
	defer close(stop)
	c.tasks.Go(func() { c.keepLooking(stop) })
	tick := time.NewTicker(tickets.ReportEvery)
	defer tick.Stop()
	for idle := false; !idle && c.isHome(c.room); {
		select {
		case <-c.life.Done():
			return
		case <-tick.C:
		}
		ledger := c.current()
		room := c.Catalog.Snapshot().Rooms.Get(c.room)
		if ledger != nil && room != nil {
			m := momentOf(room, time.Now())
			var live []string
			for _, p := range c.Cluster.View().Peers {
				live = append(live, p.Name)
			}
			c.ledgerMu.Lock()
			ledger.NoteLive(live)
			ledger.Tick(m.Settings, clock(m.now))
			idle = ledger.Idle()
			c.ledgerMu.Unlock()
			_ = c.save(ledger, anyGrant, m.now)
		}
	}
	c.mu.Lock()
	delete(c.counters, c.room)
	c.mu.Unlock()
	c.release()
}

// release lets the next home take over at once.
func (c *counter) release() {
	if c.Catalog.Snapshot().Rooms.Get(c.room) == nil {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		_ = c.Store.Delete(ctx, c.key())
	} else if ledger := c.current(); ledger != nil {
		_ = c.save(ledger, anyGrant, time.Time{})
	}
	c.ledgerMu.Lock()
	defer c.ledgerMu.Unlock()
	c.ledger = nil
}
