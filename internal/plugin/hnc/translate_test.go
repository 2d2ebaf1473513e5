package hnc

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func own(kind, namespace, name, rest string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {namespace: %q, name: %q}, %s}", GroupVersion, kind, namespace, name, rest)
}

func hierarchy(namespace, rest string) string {
	return own("HierarchyConfiguration", namespace, "hierarchy", rest)
}

func under(namespace, parent string) string {
	return hierarchy(namespace, fmt.Sprintf("spec: {parent: %q}", parent))
}

func anchor(parent, name, rest string) string { return own("SubnamespaceAnchor", parent, name, rest) }

func namespace(name, metadata string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, %s}}", name, metadata)
}

func manager(args string) string {
	return "{apiVersion: apps/v1, kind: Deployment, metadata: {name: m, namespace: hnc-system}, spec: {template: {spec: {containers: [{args: [" + args + "]}]}}}}"
}

func translate(complete bool, manifests ...string) (*Plan, error) {
	state := State{Complete: complete}
	for _, manifest := range manifests {
		var item unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(manifest), &item); err != nil {
			return nil, err
		}
		if err := state.Add(&item); err != nil {
			return nil, err
		}
	}
	return state.Translate()
}

// outline spells a root as a, a child as a>b and a subnamespace as a>>b.
func outline(plan *Plan) string {
	var parts []string
	for _, member := range plan.Members {
		link := ">"
		if member.Subnamespace != nil {
			link = ">>"
		}
		parts = append(parts, strings.TrimPrefix(member.Parent+link+member.Name, ">"))
	}
	return strings.Join(parts, " ")
}

func TestOddStatesAreTranslatedSafelyAndReported(t *testing.T) {
	const ofA, deleting = "annotations: {hnc.x-k8s.io/subnamespace-of: a}", `deletionTimestamp: "2026-01-01T00:00:00Z"`
	const binding = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: ci, namespace: a}, subjects: [{kind: ServiceAccount, name: bot}]}"
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: lead}, rules: [{apiGroups: [hnc.x-k8s.io]}]}"
	for _, c := range []struct {
		complete      bool
		manifests     []string
		outline, note string
	}{
		{false, []string{under("b", "c"), namespace("b", ofA), anchor("a", "b", "")}, "a a>>b", ""},
		{false, []string{namespace("b", "labels: {a.tree.hnc.x-k8s.io/depth: '1', b.tree.hnc.x-k8s.io/depth: '0'}")}, "a a>b", ""},
		{false, []string{under("b", "a"), namespace("new", "labels: {copse.dev/parent: b, b.tree.hnc.x-k8s.io/depth: '1'}")}, "a a>b", ""},
		{false, []string{namespace("b", ofA)}, "a a>b", "no usable anchor in a"},
		{false, []string{anchor("a", "b", ""), namespace("b", "")}, "", "does not belong to this anchor"},
		{false, []string{anchor("a", "b", ""), under("b", "c")}, "c c>b", "does not belong to this anchor"},
		{false, []string{anchor("a", "b", "status: {status: Ok}"), anchor("c", "b", "status: {status: Conflict}")}, "a a>>b", "its status is Conflict"},
		{false, []string{anchor("a", "b.c", "")}, "", "its name is not a valid namespace name"},
		{true, []string{anchor("a", "b", ""), namespace("a", "")}, "", "its namespace does not exist"},
		{true, []string{under("b", "a"), namespace("b", "")}, "a>b", "its parent a is missing"},
		{false, []string{hierarchy("b", "spec: {parent: a}, status: {conditions: [{reason: ParentMissing}]}")}, "a>b", "its parent a is missing"},
		{false, []string{under("b", "a"), namespace("a", deleting)}, "a>b", "Namespace a: left out, because it is being deleted"},
		{false, []string{under("a", "b"), under("b", "a"), under("c", "a")}, "", "Namespace c: left out, because a is its own ancestor"},
		{false, []string{under("b", "kube-tools")}, "", "kube-tools is a system namespace, which cannot be in a tree"},
		{false, []string{under("b", "Team A")}, "", `"Team A" is not a namespace's name`},
		{false, []string{under("b", "a"), under("a", "org"), namespace("a", "annotations: {hnc.x-k8s.io/managed-by: sync}")}, "a a>b", "sync manages its ancestors"},
		{false, []string{under("b", "a"), namespace("c", "labels: {hnc.x-k8s.io/included-namespace: 'true'}")}, "a a>b", "c stay outside the trees"},
		{false, []string{hierarchy("b", "spec: {parnet: a}")}, "", `unknown field "spec.parnet"`},
		{false, []string{own("HierarchicalResourceQuota", "a", "q", "spec: {hard: {pods: 1, gold: 2}}")}, "a", "spec.hard[gold]"},
		{false, []string{own("HierarchicalResourceQuota", "a", "q", "spec: {hard: {pods: null}}")}, "a", "spec.hard[pods] has no value"},
		{false, []string{own("HNCConfiguration", "", "config", "")}, "", "the input puts no namespace in a tree"},
		{false, []string{own("HierarchicalResourceQuota", "a", "q", "spec: {}")}, "a", "it limits nothing"},
		{false, []string{hierarchy("a", "spec: {labels: [{key: k, value: x}]}"), anchor("a", "b", "spec: {labels: [{key: k, value: z}]}")}, "a a>>b", "an ancestor's value, x, wins"},
		{false, []string{hierarchy("a", "spec: {labels: [{key: k, value: x}]}"), manager("")}, "a", "HNC's flags do not allow it"},
		{false, []string{under("b", "a"), manager("--unpropagated-annotation=x*")}, "a a>b", "--unpropagated-annotation=x* is left out"},
		{false, []string{under("b", "a"), manager("--included-namespace-regex=t-.*")}, "a a>b", "--included-namespace-regex=t-.* has no equivalent"},
		{false, []string{under("Team_B", "a")}, "a", "Namespace Team_B: left out"},
		{false, []string{hierarchy("a", "spec: {labels: [{key: '*', value: x}]}")}, "a", "*=x is left out of spec.labels"},
		{false, []string{hierarchy("a", "spec: {labels: [{key: k, value: two words}]}")}, "a", "k=two words is left out of spec.labels"},
		{false, []string{anchor("a", "b", "spec: {annotations: [{key: a.io/*, value: x}]}")}, "a a>>b", "a.io/*=x is left out of spec.annotations"},
		{false, []string{under("b", "a"), binding}, "a a>b", "RoleBinding a/ci: the subject bot has no namespace"},
		{false, []string{under("b", "a"), own("HNCConfiguration", "", "config", "spec: {resources: [{resource: pods}]}")}, "a a>b", "pods is left out, because Copse cannot copy that type"},
		{false, []string{under("b", "a"), role}, "a a>b", "ClusterRole lead: its permissions on hnc.x-k8s.io do not carry over"},
	} {
		plan, err := translate(c.complete, c.manifests...)
		if err != nil {
			t.Errorf("%s: %v", c.manifests, err)
			continue
		}
		if got := outline(plan); got != c.outline || !strings.Contains(fmt.Sprint(plan.Notes), c.note) {
			t.Errorf("%s:\ngot %q with %s\nwant %q with %q", c.manifests, got, plan.Notes, c.outline, c.note)
		}
		if loses := slices.ContainsFunc(plan.Notes, func(n Note) bool { return n.LosesAccess }); loses != slices.Contains(c.manifests, binding) {
			t.Errorf("%s: LosesAccess is %t", c.manifests, loses)
		}
	}
}

