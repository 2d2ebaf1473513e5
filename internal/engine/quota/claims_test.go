package quota

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
)

const gpuLimit = "requests.example.com/gpu"

func gpuQuota(hard int64) ledger.Quota {
	return budget("acme", corev1.ResourceList{gpuLimit: *resource.NewQuantity(hard, resource.DecimalSI)})
}

func gpuPod(name string, gpus int64) *counter.Object {
	requests := corev1.ResourceList{"example.com/gpu": *resource.NewQuantity(gpus, resource.DecimalSI)}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}}}
	return &counter.Object{UID: types.UID(name), Facts: accounting.ReadTyped(accounting.Pods, pod)}
}

// gpuClaim says that it was made for a pod, unless that is "".
func gpuClaim(name, pod string, gpus int64) *counter.Object {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "gpu", Count: gpus}}}
	if pod != "" {
		claim.Annotations = map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"}
		claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod, UID: types.UID(pod), Controller: new(true)}}
	}
	return &counter.Object{UID: types.UID(name), Facts: accounting.ReadTyped(accounting.ResourceClaims, claim)}
}

func TestRoomOfADeletedPodPassesToItsClaimAtOnce(t *testing.T) {
	a, record := newAcme(gpuQuota(2)), ledger.New(gpuQuota(2))
	judgePod := func(gpus int64) outcome {
		w, r := podCreate(t, "shop", fmt.Sprint("new-", gpus), false), a.podRound(record)
		w.after = gpuPod("new", gpus).Facts
		result := r.judge(w, a.forest.Position("shop"))
		record = r.drafts[record.Quota.UID].Record
		return result
	}
	a.list(accounting.ResourceClaims)
	if got := judgePod(1); !errors.Is(got.delay, ledger.ErrUncounted) {
		t.Errorf("before the claims are priced, got %+v", got)
	}

	a.classes.Replace(watches.List[*string]{Items: map[objects.Key]*string{{Name: "gpu"}: new("example.com/gpu")}})
	a.sinks[accounting.Pods].Set(counter.ParseKey("shop/web"), gpuPod("web", 2), 11)
	a.sinks[accounting.ResourceClaims].Set(counter.ParseKey("shop/claim"), gpuClaim("claim", "web", 2), 12)
	judgePod(1)
	if used := record.Used()[gpuLimit]; used.Value() != 2 {
		t.Fatalf("the pod and its claim cost %s, want 2", &used)
	}
	a.sinks[accounting.Pods].Delete(counter.ParseKey("shop/web"), &counter.Object{}, 13)
	if got := judgePod(2); !errors.Is(got.refusal, ledger.ErrExceeded) {
		t.Errorf("got %+v", got)
	}
}

func TestClusterWithoutResourceClaimsAdmitsPodsWithExtendedResources(t *testing.T) {
	a, absent := newAcme(gpuQuota(1)), objects.WatchProblem{Reason: objects.ReasonTypeNotFound}
	a.sinks[accounting.ResourceClaims].Fail(absent)
	a.classes.Fail(absent)
	w, r := podCreate(t, "shop", "web", false), a.podRound(ledger.New(gpuQuota(1)))
	w.after = gpuPod("web", 1).Facts
	if got := r.judge(w, a.forest.Position("shop")); got.refusal != nil || got.delay != nil || r.charged.Len() != 1 {
		t.Errorf("got %+v, and %d records are charged", got, r.charged.Len())
	}
}
