package transfer

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	copsefake "copse.dev/copse/pkg/generated/clientset/versioned/fake"
)

func TestALowerPodSecurityLevelInTheTargetDrawsAWarning(t *testing.T) {
	for level, isLost := range map[string]bool{"": true, "privileged": true, "baseline": false, "restricted": false} {
		parent, report := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "acme", Labels: map[string]string{enforceLabel: level}}}, &warnings{}
		top := &place{saved: &snapshot.Namespace{Name: "shop", PodSecurityAbove: "baseline"}, above: "acme"}
		err := (&Cluster{kube: kubefake.NewClientset(parent), report: report}).warnOfLostLevel(t.Context(), top)
		if err != nil || strings.Contains(report.text, "the Pod Security level baseline is not restored") != isLost {
			t.Errorf("under the level %q: got %q, %v", level, report.text, err)
		}
	}
}

func TestEveryQuotaFromAboveDrawsOneWarning(t *testing.T) {
	inShop := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }
	effective := &v1alpha1.EffectiveHierarchyConfig{ObjectMeta: inShop("shop")}
	effective.Status.Ancestors = []string{"acme"}
	clients, report := copsefake.NewSimpleClientset(effective), &warnings{}
	copse := clients.TenancyV1alpha1()
	share := &v1alpha1.TreeQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "share"}, Spec: v1alpha1.TreeQuotaSpec{Target: "shop"}}
	if _, err := copse.TreeQuotas("acme").Create(t.Context(), share, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	clients.PrependReactor("list", "appliedquotas", func(clienttesting.Action) (bool, runtime.Object, error) {
		items := []v1alpha1.AppliedQuota{{ObjectMeta: inShop("acme.share")}, {ObjectMeta: inShop("acme.budget")}, {ObjectMeta: inShop("shop.own")}}
		return true, &v1alpha1.AppliedQuotaList{Items: items}, nil
	})
	c, saved := &Cluster{copse: copse, report: report}, &snapshot.Snapshot{Namespaces: []snapshot.Namespace{{Name: "shop", Parent: new("acme")}}}
	if err := c.warnOfQuotasLeft(t.Context(), saved); err != nil {
		t.Fatal(err)
	}
	for _, fields := range []string{
		`kind: ResourceQuota, metadata: {name: native, labels: {copse.dev/inherited-from: acme}}`,
		`kind: ResourceQuota, metadata: {name: inside, labels: {copse.dev/inherited-from: shop}}`,
		`kind: ConfigMap, metadata: {name: settings, labels: {copse.dev/inherited-from: acme}}`,
	} {
		c.warnOfPolicyLeft(parse(t, `apiVersion: v1, `+fields), saved.NamespacesByName())
	}
	wants := []string{"TreeQuota acme/share targets shop", "TreeQuota acme/budget applies to shop", "ResourceQuota acme/native is copied"}
	for _, want := range wants {
		if !strings.Contains(report.text, want) || strings.Count(report.text, "\n") != len(wants) {
			t.Errorf("want %q among %d warnings, got:\n%s", want, len(wants), report.text)
		}
	}
}
