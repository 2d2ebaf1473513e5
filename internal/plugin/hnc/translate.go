package hnc

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

// Plan holds the objects that Copse needs to take over from HNC, in the order in which to write them.
// Quotas come last, because a namespace that is over its quota could not join a tree.
type Plan struct {
	Config *v1alpha1.HierarchyConfig
	// Members lists the namespaces to import, parents before their children.
	Members []Member
	Quotas  []*v1alpha1.TreeQuota
	// Uncopied are the objects that must be annotated to stay uncopied, before anything else is written.
	Uncopied []ObjectKey
	Notes    []Note
}

// Member is one namespace of a tree.
type Member struct {
	Name, Parent string
	// Subnamespace is set if an anchor owns the namespace. Otherwise Added and Namespace are set.
	Subnamespace *v1alpha1.Subnamespace
	// Added holds the labels and annotations that the import sets on the namespace.
	Added metav1.ObjectMeta
	// Namespace is the full manifest. It also has the namespace's other labels and annotations, so that applying it removes none.
	Namespace *corev1.Namespace
}

// Note reports something that has no equivalent, or that changes.
type Note struct {
	About, Text string
	// LosesAccess is set if someone would lose a permission. Such a problem must be fixed before the import.
	LosesAccess bool
}

func (n Note) String() string { return n.About + ": " + n.Text }

// translation is the working state of Translate.
type translation struct {
	*State
	settings settings
	plan     Plan
	// members names the namespaces in plan.Members.
	members sets.Set[string]
}

func (t *translation) note(about, format string, args ...any) {
	t.plan.Notes = append(t.plan.Notes, Note{About: about, Text: fmt.Sprintf(format, args...)})
}

// Translate turns HNC's objects into a Plan. The result does not depend on the order in which they were added.
func (s *State) Translate() (*Plan, error) {
	t := &translation{State: s, plan: Plan{Notes: slices.Clone(s.notes)}, members: sets.New[string]()}
	t.readSettings()
	places, err := t.places()
	if err != nil {
		return nil, err
	}
	if len(places)+len(s.hierarchies)+len(s.anchors)+len(s.configs)+len(s.quotas) == 0 {
		return nil, ErrNothing
	}
	if len(places) == 0 {
		t.note("Trees", "the input puts no namespace in a tree; check that all of it was read")
	}
	t.translateConfig()
	t.translateMembers(places)
	t.translateQuotas()
	t.findUncopied()
	t.reviewRights()
	if errs := validation.ValidateHierarchyConfig(t.plan.Config); len(errs) > 0 {
		return nil, fmt.Errorf("HNCConfiguration config cannot be translated: %w", errs.ToAggregate())
	}
	slices.SortFunc(t.plan.Notes, func(a, b Note) int { return cmp.Compare(a.String(), b.String()) })
	t.plan.Notes = slices.Compact(t.plan.Notes)
	return &t.plan, nil
}

// ErrNothing says that the input holds none of HNC's objects.
var ErrNothing = errors.New("found no HierarchyConfiguration, SubnamespaceAnchor, HNCConfiguration or HierarchicalResourceQuota")

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: kind}
}

// sorted returns a map's values in the order of their keys.
func sorted[T any](items map[string]T) []T {
	var values []T
	for _, key := range slices.Sorted(maps.Keys(items)) {
		values = append(values, items[key])
	}
	return values
}

func (t *translation) translateQuotas() {
	for _, held := range sorted(t.quotas) {
		about := describe("HierarchicalResourceQuota", held)
		if !t.members.Has(held.Namespace) {
			t.note(about, "left out, because its namespace is left out")
			continue
		}
		quota := &v1alpha1.TreeQuota{
			TypeMeta: typeMeta("TreeQuota"), ObjectMeta: ownKeys(&held.ObjectMeta, held.Namespace),
			// HNC's enforcement fails open, so an outage of Copse should stop no more than one of HNC did.
			Spec: v1alpha1.TreeQuotaSpec{Enforcement: v1alpha1.EnforcementBestEffort},
		}
		accepted := corev1.ResourceList{}
		for name, limit := range held.Spec.Hard {
			if limit == nil {
				t.note(about, "a limit is left out: spec.hard[%s] has no value", name)
				continue
			}
			quota.Spec.Hard = corev1.ResourceList{name: *limit}
			if errs := validation.ValidateTreeQuota(quota); len(errs) > 0 {
				t.note(about, "a limit is left out: %v", errs[0])
			} else {
				accepted[name] = *limit
			}
		}
		quota.Spec.Hard = accepted
		if len(accepted) == 0 {
			t.note(about, "left out, because it limits nothing")
			continue
		}
		t.plan.Quotas = append(t.plan.Quotas, quota)
	}
	if len(t.plan.Quotas) > 0 {
		t.note("Quotas", "HNC's ResourceQuotas, named hrq.%s, still limit each namespace; delete them after the import", Group)
	}
}

// Objects lists the plan's manifests, in an order that kubectl apply can follow.
func (p *Plan) Objects() []runtime.Object {
	objects := []runtime.Object{p.Config}
	for _, member := range p.Members {
		if member.Subnamespace != nil {
			objects = append(objects, member.Subnamespace)
		} else {
			objects = append(objects, member.Namespace)
		}
	}
	for _, quota := range p.Quotas {
		objects = append(objects, quota)
	}
	return objects
}
