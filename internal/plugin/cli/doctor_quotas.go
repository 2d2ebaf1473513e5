package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	interceptionAdvice = "kubectl describe treequotas may show the cause. " + readTheLog
	// A quota that has just been written is not in force for a moment. So a fault counts only if it lasts for settlingTries tries, a second apart.
	settlingTries = 8
)

// examineInterception checks that kube-apiserver sends Copse every create that a Strict quota limits. It does not ask Copse. It matches the
// stored webhooks against each namespace as kube-apiserver does, and then shows by a dry run that kube-apiserver follows those webhooks.
func (c *cluster) examineInterception(ctx context.Context) (string, error) {
	var lasting []string
	for try := 1; ; try++ {
		quotas, namespaces, webhooks, err := c.readInterception(ctx)
		if err != nil || len(quotas) == 0 {
			return "there is no Strict quota", err
		}
		missed := unintercepted(quotas, namespaces, webhooks)
		if try > 1 {
			missed = sets.List(sets.New(missed...).Intersection(sets.New(lasting...)))
		}
		lasting = missed
		if len(lasting) > 0 {
			err = withCure(errors.New("no webhook enforces "+conditions.FirstOf(lasting[0], len(lasting))), interceptionAdvice)
		} else if err = c.probe(ctx, webhooks); !errors.Is(err, errNotFollowed) {
			return fmt.Sprintf("kube-apiserver calls Copse for every namespace under a Strict quota (quotas checked: %d)", len(quotas)), err
		}
		if try == settlingTries {
			return "", err
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return "", err
		}
	}
}

// readInterception reads the Strict quotas and, if there are any, the tree namespaces and Copse's webhooks.
func (c *cluster) readInterception(ctx context.Context) ([]v1alpha1.TreeQuota, []corev1.Namespace, []registrationv1.ValidatingWebhook, error) {
	strict, err := c.strictQuotas(ctx)
	if err != nil || len(strict) == 0 {
		return nil, nil, nil, err
	}
	namespaces, err := c.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.ParentLabel})
	if err != nil {
		return nil, nil, nil, err
	}
	configuration, err := c.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, objects.WebhookConfigurationName, metav1.GetOptions{})
	if err != nil {
		return nil, nil, nil, err
	}
	return strict, namespaces.Items, configuration.Webhooks, nil
}

func (c *cluster) strictQuotas(ctx context.Context) ([]v1alpha1.TreeQuota, error) {
	quotas, err := c.copse.TreeQuotas(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(quotas.Items, func(quota v1alpha1.TreeQuota) bool { return quota.Spec.Enforcement != v1alpha1.EnforcementStrict }), nil
}

// unintercepted describes each quota, type and namespace whose creates no webhook that fails closed would send to Copse.
func unintercepted(quotas []v1alpha1.TreeQuota, namespaces []corev1.Namespace, webhooks []registrationv1.ValidatingWebhook) (missed []string) {
	selectors := createSelectors(webhooks)
	byTop, byName := map[string][]v1alpha1.TreeQuota{}, map[string]*tree.Namespace{}
	for _, quota := range quotas {
		top := cmp.Or(quota.Spec.Target, quota.Namespace)
		byTop[top] = append(byTop[top], quota)
	}
	for i := range namespaces {
		byName[namespaces[i].Name] = &namespaces[i].ObjectMeta
	}
	rules := tree.NewRules("", v1alpha1.HierarchyConfigSpec{})
	for _, namespace := range namespaces {
		selects := func(selector labels.Selector) bool { return selector.Matches(labels.Set(namespace.Labels)) }
		path := rules.Locate(namespace.Name, func(name string) *tree.Namespace { return byName[name] }).Path()
		for level, top := range path {
			for _, quota := range byTop[top] {
				types, _ := accounting.Types(quota.Spec)
				for _, resource := range types {
					isBound := slices.Contains(path[:level+1], quota.Namespace)
					if isBound && accounting.NeedsWebhook(resource) && !slices.ContainsFunc(selectors[resource], selects) {
						missed = append(missed, fmt.Sprintf("the quota %s/%s on %s in namespace %s", quota.Namespace, quota.Name, resource, namespace.Name))
					}
				}
			}
		}
	}
	return missed
}

// createSelectors gives, by type, the namespace selectors of the webhooks that take every create of it and fail closed.
func createSelectors(webhooks []registrationv1.ValidatingWebhook) map[schema.GroupResource][]labels.Selector {
	selectors := map[schema.GroupResource][]labels.Selector{}
	for _, webhook := range webhooks {
		selector, err := metav1.LabelSelectorAsSelector(webhook.NamespaceSelector)
		takesAll := len(webhook.MatchConditions) == 0 && webhook.ObjectSelector.Size() == 0
		if err != nil || !takesAll || ptr.Deref(webhook.FailurePolicy, registrationv1.Fail) != registrationv1.Fail {
			continue
		}
		for _, rule := range webhook.Rules {
			if slices.Contains(rule.Operations, registrationv1.Create) {
				resource := schema.GroupResource{Group: rule.APIGroups[0], Resource: rule.Resources[0]} // Copse writes a rule for each type
				selectors[resource] = append(selectors[resource], selector)
			}
		}
	}
	return selectors
}

var errNotFollowed = errors.New("kube-apiserver is not using the current webhook configuration, or cannot reach Copse")

// probe dry-runs the Lease that only this version of the configuration sends to Copse.
func (c *cluster) probe(ctx context.Context, webhooks []registrationv1.ValidatingWebhook) error {
	at := slices.IndexFunc(webhooks, func(webhook registrationv1.ValidatingWebhook) bool { return strings.HasPrefix(webhook.Name, "probe.") })
	if at < 0 {
		return withCure(errors.New("the ValidatingWebhookConfiguration copse lacks its probe webhook, so something other than Copse has written it"), readTheLog)
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "copse-probe", Labels: webhooks[at].ObjectSelector.MatchLabels}}
	namespace := webhooks[at].NamespaceSelector.MatchLabels[corev1.LabelMetadataName]
	_, err := c.kube.CoordinationV1().Leases(namespace).Create(ctx, lease, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case apierrors.HasStatusCause(err, objects.ProbeCause):
		return nil
	case err == nil:
		return errNotFollowed
	}
	return err
}
