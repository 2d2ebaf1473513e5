package e2e

import (
	"errors"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/server/etcd"
	"copse.dev/copse/test/cluster"
)

func TestPluginDoctorPassesAHealthyCluster(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	check(t, admin.createQuota(t, c.acme, "pods", "10"))
	eventually(t, admin.uses(t, c.acme, "pods", "0"))
	expect(t, c.says(admin.plugin(t, "doctor"), "OK APIServices available: v1alpha1.tenancy.copse.dev", "OK Certificates valid until",
		"OK API ", "OK Storage", "OK Space Copse's etcd accepted a test write", "OK Counts", "OK Admission Copse's webhook refused", "OK Quotas kube-apiserver calls Copse", "OK Copies", "OK Discovery"))
	expect(t, c.says(c.lead.plugin(t, "doctor", "-n", c.shop), "Skipped APIServices", "OK Storage", "Skipped Space", "Skipped Counts", "Skipped Admission", "Skipped Quotas", "OK Copies a forged copy was refused in a dry run", "OK Trees"))
	_, stderr, err := c.lead.tryPlugin(t, "", "doctor", "-n", c.shop)
	expect(t, errors.Join(err, lacks(stderr, "marked as a copy")))
	expect(t, contains(c.lead.plugin(t, "doctor", "-o", "yaml"), "check: Trees\n  message: you lack permission"))
}

func breakCopseUnderThePlugin(t *testing.T) {
	owner := ownCluster(t, 1)
	root := owner.root(t)
	tenant := owner.tenant(t, "admin", root)
	tenant.apply(t, root, own("ReadinessCheck", "late", "{targets: [{resources: [configmaps], objectNames: [late]}]}"))
	finish := tenant.startWaiting(t, root, "late")
	owner.whileKilled(t, func() {
		expect(t, contains(tenant.pluginFails(t, "tree"), "has Copse installed, but it does not answer", "kubectl copse doctor"))
		expect(t, contains(owner.pluginFails(t, "doctor"), "API, Storage, Space, Counts, Admission"))
		owner.kubectl(t, "create", "configmap", "late", "-n", root)
	})
	output, err := finish()
	expect(t, errors.Join(err, contains(output, "late: Ready, 1/1 ready")))

	// As when the configuration has grown too large, Copse can no longer write it.
	role := succeeds(owner.kube.RbacV1().ClusterRoles().Get(t.Context(), "copse:apiserver", get))(t)
	for i, rule := range role.Rules {
		if slices.Contains(rule.Resources, "validatingwebhookconfigurations") {
			role.Rules[i].Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb == "update" })
		}
	}
	succeeds(owner.kube.RbacV1().ClusterRoles().Update(t.Context(), role, metav1.UpdateOptions{}))(t)
	check(t, owner.createQuota(t, root, "secrets", "0"))
	awaitVerdict(t, owner.copse.QuotaUsages(root), "budget", "Stalled", "WriteFailed", "writing ValidatingWebhookConfiguration")
	expect(t, contains(owner.pluginFails(t, "doctor"), "no webhook enforces the quota "+root+"/budget on secrets in namespace "+root, "failed: Webhooks, Quotas"))

	check(t, owner.cluster.Signal(t.Context(), cluster.Replica(0), syscall.SIGKILL))
	owner.kubectl(t, "patch", "configmap", etcd.RecordName, "-n", cluster.Namespace, "-p", `{"data":{"id":"another"}}`)
	check(t, owner.cluster.StartReplica(t.Context(), 0))
	eventually(t, func() error {
		owner.kubectl(t, "annotate", "apiservice", cluster.APIService, "--overwrite", "poked="+unique("at")) // or kube-apiserver waits out its backoff
		return contains(tenant.pluginFails(t, "doctor", "-n", root), etcd.AcceptAnnotation, "failed: Storage")
	})

	check(t, owner.cluster.Signal(t.Context(), cluster.Replica(0), syscall.SIGKILL))
	owner.kubectl(t, "delete", "validatingwebhookconfiguration", "copse")
	owner.kubectl(t, "delete", "validatingadmissionpolicybinding", "copse-copies")
	owner.kubectl(t, "patch", "apiservice", cluster.APIService, "--type=merge", "-p", `{"spec":{"caBundle":null,"service":{"namespace":"elsewhere"}}}`)
	eventually(t, func() error {
		return contains(owner.pluginFails(t, "doctor"), "is not available", "spec.caBundle", "its own parent was admitted",
			"kubectl logs -n elsewhere", "APIServices, Certificates, API, Storage, Space, Counts, Admission, Webhooks, Quotas, Copies")
	})

	owner.kubectl(t, "delete", "--wait=false", "-f", filepath.Join(owner.cluster.Root, "artifacts", "deploy", "20-user-rbac.yaml"))
	owner.kubectl(t, "delete", "apiservice", cluster.APIService)
	eventually(t, func() error {
		return failsWith(errorOf(owner.copse.MyNamespaces().List(t.Context(), list)), apierrors.IsNotFound)
	})
	eventually(t, func() error {
		return failsWith(errorOf(tenant.copse.AppliedQuotas(root).List(t.Context(), list)), apierrors.IsForbidden)
	})
	for _, args := range [][]string{{"tree"}, {"quota"}, {"doctor"}, {"create", "a"}, {"delete", "a"}, {"set-root", root}, {"wait", "a"}, {"why", "pod/a"}, {"get", "pods"}} {
		for _, who := range []*actor{owner, tenant} {
			expect(t, contains(who.pluginFails(t, append(args, "-n", root)...), "does not have Copse installed", "artifacts/deploy"))
		}
	}
}
