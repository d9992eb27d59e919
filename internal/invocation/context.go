// Package invocation follows one run of a Worker's handler: the context that limits it, the
// handle by which the Worker's calls refer to it, and its trace. A flow is an invocation with
// all those that it calls. The package does no I/O, and knows nothing of where Workers run.
package invocation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
)

const (
	version = 1
	// MaxDepth bounds the Workers in one chain of calls.
	MaxDepth = 32
)

// Context is what holds for one invocation. Only nodes see it.
type Context struct {
	Version int `json:"v"`
	// Owner is the account that the flow runs for.
	Owner string `json:"owner"`
	// Depth counts the Workers of the chain, this one included.
	Depth int `json:"depth"`
	// Host is the one by which the flow came in, perhaps with a port.
	Host string `json:"host,omitempty"`
	// ByURL is set if the Worker was reached by fetch(), and so answers as it would a visitor.
	ByURL bool `json:"by_url,omitempty"`
	Terms
	// Tails collect this invocation's trace, which Span names.
	Tails []Tail `json:"tails,omitempty"`
	Span  string `json:"span,omitempty"`
	Entry Entry  `json:"entry,omitzero"`
	// Parent is the traceparent of the OpenTelemetry span that the invocation is, or was called from.
	Parent string `json:"parent,omitempty"`
	// Ray is that of the request with which the flow began, if any.
	Ray string `json:"ray,omitempty"`
	// Own is set in a Worker's call to one of its own objects, which counts as part of the caller's invocation.
	Own bool `json:"own,omitempty"`
	// Meter, in a call to D1, is that of the Worker whose rows are counted.
	Meter catalog.WorkerKey `json:"meter,omitempty"`
	// FromHost names the Worker whose host the flow has last come from, if any.
	FromHost catalog.WorkerKey `json:"from_host,omitempty"`
}

// Terms are what a dispatcher sets for a user Worker.
type Terms struct {
	Limits Limits `json:"limits,omitzero"`
	// Untrusted takes request.cf and the account's cache away.
	Untrusted bool      `json:"untrusted,omitempty"`
	Outbound  *Outbound `json:"outbound,omitempty"`
}

// Limits override a Worker's own, downward. Their names are those of Cloudflare's API.
type Limits struct {
	CPUMillis   *int `json:"cpuMs,omitempty"`
	Subrequests *int `json:"subRequests,omitempty"`
}

func lower(a, b *int) *int {
	if a == nil || b != nil && *b < *a {
		return b
	}
	return a
}

// Within returns the lower of each limit.
func (l Limits) Within(other Limits) Limits {
	return Limits{lower(l.CPUMillis, other.CPUMillis), lower(l.Subrequests, other.Subrequests)}
}

// Outbound is the Worker that gets an invocation's fetches.
type Outbound struct {
	Worker     catalog.WorkerKey `json:"worker"`
	Entrypoint string            `json:"entrypoint,omitempty"`
	// Params is a JSON object.
	Params json.RawMessage `json:"params,omitempty"`
	// Tails counts those of the context that were there before the user Worker's own.
	Tails int `json:"tails,omitempty"`
}

// Tail is a node that collects a flow's traces for Tail Workers.
type Tail struct {
	Node string `json:"node"`
	// Flow is the span of the Worker that has the consumers.
	Flow      string              `json:"flow"`
	Consumers []catalog.WorkerKey `json:"consumers"`
}

// The events besides a fetch or an RPC call for an entrypoint.
const (
	EventTail      = "tail"
	EventQueue     = "queue"
	EventScheduled = "scheduled"
	// EventAsset is a fetch for the Worker's static files alone.
	EventAsset = "asset"
	// EventHosted is a fetch or an RPC call for the Worker's class or Workflow that the entrypoint names.
	EventHosted = "hosted"
)

// Entry says what is called. It is the part of a context that the instance is told.
type Entry struct {
	Event      string          `json:"event,omitempty"`
	Entrypoint string          `json:"entrypoint,omitempty"`
	Props      json.RawMessage `json:"props,omitempty"`
	// Env has further bindings.
	Env json.RawMessage `json:"env,omitempty"`
	// Object is set in a call to a Durable Object.
	Object *Object `json:"object,omitempty"`
	// Detail describes a tick or a batch.
	Detail json.RawMessage `json:"detail,omitempty"`
	// Path leads to an RPC method, or with Read to a property.
	Path []string `json:"path,omitempty"`
	Read bool     `json:"read,omitempty"`
}

// Object says which Durable Object is called. js/order.ts in package workerd explains the last two fields.
type Object struct {
	ID string `json:"id"`
	// Name is a JSON string, which may not be valid Unicode.
	Name json.RawMessage `json:"name,omitempty"`
	// Call names this call. With Awaits, it is no call, but asks whether the call of that name has arrived.
	Call   string `json:"call,omitempty"`
	Awaits string `json:"awaits,omitempty"`
}

// IsRPC reports whether the invocation is a session, not a request.
func (e *Entry) IsRPC() bool { return len(e.Path) > 0 }

// StorageEntry is the way into the storage Worker for a KV namespace, a D1 database or a queue.
func StorageEntry(r *catalog.Resource) Entry {
	entrypoint := "KV"
	prop := "namespace"
	id := r.ID
	switch r.Kind {
	case catalog.KindD1:
		entrypoint = "D1"
		prop = "database"
	case catalog.KindQueue:
		entrypoint = "Queue"
		prop = "queue"
		id = r.Queue.Log
	}
	return Entry{Entrypoint: entrypoint, Props: []byte(`{"` + prop + `":"` + id + `"}`)}
}

