package copies

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func typeOf(resource schema.GroupResource) objects.Type {
	return objects.Type{GroupVersionResource: resource.WithVersion("v1"), Namespaced: true}
}

func parse(t *testing.T, manifest string) *unstructured.Unstructured {
	t.Helper()
	item := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(manifest), &item.Object); err != nil {
		t.Fatal(err)
	}
	return item
}

// below is the position of the last of a chain of namespaces.
func below(path ...string) tree.Position {
	return tree.NewRules("copse-system", v1alpha1.HierarchyConfigSpec{}).Locate(path[len(path)-1], func(name string) *tree.Namespace {
		parent := append([]string{""}, path...)[slices.Index(path, name)]
		return &tree.Namespace{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}}
	})
}

// A tenant can bind itself to a harmless Role and then delete that. The binding must not meet a namesake further down.
func TestBindingIsNotPairedWithARoleThatSkipsItsNamespace(t *testing.T) {
	for reach, want := range map[string]int{"team": 2, "shop": 1} {
		role := ObjectOf(typeOf(Roles), parse(t, `metadata: {name: x, annotations: {propagate.copse.dev/treeSelect: `+reach+`}}`))
		binding := ObjectOf(typeOf(RoleBindings), parse(t, `{metadata: {name: x}, roleRef: {kind: Role, name: x}}`))
		of := func(resource schema.GroupResource, levels ...map[string]*Object) PathObjects {
			return PathObjects{Resource: resource, State: objects.WatchState{Type: typeOf(resource), Listed: true}, Policy: v1alpha1.PropagatedResource{Mode: v1alpha1.ModePropagate}, Levels: levels}
		}
		byType := []PathObjects{of(RoleBindings, nil, map[string]*Object{"x": binding}, nil), of(Roles, map[string]*Object{"x": role}, nil, nil)}
		if got := PlanFor(below("acme", "team", "shop"), byType).Steps; len(got) != want {
			t.Errorf("a Role for %s: got the steps %v, want %d", reach, got, want)
		}
	}
}

func TestNothingIsWithdrawnUntilTheWatchesAreCurrent(t *testing.T) {
	current, failed := objects.WatchState{Listed: true}, objects.WatchState{Listed: true, Problem: &objects.WatchProblem{}}
	orphan := func(resource schema.GroupResource, state objects.WatchState) PathObjects {
		state.Type = typeOf(resource)
		return PathObjects{Resource: resource, State: state, Policy: v1alpha1.PropagatedResource{Mode: v1alpha1.ModePropagate},
			Levels: []map[string]*Object{{}, {"x": {IsCopy: true, From: "root"}}}}
	}
	for name, c := range map[string]struct {
		roles, bindings objects.WatchState
		want            int
	}{
		"both current":     {current, current, 2},
		"bindings loading": {current, objects.WatchState{}, 1},
		"roles loading":    {objects.WatchState{}, current, 0},
		"roles down":       {failed, current, 0},
	} {
		if got := PlanFor(below("root", "child"), []PathObjects{orphan(RoleBindings, c.bindings), orphan(Roles, c.roles)}).Steps; len(got) != c.want {
			t.Errorf("%s: got the steps %v, want %d", name, got, c.want)
		}
	}
}

