// Package tickets decides who enters a waiting room's site.
//
// A slot is the capacity for one visitor on the site. A room has one Ledger, its
// global counter, which hands out free slots as tickets. Each node has a Gate,
// which spends tickets on visitors and reports to the ledger once a second. One
// gate in each data center is also the local counter, which the other gates
// there ask before they call the ledger far away.
//
// A waiting visitor has a place, which is the minute of their arrival, and gets
// a turn whenever their page reloads.
//
// The package is pure: the time, random numbers and the calls between gates and
// ledger are passed in, so that the simulator runs the same code as a node.
package tickets

import (
	"math"
	"time"
)

// Time counts from 1970, or from the start of a simulation.
type Time = time.Duration

// Policy is a way to hand out free slots.
type Policy string

// The policies. Only Leases promises never to exceed a limit.
const (
	Even     Policy = "even"
	Curve    Policy = "curve"
	Counters Policy = "counters"
	Leases   Policy = "leases"
)

// The queueing methods.
const (
	FIFO        = "fifo"
	Random      = "random"
	Passthrough = "passthrough"
	Reject      = "reject"
)

const (
	// Refresh is the longest time between a waiting visitor's turns.
	Refresh = 20 * time.Second
	// ReportEvery is how often a gate reports, and the ledger ticks.
	ReportEvery = time.Second
	// PlaceKept is how long after a missed turn a visitor still has their place.
	PlaceKept = 5 * time.Minute

	// ticketLife is how long a gate may keep a ticket unspent.
	ticketLife = 10 * time.Second
	// margin covers a report on its way, and clocks that differ by a second.
	margin = 3 * time.Second
	// presumedDead is how long a silent node may be thought to renew its visitors' sessions, unless more is known of it.
	presumedDead = 10 * time.Minute
	// busyDemand is the demand at which a scarce ticket is better sent ahead than fetched.
	busyDemand = 0.15
)

// Minute is a place in the queue: the minute of arrival. Visitors of one minute are equals.
type Minute int32

// anyone is later than every place, and stands for newcomers too.
const anyone Minute = math.MaxInt32

// MinuteOf returns the place of someone who arrives at t.
func MinuteOf(t Time) Minute { return Minute(t/time.Minute) + 1 }

// Settings are a room's, at one moment.
type Settings struct {
	Policy           Policy
	Total, PerMinute int
	Session          Time
	NoRenewal        bool
	Method           string
	// Closed makes every newcomer wait.
	Closed bool
	// Place, if set, is given to every newcomer, which shuffles them.
	Place Minute
}

// span is the life of a fresh cookie. The extra lets most requests pass without a new one.
func (s Settings) span() Time {
	if s.NoRenewal {
		return s.Session
	}
	return s.Session + min(s.Session/120, 10*time.Second)
}

// Visitor is what the cookie holds. The zero value is a newcomer.
type Visitor struct {
	// ID is the ticket's once the visitor is admitted.
	ID     uint64
	Minute Minute
	// Due is a waiting visitor's next turn.
	Due Time
	// Since and Until bound an admitted visitor's session.
	Since, Until Time
}

// Holder names a gate. A node that starts again has another ID.
type Holder struct {
	Name       string `json:"name"`
	Datacenter string `json:"datacenter"`
	ID         uint64 `json:"id"`
}

// Ticket is a free slot, good for one visitor whose place is no later than For.
type Ticket struct {
	ID    uint64
	Until Time
	For   Minute
}

// Slot tells what became of a ticket. Telling it twice does no harm.
type Slot struct {
	ID uint64
	// Since is zero while the ticket is unspent.
	Since Time `json:",omitempty"`
	Until Time
	// Ended is set for a ticket given back, or a session revoked.
	Ended bool `json:",omitempty"`
	// PassedTo is the gate that a local counter gave the ticket to.
	PassedTo *Holder `json:",omitempty"`
}

// Report is what a gate tells the ledger.
type Report struct {
	From Holder
	At   Time
	// Term is that of the ledger which the gate last heard. Complete says that this ledger now has all its slots.
	Term     uint64
	Complete bool
	Leaving  bool
	// Fences is set if the gate stops renewing sessions when it is isolated.
	Fences bool `json:",omitempty"`
	Slots  []Slot
	Moves  []Move
	// Demand is how many visitors a second could have used a ticket, lately. Stock is how many the gate holds.
	Demand float64
	Stock  int
}

// Ask is a call for a visitor who is waiting for the answer.
type Ask struct {
	From Holder
	// Cell is where the visitor is counted. A newcomer has the place anyone.
	Cell Cell
	// Extra is how many more tickets the gate could use.
	Extra int
}

// Reply answers a report or an ask.
type Reply struct {
	State   *State
	Tickets []Ticket
	// Served says that the first ticket is the asking visitor's, and Dequeued that the
	// ledger has taken them off its count.
	Served, Dequeued bool
}

// State is the ledger's view, which gates act on. Nothing in it may be changed.
type State struct {
	Term   uint64
	Active int
	Line   Line
	// Reserved is the last place for which everyone has a slot kept.
	// The JSON name is the one that released nodes send.
	Reserved Minute `json:"Sure"`
	// Front is the last place that competes for the rest, and Chance the odds of one turn.
	Front  Minute
	Chance float64
	// Soon is the last place that is about to be reserved. Its turns come twice as
	// often, so that a kept slot is idle less.
	Soon Minute
	// Pace is how many left the queue for the site in a minute, lately. It is 0 if not known.
	Pace    float64
	Revoked []Slot
	Plan    Plan
}
