package e2e

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

func operate(t *testing.T) {
	owner := ownCluster(t, 1)
	for _, step := range []struct {
		name string
		run  func(*testing.T, *actor)
	}{
		{"a soak leaves nothing behind", soak},
		{"a start on a full embedded etcd makes room", startOnAFullEmbeddedEtcd},
		{"a start after a restore of the cluster counts again", startAfterARestore},
		{"a restore of the cluster with a bumped revision is counted again", runThroughABumpedRestore},
		{"the certificate rotates with no failed request", rotateOwnCertificate},
		{"a renewed certificate file is served with no failed request", renewCertificateFile},
		{"a second embedded etcd does not admit", runSecondStore},
		{"a backup restores into an empty store", loseAndRestore},
		{"a tenant stops at its share of the store", fillTheStore},
		{"an uninstall leaves namespaces and copies, and an install rewrites none", reinstall},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, owner) }) {
			return
		}
	}
}

func loseAndRestore(t *testing.T, owner *actor) {
	settledTree(t, owner)
	root, lenient := owner.root(t), owner.root(t)
	tenant := owner.tenant(t, "admin", root)
	team := tenant.subnamespace(t, root)
	shop := tenant.subnamespace(t, team)
	check(t, owner.createQuota(t, root, "pods", "2"))
	owner.apply(t, lenient, own("TreeQuota", "budget", "{enforcement: BestEffort, hard: {pods: 5}}"))
	tenant.apply(t, root, own("ReadinessCheck", "up", "{mode: Once, targets: [{resources: [pods]}]}"))
	owner.apply(t, root, own("ClusterBindingPolicy", "everywhere", "{clusterSelectors: [{}]}"))
	check(t, tenant.createPod(t, shop, "first"))
	retained := unique("sub")
	tenant.apply(t, team, own("Subnamespace", retained, "{deletionPolicy: Retain}"))
	check(t, tenant.copse.Subnamespaces(team).Delete(t.Context(), retained, remove))
	backup := owner.plugin(t, "backup")
	late := unique("sub")
	tenant.apply(t, team, own("Subnamespace", late, "{labels: {env: test}, annotations: {allow.copse.dev/registries: 'a.example.com, b.example.com'}}"))
	awaitObject(t, owner.kube.CoreV1().ConfigMaps(late), "kube-root-ca.crt", passesAlways)
	written := func() string {
		return owner.kubectl(t, "get", "namespaces,rolebindings,configmaps,validatingwebhookconfigurations", "-A", "-l", "!velero.io/exclude-from-backup", "-o=custom-columns=:metadata.name,:metadata.resourceVersion") +
			owner.kubectl(t, "get", "rolebindings,configmaps", "-A", "-l", v1alpha1.InheritedFromLabel, "-o=custom-columns=:metadata.name,:metadata.resourceVersion")
	}
	before := written()

	check(t, owner.cluster.Signal(t.Context(), cluster.Replica(0), syscall.SIGKILL))
	check(t, os.RemoveAll(filepath.Join(owner.cluster.Dir, "data", "copse")))
	const why = "Copse's etcd has lost data"
	check(t, failsWith(owner.cluster.Up(t.Context()), func(err error) bool { return errors.Is(err, cluster.ErrStoreLost) }, why, "kubectl annotate configmap"))
	var refusal error
	eventually(t, func() error {
		refusal = tenant.createPod(t, shop, "second")
		return failsWith(refusal, apierrors.IsServiceUnavailable, why)
	})
	eventually(t, func() error { return errorOf(owner.tryKubectl(t.Context(), "", "get", "treequotas", "-A")) })
	for _, err := range []error{
		tenant.createSubnamespace(t, team, unique("sub")), tenant.createQuota(t, team, "pods", "1"), owner.patchNamespace(t, shop, parentPatch(lenient)),
		errorOf(owner.copse.ClusterBindingResolutions().List(t.Context(), list)),
	} {
		check(t, failsWith(err, apierrors.IsServiceUnavailable, why))
	}
	check(t, owner.createPod(t, lenient, "web"))
	check(t, contains(owner.pluginFails(t, "backup"), why))
	check(t, contains(owner.pluginFails(t, "doctor"), why))
	check(t, equal(owner.metrics(t)["copse_store_lost"], 1))

	succeeds(owner.tryKubectl(t.Context(), backup, "apply", "--server-side", "--force-conflicts", "-f", "-"))(t)
	check(t, failsWith(tenant.createPod(t, shop, "second"), apierrors.IsServiceUnavailable, why))
	report := owner.pluginFails(t, "doctor")
	check(t, errors.Join(contains(report, late+" (in "+team+")", "kubectl copse doctor --print-claims | kubectl create -f -"), lacks(report, shop+" (in "), lacks(report, retained)))
	claims := owner.plugin(t, "doctor", "--print-claims")
	succeeds(owner.tryKubectl(t.Context(), claims, "create", "-f", "-"))(t)
	owner.kubectl(t, strings.Fields(regexp.MustCompile(`annotate configmap .*`).FindString(refusal.Error()))...)
	check(t, owner.cluster.Up(t.Context()))
	claim := awaitVerdict(t, tenant.copse.Subnamespaces(team), late, "Ready", "Propagated")
	check(t, errors.Join(equal(claim.Spec.Labels["env"], "test"), equal(len(claim.Spec.Annotations), 1)))
	eventually(t, owner.uses(t, root, "pods", "1"))
	awaitVerdict(t, tenant.copse.Subnamespaces(team), shop, "Ready", "Propagated")
	check(t, equal(written(), before))
	succeeds(owner.tryKubectl(t.Context(), claims, "delete", "-f", "-"))(t)
	check(t, equal(owner.plugin(t, "backup"), backup))
	check(t, tenant.createPod(t, shop, "second"))
	check(t, failsWith(tenant.createPod(t, shop, "third"), apierrors.IsForbidden, "exceeded quota"))

	// The claim's delete has marked its namespace as retained. Without the mark, doctor also finds it once the store is accepted.
	check(t, errors.Join(lacks(owner.plugin(t, "doctor", "--print-claims"), late), contains(owner.plugin(t, "doctor", "--print-claims=all"), late, retained)))
	owner.kubectl(t, "annotate", "namespace", late, v1alpha1.RetainedAnnotation+"-")
	check(t, equal(owner.plugin(t, "doctor", "--print-claims"), claims))
	owner.kubectl(t, "annotate", "namespace", late, v1alpha1.RetainedAnnotation+"=true")
}

