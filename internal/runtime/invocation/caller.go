package invocation

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	// HoldLimit is how long waitUntil work keeps an invocation open after its response.
	HoldLimit = 30 * time.Second
	// noteDelay is how long a note may trail the response that it was written before.
	noteDelay = 100 * time.Millisecond
	// NoHandle stands in a ticket from code that runs for no invocation.
	NoHandle = "-"
)

// Caller is an instance, as the source of calls.
type Caller struct {
	Worker   catalog.WorkerKey
	Version  string
	Manifest blob.ID
	// Bindings are those that the node serves, by name.
	Bindings map[string]*catalog.Binding
	// NeedsContext is set if every invocation must have one, a visitor's too.
	NeedsContext bool

	limits Limits
	// hasObjects is set if Durable Objects may call, which no invocation is to blame for.
	hasObjects bool
	logged     bool // the last line was the note of a log
	mu         sync.Mutex
	open       map[string]*Invocation
}

// NewCaller returns the caller for an instance of a version.
func NewCaller(m *catalog.Manifest, id blob.ID) *Caller {
	c := &Caller{Worker: m.Worker, Version: m.Version, Manifest: id, Bindings: map[string]*catalog.Binding{}, open: map[string]*Invocation{}}
	c.hasObjects = len(m.Classes) > 0
	if m.Subrequests > 0 {
		c.limits.Subrequests, c.NeedsContext = new(m.Subrequests), true
	}
	for _, b := range m.Bindings {
		if b.Target != nil {
			c.Bindings[b.Name], c.NeedsContext = &b, c.NeedsContext || b.CallsWorker() || b.Type == catalog.BindObjects && m.Class(b.Target.ID) == nil
		}
	}
	return c
}

// Invocation is one run of a handler.
type Invocation struct {
	Context
	Handle string

	caller      *Caller
	subrequests int
	// The handle is good until the invocation is released and not held.
	released, held, ended bool
	// promised is set if the response said that it is held, and heard once a note has said whether.
	promised, heard bool
	timer           *time.Timer

	trace  *Trace // nil if nobody wants it
	report func(*Context, *Trace)
}

