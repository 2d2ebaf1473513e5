// Package caps keeps each subtree within its share of Copse's store and memory. docs/reference/caps.md gives the rules, and core/room the arithmetic.
package caps

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"copse.dev/copse/internal/core/tree"
)

// Settings are the caps that an admin can change. The sizes are in bytes.
type Settings struct {
	ObjectSize, TreeSize, StoreSize int64
	// TreeWriteRate is in bytes a second.
	TreeWriteRate int64
	TreeWatches   int64
}

// Defaults returns the settings that Copse comes with. They are sized for a replica of 400 MB with one tree at its cap, and
// so that all trees together leave most of a 2 GiB etcd to the ledger and to the history between two compactions.
func Defaults() Settings {
	return Settings{ObjectSize: 128 << 10, TreeSize: 24 << 20, StoreSize: 256 << 20, TreeWriteRate: 128 << 10, TreeWatches: 1000}
}

// Cap names a cap in the metric of refusals.
type Cap string

// These are the caps.
const (
	ObjectSize  Cap = "object_size"
	TreeSize    Cap = "tree_size"
	StoreSize   Cap = "store_size"
	WriteRate   Cap = "write_rate"
	Unconfirmed Cap = "unconfirmed_writes"
	Requests    Cap = "requests_in_flight"
	Watches     Cap = "watches"
	SlowReader  Cap = "slow_reader"
)

// Refusals counts what each cap has turned away.
var Refusals = newRefusals()

func newRefusals() *prometheus.CounterVec {
	refusals := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "copse_cap_refusals_total", Help: "Requests that a cap refused, and responses that it cut off.",
	}, []string{"cap"})
	// A series that first appears at 1 would show no increase.
	for _, name := range []Cap{ObjectSize, TreeSize, StoreSize, WriteRate, Unconfirmed, Requests, Watches, SlowReader} {
		refusals.WithLabelValues(string(name))
	}
	return refusals
}

// CountRefusal adds one to the cap's series of Refusals.
func (c Cap) CountRefusal() { Refusals.WithLabelValues(string(c)).Inc() }

// What belongs to no tree is counted under these roots. No namespace can have such a name.
const (
	noTree        = "(no tree)"
	clusterScoped = "(cluster)"
)

// Forest gives the places of namespaces.
type Forest interface {
	Position(name string) tree.Position
}

// pathOf returns the path under which a namespace is counted. The namespaces outside
// trees count as the children of one root, so that making more of them gains nothing.
func pathOf(forest Forest, namespace string) []string {
	if namespace == "" {
		return []string{clusterScoped}
	}
	if position := forest.Position(namespace); position.InTree {
		return position.Path()
	}
	return []string{noTree, namespace}
}

// inUnits returns a number of bytes as people read it, such as 1.5 MiB.
func inUnits(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.2f MiB", float64(bytes)/(1<<20))
}
