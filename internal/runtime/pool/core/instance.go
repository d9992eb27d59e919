package core

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// State is where an instance is in its life. The table below it has every change that can happen.
type State uint8

const (
	// Preparing means that its manifest is being read.
	Preparing State = iota
	// AwaitingRoom means that it waits for memory.
	AwaitingRoom
	// Loading means that its process runs the Worker's top-level code.
	Loading
	// Serving means that it takes requests.
	Serving
	// Evicting means that it is idle, and is being asked whether it has waitUntil work, before it is
	// frozen or ended. It still takes requests, and one that comes before the answer saves it.
	Evicting
	// Freezing means that its memory is being saved. In this state and the next three, its requests wait.
	Freezing
	// Frozen means that its process is stopped, and its memory is in an image.
	Frozen
	// AwaitingThaw means that it is frozen, and waits for memory.
	AwaitingThaw
	// Thawing means that its memory is being written back.
	Thawing
	// Draining means that it takes no new requests, and finishes those that it has.
	Draining
	// Finishing means that it has drained, and is being asked whether it has waitUntil work.
	Finishing
	// HandingOver means that it is a host, takes no new requests, and is giving up its objects.
	HandingOver
	// Ended means that the pool has let go of it.
	Ended
)

var transitions = [...][]State{
	Preparing:    {AwaitingRoom, Ended},
	AwaitingRoom: {Loading, Ended},
	Loading:      {Serving, Ended},
	Serving:      {Evicting, Freezing, Draining, HandingOver, Ended},
	Evicting:     {Serving, Freezing, Finishing, Ended},
	Freezing:     {Frozen, Thawing, Ended},
	Frozen:       {AwaitingThaw, Ended},
	AwaitingThaw: {Thawing, Frozen, Ended},
	Thawing:      {Serving, Ended},
	Draining:     {Finishing, Ended},
	Finishing:    {Draining, Ended},
	HandingOver:  {Draining, Ended},
	Ended:        {},
}

func (s State) String() string {
	return [...]string{
		"preparing", "awaiting-room", "loading", "serving", "evicting", "freezing", "frozen", "awaiting-thaw",
		"thawing", "draining", "finishing", "handing-over", "ended",
	}[s]
}

func (s State) starting() bool { return s <= Loading }

// suspended reports whether the instance is frozen, or on its way into that or out of it.
func (s State) suspended() bool { return s >= Freezing && s <= Thawing }

// running reports whether the instance has a process that has finished loading, and is not suspended.
func (s State) running() bool { return s >= Serving && s < Ended && !s.suspended() }

// takesRequests reports whether the instance is one of its version's, which new requests choose among.
func (s State) takesRequests() bool { return s <= Thawing }

// Cause is why an instance was started. The values are labels of hearth_starts_total.
type Cause string

// Only ForRequest has a request waiting from the beginning.
const (
	ForRequest   Cause = "request"
	ForLoad      Cause = "load"
	ForHandshake Cause = "handshake"
	ForDeploy    Cause = "deploy"
	ForHandOff   Cause = "handoff"
	ForAlarm     Cause = "alarm"
	ForFill      Cause = "fill"
)

// Reason is why an instance ends.
type Reason string

const (
	// Retired means that it was not needed any more.
	Retired Reason = "retired"
	// Evicted means that its memory was needed.
	Evicted Reason = "evicted"
	// NoRoom means that it never started, as no memory could be freed.
	NoRoom Reason = "no-room"
	// NodeFault means that it never started, as its code could not be read or its process made.
	NodeFault Reason = "node-fault"
	// LostFrozen means that its process or its image was lost while it was frozen.
	LostFrozen Reason = "lost-frozen"
	// NodeStopped means that the node ran out of time to let it finish.
	NodeStopped Reason = "node-stopped"
)

// These reasons are crashes. Their values are labels of hearth_crashes_total.
const (
	OverCPU     Reason = "cpu"
	OverMemory  Reason = "memory"
	BrokenStart Reason = "start"
	// Exit means that the process ended by itself.
	Exit Reason = "exit"
)

// IsCrash reports whether the instance failed, as opposed to being ended in the pool's normal work.
func (r Reason) IsCrash() bool {
	return r == OverCPU || r == OverMemory || r == BrokenStart || r == Exit
}

