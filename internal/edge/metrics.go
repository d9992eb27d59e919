package edge

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	firstClass = 2
	lastClass  = 5
)

// responseCounts has a counter for each class of status, so that a response looks up no label.
type responseCounts [lastClass + 1]prometheus.Counter

func newResponseCounts(metrics prometheus.Registerer) *responseCounts {
	byClass := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_responses_total",
		Help: "Responses to the visitors who entered here, by the class of their status.",
	}, []string{"class"})
	counts := new(responseCounts)
	for class := firstClass; class <= lastClass; class++ {
		counts[class] = byClass.WithLabelValues(strconv.Itoa(class) + "xx")
	}
	return counts
}

func (c *responseCounts) add(status int) {
	if class := status / 100; class >= firstClass && class <= lastClass {
		c[class].Inc()
	}
}
