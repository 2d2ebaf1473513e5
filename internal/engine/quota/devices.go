package quota

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// deviceClasses has the extendedResourceName of each DeviceClass. It is empty where the cluster has that feature off.
type deviceClasses struct {
	*watches.Cache[string]
	stop func()
}

func (c *deviceClasses) areKnown() bool {
	return c != nil && (c.State().Listed || isAbsent(c.State()))
}

func (c *deviceClasses) extendedNameOf(class string) string {
	if name := c.Get(objects.Key{Name: class}); name != nil {
		return *name
	}
	return ""
}

// followClasses starts or stops the watch of DeviceClasses.
func (e *Engine) followClasses(isWanted bool) {
	changed := func() {
		e.devices().forgetPrices()
		e.objectsChanged("")
	}
	e.mu.Lock()
	running := e.classes
	switch {
	case isWanted && running == nil:
		names := watches.NewCache(func(objects.Key, *string, *string) { changed() }, changed)
		target := watches.Target{GroupResource: resourcev1.Resource("deviceclasses")}
		e.classes = &deviceClasses{names, watches.Subscribe(e.Watches, target, watches.FromObject(extendedNameIn), names)}
	case !isWanted:
		e.classes = nil
	}
	e.mu.Unlock()
	if !isWanted && running != nil {
		running.stop()
		e.devices().forgetPrices()
	}
}

func extendedNameIn(_ objects.Type, class *unstructured.Unstructured) *string {
	name, _, _ := unstructured.NestedString(class.Object, "spec", "extendedResourceName")
	return &name
}

// devices is the tally of resource claims. What a claim takes of an extended resource depends on
// its DeviceClasses, and on the pod that it may have been made for. So before each count, the
// claims are priced again in the namespaces where a claim or a pod has changed.
type devices struct {
	pods, claims *counter
	// classes is nil while this replica knows of no quota on an extended resource.
	classes *deviceClasses
}

func (e *Engine) devices() devices {
	pods, claims := e.counterOf(accounting.Pods), e.counterOf(accounting.ResourceClaims)
	e.mu.Lock()
	defer e.mu.Unlock()
	return devices{pods: pods, claims: claims, classes: e.classes}
}

// lock takes both counters' locks, always in this order.
func (d devices) lock() (unlock func()) {
	d.pods.mu.Lock()
	d.claims.mu.Lock()
	return func() {
		d.claims.mu.Unlock()
		d.pods.mu.Unlock()
	}
}

func (d devices) forgetPrices() {
	defer d.lock()()
	d.pods.sincePricing, d.claims.sincePricing, d.claims.prices = nil, nil, nil
}

// reprice needs the locks. It reports whether the claims' prices are now known.
func (d devices) reprice() (arePriced bool) {
	if !d.classes.areKnown() {
		return false
	}
	changed := d.pods.sincePricing.Union(d.claims.sincePricing)
	if d.pods.sincePricing == nil || d.claims.sincePricing == nil {
		changed = sets.KeySet(d.claims.objects)
		d.claims.prices = map[string]prices{}
	}
	for namespace := range changed {
		d.repriceIn(namespace)
	}
	d.pods.sincePricing, d.claims.sincePricing = sets.New[string](), sets.New[string]()
	return true
}

// prices is what one namespace's claims were last priced with.
type prices struct {
	// payers has every claim that was priced. Its pod is nil if none has paid for it.
	payers       map[*object]*accounting.Facts
	hasPodClaims bool
}

func (d devices) repriceIn(namespace string) {
	earlier, claims := d.claims.prices[namespace], d.claims.objects[namespace]
	if len(claims) == 0 {
		delete(d.claims.prices, namespace)
		return
	}
	first := d.firstClaimsIn(namespace)
	next := prices{payers: make(map[*object]*accounting.Facts, len(claims)), hasPodClaims: len(first) > 0}
	for name, claim := range claims {
		payer := d.payerOf(namespace, claim.facts, first)
		if earlierPayer, wasPriced := earlier.payers[claim]; !wasPriced || earlierPayer != payer {
			claim = &object{uid: claim.uid, revision: claim.revision, facts: claim.facts.Priced(d.classes.extendedNameOf, payer)}
			d.claims.put(objects.Key{Namespace: namespace, Name: name}, claim)
		}
		next.payers[claim] = payer
	}
	d.claims.prices[namespace] = next
}

