package propagation

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// counts keeps the sums of sources and copies for the HierarchyConfig's status, so that a report counts only the namespaces that have changed.
type counts struct {
	mu sync.Mutex // guards changed
	// changed is nil if every namespace must be counted. So it stays nil on a replica that does not report.
	changed sets.Set[string]

	// Only the report's single worker uses these.
	byNamespace map[string][]v1alpha1.ResourceCount
	totals      map[schema.GroupResource]v1alpha1.ResourceCount
}

func (c *counts) markChanged(namespaces ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed != nil {
		c.changed.Insert(namespaces...)
	}
}

func (c *counts) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed = nil
}

// set replaces what one namespace adds to the totals.
func (c *counts) set(namespace string, own []v1alpha1.ResourceCount) {
	for i, count := range slices.Concat(own, c.byNamespace[namespace]) {
		if i >= len(own) {
			count.SourceObjects, count.PropagatedObjects = -count.SourceObjects, -count.PropagatedObjects
		}
		resource := schema.GroupResource{Group: count.Group, Resource: count.Resource}
		count.SourceObjects += c.totals[resource].SourceObjects
		count.PropagatedObjects += c.totals[resource].PropagatedObjects
		c.totals[resource] = count
	}
	delete(c.byNamespace, namespace)
	if len(own) > 0 {
		c.byNamespace[namespace] = own
	}
}

// recount brings the totals up to date, and returns them.
func (e *Engine) recount() map[schema.GroupResource]v1alpha1.ResourceCount {
	c := &e.counts
	c.mu.Lock()
	changed := c.changed
	c.changed = sets.New[string]()
	c.mu.Unlock()
	if changed == nil {
		changed = sets.New(e.Forest.TreeNames()...)
		c.byNamespace, c.totals = map[string][]v1alpha1.ResourceCount{}, map[schema.GroupResource]v1alpha1.ResourceCount{}
	}
	for namespace := range changed {
		var own []v1alpha1.ResourceCount
		if position := e.Forest.Position(namespace); position.InTree {
			byType, _ := e.objectsIn([]string{namespace})
			for _, h := range byType {
				if len(h.Own()) > 0 {
					own = append(own, copies.CountOf(h.For(position.Path()), h.Own()))
				}
			}
		}
		c.set(namespace, own)
	}
	return c.totals
}
