// Package counter sums up, from watches, what exists under each quota.
package counter

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// Watches starts the watches that quotas need.
type Watches interface {
	Objects(resource schema.GroupResource, projection watches.Projection[*Object], sink watches.Sink[*Object]) (stop func())
	// DeviceClasses feeds a sink with the extendedResourceName of each DeviceClass.
	DeviceClasses(sink watches.Sink[*string]) (stop func())
	// ResourceQuotas feeds a sink with the native quotas.
	ResourceQuotas(sink watches.Sink[*accounting.NativeQuota]) (stop func())
}

// ClusterWatches implements Watches.
type ClusterWatches struct{ Manager *watches.Manager }

// Objects implements Watches.
func (w ClusterWatches) Objects(resource schema.GroupResource, projection watches.Projection[*Object], sink watches.Sink[*Object]) (stop func()) {
	return watches.Subscribe(w.Manager, watches.Target{GroupResource: resource}, projection, sink)
}

// ResourceQuotas implements Watches.
func (w ClusterWatches) ResourceQuotas(sink watches.Sink[*accounting.NativeQuota]) (stop func()) {
	return watches.Subscribe(w.Manager, watches.Target{GroupResource: accounting.ResourceQuotas}, watches.FromBuiltIn(accounting.NativeQuotaOf), sink)
}

// DeviceClasses implements Watches.
func (w ClusterWatches) DeviceClasses(sink watches.Sink[*string]) (stop func()) {
	return watches.Subscribe(w.Manager, watches.Target{GroupResource: resourcev1.Resource("deviceclasses")}, watches.FromObject(extendedNameIn), sink)
}

// Counts counts one type for any quota, as of one moment.
type Counts struct {
	Of func(ledger.Quota) ledger.Count
	// Partner is resource claims for pods, and the reverse: the two share the limits on extended resources. OfPartner is nil for other types.
	Partner   schema.GroupResource
	OfPartner func(ledger.Quota) ledger.Count
}

// typeCounter knows how much of one type each subtree holds. See Set.Hold, Set.Usage and Set.State for its methods.
type typeCounter interface {
	hold(use func(Counts))
	usage(quota ledger.Quota, top string) (byNamespace map[string]corev1.ResourceList, unmeasured int)
	state(ledger.Quota) objects.WatchState
}

// Change says what a counter has seen.
type Change struct {
	Resource schema.GroupResource
	// Namespace is the one whose objects have changed. Without it, any may have, and so may the state of the watch.
	Namespace string
	// IsRevisionOnly says that nothing has changed but the revision.
	IsRevisionOnly bool
}

// Set has a counter for each type that some quota limits.
type Set struct {
	forest    *forest.Forest
	watches   Watches
	changed   func(Change)
	measuring measuring
	layouts   layouts

	mu       sync.Mutex // guards the rest
	counters map[schema.GroupResource]*counter
	// classes is nil while no quota limits an extended resource.
	classes *deviceClasses
}

// NewSet returns a set that counts nothing yet. It calls changed with no lock held.
func NewSet(forest *forest.Forest, watches Watches, reader Reader, specs Specs, changed func(Change)) *Set {
	s := &Set{forest: forest, watches: watches, changed: changed, counters: map[schema.GroupResource]*counter{}}
	s.layouts = layouts{forest: forest, specs: specs, cache: lru.New(cachedLayouts)}
	s.measuring.reader = reader
	s.measuring.queue = work.Queue[measurerKey]{Name: "quota_measures", Keys: s.measurerKeys, Job: s.measureInTurn}
	return s
}

// Follow keeps a counter for each wanted type, and stops all others. A type that comes with a problem is not
// watched, and its counter only reports that problem. Calls must not overlap.
func (s *Set) Follow(wanted map[schema.GroupResource]*objects.WatchProblem, limitsExtended bool) {
	former, next := s.running(), map[schema.GroupResource]*counter{}
	var started []*counter
	for resource, problem := range wanted {
		c := former[resource]
		if c == nil || (c.stopWatch == nil) != (problem != nil) {
			c = newCounter(s.forest, resource, s.changed, func(key measurerKey) { s.measuring.queue.Add(key) })
			started = append(started, c)
		}
		next[resource] = c
	}
	s.mu.Lock()
	s.counters = next
	s.mu.Unlock()

	for _, c := range started {
		if wanted[c.resource] == nil {
			c.stopWatch = s.watches.Objects(c.resource, c.projection(), c)
		}
	}
	for resource, problem := range wanted {
		if problem != nil && !ptr.Equal(problem, next[resource].state(ledger.Quota{}).Problem) {
			next[resource].Fail(*problem)
		}
	}
	for resource, c := range former {
		if next[resource] != c {
			c.stop()
		}
	}
	s.followClasses(limitsExtended)
}

// running returns the counters. The map is never changed.
func (s *Set) running() map[schema.GroupResource]*counter {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counters
}

