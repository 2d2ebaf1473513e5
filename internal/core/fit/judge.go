// Package fit says whether objects that do not exist yet would fit in their quotas: a whole release, or the next pod of a workload.
package fit

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quota "k8s.io/apiserver/pkg/quota/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Verdict is what the quotas say to a release.
type Verdict struct {
	// Limits has each limit that the release takes from or frees.
	Limits []Limit `json:"limits"`
	// Refusals are the pods that a quota refuses however much room it has.
	Refusals []string `json:"refusals"`
	// Unknown lists what could not be worked out, and may change the answer.
	Unknown []string `json:"unknown"`
}

// Limit is what a release needs of one limit of one quota.
type Limit struct {
	Kind        string               `json:"kind"`
	Namespace   string               `json:"namespace"`
	Quota       string               `json:"quota"`
	Enforcement v1alpha1.Enforcement `json:"enforcement,omitempty"`
	Name        corev1.ResourceName  `json:"name"`
	Hard        resource.Quantity    `json:"hard"`
	// Free is what the release's namespaces can take now.
	Free resource.Quantity `json:"free"`
	// Peak is the most that the release takes beyond what it replaces, and Final what it takes once it is rolled out.
	Peak  resource.Quantity `json:"peak"`
	Final resource.Quantity `json:"final"`
	// Over is by how much the peak passes the limit, or zero.
	Over resource.Quantity `json:"over"`
	// FitsFinally says that there is room for the release once it is rolled out.
	FitsFinally bool `json:"fitsFinally"`
	// MayWait says that the release fits, but that some writes may be refused until what they replace is gone.
	MayWait bool `json:"mayWait,omitempty"`
}

// Refuses reports whether the limit would be passed, and is enforced.
func (l *Limit) Refuses() bool { return l.Over.Sign() > 0 && l.Enforcement != v1alpha1.EnforcementWarn }

// Fits reports whether no quota is known to refuse the release.
func (v *Verdict) Fits() bool {
	return len(v.Refusals) == 0 && !slices.ContainsFunc(v.Limits, func(l Limit) bool { return l.Refuses() })
}

// Judge holds changes against quotas.
func Judge(changes []Change, budgets Budgets) Verdict {
	v := Verdict{Limits: []Limit{}, Refusals: []string{}, Unknown: []string{}}
	for _, b := range budgets {
		demands := map[corev1.ResourceName][]placedDemand{}
		for i := range changes {
			if change := &changes[i]; b.Binds(change.Namespace) {
				for name, d := range v.demandsOf(change, b) {
					demands[name] = append(demands[name], placedDemand{d, change.Namespace, change.Stage})
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(demands)) {
			v.judgeLimit(b, name, demands[name])
		}
	}
	return v
}

type placedDemand struct {
	demand
	namespace string
	stage     Stage
}

// demandsOf returns what a change asks of each limit of a quota, and notes in v what else the quota has against it.
func (v *Verdict) demandsOf(change *Change, b *Budget) map[corev1.ResourceName]demand {
	each, err := change.New.cost(b)
	if change.Count > 0 && b.Spec.Enforcement != v1alpha1.EnforcementWarn {
		if err != nil {
			v.Unknown = append(v.Unknown, fmt.Sprintf("%s: %s %s: %v; the quota will refuse the object, unless the API server fills in the fields that the measure reads", change.Source, b.Kind, b, err))
		}
		if unstated := change.New.checkStated(b); unstated != nil && !change.IsUpdate {
			refusal := fmt.Sprintf("%s: %s %s refuses its pods, which %v", change.Source, b.Kind, b, unstated)
			if !slices.Contains(v.Refusals, refusal) {
				v.Refusals = append(v.Refusals, refusal)
			}
		}
	}
	counted, _ := change.Less.cost(b) // its own change reports that error
	each = quota.SubtractWithNonNegativeResult(each, counted)
	oldCosts := make([]corev1.ResourceList, len(change.Old))
	for i, unit := range change.Old {
		oldCosts[i], _ = unit.cost(b) // an existing object that a measure fails on counts as zero
	}
	demands := map[corev1.ResourceName]demand{}
	for name := range b.Spec.Hard {
		old := make([]resource.Quantity, len(oldCosts))
		for i, cost := range oldCosts {
			old[i] = cost[name]
		}
		if d := change.demand(each[name], old); d.asks || !d.final.IsZero() {
			demands[name] = d
		}
	}
	return demands
}

// needs holds an amount for each namespace.
type needs map[string]resource.Quantity

func (n needs) total() (total resource.Quantity) {
	for _, amount := range n {
		total = plus(total, amount)
	}
	return total
}

func (v *Verdict) judgeLimit(b *Budget, name corev1.ResourceName, demands []placedDemand) {
	final, peak, overlap := needs{}, needs{}, needs{}
	var asks bool
	for _, d := range demands {
		if d.stage == Main {
			final[d.namespace] = plus(final[d.namespace], d.final)
			peak[d.namespace] = plus(peak[d.namespace], d.peak)
			overlap[d.namespace] = plus(overlap[d.namespace], d.overlap)
			asks = asks || d.asks
		}
	}
	// moments are the points in time at which a write can be refused.
	var moments []needs
	if asks {
		moments = append(moments, peak)
	}
	for _, d := range demands {
		if d.stage == Before && d.asks {
			moments = append(moments, needs{d.namespace: d.peak})
		} else if d.stage == After && d.asks {
			moment := maps.Clone(peak)
			moment[d.namespace] = plus(moment[d.namespace], d.peak)
			moments = append(moments, moment)
		}
	}

	limit := Limit{Kind: b.Kind, Namespace: b.Namespace, Quota: b.Name, Enforcement: b.Spec.Enforcement, Name: name, Hard: b.Spec.Hard[name]}
	for _, d := range demands {
		limit.Free = larger(limit.Free, b.rooms[d.namespace].available[name])
	}
	limit.Final, limit.Peak = final.total(), final.total()
	isSure := true
	for _, moment := range moments {
		excess, isCertain := b.excess(name, moment)
		isSure = isSure && isCertain
		if excess.Cmp(limit.Over) > 0 {
			limit.Over, limit.Peak = excess, moment.total()
			limit.Free = atLeastZero(minus(limit.Peak, excess))
		} else if limit.Over.IsZero() {
			limit.Peak = larger(limit.Peak, moment.total())
		}
	}
	finalExcess, _ := b.excess(name, final)
	overlapExcess, _ := b.excess(name, overlap)
	limit.FitsFinally = !asks || finalExcess.Sign() <= 0
	if limit.Over.IsZero() {
		limit.MayWait = asks && overlapExcess.Sign() > 0
		if len(moments) > 0 {
			limit.Free = larger(limit.Free, limit.Peak) // several guarantees together hold more than any one
		}
		if !isSure {
			v.Unknown = append(v.Unknown, fmt.Sprintf("%s of %s %s is enough only if the release's namespaces have separate guarantees, with none nested inside another", name, b.Kind, b))
		}
	}
	for _, amount := range []*resource.Quantity{&limit.Free, &limit.Peak, &limit.Final, &limit.Over} {
		*amount = inFormatOf(limit.Hard, *amount)
	}
	v.Limits = append(v.Limits, limit)
}
