package room

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/homes"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

const (
	// callTimeout is the longest that a visitor waits for one counter, and reportTimeout a gate.
	callTimeout, reportTimeout = 2 * time.Second, 5 * time.Second
	// gateIdleLimit is how long a gate runs after its last request: until every session that it renewed has ended.
	gateIdleLimit = 32 * time.Minute
)

// roomMessage is a message for one room's counter.
type roomMessage[T any] struct {
	Room string
	Body T
}

var (
	askLocalCounter = peer.Method[roomMessage[tickets.Ask], tickets.Reply]("room-desk")
	askLedger       = peer.Method[roomMessage[tickets.Ask], tickets.Reply]("room-ask")
	report          = peer.Method[roomMessage[tickets.Report], tickets.Reply]("room-report")
	askState        = peer.Method[roomMessage[struct{}], tickets.Reply]("room-state")

	errNoRoom = errors.New("no such waiting room")
)

func (r *Rooms) answerPeers() {
	askLocalCounter.Handle(r.Cluster, func(_ context.Context, in roomMessage[tickets.Ask]) (tickets.Reply, error) {
		room := r.Catalog.Snapshot().Rooms.Get(in.Room)
		if room == nil {
			return tickets.Reply{}, errNoRoom
		}
		m := momentOf(room, time.Now())
		return r.gate(in.Room, m.now).Serve(in.Body, m.Settings), nil
	})
	askLedger.Handle(r.Cluster, onLedger(r, (*tickets.Ledger).Ask))
	report.Handle(r.Cluster, onLedger(r, (*tickets.Ledger).Report))
	askState.Handle(r.Cluster, onLedger(r, readState))
}

func readState(l *tickets.Ledger, _ struct{}, _ tickets.Time) tickets.Reply {
	return tickets.Reply{State: l.State()}
}

// callLedger runs one of the ledger's methods, here or at the room's home.
func callLedger[T any](
	ctx context.Context, r *Rooms, room string, remote peer.Method[roomMessage[T], tickets.Reply], local ledgerMethod[T], body T,
) (tickets.Reply, error) {
	if home := r.Homes.Global(room); !home.Self {
		return remote.Call(ctx, home, roomMessage[T]{room, body})
	}
	return onLedger(r, local)(ctx, roomMessage[T]{room, body})
}

// gate is a room's gate on this node.
type gate struct {
	*tickets.Gate
	used    atomic.Int64 // in Unix seconds
	contact contact
}

func (r *Rooms) gate(room string, now time.Time) *gate {
	r.mu.RLock()
	g := r.gates[room]
	if g != nil {
		g.used.Store(now.Unix())
	}
	r.mu.RUnlock()
	if g != nil {
		return g
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	g = r.gates[room]
	if g == nil {
		self := r.Cluster.View().Self
		g = new(gate)
		g.contact.note(r, now, true)
		holder := tickets.Holder{Name: self.Name, Datacenter: self.Datacenter, ID: rand.Uint64()}
		g.Gate = tickets.NewGate(holder, r.links(room, &g.contact))
		g.used.Store(now.Unix())
		r.gates[room] = g
		if r.life.Err() == nil {
			r.tasks.Go(func() { r.keepReporting(room, g) })
		}
	}
	return g
}

func (r *Rooms) links(room string, contact *contact) tickets.Links {
	localCounter := func() *peer.Peer { return r.Homes.Now().Workers.Home("room/"+room, homes.Serving) }
	return tickets.Links{
		Now: func() tickets.Time { return clock(time.Now()) }, Rand: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		IsLocalCounter: func() bool { return localCounter().Self },
		IsIsolated:     func() bool { return contact.isIsolated(r.Cluster.View(), clock(time.Now())) },
		AskLocalCounter: func(ask tickets.Ask) (tickets.Reply, bool) {
			ctx, cancel := context.WithTimeout(r.life, callTimeout)
			defer cancel()
			if to := localCounter(); !to.Self {
				reply, err := askLocalCounter.Call(ctx, to, roomMessage[tickets.Ask]{room, ask})
				return reply, err == nil
			}
			return tickets.Reply{}, false
		},
		AskLedger: func(ask tickets.Ask) (tickets.Reply, bool) {
			ctx, cancel := context.WithTimeout(r.life, callTimeout)
			defer cancel()
			if r.Homes.Global(room).Datacenter != ask.From.Datacenter {
				r.farCalls.Inc()
			}
			reply, err := callLedger(ctx, r, room, askLedger, (*tickets.Ledger).Ask, ask)
			return reply, err == nil
		},
	}
}

func (r *Rooms) keepReporting(room string, g *gate) {
	send := func(news tickets.Report) (tickets.Reply, bool) {
		ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
		defer cancel()
		sent := time.Now()
		reply, err := callLedger(ctx, r, room, report, (*tickets.Ledger).Report, news)
		answered := err == nil && reply.State != nil
		g.contact.note(r, sent, answered)
		return reply, answered
	}
	tick := time.NewTicker(tickets.ReportEvery)
	defer tick.Stop()
	for r.life.Err() == nil && !r.dropIfIdle(room, g) {
		g.Report(false, send)
		select {
		case <-tick.C:
		case <-r.life.Done():
		}
	}
	// A ledger that has just taken over needs a second report.
	if !g.Report(true, send) {
		g.Report(true, send)
	}
}

// dropIfIdle drops a gate that is idle, or whose room is gone.
func (r *Rooms) dropIfIdle(room string, g *gate) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	over := time.Since(time.Unix(g.used.Load(), 0)) > gateIdleLimit || r.Catalog.Snapshot().Rooms.Get(room) == nil
	if over {
		delete(r.gates, room)
	}
	return over
}
