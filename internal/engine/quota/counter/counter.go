package counter

import (
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// tombstoneLife is how long a deleted object's UID is remembered. After that, a reservation for it ends by expiring.
const tombstoneLife = 2 * time.Minute

// Object is what a counter keeps of one object.
type Object struct {
	UID      types.UID
	Revision uint64
	Facts    *accounting.Facts
}

// counter sums up the cluster's objects of one type, from a watch. It keeps the sums and the revision
// under one lock, because a count is of use only with the revision at which it is true.
type counter struct {
	forest   *forest.Forest
	resource schema.GroupResource
	// changed is called with the namespace whose objects changed, or with "" for all.
	changed      func(namespace string)
	subscription Subscription

	mu       sync.Mutex // guards the rest
	watch    objects.WatchState
	revision uint64 // zero until listed
	// expressions are the measures whose results the objects' facts include.
	expressions sets.Set[string]
	objects     map[string]map[string]*Object
	totals      totals
	deleted     *utilcache.Expiring
	// timers stop counting terminating pods when their grace period ends, which no event marks. The map is nil once the counter has stopped.
	timers map[objects.Key]*time.Timer
	// sincePricing has the namespaces whose objects changed since resource claims were last priced. nil stands for all namespaces.
	sincePricing sets.Set[string]
	prices       map[string]prices // by namespace, in the counter of claims
}

func newCounter(forest *forest.Forest, resource schema.GroupResource, changed func(namespace string)) *counter {
	return &counter{
		forest: forest, resource: resource, changed: changed,
		totals: newTotals(), deleted: utilcache.NewExpiring(), timers: map[objects.Key]*time.Timer{},
	}
}

// stop ends the watch and the timers, which would otherwise keep the counter in memory.
func (c *counter) stop() {
	c.subscription.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopTimers()
	c.timers = nil
}

func (c *counter) stopTimers() {
	for _, timer := range c.timers {
		timer.Stop()
	}
	clear(c.timers)
}

// projection says what the watch keeps of each object. It asks only for metadata if a count is all that is needed, as for Secrets.
func (c *counter) projection(measures sets.Set[string]) watches.Projection[*Object] {
	with := func(item metav1.Object, facts *accounting.Facts) *Object {
		return &Object{UID: item.GetUID(), Revision: objects.Revision(item.GetResourceVersion()), Facts: facts}
	}
	if measures.Len() == 0 && !accounting.CostsMoreThanACount(c.resource) {
		one := accounting.Counted(c.resource)
		return watches.FromMetadata(func(item metav1.Object) *Object { return with(item, one) })
	}
	expressions := measures.UnsortedList()
	read := func(_ objects.Type, item *unstructured.Unstructured) *Object {
		facts, err := accounting.Read(c.resource, item.Object, expressions)
		utilruntime.HandleError(err) // kube-apiserver has validated it; count what could be read
		return with(item, facts)
	}
	if len(expressions) > 0 {
		// Tenants write the measures, and must not hold up the watch that copies depend on.
		projection := watches.FromObject(read)
		projection.IsSlow = true
		return projection
	}
	return watches.FromBuiltIn(func(item metav1.Object) *Object {
		if whole, isUnstructured := item.(*unstructured.Unstructured); isUnstructured {
			return read(objects.Type{}, whole)
		}
		return with(item, accounting.ReadTyped(c.resource, item))
	})
}

func (c *counter) canMeasure(quota ledger.Quota) bool {
	return IsAbsent(c.watch) || c.expressions.HasAll(accounting.Expressions(quota.TreeQuotaSpec, c.resource)...)
}

func (c *counter) hold(use func(Counts)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use(Counts{Of: c.count})
}

func (c *counter) count(quota ledger.Quota) ledger.Count {
	subtree, epoch := c.forest.Subtree(quota.Top())
	count := ledger.Count{Members: ledger.Members{Digest: subtree.Digest, Epoch: epoch}}
	if !c.canMeasure(quota) {
		return count
	}
	count.Revision, count.Used = c.revision, c.totals.of(quota, subtree, c.objects).used
	count.TypeIsAbsent = IsAbsent(c.watch)
	count.Find = func(text string) (*ledger.Seen, bool) {
		key := ParseKey(text)
		item := c.objects[key.Namespace][key.Name]
		if item == nil {
			return nil, subtree.Has(key.Namespace)
		}
		usage, _ := item.Facts.UsageUnder(&quota.TreeQuotaSpec)
		return &ledger.Seen{UID: item.UID, Revision: item.Revision, Usage: usage}, subtree.Has(key.Namespace)
	}
	count.SawDeleted = func(uid types.UID) bool {
		_, found := c.deleted.Get(uid)
		return found
	}
	return count
}

func (c *counter) usage(quota ledger.Quota, top string) (map[string]corev1.ResourceList, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	subtree, _ := c.forest.Subtree(top)
	if !c.canMeasure(quota) {
		return nil, 0
	}
	sum := c.totals.of(quota, subtree, c.objects)
	return maps.Clone(sum.byNamespace), sum.unmeasured
}

func (c *counter) state(quota ledger.Quota) objects.WatchState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.canMeasure(quota) && c.watch.Problem == nil {
		return objects.WatchState{}
	}
	return c.watch
}

