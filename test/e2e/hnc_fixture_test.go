package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// hncWorld is a cluster as HNC leaves it:
//
//	h-acme              labelled tier=gold, with a quota
//	├── h-team          allows cascading deletion
//	│   └── h-shop      a subnamespace, labelled env=prod
//	│       └── h-cart  a subnamespace
//	└── h-other
type hncWorld struct{ strings.Builder }

var hncParents = map[string]string{"h-acme": "", "h-team": "h-acme", "h-other": "h-acme", "h-shop": "h-team", "h-cart": "h-shop"}

func (w *hncWorld) add(format string, args ...any) {
	fmt.Fprintf(&w.Builder, "---\n"+format+"\n", args...)
}

func (w *hncWorld) addOwn(kind, namespace, name, finalizers, rest string) {
	w.add("{apiVersion: hnc.x-k8s.io/v1alpha2, kind: %s, metadata: {namespace: %q, name: %s, finalizers: [%s]}, %s}", kind, namespace, name, finalizers, rest)
}

func (w *hncWorld) addNamespace(name, labels, annotations, finalizers, spec string) {
	for at, depth := name, 0; at != ""; at, depth = hncParents[at], depth+1 {
		labels += fmt.Sprintf(", %s.tree.hnc.x-k8s.io/depth: '%d'", at, depth)
	}
	w.add("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {hnc.x-k8s.io/included-namespace: 'true', %s}, annotations: {%s}}}", name, labels, annotations)
	w.addOwn("HierarchyConfiguration", name, "hierarchy", finalizers, fmt.Sprintf("spec: {parent: %q, %s}", hncParents[name], spec))
}

// addSource adds an object, and HNC's copies of it.
func (w *hncWorld) addSource(kind, name, annotations, body, from string, to ...string) {
	w.add("{%s, metadata: {name: %s, namespace: %s, annotations: {%s}}, %s}", kind, name, from, annotations, body)
	for _, namespace := range to {
		w.addCopy(kind, name, body, from, namespace)
	}
}

func (w *hncWorld) addCopy(kind, name, body, from, namespace string) {
	w.add("{%s, metadata: {name: %s, namespace: %s, labels: {hnc.x-k8s.io/inherited-from: %s, app.kubernetes.io/managed-by: hnc.x-k8s.io}}, %s}", kind, name, namespace, from, body)
}

const (
	roleBindingKind = "apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding"
	hncCopies       = 16
)

