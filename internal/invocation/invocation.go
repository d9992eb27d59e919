package invocation

import (
	"crypto/rand"
	"encoding/hex"
	mathrand "math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const (
	// BackgroundLimit is how long waitUntil work keeps an invocation open after its response.
	BackgroundLimit = 30 * time.Second
	// controlLineDelay is how long a control line may trail the response that it was written before.
	controlLineDelay = 100 * time.Millisecond
	// stoppedHandlerWait is how long to wait for a control line that is owed, but may never come:
	// workerd stops a handler that hangs, or whose caller has gone, and it then writes nothing.
	stoppedHandlerWait = 2 * time.Second
)

// phase is where an invocation is in its life. Its handle is good until it has ended.
type phase uint8

const (
	running phase = iota
	// released means that its response or session is over, and only waitUntil work may be left.
	released
	ended
)

// background is what the node knows of an invocation's waitUntil work.
//
// The shim tells of it in two ways, which can arrive in either order: by a header of the response,
// and by control lines on standard output. A line wins, since only a line can tell of the work's end.
type background uint8

const (
	// noWork means that nothing has told of any.
	noWork background = iota
	// lineOwed means that nothing has told of any, but the invocation is traced, so a line will tell of its end.
	lineOwed
	// announced means that the response's header told of work, and no line has come yet.
	announced
	// working and finished are what the last line said.
	working
	finished
)

// Invocation is one run of a handler.
type Invocation struct {
	Context
	// Handle is how the instance names it in its calls.
	Handle string

	caller      *Caller
	subrequests int
	responded   bool
	phase       phase
	background  background
	timer       *time.Timer

	trace  *Trace // nil if nobody wants it
	report func(*Context, *Trace)
}

// generators are strong enough for secrets, and spare each ID a system call.
var generators = sync.Pool{New: func() any {
	var seed [32]byte
	rand.Read(seed[:])
	return mathrand.NewChaCha8(seed)
}}

// NewID returns a name that cannot be guessed.
func NewID() string {
	generator := generators.Get().(*mathrand.ChaCha8)
	defer generators.Put(generator)
	var id [12]byte
	_, _ = generator.Read(id[:])
	return hex.EncodeToString(id[:])
}

