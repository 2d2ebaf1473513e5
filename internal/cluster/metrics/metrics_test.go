package metrics

import (
	"strconv"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func TestSeriesBeyondTheCapAreCountedAndLeftOut(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(&collector{gauges: []Gauge{{Name: "many", Labels: []string{"n"}, Read: func(emit Emit) {
		for i := range MaxSeries + 7 {
			emit(1, strconv.Itoa(i))
		}
	}}}})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	if leftOut, kept := families[0].GetMetric()[0].GetGauge().GetValue(), len(families[1].GetMetric()); leftOut != 7 || kept != MaxSeries {
		t.Errorf("got %d series, and %v left out", kept, leftOut)
	}
}
