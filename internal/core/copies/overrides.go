package copies

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// PolicyFor returns a type's entry as it holds for the sources in the last namespace of path: with the
// nearest override applied, and no overrides left. What that override leaves out is the type's own.
func PolicyFor(entry v1alpha1.PropagatedResource, path []string) v1alpha1.PropagatedResource {
	var nearest v1alpha1.PropagationOverride
	nearestLevel := -1
	for _, override := range entry.Overrides {
		if level := slices.Index(path, override.Subtree); level > nearestLevel {
			nearest, nearestLevel = override, level
		}
	}
	entry.Overrides = nil
	if nearest.Mode != "" {
		entry.Mode = nearest.Mode
	}
	if nearest.OnConflict != "" {
		entry.OnConflict = nearest.OnConflict
	}
	return entry
}

// IsCopying reports whether a mode has objects copied: Propagate and AllowPropagate do.
func IsCopying(mode v1alpha1.PropagationMode) bool {
	return mode == v1alpha1.ModePropagate || mode == v1alpha1.ModeAllowPropagate
}

func isManaged(mode v1alpha1.PropagationMode) bool { return mode != v1alpha1.ModeIgnore }

// hasMode reports whether the mode of an entry, or of any of its overrides, passes a test.
func hasMode(entry v1alpha1.PropagatedResource, test func(v1alpha1.PropagationMode) bool) bool {
	return test(entry.Mode) || slices.ContainsFunc(entry.Overrides, func(o v1alpha1.PropagationOverride) bool { return o.Mode != "" && test(o.Mode) })
}

// IsCopiedAnywhere reports whether an entry has its type copied in some subtree.
func IsCopiedAnywhere(entry v1alpha1.PropagatedResource) bool { return hasMode(entry, IsCopying) }

// IsManagedAnywhere reports whether an entry has another mode than Ignore in some subtree. Copse watches and guards such a type.
func IsManagedAnywhere(entry v1alpha1.PropagatedResource) bool { return hasMode(entry, isManaged) }

// For returns h with the policy that holds for the sources in the last namespace of path.
func (h PathObjects) For(path []string) PathObjects {
	h.Policy = PolicyFor(h.Policy, path)
	return h
}

// In returns h with the policy that holds for the sources in a namespace, where that namespace is now.
func (h PathObjects) In(namespace string) PathObjects {
	if len(h.Policy.Overrides) == 0 {
		return h
	}
	return h.For(append(h.AncestorsOf(namespace), namespace))
}

// from returns h with the policy for the sources in home, which is on the path or else is a former ancestor.
func (h PathObjects) from(path []string, home string) PathObjects {
	if len(h.Policy.Overrides) == 0 {
		return h
	}
	if level := slices.Index(path, home); level >= 0 {
		return h.For(path[:level+1])
	}
	return h.In(home)
}

// ignores reports whether an object is a copy that stays as it is, because it is from an ancestor that has the mode Ignore.
// A copy from any other namespace never stays: that one may have been deleted or moved since, so nobody knows which mode made the copy.
func (h PathObjects) ignores(path []string, held *Object) bool {
	if held == nil || !held.IsCopy {
		return false
	}
	level := slices.Index(path[:len(path)-1], held.From)
	return level >= 0 && h.For(path[:level+1]).Policy.Mode == v1alpha1.ModeIgnore
}

// hasModeOn reports whether the mode of some namespace on a path passes a test.
func (h PathObjects) hasModeOn(path []string, test func(v1alpha1.PropagationMode) bool) bool {
	return slices.ContainsFunc(path, func(home string) bool { return test(h.from(path, home).Policy.Mode) })
}

// formerAncestors lists the namespaces off the path that the last one still holds copies from.
func (h PathObjects) formerAncestors(path []string) []string {
	former := sets.New[string]()
	for _, held := range h.Own() {
		if held.IsCopy && !slices.Contains(path, held.From) {
			former.Insert(held.From)
		}
	}
	return sets.List(former)
}

// SourceModes lists the ancestors, present and former, whose mode for a type is not that of the path's last namespace.
func SourceModes(path []string, byType []PathObjects) []v1alpha1.SourceMode {
	var modes []v1alpha1.SourceMode
	for _, h := range byType {
		if len(h.Policy.Overrides) == 0 {
			continue
		}
		own := h.For(path).Policy.Mode
		for _, home := range slices.Concat(path, h.formerAncestors(path)) {
			if mode := h.from(path, home).Policy.Mode; mode != own {
				modes = append(modes, v1alpha1.SourceMode{Group: h.Resource.Group, Resource: h.Resource.Resource, From: home, Mode: mode})
			}
		}
	}
	return modes
}

// ModeFrom reads, from a namespace's EffectiveHierarchyConfig, the mode for the sources in that namespace or in one that it inherits from.
func ModeFrom(effective v1alpha1.EffectiveHierarchyConfigStatus, resource schema.GroupResource, home string) v1alpha1.PropagationMode {
	for _, source := range effective.SourceModes {
		if source.Group == resource.Group && source.Resource == resource.Resource && source.From == home {
			return source.Mode
		}
	}
	for _, count := range effective.Resources {
		if count.Group == resource.Group && count.Resource == resource.Resource {
			return count.Mode
		}
	}
	return v1alpha1.ModeIgnore
}
