package core

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// The kernel shares the cores among processes, so an account with many busy Workers would get many shares. An unprivileged node
// can lower a process's priority, but cannot raise it again. So when more processes want a core than there are cores, those
// of the accounts with the most take turns: some run until the next tick, and the others are paused.

const (
	// An instance contends for a core once it has wanted one at minDemand more ticks than not. So one that
	// has little to do is never paused, and one that is busy is not let off for a moment's rest.
	minDemand, maxDemand = 2, 4
	// A process goes on after so long, whatever its share. A host has timers by which it stays in its group.
	maxPause, maxHostPause = time.Second, 300 * time.Millisecond
)

// turns is an instance's part in the sharing of cores.
type turns struct {
	demand int
	paused bool
	// lastTurn is the last tick from which it ran while it contended.
	lastTurn time.Duration
}

// chooseWhomToAsk marks the readings that should say whether their processes are runnable. That is worth
// a system call only for a process that has work, on a node with more of those than cores.
func (c *Core) chooseWhomToAsk(now time.Duration, readings []Reading) {
	hasWork := func(in *Instance) bool {
		return in.unanswered > 0 || in.turns.demand > 0 || now-in.meter.lastRan <= 2*TickEvery
	}
	count := 0
	for _, reading := range readings {
		if hasWork(reading.Instance) {
			count++
		}
	}
	for i, reading := range readings {
		readings[i].AskIfRunnable = count > c.config.Cores && hasWork(reading.Instance) && !reading.Instance.turns.paused
	}
}

// shareCores decides, at a tick, which of the contending instances run until the next.
func (c *Core) shareCores(now time.Duration, readings []Reading) {
	var contenders []*Instance
	for _, reading := range readings {
		in := reading.Instance
		switch t := &in.turns; {
		case !in.state.running():
		case t.paused:
			contenders = append(contenders, in)
		case !reading.Runnable:
			t.demand = max(t.demand-1, 0)
		default:
			t.demand = min(t.demand+1, maxDemand)
			if t.demand >= minDemand {
				contenders = append(contenders, in)
			}
		}
	}
	if len(contenders) == 0 {
		return
	}
	runs := c.chooseTurns(contenders)
	for _, in := range contenders {
		limit := maxPause
		if in.IsHost() {
			limit = maxHostPause
		}
		mayRun := runs[in] || in.turns.paused && now-in.turns.lastTurn >= limit
		if mayRun || in.turns.lastTurn == 0 {
			in.turns.lastTurn = now
		}
		c.setPaused(in, !mayRun)
	}
}

// levels name the parties that share, from the top down. An account's own Workers and its namespaces are
// equals, so that a dispatcher is not just one among its user Workers. Then come the Workers of a namespace.
var levels = []func(*Instance) string{
	(*Instance).account,
	func(in *Instance) string { return cmp.Or(in.Ref().Worker.Namespace(), string(in.Ref().Worker)) },
	func(in *Instance) string { return string(in.Ref().Worker) },
}

// chooseTurns returns the contenders that run. Each account has at least one, and none has
// more than it takes to fill the cores. On a node with one account, the same holds for its user Workers.
func (c *Core) chooseTurns(contenders []*Instance) map[*Instance]bool {
	runs := map[*Instance]bool{}
	level := 0
	if len(c.usedBy) <= 1 {
		level = len(levels) - 1
		for _, in := range contenders {
			runs[in] = in.Ref().Worker.Namespace() == ""
		}
		contenders = slices.DeleteFunc(slices.Clone(contenders), func(in *Instance) bool { return runs[in] })
	}
	parties := partiesOf(contenders, level)
	most := 1
	for filled(parties, most) < min(c.config.Cores, len(contenders)) {
		most++
	}
	for _, party := range parties {
		giveTurns(party, level+1, min(most, len(party)), runs)
	}
	return runs
}

// filled counts the instances that run, if no party has more than most.
func filled(parties [][]*Instance, most int) (count int) {
	for _, party := range parties {
		count += min(len(party), most)
	}
	return count
}

// giveTurns lets count of a party's instances run, spread evenly over the parties within it.
func giveTurns(party []*Instance, level, count int, runs map[*Instance]bool) {
	if count == len(party) {
		for _, in := range party {
			runs[in] = true
		}
		return
	}
	within := partiesOf(party, level)
	given := make([]int, len(within))
	for i := 0; count > 0; i = (i + 1) % len(within) {
		if given[i] < len(within[i]) {
			given[i]++
			count--
		}
	}
	for i, inner := range within {
		if given[i] > 0 {
			giveTurns(inner, level+1, given[i], runs)
		}
	}
}

// partiesOf groups instances at a level, and below the last has each alone. The party whose last turn is longest ago comes first.
func partiesOf(instances []*Instance, level int) (parties [][]*Instance) {
	if level == len(levels) {
		parties = slices.Collect(slices.Chunk(instances, 1))
	} else {
		byName := map[string][]*Instance{}
		for _, in := range instances {
			byName[levels[level](in)] = append(byName[levels[level](in)], in)
		}
		parties = slices.Collect(maps.Values(byName))
	}
	lastTurn := func(party []*Instance) (last time.Duration) {
		for _, in := range party {
			last = max(last, in.turns.lastTurn)
		}
		return last
	}
	slices.SortFunc(parties, func(a, b []*Instance) int {
		return cmp.Or(cmp.Compare(lastTurn(a), lastTurn(b)), cmp.Compare(a[0].serial, b[0].serial))
	})
	return parties
}

func (c *Core) setPaused(in *Instance, paused bool) {
	if in.turns.paused == paused {
		return
	}
	in.turns.paused = paused
	if paused {
		c.emit(Pause, in)
	} else {
		c.emit(Continue, in)
	}
}
