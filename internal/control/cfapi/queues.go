package cfapi

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// Cloudflare's limits, in seconds.
const (
	minRetention = 60
	maxRetention = 14 * 24 * 60 * 60
	maxDelay     = 24 * 60 * 60
)

func (a *api) routeQueues() {
	const all, one = account + "/queues", account + "/queues/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindQueue, handle) }
	a.route("GET "+all, rest.ReadStorage, listing(catalog.KindQueue, viewQueue))
	a.route("POST "+all, rest.WriteStorage, a.createQueue)
	a.route("GET "+one, rest.ReadStorage, with(viewing(viewQueue)))
	a.route("PATCH "+one, rest.WriteStorage, a.patchQueue)
	a.route("PUT "+one, rest.WriteStorage, a.patchQueue)
	a.route("DELETE "+one, rest.WriteStorage, with(a.deleteQueue))
	a.route("POST "+one+"/purge", rest.WriteStorage, with(a.purgeQueue))
	a.route("GET "+one+"/consumers", rest.ReadStorage, with(func(c *call, r *catalog.Resource) (any, error) {
		return consumerViews(c, r), nil
	}))
	a.route("GET "+one+"/consumers/{consumer}", rest.ReadStorage, with(func(c *call, r *catalog.Resource) (any, error) {
		if err := needConsumer(c, r); err != nil {
			return nil, err
		}
		return consumerViews(c, r)[0], nil
	}))
	a.route("GET "+script+"/queue-consumers", rest.ReadStorage, withWorker(listConsumersOf))
	a.route("GET "+one+"/metrics", rest.ReadStorage, with(a.getBacklog))
	a.route("GET "+one+"/hearth_messages", rest.ReadStorage, with(a.peekMessages))
	a.route("GET "+one+"/hearth_messages/{message}", rest.ReadStorage, with(a.getMessageBody))
	a.route("POST "+one+"/messages", rest.WriteStorage, with(a.pushMessage))
	a.route("POST "+one+"/messages/batch", rest.WriteStorage, with(a.pushMessages))
	a.route("POST "+one+"/messages/pull", rest.WriteStorage, with(a.pullMessages))
	a.route("POST "+one+"/messages/ack", rest.WriteStorage, with(a.acknowledgeMessages))
	a.route("POST "+one+"/consumers", rest.WriteStorage, a.putConsumer)
	a.route("PUT "+one+"/consumers/{consumer}", rest.WriteStorage, a.putConsumer)
	a.route("DELETE "+one+"/consumers/{consumer}", rest.WriteStorage, func(c *call) (any, error) {
		return a.editQueue(c, func(_ *catalog.Tx, r *catalog.Resource) error {
			if err := cmp.Or(needConsumer(c, r), mayChangeConsumer(c, r.Queue.Consumer)); err != nil {
				return err
			}
			r.Queue.Consumer = nil
			return nil
		})
	})
}

type queueView struct {
	ID   string `json:"queue_id"`
	Name string `json:"queue_name"`
	timestamps
	Consumers     []consumerView `json:"consumers"`
	ConsumerCount int            `json:"consumers_total_count"`
	Producers     []producerView `json:"producers"`
	ProducerCount int            `json:"producers_total_count"`
	Settings      struct {
		Delay     int  `json:"delivery_delay"`
		Paused    bool `json:"delivery_paused"`
		Retention int  `json:"message_retention_period"`
	} `json:"settings"`
}

type producerView struct {
	Type   string `json:"type"`
	Script string `json:"script"`
}

func viewQueue(c *call, r *catalog.Resource) queueView {
	view := queueView{ID: r.ID, Name: r.Name, timestamps: timestamps{r.Created, r.Modified}, Producers: []producerView{}}
	for _, w := range c.Snapshot.Workers.Mentioning(r.Account+"/", r.ID) {
		if slices.Contains(w.Uses, catalog.Use{Queue: r.ID}) {
			view.Producers = append(view.Producers, producerView{Type: "worker", Script: w.Key.Name()})
		}
	}
	view.ProducerCount = len(view.Producers)
	view.Consumers = consumerViews(c, r)
	view.ConsumerCount = len(view.Consumers)
	view.Settings.Delay = r.Queue.Delay
	view.Settings.Paused = r.Queue.Paused
	view.Settings.Retention = r.Queue.KeepsFor()
	return view
}

