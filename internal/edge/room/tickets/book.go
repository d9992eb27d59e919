package tickets

import "time"

// Account is what the ledger knows of a gate. It is stored, so that a ledger
// that takes over knows what is out before it has heard from anyone.
type Account struct {
	Holder
	// Slots are its tickets and sessions, and Recent those that count against the rate.
	Slots  int `json:"slots"`
	Recent int `json:"recent"`
	// Until is when none of them can be live, if the gate says no more.
	Until Time `json:"until"`
	// Heard is when it last called. Fences is set while it would stop renewing sessions if it were isolated.
	Heard  Time `json:"heard,omitempty"`
	Fences bool `json:"fences,omitempty"`
}

type account struct {
	Account
	// inherited is what an earlier ledger had out with the gate. It counts until the gate has told all.
	inherited Account
	// reportedUpTo is the time up to which the gate has reported everything.
	// lastHeard is when it last called this ledger, or 0 once it has left.
	reportedUpTo, lastHeard Time
	// missingSince is when its node was first found missing while it is silent, or 0.
	missingSince Time
}

type entry struct {
	Slot
	holder *account
	lapsed bool
}

// book lists every ticket and session, each with the gate that had it last.
type book struct {
	// allReportedUpTo is the time up to which every live node has reported, or 0 if one has no gate.
	allReportedUpTo Time

	now      Time
	accounts map[Holder]*account
	entries  []entry
	index    map[uint64]int
	// taken counts against the total and recent against the rate. active leaves out unspent tickets.
	taken, recent, active int
}

// account returns a gate's account, and opens one if need be. A new gate on a node means that the earlier one has gone.
func (b *book) account(h Holder, s Settings) *account {
	a := b.accounts[h]
	if a == nil {
		for _, earlier := range b.accounts {
			if earlier.Name == h.Name {
				earlier.leave(b.now, s)
			}
		}
		a = &account{Account: Account{Holder: h, Until: b.now + presumedDead + s.span()}}
		b.accounts[h] = a
	}
	return a
}

// leave notes that the gate renews no more sessions.
func (a *account) leave(now Time, s Settings) {
	a.Until = min(a.Until, now+s.span()+margin)
	a.lastHeard = 0
	a.Fences = false
}

// count adds an entry to the sums, or with -1 takes it out. It reports whether the entry is in any.
func (b *book) count(e *entry, sign int) bool {
	live := !e.Ended && !e.lapsed
	if live {
		b.taken = b.taken + sign
		e.holder.Slots = e.holder.Slots + sign
		if e.Since != 0 {
			b.active += sign
		}
	}
	// An unspent ticket may be spent at any moment, so it counts against the rate too.
	recent := live
	if e.Since != 0 {
		recent = b.now <= e.Since+time.Minute
	}
	if recent {
		b.recent = b.recent + sign
		e.holder.Recent = e.holder.Recent + sign
	}
	return live || recent
}

func (b *book) countInherited(a *account, sign int) {
	b.taken = b.taken + sign*a.inherited.Slots
	b.active = b.active + sign*a.inherited.Slots
	b.recent = b.recent + sign*a.inherited.Recent
}

// merge takes in news of a slot, in any order, and returns the slot before and after.
func (b *book) merge(news Slot, with *account) (before, after Slot) {
	i, known := b.index[news.ID]
	if !known {
		i = len(b.entries)
		b.index[news.ID] = i
		b.entries = append(b.entries, entry{Slot: Slot{ID: news.ID}, holder: with, lapsed: true})
	}
	e := &b.entries[i]
	before = e.Slot
	b.count(e, -1)
	if news.Until > e.Until || news.Until == e.Until && news.PassedTo != nil {
		e.Until = news.Until
		e.holder = with
		e.lapsed = false
	}
	e.Since = max(e.Since, news.Since)
	e.Ended = e.Ended || news.Ended
	b.count(e, 1)
	return before, e.Slot
}

// age ends the slots whose time has passed, unless their gates may have renewed them unheard.
func (b *book) age(now Time) {
	b.now = now
	b.taken = 0
	b.recent = 0
	b.active = 0
	for _, a := range b.accounts {
		a.Slots = 0
		a.Recent = 0
		if a.Until < now {
			a.inherited.Slots = 0
		}
		if a.inherited.Until < now {
			a.inherited.Recent = 0
		}
		b.countInherited(a, 1)
	}
	for i := len(b.entries) - 1; i >= 0; i-- {
		e := &b.entries[i]
		end := e.Until + margin
		// A gate renews a session by its own clock, which is the clock of its reports. So that needs no margin.
		nobodyRenewed := e.Until < min(b.allReportedUpTo, e.holder.reportedUpTo)
		e.lapsed = nobodyRenewed || end < now && (e.Ended || end < e.holder.reportedUpTo || e.holder.Until < now)
		if !b.count(e, 1) && e.lapsed {
			b.remove(i)
		}
	}
	for holder, a := range b.accounts {
		if a.Until < now && a.Slots+a.Recent+a.inherited.Recent == 0 {
			delete(b.accounts, holder)
		}
	}
}

// remove deletes an entry by moving the last one into its position.
func (b *book) remove(i int) {
	removed := b.entries[i].ID
	last := len(b.entries) - 1
	b.entries[i] = b.entries[last]
	b.index[b.entries[i].ID] = i
	b.entries = b.entries[:last]
	delete(b.index, removed)
}
