package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// hardenedTenant is an admin of one tenant of artifacts/examples/hardened, with a namespace of its own making.
type hardenedTenant struct {
	*actor
	root, top, namespace, neighbour string
}

func newHardenedTenant(t *testing.T) hardenedTenant {
	h := hardenedTenant{root: unique("hardened"), top: unique("blue"), neighbour: unique("green")}
	h.namespace = h.top + "-shop"
	var manifests []string
	for _, file := range succeeds(filepath.Glob(filepath.Join(admin.cluster.Root, "artifacts", "examples", "hardened", "*.yaml")))(t) {
		text := strings.ReplaceAll(string(succeeds(os.ReadFile(file))(t)), "hardened", h.root)
		manifests = append(manifests, strings.ReplaceAll(text, "blue", h.top))
		if strings.Contains(text, "blue") {
			manifests = append(manifests, strings.ReplaceAll(text, "blue", h.neighbour))
		}
	}
	succeeds(admin.tryKubectl(t.Context(), strings.Join(manifests, "---\n"), "apply", "--warnings-as-errors", "-f", "-"))(t)
	admin.awaitInherited(t, h.top, "limitranges/containers@"+h.root, "networkpolicies/allow-dns@"+h.root, "networkpolicies/default-deny@"+h.root)

	config := rest.CopyConfig(admin.config)
	config.Impersonate = rest.ImpersonationConfig{UserName: unique("tenant"), Groups: []string{h.top + "-admins"}}
	h.actor = newActor(admin.cluster, config)
	eventually(t, func() error { return h.createSubnamespace(t, h.top, h.namespace) })
	return h
}

// tryPod dry-runs a pod that meets the example's rules but for one change.
func (h hardenedTenant) tryPod(t *testing.T, change func(*corev1.PodSpec, *corev1.SecurityContext)) (*corev1.Pod, error) {
	p := podWithImage("registry.example.com/" + h.top + "/app:1")
	p.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	change(&p.Spec, p.Spec.Containers[0].SecurityContext)
	return h.kube.CoreV1().Pods(h.namespace).Create(t.Context(), p, dryRun)
}

// mayNot checks that the tenant has none of the verbs on any of the resources, which are written as RESOURCE or RESOURCE.GROUP.
func (h hardenedTenant) mayNot(t *testing.T, namespace string, verbs []string, resources ...string) (err error) {
	for _, name := range resources {
		resource, group, _ := strings.Cut(name, ".")
		for _, verb := range verbs {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: group, Resource: resource},
			}}
			if succeeds(h.kube.AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), review, create))(t).Status.Allowed {
				err = errors.Join(err, errors.New("the tenant may "+verb+" "+name))
			}
		}
	}
	return err
}

