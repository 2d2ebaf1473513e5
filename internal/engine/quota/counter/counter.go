package counter

import (
	"maps"
	"slices"
	"strconv"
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
	"copse.dev/copse/internal/core/guarantees"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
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
	changed  func(Change)
	// measure asks for a turn for a measurer. It is called with mu held.
	measure func(measurerKey)
	// stopWatch is nil for a type that is not watched.
	stopWatch func()

	mu        sync.Mutex // guards the rest
	watch     objects.WatchState
	revision  uint64 // zero until listed
	objects   map[string]map[string]*Object
	totals    totals
	measurers map[types.UID]*measurer // by quota
	deleted   *utilcache.Expiring
	// timers stop counting terminating pods when their grace period ends, which no event marks. The map is nil once the counter has stopped.
	timers map[objects.Key]*time.Timer
	// sincePricing has the namespaces whose objects changed since resource claims were last priced. nil stands for all namespaces.
	sincePricing sets.Set[string]
	prices       map[string]prices // by namespace, in the counter of claims
}

func newCounter(forest *forest.Forest, resource schema.GroupResource, changed func(Change), measure func(measurerKey)) *counter {
	return &counter{
		forest: forest, resource: resource, changed: changed, measure: measure,
		totals: newTotals(), measurers: map[types.UID]*measurer{}, deleted: utilcache.NewExpiring(), timers: map[objects.Key]*time.Timer{},
	}
}

