package quota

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

// tombstoneLife is how long a deleted object's UID is remembered. Expiry covers the rest.
const tombstoneLife = 2 * time.Minute

// tally knows how much of one type each subtree holds.
type tally interface {
	// hold calls use with a function that counts for a quota. Nothing changes until use returns.
	hold(use func(count func(ledger.Quota) ledger.Count))
	// split gives the usage under a quota's spec in each namespace of a subtree, and how many objects its measures fail on.
	split(quota ledger.Quota, top string) (usage map[string]corev1.ResourceList, unmeasured int)
	// state says whether it can count for a quota.
	state(ledger.Quota) objects.WatchState
}

// object is what is kept of one.
type object struct {
	uid      types.UID
	revision uint64
	facts    *accounting.Facts
}

// counter follows the cluster's objects of one type. It keeps the sums and the revision
// under one lock, because a count is of use only with the revision that it is true at.
type counter struct {
	forest      *forest.Forest
	resource    schema.GroupResource
	expressions sets.Set[string]
	// changed gets the namespace whose objects changed, or "" for all.
	changed func(namespace string)
	stop    func()

	mu       sync.Mutex // guards the rest
	watch    objects.WatchState
	revision uint64 // zero until listed
	objects  map[string]map[string]*object
	totals   totals
	deleted  *utilcache.Expiring
	// sincePricing has the namespaces whose objects changed since claims were last priced. Nil stands for all.
	sincePricing sets.Set[string]
	prices       map[string]prices // by namespace, in the counter of claims
}

func newCounter(forest *forest.Forest, resource schema.GroupResource, expressions sets.Set[string], changed func(namespace string)) *counter {
	return &counter{
		forest: forest, resource: resource, expressions: expressions, changed: changed,
		totals: newTotals(), deleted: utilcache.NewExpiring(),
	}
}

// projection reads only metadata if a count is all that is needed, as of Secrets.
func (c *counter) projection() watches.Projection[*object] {
	with := func(item metav1.Object, facts *accounting.Facts) *object {
		return &object{uid: item.GetUID(), revision: objects.Revision(item.GetResourceVersion()), facts: facts}
	}
	if c.expressions.Len() == 0 && !accounting.CostsMoreThanACount(c.resource) {
		one := accounting.Counted(c.resource)
		return watches.FromMetadata(func(item metav1.Object) *object { return with(item, one) })
	}
	expressions := c.expressions.UnsortedList()
	read := func(_ objects.Type, item *unstructured.Unstructured) *object {
		facts, err := accounting.Read(c.resource, item.Object, expressions)
		utilruntime.HandleError(err) // kube-apiserver has validated it; count what could be read
		return with(item, facts)
	}
	if len(expressions) > 0 {
		return watches.FromObject(read)
	}
	return watches.FromBuiltIn(func(item metav1.Object) *object {
		if whole, isUnstructured := item.(*unstructured.Unstructured); isUnstructured {
			return read(objects.Type{}, whole)
		}
		return with(item, accounting.ReadTyped(c.resource, item))
	})
}

func (c *counter) canMeasure(quota ledger.Quota) bool {
	return c.expressions.HasAll(expressionsOf(quota, c.resource)...)
}

func expressionsOf(quota ledger.Quota, resource schema.GroupResource) []string {
	var expressions []string
	for _, measure := range quota.Measures {
		if accounting.TypeOf(measure) == resource {
			expressions = append(expressions, measure.Expression)
		}
	}
	return expressions
}

func (c *counter) hold(use func(count func(ledger.Quota) ledger.Count)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use(c.count)
}

func (c *counter) count(quota ledger.Quota) ledger.Count {
	subtree, epoch := c.forest.Subtree(quota.Top())
	count := ledger.Count{Members: ledger.Members{Digest: subtree.Digest, Epoch: epoch}}
	if !c.canMeasure(quota) {
		return count
	}
	count.Revision, count.Used = c.revision, c.totals.of(quota, subtree, c.objects).used
	count.TypeIsAbsent = isAbsent(c.watch)
	count.Find = func(text string) (*ledger.Seen, bool) {
		key := parseKey(text)
		item := c.objects[key.Namespace][key.Name]
		if item == nil {
			return nil, subtree.Has(key.Namespace)
		}
		usage, _ := item.facts.Under(&quota.TreeQuotaSpec)
		return &ledger.Seen{UID: item.uid, Revision: item.revision, Usage: usage}, subtree.Has(key.Namespace)
	}
	count.SawDeleted = func(uid types.UID) bool {
		_, found := c.deleted.Get(uid)
		return found
	}
	return count
}

func (c *counter) split(quota ledger.Quota, top string) (map[string]corev1.ResourceList, int) {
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
	if !c.canMeasure(quota) {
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

// isAbsent reports whether the cluster has no such type.
func isAbsent(state objects.WatchState) bool {
	return state.Problem != nil && state.Problem.Reason == objects.ReasonTypeNotFound
}

func parseKey(key string) objects.Key {
	namespace, name, _ := strings.Cut(key, "/")
	return objects.Key{Namespace: namespace, Name: name}
}

func (c *counter) update(namespace string, change func()) {
	c.mu.Lock()
	change()
	c.mu.Unlock()
	c.changed(namespace)
}

func (c *counter) Replace(of objects.Type, items map[objects.Key]*object, revision uint64) {
	c.update("", func() {
		for namespace, names := range c.objects {
			for name, held := range names {
				if now := items[objects.Key{Namespace: namespace, Name: name}]; now == nil || now.uid != held.uid {
					c.deleted.Set(held.uid, nil, tombstoneLife)
				}
			}
		}
		c.watch, c.revision, c.objects = objects.WatchState{Type: of, Listed: true}, revision, map[string]map[string]*object{}
		if !of.Namespaced {
			c.watch.Problem = objects.NotNamespaced(c.resource)
		}
		c.totals, c.sincePricing = newTotals(), nil
		for key, item := range items {
			c.put(key, item)
		}
	})
}

func (c *counter) Set(key objects.Key, item *object, revision uint64) {
	c.update(key.Namespace, func() {
		c.put(key, item)
		c.revision = revision
	})
}

func (c *counter) Delete(key objects.Key, last *object, revision uint64) {
	c.update(key.Namespace, func() {
		c.put(key, nil)
		c.deleted.Set(last.uid, nil, tombstoneLife)
		c.revision = revision
	})
}

// Advance may let this replica's count overtake the ledger's.
func (c *counter) Advance(revision uint64) { c.update("", func() { c.revision = revision }) }

func (c *counter) Fail(problem objects.WatchProblem) {
	c.update("", func() { c.watch.Problem = &problem })
}

func (c *counter) put(key objects.Key, item *object) {
	c.totals.replace(key.Namespace, c.objects[key.Namespace][key.Name], item)
	if c.sincePricing != nil {
		c.sincePricing.Insert(key.Namespace)
	}
	if item == nil {
		if delete(c.objects[key.Namespace], key.Name); len(c.objects[key.Namespace]) == 0 {
			delete(c.objects, key.Namespace)
		}
		return
	}
	if c.objects[key.Namespace] == nil {
		c.objects[key.Namespace] = map[string]*object{}
	}
	c.objects[key.Namespace][key.Name] = item
	if at := item.facts.FreesAt; !at.IsZero() {
		// No event marks that moment.
		time.AfterFunc(time.Until(at), func() {
			c.update(key.Namespace, func() {
				if c.objects[key.Namespace][key.Name] == item {
					c.put(key, &object{uid: item.uid, revision: item.revision, facts: item.facts.Freed()})
				}
			})
		})
	}
}
