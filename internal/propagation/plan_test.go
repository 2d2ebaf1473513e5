package propagation

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/tree"
	"copse.dev/copse/internal/watches"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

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
	return tree.NewForest("copse-system").Rules().Locate(path[len(path)-1], func(name string) *tree.Namespace {
		parent := append([]string{""}, path...)[slices.Index(path, name)]
		return &tree.Namespace{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}}
	})
}

// A tenant can bind itself to a harmless Role and then delete that. The binding must not meet a namesake further down.
func TestBindingIsNotPairedWithARoleThatSkipsItsNamespace(t *testing.T) {
	for reach, want := range map[string]int{"team": 2, "shop": 1} {
		role := project(typeOf(roles), parse(t, `metadata: {name: x, annotations: {propagate.copse.dev/treeSelect: `+reach+`}}`))
		binding := project(typeOf(roleBindings), parse(t, `{metadata: {name: x}, roleRef: {kind: Role, name: x}}`))
		of := func(resource schema.GroupResource, levels ...map[string]*object) holding {
			return holding{resource: resource, state: watches.State{Type: typeOf(resource), Listed: true}, policy: v1alpha1.PropagatedResource{Mode: v1alpha1.ModePropagate}, levels: levels}
		}
		holdings := []holding{of(roleBindings, nil, map[string]*object{"x": binding}, nil), of(roles, map[string]*object{"x": role}, nil, nil)}
		if got := planFor(below("acme", "team", "shop"), holdings).steps; len(got) != want {
			t.Errorf("a Role for %s: got the steps %v, want %d", reach, got, want)
		}
	}
}

func TestNothingIsWithdrawnUntilTheWatchesAreCurrent(t *testing.T) {
	current, failed := watches.State{Listed: true}, watches.State{Listed: true, Problem: &watches.Problem{}}
	orphan := func(resource schema.GroupResource, state watches.State) holding {
		state.Type = typeOf(resource)
		return holding{resource: resource, state: state, policy: v1alpha1.PropagatedResource{Mode: v1alpha1.ModePropagate},
			levels: []map[string]*object{{}, {"x": {isCopy: true, from: "root"}}}}
	}
	for name, c := range map[string]struct {
		roles, bindings watches.State
		want            int
	}{
		"both current":     {current, current, 2},
		"bindings loading": {current, watches.State{}, 1},
		"roles loading":    {watches.State{}, current, 0},
		"roles down":       {failed, current, 0},
	} {
		if got := planFor(below("root", "child"), []holding{orphan(roleBindings, c.bindings), orphan(roles, c.roles)}).steps; len(got) != c.want {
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
		{serviceAccounts, `{metadata: {name: builder}, imagePullSecrets: [{name: builder-dockercfg-x7k2p}]}`},
		{secrets, `metadata: {name: x, annotations: {service.beta.openshift.io/originating-service-name: web}}`},
		{configMaps, `metadata: {name: kube-root-ca.crt}`},
		{configMaps, `metadata: {name: istio-ca-root-cert}`},
		{serviceAccounts, `metadata: {name: default}`},
		{secrets, `{metadata: {name: x}, type: helm.sh/release.v1}`},
		{secrets, `{metadata: {name: x}, type: kubernetes.io/service-account-token}`},
		{roleBindings, `metadata: {name: x, annotations: {openshift.io/description: ""}}`},
		{roleBindings, `metadata: {name: x, labels: {cattle.io/creator: norman}}`},
		{secrets, `metadata: {name: x, labels: {hnc.x-k8s.io/inherited-from: root}}`},
		{secrets, `metadata: {name: x, labels: {copse.dev/inherited-from: root}, ownerReferences: [{controller: true}]}`},
	} {
		if got := project(typeOf(c.resource), parse(t, c.manifest)); got.isSource || got.isCopy {
			t.Errorf("%s: got %+v, want neither a source nor a copy", c.manifest, got)
		}
	}
	for manifest, resource := range map[string]schema.GroupResource{
		`metadata: {name: default}`:                           secrets,
		`metadata: {name: x, finalizers: [example.com/hold]}`: configMaps,
		`metadata: {name: builder}`:                           serviceAccounts,
		`metadata: {name: x, ownerReferences: [{apiVersion: cert-manager.io/v1, kind: Certificate, controller: true}]}`: secrets,
	} {
		if !project(typeOf(resource), parse(t, manifest)).isSource {
			t.Errorf("%s is no source", manifest)
		}
	}
}

func TestCopyLosesWhatBelongsToItsSource(t *testing.T) {
	got := contentOf(services, parse(t, `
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
		"treeselect=a":     "no such exception",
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
	item := &object{}
	todo := plan{steps: []step{
		{name: "a", of: typeOf(roleBindings), held: item},
		{name: "b", of: typeOf(roles), held: item},
		{name: "c", of: typeOf(roles), source: item},
		{name: "d", of: typeOf(roles), source: item},
		{name: "e", of: typeOf(roleBindings), source: item},
		{name: "f", of: typeOf(roleBindings), source: item},
		{name: "g", of: typeOf(roleBindings), source: item, held: item},
	}}
	var got string
	for group := range todo.groups {
		for _, s := range group {
			got += s.name
		}
		got += " "
	}
	if want := "a b cd ef g "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