// Open begins an invocation. If there is a trace, report gets it at the end.
func (c *Caller) Open(context Context, trace *Trace, report func(*Context, *Trace)) *Invocation {
	context.Limits = context.Limits.Within(c.limits)
	in := &Invocation{
		Context:    context,
		Handle:     NewID(),
		caller:     c,
		phase:      running,
		background: noWork,
		trace:      trace,
		report:     report,
	}
	if trace != nil {
		in.background = lineOwed
	}
	// A visitor's fetch() without a handle would take on this one's depth, and with steady traffic
	// a Worker that fetches itself would get deeper and deeper.
	if context.ByURL {
		c.needsContext.Store(true)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open[in.Handle] = in
	c.count = hostCount{}
	return in
}

// Worker is the one that runs.
func (in *Invocation) Worker() catalog.WorkerKey { return in.caller.Worker }

// Description is what the shim is told of an invocation.
type Description struct {
	Handle string `json:"handle"`
	Traced bool   `json:"traced,omitempty"`
	Record string `json:"record,omitempty"`
	// Called is set if an exception goes back to a Worker, not to a visitor.
	Called bool `json:"called,omitempty"`
	Entry
}

// Description returns what the shim is told.
func (in *Invocation) Description() Description {
	return Description{
		Handle: in.Handle,
		Traced: in.trace != nil,
		Record: in.Record(),
		Called: in.Depth > 1 && !in.ByURL,
		Entry:  in.Entry,
	}
}

// Record is the invocation's ID in the kept logs. It has too little of the handle to stand for that.
func (in *Invocation) Record() string { return in.Ray + "/" + in.Handle[:8] }

// Responded records a response's head, or with a status of 0 the return of a session's first call.
// hasWork is set if that said that waitUntil work goes on.
func (in *Invocation) Responded(status int, hasWork bool) {
	in.caller.mu.Lock()
	defer in.caller.mu.Unlock()
	in.responded = true
	// A control line is newer than the head, even if it was read first.
	heardLine := in.background == working || in.background == finished
	if hasWork && !heardLine {
		in.background = announced
	}
	if status != 0 && in.trace != nil && in.trace.Event.Request != nil {
		in.trace.Event.Response = &ResponseInfo{status}
	}
}

// Release says that the response or the session is over. The outcome is empty unless it failed.
func (in *Invocation) Release(outcome string) {
	in.caller.mu.Lock()
	defer in.caller.mu.Unlock()
	if outcome != "" {
		in.failLocked(outcome)
	}
	if in.phase == ended {
		return
	}
	in.phase = released
	// An object's work is never its caller's, so no line follows an untraced call to a host.
	awaitsLine := in.Entry.IsRPC() && (in.Entry.Event != EventHosted || in.trace != nil)
	switch wait := waitAfterRelease(in.background, awaitsLine, outcome != ""); wait {
	case 0:
		in.endLocked()
	case BackgroundLimit:
		in.timer = time.AfterFunc(wait, in.backgroundTimedOut)
	default:
		in.timer = time.AfterFunc(wait, in.lineTimedOut)
	}
}

// waitAfterRelease is how long an invocation stays open for a line that tells of its end.
func waitAfterRelease(known background, isRPC, failed bool) time.Duration {
	switch known {
	case working:
		return BackgroundLimit
	case announced, lineOwed:
		// An RPC session has no header, so its silence does not mean that the handler was stopped.
		if !failed && (known == announced || isRPC) {
			return BackgroundLimit
		}
		return stoppedHandlerWait
	}
	if isRPC {
		// With no header to tell of work, a line that does may still be on its way.
		return controlLineDelay
	}
	return 0
}

// lineTimedOut ends one of the short waits. If a line has told of work meanwhile, the long one follows.
func (in *Invocation) lineTimedOut() {
	in.caller.mu.Lock()
	defer in.caller.mu.Unlock()
	if in.phase == ended {
		return
	}
	if in.background == working {
		in.timer = time.AfterFunc(BackgroundLimit, in.backgroundTimedOut)
		return
	}
	// workerd answers 500 for a handler that it has stopped as hung.
	if in.background != finished && in.trace != nil && in.trace.status() == http.StatusInternalServerError {
		in.failLocked(Threw)
	}
	in.endLocked()
}

func (in *Invocation) backgroundTimedOut() {
	in.caller.mu.Lock()
	defer in.caller.mu.Unlock()
	in.endLocked()
}

// failLocked sets the trace's outcome, unless it has one that says more.
func (in *Invocation) failLocked(outcome string) {
	if t := in.trace; t != nil && !t.reported && (t.Outcome == OK || t.Outcome == Canceled || t.Outcome == Unknown) {
		t.Outcome = outcome
	}
}

// endLocked makes the handle worthless. A trace is reported a moment later, when its last lines have arrived.
func (in *Invocation) endLocked() {
	if in.phase == ended {
		return
	}
	in.phase = ended
	if in.timer != nil {
		in.timer.Stop()
	}
	if in.trace == nil {
		delete(in.caller.open, in.Handle)
		return
	}
	in.trace.WallTime = time.Now().UnixMilli() - in.trace.Timestamp
	time.AfterFunc(controlLineDelay, func() {
		in.caller.mu.Lock()
		delete(in.caller.open, in.Handle)
		in.trace.reported = true
		in.caller.mu.Unlock()
		in.report(&in.Context, in.trace)
	})
}

// AddChild records in the trace that the invocation calls a Worker with the next context, so
// that a collector knows to wait for that one's trace. Call the result if the call fails. in may be nil.
func (in *Invocation) AddChild(worker catalog.WorkerKey, next *Context) (failed func(ChildState)) {
	untraced := func(ChildState) {}
	if in == nil {
		return untraced
	}
	in.caller.mu.Lock()
	defer in.caller.mu.Unlock()
	t := in.trace
	if t == nil || t.reported || len(next.Tails) == 0 {
		next.Tails = nil
		return untraced
	}
	if len(t.Children) >= MaxTraces {
		t.Truncated = true
		next.Tails = nil
		return untraced
	}
	next.Span = NewID()
	at := len(t.Children)
	t.Children = append(t.Children, Child{Span: next.Span, Script: worker.Name(), Tails: len(next.Tails)})
	return func(state ChildState) {
		in.caller.mu.Lock()
		defer in.caller.mu.Unlock()
		if !t.reported {
			t.Children[at].State = state
		}
	}
}
