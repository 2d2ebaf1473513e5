package hnc

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func keepExisting(t *testing.T, cluster string) (*Plan, []Note, error) {
	t.Helper()
	plan, err := translate(false, under("b", "a"), anchor("a", "kept", ""), anchor("a", "moved", ""),
		own("HNCConfiguration", "", "config", "spec: {resources: [{resource: secrets}]}"),
		own("HierarchicalResourceQuota", "a", "budget", "spec: {hard: {pods: 1}}"),
		"{apiVersion: v1, kind: Secret, metadata: {name: x, namespace: b, finalizers: [example.com/keep]}}")
	if err != nil {
		t.Fatal(err)
	}
	var existing Existing
	if err := yaml.UnmarshalStrict([]byte(cluster), &existing); err != nil {
		t.Fatal(err)
	}
	notes, err := plan.KeepExisting(existing)
	return plan, notes, err
}

func TestManifestsKeepWhatCopseHas(t *testing.T) {
	plan, notes, err := keepExisting(t, `
Config: {excludeNamespaces: [bank], resources: [{resource: configmaps, mode: Propagate}]}
Namespaces:
- metadata: {name: b, labels: {copse.dev/parent: elsewhere}}
- metadata: {name: kept, labels: {copse.dev/parent: a}}
- metadata: {name: moved, labels: {copse.dev/parent: b}}
Subnamespaces: [{metadata: {namespace: a, name: kept}, spec: {deletionPolicy: Retain}}]
Quotas: [{metadata: {namespace: a, name: budget}, spec: {enforcement: Strict}}]`)
	if err != nil || len(plan.Members) != 3 || len(plan.Config.Spec.Resources) != 2 {
		t.Fatalf("got %+v, %v", plan, err)
	}
	got := fmt.Sprintln(plan.Config.Spec.ExcludeNamespaces, plan.Members[1].Namespace.Labels[v1alpha1.ParentLabel],
		plan.Members[2].Subnamespace.Spec.DeletionPolicy, plan.Quotas[0].Spec.Enforcement, plan.Uncopied)
	if want := "[bank] elsewhere Retain Strict []\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	want := []Note{Kept("Namespace b"), Kept("Subnamespace a/kept"), Kept("Subnamespace a/moved"), Kept("TreeQuota a/budget")}
	if diff := cmp.Diff(want, notes); diff != "" {
		t.Errorf("the notes (-want +got):\n%s", diff)
	}
}

func TestManifestsForNamespacesOutsideCopsesTrees(t *testing.T) {
	plan, notes, err := keepExisting(t, "Namespaces: [{metadata: {name: b}}]")
	if err != nil || len(notes) > 0 || len(plan.Members) != 4 || fmt.Sprint(plan.Uncopied) != "[secrets b/x]" {
		t.Errorf("got %+v, %v, %v", plan, notes, err)
	}
	_, _, err = keepExisting(t, "Namespaces: [{metadata: {name: kept}}]")
	if err == nil || !strings.Contains(err.Error(), "is not HNC's subnamespace") {
		t.Errorf("with a foreign namespace of an anchor's name: got %v", err)
	}
}
