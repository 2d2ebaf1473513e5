// Package metrics defines what Copse adds to the API server library's /metrics.
package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"
)

// MaxSeries caps the series of each gauge, since their labels may come from tenants' objects.
const MaxSeries = 10_000

// These metrics take their label values from Copse's own code, so they have few series.
var (
	AdmissionDuration = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "copse_admission_duration_seconds", Help: "Time to answer an admission review.", Buckets: prometheus.ExponentialBuckets(0.0005, 2, 16),
	}, []string{"webhook", "result"})
	Denials = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "copse_admission_denials_total", Help: "Reviews that were not allowed, by the reason of the API status.",
	}, []string{"webhook", "reason"})
	LedgerCommits = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "copse_ledger_commits_total", Help: "Transactions on the quota ledger.",
	}, []string{"result"})
	PropagationLag = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "copse_propagation_lag_seconds", Help: "Time from when the leader sees a change until it has written a namespace's copies.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2, 15),
	})
)

// Gauge is a metric that is computed at each scrape. Read calls emit once for each series.
type Gauge struct {
	Name, Help string
	Labels     []string
	Read       func(emit Emit)
}

// Emit reports the value of one series of a Gauge.
type Emit func(value float64, labelValues ...string)

// Register serves the gauges, and the metrics above. Call it once.
func Register(gauges ...Gauge) {
	legacyregistry.RawMustRegister(AdmissionDuration, Denials, LedgerCommits, PropagationLag, &collector{gauges: gauges})
}

var dropped = prometheus.NewDesc("copse_metrics_dropped_series", "Series that this scrape leaves out, because a gauge has too many.", nil, nil)

type collector struct {
	gauges []Gauge
	// scraping keeps a burst of scrapes from reading everything at once.
	scraping sync.Mutex
}

func (g Gauge) description() *prometheus.Desc {
	return prometheus.NewDesc(g.Name, g.Help, g.Labels, nil)
}

// Describe implements prometheus.Collector, as does Collect.
func (c *collector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- dropped
	for _, gauge := range c.gauges {
		descriptions <- gauge.description()
	}
}

func (c *collector) Collect(series chan<- prometheus.Metric) {
	c.scraping.Lock()
	defer c.scraping.Unlock()
	var leftOut int
	for _, gauge := range c.gauges {
		description, count := gauge.description(), 0
		gauge.Read(func(value float64, labelValues ...string) {
			count++
			if count <= MaxSeries {
				series <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labelValues...)
			}
		})
		leftOut += max(count-MaxSeries, 0)
	}
	series <- prometheus.MustNewConstMetric(dropped, prometheus.GaugeValue, float64(leftOut))
}
