package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

var (
	create = metav1.CreateOptions{}
	dryRun = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	get    = metav1.GetOptions{}
)

type user struct {
	kube    kubernetes.Interface
	copse   tenancyclient.TenancyV1alpha1Interface
	dynamic dynamic.Interface
}

func newUser(config *rest.Config) user {
	return user{kubernetes.NewForConfigOrDie(config), tenancyclient.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config)}
}

// host is a cluster, which has Copse in it unless it is a baseline.
type host struct {
	*cluster.Cluster
	// tenant is a ServiceAccount with a token of its own, since impersonation would slow both sides alike.
	admin, tenant user
}

type onHost func(context.Context, *bench, *host) error

func onCluster(replicas int, run onHost) func(context.Context, *bench) error {
	return onClusterFrom((*cluster.Cluster).Up, replicas, run)
}

// onClusterFrom runs some comparisons on a new cluster that up starts.
func onClusterFrom(up func(*cluster.Cluster, context.Context) error, replicas int, run onHost) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) (err error) {
		// The local cluster logs more than the default.
		h := &host{Cluster: &cluster.Cluster{Replicas: replicas, Flags: []string{"-v=0"}, Progress: io.Discard}}
		if h.Root, err = cluster.Root(ctx); err != nil {
			return err
		}
		h.Server = filepath.Join(h.Root, "bin", "copse-apiserver")
		if h.Binaries, err = cluster.FindBinaries(ctx, h.Root, os.Stderr); err != nil {
			return err
		}
		// Not in the temporary folder, which may be in memory: etcd must wait for a disk.
		if h.Dir, err = os.MkdirTemp(filepath.Dir(h.Server), "bench-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, h.Down(context.WithoutCancel(ctx))) }()
		if err := up(h.Cluster, ctx); err != nil {
			return err
		}
		if err := h.signIn(ctx); err != nil {
			return err
		}
		return run(ctx, b, h)
	}
}

func (h *host) signIn(ctx context.Context) error {
	h.admin = newUser(h.Admin)
	config, err := h.addAccount(ctx, "tenant")
	if err != nil {
		return err
	}
	h.tenant = newUser(config)
	return nil
}

// addAccount makes a ServiceAccount with no rights, and returns its way to the cluster.
func (h *host) addAccount(ctx context.Context, name string) (*rest.Config, error) {
	accounts := h.admin.kube.CoreV1().ServiceAccounts(metav1.NamespaceDefault)
	// In a cluster that has just started, the namespace may not be there yet.
	if err := eventually(ctx, func(ctx context.Context) error {
		return errorOf(accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: named(name)}, create))
	}); err != nil {
		return nil, err
	}
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600))}}, create)
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(h.Admin)
	config.BearerToken = token.Status.Token
	return config, nil
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// tenantBinding gives the tenant a ClusterRole.
func tenantBinding(name, role string) *rbacv1.RoleBinding {
	return accountBinding(name, role, "tenant")
}

// accountBinding gives a ClusterRole to an account of addAccount's.
func accountBinding(name, role, account string) *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{
		ObjectMeta: named(name), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceDefault, Name: account}},
	}
}

func under(parent string) map[string]string { return map[string]string{v1alpha1.ParentLabel: parent} }

// addNamespace makes a tree namespace in which nobody has been given a right. With no parent, it is a root.
func (h *host) addNamespace(ctx context.Context, name, parent string) error {
	return errorOf(h.admin.kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: under(parent)}}, create))
}

// addNamespaces returns once the tenant is the admin of each, and can create pods there.
func (h *host) addNamespaces(ctx context.Context, labels map[string]string, names ...string) error {
	if err := inParallel(ctx, len(names), func(ctx context.Context, i int) error {
		_, err := h.admin.kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: names[i], Labels: labels}}, create)
		if err == nil && labels[v1alpha1.ParentLabel] == "" {
			_, err = h.admin.kube.RbacV1().RoleBindings(names[i]).Create(ctx, tenantBinding("tenant", "admin"), create)
		}
		return err
	}); err != nil {
		return err
	}
	return inParallel(ctx, len(names), func(ctx context.Context, i int) error {
		return eventually(ctx, func(ctx context.Context) error { return h.isUsable(ctx, names[i]) })
	})
}

// isUsable reads, as the tenant, the account without which no pod is admitted.
func (h *host) isUsable(ctx context.Context, namespace string) error {
	return errorOf(h.tenant.kube.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", get))
}
