package cfapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// The types of consumer.
const (
	workerConsumer = "worker"
	pullConsumer   = "http_pull"
)

// Cloudflare's limits.
const (
	maxBatchSize        = 100
	maxVisibilityMillis = 12 * 60 * 60 * 1000
)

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

type consumerView struct {
	ID     string `json:"consumer_id"`
	Type   string `json:"type"`
	Script string `json:"script,omitempty"`
	// ScriptName is the SDKs' word for the same.
	ScriptName  string                   `json:"script_name,omitempty"`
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
		Type:       workerConsumer,
		Script:     consumer.Worker,
		ScriptName: consumer.Worker,
		Queue:      r.Name,
		QueueID:    r.ID,
		Settings:   consumer.Settings,
	}
	if consumer.Pulls() {
		view.Type = pullConsumer
	}
	if dead := c.Snapshot.Resource(r.Account, catalog.KindQueue, consumer.DeadLetters); dead != nil {
		view.DeadLetters = dead.Name
	}
	return []consumerView{view}
}

// listConsumersOf has an entry for each queue that the Worker consumes.
func listConsumersOf(c *call, w *catalog.Worker) (any, error) {
	views := []consumerView{}
	for _, r := range c.Snapshot.ConsumedBy(w.Key) {
		views = append(views, consumerViews(c, r)...)
	}
	return views, nil
}

func (a *api) putConsumer(c *call) (any, error) {
	body := struct {
		Type        string
		Script      string `json:"script_name"`
		DeadLetters string `json:"dead_letter_queue"`
		Settings    json.RawMessage
		Environment string `json:"environment_name"`
	}{Type: workerConsumer}
	// A client may send back what it has read.
	echoed := []string{"consumer_id", "script", "queue_name", "queue_id", "created_on"}
	if err := c.decodeOnly(&body, append(echoed, "type", "script_name", "dead_letter_queue", "settings", "environment_name")...); err != nil {
		return nil, err
	}
	if body.Environment != "" && body.Environment != environment {
		return nil, apierror.Unsupported("queues.consumers.environment_name")
	}
	s, err := parseConsumerSettings(body.Type, body.Settings)
	switch {
	case err != nil:
	case body.Type == workerConsumer:
		err = c.needHandler(a, body.Script, "queue")
	case body.Script != "":
		err = apierror.Invalid("a consumer of the type %s is no Worker. Leave out script_name", pullConsumer)
	}
	if err != nil {
		return nil, err
	}
	return a.editQueue(c, func(tx *catalog.Tx, r *catalog.Resource) error {
		consumer := &catalog.Consumer{ID: catalog.StableID(r.ID, body.Script), Worker: body.Script, Settings: s}
		if err := cmp.Or(mayChangeConsumer(c, consumer), mayChangeConsumer(c, r.Queue.Consumer)); err != nil {
			return err
		}
		if old := r.Queue.Consumer; old != nil && old.Worker != body.Script && old.ID != c.PathValue("consumer") {
			return apierror.New(http.StatusConflict, apierror.CodeTaken,
				"the queue %q already has a consumer, %q. Remove that first", r.Name, cmp.Or(old.Worker, pullConsumer))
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

// parseConsumerSettings fills in Cloudflare's defaults.
func parseConsumerSettings(consumerType string, given json.RawMessage) (s catalog.ConsumerSettings, err error) {
	const where = "queues.consumers."
	switch consumerType {
	case workerConsumer:
		s = catalog.ConsumerSettings{BatchSize: 10, WaitMillis: 5000, Retries: 3}
		err = parseOnly(given, where, &s, "batch_size", "max_wait_time_ms", "max_retries", "retry_delay", "max_concurrency")
	case pullConsumer:
		s = catalog.ConsumerSettings{BatchSize: 5, Retries: 3, VisibilityMillis: 30_000}
		err = parseOnly(given, where, &s, "batch_size", "visibility_timeout_ms", "max_retries", "retry_delay")
		err = cmp.Or(err, catalog.Between("visibility_timeout_ms", s.VisibilityMillis, 1, maxVisibilityMillis))
	default:
		err = apierror.Invalid("a consumer's type is %q or %q, not %.100q", workerConsumer, pullConsumer, consumerType)
	}
	return s, cmp.Or(err, catalog.Between("max_batch_size", s.BatchSize, 1, maxBatchSize),
		catalog.Between("max_batch_timeout, in ms,", s.WaitMillis, 0, 60_000),
		catalog.Between("max_retries", s.Retries, 0, 100), catalog.Between("retry_delay", s.RetryDelay, 0, maxDelay),
		catalog.Between("max_concurrency", s.Concurrency, 0, 250))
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