// stop ends the watch and the timers, which would otherwise keep the counter in memory.
func (c *counter) stop() {
	if c.stopWatch != nil {
		c.stopWatch()
	}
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
func (c *counter) projection() watches.Projection[*Object] {
	with := func(item metav1.Object, facts *accounting.Facts) *Object {
		return &Object{UID: item.GetUID(), Revision: objects.Revision(item.GetResourceVersion()), Facts: facts}
	}
	if !accounting.CostsMoreThanACount(c.resource) {
		one := accounting.Counted(c.resource)
		return watches.FromMetadata(func(item metav1.Object) *Object { return with(item, one) })
	}
	return watches.FromBuiltIn(func(item metav1.Object) *Object {
		whole, isUnstructured := item.(*unstructured.Unstructured)
		if !isUnstructured {
			return with(item, accounting.ReadTyped(c.resource, item))
		}
		facts, err := accounting.Read(c.resource, whole.Object, nil)
		utilruntime.HandleError(err) // kube-apiserver has validated it; count what could be read
		return with(item, facts)
	})
}

// subtreeOf returns the namespaces that a quota binds, and the revision at which that holds.
// A target that is not below the quota may be another tenant's, so nothing there is counted or measured.
func (c *counter) subtreeOf(quota ledger.Quota) (*tree.Subtree, uint64) {
	subtree, epoch := c.forest.Subtree(quota.Top())
	if quota.Target != "" && !quota.Binds(c.forest.Path(quota.Target)) {
		return tree.Unbound, epoch
	}
	return subtree, epoch
}

func (c *counter) hold(use func(Counts)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use(Counts{Of: c.count})
}

func (c *counter) count(quota ledger.Quota) ledger.Count {
	subtree, epoch := c.subtreeOf(quota)
	count := ledger.Count{Members: ledger.Members{Digest: subtree.Digest(), Epoch: epoch}}
	measures, isCurrent := c.measurerFor(quota, subtree)
	if !isCurrent {
		return count
	}
	sum := c.totals.keep(quota, subtree, c.objects)
	count.Revision, count.Used = c.revision, sum.used
	if measures == nil || !measures.hasWork() {
		count.Contents = strconv.FormatUint(sum.contents, 36)
	}
	count.UsedIn = func(parts []guarantees.Part) []corev1.ResourceList {
		return c.totals.keepParts(sum, parts, func(part guarantees.Part) *tree.Subtree { return membersOf(c.forest, part) }, c.objects)
	}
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
	if measures != nil {
		return measures.addTo(count)
	}
	return count
}

// usage leaves out the measures if top is not the quota's own, but a subtree that is about to move in.
func (c *counter) usage(quota ledger.Quota, top string) (byNamespace map[string]corev1.ResourceList, unmeasured int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if top != quota.Top() {
		subtree, _ := c.forest.Subtree(top)
		return newTotals().keep(quota, subtree, c.objects).byNamespace, 0
	}
	subtree, _ := c.subtreeOf(quota)
	byNamespace = maps.Clone(c.totals.keep(quota, subtree, c.objects).byNamespace)
	if measures, _ := c.measurerFor(quota, subtree); measures != nil {
		addByNamespace(byNamespace, measures.byNamespace)
		unmeasured = measures.unmeasured
	}
	return byNamespace, unmeasured
}

func (c *counter) state(quota ledger.Quota) objects.WatchState {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := c.watch
	if state.Problem != nil || len(quota.Measures) == 0 {
		return state
	}
	subtree, _ := c.subtreeOf(quota)
	measures, isCurrent := c.measurerFor(quota, subtree)
	state.Listed = state.Listed && isCurrent
	if measures != nil {
		return measures.state(state)
	}
	return state
}

// occupied returns the type, and those of the namespaces that have an object of it.
func (c *counter) occupied(namespaces []string) (objects.Type, []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.watch.Type, slices.DeleteFunc(slices.Clone(namespaces), func(name string) bool { return len(c.objects[name]) == 0 })
}

func (c *counter) has(key objects.Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.objects[key.Namespace][key.Name] != nil
}

// keepOnly drops the sums of the quotas that are gone.
func (c *counter) keepOnly(quotas sets.Set[types.UID]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.keepOnly(quotas)
	maps.DeleteFunc(c.measurers, func(uid types.UID, _ *measurer) bool { return !quotas.Has(uid) })
}

func (c *counter) forget(quota types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.drop(quota)
	delete(c.measurers, quota)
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
	c.changed(Change{Resource: c.resource, Namespace: namespace})
}

// Replace implements watches.Sink, as do Set, Delete, Advance and Fail.
func (c *counter) Replace(list watches.List[*Object]) {
	c.update("", func() {
		for namespace, names := range c.objects {
			for name, held := range names {
				// A list that is older than an object does not show that it was deleted.
				now := list.Items[objects.Key{Namespace: namespace, Name: name}]
				if held.Revision <= list.Revision && (now == nil || now.UID != held.UID) {
					c.deleted.Set(held.UID, nil, tombstoneLife)
				}
			}
		}
		c.watch, c.revision = objects.WatchState{Type: list.Type, Listed: true}, list.Revision
		if !list.Type.Namespaced {
			c.watch.Problem = objects.NotNamespaced(c.resource)
		}
		c.objects, c.totals, c.sincePricing = map[string]map[string]*Object{}, newTotals(), nil
		c.stopTimers()
		clear(c.measurers)
		for key, item := range list.Items {
			c.put(key, item)
		}
	})
}

func (c *counter) Set(key objects.Key, item *Object, revision uint64) {
	c.update(key.Namespace, func() {
		c.noteForMeasures(key, true)
		c.put(key, item)
		c.revision = revision
	})
}

func (c *counter) Delete(key objects.Key, last *Object, revision uint64) {
	c.update(key.Namespace, func() {
		c.noteForMeasures(key, false)
		c.put(key, nil)
		c.deleted.Set(last.UID, nil, tombstoneLife)
		c.revision = revision
	})
}

// Advance raises the revision with no change to the objects, which may make this replica's count newer than the ledger's.
func (c *counter) Advance(revision uint64) {
	c.mu.Lock()
	c.revision = revision
	c.mu.Unlock()
	c.changed(Change{Resource: c.resource, IsRevisionOnly: true})
}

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
