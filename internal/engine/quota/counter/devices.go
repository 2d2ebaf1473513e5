package counter

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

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
	return c != nil && (c.State().Listed || IsAbsent(c.State()))
}

func (c *deviceClasses) extendedNameOf(class string) string {
	if name := c.Get(objects.Key{Name: class}); name != nil {
		return *name
	}
	return ""
}

func extendedNameIn(_ objects.Type, class *unstructured.Unstructured) *string {
	name, _, _ := unstructured.NestedString(class.Object, "spec", "extendedResourceName")
	return &name
}

// devices counts resource claims. To price a claim is to work out what it takes of each extended resource, which
// depends on its DeviceClasses, and on the pod that it may have been made for. So before each count, the
// claims are priced again in the namespaces where a claim or a pod has changed.
type devices struct {
	pods, claims *counter
	// classes is nil while this replica knows of no quota on an extended resource.
	classes *deviceClasses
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

// reprice prices the claims again wherever claims or pods have changed, or reports false until the DeviceClasses are known. Call it under d.lock.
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

// prices records the inputs with which one namespace's claims were last priced.
type prices struct {
	// payers maps each priced claim to the facts of the pod that is charged for its devices, or to nil if there is none.
	payers       map[*Object]*accounting.Facts
	hasPodClaims bool
}

func (d devices) repriceIn(namespace string) {
	earlier, claims := d.claims.prices[namespace], d.claims.objects[namespace]
	if len(claims) == 0 {
		delete(d.claims.prices, namespace)
		return
	}
	first := d.firstClaimsIn(namespace)
	next := prices{payers: make(map[*Object]*accounting.Facts, len(claims)), hasPodClaims: len(first) > 0}
	for name, claim := range claims {
		payer := d.payerOf(namespace, claim.Facts, first)
		if earlierPayer, wasPriced := earlier.payers[claim]; !wasPriced || earlierPayer != payer {
			claim = &Object{UID: claim.UID, Revision: claim.Revision, Facts: claim.Facts.Priced(d.classes.extendedNameOf, payer)}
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
		madeFor := claim.Facts.PodClaim()
		if madeFor != nil && (first[madeFor.PodUID] == nil || madeFor.IsBefore(first[madeFor.PodUID])) {
			first[madeFor.PodUID] = madeFor
		}
	}
	return first
}

// payerOf returns the pod that has paid for a claim, or nil. A pod pays for one claim only.
func (d devices) payerOf(namespace string, claim *accounting.Facts, first map[types.UID]*accounting.PodClaim) *accounting.Facts {
	madeFor := claim.PodClaim()
	if madeFor == nil {
		return nil
	}
	pod := d.pods.objects[namespace][madeFor.Pod]
	if pod == nil || pod.UID != madeFor.PodUID || cmp.Or(pod.Facts.PodClaim(), first[madeFor.PodUID], madeFor).Claim != madeFor.Claim {
		return nil
	}
	return pod.Facts
}

// countClaims returns the count of resource claims under a quota. Call it under d.lock.
func (d devices) countClaims(quota ledger.Quota) ledger.Count {
	if !accounting.LimitsExtended(&quota.TreeQuotaSpec) {
		return d.claims.count(quota)
	}
	arePriced := d.reprice()
	count := d.claims.count(quota)
	if !arePriced {
		return ledger.Count{Members: count.Members}
	}
	// The count depends on the pods: a replica that has not seen a pod's deletion would still deduct that pod from its claim.
	subtree, _ := d.claims.forest.Subtree(quota.Top())
	for namespace, priced := range d.claims.prices {
		if priced.hasPodClaims && subtree.Has(namespace) {
			count.SeenOfOthers = map[string]uint64{accounting.Pods.String(): d.pods.revision}
			break
		}
	}
	return count
}

func (d devices) hold(use func(Counts)) {
	defer d.lock()()
	use(Counts{Of: d.countClaims, Partner: accounting.Pods, OfPartner: d.pods.count})
}

func (d devices) holdPods(use func(Counts)) {
	defer d.lock()()
	use(Counts{Of: d.pods.count, Partner: accounting.ResourceClaims, OfPartner: d.countClaims})
}

func (d devices) usage(quota ledger.Quota, top string) (map[string]corev1.ResourceList, int) {
	unlock := d.lock()
	d.reprice()
	unlock()
	return d.claims.usage(quota, top)
}

func (d devices) state(quota ledger.Quota) objects.WatchState {
	state := d.claims.state(quota)
	if !state.Listed || state.Problem != nil || !accounting.LimitsExtended(&quota.TreeQuotaSpec) {
		return state
	}
	state.Listed = d.classes.areKnown()
	if d.classes != nil && !IsAbsent(d.classes.State()) {
		state.Problem = d.classes.State().Problem
	}
	return state
}

// PriceClaim adds the extended resources to the facts of a claim in a namespace. If mayBePaid is set,
// it leaves out what the claim's pod has paid for. It returns nil until the DeviceClasses are known.
func (s *Set) PriceClaim(namespace string, claim *accounting.Facts, mayBePaid bool) *accounting.Facts {
	d := s.devices()
	if !d.classes.areKnown() {
		return nil
	}
	defer d.lock()()
	var payer *accounting.Facts
	if mayBePaid {
		payer = d.payerOf(namespace, claim, d.firstClaimsIn(namespace))
	}
	return claim.Priced(d.classes.extendedNameOf, payer)
}
