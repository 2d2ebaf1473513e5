package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestOnboardedLeadsCannotShedTheirPolicyOrBudget(t *testing.T) {
	resetConfig(t)
	guide := succeeds(os.ReadFile(filepath.Join(admin.cluster.Root, "docs", "admin", "onboard.md")))(t)
	entry := regexp.MustCompile(`\{group: networking.k8s.io, .*\}`).Find(guide)
	admin.configure(t, fmt.Sprintf("{resources: [%s]}", entry))
	team := unique("pay")
	var manifests []string
	for _, file := range succeeds(filepath.Glob(filepath.Join(admin.cluster.Root, "artifacts", "examples", "onboarding", "*.yaml")))(t) {
		manifests = append(manifests, strings.ReplaceAll(string(succeeds(os.ReadFile(file))(t)), "payments", team))
	}
	succeeds(admin.tryKubectl(t.Context(), strings.Join(manifests, "---\n"), "apply", "--warnings-as-errors", "-f", "-"))(t)
	policy, dev, prod := "only-from-"+team, team+"-dev", team+"-prod"
	lead := func(args ...string) (string, error) {
		return admin.as("lead").tryKubectl(t.Context(), "", append(args, "--as-group", team+"-leads")...)
	}
	eventually(t, func() error { return errorOf(lead("create", "configmap", "proof", "-n", prod)) })
	source := awaitObject(t, admin.kube.NetworkingV1().NetworkPolicies(prod), policy, func(*networkingv1.NetworkPolicy) error { return nil }).Labels[v1alpha1.InheritedFromLabel]

	var attempts [][]string
	for _, namespace := range []string{source, team, dev} {
		attempts = append(attempts,
			[]string{"annotate", "networkpolicy", policy, "-n", namespace, v1alpha1.NoneAnnotation + "=true"},
			[]string{"patch", "networkpolicy", policy, "-n", namespace, "--type=merge", "-p", `{"spec":{"ingress":[{}]}}`},
			[]string{"delete", "networkpolicy", policy, "-n", namespace})
	}
	attempts = append(attempts,
		[]string{"label", "networkpolicy", policy, "-n", dev, v1alpha1.InheritedFromLabel + "-"},
		[]string{"patch", "treequota", "budget", "-n", team, "--type=merge", "-p", `{"spec":{"enforcement":"Warn"}}`},
		[]string{"delete", "treequota", "budget", "-n", team},
		[]string{"label", "namespace", dev, v1alpha1.ParentLabel + "-"},
		[]string{"delete", "namespace", source})
	for _, attempt := range attempts {
		output, _ := lead(attempt...)
		if !strings.Contains(output, "(Forbidden)") {
			t.Errorf("kubectl %s: %s", strings.Join(attempt, " "), output)
		}
	}
	for _, move := range [][]string{{"set-root", dev}, {"set-root", team}, {"set-parent", dev, team + "-policy"}} {
		expect(t, contains(admin.as("lead").pluginFails(t, append(move, "--as-group", team+"-leads")...), "must be allowed to create namespacemoves"))
	}

	// What the leads make themselves is bound too.
	admin.as("lead").plugin(t, "create", team+"-new", "-n", prod, "--as-group", team+"-leads")
	succeeds(admin.kube.NetworkingV1().NetworkPolicies(team+"-new").Get(t.Context(), policy, get))(t)
	expect(t, admin.refusesPod(t, team+"-new", "exceeded quota: "+team+"/budget", "cpu", "21", "memory", "1Gi"))
	admin.plugin(t, "wait", "policy", "-n", source, "--timeout", patience.String())
}
