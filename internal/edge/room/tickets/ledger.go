package tickets

import (
	"slices"
	"time"
)

// Record is what a ledger leaves for the next. It must be stored before a reply's tickets leave.
type Record struct {
	Accounts []Account `json:"accounts"`
	Queue    []Move    `json:"queue"`
}

// Ledger is a room's global counter. It is not safe for concurrent use.
type Ledger struct {
	book
	settings Settings
	state    *State
	queue    queue
	nextID   uint64

	// announced holds the last values of Reserved, oldest first.
	announced [3]Minute
	// demand is that of the last tick, and nextDemand that of this one. spare is what was left over at the tick.
	demand, nextDemand float64
	spare              int
	// carry is the fraction of a ticket that the last gate did not get.
	carry float64
	// anywhere is what is left of the plan's slots that belong to no data center.
	anywhere int

	pace     pace
	admitted int
	// revoked holds the sessions revoked in the last three ticks, so that a gate that misses a reply still hears.
	revoked [3][]Slot
}

// NewLedger takes over from a record. The term is random and not zero.
func NewLedger(term uint64, from Record, s Settings, now Time) *Ledger {
	l := &Ledger{
		book:  book{now: now, accounts: map[Holder]*account{}, index: map[uint64]int{}},
		state: &State{Term: term}, queue: queue{}, nextID: term, announced: [3]Minute{anyone, anyone, anyone},
	}
	for _, stored := range from.Accounts {
		if stored.Fences {
			// While the store was down there was no ledger, and gates went on renewing sessions.
			stored.Until = max(stored.Until, now+deadAfter)
		}
		l.accounts[stored.Holder] = &account{
			Account:   Account{Holder: stored.Holder, Until: stored.Until, Heard: stored.Heard, Fences: stored.Fences},
			inherited: Account{Slots: stored.Slots, Recent: stored.Recent, Until: now + time.Minute + ticketLife},
		}
	}
	for _, m := range from.Queue {
		l.queue.move(m)
	}
	l.Tick(s, now)
	return l
}

// Record returns what is to be stored.
func (l *Ledger) Record() Record {
	r := Record{Queue: l.queue.moves()}
	for _, a := range l.accounts {
		stored := a.Account
		stored.Slots += a.inherited.Slots
		stored.Recent += a.inherited.Recent
		r.Accounts = append(r.Accounts, stored)
	}
	return r
}

// State returns the view of the last tick.
func (l *Ledger) State() *State { return l.state }

// Idle reports whether no gate is known.
func (l *Ledger) Idle() bool { return len(l.accounts) == 0 }

func (l *Ledger) free() int {
	if s := l.settings; !s.Closed && s.Method != Reject {
		return max(min(s.Total-l.taken, s.PerMinute-l.recent), 0)
	}
	return 0
}

// NoteLive takes the names of the live nodes, before a tick. While all of them report,
// a slot comes free as soon as none can have renewed it, and not only after a margin.
func (l *Ledger) NoteLive(nodes []string) {
	reported := map[string]Time{}
	for holder, a := range l.accounts {
		// A gate that has left may be followed by one that has not reported yet.
		if a.lastHeard != 0 {
			reported[holder.Name] = max(reported[holder.Name], a.reportedUpTo)
		}
	}
	l.allReportedUpTo = 0
	for i, name := range nodes {
		if i == 0 || reported[name] < l.allReportedUpTo {
			l.allReportedUpTo = reported[name]
		}
	}
}

// Tick ages the slots and the queue, and works out a new state.
func (l *Ledger) Tick(s Settings, now Time) {
	old := l.state
	elapsed := now - l.now
	l.settings = s
	l.age(now)
	next := &State{
		Term:    old.Term,
		Active:  l.active,
		Line:    l.queue.line(now),
		Plan:    old.Plan,
		Revoked: slices.Concat(l.revoked[:]...),
	}
	l.revoked = [3][]Slot{nil, l.revoked[0], l.revoked[1]}
	if len(next.Line) == 0 {
		l.pace = pace{}
	} else if len(old.Line) > 0 && !s.Closed {
		l.pace.observe(l.admitted, elapsed)
	}
	l.admitted = 0
	next.Pace = l.pace.perMinute()

	free := l.free()
	next.Reserved = next.Line.lastReserved(free)
	next.Soon = next.Line.lastReserved(free + int(next.Pace/2))
	l.announced = [3]Minute{l.announced[1], l.announced[2], next.Reserved}
	// A place opens only when every gate knows that the places before it are reserved.
	next.Front = slices.Min(l.announced[:])
	if next.Front != anyone {
		next.Front++
	}
	// Keeping slots costs each visitor a call, so the last place that is on turn
	// competes for them, unless there are plenty.
	if waiting := next.Line.Len(); s.Policy == Leases && waiting > 0 && free-waiting < waiting/8 {
		next.Front = min(next.Front, max(l.queue.latestDue(now), next.Line[0].Minute))
		next.Reserved = min(next.Reserved, next.Front)
	}
	if s.Method == Random && next.Reserved != anyone {
		next.Reserved = 0
		next.Front = anyone - 1
	}
	l.state = next
	l.demand = l.nextDemand
	l.nextDemand = 0
	l.spare = l.leftOver()
	next.Chance = float64(l.spare) / max(l.demand, 1)
	if s.Policy != Leases && (old.Plan.Shares == nil || now >= old.Plan.Round+planEvery || old.Plan.Nodes == 0) {
		next.Plan = l.plan(free)
		l.anywhere = next.Plan.Anywhere
	}
}

