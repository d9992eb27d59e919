package pool

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

type metrics struct {
	warm, prewarmed, cold, thawed prometheus.Counter
	starts, crashes               *prometheus.CounterVec
	wait, thawWait                prometheus.Histogram
	freezes, thaws                prometheus.Counter
	freezerFailures               *prometheus.CounterVec
	evictions                     prometheus.Counter
}

func newMetrics(p *Pool, config Config) metrics {
	factory := promauto.With(config.Metrics)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	counters := func(name, help, label string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	gauge := func(name, help string, read func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, read)
	}
	totals := func() core.Totals {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.core.Totals()
	}

	gauge("hearth_instances", "Instances on this node, starting, frozen and retiring ones too.",
		func() float64 { return float64(totals().Instances) })
	gauge("hearth_instances_saturated", "Instances that have a standing queue.",
		func() float64 { return float64(totals().Saturated) })
	gauge("hearth_instance_memory_bytes", "Private memory of all instances, and what frozen ones take of the kernel's.",
		func() float64 { return float64(totals().Memory) })
	gauge("hearth_instance_memory_budget_bytes", "The --memory budget.",
		func() float64 { return float64(config.Memory) })
	gauge("hearth_instances_frozen", "Instances that are frozen.",
		func() float64 { return float64(totals().Frozen) })
	gauge("hearth_image_bytes", "Disk that the images of frozen instances take.",
		func() float64 { return float64(totals().Disk) })
	gauge("hearth_image_budget_bytes", "The --freeze-disk budget, or 0 if the node does not freeze.",
		func() float64 { return float64(config.Freezer.Disk) })
	gauge("hearth_warm_ratio", "The share of requests that waited for no start, no thaw and no opening of an object, since the node started.",
		func() float64 { return 1 - float64(p.waited.Load())/float64(max(p.served.Load(), 1)) })

	requests := counters("hearth_requests_total", "Requests that ran on this node, by what they found.", "start")
	m := metrics{
		warm:      requests.WithLabelValues(string(core.Warm)),
		prewarmed: requests.WithLabelValues(string(core.Prewarmed)),
		cold:      requests.WithLabelValues(string(core.Cold)),
		thawed:    requests.WithLabelValues(string(core.Thawed)),
		starts:    counters("hearth_starts_total", "Instances started, by cause.", "cause"),
		crashes:   counters("hearth_crashes_total", "Instances that ended for a fault of their Worker.", "reason"),
		wait: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "hearth_start_wait_seconds",
			Help:    "Waits for a start or for an object's opening, by cold and pre-warmed requests alike.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}),
		thawWait: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "hearth_thaw_wait_seconds",
			Help:    "Waits for a thaw.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}),
		evictions:       counter("hearth_evictions_total", "Instances ended to make room."),
		freezes:         counter("hearth_freezes_total", "Instances that were frozen."),
		thaws:           counter("hearth_thaws_total", "Instances that were thawed."),
		freezerFailures: counters("hearth_freezer_failures_total", "Freezes and thaws that failed, each of which ended an instance.", "step"),
	}
	// A series that is there from the start, at zero, lets an alert see its first rise.
	for _, cause := range []core.Cause{core.ForRequest, core.ForLoad, core.ForHandshake, core.ForDeploy,
		core.ForHandOff, core.ForFill} {
		m.starts.WithLabelValues(string(cause))
	}
	for _, reason := range []core.Reason{core.OverCPU, core.OverMemory, core.BrokenStart, core.Exit} {
		m.crashes.WithLabelValues(string(reason))
	}
	for _, step := range []string{"freeze", "thaw"} {
		m.freezerFailures.WithLabelValues(step)
	}
	return m
}

func (m metrics) countEnd(reason core.Reason) {
	if reason == core.Evicted {
		m.evictions.Inc()
	} else if reason.IsCrash() {
		m.crashes.WithLabelValues(string(reason)).Inc()
	}
}

// countRequestLocked is called when all that the request has waited for is known, and may be called again.
func (p *Pool) countRequestLocked(l *Loan) {
	if l.isCounted || !l.tally.Served || l.tally.Uncounted {
		return
	}
	l.isCounted = true
	l.tally.Waited = l.Wait > 0 || l.Warmth == core.Thawed || l.Warmth == core.Cold
	p.served.Add(1)
	if l.tally.Waited {
		p.waited.Add(1)
	}
	if l.Wait > 0 && l.Warmth == core.Thawed {
		p.metrics.thawWait.Observe(l.Wait.Seconds())
	} else if l.Wait > 0 {
		p.metrics.wait.Observe(l.Wait.Seconds())
	}
	switch l.Warmth {
	case core.Warm:
		p.metrics.warm.Inc()
	case core.Prewarmed:
		p.metrics.prewarmed.Inc()
	case core.Thawed:
		p.metrics.thawed.Inc()
	case core.Cold:
		p.metrics.cold.Inc()
	}
}