// firstClaimsIn gives, by a pod's UID, the first of the claims that say they were made for it.
func (d devices) firstClaimsIn(namespace string) map[types.UID]*accounting.PodClaim {
	first := map[types.UID]*accounting.PodClaim{}
	for _, claim := range d.claims.objects[namespace] {
		tie := claim.facts.PodClaim()
		if tie != nil && (first[tie.PodUID] == nil || tie.IsBefore(first[tie.PodUID])) {
			first[tie.PodUID] = tie
		}
	}
	return first
}

// payerOf returns the pod that has paid for a claim, or nil. A pod pays for one claim only.
func (d devices) payerOf(namespace string, claim *accounting.Facts, first map[types.UID]*accounting.PodClaim) *accounting.Facts {
	tie := claim.PodClaim()
	if tie == nil {
		return nil
	}
	pod := d.pods.objects[namespace][tie.Pod]
	if pod == nil || pod.uid != tie.PodUID || cmp.Or(pod.facts.PodClaim(), first[tie.PodUID], tie).Claim != tie.Claim {
		return nil
	}
	return pod.facts
}

// countClaims needs the locks.
func (d devices) countClaims(quota ledger.Quota) ledger.Count {
	if !accounting.LimitsExtended(&quota.TreeQuotaSpec) {
		return d.claims.count(quota)
	}
	arePriced := d.reprice()
	count := d.claims.count(quota)
	if !arePriced {
		return ledger.Count{Members: count.Members}
	}
	// A replica that has yet to see a pod go would still let its claim off.
	subtree, _ := d.claims.forest.Subtree(quota.Top())
	for namespace, priced := range d.claims.prices {
		if priced.hasPodClaims && subtree.Has(namespace) {
			count.SeenOfOthers = map[string]uint64{accounting.Pods.String(): d.pods.revision}
			break
		}
	}
	return count
}

func (d devices) hold(use func(count func(ledger.Quota) ledger.Count)) {
	defer d.lock()()
	use(d.countClaims)
}

// holdRound calls use with a round of pods or of claims, which can count the other type too.
func (d devices) holdRound(resource schema.GroupResource, records []*ledger.Record, use func(*round)) {
	defer d.lock()()
	r := newRound(records, d.pods.count)
	r.partner, r.countPartner = accounting.ResourceClaims, d.countClaims
	if resource == accounting.ResourceClaims {
		r.partner, r.count, r.countPartner = accounting.Pods, d.countClaims, d.pods.count
	}
	use(r)
}

func (d devices) split(quota ledger.Quota, top string) (map[string]corev1.ResourceList, int) {
	unlock := d.lock()
	d.reprice()
	unlock()
	return d.claims.split(quota, top)
}

func (d devices) state(quota ledger.Quota) objects.WatchState {
	state := d.claims.state(quota)
	if !state.Listed || state.Problem != nil || !accounting.LimitsExtended(&quota.TreeQuotaSpec) {
		return state
	}
	state.Listed = d.classes.areKnown()
	if d.classes != nil && !isAbsent(d.classes.State()) {
		state.Problem = d.classes.State().Problem
	}
	return state
}

// priceWrite adds the extended resources to the facts of a claim that is being written, once the DeviceClasses are known.
//
// A tenant can make claims say that they are for a pod, and several that are admitted side by side
// would each seem to be the first. So a claim is let off what its pod has paid only if it had that
// pod already, or if its author may make claims cluster-wide, as a scheduler may.
func (e *Engine) priceWrite(ctx context.Context, w *waiter) error {
	d := e.devices()
	if !d.classes.areKnown() {
		return nil
	}
	tie, earlier := w.after.PodClaim(), w.before.PodClaim()
	isBelieved := tie == nil || earlier != nil && earlier.PodUID == tie.PodUID
	if author, found := request.UserFrom(ctx); found && !isBelieved {
		var err error
		isBelieved, err = e.Rights.Allows(ctx, author, access.Right{Verb: "create", Resource: accounting.ResourceClaims})
		if err != nil {
			return err
		}
	}

	defer d.lock()()
	first := d.firstClaimsIn(w.key.Namespace)
	var payer *accounting.Facts
	if isBelieved {
		payer = d.payerOf(w.key.Namespace, w.after, first)
	}
	w.after, w.isPriced = w.after.Priced(d.classes.extendedNameOf, payer), true
	if w.before != nil {
		w.before = w.before.Priced(d.classes.extendedNameOf, d.payerOf(w.key.Namespace, w.before, first))
	}
	return nil
}
