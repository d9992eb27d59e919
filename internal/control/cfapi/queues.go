package cfapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

const (
	// retention is fixed in workerd's engine, in seconds.
	retention = 4 * 24 * 60 * 60
	maxDelay  = 24 * 60 * 60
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
	a.route("POST "+one+"/purge", rest.WriteStorage, a.purgeQueue)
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
	a.route("GET "+one+"/hearth_messages", rest.ReadStorage, with(func(c *call, r *catalog.Resource) (any, error) {
		var oldest json.RawMessage
		err := a.askJSON(c.Ctx, r, storageRequest(http.MethodGet, "/peek", nil), &oldest)
		return oldest, err
	}))
	a.route("POST "+one+"/messages", rest.WriteStorage, with(a.pushMessage))
	a.route("POST "+one+"/messages/batch", rest.WriteStorage, with(a.pushMessages))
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

// mayChangeConsumer keeps a token that is limited to some Workers from another's. The consumer may be nil.
func mayChangeConsumer(c *call, consumer *catalog.Consumer) error {
	if consumer != nil && !c.Token.Reaches("", consumer.Worker) {
		return rest.Forbidden("the API token is not for the Worker that consumes this queue")
	}
	return nil
}

// needConsumer fails unless the queue has the consumer in the path.
func needConsumer(c *call, r *catalog.Resource) error {
	if r.Queue.Consumer == nil || r.Queue.Consumer.ID != c.PathValue("consumer") {
		return apierror.NotFound("the queue %q has no such consumer", r.Name)
	}
	return nil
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
	for _, w := range c.Snapshot.Workers.Prefix(r.Account + "/") {
		if slices.Contains(w.Uses, catalog.Use{Queue: r.ID}) {
			view.Producers = append(view.Producers, producerView{Type: "worker", Script: w.Key.Name()})
		}
	}
	view.ProducerCount = len(view.Producers)
	view.Consumers = consumerViews(c, r)
	view.ConsumerCount = len(view.Consumers)
	view.Settings.Delay = r.Queue.Delay
	view.Settings.Paused = r.Queue.Paused
	view.Settings.Retention = retention
	return view
}

type consumerView struct {
	ID     string `json:"consumer_id"`
	Type   string `json:"type"`
	Script string `json:"script"`
	// ScriptName is the SDKs' word for the same.
	ScriptName  string                   `json:"script_name"`
	Queue       string                   `json:"queue_name"`
	QueueID     string                   `json:"queue_id"`
	Settings    catalog.ConsumerSettings `json:"settings"`
	DeadLetters string                   `json:"dead_letter_queue,omitempty"`
}

// consumerViews has one or none.
func consumerViews(c *call, r *catalog.Resource) []consumerView {
	consumer := r.Queue.Consumer
	if consumer == nil {
		return []consumerView{}
	}
	view := consumerView{
		ID:         consumer.ID,
		Type:       "worker",
		Script:     consumer.Worker,
		ScriptName: consumer.Worker,
		Queue:      r.Name,
		QueueID:    r.ID,
		Settings:   consumer.Settings,
	}
	if dead := c.Snapshot.Resource(r.Account, catalog.KindQueue, consumer.DeadLetters); dead != nil {
		view.DeadLetters = dead.Name
	}
	return []consumerView{view}
}

// listConsumersOf has an entry for each queue that the Worker consumes.
func listConsumersOf(c *call, w *catalog.Worker) (any, error) {
	views := []consumerView{}
	for r := range c.Snapshot.Owned(c.Token.Account, catalog.KindQueue, "") {
		if consumer := r.Queue.Consumer; consumer != nil && consumer.Worker == w.Key.Name() {
			views = append(views, consumerViews(c, r)...)
		}
	}
	return views, nil
}

func newQueue(c *call, name string) *catalog.Resource {
	r := newResource(c, catalog.KindQueue, name)
	r.Queue = &catalog.Queue{Log: r.ID}
	return r
}

// takeQueue reads the fields that are given over those that the queue has.
func takeQueue(given fieldSet, r *catalog.Resource) error {
	fields := maps.Clone(given)
	kept := retention
	var settings fieldSet
	err := cmp.Or(fields.take("queue_name", &r.Name), fields.take("settings", &settings), fields.refuseRest(""),
		settings.take("delivery_delay", &r.Queue.Delay), settings.take("delivery_paused", &r.Queue.Paused),
		settings.take("message_retention_period", &kept), settings.refuseRest("settings."))
	if kept != retention {
		return apierror.Invalid(
			"workerd keeps messages for %d s, and that cannot be changed. Leave out the retention period", retention)
	}
	return cmp.Or(err, catalog.Between("delivery_delay", r.Queue.Delay, 0, maxDelay))
}

func (a *api) createQueue(c *call) (any, error) {
	var fields fieldSet
	r := newQueue(c, "")
	if err := c.Decode(&fields); err != nil {
		return nil, err
	} else if err := takeQueue(fields, r); err != nil {
		return nil, err
	}
	err := a.updateStorage(c, func(tx *catalog.Tx) error { return resources.Put(tx, r) })
	return viewQueue(c, r), err
}

// editQueue gives edit a copy of the queue in the path.
func (a *api) editQueue(c *call, edit func(*catalog.Tx, *catalog.Resource) error) (any, error) {
	var r *catalog.Resource
	if err := a.updateStorage(c, func(tx *catalog.Tx) (err error) {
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

func (a *api) purgeQueue(c *call) (any, error) {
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
	return a.editQueue(c, func(_ *catalog.Tx, r *catalog.Resource) error {
		r.Queue.Log = catalog.NewID()
		return nil
	})
}

func (a *api) deleteQueue(c *call, r *catalog.Resource) (any, error) {
	if consumer := r.Queue.Consumer; consumer != nil {
		return nil, apierror.Invalid("the queue has a consumer. Remove that first: wrangler queues consumer remove %s %s",
			r.Name, consumer.Worker)
	}
	for other := range c.Snapshot.Owned(r.Account, catalog.KindQueue, "") {
		if other.Queue.Consumer != nil && other.Queue.Consumer.DeadLetters == r.ID {
			return nil, apierror.Invalid("the queue takes the dead letters of %q. Change that one's consumer first",
				other.Name)
		}
	}
	return a.remove(c, r)
}

func (a *api) putConsumer(c *call) (any, error) {
	body := struct {
		Type        string
		Script      string `json:"script_name"`
		DeadLetters string `json:"dead_letter_queue"`
		Settings    json.RawMessage
		Environment string `json:"environment_name"`
	}{Type: "worker"}
	// A client may send back what it has read.
	echoed := []string{"consumer_id", "script", "queue_name", "queue_id", "created_on"}
	if err := c.decodeOnly(&body, append(echoed, "type", "script_name", "dead_letter_queue", "settings", "environment_name")...); err != nil {
		return nil, err
	}
	if body.Type != "worker" {
		return nil, apierror.Unsupported("queues.consumers.type " + body.Type)
	}
	if body.Environment != "" && body.Environment != environment {
		return nil, apierror.Unsupported("queues.consumers.environment_name")
	}
	s := catalog.ConsumerSettings{BatchSize: 10, WaitMillis: 5000, Retries: 3}
	err := parseOnly(body.Settings, "queues.consumers.", &s, "batch_size", "max_wait_time_ms", "max_retries", "retry_delay", "max_concurrency")
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(c.needHandler(a, body.Script, "queue"), catalog.Between("max_batch_size", s.BatchSize, 1, 100),
		catalog.Between("max_batch_timeout, in ms,", s.WaitMillis, 0, 60_000),
		catalog.Between("max_retries", s.Retries, 0, 100), catalog.Between("retry_delay", s.RetryDelay, 0, maxDelay),
		catalog.Between("max_concurrency", s.Concurrency, 0, 250)); err != nil {
		return nil, err
	}
	return a.editQueue(c, func(tx *catalog.Tx, r *catalog.Resource) error {
		consumer := &catalog.Consumer{ID: catalog.StableID(r.ID, body.Script), Worker: body.Script, Settings: s}
		if err := cmp.Or(mayChangeConsumer(c, consumer), mayChangeConsumer(c, r.Queue.Consumer)); err != nil {
			return err
		}
		if old := r.Queue.Consumer; old != nil && old.Worker != body.Script && old.ID != c.PathValue("consumer") {
			return apierror.New(http.StatusConflict, apierror.CodeTaken,
				"the queue %q already has a consumer, %q. Remove that first", r.Name, old.Worker)
		}
		r.Queue.Consumer = consumer
		if body.DeadLetters == "" {
			return nil
		}
		if body.DeadLetters == r.Name {
			return apierror.Invalid("the queue %q cannot take its own dead letters", r.Name)
		}
		// Cloudflare makes a dead letter queue that is not there.
		dead := cmp.Or(tx.Named(r.Account, catalog.KindQueue, "", body.DeadLetters), newQueue(c, body.DeadLetters))
		consumer.DeadLetters = dead.ID
		return resources.Put(tx, new(*dead))
	})
}

// needHandler spares a user the messages that would be retried until they are dropped.
func (c *call) needHandler(a *api, name, handler string) error {
	w, err := c.Snapshot.Worker(catalog.KeyOf(c.Token.Account, name))
	if err != nil {
		return err
	}
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err == nil && !slices.Contains(m.Handlers, handler) {
		err = apierror.Rejected("the Worker %q has no %s() handler. Add one to its default export", name, handler)
	}
	return err
}
