package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

// The namespaces of a tree are ns-0, ns-1 and so on. The root is ns-0, and the next nine are its children. Each later one
// is a child of the one with its last digit. So the subtree of ns-1, which is called the team, is a tenth of the tree.
//
// Every namespace has a pod. The first ten of each hundred are furnished: each has a quota, a check, a BindingPolicy and a RoleBinding,
// is named by a ClusterBindingPolicy, and puts a Secret in the root. Subnamespaces own these, apart from the root, and the whole team.
const (
	teams            = 10
	treeRoot, team   = "ns-0", "ns-1"
	landingNamespace = "landing"
)

func nameAt(i int) string    { return fmt.Sprint("ns-", i) }
func isFurnished(i int) bool { return i%100 < teams }

func isOwned(i int) bool { return i > 0 && (isFurnished(i) || i%teams == 1) }

func parentAt(i int) string {
	switch {
	case i == 0:
		return ""
	case i < teams:
		return treeRoot
	}
	return nameAt(i % teams)
}

// amount is a number that an answer must have, for a tree of some size.
type amount func(size int) int

func wholeTree(size int) int { return size }
func oneTeam(size int) int   { return size / teams }
func just(count int) amount  { return func(int) int { return count } }

// counting gives the number of the namespaces that pass a test.
func counting(test func(i int) bool) amount {
	return func(size int) (count int) {
		for i := range size {
			if test(i) {
				count++
			}
		}
		return count
	}
}

var furnished = counting(isFurnished)

// caller is who makes a request. Its text is also the name of a context in the kubeconfig.
type caller string

const (
	// asOwner is a ServiceAccount with the role admin in the root, and asLead one with that role in the team. They have no other right.
	asOwner caller = "tenant"
	asLead  caller = "team-lead"
	asAdmin caller = "cluster-admin"
	// inTarget is a ServiceAccount in the cluster that transfers go to.
	inTarget caller = "target"
)

// grove is a cluster with one tree, which can grow.
type grove struct {
	*host
	size  int
	users map[caller]user
	// hasSnapshot says that the team has been saved at its present size.
	hasSnapshot bool
}

// addLanding makes the root under which a transfer would put the team, and returns its admin's way to the cluster.
func (h *host) addLanding(ctx context.Context) (*rest.Config, error) {
	config, err := h.addAccount(ctx, "owner")
	return config, errors.Join(err, h.addNamespace(ctx, landingNamespace, ""), h.bind(ctx, landingNamespace, "admin", "owner"))
}

func (h *host) bind(ctx context.Context, namespace, role, account string) error {
	return errorOf(h.admin.kube.RbacV1().RoleBindings(namespace).Create(ctx, accountBinding(account, role, account), create))
}

