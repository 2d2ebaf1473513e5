package propagation

import (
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

func (m *model) policy(resource schema.GroupResource) v1alpha1.PropagatedResource {
	if resource == configMaps {
		return m.config.Resources[0]
	}
	return v1alpha1.PropagatedResource{Mode: v1alpha1.ModePropagate}
}

func (m *model) ownAt(resource schema.GroupResource, namespace, name string) *unstructured.Unstructured {
	return m.own[objectKey{resource, objects.Key{Namespace: namespace, Name: name}}]
}

// sourceOf is the object that a namespace should hold a copy of, or nil.
func (m *model) sourceOf(resource schema.GroupResource, namespace, name string) *unstructured.Unstructured {
	path, _, _ := m.path(namespace)
	policy := m.policy(resource)
	if policy.Mode == v1alpha1.ModeRemove || m.ownAt(resource, namespace, name) != nil && policy.OnConflict != v1alpha1.ConflictOverwrite {
		return nil
	}
	for _, ancestor := range path[:len(path)-1] {
		source := m.ownAt(resource, ancestor, name)
		if source == nil || source.GetLabels()["local"] == "yes" && len(m.config.ExcludeObjects) > 0 {
			continue
		}
		for _, e := range exceptions {
			if source.GetAnnotations()[e.key] != e.value || !e.covers(path, m.colour(path)) || policy.Mode == v1alpha1.ModeAllowPropagate && !e.optsIn {
				continue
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
