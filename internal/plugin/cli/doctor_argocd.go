package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/plugin/argocd"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// examineArgoCD checks that no Argo CD in this cluster watches Copse's views. It only warns:
// that Argo CD may manage other clusters alone, and any tenant can make a ConfigMap of that name.
func (c *cluster) examineArgoCD(ctx context.Context) (string, error) {
	settings, sawAll, err := c.findArgoSettings(ctx)
	switch {
	case err != nil:
		return "", err
	case len(settings) == 0 && sawAll:
		return "this cluster has no argocd-cm", nil
	case len(settings) == 0:
		return "", unknown{errors.New("you may not list ConfigMaps in all namespaces, and no argocd-cm was found; name Argo CD's namespace with -n")}
	}
	views, err := c.watchableViews(ctx)
	if err != nil {
		return "", err
	}
	var checked, faults []string
	for _, configMap := range settings {
		if ctx.Err() != nil {
			faults = append(faults, fmt.Sprintf("the check timed out; argocd-cm ConfigMaps not checked: %d", len(settings)-len(checked)))
			break
		}
		name := configMap.Namespace + "/" + configMap.Name
		checked = append(checked, name)
		fault, err := c.judgeArgoSettings(ctx, configMap.Data, views)
		if err != nil {
			return "", err
		}
		if fault != "" {
			faults = append(faults, name+" "+fault)
		}
	}
	if len(faults) > 0 {
		return "", concern{withCure(errors.New(conditions.FirstFew(faults)),
			"A view that answers 503 stops Argo CD's cache for the whole cluster. Add the resource.exclusions from artifacts/examples/argocd/argocd-cm.yaml to that ConfigMap.")}
	}
	message := "Copse's views are excluded by " + conditions.FirstFew(checked)
	if !sawAll {
		message += "; other namespaces were not checked, because you may not list ConfigMaps in all of them"
	}
	return message, nil
}

// findArgoSettings returns every argocd-cm. For a caller who may not list them all, it looks in the namespace of -n, and in Argo CD's usual one.
func (c *cluster) findArgoSettings(ctx context.Context) (settings []corev1.ConfigMap, sawAll bool, err error) {
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, argocd.ConfigMapName)
	all, err := c.kube.CoreV1().ConfigMaps(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: byName.String()})
	if !access.IsDenied(err) {
		return all.Items, true, err
	}
	settings, _, err = readEach(ctx, sets.List(sets.New(c.namespace, "argocd")), func(ctx context.Context, namespace string) ([]corev1.ConfigMap, error) {
		configMap, err := c.kube.CoreV1().ConfigMaps(namespace).Get(ctx, argocd.ConfigMapName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return []corev1.ConfigMap{*configMap}, err
	})
	return settings, false, err
}

// watchableViews asks the server for the kinds that can be watched but not written. Argo CD caches no kind that it cannot watch.
func (c *cluster) watchableViews(ctx context.Context) ([]string, error) {
	var served metav1.APIResourceList
	if err := c.copse.RESTClient().Get().AbsPath("/apis", v1alpha1.SchemeGroupVersion.String()).MaxRetries(0).Do(ctx).Into(&served); err != nil {
		return nil, unknown{fmt.Errorf("the list of Copse's views cannot be read: %w", err)}
	}
	views := sets.New[string]()
	for _, resource := range served.APIResources {
		if slices.Contains(resource.Verbs, "watch") && !slices.Contains(resource.Verbs, "update") {
			views.Insert(resource.Kind)
		}
	}
	return sets.List(views), nil
}

// judgeArgoSettings returns what is wrong with the data of one argocd-cm, or "".
func (c *cluster) judgeArgoSettings(ctx context.Context, data map[string]string, views []string) (string, error) {
	filter, err := argocd.ReadFilter(data)
	if err != nil {
		return fmt.Sprintf("cannot be checked (%v)", err), nil
	}
	var address, where string
	if filter.NamesClusters() {
		address, err = c.inClusterAddress(ctx)
		if err != nil {
			return "", err
		}
		where = " in the cluster " + address
	}
	watched := slices.DeleteFunc(slices.Clone(views), func(view string) bool {
		return !filter.Watches(schema.GroupKind{Group: v1alpha1.GroupName, Kind: view}, address)
	})
	if len(watched) == 0 {
		return "", nil
	}
	return fmt.Sprintf("lets Argo CD watch views%s (%s)", where, strings.Join(watched, ", ")), nil
}

// inClusterAddress returns the address at which a pod dials kube-apiserver. Argo CD's cache matches
// a rule's clusters against this, and not against the name in-cluster or https://kubernetes.default.svc.
func (c *cluster) inClusterAddress(ctx context.Context) (string, error) {
	service, err := c.kube.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return "", unknown{fmt.Errorf("an argocd-cm has rules for certain clusters, and this cluster's address cannot be read: %w", err)}
	}
	return "https://" + net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(service.Spec.Ports[0].Port))), nil
}
