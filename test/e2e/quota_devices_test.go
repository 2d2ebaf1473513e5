package e2e

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// deviceTenant may use resource claims in a namespace, which the built-in roles of some versions do not allow.
func (a *actor) deviceTenant(t *testing.T, namespace string) *actor {
	t.Helper()
	return a.tenant(t, "cluster-admin", namespace)
}

func TestQuotaCountsClaimsAtEveryVersion(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.deviceTenant(t, root)
	const devices = "fpga.deviceclass.resource.k8s.io/devices"
	check(t, admin.createQuota(t, root, devices, "6"))
	for version, request := range map[string]string{
		"v1beta1": "deviceClassName: fpga, count: %d", "v1beta2": "exactly: {deviceClassName: fpga, count: %d}", "v1": "exactly: {deviceClassName: fpga, count: %d}",
	} {
		claim := func(count int) string {
			return fmt.Sprintf("apiVersion: resource.k8s.io/%s\nkind: ResourceClaim\nmetadata: {name: %[1]s}\nspec: {devices: {requests: [{name: r, %s}]}}\n",
				version, fmt.Sprintf(request, count))
		}
		tenant.isRefused(t, root, claim(7), "exceeded quota", devices+"=7")
		tenant.apply(t, root, claim(2))
	}
	eventually(t, tenant.uses(t, root, devices, "6"))
}

// claimOn is a claim as a tenant writes it or, given a pod, as the scheduler makes it for that pod's extended resources.
func claimOn(class, name string, count int64, owner *corev1.Pod) *resourcev1.ResourceClaim {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "r", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: count}}}
	if owner != nil {
		claim.Annotations = map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"}
		claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("Pod"))}
	}
	return claim
}

func podAsking(name, resource, count string) *corev1.Pod {
	asking := pod(name)
	asking.Spec.Containers[0].Resources.Limits = amounts(resource, count)
	return asking
}

func TestQuotaCountsExtendedResourcesThatComeThroughClaims(t *testing.T) {
	t.Parallel()
	class := unique("gpu")
	gpu := "example.com/" + class
	limit := corev1.ResourceName("requests." + gpu)
	stored := succeeds(admin.kube.ResourceV1().DeviceClasses().Create(t.Context(), &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: class}, Spec: resourcev1.DeviceClassSpec{ExtendedResourceName: &gpu},
	}, create))(t)
	plain, root := admin.namespace(t, unique("native"), nil), admin.root(t)
	spec := fmt.Sprintf("{hard: {%s: 4}}", limit)
	admin.apply(t, plain, object("ResourceQuota", "{name: budget}", "spec: "+spec))
	admin.apply(t, root, own("TreeQuota", "budget", spec))
	awaitVerdict(t, admin.copse.TreeQuotas(root), "budget", "Ready", "Enforced")
	tenant, scheduler := admin.deviceTenant(t, root), admin.as("system:kube-scheduler")

	if stored.Spec.ExtendedResourceName == nil { // the cluster has the feature off, so only pods are charged
		succeeds(tenant.kube.ResourceV1().ResourceClaims(root).Create(t.Context(), claimOn(class, "large", 9, nil), create))(t)
		succeeds(tenant.kube.CoreV1().Pods(root).Create(t.Context(), podAsking("web", gpu, "4"), create))(t)
		check(t, failsWith(errorOf(tenant.kube.CoreV1().Pods(root).Create(t.Context(), podAsking("more", gpu, "1"), create)), apierrors.IsForbidden, "exceeded quota"))
		eventually(t, tenant.uses(t, root, limit, "4"))
		return
	}

	// The native quota sets the standard. It decides from caches, so each of its verdicts is awaited.
	for namespace, tenant := range map[string]*actor{plain: admin.deviceTenant(t, plain), root: tenant} {
		pods := tenant.kube.CoreV1().Pods(namespace)
		makes := func(author *actor, claim *resourcev1.ResourceClaim) {
			eventually(t, func() error {
				return errorOf(author.kube.ResourceV1().ResourceClaims(namespace).Create(t.Context(), claim, create))
			})
		}
		isRefused := func(author *actor, claim *resourcev1.ResourceClaim, used string) {
			eventually(t, func() error {
				err := errorOf(author.kube.ResourceV1().ResourceClaims(namespace).Create(t.Context(), claim, dryRun))
				return failsWith(err, apierrors.IsForbidden, "exceeded quota", fmt.Sprintf("used: %s=%s,", limit, used))
			})
		}
		isRefused(tenant, claimOn(class, "large", 5, nil), "0")
		makes(tenant, claimOn(class, "own", 2, nil))
		check(t, failsWith(errorOf(pods.Create(t.Context(), podAsking("large", gpu, "3"), create)), apierrors.IsForbidden, "exceeded quota"))

		// A pod that asks by the resource's name pays, and its claim does not pay again.
		web := succeeds(pods.Create(t.Context(), podAsking("web", gpu, "2"), create))(t)
		makes(scheduler, claimOn(class, "for-web", 2, web))
		isRefused(scheduler, claimOn(class, "for-web-again", 2, web), "4")

		// One that asks by the class's name is stopped at its claim.
		sly := succeeds(pods.Create(t.Context(), podAsking("sly", resourcev1.ResourceDeviceClassPrefix+class, "1"), create))(t)
		isRefused(scheduler, claimOn(class, "for-sly", 1, sly), "4")
	}

	claims := tenant.kube.ResourceV1().ResourceClaims(root)
	patch := func(metadata string) error {
		return errorOf(claims.Patch(t.Context(), "for-web", types.MergePatchType, []byte(`{"metadata":`+metadata+`}`), metav1.PatchOptions{}))
	}
	web := succeeds(tenant.kube.CoreV1().Pods(root).Get(t.Context(), "web", get))(t)
	check(t, errors.Join(
		failsWith(errorOf(claims.Create(t.Context(), claimOn(class, "a-forged-one", 2, web), create)), apierrors.IsForbidden, "exceeded quota"),
		failsWith(patch(`{"annotations":null}`), apierrors.IsForbidden, "exceeded quota"),
		failsWith(patch(`{"ownerReferences":null}`), apierrors.IsForbidden, "exceeded quota"),
		patch(`{"annotations":{"a":"b"},"finalizers":["example.com/hold"]}`),
	))

	// The claim outlives its pod, and takes over the cost.
	check(t, tenant.kube.CoreV1().Pods(root).Delete(t.Context(), "web", remove))
	check(t, failsWith(errorOf(tenant.kube.CoreV1().Pods(root).Create(t.Context(), podAsking("next", gpu, "1"), create)), apierrors.IsForbidden, "exceeded quota"))
	check(t, patch(`{"finalizers":null}`))
	eventually(t, tenant.uses(t, root, limit, "2"))

	// A class that no longer provides the resource takes its claims out of the count.
	admin.kubectl(t, "delete", "deviceclass", class)
	eventually(t, tenant.uses(t, root, limit, "0"))
}
