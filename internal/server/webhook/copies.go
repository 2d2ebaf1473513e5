package webhook

import (
	"context"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	copyGuardName   = "copse-copies"
	copyWarningName = "copse-copies-warning"
)

// markedObjects matches the writes in which the old or the new object is labelled as a copy.
func markedObjects() *apply.MatchResourcesApplyConfiguration {
	rule := func(group string, resources ...string) *apply.NamedRuleWithOperationsApplyConfiguration {
		return apply.NamedRuleWithOperations().WithOperations(registrationv1.Create, registrationv1.Update, registrationv1.Delete).
			WithAPIGroups(group).WithAPIVersions("*").WithResources(resources...).WithScope(registrationv1.NamespacedScope)
	}
	marked := metaapply.LabelSelector().WithMatchExpressions(
		metaapply.LabelSelectorRequirement().WithKey(v1alpha1.InheritedFromLabel).WithOperator(metav1.LabelSelectorOpExists))
	return apply.MatchResources().WithObjectSelector(marked).WithResourceRules(rule("*", "*", "*/status")).
		// These are the defaults. The struct is atomic, so without them every apply counts as a change, and can write.
		WithMatchPolicy(registrationv1.Equivalent).WithNamespaceSelector(metaapply.LabelSelector()).
		// Endpoints and EndpointSlices get their Service's labels, and are no copies.
		WithExcludeResourceRules(rule("", "endpoints"), rule("discovery.k8s.io", "endpointslices"))
}

// markOf is CEL for the optional value of an object's inherited-from label, which marks it as a copy.
func markOf(object string) string {
	return fmt.Sprintf("%s.metadata.?labels[?'%s']", object, v1alpha1.InheritedFromLabel)
}

// isControlled is CEL for an object that has a controller. Such an object is no copy even if it is marked: it got the label from a copy.
func isControlled(object string) string {
	return object + ".metadata.?ownerReferences.orValue([]).exists(r, r.?controller.orValue(false))"
}

// addsMark is CEL for a write by which someone other than Copse makes an object a copy, as when applying an exported one.
func addsMark(ownUser string) string {
	return fmt.Sprintf("request.userInfo.username != %q && object != null && %s.hasValue() && !%s && (oldObject == null || %s != %[2]s)",
		ownUser, markOf("object"), isControlled("object"), markOf("oldObject"))
}

const removeMark = "to keep it as an ordinary object, remove the label " + v1alpha1.InheritedFromLabel

// copyWarning warns whoever marks an object as a copy that Copse may delete it. It only warns: a restore may bring a copy before its source.
func copyWarning(ownUser string) *apply.ValidatingAdmissionPolicySpecApplyConfiguration {
	return apply.ValidatingAdmissionPolicySpec().WithFailurePolicy(registrationv1.Ignore).WithMatchConstraints(markedObjects()).
		WithValidations(apply.Validation().WithExpression("!("+addsMark(ownUser)+")").
			WithMessage("this is marked as a copy, so Copse deletes it unless it is copied from an object of this name in an ancestor; "+removeMark),
			answerNamespaceProbe())
}

