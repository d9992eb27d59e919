package pool

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

type metrics struct {
	warm, prewarmed, cold prometheus.Counter
	starts, crashes       *prometheus.CounterVec
	wait                  prometheus.Histogram
	evictions             prometheus.Counter
}

func newMetrics(p *Pool) metrics {
	factory := promauto.With(p.Metrics)
	counters := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vec := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values {
			vec.WithLabelValues(value)
		}
		return vec
	}
	gauge := func(name, help string, read func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			p.mu.Lock()
			defer p.mu.Unlock()
			return read()
		})
	}
	gauge("hearth_instances", "Instances on this node, starting and retiring ones too.", func() float64 { return float64(len(p.instances)) })
	gauge("hearth_instances_saturated", "Instances that have a standing queue.", func() float64 { return float64(p.saturated) })
	gauge("hearth_instance_memory_bytes", "Private memory of all instances.", func() float64 { return float64(p.used) })
	gauge("hearth_instance_memory_budget_bytes", "The --memory budget.", func() float64 { return float64(p.Memory) })

	requests := counters("hearth_requests_total", "Requests that ran on this node, by what they found.", "start")
	m := metrics{
		warm:      requests.WithLabelValues(string(Warm)),
		prewarmed: requests.WithLabelValues(string(Prewarmed)),
		cold:      requests.WithLabelValues(string(Cold)),
		starts: counters("hearth_starts_total", "Instances started, by cause.", "cause",
			string(ForRequest), string(ForLoad), string(ForHandshake), string(ForDeploy), string(ForHandOff)),
		crashes: counters("hearth_crashes_total", "Instances that ended for a fault of their Worker.", "reason", "cpu", "memory", "start", "exit"),
		wait: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "hearth_start_wait_seconds", Help: "Waits for a start, by cold and pre-warmed requests alike.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}),
		evictions: factory.NewCounter(prometheus.CounterOpts{Name: "hearth_evictions_total", Help: "Instances ended to make room."}),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "hearth_warm_ratio", Help: "The share of requests that waited for no start, since the node started."}, func() float64 {
		return 1 - float64(p.waited.Load())/float64(max(p.served.Load(), 1))
	})
	return m
}

func (p *Pool) count(l *Lease) {
	p.served.Add(1)
	l.served = true
	if l.Wait > 0 {
		p.waited.Add(1)
		p.metrics.wait.Observe(l.Wait.Seconds())
	}
	switch l.Warmth {
	case Warm:
		p.metrics.warm.Inc()
	case Prewarmed:
		p.metrics.prewarmed.Inc()
	case Cold:
		p.metrics.cold.Inc()
	}
}

// tally adds a request that has ended to its Worker's usage. It needs the lock.
func (l *Lease) tally() {
	total := &l.in.group.worker.total
	if l.served {
		total.Requests++
		total.Waited += min(int64(l.Wait), 1)
	}
	if l.failed {
		total.Errors++
	}
}

// TakeUsage returns what Workers have used since it was last called.
func (p *Pool) TakeUsage() usage.Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := usage.Counts{}
	for key, w := range p.workers {
		if w.total != w.taken {
			counts[key], w.taken = w.total.Plus(w.taken, -1), w.total
		}
	}
	return counts
}
