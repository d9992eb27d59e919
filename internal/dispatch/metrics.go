package dispatch

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

type metrics struct {
	forwards, sendFailures, shed, hopTime prometheus.Counter
	refusals                              *prometheus.CounterVec
	refusedBytes                          prometheus.Histogram
}

func newMetrics(registry prometheus.Registerer) metrics {
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	m := metrics{
		forwards:     counter("hearth_forwards_total", "Requests that entered here and ran on another node."),
		hopTime:      counter("hearth_hop_seconds_total", "Time that requests which entered here spent between nodes."),
		sendFailures: counter("hearth_send_failures_total", "Sends to a node that did not answer."),
		shed:         counter("hearth_shed_total", "Requests that entered here and got 503 because no node had room."),
		refusals: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "hearth_refusals_total", Help: "Requests from peers that this node refused.",
		}, []string{"reason"}),
		refusedBytes: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "hearth_refused_body_bytes", Help: "How much of a refused request's body this node received.",
			Buckets: []float64{1 << 10, relay.Kept, 1 << 20},
		}),
	}
	for verdict := admission.Busy; verdict <= admission.Gone; verdict++ {
		m.refusals.WithLabelValues(verdict.String())
	}
	return m
}
