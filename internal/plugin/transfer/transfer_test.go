package transfer

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	discoveryfake "k8s.io/client-go/discovery/fake"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	copsefake "copse.dev/copse/pkg/generated/clientset/versioned/fake"
	"copse.dev/copse/pkg/lifecycle"
)

const (
	worker   = `apiVersion: extensions.gardener.cloud/v1alpha1, kind: Worker, `
	released = `, status: {lastOperation: {type: Migrate, state: Succeeded}}`
)

type warnings struct{ text string }

func (w *warnings) Step(string)      {}
func (w *warnings) Warn(text string) { w.text += text + "\n" }

func parse(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func clusterOf(workers ...runtime.Object) *Cluster {
	objects := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), workers...)
	served := &discoveryfake.FakeDiscovery{Fake: &clienttesting.Fake{Resources: []*metav1.APIResourceList{{
		GroupVersion: "extensions.gardener.cloud/v1alpha1", APIResources: []metav1.APIResource{{Name: "workers", Kind: "Worker", Namespaced: true}},
	}}}}
	return &Cluster{Lifecycle: lifecycle.New(objects, served, lifecycle.Options{}), kinds: &client.Resolver{Dynamic: objects, Discovery: served}, report: &warnings{}}
}

// The file still has leaf, but the survey does not: its parent was moved away between two runs.
func TestRemovingTheSourceSparesWhatHasLeftTheSubtree(t *testing.T) {
	leaf := metav1.ObjectMeta{Name: "leaf", UID: "uid-leaf"}
	for name, c := range map[string]struct {
		answer   error
		isDoomed bool
		want     string
	}{
		"it is elsewhere":     {nil, false, "kept"},
		"it is hidden":        {apierrors.NewForbidden(namespaces, "leaf", nil), false, "orphaned"},
		"it is gone":          {apierrors.NewNotFound(namespaces, "leaf"), false, "orphaned"},
		"it is being deleted": {nil, true, "orphaned"},
	} {
		kube := kubefake.NewClientset()
		kube.PrependReactor("get", "namespaces", func(clienttesting.Action) (bool, runtime.Object, error) {
			namespace := &corev1.Namespace{ObjectMeta: leaf}
			if c.isDoomed {
				namespace.DeletionTimestamp = new(metav1.Now())
			}
			return true, namespace, c.answer
		})
		owner := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Namespace: "moved", Name: "leaf", UID: "uid-owner"}}
		owner.Status.NamespaceUID = leaf.UID
		copse, saved := copsefake.NewSimpleClientset(owner), objects.Ref(subnamespaceKind, "moved", "leaf")
		saved.SetUID(owner.UID)
		transfer := Transfer{
			Source: &Cluster{kube: kube, copse: copse.TenancyV1alpha1()},
			Saved:  &snapshot.Snapshot{Namespaces: []snapshot.Namespace{{Name: "leaf", UID: leaf.UID, Parent: new("moved"), Subnamespace: saved}}},
		}
		err, got := transfer.removeNamespaces(t.Context(), &survey{}), "kept"
		for _, action := range copse.Actions() {
			if deletion, isOne := action.(clienttesting.DeleteActionImpl); isOne {
				got = "deleted with its namespace"
				if deletion.DeleteOptions.PropagationPolicy != nil && *deletion.DeleteOptions.PropagationPolicy == metav1.DeletePropagationOrphan {
					got = "orphaned"
				}
			}
		}
		if err != nil || got != c.want {
			t.Errorf("%s: its Subnamespace is %s, and should be %s; %v", name, got, c.want, err)
		}
	}
}

func TestASecondTargetIsBarred(t *testing.T) {
	const free, given = `metadata: {namespace: shop, name: pool}`, `metadata: {namespace: shop, name: pool, annotations: {copse.dev/transferred-to: first}}`
	p := &plan{places: []*place{{live: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{UID: "second"}}}}}
	for name, fields := range map[string]string{"while its controller lets go": given, "afterwards": given + released} {
		if err := (&Transfer{Target: clusterOf()}).checkOneOwner(t.Context(), parse(t, worker+fields), p); err == nil {
			t.Errorf("%s: the check passes", name)
		}
	}

	// The first transfer has come between the second's check and its migration.
	source, surveyed := clusterOf(parse(t, worker+given+released)), parse(t, worker+free)
	err := (&Transfer{Source: source}).migrate(t.Context(), &survey{extensions: []*unstructured.Unstructured{surveyed}}, "second")
	now, getErr := source.Get(t.Context(), surveyed)
	if getErr != nil {
		t.Fatal(getErr)
	}
	if to := now.GetAnnotations()[objects.TransferredAnnotation]; err == nil || to != "first" {
		t.Errorf("it is given to the %s, with the error %v", to, err)
	}
}

func TestAnOwnedResourceWithAFinalizerKeepsTheSourceFromBeingDeleted(t *testing.T) {
	bucket := parse(t, `apiVersion: example.com/v1, kind: Bucket, metadata: {namespace: shop, name: photos, finalizers: [example.com/bucket]}`)
	var found problems
	(&Transfer{Options: Options{DeleteSource: true}}).checkAllManaged(&found, &survey{remade: []listed{{Unstructured: bucket}}})
	if err := found.err("refused"); err == nil || !strings.Contains(err.Error(), "Bucket shop/photos has a finalizer") {
		t.Errorf("got %v", err)
	}
}

func TestClaimsThatCannotBeListedAreNotTakenForNone(t *testing.T) {
	for options, isRefused := range map[Options]bool{{}: true, {WithoutVolumeData: true}: false, {SkipUnreadable: true}: false} {
		var found problems
		clusterOf().judgeForbidden(&found, map[schema.GroupResource][]string{corev1.Resource("persistentvolumeclaims"): {"shop"}}, 1, options)
		if err := found.err("refused"); (err != nil) != isRefused {
			t.Errorf("%+v: got %v", options, err)
		}
	}
}

func TestTheSourceIsNotDeletedWithObjectsThatCannotBeListed(t *testing.T) {
	for resource, isVital := range map[string]bool{
		"deployments.apps": true, "services": true, "roles.rbac.authorization.k8s.io": true, "buckets.example.com": true, "podtemplates.example.com": true,
		"podtemplates": false, "csistoragecapacities.storage.k8s.io": false,
	} {
		for options, isRefused := range map[Options]bool{{DeleteSource: true}: isVital, {DeleteSource: true, SkipUnreadable: true}: false, {}: false} {
			var found problems
			clusterOf().judgeForbidden(&found, map[schema.GroupResource][]string{schema.ParseGroupResource(resource): {"shop"}}, 2, options)
			if err := found.err("refused"); (err != nil) != isRefused {
				t.Errorf("%s, %+v: got %v", resource, options, err)
			}
		}
	}
}

func TestRestoringATransfersFileElsewhereWarnsOfTwoOwners(t *testing.T) {
	saved := &snapshot.Snapshot{Objects: []snapshot.Object{{Manifest: parse(t, worker+`metadata: {namespace: shop, name: pool}`), Migrated: true}}}
	for _, isResumed := range []bool{false, true} {
		at, report := &place{}, &warnings{}
		if isResumed {
			at.live, at.isOurs = &corev1.Namespace{}, true
		}
		(&Cluster{report: report}).warnOfTwoOwners(&plan{Snapshot: saved, byName: map[string]*place{"shop": at}})
		if strings.Contains(report.text, "two controllers") == isResumed {
			t.Errorf("resumed: %t, and the warnings are %q", isResumed, report.text)
		}
	}
}