func runSecondStore(t *testing.T, owner *actor) {
	root := owner.root(t)
	check(t, owner.createQuota(t, root, "pods", "5"))
	free := succeeds(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	check(t, free.Close())
	ctx, stop := context.WithCancel(t.Context())
	second := exec.CommandContext(ctx, owner.cluster.Server, "--data-dir="+t.TempDir(), "--kubeconfig="+filepath.Join(owner.cluster.Dir, "pki", "copse.kubeconfig"),
		"--bind-address=127.0.0.1", "--secure-port="+strconv.Itoa(free.Addr().(*net.TCPAddr).Port))
	check(t, second.Start())
	defer func() {
		stop()
		_ = second.Wait() // it was killed
	}()

	review := func(config *rest.Config) (string, error) {
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:apiserver", Groups: []string{"system:masters"}}
		answer, err := newActor(owner.cluster, config).copse.RESTClient().Post().Resource("admissionreviews").Body([]byte(`{"request": {"uid": "1", "dryRun": true,
			"operation": "CREATE", "resource": {"version": "v1", "resource": "pods"}, "object": {"metadata": {"name": "web", "namespace": "` + root + `"}}}}`)).DoRaw(t.Context())
		return string(answer), err
	}
	first, other := owner.direct(t, 0).config, owner.direct(t, 0).config
	other.Host = "https://" + free.Addr().String()
	eventually(t, func() error {
		answer, err := review(other)
		if strings.Contains(answer, `"allowed": true`) {
			t.Fatal("the second store admitted")
		}
		return errors.Join(err, contains(answer, "not the one that this cluster was using"))
	})
	check(t, contains(succeeds(review(first))(t), `"allowed": true`))
	check(t, equal(owner.leader(t), 0))
}

func reinstall(t *testing.T, owner *actor) {
	copies := func() string {
		return owner.kubectl(t, "get", "roles,rolebindings,configmaps", "-A", "-l", v1alpha1.InheritedFromLabel, "-o=custom-columns=:metadata.uid,:metadata.resourceVersion") +
			owner.kubectl(t, "get", "namespaces", "-l", v1alpha1.ParentLabel, "-o=custom-columns=:metadata.uid,:metadata.resourceVersion")
	}
	root := owner.root(t)
	shop := owner.subnamespace(t, root)
	owner.tenant(t, "view", root, shop)
	before, registration := copies(), owner.kube.AdmissionregistrationV1()

	owner.kubectl(t, "delete", "apiservice", cluster.APIService)
	check(t, owner.cluster.Signal(t.Context(), cluster.Replica(0), syscall.SIGTERM))
	owner.kubectl(t, "delete", "--ignore-not-found", "--timeout="+patience.String(), "-f", filepath.Join(owner.cluster.Root, "artifacts", "deploy"))
	awaitGone(t, owner.kube.CoreV1().Namespaces(), cluster.Namespace)
	awaitGone(t, registration.ValidatingWebhookConfigurations(), "copse")
	awaitGone(t, registration.ValidatingAdmissionPolicies(), "copse-copies")
	awaitGone(t, registration.ValidatingAdmissionPolicyBindings(), "copse-copies")
	check(t, equal(strings.Contains(owner.kubectl(t, "get", "clusterroles,clusterrolebindings", "-o=name"), "copse"), false))
	check(t, equal(copies(), before))

	// On the same volume. A new copy shows that a leader has been at work.
	check(t, owner.cluster.Up(t.Context()))
	awaitObject(t, registration.ValidatingWebhookConfigurations(), "copse", passesAlways)
	owner.kubectl(t, "create", "role", "later", "-n", root, "--verb=get", "--resource=pods")
	awaitObject(t, owner.kube.RbacV1().Roles(shop), "later", passesAlways)
	owner.kubectl(t, "delete", "role/later", "-n", root)
	awaitGone(t, owner.kube.RbacV1().Roles(shop), "later")
	check(t, equal(copies(), before))
}
