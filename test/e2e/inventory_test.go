package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestOtherInventoriesAndALargePolicy(t *testing.T) {
	owner := ownCluster(t, 1)
	owner.namespace(t, "argocd", nil)
	examples := filepath.Join(owner.cluster.Root, "artifacts", "examples", "argocd")
	owner.kubectl(t, "apply", "--warnings-as-errors", "-f", filepath.Join(examples, "cluster-decisions.yaml"))
	use := func(inventory string) {
		owner.whileKilled(t, func() { owner.cluster.Flags = []string{"--inventory=" + inventory, "--inventory-namespace=argocd"} })
	}

	t.Run("on another API server", func(t *testing.T) { readRemoteInventory(t, owner) })

	for _, c := range []struct{ inventory, file, group, kind, version, scope string }{
		{"managedclusters", "ocm-managedclusters", "cluster.open-cluster-management.io", "ManagedCluster", "v1", "Cluster"},
		{"clusterapi", "", "cluster.x-k8s.io", "Cluster", "v1beta2", "Namespaced"},
	} {
		t.Run(c.inventory, func(t *testing.T) {
			owner.grantCopse(t, c.group) // the manifests grant only the default inventory
			use(c.inventory)
			awaitVerdict(t, owner.copse.BindingResolutions("argocd"), "eu", "Stalled", "TypeNotFound", c.group)
			owner.installPeerCRD(t, c.file, c.group, c.kind, c.version, c.scope)
			owner.apply(t, "argocd", fmt.Sprintf("apiVersion: %s/%s\nkind: %s\nmetadata: {name: %s, labels: {region: eu}}\nspec: {}", c.group, c.version, c.kind, c.inventory))
			owner.resolves(t, "argocd", "eu", c.inventory)
		})
	}

	t.Run("Argo CD reads the decisions", func(t *testing.T) {
		use("argocd")
		generate := argoGenerator(t, owner, filepath.Join(examples, "applicationset.yaml"))
		owner.resolves(t, "argocd", "eu")
		check(t, equal(generate(), nil))
		for name, labels := range map[string]string{"Paris 1": "cluster, region: eu", "ohio": "cluster, region: us", "a-repository": "repository, region: eu"} {
			owner.apply(t, "argocd", fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: %s, labels: {argocd.argoproj.io/secret-type: %s}}\ndata: {name: %s}",
				unique("secret"), labels, base64.StdEncoding.EncodeToString([]byte(name))))
		}
		eventually(t, func() error {
			return equal(generate(), []map[string]string{{"clusterName": "Paris 1", "reason": "region=eu"}})
		})
	})

	t.Run("20,000 objects", func(t *testing.T) {
		owner.cluster.Server = plainServer(t)
		owner.whileKilled(t, func() {})
		resolveMany(t, owner)
	})
}

// argoGenerator reads as the clusterDecisionResource generator does, as its account and from the
// example's settings. Its type assertions are as unchecked as the generator's.
func argoGenerator(t *testing.T, owner *actor, file string) func() []map[string]string {
	var set struct {
		Spec struct {
			Generators []struct {
				ClusterDecisionResource struct{ ConfigMapRef, Name string }
			}
		}
	}
	check(t, yaml.Unmarshal(succeeds(os.ReadFile(file))(t), &set))
	generator := set.Spec.Generators[0].ClusterDecisionResource
	settings := succeeds(owner.kube.CoreV1().ConfigMaps("argocd").Get(t.Context(), generator.ConfigMapRef, get))(t).Data
	resource := succeeds(schema.ParseGroupVersion(settings["apiVersion"]))(t).WithResource(settings["kind"])
	client := owner.as("system:serviceaccount:argocd:argocd-applicationset-controller").dynamic.Resource(resource).Namespace("argocd")
	return func() (parameters []map[string]string) {
		found := succeeds(client.List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + generator.Name}))(t).Items
		check(t, equal(len(found), 1))
		for _, decision := range found[0].Object["status"].(map[string]any)[settings["statusListKey"]].([]any) {
			own := map[string]string{}
			for key, value := range decision.(map[string]any) {
				own[key] = value.(string)
			}
			check(t, equal(own[settings["matchKey"]] != "", true))
			parameters = append(parameters, own)
		}
		return parameters
	}
}

func resolveMany(t *testing.T, owner *actor) {
	const size, edits = 20_000, 3000
	root := owner.root(t)
	tenant := owner.tenant(t, "admin", root)
	configMaps := owner.kube.CoreV1().ConfigMaps(root)
	each := func(count int, write func(name string) error) {
		var writers sync.WaitGroup
		for first := range 16 {
			writers.Go(func() {
				for i := first; i < count && !t.Failed(); i += 16 {
					if err := write(fmt.Sprintf("item-%05d", i)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
	}
	each(size, func(name string) error {
		return errorOf(configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"many": ""}}}, create))
	})
	tenant.apply(t, root, own("BindingPolicy", "many", `{downsync: [{resources: [configmaps], objectSelectors: [{matchLabels: {many: ""}}]}]}`))
	views := tenant.copse.BindingResolutions(root)
	check(t, equal(len(awaitVerdict(t, views, "many", "Ready", "Resolved").Status.Objects), size))

	row := succeeds(tenant.copse.RESTClient().Get().Namespace(root).Resource("bindingresolutions").SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(t.Context()))(t)
	check(t, equal(len(row) < 4096 && strings.Contains(string(row), strconv.Itoa(size)), true))

	heapAfter := func(round string) int {
		patch := func(name string) (*corev1.ConfigMap, error) {
			return configMaps.Patch(t.Context(), name, types.MergePatchType, []byte(`{"data":{"round":"`+round+`"}}`), metav1.PatchOptions{})
		}
		each(edits, func(name string) error { return errorOf(patch(name)) })
		watcher := succeeds(views.Watch(t.Context(), list))(t)
		<-watcher.ResultChan()
		last := succeeds(patch("item-19999"))(t)
		for (<-watcher.ResultChan()).Object.(*v1alpha1.BindingResolution).Status.Objects[size-1].ResourceVersion != last.ResourceVersion {
		}
		watcher.Stop()
		return owner.liveHeap(t)
	}
	before, after := heapAfter("one"), heapAfter("two")
	t.Logf("The table has %d bytes. Over %d edits the live heap went from %d to %d bytes", len(row), edits, before, after)
	check(t, equal(after < before+before/4, true))
}
