package bindings

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/rpc"
	"github.com/hearth-workers/hearth/internal/state/r2binding"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// maxCallHeader bounds props, limits and outbound parameters together, as escaped JSON.
const maxCallHeader = 48 << 10

// destination is the part of a call header that says what is called.
type destination struct {
	Binding string
	// What a dispatcher gave to get().
	Script   string                     `json:",omitempty"`
	Props    json.RawMessage            `json:",omitempty"`
	Limits   invocation.Limits          `json:",omitzero"`
	Outbound map[string]json.RawMessage `json:",omitempty"`
	// A Durable Object's ID and name, and where it had best start. Call and Awaits are as in invocation.Object.
	Object             string          `json:",omitempty"`
	Name               json.RawMessage `json:",omitempty"`
	Hint, Call, Awaits string          `json:",omitempty"`
	// Grant takes the place of all that says where the call leads, for a stub that another Worker has passed on.
	Grant *grant `json:",omitempty"`
	// Exported is the entrypoint that a stub from ctx.exports leads to. It has Props too.
	Exported string `json:",omitempty"`
	// ConsumerOf takes the place of Binding for a queue's batch, which Detail describes. Late is in milliseconds.
	ConsumerOf string          `json:",omitempty"`
	Detail     json.RawMessage `json:",omitempty"`
	Late       float64         `json:",omitempty"`
}

// callee is a Worker that is about to be called.
type callee struct {
	// from is nil for a call that no trace waits for.
	from    *invocation.Invocation
	worker  catalog.WorkerKey
	context invocation.Context
	binding *catalog.Binding
	// resource is set for a call to KV, D1, R2 or a queue. The dispatcher finds its storage Worker, if it has one.
	resource *catalog.Resource
	// version is set if the call is for the caller's own.
	version blob.ID
	region  string
	caller  *invocation.Caller
	delay   int // seconds, for a queue's messages
}

// resolve charges a call to its invocation, and works out the next context.
func (c *Calls) resolve(ctx context.Context, caller *invocation.Caller, callHeader string) (to callee, err error) {
	defer func() { to.caller = caller }()
	handle, text := splitCallHeader(callHeader)
	if len(text) > maxCallHeader {
		return to, refusal(fmt.Sprintf("The props and outbound parameters have %d bytes as escaped JSON; the limit is %d.",
			len(text), maxCallHeader))
	}
	var d destination
	if jsonheader.Decode(text, &d) != nil {
		return to, errNoBinding
	}
	if d.ConsumerOf != "" {
		return c.resolveConsumer(caller, d)
	}
	b, err := c.bindingOf(ctx, caller, &d)
	if err != nil {
		return to, err
	}
	account := caller.Worker.Account()
	to.binding = b
	// The node answers these itself.
	if b.Type == catalog.BindStoredSecret || b.Type == catalog.BindRateLimit {
		return to, nil
	}
	if b.Type == catalog.BindHyperdrive {
		return to, refusal("A Hyperdrive binding takes only connect().")
	}
	if b.Type == catalog.BindSupplied {
		return c.resolveSupplier(caller.Worker, b)
	}
	if b.Type == catalog.BindObjects {
		return c.resolveObject(caller, handle, b, d)
	}
	if !b.CallsWorker() {
		return c.resolveState(caller, b)
	}
	if to.from, err = caller.Charge(handle); err != nil {
		return to, err
	}
	switch b.Type {
	case catalog.BindService:
		to.worker = catalog.KeyOf(account, b.Target.Service)
		to.context, err = to.from.Service(invocation.Entry{Entrypoint: b.Target.Entrypoint, Props: b.Target.Props})
	default:
		namespace := c.Catalog.Snapshot().Namespaces.Get(account + "/" + b.Target.ID)
		if namespace == nil || catalog.CheckWorkerName(d.Script) != nil {
			return to, dispatch.NotFound(d.Script)
		}
		to.worker = namespace.Key(d.Script)
		to.context, err = to.from.Dispatch(invocation.Entry{Props: d.Props}, namespace.Trusted, d.Limits,
			outbound(account, b.Target, d.Outbound))
	}
	return to, err
}

// outbound passes on only the parameters that the binding declares.
func outbound(account string, target *catalog.Target, given map[string]json.RawMessage) *invocation.Outbound {
	if target.Service == "" {
		return nil
	}
	params := map[string]json.RawMessage{}
	for _, name := range target.Params {
		if value, ok := given[name]; ok {
			params[name] = value
		}
	}
	encoded, _ := json.Marshal(params)
	return &invocation.Outbound{
		Worker:     catalog.KeyOf(account, target.Service),
		Entrypoint: target.Entrypoint,
		Params:     encoded,
	}
}