func hncManifests() string {
	var w hncWorld
	const hasAnchors, env = "hnc.x-k8s.io/hasSubnamespace", "labels: [{key: env, value: prod}]"
	w.addNamespace("h-acme", "tier: gold, cost-centre: '7'", "", "", "labels: [{key: tier, value: gold}]")
	w.addNamespace("h-other", "tier: gold", "", "", "")
	w.addNamespace("h-team", "tier: gold", "", hasAnchors, "allowCascadingDeletion: true")
	w.addNamespace("h-shop", "tier: gold, env: prod", "hnc.x-k8s.io/subnamespace-of: h-team", hasAnchors, env)
	w.addNamespace("h-cart", "tier: gold, env: prod", "hnc.x-k8s.io/subnamespace-of: h-shop", "", "")
	w.addOwn("SubnamespaceAnchor", "h-team", "h-shop", "hnc.x-k8s.io", "spec: {"+env+"}, status: {status: Ok}")
	w.addOwn("SubnamespaceAnchor", "h-shop", "h-cart", "hnc.x-k8s.io", "status: {status: Ok}")
	w.addOwn("SubnamespaceAnchor", "h-other", "h-shop", "hnc.x-k8s.io", "status: {status: Conflict}")
	w.addOwn("HierarchicalResourceQuota", "h-acme", "budget", "", "spec: {hard: {pods: 1}}")
	w.addOwn("HNCConfiguration", "", "config", "", "spec: {resources: [{group: networking.k8s.io, resource: networkpolicies}, {resource: secrets, mode: AllowPropagate}]}")

	all := slices.DeleteFunc(slices.Sorted(maps.Keys(hncParents)), func(name string) bool { return name == "h-acme" })
	binding := func(kind, role, user string) string {
		return fmt.Sprintf("roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %s, name: %s}, subjects: [{kind: User, name: %s}]", kind, role, user)
	}
	w.addSource("apiVersion: rbac.authorization.k8s.io/v1, kind: Role", "reader", "", "rules: [{apiGroups: [''], resources: [pods], verbs: [list]}]", "h-acme", all...)
	w.addSource(roleBindingKind, "readers", "", binding("Role", "reader", "h-auditor"), "h-acme", all...)
	w.addSource(roleBindingKind, "leads", "", binding("ClusterRole", "admin", "h-lead"), "h-team", "h-shop", "h-cart")
	w.addSource("apiVersion: networking.k8s.io/v1, kind: NetworkPolicy", "inside", "",
		"spec: {podSelector: {}, ingress: [{from: [{namespaceSelector: {matchExpressions: [{key: h-acme.tree.hnc.x-k8s.io/depth, operator: Exists}]}}]}]}", "h-acme", all...)
	w.addSource("apiVersion: v1, kind: Secret", "pull", "propagate.hnc.x-k8s.io/select: env=prod", "immutable: true, stringData: {token: x}", "h-acme", "h-shop", "h-cart")
	w.addCopy(roleBindingKind, "stale", binding("ClusterRole", "view", "h-former"), "h-acme", "h-other")

	w.add("{apiVersion: v1, kind: Namespace, metadata: {name: hnc-system}}")
	w.add(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: hnc-controller-manager, namespace: hnc-system}, spec: {selector: {matchLabels: {app: hnc}},
  template: {metadata: {labels: {app: hnc}}, spec: {containers: [{name: manager, image: hnc,
    args: [--excluded-namespace=hnc-system, --managed-namespace-label=tier, --managed-namespace-label=env, --unpropagated-annotation=example.com/local]}]}}}}`)
	// It has no rules, so it is never called.
	w.add(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: hnc-validating-webhook-configuration}, webhooks: [
  {name: objects.hnc.x-k8s.io, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {name: hnc-webhook-service, namespace: hnc-system}}}]}`)
	w.add(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: hnc-mutating-webhook-configuration}}`)
	return w.String()
}

const hncAPIService = "v1alpha2.resources.hnc.x-k8s.io"

// registerDeadHNCAPIService leaves HNC's APIService as it is once its pods are gone. It has no Service, so nothing is dialled.
func (a *actor) registerDeadHNCAPIService(t *testing.T) {
	t.Helper()
	t.Cleanup(func() {
		check(t, errorOf(a.tryKubectl(context.WithoutCancel(t.Context()), "", "delete", "apiservice", "--ignore-not-found", hncAPIService)))
	})
	a.apply(t, "default", `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: `+hncAPIService+`}
spec: {group: resources.hnc.x-k8s.io, version: v1alpha2, groupPriorityMinimum: 10, versionPriority: 10, service: {namespace: hnc-system, name: hnc-resourcelist, port: 7443}}
`)
	a.kubectl(t, "wait", "--for=condition=Available=False", "apiservice/"+hncAPIService)
}

func (a *actor) installHNC(t *testing.T) {
	t.Helper()
	crds := filepath.Join("testdata", "hnc-crds.yaml")
	if dir := os.Getenv("PEER_CRDS"); dir != "" {
		crds = filepath.Join(dir, "hnc-*.yaml")
	}
	a.kubectl(t, "create", "-f", crds)
	a.kubectl(t, "wait", "--for=condition=Established", "-f", crds)
	eventually(t, func() error { return errorOf(a.tryKubectl(t.Context(), "", "get", hncTypes)) })
	succeeds(a.tryKubectl(t.Context(), hncManifests(), "create", "-f", "-"))(t)
}

const hncTypes = "hierarchyconfigurations.hnc.x-k8s.io,subnamespaceanchors.hnc.x-k8s.io,hierarchicalresourcequotas.hnc.x-k8s.io,hncconfigurations.hnc.x-k8s.io"

// followHNCGuide runs the first block of commands that comes after some words in docs/admin/leave-hnc.md.
func (a *actor) followHNCGuide(t *testing.T, words string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	guide := succeeds(os.ReadFile(filepath.Join(a.cluster.Root, "docs", "admin", "leave-hnc.md")))(t)
	_, section, found := strings.Cut(string(guide), words)
	check(t, equal(found, true))
	_, script, _ := strings.Cut(section, "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	shell := exec.CommandContext(ctx, "bash", "-eo", "pipefail", "-c", script)
	shell.Env = a.cluster.Kubectl(ctx).Env
	shell.Env = append(shell.Env, "PATH="+filepath.Join(a.cluster.Dir, "bin")+string(os.PathListSeparator)+os.Getenv("PATH"))
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", words, err, output)
	}
}
