package quota

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Need says that one tree's writes of one type must reach Admit.
type Need struct {
	Root     string
	Resource schema.GroupResource
	// Strict is set if they must be refused while Copse is down.
	Strict bool
	// Measured is set if any update may change their usage.
	Measured bool
}

// Interception makes kube-apiserver send writes to Admit.
type Interception interface {
	Cover(sets.Set[Need])
	// Verdict says whether the needs are covered yet. known is false just after the process starts.
	Verdict(needs ...Need) (verdict conditions.Verdict, known bool)
	// TypesChanged says that a limited type may have been installed, or may have another version.
	TypesChanged()
}

// demand keeps a type watched, and its writes intercepted, only while some quota needs that.
type demand struct {
	*Config
	counters  *counter.Set
	demandJob *work.Single
}

func newDemand(config *Config, counters *counter.Set) *demand {
	d := &demand{Config: config, counters: counters}
	d.demandJob = work.NewSingle("quota_demand", 0, d.follow)
	return d
}

func (d *demand) runDemand(ctx context.Context) {
	d.demandJob.Run(ctx)
	d.counters.Follow(nil)
}

func (d *demand) follow(context.Context) error {
	var quotas []ledger.Quota
	needs := sets.New[Need]()
	for _, key := range d.Quotas.Keys() {
		if quota, found := d.Quotas.Get(key); found {
			quotas = append(quotas, specOf(quota))
			needs.Insert(needsOf(specOf(quota), d.Forest.Position(key.Namespace))...)
		}
	}
	d.Interception.Cover(needs)
	d.counters.Follow(quotas)
	return nil
}

// needsOf returns the writes that a quota needs intercepted, given the position of its namespace. It covers the quota's tree even while
// its target is missing: kube-apiserver takes a moment to follow a new webhook, and a tenant can create the target and write to it
// sooner. For the same reason it covers the tree that the quota's namespace is about to enter.
func needsOf(quota ledger.Quota, position tree.Position) []Need {
	if !position.InTree {
		return nil
	}
	needs := needsIn(position.Path()[0], quota)
	if next := position.Namespace.Labels[tree.MovingToLabel]; next != "" {
		needs = append(needs, needsIn(next, quota)...)
	}
	return needs
}

// needsIn returns a quota's needs in the tree of root. It leaves out namespaces, which the namespace guard intercepts in every tree.
func needsIn(root string, quota ledger.Quota) []Need {
	var needs []Need
	types, expressions := accounting.Types(quota.TreeQuotaSpec)
	for _, resource := range types {
		if resource != accounting.Namespaces {
			needs = append(needs, Need{root, resource, quota.Enforcement == v1alpha1.EnforcementStrict, len(expressions[resource]) > 0})
		}
	}
	return needs
}

// isArriving reports whether any of the namespaces holds a quota and is about to enter another tree.
func (d *demand) isArriving(namespaces []string) bool {
	return slices.ContainsFunc(namespaces, func(name string) bool {
		return tree.Labels.Of(d.Forest.Namespace(name))[tree.MovingToLabel] != "" && d.HoldsQuota(name)
	})
}

// HoldsQuota reports whether a TreeQuota lives in a namespace.
func (d *demand) HoldsQuota(namespace string) bool { return len(d.Quotas.KeysIn(namespace)) > 0 }

// AwaitIntercepted returns once the quotas that live in some namespaces would also be enforced in the tree of root.
func (d *demand) AwaitIntercepted(ctx context.Context, namespaces []string, root string) error {
	err := wait.PollUntilContextCancel(ctx, retryPause, true, func(context.Context) (bool, error) {
		var needs []Need
		for _, key := range d.Quotas.KeysIn(namespaces...) {
			if quota, found := d.Quotas.Get(key); found {
				needs = append(needs, needsIn(root, specOf(quota))...)
			}
		}
		verdict, _ := d.Interception.Verdict(needs...)
		return verdict.Condition == v1alpha1.ConditionReady, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for kube-apiserver to send the writes of tree %s to Copse: %w", root, err)
	}
	return nil
}