func (l *Ledger) plan(free int) Plan {
	p := Plan{Round: l.now, Limit: l.settings.Total, Active: l.active, Free: free, Shares: map[string]Share{}}
	for _, a := range l.accounts {
		share := p.Shares[a.Datacenter]
		share.History += a.Slots
		if a.lastHeard != 0 && l.now-a.lastHeard < planEvery {
			share.Nodes++
		}
		p.Shares[a.Datacenter] = share
	}
	return p.Divide()
}

// ahead counts those whose slots someone at a place must not take.
func (l *Ledger) ahead(place Minute) (count int) {
	if l.settings.Method == Random && place != anyone {
		return 0
	}
	for cell, waiting := range l.queue {
		if cell.Minute < place {
			count += waiting
		}
	}
	return count
}

// leftOver is what may be sent ahead: the free slots that are kept for nobody.
func (l *Ledger) leftOver() int {
	return max(l.free()-l.ahead(l.state.Front), 0)
}

// batch is the most that a gate may hold while nobody waits. It shrinks to nothing near the limit.
func (l *Ledger) batch() int { return l.leftOver() / (2 * len(l.accounts)) }

func (l *Ledger) issue(reply *Reply, to *account, count int, place Minute, now Time) {
	for range count {
		l.nextID++
		reply.Tickets = append(reply.Tickets, Ticket{l.nextID, now + ticketLife, place})
		l.merge(Slot{ID: l.nextID, Until: now + ticketLife}, to)
	}
}

// Report takes a gate's news, and sends it the tickets that it is likely to need.
func (l *Ledger) Report(r Report, now Time) Reply {
	a := l.heardFrom(r.From, now)
	a.Fences = r.Fences
	for _, news := range r.Slots {
		with := a
		if news.PassedTo != nil {
			with = l.account(*news.PassedTo, l.settings)
		}
		before, after := l.merge(news, with)
		if before.Since == 0 && after.Since > now-margin {
			l.admitted++
		}
		if after.Ended && after.Since != 0 && after != before {
			l.revoked[0] = append(l.revoked[0], after)
		}
	}
	for _, m := range r.Moves {
		l.queue.move(m)
	}
	reply := Reply{State: l.state}
	if r.Term == l.state.Term && r.Complete {
		l.countInherited(a, -1)
		a.inherited = Account{}
		a.reportedUpTo = r.At
		if r.Leaving {
			a.reportedUpTo = a.Until
			a.leave(now, l.settings)
		}
	}
	l.nextDemand += r.Demand
	if want := int(4*r.Demand) + 3 - r.Stock; l.settings.Policy == Leases && !r.Leaving && want > 0 && l.free() > 0 {
		l.issue(&reply, a, min(want, l.allowance(r)), l.state.Front, now)
	}
	return reply
}

// allowance gives each busy gate the part of what is left over that it has of the demand.
func (l *Ledger) allowance(r Report) int {
	share := 0
	if r.Demand >= busyDemand {
		part := float64(l.spare) * r.Demand / max(l.demand, l.nextDemand)
		if l.state.Front == anyone {
			part /= 2
		}
		l.carry += part
		share = int(l.carry)
		l.carry -= float64(share)
	}
	if l.state.Front == anyone {
		return min(max(share, l.batch())-r.Stock, l.leftOver())
	}
	return min(share, l.leftOver())
}

func (l *Ledger) heardFrom(from Holder, now Time) *account {
	a := l.account(from, l.settings)
	a.lastHeard = now
	a.Heard = now
	a.missingSince = 0
	a.Until = now + presumedDead + l.settings.span()
	return a
}

// Ask serves one visitor, if a slot is free that is not kept for an earlier one.
func (l *Ledger) Ask(ask Ask, now Time) Reply {
	a := l.heardFrom(ask.From, now)
	reply := Reply{State: l.state}
	place := ask.Cell.Minute
	switch {
	case l.settings.Policy != Leases:
		reply.Served = l.anywhere > 0
		if reply.Served {
			l.anywhere--
			l.issue(&reply, a, 1, place, now)
		}
	case place <= l.state.Front && l.free() > l.ahead(place):
		l.issue(&reply, a, 1, place, now)
		l.queue.move(Move{ask.Cell, -1})
		reply.Served = true
		reply.Dequeued = true
		if l.state.Front == anyone {
			l.issue(&reply, a, min(ask.Extra, l.batch()), anyone, now)
		}
	}
	return reply
}
