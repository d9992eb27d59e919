package alarms

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/catalog"
)

func (s *Scheduler) register(registry prometheus.Registerer) {
	metrics := promauto.With(registry)
	s.putOff = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_alarms_put_off_total", Help: "Tries to run an alarm that were refused, as its object could not have committed.",
	}, []string{"reason"})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hearth_alarm_lateness_seconds",
		Help: "How long ago the oldest alarm that has not finished was due, of the Workers whose home this node is.",
	}, func() float64 { return s.lateness().Seconds() })
}

// CountPutOff counts an alarm that a host was kept from running.
func (s *Scheduler) CountPutOff(reason string) { s.putOff.WithLabelValues(reason).Inc() }

// noteFirstAlarm takes what a check has found: the zero time for no alarm. A Worker with an alarm that is due is soon checked again.
func (s *Scheduler) noteFirstAlarm(worker catalog.WorkerKey, due time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !due.IsZero() && time.Since(due) > overdueAfter {
		s.overdue[worker] = due
	} else {
		delete(s.overdue, worker)
	}
}

func (s *Scheduler) lateness() (longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, due := range s.overdue {
		longest = max(longest, time.Since(due))
	}
	return longest
}
