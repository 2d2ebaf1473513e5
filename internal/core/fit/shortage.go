package fit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Shortage is the next pod of a workload whose controller wants one more than it has.
type Shortage struct {
	// template has only the fields that decide the pod's cost. It is nil if those are too many to keep.
	template *corev1.PodTemplateSpec
	// claims are those that a StatefulSet makes before the pod, unless they exist.
	claims []corev1.PersistentVolumeClaim
	// refusal is the one that the workload's controller has recorded. It is nil for the kinds that record none.
	refusal *Refusal
}

// IsRecorded reports whether the workload's own status tells of a TreeQuota's refusal.
func (s *Shortage) IsRecorded() bool { return s.refusal != nil }

// IsRefusalPast reports whether the recorded refusal no longer holds, given that Explain finds no reason. That is known only of a lack of room.
func (s *Shortage) IsRefusalPast() bool { return s.refusal != nil && len(s.refusal.Requested) > 0 }

// Surroundings is what decides whether a namespace's next pod is admitted.
type Surroundings struct {
	Quotas []v1alpha1.AppliedQuota
	// LimitRanges count only if KnowsLimitRanges is set. Without them, less is explained.
	LimitRanges      []corev1.LimitRange
	KnowsLimitRanges bool
	// LacksClaim reports whether a PersistentVolumeClaim is known not to exist.
	LacksClaim func(name string) bool
}

// Explain names the TreeQuotas that refuse the next pod now, with their limits and what is free. It returns "" if none is known to.
func (s *Shortage) Explain(in Surroundings) string {
	var budgets Budgets
	budgets.AddApplied("", in.Quotas)
	budgets = slices.DeleteFunc(budgets, func(b *Budget) bool { return b.Spec.Enforcement == v1alpha1.EnforcementWarn })
	// A recorded refusal knows the pod's true cost, with all that webhooks add. But a
	// controller does not update it, so by now another quota or limit may be the cause.
	reasons := explainEach(budgets, s.byRefusal)
	if reasons == "" {
		reasons = explainEach(budgets, func(b *Budget) string { return s.byClaims(b, in) })
	}
	if reasons == "" && s.template != nil {
		pod := accounting.ReadTyped(accounting.Pods, Admitted(s.template, in.LimitRanges))
		reasons = explainEach(budgets, func(b *Budget) string { return s.byTemplate(b, pod, in.KnowsLimitRanges) })
	}
	return reasons
}

func explainEach(budgets Budgets, explain func(*Budget) string) string {
	var reasons []string
	for _, b := range budgets {
		if reason := explain(b); reason != "" {
			reasons = append(reasons, fmt.Sprintf("TreeQuota %s %s", b, reason))
		}
	}
	return strings.Join(reasons, "; ")
}

func (s *Shortage) byRefusal(b *Budget) string {
	if s.refusal == nil || s.refusal.Quota != b.String() {
		return ""
	}
	return b.lackOfRoom("its next pod", s.refusal.Requested)
}

func (s *Shortage) byClaims(b *Budget, in Surroundings) string {
	var requested corev1.ResourceList
	for i := range s.claims {
		cost, _ := accounting.ReadTyped(accounting.VolumeClaims, &s.claims[i]).UsageUnder(&b.Spec) // no measure has run
		if len(cost) > 0 && in.LacksClaim(s.claims[i].Name) {
			requested = quota.Add(requested, cost)
		}
	}
	return b.lackOfRoom("the volume claims of its next pod", requested)
}

func (s *Shortage) byTemplate(b *Budget, pod *accounting.Facts, knowsLimitRanges bool) string {
	// The cluster's default PriorityClass, or a LimitRange, may put the pod outside a scope.
	if s.template.Spec.PriorityClassName == "" && b.HasScope(corev1.ResourceQuotaScopePriorityClass) ||
		!knowsLimitRanges && b.HasScope(corev1.ResourceQuotaScopeBestEffort) {
		return ""
	}
	if err := pod.CheckStated(&b.Spec); err != nil && knowsLimitRanges {
		return fmt.Sprintf("refuses its next pod, which %v", err)
	}
	requested, _ := pod.UsageUnder(&b.Spec) // no measure has run
	return b.lackOfRoom("its next pod", requested)
}

// HasScope reports whether a quota tests a scope.
func (b *Budget) HasScope(scope corev1.ResourceQuotaScope) bool {
	return slices.ContainsFunc(accounting.Requirements(&b.Spec), func(r v1alpha1.ScopeRequirement) bool { return r.ScopeName == scope })
}

// lackOfRoom describes the limits that a request would pass, or returns "".
func (b *Budget) lackOfRoom(what string, requested corev1.ResourceList) string {
	free := b.rooms[""].available
	var passed, setAside []corev1.ResourceName
	for name, amount := range requested {
		if _, isLimited := b.Spec.Hard[name]; isLimited && amount.Cmp(free[name]) > 0 {
			passed = append(passed, name)
			if unused := b.setAside[name]; !unused.IsZero() {
				setAside = append(setAside, name)
			}
		}
	}
	if len(passed) == 0 {
		return ""
	}
	reason := fmt.Sprintf("has too little left for %s, requested: %s, free: %s, limited: %s",
		what, accounting.Describe(requested, passed), accounting.Describe(free, passed), accounting.Describe(b.Spec.Hard, passed))
	if len(setAside) > 0 {
		reason += ", set aside for guarantees: " + accounting.Describe(b.setAside, setAside)
	}
	return reason
}