func newQueue(c *call, name string) *catalog.Resource {
	r := newResource(c, catalog.KindQueue, name)
	r.Queue = &catalog.Queue{Log: r.ID}
	return r
}

// takeQueue reads the fields that are given over those that the queue has.
func takeQueue(given fieldSet, r *catalog.Resource) error {
	fields := maps.Clone(given)
	kept := r.Queue.KeepsFor()
	var settings fieldSet
	err := cmp.Or(fields.take("queue_name", &r.Name), fields.take("settings", &settings), fields.refuseRest(""),
		settings.take("delivery_delay", &r.Queue.Delay), settings.take("delivery_paused", &r.Queue.Paused),
		settings.take("message_retention_period", &kept), settings.refuseRest("settings."))
	r.Queue.Retention = kept
	return cmp.Or(err, catalog.Between("delivery_delay", r.Queue.Delay, 0, maxDelay),
		catalog.Between("message_retention_period", kept, minRetention, maxRetention))
}

func (a *api) createQueue(c *call) (any, error) {
	var fields fieldSet
	r := newQueue(c, "")
	if err := c.Decode(&fields); err != nil {
		return nil, err
	} else if err := takeQueue(fields, r); err != nil {
		return nil, err
	}
	if err := c.updateStorage(func(tx *catalog.Tx) error { return resources.Put(tx, r) }); err != nil {
		return nil, err
	}
	a.sendSettings(c, r)
	return viewQueue(c, r), nil
}

// sendSettings makes a change count by the time it is answered. The change stands if that fails, and is sent again.
func (a *api) sendSettings(c *call, r *catalog.Resource) {
	if err := a.Queues.Send(c.Ctx, r.Account, r.ID); err != nil {
		a.Log.Info("a queue will get its new settings later", "account", r.Account, "queue", r.Name, "error", err)
	}
}

// editQueue gives edit a copy of the queue in the path.
func (a *api) editQueue(c *call, edit func(*catalog.Tx, *catalog.Resource) error) (any, error) {
	var r *catalog.Resource
	if err := c.updateStorage(func(tx *catalog.Tx) (err error) {
		if r, err = resources.Find(tx.Snapshot, c.Token.Account, catalog.KindQueue, c.PathValue("id")); err != nil {
			return err
		}
		r = new(*r)
		r.Queue = new(*r.Queue)
		if err := edit(tx, r); err != nil {
			return err
		}
		return resources.Put(tx, r)
	}); err != nil {
		return nil, err
	}
	a.sendSettings(c, r)
	if strings.Contains(c.Pattern, "/consumers") && r.Queue.Consumer != nil {
		return consumerViews(c, r)[0], nil
	}
	return viewQueue(c, r), nil
}

func (a *api) patchQueue(c *call) (any, error) {
	var fields fieldSet
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	return a.editQueue(c, func(_ *catalog.Tx, r *catalog.Resource) error { return takeQueue(fields, r) })
}

func (a *api) purgeQueue(c *call, r *catalog.Resource) (any, error) {
	var body struct {
		Confirmed *bool `json:"delete_messages_permanently"`
	}
	if c.ContentLength != 0 {
		if err := c.Decode(&body); err != nil {
			return nil, err
		}
	}
	if body.Confirmed != nil && !*body.Confirmed {
		return nil, apierror.Invalid("a purge deletes the messages for good. Set delete_messages_permanently")
	}
	return viewQueue(c, r), a.dropMessages(c, r)
}

func (a *api) dropMessages(c *call, r *catalog.Resource) error {
	return a.askJSON(c.Ctx, r, storageRequest(http.MethodPost, "/purge", nil), nil)
}

func (a *api) deleteQueue(c *call, r *catalog.Resource) (any, error) {
	if consumer := r.Queue.Consumer; consumer != nil && !consumer.Pulls() {
		return nil, apierror.Invalid("the queue has a consumer. Remove that first: wrangler queues consumer remove %s %s",
			r.Name, consumer.Worker)
	}
	for other := range c.Snapshot.Owned(r.Account, catalog.KindQueue, "") {
		if other.Queue.Consumer != nil && other.Queue.Consumer.DeadLetters == r.ID {
			return nil, apierror.Invalid("the queue takes the dead letters of %q. Change that one's consumer first",
				other.Name)
		}
	}
	// Once the queue is deleted, nothing could reach its messages.
	if err := a.dropMessages(c, r); err != nil {
		return nil, err
	}
	return a.remove(c, r)
}
