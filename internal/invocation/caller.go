package invocation

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// NoHandle takes the place of a handle in a call from code that runs for no invocation.
const NoHandle = "-"

// Caller is an instance, as the source of calls.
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

	needsContext atomic.Bool
	limits       Limits
	// hasObjects is set if Durable Objects may call, which no invocation is to blame for.
	hasObjects bool
	// nextLineTraced is set after a control line that carries a log. Only TakeLine uses it.
	nextLineTraced bool

	// mu guards open, and the fields of its invocations that change.
	mu   sync.Mutex
	open map[string]*Invocation // by handle
}

// NewCaller returns the caller for an instance of a version.
func NewCaller(m *catalog.Manifest, id blob.ID) *Caller {
	c := &Caller{
		Worker:         m.Worker,
		Version:        m.Version,
		Manifest:       id,
		Bindings:       map[string]*catalog.Binding{},
		StrictlyPublic: slices.Contains(m.CompatibilityFlags, "global_fetch_strictly_public"),
		DecodesBrotli:  m.HasFlag("brotli_content_encoding", "no_brotli_content_encoding", "2024-04-29"),
		MapStack:       func(stack string) string { return stack },
		hasObjects:     len(m.Classes) > 0,
		open:           map[string]*Invocation{},
	}
	if m.Subrequests > 0 {
		c.limits.Subrequests = new(m.Subrequests)
		c.needsContext.Store(true)
	}
	for _, b := range m.Bindings {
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
func (c *Caller) Charge(handle string) (*Invocation, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if in := c.open[handle]; in != nil && in.phase != ended {
		return in, in.chargeLocked()
	}
	if c.isUserWorker() && handle != NoHandle {
		return nil, ErrNoContext
	}
	return c.chargeAllLocked()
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
func (c *Caller) chargeAllLocked() (*Invocation, error) {
	strictest := &Invocation{Context: Root(c.Worker), caller: c}
	found := false
	for _, in := range c.open {
		if in.phase == ended {
			continue
		}
		if found && !in.Outbound.same(strictest.Outbound) {
			return nil, ErrNoContext
		}
		if err := in.chargeLocked(); err != nil {
			return nil, err
		}
		// An object that calls Workers, which call its own, would otherwise get deeper with each round.
		if c.isUserWorker() || !c.hasObjects {
			strictest.Depth = max(strictest.Depth, in.Depth)
		}
		strictest.Limits = strictest.Limits.Within(in.Limits)
		strictest.Untrusted = strictest.Untrusted || in.Untrusted
		strictest.Outbound = in.Outbound
		strictest.Host = cmp.Or(strictest.Host, in.Host)
		found = true
	}
	if c.isUserWorker() && !found {
		return nil, ErrNoContext
	}
	return strictest, nil
}

func (in *Invocation) chargeLocked() error {
	in.subrequests++
	if limit := in.Limits.Subrequests; limit != nil && in.subrequests > *limit {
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