func (c *counter) has(key objects.Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.objects[key.Namespace][key.Name] != nil
}

// keepOnly drops the totals of the quotas that are gone.
func (c *counter) keepOnly(quotas sets.Set[types.UID]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.keepOnly(quotas)
}

// IsAbsent reports whether a watch has found that the cluster does not serve its type.
func IsAbsent(state objects.WatchState) bool {
	return state.Problem != nil && state.Problem.Reason == objects.ReasonTypeNotFound
}

// ParseKey reads the "namespace/name" under which the ledger holds a reservation.
func ParseKey(key string) objects.Key {
	namespace, name, _ := strings.Cut(key, "/")
	return objects.Key{Namespace: namespace, Name: name}
}

func (c *counter) update(namespace string, change func()) {
	c.mu.Lock()
	change()
	c.mu.Unlock()
	c.changed(namespace)
}

// Replace implements watches.Sink, as do Set, Delete, Advance and Fail.
func (c *counter) Replace(list watches.List[*Object]) {
	c.update("", func() {
		for namespace, names := range c.objects {
			for name, held := range names {
				// A list from another watch, as after a type's first measure, can be older than an object that is still there.
				now := list.Items[objects.Key{Namespace: namespace, Name: name}]
				if held.Revision <= list.Revision && (now == nil || now.UID != held.UID) {
					c.deleted.Set(held.UID, nil, tombstoneLife)
				}
			}
		}
		c.watch, c.revision, c.expressions = objects.WatchState{Type: list.Type, Listed: true}, list.Revision, list.Fields
		if !list.Type.Namespaced {
			c.watch.Problem = objects.NotNamespaced(c.resource)
		}
		c.objects, c.totals, c.sincePricing = map[string]map[string]*Object{}, newTotals(), nil
		c.stopTimers()
		for key, item := range list.Items {
			c.put(key, item)
		}
	})
}

func (c *counter) Set(key objects.Key, item *Object, revision uint64) {
	c.update(key.Namespace, func() {
		c.put(key, item)
		c.revision = revision
	})
}

func (c *counter) Delete(key objects.Key, last *Object, revision uint64) {
	c.update(key.Namespace, func() {
		c.put(key, nil)
		c.deleted.Set(last.UID, nil, tombstoneLife)
		c.revision = revision
	})
}

// Advance raises the revision with no change to the objects, which may make this replica's count newer than the ledger's.
func (c *counter) Advance(revision uint64) { c.update("", func() { c.revision = revision }) }

func (c *counter) Fail(problem objects.WatchProblem) {
	c.update("", func() { c.watch.Problem = &problem })
}

func (c *counter) put(key objects.Key, item *Object) {
	c.totals.replace(key.Namespace, c.objects[key.Namespace][key.Name], item)
	if c.sincePricing != nil {
		c.sincePricing.Insert(key.Namespace)
	}
	if timer := c.timers[key]; timer != nil {
		timer.Stop()
		delete(c.timers, key)
	}
	if item == nil {
		delete(c.objects[key.Namespace], key.Name)
		if len(c.objects[key.Namespace]) == 0 {
			delete(c.objects, key.Namespace)
		}
		return
	}
	if c.objects[key.Namespace] == nil {
		c.objects[key.Namespace] = map[string]*Object{}
	}
	c.objects[key.Namespace][key.Name] = item
	if at := item.Facts.FreesAt; !at.IsZero() && c.timers != nil {
		c.timers[key] = time.AfterFunc(time.Until(at), func() { c.free(key, item) })
	}
}

// free stops counting a terminating pod's resources, unless the pod has changed since its timer was set.
func (c *counter) free(key objects.Key, item *Object) {
	c.update(key.Namespace, func() {
		if c.objects[key.Namespace][key.Name] == item {
			c.put(key, &Object{UID: item.UID, Revision: item.Revision, Facts: item.Facts.Freed()})
		}
	})
}
