package quota

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// Each limited type costs a watch and some webhooks, and tenants choose the types. These caps keep the webhook configuration small enough to be stored.
const (
	maxTypes = 256
	// maxTypesWithAbsent is the number of types past which those that the cluster does not serve are left out.
	maxTypesWithAbsent = 128

	// discoveryInterval is how often the served types are read while more than maxTypesWithAbsent are named.
	discoveryInterval = 10 * time.Second
	// typesRest follows each change, so that a tenant who keeps naming new types leaves kube-apiserver time to confirm a configuration.
	typesRest = 200 * time.Millisecond
	// sweepInterval is how often sums are dropped that a batch built for a quota while that was being deleted.
	sweepInterval = time.Minute
)

// Leases is the one namespaced type that no flag lets a quota limit. Gardener holds up the maintenance of a cluster in
// which any webhook fails closed on it, whatever that webhook selects. One that failed open would not keep a Strict limit.
var Leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}

// LeasesAreNotLimited says so to the author of a quota.
const LeasesAreNotLimited = "a TreeQuota cannot limit Leases, because leader elections must never wait for Copse; limit Leases with a ResourceQuota instead"

// limitedTypes keeps a type watched, and its writes intercepted, only while some quota needs that.
type limitedTypes struct {
	*Config
	demand   *demand
	counters *counter.Set
	native   *nativeQuotas
	labeller *labeller
	job      *work.Single

	// Only the job uses the rest.
	intercepted sets.Set[Need]
	served      map[schema.GroupResource]bool
	servedAt    time.Time
}

func newLimitedTypes(config *Config, demand *demand, counters *counter.Set, native *nativeQuotas, labeller *labeller) *limitedTypes {
	l := &limitedTypes{Config: config, demand: demand, counters: counters, native: native, labeller: labeller}
	l.job = work.NewSingle("quota_types", 0, l.follow)
	return l
}

func (l *limitedTypes) run(ctx context.Context) {
	for _, key := range l.Quotas.Keys() {
		l.demand.follow(key) // the informer's handler may not have run yet
	}
	l.job.Run(ctx)
	l.counters.Follow(nil, false)
	l.native.follow(false)
}

func (l *limitedTypes) follow(ctx context.Context) error {
	needs, limitsExtended := l.demand.needs()
	wanted := map[schema.GroupResource]*objects.WatchProblem{}
	for need := range needs {
		wanted[need.Resource] = nil
	}
	delete(wanted, accounting.Namespaces)
	if len(wanted) > maxTypesWithAbsent {
		if err := l.leaveOutSurplus(wanted); err != nil {
			return err
		}
		l.job.TriggerAfter(discoveryInterval)
	}
	if _, isNamed := wanted[Leases]; isNamed {
		wanted[Leases] = &objects.WatchProblem{Reason: "TypeNotLimited", Message: LeasesAreNotLimited}
	}
	intercepted, leftOut := sets.New[Need](), sets.New[schema.GroupResource]()
	for need := range needs {
		if wanted[need.Resource] != nil {
			leftOut.Insert(need.Resource)
		} else if accounting.NeedsWebhook(need.Resource) {
			intercepted.Insert(need, Need{Resource: need.Resource})
		}
	}
	l.counters.Follow(wanted, limitsExtended)
	l.counters.KeepOnly(l.quotaUIDs())
	l.native.follow(len(wanted) > 0)
	if areFirst := l.demand.intercept(intercepted, leftOut); areFirst {
		l.labeller.checking.Add(l.Forest.TreeNames()...) // until they are labelled, their writes are intercepted too
	}
	l.job.TriggerAfter(sweepInterval)
	if l.intercepted != nil && intercepted.Equal(l.intercepted) {
		return nil
	}
	l.intercepted = intercepted
	l.Interception.Cover(intercepted)
	select {
	case <-time.After(typesRest):
	case <-ctx.Done():
	}
	return nil
}

func (l *limitedTypes) quotaUIDs() sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, key := range l.Quotas.Keys() {
		if quota, found := l.Quotas.Get(key); found {
			uids.Insert(quota.UID)
		}
	}
	return uids
}

// leaveOutSurplus gives a problem to each wanted type that is past the caps.
func (l *limitedTypes) leaveOutSurplus(wanted map[schema.GroupResource]*objects.WatchProblem) error {
	if time.Since(l.servedAt) >= discoveryInterval {
		served, err := l.Reader.Served()
		if err != nil {
			return err
		}
		// A group that does not answer is missing from the list, and its types must stay in force.
		for resource := range l.served {
			if _, isWanted := wanted[resource]; isWanted && !counter.IsAbsent(l.counters.State(resource, ledger.Quota{})) {
				served[resource] = true
			}
		}
		l.served, l.servedAt = served, time.Now()
	}
	var present, absent []schema.GroupResource
	for _, resource := range l.inTurns(sets.KeySet(wanted)) {
		if _, isServed := l.served[resource]; isServed {
			present = append(present, resource)
		} else {
			absent = append(absent, resource)
		}
	}
	for _, resource := range present[min(len(present), maxTypes):] {
		wanted[resource] = &objects.WatchProblem{Reason: "TooManyTypes", Message: fmt.Sprintf(
			"the limit on %s is not enforced, because the cluster's TreeQuotas name more than %d types; name fewer types in this subtree's quotas", resource, maxTypes)}
	}
	for _, resource := range absent[min(len(absent), max(maxTypesWithAbsent-len(present), 0)):] {
		wanted[resource] = &objects.WatchProblem{Reason: objects.ReasonTypeNotFound, Message: fmt.Sprintf(
			"the cluster does not serve %s; check the name, or install its CustomResourceDefinition and wait until this quota is Ready", resource)}
	}
	return nil
}

// inTurns orders types by letting the subtrees take turns to name one. So a tenant who names many puts only its own at the end. Every replica finds the same order.
func (l *limitedTypes) inTurns(resources sets.Set[schema.GroupResource]) (ordered []schema.GroupResource) {
	claims := l.demand.claimsNaming(resources)
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.String(), b.String()) })
	var queue work.Fair[schema.GroupResource]
	for _, c := range claims {
		path := l.Forest.Path(c.Namespace)
		for _, need := range c.needs {
			queue.Push(path, need.Resource)
		}
	}
	for left := resources.Clone(); queue.Len() > 0; {
		if next := queue.Pop(); left.Has(next) {
			left.Delete(next)
			ordered = append(ordered, next)
		}
	}
	return ordered
}
