package tickets

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Links are what a gate needs from outside. The calls block, and report whether an answer came.
type Links struct {
	Now  func() Time
	Rand *rand.Rand
	// IsLocalCounter reports whether this gate is its data center's counter.
	IsLocalCounter func() bool
	// IsIsolated, unless it is nil, reports whether the ledger may take this gate for dead.
	IsIsolated func() bool
	// AskLocalCounter calls the gate that is.
	AskLocalCounter func(Ask) (Reply, bool)
	// AskLedger calls the room's global counter.
	AskLedger func(Ask) (Reply, bool)
}

// Gate admits visitors at one node. It is safe for concurrent use.
type Gate struct {
	Links
	holder Holder

	mu    sync.Mutex
	state *State
	stock []Ticket
	// slots holds what a new ledger must be told, and unreported those of them that the present one has not heard.
	slots      map[uint64]Slot
	unreported map[uint64]struct{}
	moves      queue
	swept      Time

	// demand is that since the last report, and meanDemand its running mean. asking counts calls in flight.
	demand, asking int
	meanDemand     float64
	// refused is the earliest place that a call has been in vain for, since the last report.
	refused Minute
	// spent counts admissions in the plan's round. A gate that was not local counter when it began has no reserve.
	spent                 int
	hasReserve, exhausted bool
}

// NewGate returns a gate that has heard nothing yet.
func NewGate(holder Holder, links Links) *Gate {
	return &Gate{
		Links: links, holder: holder, state: &State{Reserved: anyone, Front: anyone},
		slots: map[uint64]Slot{}, unreported: map[uint64]struct{}{}, moves: queue{},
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
		if !s.NoRenewal && v.Until < now+s.Session && (g.IsIsolated == nil || !g.IsIsolated()) {
			v.Until = now + s.span()
			g.updateSlot(Slot{ID: v.ID, Since: v.Since, Until: v.Until})
		}
		return v, true
	}
	cell := v.cell()
	if isNewcomer := v.Due == 0 || v.Due+PlaceKept < now; isNewcomer {
		v = Visitor{ID: g.Rand.Uint64(), Minute: max(s.Place, MinuteOf(now))}
		cell = Cell{Minute: anyone}
	}
	if s.Method == Reject {
		return Visitor{}, false
	}
	if !v.HasTurn(now) && (s.Method != Passthrough || s.Closed) {
		return v, false
	}
	got := g.obtain(cell, s)
	if cell.Minute != anyone && !got.Dequeued {
		g.moves[cell]--
	}
	now = g.Now()
	if got.Served {
		v = Visitor{ID: got.Tickets[0].ID, Since: now, Until: now + s.span()}
		g.updateSlot(Slot{ID: v.ID, Since: v.Since, Until: v.Until})
		return v, true
	}
	// The jitter keeps visitors who came together from reloading together.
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
	g.updateSlot(Slot{ID: v.ID, Since: v.Since, Until: v.Until, Ended: true})
}

// updateSlot keeps what became of a ticket, and queues it for the next report.
func (g *Gate) updateSlot(s Slot) {
	g.slots[s.ID] = s
	g.unreported[s.ID] = struct{}{}
}

// admitWithoutTicket admits without a ticket from the ledger.
func (g *Gate) admitWithoutTicket() Reply {
	return Reply{Served: true, Tickets: []Ticket{{ID: g.Rand.Uint64(), Until: g.Now() + ticketLife}}}
}

// obtain finds a ticket for a visitor, by the room's policy.
func (g *Gate) obtain(cell Cell, s Settings) Reply {
	switch {
	case s.Closed:
		return Reply{}
	case s.Method == Passthrough:
		return g.admitWithoutTicket()
	case s.Policy == Leases:
		return g.spendTicket(cell, s)
	case cell.Minute > g.state.Front:
		return Reply{}
	case s.Policy == Counters:
		return g.askCounter(Ask{Cell: cell}, s)
	case g.spent < g.state.Plan.Budget(s.Policy, g.holder.Datacenter):
		g.spent++
		return g.admitWithoutTicket()
	}
	return Reply{}
}

