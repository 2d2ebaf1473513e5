package binding

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// discoveryInterval is how often discovery is read, and so how late the types of an aggregated API may be noticed.
	discoveryInterval = 30 * time.Second
	// discoveryLag is how long after a CRD's change discovery may still show the former state.
	discoveryLag = 3 * time.Second
)

// discovery tells the index which types a wildcard covers. It reads them only while some policy has a wildcard.
type discovery struct {
	*Engine
	job        *work.Single
	lastChange atomic.Int64
	// stop ends the watch of CRDs, and is nil while there is none. Only the job uses it.
	stop func()
}

func newDiscovery(e *Engine) *discovery {
	d := &discovery{Engine: e}
	d.job = work.NewSingle("discovery", 100*time.Millisecond, d.discover)
	return d
}

func (d *discovery) discover(context.Context) error {
	if !d.anyClause(selector.Clause.HasWildcard) {
		d.index.SetServed(nil)
		if d.stop != nil {
			d.stop()
			d.stop = nil
		}
		return nil
	}
	if d.stop == nil {
		d.stop = watches.Notify(d.Watches, watches.Target{GroupResource: watches.Definitions}, func() {
			d.lastChange.Store(time.Now().UnixNano())
			d.job.Trigger()
		})
	}
	d.job.TriggerAfter(discoveryInterval)
	if time.Since(time.Unix(0, d.lastChange.Load())) < discoveryLag {
		d.job.TriggerAfter(time.Second)
	}
	served, err := d.Watches.Served()
	if err != nil {
		return err
	}
	// Discovery may lose a group for a while. A type that has objects goes only when its own watch says so.
	for _, key := range d.ClusterPolicies.Keys() {
		if policy := d.policy(key); policy != nil {
			for _, name := range policy.Status.SelectedTypes {
				if _, found := served[schema.ParseGroupResource(name)]; !found {
					served[schema.ParseGroupResource(name)] = true
				}
			}
		}
	}
	maps.DeleteFunc(served, func(resource schema.GroupResource, _ bool) bool {
		return resource.Group == v1alpha1.GroupName || d.Excluded.Has(resource)
	})
	d.index.SetServed(served)
	return nil
}