// copyGuard keeps tenants from making, changing or deleting copies of any type. It runs
// inside kube-apiserver, so it holds while Copse is down. Whoever has the verb on the type
// cluster-wide passes: that is Copse, controllers and restores, and Copse reverts their drift.
// Not even they may put a copy where its source cannot reach, because Copse would delete it,
// or give a copy a controller, because it would then count as that controller's and be open to its tenant.
func copyGuard(ownUser string) *apply.ValidatingAdmissionPolicySpecApplyConfiguration {
	variable := func(name, expression string) *apply.VariableApplyConfiguration {
		return apply.Variable().WithName(name).WithExpression(expression)
	}
	hasDepthLabel := func(name string) string {
		return fmt.Sprintf("(%s + '%s') in variables.namespaceLabels", name, v1alpha1.DepthLabelSuffix)
	}
	clusterWide := func(verb string) string {
		return "authorizer.group(request.resource.group).resource(request.resource.resource).subresource(variables.subresource).check(" + verb + ").allowed()"
	}
	keeps := func(field, empty string) string {
		return fmt.Sprintf("object.metadata.?%[1]s.orValue(%[2]s) == oldObject.metadata.?%[1]s.orValue(%[2]s)", field, empty)
	}
	return apply.ValidatingAdmissionPolicySpec().WithFailurePolicy(registrationv1.Fail).WithMatchConstraints(markedObjects()).
		WithVariables(
			variable("subresource", "request.?subResource.orValue('')"),
			variable("source", "oldObject == null ? '' : "+markOf("oldObject")+".orValue('')"),
			variable("hasVerbClusterWide", clusterWide("request.operation.lowerAscii()")),
			variable("mayPatchClusterWide", "request.operation == 'UPDATE' && "+clusterWide("'patch'")),
			variable("changesOnlyStatus", "variables.subresource == 'status' && "+
				strings.Join([]string{keeps("labels", "{}"), keeps("annotations", "{}"), keeps("finalizers", "[]"), keeps("ownerReferences", "[]")}, " && ")),
			variable("wasMarked", "oldObject != null && "+markOf("oldObject")+".hasValue()"),
			variable("isMarked", "object != null && "+markOf("object")+".hasValue()"),
			variable("staysDerived", fmt.Sprintf("variables.wasMarked && %s && (!variables.isMarked || %s)", isControlled("oldObject"), isControlled("object"))),
			variable("adoptsCopy", fmt.Sprintf("variables.wasMarked && !%s && variables.isMarked && %s", isControlled("oldObject"), isControlled("object"))),
			variable("newSource", markOf("object")+".orValue('')"),
			variable("namespaceLabels", "namespaceObject.metadata.?labels.orValue({})"),
			// Until Copse has written a namespace's depth labels, as in a restore, its ancestors are unknown here.
			variable("mayBeBelowSource", fmt.Sprintf("'%s' in variables.namespaceLabels && variables.newSource != request.namespace && (!(%s) || %s)",
				v1alpha1.ParentLabel, hasDepthLabel("request.namespace"), hasDepthLabel("variables.newSource"))),
		).
		WithValidations(
			apply.Validation().WithReason(metav1.StatusReasonForbidden).
				WithExpression("variables.changesOnlyStatus || variables.staysDerived || variables.hasVerbClusterWide || variables.mayPatchClusterWide").
				WithMessageExpression(fmt.Sprintf("variables.source == '' ? 'only Copse sets the label %s; leave it out' : "+
					"'this is a copy; change its source in namespace ' + variables.source + ', or annotate the source with %s to leave this namespace out'",
					v1alpha1.InheritedFromLabel, v1alpha1.TreeSelectAnnotation)),
			apply.Validation().WithReason(metav1.StatusReasonForbidden).
				WithExpression("!variables.adoptsCopy").
				WithMessageExpression("'this is a copy from ' + variables.source + ', so no controller may take it over; give the controller a selector or a name of its own'"),
			apply.Validation().WithReason(metav1.StatusReasonForbidden).
				WithExpression("!("+addsMark(ownUser)+") || variables.mayBeBelowSource").
				WithMessageExpression("'this is marked as a copy from ' + variables.newSource + ', which is not an ancestor of ' + request.namespace + "+
					"', so Copse would delete it; "+removeMark+"'"),
		)
}

// scaleGuard returns the webhook that refuses to scale a copy. copyGuard cannot, because a Scale does not carry its object's labels.
func scaleGuard(copied []v1alpha1.PropagatedResource) []registrationv1.ValidatingWebhook {
	guard := newWebhook("copies.copse.dev")
	for _, entry := range copied {
		if copies.IsManagedAnywhere(entry) {
			guard.Rules = append(guard.Rules, rule(registrationv1.Update, schema.GroupVersionResource{Group: entry.Group, Version: "*", Resource: entry.Resource}, "/scale"))
		}
	}
	if len(guard.Rules) == 0 {
		return nil
	}
	guard.ClientConfig.Service.Path = new(ScalePath)
	guard.NamespaceSelector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: v1alpha1.ParentLabel, Operator: metav1.LabelSelectorOpExists}}
	guard.MatchConditions = []registrationv1.MatchCondition{{
		Name:       "not-cluster-wide",
		Expression: "!authorizer.group(request.resource.group).resource(request.resource.resource).subresource('scale').check('update').allowed()",
	}}
	return []registrationv1.ValidatingWebhook{guard}
}

func (h Handler) guardScale(ctx context.Context, review *admissionv1.AdmissionRequest) error {
	resource := schema.GroupVersionResource(review.Resource)
	scaled, err := h.Objects.Object(ctx, resource, objects.Key{Namespace: review.Namespace, Name: review.Name})
	if err != nil {
		return apierrors.NewServiceUnavailable("checking whether this is a copy: " + err.Error())
	}
	if source, isMarked := scaled.GetLabels()[v1alpha1.InheritedFromLabel]; isMarked && metav1.GetControllerOf(scaled) == nil {
		return apierrors.NewForbidden(resource.GroupResource(), review.Name, fmt.Errorf("this is a copy; change its source in namespace %s", source))
	}
	return nil
}
