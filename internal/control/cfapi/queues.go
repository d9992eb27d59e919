package cfapi

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const (
	// retention is fixed in workerd's engine, in seconds.
	retention = 4 * 24 * 60 * 60
	maxDelay  = 24 * 60 * 60
)

func (a *API) routeQueues() {
	const all, one = account + "/queues", account + "/queues/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindQueue, handle) }
	a.route("GET "+all, listing(catalog.KindQueue, queueView))
	a.route("POST "+all, a.createQueue)
	a.route("GET "+one, with(viewing(queueView)))
	a.route("PATCH "+one, a.patchQueue)
	a.route("PUT "+one, a.patchQueue)
	a.route("DELETE "+one, with(a.deleteQueue))
	a.route("POST "+one+"/purge", func(c *call) (any, error) {
		return a.editQueue(c, func(_ *catalog.Tx, r *catalog.Resource) error {
			r.Queue.Log = catalog.NewID()
			return nil
		})
	})
	a.route("GET "+one+"/consumers", with(func(c *call, r *catalog.Resource) (any, error) { return consumerViews(c, r), nil }))
	a.route("POST "+one+"/consumers", a.putConsumer)
	a.route("PUT "+one+"/consumers/{consumer}", a.putConsumer)
	a.route("DELETE "+one+"/consumers/{consumer}", func(c *call) (any, error) {
		return a.editQueue(c, func(_ *catalog.Tx, r *catalog.Resource) error {
			if r.Queue.Consumer == nil || r.Queue.Consumer.ID != c.PathValue("consumer") {
				return problem(http.StatusNotFound, codeNotFound, "the queue %q has no such consumer", r.Name)
			}
			r.Queue.Consumer = nil
			return nil
		})
	})
}

func queueView(c *call, r *catalog.Resource) object {
	consumers, producers := consumerViews(c, r), []object{}
	for _, w := range c.snapshot.Workers.Prefix(r.Account + "/") {
		if slices.Contains(w.Uses, catalog.Use{Queue: r.ID}) {
			producers = append(producers, object{"type": "worker", "script": w.Key.Name()})
		}
	}
	return object{
		"queue_id": r.ID, "queue_name": r.Name, "created_on": r.Created, "modified_on": r.Modified,
		"consumers": consumers, "consumers_total_count": len(consumers), "producers": producers, "producers_total_count": len(producers),
		"settings": object{"delivery_delay": r.Queue.Delay, "delivery_paused": r.Queue.Paused, "message_retention_period": retention},
	}
}

func consumerViews(c *call, r *catalog.Resource) []object {
	consumer := r.Queue.Consumer
	if consumer == nil {
		return []object{}
	}
	view := object{"consumer_id": consumer.ID, "type": "worker", "script": consumer.Worker, "queue_name": r.Name, "settings": consumer.Settings}
	if dead := c.snapshot.Resource(r.Account, catalog.KindQueue, consumer.DeadLetters); dead != nil {
		view["dead_letter_queue"] = dead.Name
	}
	return []object{view}
}

func newQueue(c *call, name string) *catalog.Resource {
	r := newResource(c, catalog.KindQueue, name)
	r.Queue = &catalog.Queue{Log: r.ID}
	return r
}

// takeQueue reads the fields that are given over those that the queue has.
func takeQueue(given fieldSet, r *catalog.Resource) error {
	fields, kept := maps.Clone(given), retention
	var settings fieldSet
	err := cmp.Or(fields.take("queue_name", &r.Name), fields.take("settings", &settings), fields.refuseRest(""),
		settings.take("delivery_delay", &r.Queue.Delay), settings.take("delivery_paused", &r.Queue.Paused),
		settings.take("message_retention_period", &kept), settings.refuseRest("settings."))
	if kept != retention {
		return invalid("workerd keeps messages for %d s, and that cannot be changed. Leave out the retention period", retention)
	}
	return cmp.Or(err, catalog.Between("delivery_delay", r.Queue.Delay, 0, maxDelay))
}

func (a *API) createQueue(c *call) (any, error) {
	var fields fieldSet
	r := newQueue(c, "")
	if err := c.read(&fields); err != nil {
		return nil, err
	} else if err := takeQueue(fields, r); err != nil {
		return nil, err
	}
	err := a.updateStorage(c, func(tx *catalog.Tx) error { return putResource(tx, r) })
	return queueView(c, r), err
}

