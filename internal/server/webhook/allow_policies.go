package webhook

import (
	"fmt"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"

	"copse.dev/copse/internal/core/allow"
)

// allowPolicyPrefix starts the name of each policy that enforces allow-lists. The chart's role for Copse must name them all.
const allowPolicyPrefix = "copse-allow-"

const noRoomRefusal = "'the annotations of this namespace or an ancestor leave no space for its allow-lists, so every list allows nothing; remove some annotations'"

// isInForce is CEL for whether the namespace's annotations hold its lists. The label can be gone by now, if the last list was removed after the binding matched.
var isInForce = fmt.Sprintf("namespaceObject.metadata.labels[?'%s'].orValue('%s') == '%[2]s'", allow.Label, allow.InForce)

// allowPolicies returns the policies that enforce allow-lists. They read the lists from the namespace.
func allowPolicies(ownUser string) []policy {
	workloads := func() []*apply.NamedRuleWithOperationsApplyConfiguration {
		return []*apply.NamedRuleWithOperationsApplyConfiguration{
			writesOf("", "replicationcontrollers"), writesOf("apps", "daemonsets", "deployments", "replicasets", "statefulsets"), writesOf("batch", "cronjobs", "jobs"),
		}
	}
	ofCopiedTypes := refuseNewValuesSparingCopies(ownUser)
	// A write of an object's status can also change its annotations, where the old forms of the classes are.
	policies := []policy{
		allowPolicy("pods", refuseNewValues, podChecks("OBJECT.spec"), writesOf("", "pods", "pods/ephemeralcontainers")),
		allowPolicy("workloads", ofCopiedTypes, workloadChecks(), workloads()...),
		allowPolicy("claims", ofCopiedTypes, claimChecks(), writesOf("", "persistentvolumeclaims", "persistentvolumeclaims/status")),
		allowPolicy("services", ofCopiedTypes, serviceChecks(), writesOf("", "services")),
		allowPolicy("ingresses", ofCopiedTypes, ingressChecks(), writesOf("networking.k8s.io", "ingresses", "ingresses/status")),
		allowPolicy("routes", ofCopiedTypes, routeChecks(), writesOf("gateway.networking.k8s.io", "grpcroutes", "httproutes", "tlsroutes")),
	}
	// Binding a pod to a node is another way to name that node. Schedulers have the right to do it cluster-wide.
	bindings := allowPolicy("bindings", refuseNewValues, []listCheck{tolerationsCheck("['" + nodeNameMark + "' + OBJECT.target.name]")}, writesOf("", "bindings", "pods/binding"))
	bindings.spec.WithMatchConditions(apply.MatchCondition().WithName("not-a-scheduler").WithExpression(
		"!authorizer.group('').resource(request.resource.resource).subresource(request.?subResource.orValue('')).check('create').allowed()"))

	rollouts := allowPolicy("rollouts", warnOfOldValues, rolloutChecks(), workloads()...)
	rollouts.spec.WithMatchConditions(apply.MatchCondition().WithName("changes-the-pod-template").WithExpression(
		fmt.Sprintf("oldObject != null && %s != %s", strings.ReplaceAll(podTemplate, "OBJECT", "object"), strings.ReplaceAll(podTemplate, "OBJECT", "oldObject"))))
	return append(policies, bindings, rollouts)
}

func writesOf(group string, resources ...string) *apply.NamedRuleWithOperationsApplyConfiguration {
	return apply.NamedRuleWithOperations().WithOperations(registrationv1.Create, registrationv1.Update).
		WithAPIGroups(group).WithAPIVersions("*").WithResources(resources...).WithScope(registrationv1.NamespacedScope)
}

// matching spells out the defaults, so that it can be compared with what is stored. The rules name every version, so none needs converting.
func matching(namespaces *metaapply.LabelSelectorApplyConfiguration) *apply.MatchResourcesApplyConfiguration {
	return apply.MatchResources().WithMatchPolicy(registrationv1.Exact).WithNamespaceSelector(namespaces).WithObjectSelector(metaapply.LabelSelector())
}

