package transfer

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

func planOf(namespaces []snapshot.Namespace) *plan {
	p := newPlan(&snapshot.Snapshot{Namespaces: namespaces})
	for name, saved := range p.NamespacesByName() {
		p.byName[name] = &place{saved: saved}
	}
	return p
}

// The model writes every Secret and its copies into a tree, and counts those below the quota's target.
func TestDataGoesAheadOfAQuotaOnlyIfItWouldNotFit(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		secrets := corev1.Resource("secrets")
		isCopied := rapid.Bool().Draw(t, "isCopied")
		var namespaces []snapshot.Namespace
		paths := map[string][]string{}
		var names []string
		for i := range rapid.IntRange(1, 5).Draw(t, "namespaces") {
			saved, parent := snapshot.Namespace{Name: fmt.Sprint("n", i)}, ""
			if i > 0 {
				parent = rapid.SampledFrom(names).Draw(t, "parent")
			}
			if isCopied {
				saved.Inherits = []string{secrets.String()}
			}
			saved.Parent = &parent
			namespaces = append(namespaces, saved)
			paths[saved.Name], names = append(slices.Clone(paths[parent]), saved.Name), append(names, saved.Name)
		}
		p := planOf(namespaces)
		home, target := rapid.SampledFrom(names).Draw(t, "home"), rapid.SampledFrom(names).Draw(t, "target")
		limit := rapid.IntRange(0, 6).Draw(t, "limit")
		isBound := func(name string) bool {
			return slices.Contains(paths[target], home) && slices.Contains(paths[name], target)
		}

		var data, held []listed
		var counted []string
		total := 0
		for i, namespace := range rapid.SliceOfN(rapid.SampledFrom(names), 0, 6).Draw(t, "secrets") {
			secret := listed{objects.Ref(corev1.SchemeGroupVersion.WithKind("Secret"), namespace, fmt.Sprint("s", i)), secrets}
			isHeld, before := rapid.Bool().Draw(t, "isHeld"), total
			for _, name := range names {
				if isBound(name) && (name == namespace || isCopied && !isHeld && slices.Contains(paths[name], namespace)) {
					total++
				}
			}
			if isHeld {
				held = append(held, secret)
				continue
			}
			data = append(data, secret)
			if total > before {
				counted = append(counted, secret.GetName())
			}
		}
		if total <= limit {
			counted = nil
		}

		b := &budget{binds: p.boundBy(home, target), spec: v1alpha1.TreeQuotaSpec{
			Hard: corev1.ResourceList{corev1.ResourceSecrets: *resource.NewQuantity(int64(limit), resource.DecimalSI)},
		}}
		var got []string
		for _, object := range p.surplusOf([]*budget{b}, data, held) {
			got = append(got, object.GetName())
		}
		slices.Sort(got)
		if !slices.Equal(got, counted) {
			t.Fatalf("%v go ahead of the quota, want %v", got, counted)
		}
	})
}

func TestOnlyWhatIsKnownToRunNothingCanPrecedeAQuota(t *testing.T) {
	of := func(apiVersion, kind string) stage {
		return stageOf(&unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind}})
	}
	for _, c := range [][2]string{
		{"v1", "Pod"}, {"v1", "ReplicationController"}, {"batch/v1", "CronJob"}, {"rbac.authorization.k8s.io/v1", "RoleBinding"},
		{"example.com/v1", "Secret"}, {"extensions.gardener.cloud/v1alpha1", "Worker"}, {"tenancy.copse.dev/v1alpha1", "BindingPolicy"},
	} {
		if !of(c[0], c[1]).canRun() {
			t.Errorf("%s can be restored ahead of a quota", c)
		}
	}
	for _, c := range [][2]string{{"v1", "LimitRange"}, {"networking.k8s.io/v1", "NetworkPolicy"}, {"cilium.io/v2", "CiliumNetworkPolicy"}} {
		if of(c[0], c[1]) != stagePolicies {
			t.Errorf("%s is not restored first", c)
		}
	}
}