// editQueue gives edit a copy of the queue in the path.
func (a *API) editQueue(c *call, edit func(*catalog.Tx, *catalog.Resource) error) (any, error) {
	var r *catalog.Resource
	if err := a.updateStorage(c, func(tx *catalog.Tx) (err error) {
		if r, err = findResource(tx.Snapshot, c.token.Account, catalog.KindQueue, c.PathValue("id")); err != nil {
			return err
		}
		r = new(*r)
		r.Queue = new(*r.Queue)
		if err := edit(tx, r); err != nil {
			return err
		}
		return putResource(tx, r)
	}); err != nil {
		return nil, err
	}
	if strings.Contains(c.Pattern, "/consumers") && r.Queue.Consumer != nil {
		return consumerViews(c, r)[0], nil
	}
	return queueView(c, r), nil
}

func (a *API) patchQueue(c *call) (any, error) {
	var fields fieldSet
	if err := c.read(&fields); err != nil {
		return nil, err
	}
	return a.editQueue(c, func(_ *catalog.Tx, r *catalog.Resource) error { return takeQueue(fields, r) })
}

func (a *API) deleteQueue(c *call, r *catalog.Resource) (any, error) {
	if consumer := r.Queue.Consumer; consumer != nil {
		return nil, invalid("the queue has a consumer. Remove that first: wrangler queues consumer remove %s %s", r.Name, consumer.Worker)
	}
	for other := range c.snapshot.Owned(r.Account, catalog.KindQueue, "") {
		if other.Queue.Consumer != nil && other.Queue.Consumer.DeadLetters == r.ID {
			return nil, invalid("the queue takes the dead letters of %q. Change that one's consumer first", other.Name)
		}
	}
	return a.remove(c, r)
}

func (a *API) putConsumer(c *call) (any, error) {
	body := struct {
		Type        string
		Script      string `json:"script_name"`
		DeadLetters string `json:"dead_letter_queue"`
		Settings    catalog.ConsumerSettings
	}{Type: "worker", Settings: catalog.ConsumerSettings{BatchSize: 10, WaitMillis: 5000, Retries: 3}}
	if err := c.read(&body); err != nil {
		return nil, err
	} else if body.Type != "worker" {
		return nil, unsupported("queues.consumers.type " + body.Type)
	}
	s := body.Settings
	if err := cmp.Or(c.needHandler(a, body.Script, "queue"), catalog.Between("max_batch_size", s.BatchSize, 1, 100), catalog.Between("max_batch_timeout, in ms,", s.WaitMillis, 0, 60_000),
		catalog.Between("max_retries", s.Retries, 0, 100), catalog.Between("retry_delay", s.RetryDelay, 0, maxDelay), catalog.Between("max_concurrency", s.Concurrency, 0, 250)); err != nil {
		return nil, err
	}
	return a.editQueue(c, func(tx *catalog.Tx, r *catalog.Resource) error {
		consumer := &catalog.Consumer{ID: catalog.StableID(r.ID, body.Script), Worker: body.Script, Settings: s}
		if old := r.Queue.Consumer; old != nil && old.Worker != body.Script && old.ID != c.PathValue("consumer") {
			return problem(http.StatusConflict, codeTaken, "the queue %q already has a consumer, %q. Remove that first", r.Name, old.Worker)
		}
		if r.Queue.Consumer = consumer; body.DeadLetters == "" {
			return nil
		} else if body.DeadLetters == r.Name {
			return invalid("the queue %q cannot take its own dead letters", r.Name)
		}
		// Cloudflare makes a dead letter queue that is not there.
		dead := cmp.Or(tx.Named(r.Account, catalog.KindQueue, "", body.DeadLetters), newQueue(c, body.DeadLetters))
		consumer.DeadLetters = dead.ID
		return putResource(tx, new(*dead))
	})
}

// needHandler spares a user the messages that would be retried until they are dropped.
func (c *call) needHandler(a *API, name, handler string) error {
	w, err := c.snapshot.Worker(catalog.KeyOf(c.token.Account, name))
	if err != nil {
		return err
	}
	m, err := a.latest(c, w)
	if err == nil && !slices.Contains(m.Handlers, handler) {
		err = rejected("the Worker %q has no %s() handler. Add one to its default export", name, handler)
	}
	return err
}
