package e2e

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// refusesPod tries a pod with a dry run, as a cluster admin.
func (a *actor) refusesPod(t *testing.T, namespace, why string, requests ...string) error {
	_, err := a.kube.CoreV1().Pods(namespace).Create(t.Context(), pod("probe", requests...), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return failsWith(err, apierrors.IsForbidden, why)
}

func TestRestorePutsEveryLimitInForceBeforeWorkloadsAndAccess(t *testing.T) {
	resetConfig(t)
	admin.configure(t, `{resources: [{group: networking.k8s.io, resource: networkpolicies}, {resource: resourcequotas}, {resource: limitranges}]}`)
	s := newSavedTeam(t)
	s.letSetNativeLimits(t)
	s.tenant.apply(t, s.root, own("TreeQuota", "saved", fmt.Sprintf("{target: %s, hard: {count/jobs.batch: 1}}", s.top))+"---\n"+
		own("TreeQuota", "above", fmt.Sprintf("{target: %s, hard: {services: 0}}", s.newTop)))
	s.tenant.apply(t, s.top, own("TreeQuota", "budget", "{hard: {requests.cpu: 1, namespaces: 1}}")+"---\n"+
		own("TreeQuota", "share", fmt.Sprintf("{target: %s, hard: {requests.ephemeral-storage: 1Gi}}", s.leaf))+`
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: local, annotations: {propagate.copse.dev/none: "true"}}, spec: {podSelector: {}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: native}, spec: {hard: {requests.memory: 1Gi}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: sizes}, spec: {limits: [{type: Container, min: {memory: 1Mi}}]}}
`)
	s.tenant.kubectl(t, "create", "rolebinding", "developers", "-n", s.leaf, "--clusterrole=edit", "--group=developers")
	s.tenant.apply(t, s.leaf, hungryDeployment)
	expect(t, contains(s.save(t), "TreeQuota "+s.root+"/saved targets "+s.top+" from above the subtree, and is not saved"))

	var observed atomic.Int32
	kubeconfig := admin.observedKubeconfig(t, func(resource string) {
		if resource != "deployments" && resource != "rolebindings" {
			return
		}
		observed.Add(1)
		_, service := admin.tryKubectl(t.Context(), "", "create", "service", "clusterip", "probe", "--tcp=80", "-n", s.newLeaf, "--dry-run=server")
		err := errors.Join(
			errorOf(admin.kube.NetworkingV1().NetworkPolicies(s.newLeaf).Get(t.Context(), "closed", get)),
			admin.refusesPod(t, s.newLeaf, "minimum memory usage per Container", "cpu", "1m", "memory", "1Ki"),
			admin.refusesPod(t, s.newLeaf, "exceeded quota: native", "cpu", "1m", "memory", "2Gi"),
			admin.refusesPod(t, s.newLeaf, "exceeded quota: "+s.newTop+"/budget", "cpu", "2"),
			admin.refusesPod(t, s.newLeaf, "exceeded quota: "+s.newTop+"/share", "cpu", "1m", "ephemeral-storage", "2Gi"),
			contains(fmt.Sprint(service), "exceeded quota: "+s.root+"/above"))
		if err != nil {
			t.Errorf("as %s are created: %v", resource, err)
		}
	})
	s.tenant.plugin(t, "restore", "-f", s.file, "--kubeconfig", kubeconfig)
	expect(t, equal(observed.Load(), 2))
	eventually(t, func() error {
		return contains(admin.kubectl(t, "get", "deployment", "web", "-n", s.newLeaf, "-o", "jsonpath={.status.conditions}"), "exceeded quota: "+s.newTop+"/budget")
	})
	expect(t, equal(len(succeeds(admin.kube.CoreV1().Pods(s.newLeaf).List(t.Context(), list))(t).Items), 2))
}

func TestRestoreWritesNothingUnderAQuotaThatIsNotInForce(t *testing.T) {
	t.Parallel()
	s := newSavedTeam(t)
	group := s.prefix + ".example.com" // Copse is not granted its types
	admin.installCRD(t, group)
	admin.kubectl(t, "create", "role", "buckets", "-n", s.root, "--verb=list", "--resource=buckets."+group)
	admin.kubectl(t, "create", "rolebinding", "buckets", "-n", s.root, "--role=buckets", "--user", s.tenant.config.Impersonate.UserName)
	s.tenant.createOnceAllowed(t, s.top, own("TreeQuota", "budget", "{hard: {requests.cpu: 1, secrets: 5, count/buckets."+group+": 1}}"))
	s.tenant.apply(t, s.leaf, hungryDeployment)
	s.tenant.kubectl(t, "create", "secret", "generic", "token", "-n", s.leaf)
	admin.kubectl(t, "create", "quota", "native", "-n", s.leaf, "--hard=pods=9")
	s.save(t)

	expect(t, contains(s.tenant.pluginFails(t, "restore", "-f", s.file), "you may not create resourcequotas", "or to run this command"))
	expect(t, equal(admin.phase(t, s.newTop), "absent"))

	s.letSetNativeLimits(t)
	expect(t, contains(s.tenant.pluginFails(t, "restore", "-f", s.file, "--wait=false"),
		"the quotas are not enforced yet", "run the same command again", "TreeQuota "+s.newTop+"/budget", "buckets."+group))
	expect(t, equal(admin.ownNames(t, s.newLeaf, "deployments,secrets"), ""))

	s.tenant.kubectl(t, "patch", "treequota", "budget", "-n", s.newTop, "--type=merge", "-p", `{"spec":{"hard":{"count/buckets.`+group+`":null}}}`)
	admin.plugin(t, "restore", "-f", s.file)
	expect(t, equal(admin.ownNames(t, s.newLeaf, "deployments,secrets"), "web token"))
}

func TestRestoreOfASubtreeThatWasAboveItsLimits(t *testing.T) {
	t.Parallel()
	s := newSavedTeam(t)
	for _, name := range []string{"one", "two"} {
		check(t, s.tenant.createPod(t, s.leaf, name, "cpu", "800m"))
		s.tenant.kubectl(t, "create", "secret", "generic", name, "-n", s.leaf)
	}
	// Only with each namespace's kube-root-ca.crt is this ConfigMap one too many.
	s.tenant.kubectl(t, "create", "configmap", "settings", "-n", s.leaf)
	check(t, s.tenant.createQuota(t, s.top, "requests.cpu", "1", "secrets", "1", "configmaps", "2", "namespaces", "0"))
	s.save(t)

	for _, more := range []string{"--dry-run=true", "--wait=false"} {
		expect(t, contains(s.tenant.pluginFails(t, "restore", "-f", s.file, more),
			"own TreeQuota "+s.newTop+"/budget is too small for requests.cpu: needed 1600m, limited 1", "--skip-quota-check"))
	}
	check(t, equal(admin.phase(t, s.newTop), "absent"))

	// The flag skips the sum, and never the quota. Data and namespaces come back whole.
	expect(t, contains(s.tenant.pluginFails(t, "restore", "-f", s.file, "--skip-quota-check"), "exceeded quota: "+s.newTop+"/budget",
		"above its limit for secrets: used 2, limited 1", "above its limit for namespaces: used 1, limited 0"))
	eventually(t, admin.uses(t, s.newTop, "requests.cpu", "800m"))
	expect(t, contains(admin.ownNames(t, s.newLeaf, "secrets,configmaps"), "one two", "settings"))

	s.tenant.kubectl(t, "patch", "treequota", "budget", "-n", s.newTop, "--type=merge", "-p", `{"spec":{"hard":{"requests.cpu":"2"}}}`)
	s.tenant.plugin(t, "restore", "-f", s.file)
	expect(t, equal(admin.ownNames(t, s.newLeaf, "pods"), "one two"))
}

// enforcesQuotasBeforeMigrating is a case of TestTransfer.
func enforcesQuotasBeforeMigrating(t *testing.T, v *voyage) {
	group := v.prefix + ".example.com" // Copse is not granted its types
	v.target.installCRD(t, group)
	v.target.kubectl(t, "create", "clusterrole", group, "--verb=list", "--resource=buckets."+group)
	v.target.kubectl(t, "create", "clusterrolebinding", group, "--clusterrole", group, "--user", v.tenant.config.Impersonate.UserName)
	check(t, admin.createQuota(t, v.top, "requests.cpu", "1", "count/buckets."+group, "1"))
	v.tenant.apply(t, v.leaf, hungryDeployment)

	expect(t, contains(v.tenant.pluginFails(t, v.args(t, "--wait=false")...), "the quotas are not enforced yet", "TreeQuota "+v.top+"/budget"))
	v.expectUntouched(t)
	check(t, equal(v.target.ownNames(t, v.leaf, "deployments"), ""))

	v.target.kubectl(t, "patch", "treequota", "budget", "-n", v.top, "--type=merge", "-p", `{"spec":{"hard":{"count/buckets.`+group+`":null}}}`)
	expect(t, lacks(v.tenant.plugin(t, v.args(t)...), "Nothing changed"))
	eventually(t, v.target.uses(t, v.top, "requests.cpu", "800m"))
	expect(t, contains(v.tenant.plugin(t, v.args(t)...), "Nothing changed in the target"))
}
