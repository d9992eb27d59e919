package core

// Action is something that the driver must do. All but Resume are about an instance.
type Action struct {
	Kind     ActionKind
	Instance *Instance
	Request  *Request
}

// ActionKind says what to do, and with which event to report back.
type ActionKind uint8

const (
	// Prepare asks for the version's manifest to be read. Report Prepared or Failed.
	Prepare ActionKind = iota
	// Launch asks for a process, now that its memory is reserved. Report Started or Failed.
	Launch
	// Ping asks for a question to be sent through the process's event loop. Report Pinged.
	Ping
	// AskIfDone asks whether the process still has waitUntil work. Report AnsweredIfDone.
	AskIfDone
	// HandOver asks for a host to give up its objects. Report HandedOver.
	HandOver
	// Kill says that the instance has ended, for its Reason. Kill its process, if it has one.
	Kill
	// Resume says that a request's wait is over, with its Outcome.
	Resume
	// Freeze asks for the process's memory to go to an image of at most Instance.Disk, Compressed or not.
	// Report Frozen or Failed.
	Freeze
	// CancelFreeze asks for that to be given up, if it is not too late. Then report Thawed in place of Frozen.
	CancelFreeze
	// Thaw asks for a frozen process to go on, now that its memory is reserved. Report Thawed or Failed.
	Thaw
	// SuggestSleep says that a host's memory is wanted, and not yet needed. Retire it if it has nothing in flight.
	SuggestSleep
	// Pause asks for the process to be kept off the cores, and Continue ends that. Neither may block.
	Pause
	Continue
)

func (k ActionKind) String() string {
	return [...]string{
		"prepare", "launch", "ping", "ask-if-done", "hand-over", "kill", "resume", "freeze", "cancel-freeze", "thaw", "suggest-sleep",
		"pause", "continue",
	}[k]
}

// NextAction takes the oldest action that has not been carried out. The driver may report
// further events before it has taken them all.
func (c *Core) NextAction() (_ Action, ok bool) {
	if c.nextAction == len(c.actions) {
		clear(c.actions)
		c.actions = c.actions[:0]
		c.nextAction = 0
		return Action{}, false
	}
	c.nextAction++
	return c.actions[c.nextAction-1], true
}

func (c *Core) emit(kind ActionKind, in *Instance) {
	c.actions = append(c.actions, Action{Kind: kind, Instance: in})
}

func (c *Core) resume(r *Request, outcome Outcome) {
	r.outcome = outcome
	c.actions = append(c.actions, Action{Kind: Resume, Instance: r.instance, Request: r})
}
