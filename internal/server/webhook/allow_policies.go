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

const noRoomRefusal = "'the annotations of this namespace or an ancestor leave no room for its allow-lists, so every list counts as empty; remove some of them'"

// allowPolicies returns the policies that enforce allow-lists. They are the same in every cluster, and read the lists from the namespace.
func allowPolicies() []policy {
	// A write of an object's status can also change its annotations, where the old forms of the classes are.
	policies := []policy{
		allowPolicy("pods", podChecks("OBJECT.spec"), writesOf("", "pods", "pods/ephemeralcontainers")),
		allowPolicy("workloads", workloadChecks(),
			writesOf("", "replicationcontrollers"), writesOf("apps", "daemonsets", "deployments", "replicasets", "statefulsets"), writesOf("batch", "cronjobs", "jobs")),
		allowPolicy("claims", claimChecks(), writesOf("", "persistentvolumeclaims", "persistentvolumeclaims/status")),
		allowPolicy("services", serviceChecks(), writesOf("", "services")),
		allowPolicy("ingresses", ingressChecks(), writesOf("networking.k8s.io", "ingresses", "ingresses/status")),
		allowPolicy("routes", routeChecks(), writesOf("gateway.networking.k8s.io", "grpcroutes", "httproutes", "tlsroutes")),
	}
	// Binding a pod to a node is another way to name that node. Schedulers have the right to do it cluster-wide.
	bindings := allowPolicy("bindings", []listCheck{tolerationsCheck("['" + nodeNameMark + "' + OBJECT.target.name]")}, writesOf("", "bindings", "pods/binding"))
	bindings.spec.WithMatchConditions(apply.MatchCondition().WithName("not-a-scheduler").WithExpression(
		"!authorizer.group('').resource(request.resource.resource).subresource(request.?subResource.orValue('')).check('create').allowed()"))
	return append(policies, bindings)
}

func writesOf(group string, resources ...string) *apply.NamedRuleWithOperationsApplyConfiguration {
	return apply.NamedRuleWithOperations().WithOperations(registrationv1.Create, registrationv1.Update).
		WithAPIGroups(group).WithAPIVersions("*").WithResources(resources...).WithScope(registrationv1.NamespacedScope)
}

// matching spells out the defaults, so that it can be compared with what is stored. The rules name every version, so none needs converting.
func matching(namespaces *metaapply.LabelSelectorApplyConfiguration) *apply.MatchResourcesApplyConfiguration {
	return apply.MatchResources().WithMatchPolicy(registrationv1.Exact).WithNamespaceSelector(namespaces).WithObjectSelector(metaapply.LabelSelector())
}

// allowPolicy returns a policy that refuses each value which the lists do not allow, unless the object had it before.
//
// kube-apiserver works out a policy's message for every write, also one that it admits, and works the variables out afresh for that.
// So there is one validation, and its message does no more than the validation until something is refused.
func allowPolicy(name string, checks []listCheck, rules ...*apply.NamedRuleWithOperationsApplyConfiguration) policy {
	spec := apply.ValidatingAdmissionPolicySpec().WithFailurePolicy(registrationv1.Fail).
		WithMatchConstraints(matching(metaapply.LabelSelector()).WithResourceRules(rules...))
	addVariable := func(name, expression string) {
		spec.WithVariables(apply.Variable().WithName(name).WithExpression(expression))
	}

	var emptyLists, refusals []string
	for _, check := range checks {
		emptyLists = append(emptyLists, fmt.Sprintf("'%s': ''", check.list.EffectiveKey()))
	}
	// The label can be gone by now, if the last list was removed after the binding matched.
	isInForce := fmt.Sprintf("namespaceObject.metadata.labels[?'%s'].orValue('%s') == '%[2]s'", allow.Label, allow.InForce)
	addVariable("lists", fmt.Sprintf("%s ? namespaceObject.metadata.?annotations.orValue({}) : {%s}", isInForce, strings.Join(emptyLists, ", ")))
	var message string
	for _, check := range checks {
		addVariable(check.variable("held"), "oldObject == null ? [] : "+check.valuesOf("oldObject"))
		addVariable(check.variable("refused"), check.refused())
		refused := "variables." + check.variable("refused")
		refuses := refused + ".size() > 0"
		if check.mayRefuse != "" {
			refuses = fmt.Sprintf("(%s) && %s", strings.ReplaceAll(check.mayRefuse, "OBJECT", "object"), refuses)
		}
		refusals = append(refusals, refuses)
		message += fmt.Sprintf("%s ? (%s ? %s : %s) : ", refuses, isInForce, check.refusal(refused+"[0]"), noRoomRefusal)
	}
	spec.WithValidations(apply.Validation().WithReason(metav1.StatusReasonForbidden).
		WithExpression("!(" + strings.Join(refusals, " || ") + ")").
		WithMessageExpression(message + "''").
		WithMessage("an allow-list does not allow this; kubectl get ehc -o yaml shows the lists of this namespace"))

	// In the binding, the selector is tried only for the policy's own types. In the policy it would be tried for every write in the cluster.
	underLists := metaapply.LabelSelector().WithMatchExpressions(metaapply.LabelSelectorRequirement().WithKey(allow.Label).WithOperator(metav1.LabelSelectorOpExists))
	result := newPolicy(allowPolicyPrefix+name, spec, registrationv1.Deny)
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

// refused is CEL for the object's new values that the lists on the path do not allow.
func (c listCheck) refused() string {
	key := "'" + c.list.EffectiveKey() + "'"
	filter := fmt.Sprintf("%s.filter(v, !(%s) && !(v in variables.%s))", c.valuesOf("object"), c.allows, c.variable("held"))
	return fmt.Sprintf("%s in variables.lists ? %s : []", key, c.withEntries(key, filter))
}

// refusal is CEL for the message about a refused value. It names the highest namespace whose list refuses it.
func (c listCheck) refusal(value string) string {
	key := fmt.Sprintf("setter + '%s%s'", allow.InheritedInfix, c.list)
	refuses := fmt.Sprintf("(%s) in variables.lists && !%s", key, c.withEntries(key, c.allows))
	what := fmt.Sprintf("[strings.quote(v.size() > 300 ? v.substring(0, 300) : string(v))].map(quoted, %s)[0]", c.describes)
	text := fmt.Sprintf("%s + ' is not in the allow-list %s of namespace ' + setter + ', which allows ' + "+
		"(variables.lists[%s] == '' ? 'none' : variables.lists[%[3]s].replace(',', ', ')) + '; keep to that list, or ask whoever set %s there to widen it'",
		what, c.list, key, c.list.Key())
	return fmt.Sprintf("[%s].map(v, variables.lists['%s'].split(',').map(setter, %s, %s)[0])[0]", value, allow.SettersAnnotation, refuses, text)
}