// allowPolicy returns a policy that objects to values which the lists do not allow.
//
// kube-apiserver works out a policy's message for every write, also one that it admits, and works the variables out afresh for that.
// So there is one validation, and its message does no more than the validation until something is refused.
func allowPolicy(name string, how objection, checks []listCheck, rules ...*apply.NamedRuleWithOperationsApplyConfiguration) policy {
	spec := apply.ValidatingAdmissionPolicySpec().WithFailurePolicy(registrationv1.Fail).
		WithMatchConstraints(matching(metaapply.LabelSelector()).WithResourceRules(rules...))
	addVariable := func(name, expression string) {
		spec.WithVariables(apply.Variable().WithName(name).WithExpression(expression))
	}

	var emptyLists, refusals []string
	for _, check := range checks {
		emptyLists = append(emptyLists, fmt.Sprintf("'%s': ''", check.list.EffectiveKey()))
	}
	addVariable("lists", fmt.Sprintf("%s ? namespaceObject.metadata.?annotations.orValue({}) : {%s}", isInForce, strings.Join(emptyLists, ", ")))
	spec.WithVariables(how.variables...)
	var message string
	for _, check := range checks {
		addVariable(check.variable("held"), "oldObject == null ? [] : "+check.valuesOf("oldObject"))
		addVariable(check.variable("refused"), check.refused(how))
		refused := "variables." + check.variable("refused")
		refuses := refused + ".size() > 0"
		if check.mayRefuse != "" {
			refuses = fmt.Sprintf("(%s) && %s", strings.ReplaceAll(check.mayRefuse, "OBJECT", "object"), refuses)
		}
		refusals = append(refusals, refuses)
		message += fmt.Sprintf("%s ? (%s ? %s : %s) : ", refuses, isInForce, how.preface+check.refusal(refused+"[0]"), how.preface+noRoomRefusal)
	}
	spec.WithValidations(apply.Validation().WithReason(metav1.StatusReasonForbidden).
		WithExpression("!(" + strings.Join(refusals, " || ") + ")").
		WithMessageExpression(message + "''").
		WithMessage("an allow-list does not allow this; kubectl get ehc -o yaml shows the lists of this namespace"))

	// In the binding, the selector is tried only for the policy's own types. In the policy it would be tried for every write in the cluster.
	underLists := metaapply.LabelSelector().WithMatchExpressions(metaapply.LabelSelectorRequirement().WithKey(allow.Label).WithOperator(metav1.LabelSelectorOpExists))
	result := newPolicy(allowPolicyPrefix+name, spec, how.action)
	result.binding.WithMatchResources(matching(underLists))
	return result
}

func (c listCheck) variable(role string) string {
	return role + "_" + strings.ReplaceAll(string(c.list), "-", "_")
}

func (c listCheck) valuesOf(object string) string {
	return "(" + strings.ReplaceAll(c.values, "OBJECT", object) + ")"
}

// withEntries is CEL for the result of an expression that reads entries, which are those of the list under a key.
func (c listCheck) withEntries(key, expression string) string {
	return fmt.Sprintf("[%s].map(entries, %s)[0]", strings.ReplaceAll(c.entries, "TEXT", "variables.lists["+key+"]"), expression)
}

// refused is CEL for the object's values that the lists on the path do not allow, and that the objection applies to.
func (c listCheck) refused(how objection) string {
	key := "'" + c.list.EffectiveKey() + "'"
	filter := fmt.Sprintf("%s.filter(v, !(%s) && %s)", c.valuesOf("object"), c.allows, how.appliesTo(c))
	return fmt.Sprintf("%s in variables.lists ? %s : []", key, c.withEntries(key, filter))
}

// keyOfSetter is CEL for the annotation that holds the list of the namespace named setter.
func (c listCheck) keyOfSetter() string {
	return fmt.Sprintf("setter + '%s%s'", allow.InheritedInfix, c.list)
}

// setterRefuses is CEL for whether the list of the namespace named setter refuses the value v.
func (c listCheck) setterRefuses() string {
	return fmt.Sprintf("(%s) in variables.lists && !%s", c.keyOfSetter(), c.withEntries(c.keyOfSetter(), c.allows))
}

// refusal is CEL for the message about a refused value. It names the highest namespace whose list refuses it.
func (c listCheck) refusal(value string) string {
	what := fmt.Sprintf("[strings.quote(v.size() > 300 ? v.substring(0, 300) : string(v))].map(quoted, %s)[0]", c.describes)
	text := fmt.Sprintf("%s + ' is not in the allow-list %s of namespace ' + setter + ', which allows ' + "+
		"(variables.lists[%s] == '' ? 'none' : variables.lists[%[3]s].replace(',', ', ')) + '; keep to that list, or ask whoever set %s there to widen it'",
		what, c.list, c.keyOfSetter(), c.list.Key())
	return fmt.Sprintf("[%s].map(v, variables.lists['%s'].split(',').map(setter, %s, %s)[0])[0]", value, allow.SettersAnnotation, c.setterRefuses(), text)
}
