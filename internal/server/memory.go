package server

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/core/tree"
)

// tuningInterval is short because the heap grows severalfold in the first second, while the cluster is listed.
const tuningInterval = 100 * time.Millisecond

// growthPercent returns how much the heap may grow between collections. A small heap grows by a fixed amount, since each review leaves garbage.
// A large cluster's heap is nearly all long-lived, so doubling would hold much memory to save little time.
func growthPercent(liveBytes uint64) int {
	const enough, leastLive, leastPercent = 48 << 20, 16 << 20, 25
	return max(leastPercent, int(100*enough/max(liveBytes, leastLive)))
}

// tuneCollector adjusts the GC percentage to the heap's size until ctx ends, unless the operator has set GOGC.
func tuneCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live, current := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, 100
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		if next := growthPercent(live[0].Value.Uint64()); next != current {
			debug.SetGCPercent(next)
			current = next
		}
	}, tuningInterval)
}

// dropManagedFields is an informer transform. The library's admission plugins cache every namespace, and never read its managedFields.
// It also lets the namespaces share the keys of their labels.
func dropManagedFields(item any) (any, error) {
	if object, ok := item.(metav1.Object); ok {
		object.SetManagedFields(nil)
		object.SetLabels(tree.WithSharedKeys(object.GetLabels()))
	}
	return item, nil
}
