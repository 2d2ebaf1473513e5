package webhook

import (
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/tree"
)

// movingWebhooks covers the namespaces that are on their way to another tree. The quota webhooks leave a namespace out
// by its old root's depth label, which it keeps until the leader has relabelled it. So each webhook that leaves
// out some tree gets a twin, which takes the same writes from any namespace that is marked as moving.
func movingWebhooks(webhooks []registrationv1.ValidatingWebhook) []registrationv1.ValidatingWebhook {
	leavesOutATree := func(requirement metav1.LabelSelectorRequirement) bool {
		return requirement.Operator == metav1.LabelSelectorOpDoesNotExist
	}
	var twins []registrationv1.ValidatingWebhook
	for _, webhook := range webhooks {
		if !slices.ContainsFunc(webhook.NamespaceSelector.MatchExpressions, leavesOutATree) {
			continue
		}
		webhook.Name = "moving." + webhook.Name
		webhook.NamespaceSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: tree.MovingToLabel, Operator: metav1.LabelSelectorOpExists},
		}}
		twins = append(twins, webhook)
	}
	return twins
}
