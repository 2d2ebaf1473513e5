// Package counter sums up, from watches, what exists under each quota.
package counter

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// Subscription is the part of *watches.Subscription that a Set uses.
type Subscription interface {
	SetFields(expressions sets.Set[string])
	Stop()
}

// Watches starts the subscriptions of a Set.
type Watches interface {
	Objects(resource schema.GroupResource, project func(sets.Set[string]) watches.Projection[*Object], expressions sets.Set[string], sink watches.Sink[*Object]) Subscription
	// DeviceClasses feeds a sink with the extendedResourceName of each DeviceClass.
	DeviceClasses(sink watches.Sink[*string]) (stop func())
}

// ClusterWatches implements Watches.
type ClusterWatches struct{ Manager *watches.Manager }

// Objects implements Watches.
func (w ClusterWatches) Objects(
	resource schema.GroupResource, project func(sets.Set[string]) watches.Projection[*Object], expressions sets.Set[string], sink watches.Sink[*Object],
) Subscription {
	return watches.SubscribeToFields(w.Manager, watches.Target{GroupResource: resource}, project, expressions, sink)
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

// Set has a counter for each type that some quota limits.
type Set struct {
	forest  *forest.Forest
	watches Watches
	changed func(namespace string)

	mu       sync.Mutex // guards the rest
	counters map[schema.GroupResource]*counter
	// classes is nil while no quota limits an extended resource.
	classes *deviceClasses
}

// NewSet returns a set that counts nothing yet. It calls changed with a namespace whose objects have changed, or with "" if any may have.
func NewSet(forest *forest.Forest, watches Watches, changed func(namespace string)) *Set {
	return &Set{forest: forest, watches: watches, changed: changed, counters: map[schema.GroupResource]*counter{}}
}

// Follow starts a counter for each type that the quotas limit, and stops all others. Calls must not overlap.
func (s *Set) Follow(quotas []ledger.Quota) {
	wanted, uids, needsClasses := map[schema.GroupResource]sets.Set[string]{}, sets.New[types.UID](), false
	for _, quota := range quotas {
		uids.Insert(quota.UID)
		needsClasses = needsClasses || accounting.LimitsExtended(&quota.TreeQuotaSpec)
		_, expressions := accounting.Types(quota.TreeQuotaSpec)
		for resource, some := range expressions {
			wanted[resource] = wanted[resource].Union(sets.New(some...))
		}
	}
	delete(wanted, accounting.Namespaces)

	for resource, c := range s.swapCounters(wanted) {
		if expressions, isWanted := wanted[resource]; isWanted {
			c.subscription.SetFields(expressions)
			c.keepOnly(uids)
		} else {
			c.stop()
		}
	}
	s.followClasses(needsClasses)
}

// swapCounters starts a counter for each wanted type that has none, and forgets those of other types. It returns the former counters.
func (s *Set) swapCounters(wanted map[schema.GroupResource]sets.Set[string]) map[schema.GroupResource]*counter {
	s.mu.Lock()
	defer s.mu.Unlock()
	former := s.counters
	s.counters = map[schema.GroupResource]*counter{}
	for resource, expressions := range wanted {
		c := former[resource]
		if c == nil {
			c = newCounter(s.forest, resource, s.changed)
			c.subscription = s.watches.Objects(resource, c.projection, expressions, c)
		}
		s.counters[resource] = c
	}
	return former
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
	s.changed("")
}

// counterFor returns the type's counter, or an empty, unsynced one if the type is not watched yet.
func (s *Set) counterFor(resource schema.GroupResource) *counter {
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := s.counters[resource]; running != nil {
		return running
	}
	return newCounter(s.forest, resource, nil)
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
	if resource == accounting.Pods {
		s.devices().holdPods(use)
	} else {
		s.of(resource).hold(use)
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

// Usage gives the usage under a quota's spec in each namespace of a subtree, and the number of objects that its measures fail on.
func (s *Set) Usage(quota ledger.Quota, top string) (usage map[string]corev1.ResourceList, unmeasured int) {
	usage = map[string]corev1.ResourceList{}
	resources, _ := accounting.Types(quota.TreeQuotaSpec)
	for _, resource := range resources {
		byNamespace, failures := s.of(resource).usage(quota, top)
		for namespace, each := range byNamespace {
			// A list that needs no addition is not copied, so versions of a view share it, and it is quick to compare.
			if others := usage[namespace]; others != nil {
				each = quotamath.Add(others, each)
			}
			usage[namespace] = each
		}
		unmeasured += failures
	}
	return usage, unmeasured
}
