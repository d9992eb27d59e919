package core

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/eviction"
)

// priority is how much an instance's memory is wanted. A start displaces only instances of a lower priority than its own.
type priority uint8

const (
	idle priority = iota
	// popular is for an instance in regular use, and for a start whose request is only a guess.
	popular
	// awaited is for one that was just started or thawed for a request to come.
	awaited
	// needed is for a start that is certain to be used. It may displace any instance that has no request.
	needed
)

func (c *Core) priorityOf(now time.Duration, in *Instance) priority {
	awaitsRequest := (in.admitted == 0 || in.justThawed) && now-in.lastUsed < admission.ClaimWithin
	// A deploy's instance does not wait for any one visitor, and loses little by being frozen.
	losesLittle := in.cause == ForDeploy && !in.justThawed && c.freezable(in)
	switch {
	case awaitsRequest && !losesLittle:
		return awaited
	case in.version.worker.popularity.Busy(now):
		return popular
	}
	return idle
}

// victimChoice narrows which instances may lose their memory.
type victimChoice struct {
	below priority
	// account, if it is set, allows only that account's.
	account string
	// onlyFreezable leaves out those that would end.
	onlyFreezable bool
	// idleHostsToo makes an exception for hosts that may be asked to sleep.
	idleHostsToo bool
	// frozen chooses among the frozen ones, in place of those that run.
	frozen bool
}

// mayDisplace says whose memory an instance that awaits room may take.
func (in *Instance) mayDisplace() victimChoice {
	neverVisited := in.unclaimed(ForDeploy) && in.version.worker.popularity.Count == 0 && !in.IsHost()
	switch {
	case in.inFlight > 0, in.cause == ForAlarm:
	case in.state == AwaitingThaw || in.freezeAtOnce || neverVisited:
		return victimChoice{below: popular, onlyFreezable: true}
	case in.unclaimed(ForHandshake):
		return victimChoice{below: popular}
	}
	return victimChoice{below: needed}
}

func (c *Core) allows(now time.Duration, choice victimChoice, in *Instance) bool {
	return choice.frozen == (in.state == Frozen) && in.evictable(now) &&
		(choice.account == "" || in.account() == choice.account) &&
		(!choice.onlyFreezable || c.freezable(in) || choice.idleHostsToo && in.maySuggestSleep(now)) &&
		c.priorityOf(now, in) < choice.below
}

// lastResortAfter is how long memory must have been short before frozen instances are ended for it.
// Each frees little, and some running instance is nearly always idle within that time.
const lastResortAfter = time.Second

// chooseEitherKind prefers an instance that runs, as freezing loses less than ending. It takes a
// frozen one if there are too many, or if lastResort is set and no other will do.
func (c *Core) chooseEitherKind(now time.Duration, choice victimChoice, lastResort bool) *Instance {
	amongFrozen := victimChoice{below: needed, account: choice.account, frozen: true}
	if c.tooManyFrozen(choice.account, 0) {
		return c.chooseVictim(now, amongFrozen)
	}
	victim := c.chooseVictim(now, choice)
	if victim == nil && choice.below == needed && lastResort && !c.memoryIsComing() {
		return c.chooseVictim(now, amongFrozen)
	}
	return victim
}

// memoryIsComing reports whether some instance is about to give up its memory.
func (c *Core) memoryIsComing() bool { return slices.ContainsFunc(c.instances, beingFreed) }

// chooseVictim returns the allowed instance of the lowest rank, or nil.
func (c *Core) chooseVictim(now time.Duration, choice victimChoice) *Instance {
	var victim *Instance
	lowest := math.Inf(1)
	for i, rank := range c.ranks {
		if math.IsNaN(rank) {
			rank = c.rank(c.instances[i])
			c.ranks[i] = rank
		}
		if rank < lowest && c.allows(now, choice, c.instances[i]) {
			victim = c.instances[i]
			lowest = rank
		}
	}
	return victim
}

func (c *Core) rank(in *Instance) float64 {
	if in.state == Draining {
		return math.Inf(-1) // It is leaving anyway.
	}
	w := in.version.worker
	memory := cmp.Or(in.memory, w.memory)
	costOfReturn := in.startCost + in.wakeCost
	if c.freezable(in) {
		costOfReturn = eviction.ThawCost(memory, false)
	}
	return eviction.Rank(c.config.Policy, w.popularity, costOfReturn, memory)
}

// SetWakeCost is the event that a host's objects have been measured.
func (c *Core) SetWakeCost(in *Instance, cost time.Duration) {
	if in.state != Ended {
		in.wakeCost = cost
		c.ranks[in.index] = math.NaN()
	}
}

func (c *Core) popularityChanged(w *worker) {
	for _, v := range w.versions {
		for _, in := range v.instances {
			c.ranks[in.index] = math.NaN()
		}
	}
}
