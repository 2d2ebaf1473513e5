package quota

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// placeTime is how long the write of a quota waits for this replica to see the quota's namespace and its target.
const placeTime = 5 * time.Second

// AdmitSpec compares a TreeQuota that is being written with the quotas above and below it, and sets
// its guarantee aside. old is nil for a create. Its errors are those of Admit.
func (a *admitter) AdmitSpec(ctx context.Context, next, old *v1alpha1.TreeQuota, isDryRun bool) error {
	spec, isRaised := specOf(next), raisesGuarantee(next, old)
	// Without a guarantee, a forest that stays behind only makes the warnings wrong, which is no reason to refuse.
	placeErr := a.awaitPlace(ctx, spec)
	if isRaised {
		if placeErr != nil {
			return undecided(placeErr)
		}
		if err := a.guarantee(ctx, spec, isDryRun); err != nil {
			return err
		}
	}
	for _, text := range slices.Concat(a.warnOfLimitsAbove(spec), a.warnOfGuaranteesBelow(spec)) {
		warning.AddWarning(ctx, "", text)
	}
	return nil
}

// awaitPlace lets the forest catch up with a quota's namespace and its target, which may have just been made.
func (a *admitter) awaitPlace(ctx context.Context, spec ledger.Quota) error {
	ctx, cancel := context.WithTimeout(ctx, placeTime)
	defer cancel()
	if _, err := a.locate(ctx, spec.Namespace); err != nil {
		return err
	}
	if _, err := a.locate(ctx, spec.Top()); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (a *admitter) guarantee(ctx context.Context, spec ledger.Quota, isDryRun bool) error {
	p, guaranteed := a.pledgeOfGuarantee(spec, isDryRun), spec.Guarantee().Amounts
	for _, other := range a.quotasBeside(spec) {
		if names := above(guaranteed, other.Hard); len(names) > 0 {
			return p.refuse(fmt.Errorf("%w: %s, needed: %s, limited: %s",
				ledger.ErrExceeded, other, accounting.Describe(guaranteed, names), accounting.Describe(other.Hard, names)))
		}
	}
	return a.pledge(ctx, p)
}

// bindsInFull reports whether a quota's limits can keep out any object of its subtree. It has no scopes, and does more than warn.
func bindsInFull(quota ledger.Quota) bool {
	return quota.KeepsGuarantees() && quota.Enforcement != v1alpha1.EnforcementWarn
}

// quotasBeside lists the other quotas that bind the same subtree as a quota, and bind it in full.
func (c *Config) quotasBeside(spec ledger.Quota) (beside []ledger.Quota) {
	path := c.Forest.Path(spec.Top())
	if !spec.Binds(path) {
		return nil
	}
	for _, record := range c.Ledger.RecordsOn(path).Records {
		if other := record.Quota; other.Top() == spec.Top() && keyOf(other) != keyOf(spec) && bindsInFull(other) {
			beside = append(beside, other)
		}
	}
	return beside
}

// above lists, sorted, the names in which amounts pass some limits.
func above(amounts, limits corev1.ResourceList) []corev1.ResourceName {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(amounts)), func(name corev1.ResourceName) bool {
		limit, isLimited := limits[name]
		return !isLimited || limit.Cmp(amounts[name]) >= 0
	})
}

// warnOfLimitsAbove names, for each of a quota's limits, the lowest limit above it if that is lower still.
func (a *admitter) warnOfLimitsAbove(spec ledger.Quota) (warnings []string) {
	lowest, setBy := maps.Clone(spec.Hard), map[corev1.ResourceName]ledger.Quota{}
	for _, record := range a.Ledger.RecordsOn(pathAbove(spec, a.Forest.Path)).Records {
		other := record.Quota
		if !bindsInFull(other) {
			continue
		}
		limits := accounting.WithSynonyms(other.Hard)
		for _, name := range above(lowest, limits) {
			// Two measures of one name need not measure the same thing.
			if _, _, isNative := accounting.NativeType(name); isNative {
				lowest[name], setBy[name] = limits[name], other
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(setBy)) {
		own, limit := spec.Hard[name], lowest[name]
		warnings = append(warnings, fmt.Sprintf("spec.hard[%s]: %s can never be reached, because the quota %s above it allows only %s", name, &own, setBy[name], &limit))
	}
	return warnings
}

// warnOfGuaranteesBelow names each limit that leaves no room for the guarantees under it.
func (a *admitter) warnOfGuaranteesBelow(spec ledger.Quota) (warnings []string) {
	layout := a.counters.GuaranteesBelow(spec)
	if layout == nil || spec.Enforcement == v1alpha1.EnforcementWarn {
		return nil
	}
	guaranteed := layout.Unused(nil, maps.All(map[string]corev1.ResourceList{})).Total()
	needed := guaranteed
	for _, record := range a.Ledger.RecordsNamed(spec.String()).Records {
		charged := quotamath.Add(record.Used(), record.Unused())
		needed = quotamath.Max(needed, quotamath.Mask(charged, quotamath.ResourceNames(guaranteed)))
	}
	for _, name := range above(needed, spec.Hard) {
		limit, amount := spec.Hard[name], needed[name]
		warnings = append(warnings, fmt.Sprintf("spec.hard[%s]: %s is less than the %s that is guaranteed or in use below it, so those guarantees cannot be kept; "+
			"raise this limit, or lower the guarantees", name, &limit, &amount))
	}
	return warnings
}
