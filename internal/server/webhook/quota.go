package webhook

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// costlyFields are the fields of spec whose update can change a built-in charge. Other
// updates, such as binding a claim or removing a finalizer, go on while Copse is down.
var costlyFields = map[schema.GroupResource][]string{
	accounting.Pods:         {"activeDeadlineSeconds"},
	accounting.Services:     {"type", "ports", "allocateLoadBalancerNodePorts"},
	accounting.VolumeClaims: {"resources", "volumeAttributesClassName", "storageClassName"},
}

// measuredChange is CEL for an update of anything but the status and the bookkeeping in metadata.
const measuredChange = "object.exists(k, !(k in ['metadata', 'status']) && (!(k in oldObject) || object[k] != oldObject[k])) || " +
	"oldObject.exists(k, !(k in object) && k != 'status') || " +
	"object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations != oldObject.metadata.?annotations"

// leavesItsPod is CEL for an update after which a claim may have to pay for what its pod paid for.
const leavesItsPod = "oldObject.metadata.?annotations[?'" + resourcev1.ExtendedResourceClaimAnnotation + "'].hasValue() && " +
	"(object.metadata.?annotations != oldObject.metadata.?annotations || object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences)"

// typeNeeds gathers the needs for one type.
type typeNeeds struct {
	strict, lenient sets.Set[string] // roots
	isMeasured      bool
}

// quotaWebhooks returns, for each type, webhooks that fail closed for the trees with a Strict quota, and others that fail open.
// versionOf gives the version that a measured type's expressions are written for.
func quotaWebhooks(needs sets.Set[quota.Need], roots []string, ownNamespace string, versionOf func(schema.GroupResource) string) []registrationv1.ValidatingWebhook {
	byType := map[schema.GroupResource]*typeNeeds{}
	for need := range needs {
		gathered := cmp.Or(byType[need.Resource], &typeNeeds{strict: sets.New[string](), lenient: sets.New[string]()})
		gathered.isMeasured = gathered.isMeasured || need.Measured
		if need.Strict {
			gathered.strict.Insert(need.Root)
		} else {
			gathered.lenient.Insert(need.Root)
		}
		byType[need.Resource] = gathered
	}
	var webhooks []registrationv1.ValidatingWebhook
	for _, resource := range slices.SortedFunc(maps.Keys(byType), objects.CompareResources) {
		gathered, version := byType[resource], "*"
		// kube-apiserver converts a write at any other version to the one that a rule names.
		switch {
		case gathered.isMeasured:
			version = versionOf(resource)
		case accounting.CostsMoreThanACount(resource):
			version = "v1"
		}
		add := func(kind, path string, policy registrationv1.FailurePolicyType, covered sets.Set[string]) {
			if covered.Len() == 0 {
				return
			}
			for _, webhook := range typeWebhooks(resource.WithVersion(version), kind, gathered.isMeasured) {
				webhook.FailurePolicy, webhook.NamespaceSelector = &policy, inTrees(covered, roots, ownNamespace)
				webhook.ClientConfig.Service.Path = &path
				webhooks = append(webhooks, webhook)
			}
		}
		add("quota", Path, registrationv1.Fail, gathered.strict)
		add("lenient-quota", LenientPath, registrationv1.Ignore, gathered.lenient.Difference(gathered.strict))
	}
	return webhooks
}

// typeWebhooks returns one type's webhooks. Updates get their own, because kube-apiserver converts the whole object for any match condition.
func typeWebhooks(resource schema.GroupVersionResource, kind string, isMeasured bool) []registrationv1.ValidatingWebhook {
	name := resource.GroupResource().String()
	if len(name) > 200 {
		name = digest(name) // one name that is too long would void the whole configuration
	}
	always := newWebhook(name+"."+kind+".copse.dev", rule(registrationv1.Create, resource, ""))
	var changes []string
	for _, field := range costlyFields[resource.GroupResource()] {
		changes = append(changes, fmt.Sprintf("object.spec.?%[1]s != oldObject.spec.?%[1]s", field))
	}
	if resource.GroupResource() == accounting.Pods {
		always.Rules = append(always.Rules, rule(registrationv1.Update, resource, "/resize"))
	}
	if isMeasured {
		changes = []string{measuredChange}
		// A rule for one version would miss every Scale if only the other versions can be scaled.
		always.Rules = append(always.Rules, rule(registrationv1.Update, resource.GroupResource().WithVersion("*"), "/scale"))
	}
	if isMeasured && resource.GroupResource() == accounting.Pods {
		always.Rules = append(always.Rules, rule(registrationv1.Update, resource, "/ephemeralcontainers"))
	}
	if resource.GroupResource() == accounting.ResourceClaims {
		changes = append(changes, leavesItsPod)
	}
	if len(changes) == 0 {
		return []registrationv1.ValidatingWebhook{always}
	}
	updates := newWebhook(name+"."+kind+"-updates.copse.dev", rule(registrationv1.Update, resource, ""))
	updates.MatchConditions = []registrationv1.MatchCondition{{Name: "may-cost-more", Expression: strings.Join(changes, " || ")}}
	return []registrationv1.ValidatingWebhook{always, updates}
}

// inTrees returns a selector for the namespaces of the covered trees. It leaves out the other trees, so
// that a namespace is covered from the moment it joins, before it has its depth labels.
func inTrees(covered sets.Set[string], roots []string, ownNamespace string) *metav1.LabelSelector {
	selector := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: v1alpha1.ParentLabel, Operator: metav1.LabelSelectorOpExists},
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: []string{ownNamespace, metav1.NamespaceSystem}},
	}}
	for _, root := range roots {
		if !covered.Has(root) {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: root + v1alpha1.DepthLabelSuffix, Operator: metav1.LabelSelectorOpDoesNotExist})
		}
	}
	return selector
}
