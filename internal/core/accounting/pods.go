package accounting

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"
)

// compute maps each quota name for cpu, memory and ephemeral storage to the container's request or limit that it counts.
var compute = map[corev1.ResourceName]struct {
	resource corev1.ResourceName
	isLimit  bool
}{
	corev1.ResourceCPU:                      {corev1.ResourceCPU, false},
	corev1.ResourceRequestsCPU:              {corev1.ResourceCPU, false},
	corev1.ResourceLimitsCPU:                {corev1.ResourceCPU, true},
	corev1.ResourceMemory:                   {corev1.ResourceMemory, false},
	corev1.ResourceRequestsMemory:           {corev1.ResourceMemory, false},
	corev1.ResourceLimitsMemory:             {corev1.ResourceMemory, true},
	corev1.ResourceEphemeralStorage:         {corev1.ResourceEphemeralStorage, false},
	corev1.ResourceRequestsEphemeralStorage: {corev1.ResourceEphemeralStorage, false},
	corev1.ResourceLimitsEphemeralStorage:   {corev1.ResourceEphemeralStorage, true},
}

// addPod records a pod's scopes in f, and adds to usage what the pod takes beside its object count.
func (f *Facts) addPod(pod *corev1.Pod, usage corev1.ResourceList) {
	f.addClasses(pod.Spec.PriorityClassName)
	isTerminating, isBestEffort := pod.Spec.ActiveDeadlineSeconds != nil, pod.Status.QOSClass == corev1.PodQOSBestEffort
	for scope, holds := range map[corev1.ResourceQuotaScope]bool{
		corev1.ResourceQuotaScopeTerminating: isTerminating, corev1.ResourceQuotaScopeNotTerminating: !isTerminating,
		corev1.ResourceQuotaScopeBestEffort: isBestEffort, corev1.ResourceQuotaScopeNotBestEffort: !isBestEffort,
		corev1.ResourceQuotaScopeCrossNamespacePodAffinity: looksAcrossNamespaces(pod.Spec.Affinity),
	} {
		if holds {
			f.classes.add(scope, "")
		}
	}
	f.unstated = unstatedBy(pod)
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return
	}
	if pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil {
		// The deletionTimestamp already includes one grace period, so the pod is freed after two.
		f.FreesAt = pod.DeletionTimestamp.Add(time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
	}
	// A pod that shrinks holds its old share until the kubelet reports the new one.
	options := resourcehelper.PodResourcesOptions{UseStatusResources: true}
	requests := resourcehelper.PodRequests(pod, options)
	maps.Copy(usage, byQuotaName(corev1.ResourceRequirements{Requests: requests, Limits: resourcehelper.PodLimits(pod, options)}))
	usage[corev1.ResourcePods] = whole(1)
	for name, amount := range requests {
		usage[corev1.DefaultResourceRequestsPrefix+name] = amount
		if strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			usage[name] = amount
		}
	}
}

// Freed returns the facts that a pod has after FreesAt. The pod is then taken to be stuck on a lost node, and is only counted.
func (f *Facts) Freed() *Facts {
	freed := *f
	freed.usage, freed.FreesAt = Counted(Pods).usage, time.Time{}
	return &freed
}

func looksAcrossNamespaces(affinity *corev1.Affinity) bool {
	if affinity == nil {
		return false
	}
	near, apart := ptr.Deref(affinity.PodAffinity, corev1.PodAffinity{}), ptr.Deref(affinity.PodAntiAffinity, corev1.PodAntiAffinity{})
	terms := slices.Concat(near.RequiredDuringSchedulingIgnoredDuringExecution, apart.RequiredDuringSchedulingIgnoredDuringExecution)
	for _, weighted := range slices.Concat(near.PreferredDuringSchedulingIgnoredDuringExecution, apart.PreferredDuringSchedulingIgnoredDuringExecution) {
		terms = append(terms, weighted.PodAffinityTerm)
	}
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return len(term.Namespaces) > 0 || term.NamespaceSelector != nil
	})
}

func byQuotaName(stated corev1.ResourceRequirements) corev1.ResourceList {
	usage := corev1.ResourceList{}
	for name, source := range compute {
		amounts := stated.Requests
		if source.isLimit {
			amounts = stated.Limits
		}
		if amount, found := amounts[source.resource]; found {
			usage[name] = amount
		}
	}
	return usage
}

// unstatedBy lists, for each quota name of cpu and memory, the containers that do not state that request or limit.
func unstatedBy(pod *corev1.Pod) (unstated pairs[corev1.ResourceName, string]) {
	if resourcehelper.IsPodLevelResourcesSet(pod) {
		return nil
	}
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		stated := byQuotaName(container.Resources)
		for name, source := range compute {
			if _, found := stated[name]; !found && source.resource != corev1.ResourceEphemeralStorage {
				unstated.add(name, container.Name)
			}
		}
	}
	return unstated
}

// checkStated returns an error for a pod that would escape a limit on cpu or memory by not stating what it takes.
func (f *Facts) checkStated(hard corev1.ResourceList) error {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(maps.Collect(f.unstated.all))) {
		if _, isLimited := hard[name]; isLimited {
			parts = append(parts, fmt.Sprintf("%s for: %s", name, strings.Join(slices.Sorted(slices.Values(f.unstated.under(name))), ",")))
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return fmt.Errorf("must specify %s", strings.Join(parts, "; "))
}