// call runs the callee, and lets pass send its result on.
func (c *Calls) call(ctx context.Context, to callee, call dispatch.Call, pass func(dispatch.Result) error) error {
	failed := to.from.AddChild(to.worker, &to.context)
	call.Worker = to.worker
	call.Context = &to.context
	call.Region = to.region
	call.Resource = to.resource
	run := c.Dispatcher.Call
	if to.version != "" {
		call.Manifest = to.version
		run = c.Dispatcher.Local
	}
	began := time.Now()
	result, err := run(ctx, &call)
	to.noteIfCold(&result, began)
	first := to.context
	if call.Resent {
		to.from.AddChild(to.worker, &first)(invocation.Lost)
	}
	if err == nil {
		err = pass(result)
	}
	if _, answered := errors.AsType[*fault.Fault](err); answered {
		failed(invocation.Refused)
	} else if err != nil && ctx.Err() == nil {
		failed(invocation.Lost)
	}
	return err
}

func (c *Calls) fetchBinding(
	caller *invocation.Caller, callHeader string, w http.ResponseWriter, r *http.Request,
) error {
	to, err := c.resolve(r.Context(), caller, callHeader)
	if err != nil {
		return err
	}
	if to.worker == "" && to.binding.Type == catalog.BindRateLimit {
		return c.rateLimit(caller.Worker.Account(), to.binding, w, r)
	}
	if to.worker == "" {
		return c.secret(caller.Worker.Account(), to.binding, w)
	}
	if to.resource != nil {
		c.Usage.Add(to.context.Meter, usage.Operation(to.resource.Kind, r.Method))
	}
	if to.resource != nil && to.resource.Kind == catalog.KindKV {
		return c.kv(to, w, r)
	}
	if to.resource != nil && to.resource.Kind == catalog.KindR2 {
		r2binding.Serve(w, r, c.Buckets.Of(to.resource), c.Log)
		return nil
	}
	if to.resource != nil && to.resource.Queue != nil && !slices.Contains(producerPaths, r.URL.EscapedPath()) {
		return refusal("The binding has no such method.")
	}
	delayByDefault(r.Header, to.delay)
	return c.relay(to, w, r)
}

// relay passes a request to another Worker. An error means that nothing was written.
func (c *Calls) relay(to callee, w http.ResponseWriter, r *http.Request) error {
	begun := false
	call := dispatch.Call{Request: relay.From(r), Scheme: r.URL.Scheme, CF: r.Header.Get(workerd.CFHeader)}
	err := c.call(r.Context(), to, call, func(result dispatch.Result) error {
		begun = true
		if object := to.context.Entry.Object; object != nil && object.Call != "" && result.Status == http.StatusSwitchingProtocols {
			to.caller.Shortcuts.Store(object.Call, result.OfferShortcut())
			defer to.caller.Shortcuts.Delete(object.Call)
		}
		return result.Pass(w)
	})
	if err != nil && begun {
		panic(http.ErrAbortHandler)
	}
	return err
}

// ServeRPC answers an instance's RPC calls, until their connection ends.
func (c *Calls) ServeRPC(caller *invocation.Caller, binding string, conn net.Conn, in *bufio.Reader) {
	rpc.Serve(conn, in, func(ctx context.Context, s *rpc.Session) error {
		defer caller.CallOut()()
		if binding != "" {
			s.Opening.Path = slices.Insert(s.Opening.Path, 0, directCallHeader(binding))
		}
		return c.session(ctx, caller, s)
	})
}

func (c *Calls) session(ctx context.Context, caller *invocation.Caller, s *rpc.Session) error {
	if len(s.Opening.Path) < 2 {
		return refusal("The call names no method.")
	}
	to, err := c.resolve(ctx, caller, s.Opening.Path[0])
	if err != nil {
		return err
	}
	entry := &to.context.Entry
	if entry.Object != nil && entry.Object.Awaits != "" {
		return errNoBinding
	}
	// Of the storage Worker's classes, only one method is for tenants.
	if entry.Event == invocation.EventAsset || to.worker == "" ||
		to.worker.IsStorage() && (entry.Entrypoint != "D1" || !slices.Equal(s.Opening.Path[1:], []string{"query"})) {
		return refusal("The binding has no such method.")
	}
	entry.Path = s.Opening.Path[1:]
	entry.Read = s.Opening.Read
	call := dispatch.Call{
		Request: &relay.Request{Method: http.MethodPost, Target: "/", Host: "rpc", Body: relay.NewBody(s, -1)},
	}
	err = c.call(ctx, to, call, func(result dispatch.Result) error {
		defer result.Frames.Close()
		return s.Receive(result.Frames)
	})
	if entry.Event == invocation.EventQueue {
		return explainToQueue(err)
	}
	return err
}
