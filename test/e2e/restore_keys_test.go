package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

type restoreChanges struct {
	Changed           *bool
	ChangedNamespaces []string
	ChangedObjects    []struct{ Name string }
}

func (c restoreChanges) String() string {
	if c.Changed == nil {
		return "nothing is said of changes"
	}
	return fmt.Sprint(*c.Changed, c.ChangedNamespaces, c.ChangedObjects)
}

func TestAnAdminFinishesATenantsRestoreWithPodSecurityFirst(t *testing.T) {
	resetConfig(t)
	admin.configure(t, `{inheritLabels: ["pod-security.kubernetes.io/*"]}`)
	s := newSavedTeam(t)
	admin.kubectl(t, "label", "namespace", s.root, podSecurity+"=baseline")
	awaitObject(t, admin.kube.CoreV1().Namespaces(), s.leaf, func(leaf *corev1.Namespace) error { return equal(leaf.Labels[podSecurity], "baseline") })
	s.tenant.apply(t, s.leaf, hungryDeployment)
	s.tenant.kubectl(t, "create", "rolebinding", "developers", "-n", s.leaf, "--clusterrole=edit", "--group=developers")
	s.save(t)
	lax := admin.root(t)
	admin.kubectl(t, "create", "rolebinding", "owner", "-n", lax, "--clusterrole=admin", "--user", s.tenant.config.Impersonate.UserName)
	eventually(t, func() error { return errorOf(s.tenant.kube.CoreV1().Pods(lax).List(t.Context(), list)) })
	for parent, isLost := range map[string]bool{lax: true, s.root: false} {
		_, warnings, err := s.tenant.tryPlugin(t, "", "restore", "-f", s.file, "--dry-run", "--parent", parent)
		expect(t, errors.Join(err, equal(strings.Contains(warnings, "the Pod Security level baseline is not restored"), isLost)))
	}
	// As if it had been saved under a parent that sets no level.
	saved := succeeds(snapshot.Read(s.file))(t)
	saved.Namespaces[0].Labels = map[string]string{podSecurity: "restricted", "cost-centre": "7"}
	check(t, saved.Write(s.file))

	_, warnings, err := s.tenant.tryPlugin(t, "", "restore", "-f", s.file, "--dry-run")
	expect(t, errors.Join(err, contains(warnings, "a cluster admin must finish the restore")))
	expect(t, contains(s.tenant.pluginFails(t, "restore", "-f", s.file),
		"namespace "+s.newTop+" was saved with the label "+podSecurity+"=restricted", "have a cluster admin run this command"))
	expect(t, equal(admin.ownNames(t, s.newLeaf, "deployments,rolebindings"), ""))

	changes := func(who *actor, more ...string) string {
		return decoded[restoreChanges](t, who.plugin(t, append([]string{"restore", "-f", s.file, "-o", "json"}, more...)...)).String()
	}
	rest := fmt.Sprintf("true [%s] [{web} {developers}]", s.newTop)
	expect(t, equal(changes(admin, "--dry-run"), rest))
	var observed atomic.Int32
	kubeconfig := admin.observedKubeconfig(t, func(resource string) {
		if resource == "deployments" || resource == "rolebindings" {
			observed.Add(1)
			expect(t, admin.refusesPod(t, s.newLeaf, `violates PodSecurity "restricted`))
		}
	})
	expect(t, equal(changes(admin, "--kubeconfig", kubeconfig), rest))
	expect(t, equal(observed.Load(), 2))
	top := succeeds(admin.kube.CoreV1().Namespaces().Get(t.Context(), s.newTop, get))(t)
	expect(t, equal([]string{top.Labels[podSecurity], top.Labels["cost-centre"]}, []string{"restricted", "7"}))

	expect(t, equal(changes(s.tenant), "false [] []"))
	expect(t, contains(admin.plugin(t, "restore", "-f", s.file, "-o", "yaml"), "changed: false"))
	for _, more := range []string{"--dry-run=true", "--wait=true"} {
		output := admin.plugin(t, "restore", "-f", s.file, more)
		expect(t, errors.Join(contains(output, "Nothing changed"), lacks(output, "Restored")))
	}
}

