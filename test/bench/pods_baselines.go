package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/test/cluster"
)

// freeGround has no quota and no webhook.
func (h *host) freeGround(ctx context.Context) (ground, error) {
	g := ground{host: h, namespaces: numbered("plain", 10), holds: func(context.Context, int) error { return nil }}
	return g, h.addNamespaces(ctx, nil, g.namespaces...)
}

func (h *host) nativeGround(ctx context.Context) (ground, error) {
	g := ground{host: h, namespaces: numbered("native", 10)}
	g.holds = func(ctx context.Context, pods int) error {
		quotas, err := h.admin.kube.CoreV1().ResourceQuotas("").List(ctx, metav1.ListOptions{})
		var used int
		for _, quota := range quotas.Items {
			used, err = used+int(quota.Status.Used.Pods().Value()), errors.Join(err, expect("amounts counted", len(quota.Status.Used), len(roomy)))
		}
		return errors.Join(err, expect("pods used", used, pods))
	}
	err := h.addNamespaces(ctx, nil, g.namespaces...)
	for _, namespace := range g.namespaces {
		quota := &corev1.ResourceQuota{ObjectMeta: named(budget), Spec: corev1.ResourceQuotaSpec{Hard: roomy}}
		err = errors.Join(err, errorOf(h.admin.kube.CoreV1().ResourceQuotas(namespace).Create(ctx, quota, create)))
	}
	if err != nil {
		return g, err
	}
	return g, g.clear(ctx, 0)
}

var podCreates = []registrationv1.RuleWithOperations{{
	Operations: []registrationv1.OperationType{registrationv1.Create},
	Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
}}

func (h *host) idleGround(ctx context.Context) (ground, error) {
	labels := map[string]string{"webhook": "idle"}
	g := ground{host: h, namespaces: numbered("idle", 10)}
	// It counts nothing, but refuses a dry run.
	g.holds = func(ctx context.Context, _ int) error {
		if _, err := h.tenant.kube.CoreV1().Pods(g.namespaces[0]).Create(ctx, newPod(), dryRun); !strings.Contains(fmt.Sprint(err), `"idle.copse.dev" denied`) {
			return errors.Join(errors.New("the idle webhook is not being called"), err)
		}
		return nil
	}
	configuration := &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: named("idle"), Webhooks: []registrationv1.ValidatingWebhook{{
		Name:              "idle.copse.dev",
		ClientConfig:      registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Namespace: metav1.NamespaceDefault, Name: "kubernetes", Path: new(cluster.IdleWebhookPath)}},
		Rules:             podCreates,
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: labels},
		SideEffects:       new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}}}
	return g, inOrder(ctx,
		h.StartIdleWebhook,
		func(ctx context.Context) error { return h.addNamespaces(ctx, labels, g.namespaces...) },
		func(ctx context.Context) error {
			return errorOf(h.admin.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, configuration, create))
		},
		func(ctx context.Context) error { return g.clear(ctx, 0) },
	)
}
