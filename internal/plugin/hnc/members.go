package hnc

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func (m managedKeys) of(part tree.Part) []pair {
	if part == tree.Labels {
		return m.Labels
	}
	return m.Annotations
}

// inForce holds the labels, annotations and cascading deletion that HNC gives a namespace and passes on to its children.
type inForce struct {
	keys     map[tree.Part]labels.Set
	cascades bool
}

func (t *translation) translateMembers(places []place) {
	passedOn := map[string]inForce{}
	for _, p := range places {
		hierarchy := t.hierarchy(p.name)
		above, own := passedOn[p.parent], map[tree.Part]labels.Set{}
		here := inForce{map[tree.Part]labels.Set{}, above.cascades || hierarchy.Spec.AllowCascadingDeletion}
		stated, about := hierarchy.Spec.managedKeys, "HierarchyConfiguration "+p.name+"/hierarchy"
		if p.anchor != nil {
			stated, about = p.anchor.Spec, describe("SubnamespaceAnchor", p.anchor)
		}
		for _, part := range tree.Parts {
			own[part] = t.keysInForce(about, part, stated.of(part), above.keys[part])
			here.keys[part] = labels.Merge(own[part], above.keys[part])
		}
		passedOn[p.name] = here

		member := Member{Name: p.name, Parent: p.parent}
		if p.anchor != nil {
			member.Subnamespace = &v1alpha1.Subnamespace{
				TypeMeta: typeMeta("Subnamespace"), ObjectMeta: ownKeys(&p.anchor.ObjectMeta, p.parent),
				Spec: v1alpha1.SubnamespaceSpec{
					Labels: own[tree.Labels], Annotations: own[tree.Annotations],
					DeletionPolicy: v1alpha1.DeletionPolicyDelete, AllowCascadingDeletion: here.cascades,
				},
			}
		} else {
			member.Added = metav1.ObjectMeta{Labels: own[tree.Labels], Annotations: own[tree.Annotations]}
			member.Added.Labels[v1alpha1.ParentLabel] = p.parent
			if here.cascades {
				member.Added.Annotations[v1alpha1.AllowCascadingDeletionAnnotation] = "true"
			}
			member.Namespace = t.manifestOf(member, above)
		}
		t.plan.Members = append(t.plan.Members, member)
		t.members.Insert(member.Name)
	}
}

// keysInForce returns the stated labels or annotations that HNC really set, and makes them inherited in the plan's HierarchyConfig.
// A key that an ancestor also sets is left out: a GitOps tool would otherwise fight Copse over its value.
func (t *translation) keysInForce(about string, part tree.Part, stated []pair, above labels.Set) labels.Set {
	own := labels.Set{}
	for _, entry := range stated {
		inherited, isInherited := above[entry.Key]
		switch {
		case isInherited && inherited != entry.Value:
			t.note(about, "%s=%s is left out of spec.%s, because an ancestor's value, %s, wins", entry.Key, entry.Value, part, inherited)
		case isInherited:
		case !isValid(part, entry):
			t.note(about, "%s=%s is left out of spec.%s, because it is not valid on a namespace", entry.Key, entry.Value, part)
		case !t.settings.manages(part, entry.Key):
			t.note(about, "%s is left out of spec.%s, because HNC's flags do not allow it", entry.Key, part)
		default:
			own[entry.Key] = entry.Value
			t.manage(part, entry.Key)
			if part == tree.Labels && objects.IsOwnership(entry.Key) {
				t.note(about, "%s is a label by which a deployment tool marks its objects, so new namespaces below do not inherit it", entry.Key)
			}
		}
	}
	return own
}

// isValid reports whether a namespace can have the label or annotation. This also keeps a * from becoming a glob that lets tenants set any key.
func isValid(part tree.Part, entry pair) bool {
	if part == tree.Annotations {
		return len(content.IsLabelKey(strings.ToLower(entry.Key))) == 0
	}
	return len(content.IsLabelKey(entry.Key))+len(content.IsLabelValue(entry.Value)) == 0
}

func (t *translation) manifestOf(member Member, above inForce) *corev1.Namespace {
	manifest := metav1.ObjectMeta{Name: member.Name}
	if held := t.namespace(member.Name); held != nil {
		manifest = ownKeys(&held.ObjectMeta, "")
	}
	for _, part := range tree.Parts {
		maps.DeleteFunc(part.Of(&manifest), func(key, _ string) bool { return above.keys[part].Has(key) })
	}
	manifest.Labels, manifest.Annotations = labels.Merge(manifest.Labels, member.Added.Labels), labels.Merge(manifest.Annotations, member.Added.Annotations)
	return &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: manifest}
}

// instructions are the keys by which people, not the tools themselves, steer a deployment tool.
var instructions = []string{
	"argocd.argoproj.io/sync-wave", "argocd.argoproj.io/sync-options", "argocd.argoproj.io/managed-by", "kustomize.toolkit.fluxcd.io/prune",
}

// ownKeys returns metadata with the object's name, and only the labels and annotations that no controller or deployment tool wrote.
func ownKeys(held *metav1.ObjectMeta, namespace string) metav1.ObjectMeta {
	own := metav1.ObjectMeta{Name: held.Name, Namespace: namespace, Labels: maps.Clone(held.Labels), Annotations: maps.Clone(held.Annotations)}
	for _, part := range tree.Parts {
		maps.DeleteFunc(part.Of(&own), func(key, _ string) bool {
			domain, _, _ := strings.Cut(key, "/")
			// The move-from annotation is dropped, or an anchor's author could make an admin's import move a namespace for them.
			return key == corev1.LabelMetadataName || key == v1alpha1.MoveFromAnnotation || strings.HasSuffix("."+domain, "."+Group) || tree.IsDerived(key) ||
				objects.IsOwnership(key) && !slices.Contains(instructions, key)
		})
	}
	return own
}