const (
	// KVBatch is the entrypoint by which a node reads or changes many keys of a namespace at once. See js/kv.ts in package workerd.
	KVBatch = "KVBatch"
	// MaxInlineKV is the largest value that KV's engine keeps in its database. A larger one is a file, and no part of a batch.
	MaxInlineKV = 64 << 10
)

// IsSend reports whether a request to a queue, by its target, adds messages.
func IsSend(target string) bool {
	path, _, _ := strings.Cut(target, "?")
	return path == "/message" || path == "/batch"
}

// StoredName returns the name of the KV namespace or the database that the entry leads to.
func (e *Entry) StoredName() string {
	var props struct{ Namespace, Database string }
	_ = json.Unmarshal(e.Props, &props)
	return props.Namespace + props.Database
}

// Root is the context of a Worker that no other called.
func Root(worker catalog.WorkerKey) Context {
	return Context{Version: version, Owner: worker.Account(), Depth: 1}
}

// Stored is the context of a call for state. It is no step of the caller's flow, but an exception goes back to it.
func Stored(worker catalog.WorkerKey, entry Entry) Context {
	c := Root(worker)
	c.Depth = 2
	c.Entry = entry
	return c
}

// ErrTooDeep ends a cycle.
var ErrTooDeep = &fault.Fault{Status: http.StatusLoopDetected, Code: 1019, Message: fmt.Sprintf(
	"Subrequest depth limit exceeded: a request may pass through %d Workers. Look for Workers that call each other in a cycle.",
	MaxDepth)}

// Service is the context of a Worker that this one calls by a service binding.
func (c *Context) Service(entry Entry) (Context, error) {
	if c.Depth >= MaxDepth {
		return Context{}, ErrTooDeep
	}
	return Context{
		Version:  version,
		Owner:    c.Owner,
		Depth:    c.Depth + 1,
		Host:     c.Host,
		Tails:    slices.Clip(c.Tails),
		Entry:    entry,
		Parent:   c.Parent,
		Ray:      c.Ray,
		FromHost: c.FromHost,
	}, nil
}

// OwnObject is the context of a call to one of the Worker's own objects. That is no escape from its terms.
func (c *Context) OwnObject(entry Entry) (Context, error) {
	next, err := c.Service(entry)
	next.Own = true
	next.Terms = c.Terms
	next.Tails = nil
	return next, err
}

// PassesThrough reports whether the call counts as no request of its Worker, and has no trace. c may be nil.
func (c *Context) PassesThrough() bool {
	return c != nil && (c.Own || c.Entry.Object != nil && c.Entry.Object.Awaits != "")
}

// CallsObject reports whether a Durable Object's code is to run. Such a call is never sent twice, as
// apps change their objects with fetch()'s default method, GET. c may be nil.
func (c *Context) CallsObject() bool {
	return c != nil && c.Entry.Object != nil && c.Entry.Object.Awaits == ""
}

// ByURL is the context of a Worker that is fetched by its URL, after so many others. It may be another account's.
func ByURL(worker catalog.WorkerKey, depth int, parent string) (Context, error) {
	if depth >= MaxDepth {
		return Context{}, ErrTooDeep
	}
	return Context{Version: version, Owner: worker.Account(), Depth: depth + 1, ByURL: true, Parent: parent}, nil
}

// Fetcher is the source of a fetch(), as far as that decides where it goes.
type Fetcher struct {
	Worker catalog.WorkerKey
	// Host, Depth, Untrusted and Parent are its context's. Host has no port.
	Host      string
	Depth     int
	Untrusted bool
	Parent    string
	// StrictlyPublic is the compatibility flag global_fetch_strictly_public.
	StrictlyPublic bool
	// NamesServer is set if the fetch() has cf.resolveOverride, so that its URL does not say where it goes.
	NamesServer bool
}

// Dispatch is the context of a user Worker. What binds the dispatcher binds it too.
func (c *Context) Dispatch(entry Entry, trusted bool, limits Limits, outbound *Outbound) (Context, error) {
	next, err := c.Service(entry)
	next.Untrusted = c.Untrusted || !trusted
	next.Limits = c.Limits.Within(limits)
	next.Outbound = c.Outbound
	if c.Outbound == nil && outbound != nil {
		outbound.Tails = len(c.Tails)
		next.Outbound = outbound
	}
	return next, err
}

// Intercept is the context of the outbound Worker. A user Worker's own tail must not see it.
func (c *Context) Intercept() (Context, error) {
	next, err := c.Service(Entry{Entrypoint: c.Outbound.Entrypoint, Env: c.Outbound.Params})
	next.Tails = slices.Clip(next.Tails[:min(c.Outbound.Tails, len(next.Tails))])
	return next, err
}

// Parse reads a context that a peer sent. One of a later version may hold a
// restriction that this node would miss, so it is refused.
func Parse(header string) (*Context, error) {
	c := new(Context)
	if err := jsonheader.Decode(header, c); err != nil {
		return nil, err
	}
	if c.Version != version {
		return nil, fmt.Errorf("the context has version %d, and this node reads %d", c.Version, version)
	}
	return c, nil
}
