package cli

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/internal/core/objects"
)

// knownObjects holds the latest state of one type's objects, by namespace and name. With it, a watch that must list again prints only what has changed.
type knownObjects map[string]map[string]getItem

// allIn returns the known objects of some namespaces, sorted, as events of one type.
func (k knownObjects) allIn(namespaces []string, event watch.EventType) (items []getItem) {
	for _, namespace := range namespaces {
		for _, item := range k[namespace] {
			items = append(items, item.as(event))
		}
	}
	slices.SortFunc(items, byNamespaceAndName)
	return items
}

func (k knownObjects) note(item getItem) {
	namespace := item.GetNamespace()
	if k[namespace] == nil {
		k[namespace] = map[string]getItem{}
	}
	if item.event == watch.Deleted {
		delete(k[namespace], item.GetName())
	} else {
		k[namespace][item.GetName()] = item
	}
	if len(k[namespace]) == 0 {
		delete(k, namespace)
	}
}

// replace takes in a new list, and returns how it differs from what was known: first what has gone, and then the rest.
// comparesContent is for whole objects that may have a new resourceVersion and be unchanged.
func (k knownObjects) replace(list getList, comparesContent bool) []getItem {
	covered := []string{list.namespace}
	if list.namespace == metav1.NamespaceAll {
		covered = slices.Collect(maps.Keys(k))
	}
	listed := map[objects.Key]getItem{}
	for _, item := range list.items {
		listed[objects.KeyOf(item)] = item
	}
	var changes []getItem
	for _, old := range k.allIn(covered, watch.Deleted) {
		if now, found := listed[objects.KeyOf(old)]; !found || now.GetUID() != old.GetUID() {
			k.note(old)
			changes = append(changes, old)
		}
	}
	for _, item := range list.items {
		if old, found := k[item.GetNamespace()][item.GetName()]; !found {
			changes = append(changes, item.as(watch.Added))
		} else if !isUnchanged(old, item, comparesContent) {
			changes = append(changes, item.as(watch.Modified))
		}
		k.note(item)
	}
	return changes
}

// isUnchanged compares two states of one object. A restart of Copse gives every view a new resourceVersion and new transition times, which is no change.
func isUnchanged(old, now getItem, comparesContent bool) bool {
	if old.GetResourceVersion() == now.GetResourceVersion() {
		return true
	}
	content := func(item getItem) map[string]any {
		object := item.DeepCopy()
		object.SetResourceVersion("")
		object.SetManagedFields(nil)
		for _, condition := range objects.Entries(object.Object, "status", "conditions") {
			delete(condition, "lastTransitionTime")
		}
		return object.Object
	}
	return comparesContent && equality.Semantic.DeepEqual(content(old), content(now))
}
