package bindings

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/invocation"
)

// A queue hands a batch to its consumer by a call that names the queue. The catalog says which Worker that is now.

// notBegun is the error for a batch of which none of the consumer's code has run. js/deliveries.ts in package workerd knows it by its first words.
func notBegun(reason string) error {
	return &fault.Fault{Status: http.StatusServiceUnavailable, Message: "The batch was not begun. " + reason}
}

// NewBatchLateness returns a Calls.BatchLateness.
func NewBatchLateness(metrics prometheus.Registerer) prometheus.Histogram {
	return promauto.With(metrics).NewHistogram(prometheus.HistogramOpts{
		Name:    "hearth_message_lateness_seconds",
		Help:    "The time from when a queue's batch was due until it was sent to its consumer. A backlog counts.",
		Buckets: []float64{0.25, 1, 5, 15, 30, 60, 300},
	})
}

func (c *Calls) resolveConsumer(caller *invocation.Caller, d destination) (to callee, _ error) {
	account := caller.Worker.Account()
	if caller.Worker != catalog.StorageOf(account) {
		return to, errNoBinding
	}
	r := c.Catalog.Snapshot().Resource(account, catalog.KindQueue, d.ConsumerOf)
	if r == nil || r.Queue.Paused || r.Queue.Consumer == nil || r.Queue.Consumer.Pulls() {
		// The queue has yet to learn of a change, or this node has.
		return to, notBegun("No Worker takes the queue's messages now.")
	}
	c.BatchLateness.Observe(d.Late / 1000)
	to.worker = catalog.KeyOf(account, r.Queue.Consumer.Worker)
	to.context = invocation.Root(caller.Worker)
	to.context.Entry = invocation.Entry{Event: invocation.EventQueue, Detail: d.Detail}
	return to, nil
}

// explainToQueue tells a queue that a batch which found no room has used no attempt.
func explainToQueue(err error) error {
	if f := fault.Of(err); err != nil && f.RetryAfter > 0 {
		return notBegun(f.Message)
	}
	return err
}

// producerPaths are those that workerd's binding calls. A queue has others, which are for the API alone.
var producerPaths = []string{"/message", "/batch", "/metrics"}
