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
func (c *Calls) resolveState(caller *invocation.Caller, b *catalog.Binding, d destination) (to callee, err error) {
	account := caller.Worker.Account()
	to.worker = catalog.StorageOf(account)
	to.context = invocation.Stored(caller.Worker, invocation.Entry{})
	entry := &to.context.Entry
	switch b.Type {
	case catalog.BindAssets:
		to.worker = caller.Worker
		to.version = caller.Manifest
		entry.Event = invocation.EventAsset
	case catalog.BindRateLimit:
		entry.Entrypoint = "RateLimit"
		entry.Props = b.Target.Props
	case catalog.BindConsumer, catalog.BindSchedule:
		to.worker = catalog.KeyOf(account, b.Target.Service)
		to.context.Depth = 1
		entry.Event = invocation.EventQueue
		entry.Detail = d.Detail
		if b.Type == catalog.BindSchedule {
			entry.Event = invocation.EventScheduled
		}
	case catalog.BindWorkflow:
		r := c.Catalog.Snapshot().Named(account, catalog.KindWorkflow, "", b.Target.ID)
		if r == nil {
			return to, gone(b, catalog.KindWorkflow)
		}
		to.worker = catalog.WorkerKey(r.Owner)
		entry.Event = invocation.EventExposed
		entry.Entrypoint = "workflow:" + r.Name
	default:
		r := c.Catalog.Snapshot().Resource(account, b.Kind(), b.Target.ID)
		if r == nil {
			return to, gone(b, b.Kind())
		}
		to.resource = r
		*entry = invocation.StorageEntry(r)
		if r.Queue != nil {
			to.delay = r.Queue.Delay
			_ = json.Unmarshal(b.Target.Props, &to.delay)
		}
	}
	return to, nil
}

// resolveObject sends a call to the Worker that has the class now.
func (c *Calls) resolveObject(to *callee, account string, b *catalog.Binding, d destination) (err error) {
	r := c.Catalog.Snapshot().Resource(account, catalog.KindClass, b.Target.ID)
	if r == nil {
		return gone(b, catalog.KindClass)
	}
	to.worker = catalog.WorkerKey(r.Owner)
	to.region = d.Hint
	to.context, err = to.from.Service(invocation.Entry{
		Event:      invocation.EventExposed,
		Entrypoint: "class:" + r.ID,
		Detail:     d.Object,
	})
	// The way to a Worker's own object is no escape from what binds the Worker.
	if to.worker == to.from.Worker() {
		to.context.Untrusted = to.from.Untrusted
		to.context.Limits = to.from.Limits
		to.context.Outbound = to.from.Outbound
	}
	return err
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