// KeepOnly drops the sums of all quotas but some.
func (s *Set) KeepOnly(quotas sets.Set[types.UID]) {
	for _, c := range s.running() {
		c.keepOnly(quotas)
	}
}

// Forget drops the sums of one quota.
func (s *Set) Forget(quota types.UID) {
	for _, c := range s.running() {
		c.forget(quota)
	}
}

// followClasses starts or stops the watch of DeviceClasses.
func (s *Set) followClasses(isWanted bool) {
	running := s.devices().classes
	if isWanted == (running != nil) {
		return
	}
	var next *deviceClasses
	if isWanted {
		next = &deviceClasses{Cache: watches.NewCache(func(objects.Key, *string, *string) { s.classesChanged() }, s.classesChanged)}
	}
	s.mu.Lock()
	s.classes = next
	s.mu.Unlock()
	if isWanted {
		next.stop = s.watches.DeviceClasses(next)
	} else {
		running.stop()
		s.devices().forgetPrices()
	}
}

func (s *Set) classesChanged() {
	s.devices().forgetPrices()
	s.changed(Change{Resource: accounting.ResourceClaims})
}

// counterFor returns the type's counter, or an empty, unsynced one if the type is not watched yet.
func (s *Set) counterFor(resource schema.GroupResource) *counter {
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := s.counters[resource]; running != nil {
		return running
	}
	return newCounter(s.forest, resource, nil, nil)
}

func (s *Set) devices() devices {
	pods, claims := s.counterFor(accounting.Pods), s.counterFor(accounting.ResourceClaims)
	s.mu.Lock()
	defer s.mu.Unlock()
	return devices{pods: pods, claims: claims, classes: s.classes}
}

func (s *Set) of(resource schema.GroupResource) typeCounter {
	switch resource {
	case accounting.Namespaces:
		return descendants{s.forest}
	case accounting.ResourceClaims:
		return s.devices()
	}
	return s.counterFor(resource)
}

// Hold calls use with the counts of a type, which do not change until use returns.
func (s *Set) Hold(resource schema.GroupResource, use func(Counts)) {
	withGuarantees := func(counts Counts) {
		use(Counts{Of: s.layouts.addTo(counts.Of), Partner: counts.Partner, OfPartner: s.layouts.addTo(counts.OfPartner)})
	}
	if resource == accounting.Pods {
		s.devices().holdPods(withGuarantees)
	} else {
		s.of(resource).hold(withGuarantees)
	}
}

// State returns the state of the watch that counts a type for a quota.
func (s *Set) State(resource schema.GroupResource, quota ledger.Quota) objects.WatchState {
	return s.of(resource).state(quota)
}

// Has reports whether the watch of a type has seen an object.
func (s *Set) Has(resource schema.GroupResource, key objects.Key) bool {
	return s.counterFor(resource).has(key)
}

// Usage gives the usage in each namespace that a quota binds, and the number of objects that its measures fail on.
func (s *Set) Usage(quota ledger.Quota) (usage map[string]corev1.ResourceList, unmeasured int) {
	return s.usage(quota, quota.Top())
}

func (s *Set) usage(quota ledger.Quota, top string) (usage map[string]corev1.ResourceList, unmeasured int) {
	usage = map[string]corev1.ResourceList{}
	resources, _ := accounting.Types(quota.TreeQuotaSpec)
	for _, resource := range resources {
		byNamespace, failures := s.of(resource).usage(quota, top)
		addByNamespace(usage, byNamespace)
		unmeasured += failures
	}
	return usage, unmeasured
}

// addByNamespace adds more to usage. A list that needs no addition is not copied, so versions of a view share it, and it is quick to compare.
func addByNamespace(usage, more map[string]corev1.ResourceList) {
	for namespace, each := range more {
		if others := usage[namespace]; others != nil {
			each = quotamath.Add(others, each)
		}
		usage[namespace] = each
	}
}

// UsageIfMoved gives what each namespace of a subtree would take of a quota that does not bind it yet. It reads and measures the objects if need be.
func (s *Set) UsageIfMoved(ctx context.Context, quota ledger.Quota, top string) (map[string]corev1.ResourceList, error) {
	byNamespace, _ := s.usage(quota, top)
	subtree, _ := s.forest.Subtree(top)
	resources, _ := accounting.Types(quota.TreeQuotaSpec)
	for _, resource := range resources {
		spec := measuresOf(quota.TreeQuotaSpec, resource)
		if spec == nil {
			continue
		}
		of, namespaces := s.counterFor(resource).occupied(subtree.Members)
		for _, namespace := range namespaces {
			measured, err := s.measureNamespace(ctx, spec, of.GroupVersionResource, namespace)
			if err != nil {
				return nil, err
			}
			byNamespace[namespace] = quotamath.Add(byNamespace[namespace], measured)
		}
	}
	return byNamespace, nil
}
