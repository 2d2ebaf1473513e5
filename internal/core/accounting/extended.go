package accounting

import (
	"cmp"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	quota "k8s.io/apiserver/pkg/quota/v1"
)

// PodClaim links a pod to the resource claim that the scheduler makes for its extended resources.
// The pod is already charged for those resources, so the claim is not charged for them again.
type PodClaim struct {
	Pod    string
	PodUID types.UID
	Claim  string
	// Created is the claim's creation time. It is zero if the link was read from the pod.
	Created time.Time
}

// IsBefore orders the claims that name one pod, oldest first. Until the pod names its claim, the first is taken to be that claim.
func (p *PodClaim) IsBefore(other *PodClaim) bool {
	return cmp.Or(p.Created.Compare(other.Created), cmp.Compare(p.Claim, other.Claim)) < 0
}

// PodClaim returns the link that this pod or claim states, or nil. Anyone who can write a claim can make it state a link.
func (f *Facts) PodClaim() *PodClaim {
	if f == nil {
		return nil
	}
	return f.podClaim
}

func podClaimOfPod(pod *corev1.Pod) *PodClaim {
	status := pod.Status.ExtendedResourceClaimStatus
	if status == nil {
		return nil
	}
	return &PodClaim{Pod: pod.Name, PodUID: pod.UID, Claim: status.ResourceClaimName}
}

func podClaimOfClaim(claim *resourcev1.ResourceClaim) *PodClaim {
	owner := metav1.GetControllerOfNoCopy(claim)
	if claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] != "true" || owner == nil || owner.APIVersion != "v1" || owner.Kind != "Pod" {
		return nil
	}
	return &PodClaim{Pod: owner.Name, PodUID: owner.UID, Claim: claim.Name, Created: claim.CreationTimestamp.Time}
}

// Priced returns a copy of a resource claim's facts, with the extended resources that its devices count as worked out anew.
// extendedNameOf gives a DeviceClass's extendedResourceName, or "". payer, if not nil, is the claim's pod, whose usage is subtracted.
func (f *Facts) Priced(extendedNameOf func(class string) string, payer *Facts) *Facts {
	usage, extended := corev1.ResourceList{}, corev1.ResourceList{}
	for name, amount := range f.usage.all {
		if !IsExtended(name) {
			usage[name] = amount
		}
		class, isDevices := strings.CutSuffix(string(name), corev1.ResourceClaimsPerClass)
		if !isDevices {
			continue
		}
		if provided := extendedNameOf(class); provided != "" {
			extended = quota.Add(extended, corev1.ResourceList{
				corev1.ResourceName(corev1.DefaultResourceRequestsPrefix + provided):       amount,
				corev1.ResourceName(corev1.ResourceImplicitExtendedClaimsPerClass + class): amount,
			})
		}
	}
	if payer != nil {
		extended = quota.SubtractWithNonNegativeResult(extended, maps.Collect(payer.usage.all))
	}
	maps.Copy(usage, quota.RemoveZeros(extended))
	priced := *f
	priced.usage = nil
	priced.keepUsage(usage)
	return &priced
}
