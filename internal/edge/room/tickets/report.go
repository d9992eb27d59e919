package tickets

import (
	"maps"
	"slices"
	"time"
)

// maxReported bounds the slots in one report. The rest go in the next.
const maxReported = 100_000

// Report sends the gate's news and takes in the answer. It reports whether the
// ledger now knows all. One call runs at a time.
func (g *Gate) Report(leaving bool, send func(Report) (Reply, bool)) bool {
	r := g.buildReport(leaving)
	reply, answered := send(r)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !answered {
		// The queue's counts mend themselves within a turn.
		for _, s := range r.Slots {
			g.updateSlot(g.slots[s.ID])
		}
		g.refused = 1
		return false
	}
	if reply.State.Term != g.state.Term {
		for id := range g.slots {
			g.unreported[id] = struct{}{}
		}
	}
	if reply.State.Plan.Round != g.state.Plan.Round {
		g.spent = 0
		g.hasReserve = g.IsLocalCounter()
		g.exhausted = false
	}
	g.state = reply.State
	g.refused = 0
	g.keep(reply.Tickets)
	for _, s := range reply.State.Revoked {
		s.Until = max(s.Until, g.slots[s.ID].Until)
		g.slots[s.ID] = s
	}
	return r.Complete && r.Term == reply.State.Term
}

func (g *Gate) buildReport(leaving bool) Report {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.Now()
	// While anyone waits, tickets belong where the visitors are.
	g.meanDemand = g.meanDemand + (float64(g.demand)-g.meanDemand)/5
	g.demand = 0
	unwanted := leaving || g.state.Reserved != anyone && g.meanDemand < busyDemand/2
	g.stock = slices.DeleteFunc(g.stock, func(t Ticket) bool {
		back := unwanted || t.For < g.state.Front || t.Until < now+ReportEvery
		if back {
			g.updateSlot(Slot{ID: t.ID, Until: t.Until, Ended: true})
		}
		return back
	})
	if now > g.swept+ticketLife {
		g.swept = now
		maps.DeleteFunc(g.slots, func(id uint64, s Slot) bool {
			over := s.Until+time.Minute < now
			if over {
				delete(g.unreported, id)
			}
			return over
		})
	}
	r := Report{
		From:    g.holder,
		At:      now,
		Term:    g.state.Term,
		Leaving: leaving,
		Fences:  g.IsIsolated != nil,
		Moves:   g.moves.moves(),
		Demand:  g.meanDemand,
		Stock:   len(g.stock),
	}
	for id := range g.unreported {
		if len(r.Slots) == maxReported {
			break
		}
		r.Slots = append(r.Slots, g.slots[id])
		delete(g.unreported, id)
	}
	r.Complete = len(g.unreported) == 0
	clear(g.moves)
	return r
}
