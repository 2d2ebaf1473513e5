package tree

import (
	"fmt"
	"maps"
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// setAllowLists gives desired the keys that put the lists on its path in force, its own included.
// They are in no layer, so neither a glob nor an exemption has a say in them.
func (p Position) setAllowLists(desired *Namespace) {
	awaitsOwn := p.awaitsOwnLists(desired)
	for _, part := range Parts {
		maps.DeleteFunc(part.Of(desired), func(key, _ string) bool { return allow.IsDerivedKey(key) })
	}
	if !p.InTree {
		return
	}
	path := append(slices.Clip(p.Above), desired)
	if !p.skipsListAnnotations {
		var lists []v1alpha1.AllowList
		for _, namespace := range path {
			lists = append(lists, allow.SetBy(namespace.Name, namespace.Annotations)...)
		}
		maps.Copy(desired.Annotations, allow.Annotations(lists))
	}
	switch {
	case awaitsOwn:
		desired.Labels[allow.Label] = allow.NoRoomForOwn
	case slices.ContainsFunc(p.Above, p.awaitsOwnLists):
		desired.Labels[allow.Label] = allow.NoRoom
	case slices.ContainsFunc(path, func(namespace *Namespace) bool { return allow.SetsAny(namespace.Annotations) }):
		desired.Labels[allow.Label] = allow.InForce
	}
}

// awaitsOwnLists reports whether a namespace's Subnamespace sets lists for which it has no room. Only DesiredAs knows
// those lists, so only it takes the mark off, unless the namespace has left its Subnamespace.
func (p Position) awaitsOwnLists(namespace *Namespace) bool {
	if namespace.Labels[allow.Label] != allow.NoRoomForOwn {
		return false
	}
	parent, _ := p.rules.ParentOf(namespace)
	return parent != "" && namespace.Annotations[v1alpha1.SubnamespaceOfAnnotation] == parent
}

// HasAllowLists reports whether kube-apiserver judges a namespace's writes by allow-lists.
func HasAllowLists(namespace *Namespace) bool {
	_, isLabelled := Labels.Of(namespace)[allow.Label]
	return isLabelled
}

// WithAllowListsOf returns a copy of held that has the keys with which desired puts lists in force, and is otherwise unchanged.
func WithAllowListsOf(held, desired *Namespace) *Namespace {
	result := withOwnMaps(held)
	for _, part := range Parts {
		for key, value := range Changes(part, held, desired) {
			if allow.IsDerivedKey(key) {
				setKey(result, part, key, value)
			}
		}
	}
	return result
}

// ChangesOwnLists reports whether a namespace sets other lists as desired than as held.
func ChangesOwnLists(held, desired *Namespace) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(Changes(Annotations, held, desired))), allow.IsOwnKey)
}

// Fit returns what can be written of desired on a namespace that is now held. If the annotations would be too large, the error says so,
// and the result still has the labels. So filling up the annotations keeps out neither a Pod Security level nor an allow-list: if even
// the lists alone do not fit, a label makes kube-apiserver take every list as empty.
func Fit(held, desired *Namespace) (*Namespace, error) {
	tooLong := apivalidation.ValidateAnnotationsSize(desired.Annotations)
	if tooLong == nil {
		return desired, nil
	}
	fitted := withOwnMaps(desired)
	fitted.Annotations = WithAllowListsOf(held, desired).Annotations
	switch {
	case ChangesOwnLists(held, desired):
		fitted.Annotations = held.Annotations
		fitted.Labels[allow.Label] = allow.NoRoomForOwn
	case apivalidation.ValidateAnnotationsSize(fitted.Annotations) != nil:
		fitted.Annotations = held.Annotations
		if fitted.Labels[allow.Label] == allow.InForce {
			fitted.Labels[allow.Label] = allow.NoRoom
		}
	}
	return fitted, fmt.Errorf("%w; remove some of the namespace's annotations", tooLong)
}
