package propagation

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// This file turns each change into the work that it calls for.

// gathering spaces out the planning for a tenant who causes too much of it. While the tenant
// is overdrawn, its changes are gathered for up to copies.MaxDebt, and are then planned as one.
type gathering struct {
	mu        sync.Mutex // guards allowance
	allowance copies.Allowance
}

const (
	// A tenant's views may cost viewUnits of work in gatherRefill, and its withdrawals may concern withdrawnFrom namespaces.
	viewUnits     = 200_000
	withdrawnFrom = 20_000
	gatherRefill  = 20 * time.Second
)

func (g *gathering) spend(path []string, cost int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.allowance.Spend(time.Now(), tree.TenantOf(path), cost)
}

func (g *gathering) delay(path []string) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.allowance.Debt(time.Now(), tree.TenantOf(path))
}

// ForestChanged enqueues the namespaces that a change to the forest affects.
func (e *Engine) ForestChanged(change forest.Change) {
	e.counts.markChanged(change.Below...)
	e.enqueueInBothLanes(change.Below...)
	if change.Moved {
		e.enqueueInBothLanes(e.cutOff.withAccessFrom(change.Below...)...)
		e.publisher.Enqueue(viewKeys(change.Parents)...)
	}
}

func (e *Engine) enqueueAll() {
	e.counts.forget()
	e.enqueueInBothLanes(e.Forest.Names()...)
	e.reporting.TriggerAfter(0)
}

func (e *Engine) enqueueInBothLanes(namespaces ...string) {
	e.enqueue(0, namespaces...)
	e.scheduler.add(onlyWithdrawals, 0, namespaces...)
	e.reporting.Trigger()
}

// enqueue asks for the namespaces to be written, and for their views, after delay at the latest.
func (e *Engine) enqueue(delay time.Duration, namespaces ...string) {
	e.lag.waitsSince(time.Now(), namespaces...)
	e.scheduler.add(everything, delay, namespaces...)
	for _, key := range viewKeys(namespaces) {
		e.publisher.EnqueueAfter(key, delay)
	}
}

// objectChanged runs in the type's watch, where it holds up every tenant's events. So it takes the same time whatever the size of the subtree.
func (e *Engine) objectChanged(resource schema.GroupResource, cache *watches.Cache[copies.Object], key objects.Key, change copies.Change) {
	before, after := change.Before, change.After
	if before != nil && before.IsCopy && (after == nil || !after.IsCopy || after.From != before.From) {
		e.withdrawals.add(key.Namespace, v1alpha1.InheritedObject{Group: resource.Group, Resource: resource.Resource, Name: key.Name, From: before.From}, time.Now())
	}
	if after != nil && after.IsPullSecret() && e.accounts.Load() == nil {
		e.followingAccounts.Trigger()
	}
	h := (*e.rules.Load())[resource].In(key.Namespace)
	if change.IsIrrelevant(h) {
		return
	}
	e.counts.markChanged(key.Namespace)
	e.reporting.Trigger()
	position := e.Forest.Position(key.Namespace)
	path := position.Path()
	namesakeIn := func(namespace string) *copies.Object {
		return cache.Get(objects.Key{Namespace: namespace, Name: key.Name})
	}

	if after != nil && after.IsCopy && position.Namespace != nil {
		source := namesakeIn(after.From)
		// The source may have been revoked while this copy was being written, too early for the withdrawal to see the copy.
		if copies.IsAccess(resource) && h.IsRevoked(position, after, source) {
			e.scheduler.add(onlyWithdrawals, 0, key.Namespace)
		}
		if !e.isLeading.Load() && source != nil && after.HasBodyOf(source) && (before == nil || !before.IsSameSource(after)) {
			written := copies.Step{Type: cache.State().Type, Source: source, From: after.From, Existing: before}
			e.pacer.observe(copies.ChargeOf(position, written), written)
		}
	}

	// A namespace's own Role keeps an ancestor's out, and so decides whether its bindings to that name are copied, even if the Role is not.
	hidesRole := resource == copies.Roles && change.ChangesOwner() &&
		slices.ContainsFunc(position.Ancestors, func(ancestor string) bool { return namesakeIn(ancestor) != nil })
	switch {
	case hidesRole || change.MayWithdrawAccess(h):
		e.spreading.AddAfter(job{onlyWithdrawals, key.Namespace}, e.withdrawing.delay(path))
	case change.ChangesSource(h):
		e.spreading.AddAfter(job{everything, key.Namespace}, e.viewing.delay(path))
	default:
		e.enqueue(e.viewing.delay(path), key.Namespace)
	}
}

// spread enqueues the namespaces that the sources in one namespace can reach.
func (e *Engine) spread(_ context.Context, from job) error {
	subtree, _ := e.Forest.Subtree(from.namespace)
	reached := slices.Concat(subtree.Members, e.cutOff.withAccessFrom(from.namespace))
	if from.lane == everything {
		e.enqueue(0, reached...)
		return nil
	}
	path := e.Forest.Path(from.namespace)
	e.withdrawing.spend(path, int64(len(reached)))
	e.lag.waitsSince(time.Now(), reached...)
	e.scheduler.addRevoked(revoker{from.namespace, len(path) - 1}, reached)
	e.spreading.AddAfter(job{everything, from.namespace}, max(e.viewing.delay(path), watchDelay))
	return nil
}