func TestRivalAnchorsAreNotGuessedAt(t *testing.T) {
	if _, err := translate(false, anchor("a", "c", ""), anchor("b", "c", "")); err == nil || !strings.Contains(err.Error(), "in a and in b both claim namespace c") {
		t.Errorf("got %v", err)
	}
}

func TestFlagsBecomeConfigAndMergeLosesNothing(t *testing.T) {
	plan, err := translate(false,
		own("HNCConfiguration", "", "config", "spec: {resources: [{resource: secrets}, {resource: secrets, mode: Remove}, {group: rbac.authorization.k8s.io, resource: roles}]}"),
		hierarchy("a", "spec: {labels: [{key: env, value: x}, {key: example.com/team, value: x}]}"),
		manager(`--enable-hrq, --excluded-namespace=kube-system, -excluded-namespace, vault, --max-reconciles=10, --nopropagation-label=made=here, `+
			`'--managed-namespace-label=^example\.com/.*$', '--managed-namespace-label=env|zone', --managed-namespace-annotation=a.io/owner, `+
			`--unpropagated-label=team, --unpropagated-annotation=example.com/local`))
	if err != nil {
		t.Fatal(err)
	}
	want := v1alpha1.HierarchyConfigSpec{
		Resources:         []v1alpha1.PropagatedResource{{Resource: "secrets", Mode: v1alpha1.ModePropagate, OnConflict: v1alpha1.ConflictReport}},
		ExcludeObjects:    []metav1.LabelSelector{{MatchLabels: map[string]string{"made": "here"}}},
		ExcludeNamespaces: []string{"vault"},
		StripLabels:       []string{"team"}, StripAnnotations: []string{"example.com/local"},
		InheritLabels: []string{"example.com/*", "env"}, TenantLabels: []string{"example.com/*", "env"},
		InheritAnnotations: []string{"a.io/owner"}, TenantAnnotations: []string{"a.io/owner"},
		HNCLabels: true,
	}
	if diff := cmp.Diff(want, plan.Config.Spec); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	held := v1alpha1.HierarchyConfigSpec{Resources: []v1alpha1.PropagatedResource{{Resource: "secrets", Mode: v1alpha1.ModeAllowPropagate}}, ExcludeNamespaces: []string{"ci"}}
	want.Resources, want.ExcludeNamespaces = held.Resources, []string{"ci", "vault"}
	for range 2 {
		merged, notes := plan.MergeConfig(held)
		if diff := cmp.Diff(want, merged); diff != "" || len(notes) != 1 {
			t.Errorf("notes %s; (-want +got):\n%s", notes, diff)
		}
		held = merged
	}
}