func TestWhatNeverTravels(t *testing.T) {
	for _, c := range []struct {
		resource schema.GroupResource
		manifest string
	}{
		{configMaps, `metadata: {name: x, labels: {kapp.k14s.io/is-app: ""}}`},
		{configMaps, `metadata: {name: x, labels: {owner: helm}}`},
		{jobs, `metadata: {name: x, ownerReferences: [{apiVersion: batch/v1, kind: CronJob, controller: true}]}`},
		{ServiceAccounts, `{metadata: {name: builder}, imagePullSecrets: [{name: builder-dockercfg-x7k2p}]}`},
		{Secrets, `metadata: {name: x, annotations: {service.beta.openshift.io/originating-service-name: web}}`},
		{configMaps, `metadata: {name: kube-root-ca.crt}`},
		{configMaps, `metadata: {name: istio-ca-root-cert}`},
		{ServiceAccounts, `metadata: {name: default}`},
		{Secrets, `{metadata: {name: x}, type: helm.sh/release.v1}`},
		{Secrets, `{metadata: {name: x}, type: kubernetes.io/service-account-token}`},
		{RoleBindings, `metadata: {name: x, annotations: {openshift.io/description: ""}}`},
		{RoleBindings, `metadata: {name: x, labels: {cattle.io/creator: norman}}`},
		{Secrets, `metadata: {name: x, labels: {hnc.x-k8s.io/inherited-from: root}}`},
		{Secrets, `metadata: {name: x, labels: {copse.dev/inherited-from: root}, ownerReferences: [{controller: true}]}`},
	} {
		if got := ObjectOf(typeOf(c.resource), parse(t, c.manifest)); got.isSource || got.IsCopy {
			t.Errorf("%s: got %+v, want neither a source nor a copy", c.manifest, got)
		}
	}
	for manifest, resource := range map[string]schema.GroupResource{
		`metadata: {name: default}`:                           Secrets,
		`metadata: {name: x, finalizers: [example.com/hold]}`: configMaps,
		`metadata: {name: builder}`:                           ServiceAccounts,
		`metadata: {name: x, ownerReferences: [{apiVersion: cert-manager.io/v1, kind: Certificate, controller: true}]}`: Secrets,
	} {
		if !ObjectOf(typeOf(resource), parse(t, manifest)).isSource {
			t.Errorf("%s is no source", manifest)
		}
	}
}

func TestCopyLosesWhatBelongsToItsSource(t *testing.T) {
	got := ContentOf(services, parse(t, `
metadata:
  name: web
  namespace: root
  uid: "1"
  ownerReferences: [{name: parent}]
  labels: {app: web, copse.dev/singleton-status: "true", app.kubernetes.io/instance: argo, app.kubernetes.io/managed-by: Helm, kustomize.toolkit.fluxcd.io/name: apps}
  annotations: {note: kept, argocd.argoproj.io/tracking-id: x, meta.helm.sh/release-name: x, propagate.copse.dev/all: "true"}
spec: {clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1], ports: [{port: 80, nodePort: 30080}]}
status: {loadBalancer: {}}`))
	want := parse(t, `
metadata: {name: web, labels: {app: web, velero.io/exclude-from-backup: "true"}, annotations: {note: kept}}
spec: {ports: [{port: 80}]}`)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBadExceptionsSayWhatToWrite(t *testing.T) {
	for annotation, want := range map[string]string{
		"treeSelect=a,":    "is not a namespace's name",
		"treeSelect=a, b":  "only one subtree",
		"none=yes":         `write "true" or "false"`,
		"select=env in (":  "propagate.copse.dev/select",
		"treeselect=a":     "no annotation of that name",
		"select=":          "",
		"treeSelect=a, !b": "",
	} {
		name, value, _ := strings.Cut(annotation, "=")
		err := parseReach(map[string]string{"propagate.copse.dev/" + name: value}).err
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", annotation, err, want)
		}
	}
}

func TestOnlyCreatesOfOnePhaseAreWrittenSideBySide(t *testing.T) {
	item := &Object{}
	todo := plan{Steps: []Step{
		{Name: "a", Type: typeOf(RoleBindings), Existing: item},
		{Name: "b", Type: typeOf(Roles), Existing: item},
		{Name: "c", Type: typeOf(Roles), Source: item},
		{Name: "d", Type: typeOf(Roles), Source: item},
		{Name: "e", Type: typeOf(RoleBindings), Source: item},
		{Name: "f", Type: typeOf(RoleBindings), Source: item},
		{Name: "g", Type: typeOf(RoleBindings), Source: item, Existing: item},
	}}
	var got string
	for group := range todo.Sequence().Groups {
		for _, s := range group {
			got += s.Name
		}
		got += " "
	}
	if want := "a b cd ef g "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
