package webhook

import (
	"fmt"
	"strconv"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var namespacesResource = corev1.SchemeGroupVersion.WithResource("namespaces")

// namespaceGuard returns the webhook for writes that change a guarded or inherited key of a namespace, and for deletes of tree namespaces.
// It compares the old keys with the new, because a selector misses a label that is removed.
// Copse's own writes are left out: it has decided on them already.
func namespaceGuard(rules *tree.Rules, ownUser string) registrationv1.ValidatingWebhook {
	writes := registrationv1.RuleWithOperations{
		Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update, registrationv1.Delete},
		Rule: registrationv1.Rule{
			APIGroups: []string{""}, APIVersions: []string{"v1"}, Scope: new(registrationv1.ClusterScope),
			// Both subresources accept changes to metadata.
			Resources: []string{"namespaces", "namespaces/status", "namespaces/finalize"},
		},
	}
	inTree := func(object string) string {
		return fmt.Sprintf("%q in %s", v1alpha1.ParentLabel, keysOf(object, tree.Labels))
	}
	var changes []string
	for _, part := range tree.Parts {
		changes = append(changes, differ(part, rules.GuardedKeys()))
		if inherited := rules.InheritedKeys(part); len(inherited) > 0 {
			changes = append(changes, inTree("object")+" && "+differ(part, inherited))
		}
	}
	guard := newWebhook("namespaces.copse.dev", writes)
	guard.MatchConditions = []registrationv1.MatchCondition{
		{Name: "not-copse", Expression: "request.userInfo.username != " + strconv.Quote(ownUser)},
		{Name: "concerns-a-tree", Expression: fmt.Sprintf("object == null ? %s && !has(oldObject.metadata.deletionTimestamp) : %s",
			inTree("oldObject"), strings.Join(changes, " || "))},
	}
	return guard
}

func keysOf(object string, part tree.Part) string {
	return fmt.Sprintf("(%[1]s == null ? {} : %[1]s.metadata.?%[2]s.orValue({}))", object, part)
}

// differ is CEL for: a key that one of the globs matches is added, changed or removed.
func differ(part tree.Part, globs []string) string {
	const oneWay = "%[1]s.exists(k, (!(k in %[2]s) || %[1]s[k] != %[2]s[k]) && k.matches(%[3]q))"
	before, after, pattern := keysOf("oldObject", part), keysOf("object", part), tree.GlobPattern(globs)
	return "(" + fmt.Sprintf(oneWay, before, after, pattern) + " || " + fmt.Sprintf(oneWay, after, before, pattern) + ")"
}
