package certs

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Ending counts the certificates in use that are near their end. It is a prometheus.Collector.
type Ending struct {
	Catalog *catalog.Catalog
	Files   *Files
	// ACME may be nil.
	ACME *ACME
}

var endingDesc = prometheus.NewDesc("hearth_certificates_ending",
	"Certificates in use that have expired, or have less than a sixth of their life and less than 30 days left.", []string{"source"}, nil)

func isEnding(issued catalog.Issued, now time.Time) bool {
	return issued.Serial != "" && issued.Expires.Sub(now) < min(issued.Expires.Sub(issued.From)/6, 30*24*time.Hour)
}

// Describe implements prometheus.Collector.
func (Ending) Describe(to chan<- *prometheus.Desc) { to <- endingDesc }

// Collect implements prometheus.Collector. Custom hostnames are apart, as their owners can let them lapse.
func (e Ending) Collect(to chan<- prometheus.Metric) {
	now := time.Now()
	snapshot := e.Catalog.Snapshot()
	counts := map[string]float64{"file": 0, "acme": 0, "custom_hostname": 0}
	for _, leaves := range *e.Files.byName.Load() {
		if isEnding(describe(leaves[0].Leaf), now) {
			counts["file"]++
		}
	}
	for subject, row := range snapshot.Certificates.Prefix("") {
		if !isEnding(row.Issued, now) || e.Files.Covers(subject) {
			continue
		}
		switch order, _ := e.ACME.OrderFor(subject); {
		case order.Subject != subject:
		case snapshot.ActiveHostname(subject) != nil:
			counts["custom_hostname"]++
		default:
			counts["acme"]++
		}
	}
	for _, h := range snapshot.Hostnames.Prefix("") {
		if h.Uploaded != nil && isEnding(h.Uploaded.Issued, now) {
			counts["custom_hostname"]++
		}
	}
	for source, count := range counts {
		to <- prometheus.MustNewConstMetric(endingDesc, prometheus.GaugeValue, count, source)
	}
}
