package hnc

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// HNC never copies an object that has a finalizer, and Copse does. So that the import
// spreads nothing new, such objects are annotated to stay in their own namespace.

// ObjectKey names an object of any namespaced type.
type ObjectKey struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

func (k ObjectKey) String() string { return k.Resource.String() + " " + k.Namespace + "/" + k.Name }

// AddMetadata records whether an object is a copy or has a finalizer. It is for objects of the types that HNC may copy.
func (s *State) AddMetadata(resource schema.GroupResource, item metav1.Object) {
	if s.finalized == nil {
		s.finalized, s.copied = map[ObjectKey]map[string]string{}, sets.New[ObjectKey]()
	}
	key := ObjectKey{resource, item.GetNamespace(), item.GetName()}
	delete(s.finalized, key)
	switch labels := item.GetLabels(); {
	case isCopy(labels):
		s.copied.Insert(ObjectKey{resource, cmp.Or(labels[InheritedFromLabel], labels[v1alpha1.InheritedFromLabel]), key.Name})
	case len(item.GetFinalizers()) > 0 && item.GetDeletionTimestamp() == nil:
		s.finalized[key] = item.GetAnnotations()
	}
}

// CopiedTypes gives the mode of each type that the plan propagates.
func (p *Plan) CopiedTypes() map[schema.GroupResource]v1alpha1.PropagationMode {
	modes := map[schema.GroupResource]v1alpha1.PropagationMode{
		rbacv1.Resource("roles"): v1alpha1.ModePropagate, rbacv1.Resource("rolebindings"): v1alpha1.ModePropagate,
	}
	for _, entry := range p.Config.Spec.Resources {
		if copies.IsCopying(entry.Mode) {
			modes[schema.GroupResource{Group: entry.Group, Resource: entry.Resource}] = entry.Mode
		}
	}
	return modes
}

// findUncopied adds to the plan the objects that HNC would have copied if they had no finalizer.
func (t *translation) findUncopied() {
	modes := t.plan.CopiedTypes()
	byName := func(a, b ObjectKey) int { return cmp.Compare(a.String(), b.String()) }
	for _, key := range slices.SortedFunc(maps.Keys(t.finalized), byName) {
		if t.members.Has(key.Namespace) && !t.isInCopseTree(key.Namespace) && !t.copied.Has(key) && mayBeCopied(modes[key.Resource], t.finalized[key]) {
			t.plan.Uncopied = append(t.plan.Uncopied, key)
			t.note(key.String(), "HNC does not copy it, because it has a finalizer, but Copse would copy it; --apply prevents that with the annotation %s=true", v1alpha1.NoneAnnotation)
		}
	}
}

// isInCopseTree reports whether a namespace is known to be in one of Copse's trees already.
func (s *State) isInCopseTree(name string) bool {
	namespace := s.namespace(name)
	return namespace != nil && metav1.HasLabel(namespace.ObjectMeta, v1alpha1.ParentLabel)
}

// mayBeCopied reports whether an object's propagate.* annotations let it be copied to some namespace. Copse's annotation wins over HNC's.
func mayBeCopied(mode v1alpha1.PropagationMode, annotations map[string]string) bool {
	exception := func(name string) string {
		return cmp.Or(strings.TrimSpace(annotations["propagate.copse.dev/"+name]), strings.TrimSpace(annotations["propagate."+Group+"/"+name]))
	}
	none, _ := strconv.ParseBool(exception("none"))
	optsIn := exception("all")+exception("select")+exception("treeSelect") != ""
	return !none && (mode == v1alpha1.ModePropagate || mode == v1alpha1.ModeAllowPropagate && optsIn)
}
