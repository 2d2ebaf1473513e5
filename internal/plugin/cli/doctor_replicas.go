package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// examineReplicas warns if Strict quotas depend on a single replica. It counts the pods behind
// the APIService's Service, so it does not matter whether Helm or anything else made them.
func (c *cluster) examineReplicas(ctx context.Context) (string, error) {
	ours, err := c.apiServices(ctx)
	if err != nil {
		return "", err
	}
	service := ours[0].Spec.Service
	pods, err := c.podsBehind(ctx, service)
	if err != nil {
		return "", err
	}
	ready := 0
	for _, pod := range pods {
		if isPodReady(pod) {
			ready++
		}
	}
	if ready == 0 {
		return "", unknown{fmt.Errorf("no ready pod is behind the Service %s/%s, so the replicas cannot be counted", service.Namespace, service.Name)}
	}
	if ready > 1 {
		return fmt.Sprintf("%d of %d replicas are ready", ready, len(pods)), nil
	}
	strict, err := c.strictQuotas(ctx)
	if err != nil || len(strict) == 0 {
		return "one replica is ready, and no Strict quota depends on it", err
	}
	risk := fmt.Sprintf("while it restarts, nothing that a Strict quota limits can be created (Strict quotas: %d)", len(strict))
	if len(pods) > 1 {
		return "", concern{withCure(fmt.Errorf("only one replica of %d is ready; %s", len(pods), risk), "See kubectl get pods -n %s.", service.Namespace)}
	}
	return "", concern{withCure(errors.New("there is only one replica; "+risk),
		"Run three replicas: install the chart with values-ha.yaml, or apply artifacts/deploy/ha. See docs/admin/install.md.")}
}

// podsBehind returns the pods that a Service selects, less those that have ended or are being deleted. There are none if Copse runs outside a pod.
func (c *cluster) podsBehind(ctx context.Context, ref corev1.ObjectReference) ([]corev1.Pod, error) {
	service, err := c.kube.CoreV1().Services(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil || service.Spec.Type == corev1.ServiceTypeExternalName || len(service.Spec.Selector) == 0 {
		return nil, err
	}
	pods, err := c.kube.CoreV1().Pods(ref.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(service.Spec.Selector)})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	}), nil
}

func isPodReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
