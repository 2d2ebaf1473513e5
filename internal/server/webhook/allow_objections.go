package webhook

import (
	"fmt"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// objection says what a policy does about a value that the lists do not allow.
type objection struct {
	action registrationv1.ValidationAction
	// appliesTo gives CEL for whether the policy objects to such a value v. It runs for no other value, and may use the variables.
	appliesTo func(listCheck) string
	variables []*apply.VariableApplyConfiguration
	// preface, if set, is CEL that goes before the message, and ends in a plus sign.
	preface string
}

func isOldValue(c listCheck) string { return "v in variables." + c.variable("held") }

func isNewValue(c listCheck) string { return "!(" + isOldValue(c) + ")" }

// refuseNewValues leaves an object the values that it had before.
var refuseNewValues = objection{action: registrationv1.Deny, appliesTo: isNewValue}

// warnOfOldValues is for a change to a pod template. The workload keeps its old values, but its new pods cannot have them.
var warnOfOldValues = objection{
	action: registrationv1.Warn, appliesTo: isOldValue,
	preface: "'the new pods of this workload will be refused, and a rollout may stop the old ones first: ' + ",
}

// refuseNewValuesSparingCopies is like refuseNewValues, but judges Copse's write of a copy only by the lists at or above its source.
// Otherwise a tenant could keep an ancestor's object out, and with it all inherited access to a new namespace.
func refuseNewValuesSparingCopies(ownUser string) objection {
	depthOf := func(name string, ifUnknown int) string {
		return fmt.Sprintf("int(namespaceObject.metadata.labels[?(%s + '%s')].orValue('%d'))", name, v1alpha1.DepthLabelSuffix, ifUnknown)
	}
	// sourceDepth is zero for any other write, and where the depth labels do not name the source. All lists judge those.
	sourceDepth := fmt.Sprintf("request.userInfo.username == %q && %s ? %s : 0", ownUser, isInForce, depthOf(markOf("object")+".orValue('')", 0))
	judges := fmt.Sprintf("variables.lists['%s'].split(',').filter(setter, %s >= variables.sourceDepth)", allow.SettersAnnotation, depthOf("setter", tree.MaxDepth))
	return objection{
		action: registrationv1.Deny,
		appliesTo: func(c listCheck) string {
			return fmt.Sprintf("%s && (variables.sourceDepth == 0 || variables.judges.exists(setter, %s))", isNewValue(c), c.setterRefuses())
		},
		variables: []*apply.VariableApplyConfiguration{
			apply.Variable().WithName("sourceDepth").WithExpression(sourceDepth),
			apply.Variable().WithName("judges").WithExpression(judges),
		},
	}
}
