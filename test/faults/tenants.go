package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

// The namespaces that always exist. Every name in the tree starts with the root's.
const (
	root    = "acme"
	red     = "acme-red"
	redApp  = "acme-red-app"
	blue    = "acme-blue"
	blueApp = "acme-blue-app"
	// van moves between the teams with its pods.
	van = "acme-van"
	// left and right move between the teams and under each other. left takes trailer with it.
	left    = "acme-left"
	right   = "acme-right"
	trailer = "acme-trailer"
	// prod has a guaranteed share of the root's pods.
	prod = "acme-prod"
)

// budget is the name of each lasting quota, and lasting that of each lasting check and policy.
const (
	budget  = "budget"
	lasting = "lasting"
)

// budgets promise more below than there is above, so each level is sometimes the one that refuses.
// The root has room for four namespaces beside the lasting ones. blueApp's own Roles keep its quota
// full, and the copies of blue's Roles must arrive all the same.
var budgets = map[string]map[string]int{
	root: {pods: 27, namespaces: 13}, red: {pods: 14}, blue: {pods: 14}, redApp: {pods: 7}, van: {pods: 3}, blueApp: {roles: 2}, prod: {pods: 10},
}

// guaranteed has the guarantees of those quotas.
var guaranteed = map[string]map[string]int{prod: {pods: 3}}

var (
	create = metav1.CreateOptions{}
	get    = metav1.GetOptions{}
	remove = metav1.DeleteOptions{}
)

// user has clients that try each request once.
type user struct {
	kube  kubernetes.Interface
	copse tenancyclient.TenancyV1alpha1Interface
}

// newUser acts as the holder of config if name is "".
func newUser(config *rest.Config, name string) user {
	config = cluster.WithoutRetries(config)
	config.Impersonate.UserName = name
	return user{kubernetes.NewForConfigOrDie(config), tenancyclient.NewForConfigOrDie(config)}
}

// users are the cluster admin, and the tenants who are admins of the root and of each team.
type users struct{ admin, owner, red, blue user }

func adminOf(namespace string) string { return namespace + "-admin" }

func newUsers(config *rest.Config) users {
	return users{newUser(config, ""), newUser(config, adminOf(root)), newUser(config, adminOf(red)), newUser(config, adminOf(blue))}
}

func errorOf[T any](_ T, err error) error { return err }

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func (u user) createPod(ctx context.Context, namespace, name string) error {
	pod := &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}}}
	return errorOf(u.kube.CoreV1().Pods(namespace).Create(ctx, pod, create))
}

func (u user) createQuota(ctx context.Context, namespace, name string, limits, guaranteed map[string]int) error {
	quota := &v1alpha1.TreeQuota{ObjectMeta: named(name), Spec: v1alpha1.TreeQuotaSpec{Hard: amountsOf(limits), Guaranteed: amountsOf(guaranteed)}}
	return errorOf(u.copse.TreeQuotas(namespace).Create(ctx, quota, create))
}

func amountsOf(counts map[string]int) corev1.ResourceList {
	amounts := corev1.ResourceList{}
	for limited, count := range counts {
		amounts[limitOn(limited)] = *resource.NewQuantity(int64(count), resource.DecimalSI)
	}
	return amounts
}

// create makes an object. A Role comes with a binding. A TreeQuota never refuses, but each write below it must charge it.
func (u user) create(ctx context.Context, k key) error {
	switch k.resource {
	case pods:
		return u.createPod(ctx, k.namespace, k.name)
	case configMaps:
		return errorOf(u.kube.CoreV1().ConfigMaps(k.namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: named(k.name)}, create))
	case roles:
		if err := errorOf(u.kube.RbacV1().Roles(k.namespace).Create(ctx, &rbacv1.Role{ObjectMeta: named(k.name)}, create)); err != nil {
			return err
		}
		return u.bind(ctx, k.namespace, k.name, "Role", k.name)
	case treeQuotas:
		return u.createQuota(ctx, k.namespace, k.name, map[string]int{pods: 1000}, nil)
	case checks:
		return errorOf(u.copse.ReadinessChecks(k.namespace).Create(ctx, checkOf(k), create))
	case policies:
		return errorOf(u.copse.BindingPolicies(k.namespace).Create(ctx, policyOf(k), create))
	}
	sub := &v1alpha1.Subnamespace{ObjectMeta: named(k.name), Spec: v1alpha1.SubnamespaceSpec{TTL: ttlOf(k.name)}}
	return errorOf(u.copse.Subnamespaces(k.namespace).Create(ctx, sub, create))
}

func (u user) delete(ctx context.Context, k key) error {
	switch k.resource {
	case pods:
		return u.kube.CoreV1().Pods(k.namespace).Delete(ctx, k.name, remove)
	case configMaps:
		return u.kube.CoreV1().ConfigMaps(k.namespace).Delete(ctx, k.name, remove)
	case roles:
		if err := u.kube.RbacV1().RoleBindings(k.namespace).Delete(ctx, k.name, remove); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		return u.kube.RbacV1().Roles(k.namespace).Delete(ctx, k.name, remove)
	}
	return u.copse.RESTClient().Delete().Namespace(k.namespace).Resource(k.resource).Name(k.name).Do(ctx).Error()
}

func (u user) bind(ctx context.Context, namespace, name, roleKind, role string) error {
	return errorOf(u.kube.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: named(name), RoleRef: rbacv1.RoleRef{Kind: roleKind, Name: role}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name}},
	}, create))
}

// configure has ConfigMaps copied.
func (u user) configure(ctx context.Context) error {
	const manifest = `{"apiVersion":"tenancy.copse.dev/v1alpha1","kind":"HierarchyConfig","metadata":{"name":"config"},"spec":{"resources":[{"resource":"configmaps"}]}}`
	return errorOf(u.copse.HierarchyConfigs().Patch(ctx, v1alpha1.HierarchyConfigName, "application/apply-patch+yaml", []byte(manifest),
		metav1.PatchOptions{FieldManager: "faults", Force: new(true)}))
}

// plant makes the tree, as the cluster admin.
func (u user) plant(ctx context.Context) error {
	adopt := func(name, parent string) error {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}}}
		return errorOf(u.kube.CoreV1().Namespaces().Create(ctx, namespace, create))
	}
	subnamespace := func(name, parent string) error { return u.create(ctx, key{subnamespaces, parent, name}) }
	err := errors.Join(u.configure(ctx), adopt(root, ""),
		subnamespace(red, root), subnamespace(blue, root), subnamespace(redApp, red), subnamespace(blueApp, blue),
		adopt(van, red), adopt(left, red), adopt(right, blue), subnamespace(trailer, left), adopt(prod, root))
	for _, namespace := range []string{root, red, blue} {
		err = errors.Join(err, u.bind(ctx, namespace, adminOf(namespace), "ClusterRole", "admin"),
			u.create(ctx, key{checks, namespace, lasting}), u.create(ctx, key{policies, namespace, lasting}))
	}
	for namespace, limits := range budgets {
		err = errors.Join(err, u.createQuota(ctx, namespace, budget, limits, guaranteed[namespace]))
	}
	if err != nil {
		return fmt.Errorf("making the tree: %w", err)
	}
	return nil
}
