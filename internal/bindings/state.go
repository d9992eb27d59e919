package bindings

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/invocation"
)

func gone(b *catalog.Binding, kind catalog.Kind) error {
	return &fault.Fault{
		Status:  http.StatusBadRequest,
		Message: fmt.Sprintf("The %s of the binding %s has been deleted.", kind, b.Name),
	}
}

// resolveState is resolve for a binding that leads to state. Such a call is no subrequest.
func (c *Calls) resolveState(caller *invocation.Caller, b *catalog.Binding) (to callee, err error) {
	account := caller.Worker.Account()
	to.worker = catalog.StorageOf(account)
	to.context = invocation.Stored(caller.Worker, invocation.Entry{})
	entry := &to.context.Entry
	switch b.Type {
	case catalog.BindAssets:
		to.worker = caller.Worker
		to.version = caller.Manifest
		entry.Event = invocation.EventAsset
	case catalog.BindWorkflow:
		r := c.Catalog.Snapshot().Named(account, catalog.KindWorkflow, "", b.Target.ID)
		if r == nil {
			return to, gone(b, catalog.KindWorkflow)
		}
		to.worker = catalog.WorkerKey(r.Owner)
		entry.Event = invocation.EventHosted
		entry.Entrypoint = catalog.WorkflowBinding(r.Name)
	default:
		snapshot := c.Catalog.Snapshot()
		r := snapshot.Resource(account, b.Kind(), b.Target.ID)
		if r == nil {
			return to, gone(b, b.Kind())
		}
		to.resource = r
		to.context.Meter = snapshot.MeterOf(caller.Worker)
		*entry = invocation.StorageEntry(r)
		if r.Queue != nil {
			to.delay = r.Queue.Delay
			_ = json.Unmarshal(b.Target.Props, &to.delay)
		}
	}
	return to, nil
}

// resolveObject sends a call to the Worker that has the class now. A call to a Worker's own object is no subrequest.
func (c *Calls) resolveObject(caller *invocation.Caller, handle string, b *catalog.Binding, d destination) (to callee, err error) {
	r := c.Catalog.Snapshot().Resource(caller.Worker.Account(), catalog.KindClass, b.Target.ID)
	if r == nil {
		return to, gone(b, catalog.KindClass)
	}
	to.worker = catalog.WorkerKey(r.Owner)
	to.region = d.Hint
	entry := invocation.Entry{
		Event:      invocation.EventHosted,
		Entrypoint: catalog.ClassBinding(r.ID),
		Object:     &invocation.Object{ID: d.Object, Name: d.Name, Call: d.Call, Awaits: d.Awaits},
	}
	if to.worker != caller.Worker && d.Awaits == "" {
		if to.from, err = caller.Charge(handle); err == nil {
			to.context, err = to.from.Service(entry)
		}
		return to, err
	}
	// Nor is the question whether a call has arrived. It sets no terms for the host, and carries none to another Worker's.
	from, err := caller.Find(handle)
	if err == nil {
		to.context, err = from.OwnObject(entry)
	}
	to.context.Own = d.Awaits == ""
	if to.worker != caller.Worker {
		to.context.Terms = invocation.Terms{}
	}
	return to, err
}

// delayByDefault gives a message that has no delay of its own that of its binding or its queue.
func delayByDefault(header http.Header, seconds int) {
	if seconds > 0 && header["X-Msg-Delay-Secs"] == nil {
		header.Set("X-Msg-Delay-Secs", strconv.Itoa(seconds))
	}
}

// secret answers get() from the catalog, so a change needs no deploy.
func (c *Calls) secret(account string, b *catalog.Binding, w http.ResponseWriter) error {
	name := b.Target.Params[0]
	r := c.Catalog.Snapshot().Named(account, catalog.KindSecret, b.Target.ID, name)
	if r == nil {
		return refusal(fmt.Sprintf("Secret %q not found", name))
	}
	if !r.Secret.IsForWorkers() {
		return refusal(fmt.Sprintf(`Secret %q lacks the scope "workers"`, name))
	}
	value, err := c.Catalog.OpenSecret(r)
	if err != nil {
		return refusal(err.Error())
	}
	_, _ = w.Write(value)
	return nil
}
