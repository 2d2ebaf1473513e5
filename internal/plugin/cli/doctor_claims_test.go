package cli

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestOnlyANamespaceThatMayHaveLostItsSubnamespaceIsReported(t *testing.T) {
	namespace := func(name, parent, owner string, created int64) *tree.Namespace {
		made := &tree.Namespace{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}, CreationTimestamp: metav1.Unix(created, 0)}
		if owner != "" {
			made.Annotations = map[string]string{v1alpha1.SubnamespaceOfAnnotation: owner}
		}
		return made
	}
	ending := namespace("ending", "root", "root", 1)
	ending.DeletionTimestamp = &metav1.Time{}
	kept := namespace("kept", "root", "root", 1)
	kept.Annotations[v1alpha1.RetainedAnnotation] = "true"
	namespaces := []*tree.Namespace{
		namespace("root", "", "", 1), namespace("owned", "root", "root", 1), namespace("adopted", "root", "", 1), namespace("moved", "owned", "root", 1),
		namespace("uprooted", "", "root", 1), ending, namespace("below-ending", "ending", "ending", 1), namespace("cut-off", "gone", "gone", 1),
		namespace("old", "root", "root", 1), namespace("new", "root", "root", 9), kept,
	}
	subs := []v1alpha1.Subnamespace{{ObjectMeta: metav1.ObjectMeta{Namespace: "root", Name: "owned"}}, {ObjectMeta: metav1.ObjectMeta{Namespace: "owned", Name: "old"}}}
	found := findUnclaimed(namespaces, subs)
	if got, want := fmt.Sprint(underParents(found.missing), underParents(found.retained)), "[old (in root) new (in root)] [kept (in root)]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