// spendTicket spends a ticket in stock. Without one it asks a counter, unless that is likely to be in vain.
func (g *Gate) spendTicket(cell Cell, s Settings) Reply {
	competes := cell.Minute <= g.state.Front
	if competes {
		g.demand++
	}
	if tickets := g.take(cell.Minute, 1); tickets != nil {
		return Reply{Served: true, Tickets: tickets}
	}
	// A busy gate is sent its share of scarce tickets ahead. A quiet one draws lots for the right to ask.
	wonDraw := competes && g.meanDemand < busyDemand && g.Rand.Float64() < g.state.Chance
	hasSlotReserved := cell.Minute <= g.state.Reserved
	alreadyRefused := g.refused != 0 && cell.Minute >= g.refused
	if alreadyRefused || !hasSlotReserved && !wonDraw {
		return Reply{}
	}
	ask := Ask{Cell: cell}
	if g.asking == 0 {
		// Only one of several calls at once restocks the gate.
		ask.Extra = 2*max(g.demand, int(g.meanDemand)) + 2
	}
	g.asking++
	reply := g.askCounter(ask, s)
	g.asking--
	if !reply.Served {
		g.refused = cell.Minute
	}
	return reply
}

// take removes from the stock up to count tickets that are good for a place.
func (g *Gate) take(place Minute, count int) (taken []Ticket) {
	now := g.Now()
	for i := 0; i < len(g.stock) && len(taken) < count; i++ {
		if t := g.stock[i]; place <= t.For && now < t.Until {
			taken = append(taken, t)
			// The first ticket fills the gap, so nothing has to be shifted.
			g.stock[i] = g.stock[0]
			g.stock = g.stock[1:]
			i--
		}
	}
	return taken
}

// askCounter asks the local counter, or else the ledger, and keeps the extra tickets.
func (g *Gate) askCounter(ask Ask, s Settings) Reply {
	reply := Reply{}
	answered := false
	ask.From = g.holder
	if !g.IsLocalCounter() {
		reply, answered = g.unlocked(g.AskLocalCounter, ask)
	}
	if !answered {
		reply = g.askLedger(ask, s)
	}
	if reply.Served {
		g.keep(reply.Tickets[1:])
		// A ticket that came too late may have been handed out again.
		reply.Served = g.Now() < reply.Tickets[0].Until
	}
	return reply
}

// unlocked makes a call without the lock, so that other visitors are not held up.
func (g *Gate) unlocked(call func(Ask) (Reply, bool), ask Ask) (Reply, bool) {
	g.mu.Unlock()
	defer g.mu.Lock()
	return call(ask)
}

// askLedger asks the ledger. Under Counters, a data center first spends its reserve.
func (g *Gate) askLedger(ask Ask, s Settings) Reply {
	if s.Policy == Counters {
		if g.hasReserve && g.spent < g.state.Plan.Shares[g.holder.Datacenter].Reserved {
			g.spent++
			return g.admitWithoutTicket()
		}
		if g.exhausted {
			return Reply{}
		}
	}
	reply, _ := g.unlocked(g.AskLedger, ask)
	g.exhausted = !reply.Served
	reply.State = nil
	return reply
}

// Serve answers a neighbour's call to the local counter.
func (g *Gate) Serve(ask Ask, s Settings) Reply {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.demand++
	tickets := g.take(ask.Cell.Minute, 1+min(ask.Extra, len(g.stock)/2))
	if tickets == nil {
		return g.askLedger(ask, s)
	}
	for _, t := range tickets {
		g.updateSlot(Slot{ID: t.ID, Until: t.Until, PassedTo: &ask.From})
	}
	return Reply{Served: true, Tickets: tickets}
}

func (g *Gate) keep(tickets []Ticket) {
	for _, t := range tickets {
		g.stock = append(g.stock, t)
		g.updateSlot(Slot{ID: t.ID, Until: t.Until})
	}
}