func newGrove(ctx context.Context, h *host, target *rest.Config) (*grove, error) {
	owner, ownerErr := h.addAccount(ctx, "owner")
	lead, leadErr := h.addAccount(ctx, memberAt(1))
	if err := errors.Join(ownerErr, leadErr, h.addNamespace(ctx, treeRoot, ""), h.bind(ctx, treeRoot, "admin", "owner")); err != nil {
		return nil, err
	}
	// Many quotas are made at once, and each would warn that it is not in force yet.
	quiet := rest.CopyConfig(h.Admin)
	quiet.WarningHandlerWithContext = rest.NoWarnings{}
	h.admin = newUser(quiet)
	g := &grove{host: h, users: map[caller]user{}}
	kubeconfig := clientcmdapi.NewConfig()
	for who, config := range map[caller]*rest.Config{asOwner: owner, asLead: lead, asAdmin: h.Admin, inTarget: target} {
		name := string(who)
		g.users[who] = newUser(config)
		kubeconfig.Clusters[name] = &clientcmdapi.Cluster{Server: config.Host, CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData}
		kubeconfig.AuthInfos[name] = &clientcmdapi.AuthInfo{
			Token: config.BearerToken, ClientCertificate: config.CertFile, ClientCertificateData: config.CertData, ClientKey: config.KeyFile, ClientKeyData: config.KeyData,
		}
		kubeconfig.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	return g, clientcmd.WriteToFile(*kubeconfig, g.callersFile())
}

func (g *grove) callersFile() string { return filepath.Join(g.Dir, "callers.kubeconfig") }

// memberAt names the account that is an admin of a furnished namespace.
func memberAt(i int) string { return fmt.Sprint("member-", i) }

// growTo adds namespaces with what they hold, and returns when Copse has caught up.
func (g *grove) growTo(ctx context.Context, size int) error {
	eachFrom := func(first, end int, job func(context.Context, int) error) func(context.Context) error {
		return func(ctx context.Context) error {
			return inParallel(ctx, end-first, func(ctx context.Context, i int) error { return job(ctx, first+i) })
		}
	}
	held := g.size
	g.size, g.hasSnapshot = size, false
	return inOrder(ctx,
		eachFrom(max(held, 1), teams, g.addMember),
		eachFrom(max(held, teams), size, g.addMember),
		eachFrom(held, size, g.addPod),
		eachFrom(held, size, g.furnish),
		func(ctx context.Context) error { return await(ctx, 500*time.Millisecond, g.isSettled) },
		g.writeInputs,
		func(ctx context.Context) error {
			return g.awaitIdle(ctx, 20*time.Second, cluster.Replica(0), "kube-apiserver")
		},
	)
}

func (g *grove) addMember(ctx context.Context, i int) error {
	if !isOwned(i) {
		return g.addNamespace(ctx, nameAt(i), parentAt(i))
	}
	return errorOf(g.admin.copse.Subnamespaces(parentAt(i)).Create(ctx, &v1alpha1.Subnamespace{ObjectMeta: named(nameAt(i))}, create))
}

// addPod tries until the namespace has its ServiceAccount.
func (g *grove) addPod(ctx context.Context, i int) error {
	pod := newPod()
	pod.Name = "web"
	return eventually(ctx, func(ctx context.Context) error {
		return errorOf(g.admin.kube.CoreV1().Pods(nameAt(i)).Create(ctx, pod, create))
	})
}

// furnish fills a namespace if it is one of the furnished. The check selects ConfigMaps, because no pod becomes ready here.
func (g *grove) furnish(ctx context.Context, i int) error {
	if !isFurnished(i) {
		return nil
	}
	name, own := nameAt(i), g.admin.copse
	selecting := func(resource string, namespaces ...string) v1alpha1.ObjectSelector {
		return v1alpha1.ObjectSelector{APIGroup: new(""), Resources: []string{resource}, Namespaces: namespaces}
	}
	binding := func(namespaces ...string) v1alpha1.BindingPolicySpec {
		return v1alpha1.BindingPolicySpec{Downsync: []v1alpha1.DownsyncClause{{ObjectSelector: selecting("pods", namespaces...)}}}
	}
	check := v1alpha1.ReadinessCheckSpec{Targets: []v1alpha1.ReadinessTarget{{ObjectSelector: selecting("configmaps")}}}
	return errors.Join(
		g.bind(ctx, name, "admin", memberAt(i)),
		g.addQuotas(ctx, name),
		errorOf(own.ReadinessChecks(name).Create(ctx, &v1alpha1.ReadinessCheck{ObjectMeta: named("all"), Spec: check}, create)),
		errorOf(own.BindingPolicies(name).Create(ctx, &v1alpha1.BindingPolicy{ObjectMeta: named("all"), Spec: binding()}, create)),
		errorOf(own.ClusterBindingPolicies().Create(ctx, &v1alpha1.ClusterBindingPolicy{ObjectMeta: named(name), Spec: binding(name)}, create)),
		errorOf(g.admin.kube.CoreV1().Secrets(treeRoot).Create(ctx, &corev1.Secret{ObjectMeta: named(name)}, create)),
	)
}

// isSettled checks that the root's views have counted everything, and that every namespace has its copies.
func (g *grove) isSettled(ctx context.Context) error {
	own := g.admin.copse
	report, reportErr := own.ReadinessStatuses(treeRoot).Get(ctx, "all", get)
	resolution, resolutionErr := own.BindingResolutions(treeRoot).Get(ctx, "all", get)
	effective, effectiveErr := own.EffectiveHierarchyConfigs(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err := errors.Join(reportErr, resolutionErr, effectiveErr); err != nil {
		return err
	}
	ready := slices.DeleteFunc(effective.Items, func(view v1alpha1.EffectiveHierarchyConfig) bool {
		return !meta.IsStatusConditionTrue(view.Status.Conditions, v1alpha1.ConditionReady)
	})
	return errors.Join(
		g.usesPods(ctx, g.size, treeRoot), expect("ready namespaces", len(ready), g.size),
		expect("ready ConfigMaps", int(report.Status.Ready), g.size), expect("bound pods", int(resolution.Status.ObjectCount), g.size),
	)
}
