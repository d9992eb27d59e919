package invocation

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// NoHandle takes the place of a handle in a call from code that runs for no invocation.
const NoHandle = "-"

// Caller is an instance or a host, as the source of calls.
type Caller struct {
	Worker   catalog.WorkerKey
	Version  string
	Manifest blob.ID
	// Bindings are those that the node serves, by name.
	Bindings map[string]*catalog.Binding
	// StrictlyPublic and DecodesBrotli are compatibility settings that bear on its fetch().
	StrictlyPublic, DecodesBrotli bool
	// MapStack rewrites the places in a stack as places in the Worker's source.
	MapStack func(string) string

	// Shortcuts maps the ID of a call to an object to the *relay.Shortcut of the WebSocket that it has given.
	Shortcuts sync.Map
	ColdCalls ColdCalls

	// callsOut counts a host's calls and sockets that are open, and lastCallOut is when one last ended.
	callsOut    atomic.Int32
	lastCallOut atomic.Pointer[time.Time]

	needsContext atomic.Bool
	limits       Limits
	isHost       bool
	// nextLineTraced is set after a control line that carries a log. Only TakeLine uses it.
	nextLineTraced bool

	// mu guards the rest, and the fields of its invocations that change.
	mu   sync.Mutex
	open map[string]*Invocation // by handle
	// standing stands for the work of a user Worker's host outside any call, such as an alarm. It has
	// the terms of the Worker's last call to its objects.
	standing *Invocation
	count    hostCount
}

// NewCaller returns the caller for a process of a version.
func NewCaller(m *catalog.Manifest, ref catalog.Ref) *Caller {
	c := &Caller{
		Worker:         m.Worker,
		Version:        m.Version,
		Manifest:       ref.Manifest,
		Bindings:       map[string]*catalog.Binding{},
		StrictlyPublic: slices.Contains(m.CompatibilityFlags, "global_fetch_strictly_public"),
		DecodesBrotli:  m.HasFlag("brotli_content_encoding", "no_brotli_content_encoding", "2024-04-29"),
		MapStack:       func(stack string) string { return stack },
		isHost:         ref.Host,
		open:           map[string]*Invocation{},
	}
	if m.Subrequests > 0 {
		c.limits.Subrequests = new(m.Subrequests)
		c.needsContext.Store(true)
	}
	for _, b := range slices.Concat(m.Bindings, m.OwnBindings()) {
		if b.Target == nil {
			continue
		}
		c.Bindings[b.Name] = &b
		callsForeignObjects := b.Type == catalog.BindObjects && m.Class(b.Target.ID) == nil
		if b.CallsWorker() || callsForeignObjects {
			c.needsContext.Store(true)
		}
	}
	return c
}

// NeedsContext reports whether every request must be an invocation, a visitor's too.
func (c *Caller) NeedsContext() bool { return c.needsContext.Load() }

// Close ends every invocation, as the process has.
func (c *Caller) Close(outcome string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, in := range c.open {
		if in.phase != ended {
			in.failLocked(outcome)
			in.endLocked()
		}
	}
}

var (
	// ErrNoContext refuses a call that would otherwise escape what binds a user Worker.
	ErrNoContext = &fault.Fault{
		Status: http.StatusForbidden,
		Message: "This call belongs to no running request, so its limits and outbound Worker are unknown. " +
			"Make it from a handler, or from work given to waitUntil.",
	}
	// ErrTooMany has Cloudflare's words.
	ErrTooMany = &fault.Fault{Status: http.StatusTooManyRequests, Message: "Too many subrequests."}
)

// Charge counts a subrequest, and returns the invocation that made it.
func (c *Caller) Charge(handle string) (*Invocation, error) { return c.find(handle, 1) }

// Find is Charge for a call that is no subrequest.
func (c *Caller) Find(handle string) (*Invocation, error) { return c.find(handle, 0) }

func (c *Caller) find(handle string, subrequests int) (*Invocation, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch in := c.open[handle]; {
	case c.isHost:
		return c.chargeHostLocked(subrequests)
	case in != nil && in.phase != ended:
		return in, in.chargeLocked(subrequests)
	case c.isUserWorker() && handle != NoHandle:
		return nil, ErrNoContext
	}
	return c.chargeAllLocked(subrequests)
}

// Shortcut returns the WebSocket that a call has given, while it may be taken. It returns nil for any other call.
func (c *Caller) Shortcut(call string) *relay.Shortcut {
	found, _ := c.Shortcuts.Load(call)
	shortcut, _ := found.(*relay.Shortcut)
	return shortcut
}

// DeclineShortcuts lets the frames of all such WebSockets pass through the process.
func (c *Caller) DeclineShortcuts() {
	for _, shortcut := range c.Shortcuts.Range {
		shortcut.(*relay.Shortcut).Decline()
	}
}

// HostOf returns the host by which an invocation's flow came in, or "" if the handle names no invocation.
func (c *Caller) HostOf(handle string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if in := c.open[handle]; in != nil {
		return in.Host
	}
	return ""
}

// isUserWorker reports whether the Worker is in a dispatch namespace, and so is bound by its dispatcher.
func (c *Caller) isUserWorker() bool { return c.Worker.Namespace() != "" }

// chargeAllLocked is for a call without a good handle. Worker code can drop its handle, and must
// gain nothing by that. So the call is charged to every open invocation, and gets a context that
// is as strict as each of theirs.
func (c *Caller) chargeAllLocked(subrequests int) (*Invocation, error) {
	strictest := &Invocation{Context: Root(c.Worker), caller: c}
	found := false
	for _, in := range c.open {
		if in.phase == ended {
			continue
		}
		if found && !in.Outbound.same(strictest.Outbound) {
			return nil, ErrNoContext
		}
		if err := in.chargeLocked(subrequests); err != nil {
			return nil, err
		}
		strictest.Depth = max(strictest.Depth, in.Depth)
		strictest.narrowTo(in)
		found = true
	}
	if c.isUserWorker() && !found {
		return nil, ErrNoContext
	}
	return strictest, nil
}

// narrowTo makes a context that stands for several invocations as strict as one more of them.
func (in *Invocation) narrowTo(other *Invocation) {
	in.Limits = in.Limits.Within(other.Limits)
	in.Untrusted = in.Untrusted || other.Untrusted
	in.Outbound = other.Outbound
	in.Host = cmp.Or(in.Host, other.Host)
}

func (in *Invocation) chargeLocked(subrequests int) error {
	in.subrequests += subrequests
	if limit := in.Limits.Subrequests; limit != nil && subrequests > 0 && in.subrequests > *limit {
		return ErrTooMany
	}
	return nil
}

func (o *Outbound) same(other *Outbound) bool {
	if o == nil || other == nil {
		return o == other
	}
	return o.Worker == other.Worker && o.Entrypoint == other.Entrypoint && bytes.Equal(o.Params, other.Params)
}

// CallOut notes that a call or a socket from a host has begun. An instance's calls need no count, as each belongs to a request.
func (c *Caller) CallOut() (ended func()) {
	if !c.isHost {
		return func() {}
	}
	c.callsOut.Add(1)
	return func() {
		c.lastCallOut.Store(new(time.Now()))
		c.callsOut.Add(-1)
	}
}

// QuietFor is how long a host has had no call or socket open.
func (c *Caller) QuietFor() time.Duration {
	if c.callsOut.Load() > 0 {
		return 0
	}
	return time.Since(*cmp.Or(c.lastCallOut.Load(), new(time.Time)))
}