// NewID returns a name that cannot be guessed.
func NewID() string {
	var id [12]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// Open begins an invocation. If there is a trace, report gets it at the end.
func (c *Caller) Open(context Context, trace *Trace, report func(*Context, *Trace)) *Invocation {
	context.Limits = context.Limits.Within(c.limits)
	in := &Invocation{Context: context, Handle: NewID(), caller: c, trace: trace, report: report, held: trace != nil}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open[in.Handle] = in
	return in
}

// Worker is the one that runs.
func (in *Invocation) Worker() catalog.WorkerKey { return in.caller.Worker }

// Envelope is what the instance is told, to be sent as JSON.
func (in *Invocation) Envelope() any {
	return struct {
		Handle string `json:"handle"`
		Traced bool   `json:"traced,omitempty"`
		Called bool   `json:"called,omitempty"`
		Entry
	}{in.Handle, in.trace != nil, in.Depth > 1, in.Entry}
}

// Responded records a response's head. held says that waitUntil work goes on.
func (in *Invocation) Responded(status int, held bool) {
	in.caller.mu.Lock()
	defer in.caller.mu.Unlock()
	// A note is the later word.
	if in.promised = held; !in.heard {
		in.held = in.held || held
	}
	if in.trace != nil && in.trace.Event.Request != nil {
		in.trace.Event.Response = &ResponseInfo{status}
	}
}

// Release says that the response or the session has ended, with an outcome if not well.
func (in *Invocation) Release(outcome string) {
	in.caller.mu.Lock()
	defer in.caller.mu.Unlock()
	if in.released = true; outcome != "" {
		in.fail(outcome)
	}
	switch {
	case in.ended:
	case in.held && !in.heard && (outcome != "" || !in.promised && !in.Entry.IsRPC()):
		// No note comes from a handler that workerd stopped, as hung or because its caller had gone.
		in.timer = time.AfterFunc(2*time.Second, in.expire(false))
	case in.held:
		in.timer = time.AfterFunc(HoldLimit, in.expire(true))
	case in.Entry.IsRPC():
		in.timer = time.AfterFunc(noteDelay, in.expire(false))
	default:
		in.end()
	}
}

// expire returns what a timer does. Unless it is the last, a note of waitUntil work puts it off.
func (in *Invocation) expire(last bool) func() {
	return func() {
		in.caller.mu.Lock()
		defer in.caller.mu.Unlock()
		if in.held && in.heard && !last && !in.ended {
			in.timer = time.AfterFunc(HoldLimit, in.expire(true))
			return
		}
		if in.held && !last && in.trace != nil && in.trace.Event.Response != nil && in.trace.Event.Response.Status == http.StatusInternalServerError {
			in.fail(Threw)
		}
		in.end()
	}
}

func (in *Invocation) fail(outcome string) {
	if t := in.trace; t != nil && !t.reported && (t.Outcome == OK || t.Outcome == Canceled || t.Outcome == Unknown) {
		t.Outcome = outcome
	}
}

// end makes the handle worthless. It needs the lock.
func (in *Invocation) end() {
	if in.ended {
		return
	}
	if in.ended = true; in.timer != nil {
		in.timer.Stop()
	}
	if in.trace == nil {
		delete(in.caller.open, in.Handle)
		return
	}
	in.trace.WallTime = time.Now().UnixMilli() - in.trace.Timestamp
	time.AfterFunc(noteDelay, func() {
		in.caller.mu.Lock()
		delete(in.caller.open, in.Handle)
		in.trace.reported = true
		in.caller.mu.Unlock()
		in.report(&in.Context, in.trace)
	})
}

// Close ends every invocation, as the process has.
func (c *Caller) Close(outcome string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, in := range c.open {
		if !in.ended {
			in.fail(outcome)
			in.end()
		}
	}
}

const notePrefix = "hearth-note "

// Note takes a line of the instance's output, and reports whether it was a note,
// or else whether a trace has it: a traced line follows its own note.
func (c *Caller) Note(line string) (isNote, traced bool) {
	text, ok := strings.CutPrefix(line, notePrefix)
	if traced, c.logged = c.logged, false; !ok {
		return false, traced
	}
	var note struct {
		Handle    string
		Held      *bool
		Log       *Log
		Exception *Exception
	}
	whole := json.Unmarshal([]byte(text), &note) == nil
	if !whole {
		// The line was over the limit, and begins with its handle.
		note.Handle, _, _ = strings.Cut(strings.TrimPrefix(text, `{"handle":"`), `"`)
	}
	c.logged = note.Log != nil
	c.mu.Lock()
	defer c.mu.Unlock()
	switch in := c.open[note.Handle]; {
	case in == nil:
	case note.Held != nil:
		if in.held, in.heard = *note.Held, true; in.released && !in.held {
			in.end()
		}
	case in.trace == nil:
	case note.Exception != nil:
		in.fail(Threw)
		fallthrough
	default:
		in.trace.add(note.Log, note.Exception, len(text))
	}
	return true, false
}

var (
	// ErrNoContext refuses a call that would otherwise escape what binds a user Worker.
	ErrNoContext = &fault.Fault{Status: http.StatusForbidden, Message: "This call belongs to no running request, so its limits and outbound Worker are unknown. Make it from a handler, or from work given to waitUntil."}
	// ErrTooMany has Cloudflare's words.
	ErrTooMany = &fault.Fault{Status: http.StatusTooManyRequests, Message: "Too many subrequests."}
)

// Charge counts a subrequest, and returns the invocation that made it. A call
// without a good handle is charged to every open invocation, and gets a context
// that is as strict as each of theirs.
func (c *Caller) Charge(handle string) (*Invocation, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if in := c.open[handle]; in != nil && !in.ended {
		return in, in.charge()
	}
	user := c.Worker.Namespace() != ""
	if user && handle != NoHandle {
		return nil, ErrNoContext
	}
	strictest, found := &Invocation{Context: Root(c.Worker), caller: c}, false
	for _, in := range c.open {
		if in.ended {
			continue
		}
		if found && !in.Outbound.same(strictest.Outbound) {
			return nil, ErrNoContext
		}
		if err := in.charge(); err != nil {
			return nil, err
		}
		// An object that calls Workers, which call its own, would otherwise get deeper with each round.
		if user || !c.hasObjects {
			strictest.Depth = max(strictest.Depth, in.Depth)
		}
		strictest.Limits = strictest.Limits.Within(in.Limits)
		strictest.Untrusted, strictest.Outbound, found = strictest.Untrusted || in.Untrusted, in.Outbound, true
	}
	if user && !found {
		return nil, ErrNoContext
	}
	return strictest, nil
}

func (in *Invocation) charge() error {
	if in.subrequests++; in.Limits.Subrequests != nil && in.subrequests > *in.Limits.Subrequests {
		return ErrTooMany
	}
	return nil
}

func (o *Outbound) same(other *Outbound) bool {
	return o == other || o != nil && other != nil && o.Worker == other.Worker && o.Entrypoint == other.Entrypoint && bytes.Equal(o.Params, other.Params)
}

// Calls notes in the trace that the invocation calls a Worker with the next
// context, so that a collector knows to wait. Call the result if the call fails.
func (in *Invocation) Calls(worker catalog.WorkerKey, next *Context) (failed func(ChildState)) {
	if in == nil {
		return func(ChildState) {}
	}
	in.caller.mu.Lock()
	defer in.caller.mu.Unlock()
	t := in.trace
	if t == nil || len(next.Tails) == 0 || t.reported || len(t.Children) >= MaxTraces {
		if next.Tails = nil; t != nil && !t.reported && len(t.Children) >= MaxTraces {
			t.Truncated = true
		}
		return func(ChildState) {}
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
