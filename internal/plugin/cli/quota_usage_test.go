package cli

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	copsefake "copse.dev/copse/pkg/generated/clientset/versioned/fake"
)

// teamUnderHiddenQuotas serves a team of ten namespaces, under quotas in acme whose QuotaUsages the caller may not read.
func teamUnderHiddenQuotas(quotas int) *copsefake.Clientset {
	one := corev1.ResourceList{"pods": resource.MustParse("1")}
	applied := &v1alpha1.AppliedQuotaList{}
	mine := &v1alpha1.MyNamespaceList{}
	for i := range 10 {
		meta := metav1.ObjectMeta{Name: fmt.Sprint("team-", i), Labels: map[string]string{"acme" + v1alpha1.DepthLabelSuffix: "1"}}
		mine.Items = append(mine.Items, v1alpha1.MyNamespace{ObjectMeta: meta, Status: v1alpha1.MyNamespaceStatus{Parent: "acme"}})
	}
	for i := range quotas {
		quota := v1alpha1.AppliedQuota{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("acme.budget-", i)}, Status: v1alpha1.AppliedQuotaStatus{Hard: one, UsedHere: one}}
		applied.Items = append(applied.Items, quota)
		mine.Items[0].Status.Quotas = append(mine.Items[0].Status.Quotas, v1alpha1.QuotaSummary{Name: quota.Name, AppliedQuotaStatus: quota.Status})
	}
	copse := copsefake.NewSimpleClientset()
	copse.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		switch action.GetResource().Resource {
		case "mynamespaces":
			return true, mine.DeepCopy(), nil
		case "appliedquotas":
			here := applied.DeepCopy()
			for i := range here.Items {
				here.Items[i].Namespace = action.GetNamespace()
			}
			return true, here, nil
		}
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("not yours"))
	})
	return copse
}

func TestQuotaReadsEachNamespaceOnceHoweverManyQuotasAreHidden(t *testing.T) {
	const quotas = 5
	copse := teamUnderHiddenQuotas(quotas)
	reports, err := (&cluster{copse: copse.TenancyV1alpha1()}).quotasBinding(t.Context(), "team-0")
	if err != nil || len(reports) != quotas || len(reports[quotas-1].Limits[0].Users) != 10 {
		t.Fatalf("got %+v and %v", reports, err)
	}
	// It lists the namespace's quotas, tries each one's usage, lists the caller's namespaces, and reads those.
	if got, want := len(copse.Actions()), 1+quotas+1+10; got != want {
		t.Errorf("it took %d requests, want %d", got, want)
	}
}

func TestQuotaOfASubtreeReadsNoOtherTree(t *testing.T) {
	copse := teamUnderHiddenQuotas(1)
	reports, err := (&cluster{copse: copse.TenancyV1alpha1()}).quotasBelow(t.Context(), "acme")
	if err != nil || len(reports) != 1 || len(reports[0].Limits[0].Users) != 10 {
		t.Fatalf("got %+v and %v", reports, err)
	}
	for _, action := range copse.Actions() {
		if selected := action.(clienttesting.ListAction).GetListRestrictions().Fields.String(); action.GetNamespace() == "" && selected != "orphans=true,subtree=acme" {
			t.Errorf("it listed all %s", action.GetResource().Resource)
		}
	}
}