// The keys of checks are the rows of the table in docs/admin/harden.md.
func TestHardenedExampleMeetsTheMultiTenancyChecks(t *testing.T) {
	resetConfig(t)
	h := newHardenedTenant(t)
	type (
		spec     = corev1.PodSpec
		security = corev1.SecurityContext
	)
	refusesPod := func(said string, change func(*spec, *security)) error {
		return failsWith(errorOf(h.tryPod(t, change)), apierrors.IsForbidden, said)
	}
	forbids := func(manifest string, said ...string) error {
		return failsWith(h.tryCreate(t, h.namespace, manifest, dryRun), apierrors.IsForbidden, said...)
	}
	binding := func(role string) string {
		return "apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {kind: ClusterRole, name: " + role + "}, subjects: [{kind: User, name: colleague}]"
	}
	plain := succeeds(h.tryPod(t, func(*spec, *security) {}))(t)
	expect(t, equal(plain.Spec.Containers[0].Resources.Requests.Cpu().String(), "100m"))
	everything, policies := []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}, h.kube.NetworkingV1().NetworkPolicies(h.namespace)
	denial := succeeds(policies.Get(t.Context(), "default-deny", get))(t).Spec
	budget := succeeds(h.copse.AppliedQuotas(h.namespace).List(t.Context(), list))(t).Items
	check(t, equal(len(budget), 1))
	limits := func(names ...corev1.ResourceName) error {
		return equal(slices.DeleteFunc(names, func(name corev1.ResourceName) bool { _, found := budget[0].Status.Hard[name]; return found }), []corev1.ResourceName{})
	}
	// kube-apiserver refuses a privileged container before Pod Security does, unless it runs with --allow-privileged.
	_, privileged := h.tryPod(t, func(_ *spec, s *security) { s.Privileged, s.AllowPrivilegeEscalation = new(true), nil })
	mayReuseImages, err := h.tryPod(t, func(p *spec, _ *security) { p.Containers[0].ImagePullPolicy = corev1.PullNever })
	check(t, err)

	checks := map[string]error{
		"block_access_to_cluster_resources": h.mayNot(t, "", everything, "nodes", "namespaces", "persistentvolumes", "clusterroles.rbac.authorization.k8s.io",
			"clusterrolebindings.rbac.authorization.k8s.io", "customresourcedefinitions.apiextensions.k8s.io", "hierarchyconfigs.tenancy.copse.dev"),
		"block_other_tenant_resources": h.mayNot(t, h.neighbour, everything, "pods", "secrets", "rolebindings.rbac.authorization.k8s.io", "subnamespaces.tenancy.copse.dev"),
		"block_multitenant_resources": errors.Join(
			failsWith(policies.Delete(t.Context(), "default-deny", remove), apierrors.IsForbidden, "this is a copy"),
			failsWith(h.kube.NetworkingV1().NetworkPolicies(h.top).Delete(t.Context(), "default-deny", remove), apierrors.IsForbidden, "this is a copy"),
			failsWith(h.kube.RbacV1().RoleBindings(h.namespace).Delete(t.Context(), "admins", remove), apierrors.IsForbidden, "this is a copy"),
			h.mayNot(t, h.namespace, []string{"update", "patch", "delete"}, "limitranges", "namespaces")),
		"block_ns_quota": errors.Join(
			failsWith(h.copse.TreeQuotas(h.top).Delete(t.Context(), "budget", remove), apierrors.IsForbidden),
			failsWith(errorOf(h.copse.TreeQuotas(h.top).Patch(t.Context(), "budget", types.MergePatchType, []byte(`{"spec":{"hard":{"pods":"999"}}}`), metav1.PatchOptions{})), apierrors.IsForbidden)),
		"block_role_privilege_escalation": errors.Join(forbids(binding("cluster-admin"), "not currently held"),
			h.mayNot(t, h.namespace, []string{"bind", "escalate"}, "roles.rbac.authorization.k8s.io", "clusterroles.rbac.authorization.k8s.io")),
		"create_role_bindings":        h.tryCreate(t, h.namespace, binding("edit"), dryRun),
		"create_network_policies":     h.tryCreate(t, h.namespace, "apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}}", dryRun),
		"block_privileged_containers": failsWith(privileged, func(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) }, "privileged"),
		"block_privilege_escalation":  refusesPod("allowPrivilegeEscalation", func(_ *spec, s *security) { s.AllowPrivilegeEscalation = new(true) }),
		"block_add_capabilities":      refusesPod("NET_ADMIN", func(_ *spec, s *security) { s.Capabilities.Add = []corev1.Capability{"NET_ADMIN"} }),
		"require_run_as_non_root_user": errors.Join(
			refusesPod("runAsNonRoot", func(_ *spec, s *security) { s.RunAsNonRoot = nil }), refusesPod("runAsUser=0", func(_ *spec, s *security) { s.RunAsUser = new(int64(0)) })),
		"block_use_of_host_ipc": refusesPod("hostIPC", func(p *spec, _ *security) { p.HostIPC = true }),
		"block_use_of_host_pid": refusesPod("hostPID", func(p *spec, _ *security) { p.HostPID = true }),
		"block_use_of_host_path": refusesPod("hostPath", func(p *spec, _ *security) {
			p.Volumes = []corev1.Volume{{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}}}
		}),
		"block_use_of_host_networking_and_ports": errors.Join(refusesPod("hostNetwork", func(p *spec, _ *security) { p.HostNetwork = true }),
			refusesPod("hostPort", func(p *spec, _ *security) {
				p.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
			})),
		"block_use_of_nodeport_services": errors.Join(forbids(listedService+"type: NodePort}", "service-types"), forbids(listedService+"type: LoadBalancer}", "service-types")),
		"configure_ns_quotas": errors.Join(limits("requests.cpu", "requests.memory", "requests.storage"),
			forbids(strings.Replace(listedClaim, "1Gi", "1Ti", 1)+", storageClassName: standard}", "exceeded quota: "+h.top+"/budget")),
		"configure_ns_object_quota": limits("namespaces", "pods", "services", "persistentvolumeclaims", "configmaps", "secrets", "replicationcontrollers"),
		"default_deny_network_connections_across_tenants": equal(denial,
			networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}}),
		// This check is not met, as the table says.
		"require_always_pull_image": equal(mayReuseImages.Spec.Containers[0].ImagePullPolicy, corev1.PullNever),
	}
	_, table, _ := strings.Cut(string(succeeds(os.ReadFile(filepath.Join(admin.cluster.Root, "docs", "admin", "harden.md")))(t)), "| Check |")
	expect(t, equal(strings.Count(table, "\n| `"), len(checks)))
	for name, err := range checks {
		if err := errors.Join(err, contains(table, "\n| `"+name+"` |")); err != nil {
			t.Errorf("%s: %.600v", name, err)
		}
	}

	// The example also keeps tenants to their own names, images and hosts.
	expect(t, failsWith(h.createSubnamespace(t, h.top, h.neighbour+"-shop"), apierrors.IsForbidden, "must start with"))
	expect(t, refusesPod("allow-list registries of namespace "+h.top, func(p *spec, _ *security) { p.Containers[0].Image = "registry.example.com/" + h.neighbour + "/app" }))
	expect(t, forbids(listedIngress+"spec: {ingressClassName: public, rules: [{host: shop."+h.neighbour+".apps.example.com}]}", "allow-list hostnames of namespace "+h.top))

	// A quota left behind would have Copse watch and intercept its types for the rest of the tests.
	for _, name := range []string{h.top, h.neighbour} {
		check(t, admin.copse.TreeQuotas(name).Delete(t.Context(), "budget", remove))
	}
	// The webhooks go a little later, which must not happen during a test that counts Copse's writes.
	awaitObject(t, admin.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations(), "copse", func(stored *registrationv1.ValidatingWebhookConfiguration) error {
		return equal(strings.Contains(stored.String(), "replicationcontrollers"), false)
	})
}
