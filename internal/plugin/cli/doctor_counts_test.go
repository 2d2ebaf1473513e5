package cli

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	copsefake "copse.dev/copse/pkg/generated/clientset/versioned/fake"
)

func TestDoctorFailsACountThatDoesNotFollow(t *testing.T) {
	for name, c := range map[string]struct {
		// used is what each read of the usage says. The last one stays.
		used    []string
		running int
		want    string
	}{
		"right":                  {[]string{"2"}, 2, "recounted 1 of 1 quotas"},
		"a moment behind":        {[]string{"0", "0", "0", "2"}, 2, "recounted 1 of 1 quotas"},
		"stuck below":            {[]string{"0"}, 15, "quota shop/budget reports pods=0, but the cluster has 15"},
		"stuck above, with none": {[]string{"10"}, 0, "quota shop/budget reports pods=10, but the cluster has 0"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pods := []runtime.Object{
					&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "ended"}, Status: corev1.PodStatus{Phase: corev1.PodSucceeded}},
					&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "elsewhere"}},
				}
				for i := range c.running {
					pods = append(pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("web-", i)}})
				}
				budget := &v1alpha1.TreeQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "budget"}}
				budget.Spec.Hard, budget.Status.Progress = corev1.ResourceList{"pods": resource.MustParse("10")}, conditions.Ready("Enforced", "").At(0)
				copse, reads := copsefake.NewSimpleClientset(), 0
				copse.PrependReactor("list", "treequotas", func(clienttesting.Action) (bool, runtime.Object, error) {
					return true, &v1alpha1.TreeQuotaList{Items: []v1alpha1.TreeQuota{*budget}}, nil
				})
				copse.PrependReactor("get", "quotausages", func(clienttesting.Action) (bool, runtime.Object, error) {
					used := corev1.ResourceList{"pods": resource.MustParse(c.used[min(reads, len(c.used)-1)])}
					reads++
					return true, &v1alpha1.QuotaUsage{Status: v1alpha1.QuotaUsageStatus{Progress: budget.Status.Progress, Used: used}}, nil
				})
				shop := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{"shop" + v1alpha1.DepthLabelSuffix: "0"}}}
				doctor := &cluster{kube: kubefake.NewClientset(shop), copse: copse.TenancyV1alpha1(), dynamic: dynamicfake.NewSimpleDynamicClient(scheme.Scheme, pods...)}

				message, err := doctor.recountSome(t.Context())
				if got := fmt.Sprint(message, err); !strings.Contains(got, c.want) || (err != nil) != strings.HasPrefix(name, "stuck") {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}