// Instance is one process of a Worker's version, a host too, from before it starts until it has ended.
type Instance struct {
	// Driver is for the driver's own data. The core does not read it.
	Driver any

	version *version
	index   int // in Core.instances
	cause   Cause
	state   State
	reason  Reason
	// serial is its place among all that the node has had.
	serial uint64

	// memory is what it counts for in the budget. While it awaits room, it is what it asks for.
	memory    int64
	startCost time.Duration
	// wakeCost is what its successor would spend on opening its objects.
	wakeCost time.Duration
	lastUsed time.Duration
	// hintedAt is when a hint last found it quiet.
	hintedAt time.Duration
	// hasServed is set once it has answered a request well.
	hasServed bool
	// keepUntil is a time before which it is not evicted.
	keepUntil time.Duration

	// While it awaits room, waitingSince is when that began, and victim was last evicted for it.
	waitingSince time.Duration
	victim       *Instance

	// disk is the size of its image, or while it freezes the most that this may be.
	disk       int64
	compressed bool
	// thawedMemory is what it will need to run again, while it is frozen.
	thawedMemory int64
	// freezeAtOnce is set if it starts only to be frozen. thawWanted is set if a request was
	// expected while it froze, and justThawed until the first one comes after a thaw.
	freezeAtOnce, thawWanted, justThawed bool

	// These are for a host. parked is set from the end of its load until it has joined, if it is frozen in between.
	parked                       bool
	suggestedAt, suggestionPause time.Duration
	objects                      openObjects

	// admitted counts all the requests that it has had. admittedWhenAsked is the count at the last AskIfDone.
	admitted, admittedWhenAsked uint64
	// inFlight counts its requests that are not released, and unanswered those whose response has not begun.
	inFlight, unanswered int
	// oldest and newest are the ends of the list of those in flight.
	oldest, newest *Request

	meter  meter
	window window
	turns  turns
}

// Ref is the version that it runs.
func (in *Instance) Ref() catalog.Ref { return in.version.ref }

// State is where it is in its life.
func (in *Instance) State() State { return in.state }

// Cause is why it was started.
func (in *Instance) Cause() Cause { return in.cause }

// Reason is why it is handing over or has ended. It is empty until then.
func (in *Instance) Reason() Reason { return in.reason }

// IsHost reports whether it runs objects, in place of handlers.
func (in *Instance) IsHost() bool { return in.version.ref.Host }

// Quarantined reports whether it takes only suspects of passing a limit.
func (in *Instance) Quarantined() bool { return in.version.quarantine }

// Memory is what it counts for in the budget, in bytes. Until it is Loading, that is only what it will ask for.
func (in *Instance) Memory() int64 { return in.memory }

// Disk is what its image counts for in the disk budget, in bytes.
func (in *Instance) Disk() int64 { return in.disk }

// Compressed reports whether its image is, or is to be, compressed.
func (in *Instance) Compressed() bool { return in.compressed }

// StartCost is the time that its start took.
func (in *Instance) StartCost() time.Duration { return in.startCost }

// Admitted counts the requests that it has been given.
func (in *Instance) Admitted() uint64 { return in.admitted }

// InFlight counts those that have not been released.
func (in *Instance) InFlight() int { return in.inFlight }

// IdleFor is the time since it last had a request, or 0 while it has one or is starting.
func (in *Instance) IdleFor(now time.Duration) time.Duration {
	if in.inFlight > 0 || in.state.starting() {
		return 0
	}
	return now - in.lastUsed
}

func (in *Instance) account() string { return in.version.worker.key.Account() }

// unclaimed reports whether it was started for this cause, and has never had a request.
func (in *Instance) unclaimed(cause Cause) bool { return in.cause == cause && in.admitted == 0 }

// setState is the only place where an instance's state changes.
func (c *Core) setState(in *Instance, next State) {
	if !slices.Contains(transitions[in.state], next) {
		panic(fmt.Sprintf("an instance cannot go from %s to %s", in.state, next))
	}
	if in.state.takesRequests() && !next.takesRequests() {
		in.version.remove(in)
	}
	// Whatever comes next needs the process to run.
	c.setPaused(in, false)
	c.countState(in, -1)
	in.state = next
	c.countState(in, +1)
	c.ranks[in.index] = math.NaN()
}

func (v *version) remove(in *Instance) {
	v.instances = slices.DeleteFunc(v.instances, func(other *Instance) bool { return other == in })
	if len(v.instances) == 0 {
		w := v.worker
		w.versions = slices.DeleteFunc(w.versions, func(other *version) bool { return other == v })
	}
}
