package tree

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// SameKeys reports whether two namespaces have the same labels and annotations.
func SameKeys(a, b *Namespace) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}

// Changes returns the labels, or the annotations, that differ between held and next, each with its value in next; nil if next lacks it.
func Changes(part Part, held, next *Namespace) map[string]*string {
	changes := map[string]*string{}
	for key := range part.Of(held) {
		changes[key] = nil
	}
	for key, value := range part.Of(next) {
		changes[key] = &value
		if old, found := part.Of(held)[key]; found && old == value {
			delete(changes, key)
		}
	}
	return changes
}

// allChanges lists the labels and then the annotations that differ, sorted.
func allChanges(held, next *Namespace) []v1alpha1.KeyChange {
	var list []v1alpha1.KeyChange
	for _, part := range Parts {
		changes := Changes(part, held, next)
		for _, key := range slices.Sorted(maps.Keys(changes)) {
			list = append(list, v1alpha1.KeyChange{Field: string(part), Key: key, From: valueOf(held, part, key), To: changes[key]})
		}
	}
	return list
}

// KeyChanges lists the labels and then the annotations that differ, sorted. Of those that Copse computes, it lists only each namespace's allow-lists.
func KeyChanges(held, next *Namespace) []v1alpha1.KeyChange {
	return slices.DeleteFunc(allChanges(held, next), func(c v1alpha1.KeyChange) bool { return IsDerived(c.Key) && !allow.IsInheritedKey(c.Key) })
}

// DescribeChange puts a change into words, as in: changes the label tier from "own" to "gold". Long values are cut short.
func DescribeChange(change v1alpha1.KeyChange) string {
	key := fmt.Sprintf("the %s %s", strings.TrimSuffix(change.Field, "s"), change.Key)
	switch {
	case change.From == nil:
		return fmt.Sprintf("sets %s to %.64q", key, *change.To)
	case change.To == nil:
		return fmt.Sprintf("removes %s (%.64q)", key, *change.From)
	}
	return fmt.Sprintf("changes %s from %.64q to %.64q", key, *change.From, *change.To)
}
