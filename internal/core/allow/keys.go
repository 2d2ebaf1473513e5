package allow

import (
	"slices"
	"strings"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// Label is on each namespace that has a list on its path. The admission policies select namespaces by it, so others cost nothing.
	Label = "copse.dev/allow-lists"
	// InForce is the Label of a namespace whose annotations hold its lists. Under any other value, every list counts as empty.
	InForce = "true"
	// NoRoom is the Label of a namespace whose other annotations leave no room for its lists, or that lies below one with NoRoomForOwn.
	NoRoom = "no-room"
	// NoRoomForOwn is the Label of a namespace that has no room for the lists that its Subnamespace sets.
	NoRoomForOwn = "no-room-for-own"

	// SettersAnnotation names, root first and with commas, the namespaces on the path that set a list.
	SettersAnnotation = "copse.dev/allow-lists-from"
	// InheritedInfix stands between a namespace's name and a list's in the annotation that holds that namespace's list below it.
	InheritedInfix = "." + v1alpha1.AllowAnnotationPrefix

	effectivePrefix = "effective.copse.dev/"
)

// EffectiveKey returns the annotation that holds what all lists of this name on the path allow together. A write is judged
// by it alone, so it costs the same under one list as under many. Each namespace's list is read only to word a refusal.
func (n Name) EffectiveKey() string { return effectivePrefix + string(n) }

// IsInheritedKey reports whether a key is one under which Copse writes one namespace's list.
func IsInheritedKey(key string) bool { return strings.Contains(key, InheritedInfix) }

// IsDerivedKey reports whether a key is one that Copse writes to put lists in force.
func IsDerivedKey(key string) bool {
	return key == Label || key == SettersAnnotation || strings.HasPrefix(key, effectivePrefix) || IsInheritedKey(key)
}

// Annotations returns the annotations that put the lists of a path in force on its last namespace. The lists are given root first.
func Annotations(lists []v1alpha1.AllowList) map[string]string {
	if len(lists) == 0 {
		return nil
	}
	annotations := map[string]string{}
	byName := map[Name][][]string{}
	var setters []string
	for _, list := range lists {
		annotations[list.From+InheritedInfix+list.Name] = strings.Join(list.Entries, ",")
		byName[Name(list.Name)] = append(byName[Name(list.Name)], list.Entries)
		setters = append(setters, list.From)
	}
	for name, each := range byName {
		annotations[name.EffectiveKey()] = strings.Join(name.intersect(each), ",")
	}
	annotations[SettersAnnotation] = strings.Join(slices.Compact(setters), ",")
	return annotations
}

// Held returns the lists that Copse has written in a namespace's annotations, by name and then root first.
func Held(annotations map[string]string) []v1alpha1.AllowList {
	setters := split(annotations[SettersAnnotation])
	var lists []v1alpha1.AllowList
	for _, name := range Names {
		for _, from := range setters {
			if text, isSet := annotations[from+InheritedInfix+string(name)]; isSet {
				lists = append(lists, v1alpha1.AllowList{Name: string(name), From: from, Entries: split(text)})
			}
		}
	}
	return lists
}

func split(text string) []string {
	if text == "" {
		return []string{}
	}
	return strings.Split(text, ",")
}
