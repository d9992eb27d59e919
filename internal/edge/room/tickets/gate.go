package tickets

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Links are a gate's world. The calls block, and report whether an answer came.
type Links struct {
	Now  func() Time
	Rand *rand.Rand
	// IsDesk reports whether this gate is its data center's counter. Near calls the one that is.
	IsDesk    func() bool
	Near, Far func(Ask) (Reply, bool)
}

// Gate admits visitors at one node. It is safe for concurrent use.
type Gate struct {
	Links
	holder Holder

	mu    sync.Mutex
	state *State
	stock []Ticket
	// slots holds what a new ledger must be told, and untold what this one has yet to hear.
	slots  map[uint64]Slot
	untold map[uint64]struct{}
	moves  queue
	swept  Time

	// demand is that since the last report, and usual its running mean.
	demand, asking int
	usual          float64
	// refused is the earliest place that a call has been in vain for, since the last report.
	refused Minute
	// spent counts admissions in the plan's round. A gate that was not desk when it began has no reserve.
	spent                 int
	hasReserve, exhausted bool
}

// NewGate returns a gate that has heard nothing yet.
func NewGate(holder Holder, links Links) *Gate {
	return &Gate{
		Links: links, holder: holder, state: &State{Sure: anyone, Front: anyone},
		slots: map[uint64]Slot{}, untold: map[uint64]struct{}{}, moves: queue{},
	}
}

// State returns what the gate last heard.
func (g *Gate) State() *State {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state
}

// HasTurn reports whether a waiting visitor's request counts. An earlier one changes nothing.
func (v Visitor) HasTurn(now Time) bool { return now >= v.Due-time.Second }

// Visit decides on a request. It returns the visitor's next cookie, and whether they are let in.
func (g *Gate) Visit(v Visitor, s Settings) (Visitor, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.Now()
	if v.Until > now && !g.slots[v.ID].Ended {
		if !s.NoRenewal && v.Until < now+s.Session {
			v.Until = now + s.span()
			g.note(Slot{ID: v.ID, Since: v.Since, Until: v.Until})
		}
		return v, true
	}
	cell := v.cell()
	if v.Due == 0 || v.Due+PlaceKept < now {
		v, cell = Visitor{ID: g.Rand.Uint64(), Minute: max(s.Place, MinuteOf(now))}, Cell{Minute: anyone}
	}
	if s.Method == Reject {
		return Visitor{}, false
	} else if !v.HasTurn(now) && (s.Method != Passthrough || s.Closed) {
		return v, false
	}
	got := g.obtain(cell, s)
	if cell.Minute != anyone && !got.Dequeued {
		g.moves[cell]--
	}
	if now = g.Now(); got.Served {
		v = Visitor{ID: got.Tickets[0].ID, Since: now, Until: now + s.span()}
		g.note(Slot{ID: v.ID, Since: v.Since, Until: v.Until})
		return v, true
	}
	v.Due = now + Refresh - Time(g.Rand.IntN(4))*time.Second
	if v.Minute <= g.state.Soon && !s.Closed && s.Method != Random {
		v.Due -= Refresh / 2
	}
	g.moves[v.cell()]++
	return v, false
}

// Revoke ends a session.
func (g *Gate) Revoke(v Visitor) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.note(Slot{ID: v.ID, Since: v.Since, Until: v.Until, Ended: true})
}

func (g *Gate) note(s Slot) { g.slots[s.ID], g.untold[s.ID] = s, struct{}{} }

// unnumbered admits without a ticket from the ledger.
func (g *Gate) unnumbered() Reply {
	return Reply{Served: true, Tickets: []Ticket{{ID: g.Rand.Uint64(), Until: g.Now() + ticketLife}}}
}

func (g *Gate) obtain(cell Cell, s Settings) Reply {
	switch {
	case s.Closed:
		return Reply{}
	case s.Method == Passthrough:
		return g.unnumbered()
	case s.Policy == Leases:
		return g.lease(cell, s)
	case cell.Minute > g.state.Front:
		return Reply{}
	case s.Policy == Counters:
		return g.call(Ask{Cell: cell}, s)
	case g.spent < g.state.Plan.Budget(s.Policy, g.holder.Datacenter):
		g.spent++
		return g.unnumbered()
	}
	return Reply{}
}

// lease spends a ticket in stock. Without one it calls, unless that is likely to be in vain.
func (g *Gate) lease(cell Cell, s Settings) Reply {
	if cell.Minute <= g.state.Front {
		g.demand++
	}
	if tickets := g.take(cell.Minute, 1); tickets != nil {
		return Reply{Served: true, Tickets: tickets}
	}
	lucky := cell.Minute <= g.state.Front && g.usual < busy && g.Rand.Float64() < g.state.Chance
	if cell.Minute > g.state.Sure && !lucky || g.refused != 0 && cell.Minute >= g.refused {
		return Reply{}
	}
	ask := Ask{Cell: cell}
	if g.asking == 0 {
		ask.Extra = 2*max(g.demand, int(g.usual)) + 2
	}
	g.asking++
	reply := g.call(ask, s)
	if g.asking--; !reply.Served {
		g.refused = cell.Minute
	}
	return reply
}

// take removes from the stock up to count tickets that are good for a place.
func (g *Gate) take(place Minute, count int) (taken []Ticket) {
	now := g.Now()
	for i := 0; i < len(g.stock) && len(taken) < count; i++ {
		if t := g.stock[i]; place <= t.For && now < t.Until {
			taken, g.stock[i] = append(taken, t), g.stock[0]
			g.stock, i = g.stock[1:], i-1
		}
	}
	return taken
}

// call asks the desk, or else the ledger, and keeps the extra tickets.
func (g *Gate) call(ask Ask, s Settings) Reply {
	reply, answered := Reply{}, false
	if ask.From = g.holder; !g.IsDesk() {
		reply, answered = g.unlocked(g.Near, ask)
	}
	if !answered {
		reply = g.fetch(ask, s)
	}
	if reply.Served {
		g.keep(reply.Tickets[1:])
		// A ticket that came too late may have been handed out again.
		reply.Served = g.Now() < reply.Tickets[0].Until
	}
	return reply
}

func (g *Gate) unlocked(call func(Ask) (Reply, bool), ask Ask) (Reply, bool) {
	g.mu.Unlock()
	defer g.mu.Lock()
	return call(ask)
}

// fetch asks the ledger. Under Counters, a data center first spends its reserve.
func (g *Gate) fetch(ask Ask, s Settings) Reply {
	if s.Policy == Counters {
		if g.hasReserve && g.spent < g.state.Plan.Shares[g.holder.Datacenter].Reserved {
			g.spent++
			return g.unnumbered()
		} else if g.exhausted {
			return Reply{}
		}
	}
	reply, _ := g.unlocked(g.Far, ask)
	g.exhausted, reply.State = !reply.Served, nil
	return reply
}

// Serve answers a neighbour's call to the desk.
func (g *Gate) Serve(ask Ask, s Settings) Reply {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.demand++
	tickets := g.take(ask.Cell.Minute, 1+min(ask.Extra, len(g.stock)/2))
	if tickets == nil {
		return g.fetch(ask, s)
	}
	for _, t := range tickets {
		g.note(Slot{ID: t.ID, Until: t.Until, PassedTo: &ask.From})
	}
	return Reply{Served: true, Tickets: tickets}
}

func (g *Gate) keep(tickets []Ticket) {
	for _, t := range tickets {
		g.stock = append(g.stock, t)
		g.note(Slot{ID: t.ID, Until: t.Until})
	}
}