func TestOnlyAnAdminRestoresAnExemptionFromInheritedKeys(t *testing.T) {
	resetConfig(t)
	admin.configure(t, `{inheritLabels: [tier]}`)
	s := newSavedTeam(t)
	admin.kubectl(t, "label", "namespace", s.root, "tier=gold")
	s.save(t)
	saved := succeeds(snapshot.Read(s.file))(t)
	saved.Namespaces[0].Labels = map[string]string{"tier": "tin", "cost-centre": "7"}
	saved.Namespaces[0].Annotations = map[string]string{v1alpha1.KeepOwnKeysAnnotation: "tier"}
	check(t, saved.Write(s.file))
	keys := func() string {
		return admin.kubectl(t, "get", "namespace", s.newTop, "-o", `jsonpath={.metadata.labels.tier} {.metadata.labels.cost-centre} {.metadata.annotations.copse\.dev/keep-own-keys}`)
	}

	// This tenant may patch their namespaces, as the account of a deployment tool often may.
	admin.kubectl(t, "create", "rolebinding", "everything", "-n", s.root, "--clusterrole=cluster-admin", "--user", s.tenant.config.Impersonate.UserName)
	eventually(t, func() error { return s.tenant.patchNamespace(t, s.leaf, `{"labels":{"may":"patch"}}`) })
	_, warnings, err := s.tenant.tryPlugin(t, "", "restore", "-f", s.file)
	expect(t, errors.Join(err, contains(warnings, "because you may not set them: "+v1alpha1.KeepOwnKeysAnnotation+", tier; a cluster admin can add them")))
	expect(t, equal(keys(), "gold 7 "))

	expect(t, contains(admin.plugin(t, "restore", "-f", s.file), "this run changes 1 namespace and 0 objects"))
	awaitObject(t, admin.kube.CoreV1().Namespaces(), s.newLeaf, func(leaf *corev1.Namespace) error { return equal(leaf.Labels["tier"], "tin") })
	expect(t, equal(keys(), "tin 7 tier"))
}

func TestRestoreNeverTakesALiveNamespace(t *testing.T) {
	t.Parallel()
	s := newSavedTeam(t)
	admin.kubectl(t, "annotate", "subnamespace", s.leaf, "-n", s.top, v1alpha1.MoveFromAnnotation+"="+s.root)
	s.save(t)
	expect(t, lacks(string(succeeds(os.ReadFile(s.file))(t)), v1alpha1.MoveFromAnnotation))
	expect(t, lacks(admin.plugin(t, "backup"), v1alpha1.MoveFromAnnotation))

	// A file may have the annotation all the same. Its namespace comes to life under the parent that it names while the restore runs.
	saved := succeeds(snapshot.Read(s.file))(t)
	objects.Annotate(saved.Namespaces[1].Subnamespace, v1alpha1.MoveFromAnnotation, s.root)
	check(t, saved.Write(s.file))
	var creates atomic.Int32
	kubeconfig := admin.observedKubeconfig(t, func(resource string) {
		if resource == "subnamespaces" && creates.Add(1) == 2 {
			expect(t, s.tenant.createSubnamespace(t, s.root, s.newLeaf))
		}
	})
	expect(t, contains(s.tenant.pluginFails(t, "restore", "-f", s.file, "--kubeconfig", kubeconfig), "creating namespace "+s.newLeaf, "already exists"))
	expect(t, contains(admin.pluginFails(t, "restore", "-f", s.file, "--into-existing"), "in the target its parent is"))
	expect(t, contains(admin.pluginFails(t, "restore", "-f", s.file, "--parent", s.top), "in the target its parent is"))
	for _, name := range []string{s.newTop, s.newLeaf} {
		expect(t, equal(succeeds(admin.kube.CoreV1().Namespaces().Get(t.Context(), name, get))(t).Labels[v1alpha1.ParentLabel], s.root))
	}
}
