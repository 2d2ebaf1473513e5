package hnc

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Existing is what a cluster already has of the kinds in a Plan.
type Existing struct {
	Config        v1alpha1.HierarchyConfigSpec
	Namespaces    []corev1.Namespace
	Subnamespaces []v1alpha1.Subnamespace
	Quotas        []v1alpha1.TreeQuota
}

// Kept returns the note for an object that the import leaves as it is in Copse.
func Kept(about string) Note {
	return Note{About: about, Text: "it is already set up differently in Copse, so the import keeps that and ignores HNC's setting"}
}

// KeepExisting changes the plan so that applying its manifests undoes nothing that is set up in Copse. It reports where Copse and HNC disagree.
func (p *Plan) KeepExisting(existing Existing) (notes []Note, err error) {
	p.Config.Spec, notes = p.MergeConfig(existing.Config)
	namespaces, subnamespaces, quotas := indexed(existing.Namespaces), indexed(existing.Subnamespaces), indexed(existing.Quotas)
	isInTree := func(name string) bool {
		held := namespaces["/"+name]
		return held != nil && metav1.HasLabel(held.ObjectMeta, v1alpha1.ParentLabel)
	}
	var members []Member
	for _, member := range p.Members {
		held, sub := namespaces["/"+member.Name], member.Subnamespace
		switch {
		case held == nil:
		case !isInTree(member.Name):
			if err := member.CheckMayJoin(held); err != nil {
				return nil, err
			}
		case sub == nil:
			if member.keepValuesOf(held) {
				notes = append(notes, Kept("Namespace "+member.Name))
			}
		case held.Labels[v1alpha1.ParentLabel] != member.Parent:
			notes = append(notes, Kept(describe("Subnamespace", sub)))
			continue
		}
		if owner := subnamespaces[member.Parent+"/"+member.Name]; sub != nil && owner != nil && !equality.Semantic.DeepEqual(owner.Spec, sub.Spec) {
			sub.Spec = owner.Spec
			notes = append(notes, Kept(describe("Subnamespace", sub)))
		}
		members = append(members, member)
	}
	p.Members = members
	for _, quota := range p.Quotas {
		if held := quotas[quota.Namespace+"/"+quota.Name]; held != nil && !equality.Semantic.DeepEqual(held.Spec, quota.Spec) {
			quota.Spec = held.Spec
			notes = append(notes, Kept(describe("TreeQuota", quota)))
		}
	}
	// Once a namespace is in a tree, its objects follow Copse's rules.
	p.Uncopied = slices.DeleteFunc(p.Uncopied, func(key ObjectKey) bool { return isInTree(key.Namespace) })
	return notes, nil
}

// CheckMayJoin checks an existing namespace that is in no tree. Files may be older than the cluster, and a Subnamespace would take over any namespace of its name.
func (m Member) CheckMayJoin(held *corev1.Namespace) error {
	if m.Subnamespace != nil && !IsSubnamespaceOf(held, m.Parent) {
		return fmt.Errorf("namespace %s exists, and is not HNC's subnamespace of %s; remove its anchor from the input", m.Name, m.Parent)
	}
	return nil
}

// keepValuesOf gives the manifest a namespace's own values for what the import adds, its parent included. It reports whether any differed.
func (m Member) keepValuesOf(held *corev1.Namespace) (differs bool) {
	for _, part := range tree.Parts {
		for key, added := range part.Of(&m.Added) {
			if value, isSet := part.Of(&held.ObjectMeta)[key]; isSet && value != added {
				part.Of(&m.Namespace.ObjectMeta)[key] = value
				differs = true
			}
		}
	}
	return differs
}

// indexed keys objects by namespace/name.
func indexed[T any, P interface {
	*T
	metav1.Object
}](items []T) map[string]P {
	byName := make(map[string]P, len(items))
	for i := range items {
		item := P(&items[i])
		byName[item.GetNamespace()+"/"+item.GetName()] = item
	}
	return byName
}
