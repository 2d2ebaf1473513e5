package propagation

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// model is what users have written. It works out the rest from nothing, and shares no code with the engine.
type model struct {
	parents map[string]string // absent outside a tree
	colours map[string]string // each namespace's own label
	config  v1alpha1.HierarchyConfigSpec
	// own holds the objects that are not copies.
	own map[objectKey]*unstructured.Unstructured
}

// exceptions are the annotations that sources draw from, and what each means.
var exceptions = []struct {
	key, value string
	optsIn     bool
	covers     func(path []string, colour string) bool
}{
	{"note", "none", false, func([]string, string) bool { return true }},
	{v1alpha1.AllAnnotation, "true", true, func([]string, string) bool { return true }},
	{v1alpha1.NoneAnnotation, "true", false, func([]string, string) bool { return false }},
	{"propagate.hnc.x-k8s.io/none", "false", false, func([]string, string) bool { return true }},
	{v1alpha1.SelectAnnotation, "colour=red", true, func(_ []string, colour string) bool { return colour == "red" }},
	{v1alpha1.TreeSelectAnnotation, "!c", true, func(path []string, _ string) bool { return !slices.Contains(path, "c") }},
	{"propagate.hnc.x-k8s.io/treeSelect", "b, !d", true, func(path []string, _ string) bool { return slices.Contains(path, "b") && !slices.Contains(path, "d") }},
	{v1alpha1.TreeSelectAnnotation, "a,,b", true, func([]string, string) bool { return false }},
}

// path is root first. isWhole is false if the way up is broken.
func (m *model) path(namespace string) (path []string, inTree, isWhole bool) {
	parentOf := func(name string) (string, bool) {
		parent, found := m.parents[name]
		return parent, found && !slices.Contains(m.config.ExcludeNamespaces, name)
	}
	path = []string{namespace}
	parent, inTree := parentOf(namespace)
	if !inTree {
		return path, false, true
	}
	for parent != "" {
		next, found := parentOf(parent)
		if !found || slices.Contains(path, parent) {
			return nil, true, false
		}
		path, parent = append([]string{parent}, path...), next
	}
	return path, true, true
}

func (m *model) colour(path []string) string {
	for _, name := range path {
		if m.colours[name] != "" && len(m.config.InheritLabels) > 0 {
			return m.colours[name]
		}
	}
	return m.colours[path[len(path)-1]]
}

func (m *model) labels(namespace string) map[string]string {
	path, inTree, _ := m.path(namespace)
	labels := map[string]string{}
	if parent, found := m.parents[namespace]; found {
		labels[v1alpha1.ParentLabel] = parent
	}
	if colour := m.colour(path); colour != "" {
		labels["colour"] = colour
	}
	for i, name := range path {
		if inTree {
			labels[name+".tree.copse.dev/depth"] = strconv.Itoa(len(path) - 1 - i)
		}
	}
	return labels
}

// policy is what holds for the sources in home, whose way up must be whole.
func (m *model) policy(resource schema.GroupResource, home string) (v1alpha1.PropagationMode, v1alpha1.ConflictPolicy) {
	if resource != configMaps {
		return v1alpha1.ModePropagate, v1alpha1.ConflictReport
	}
	entry := m.config.Resources[0]
	path, _, _ := m.path(home)
	for _, name := range slices.Backward(path) {
		for _, override := range entry.Overrides {
			if override.Subtree == name {
				return cmp.Or(override.Mode, entry.Mode), cmp.Or(override.OnConflict, entry.OnConflict)
			}
		}
	}
	return entry.Mode, entry.OnConflict
}

// anywhere reports whether some part of the config's entry for ConfigMaps passes a test.
func (m *model) anywhere(test func(v1alpha1.PropagationMode, v1alpha1.ConflictPolicy) bool) bool {
	entry := m.config.Resources[0]
	return test(entry.Mode, entry.OnConflict) || slices.ContainsFunc(entry.Overrides, func(o v1alpha1.PropagationOverride) bool {
		return test(cmp.Or(o.Mode, entry.Mode), o.OnConflict)
	})
}

// mayStay reports whether a copy from home may be left as it is, in place of a copy of source, which may be nil.
func (m *model) mayStay(resource schema.GroupResource, namespace, home string, source *unstructured.Unstructured) bool {
	mode, _ := m.policy(resource, home)
	path, _, _ := m.path(namespace)
	if mode != v1alpha1.ModeIgnore || !slices.Contains(path[:len(path)-1], home) {
		return false
	}
	return source == nil || slices.Contains(path[:slices.Index(path, source.GetNamespace())], home)
}

const template = "$(COPSE_NAMESPACE), child of $(COPSE_PARENT), under $(COPSE_ROOT)"

// bodyIn is the body of a source's copy in a namespace.
func (m *model) bodyIn(namespace string, source *unstructured.Unstructured) any {
	if source.Object["body"] != template || source.GetAnnotations()[v1alpha1.SubstituteAnnotation] == "" {
		return source.Object["body"]
	}
	path, _, _ := m.path(namespace)
	return fmt.Sprintf("%s, child of %s, under %s", namespace, m.parents[namespace], path[0])
}

func (m *model) ownAt(resource schema.GroupResource, namespace, name string) *unstructured.Unstructured {
	return m.own[objectKey{resource, objects.Key{Namespace: namespace, Name: name}}]
}

// sourceOf is the object that a namespace should hold a copy of, or nil.
func (m *model) sourceOf(resource schema.GroupResource, namespace, name string) *unstructured.Unstructured {
	path, _, _ := m.path(namespace)
	for _, ancestor := range path[:len(path)-1] {
		source := m.ownAt(resource, ancestor, name)
		if source == nil || source.GetLabels()["local"] == "yes" && len(m.config.ExcludeObjects) > 0 {
			continue
		}
		mode, onConflict := m.policy(resource, ancestor)
		if mode == v1alpha1.ModeRemove || mode == v1alpha1.ModeIgnore || resource != configMaps && source.GetAnnotations()[v1alpha1.SubstituteAnnotation] != "" {
			continue
		}
		for _, e := range exceptions {
			if source.GetAnnotations()[e.key] != e.value || !e.covers(path, m.colour(path)) || mode == v1alpha1.ModeAllowPropagate && !e.optsIn {
				continue
			}
			if m.ownAt(resource, namespace, name) != nil && onConflict != v1alpha1.ConflictOverwrite {
				return nil
			}
			if text(source.Object, "roleRef", "kind") == "Role" && !m.hasSameRole(namespace, ancestor, text(source.Object, "roleRef", "name")) {
				return nil
			}
			return source
		}
	}
	return nil
}

// hasSameRole reports whether a namespace inherits the Role that a name means in an ancestor.
func (m *model) hasSameRole(namespace, ancestor, name string) bool {
	inherited := m.sourceOf(copies.Roles, namespace, name)
	meant := m.ownAt(copies.Roles, ancestor, name)
	if meant == nil {
		meant = m.sourceOf(copies.Roles, ancestor, name)
	}
	return inherited != nil && inherited == meant
}
