package cli

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/pager"

	"copse.dev/copse/internal/plugin/hnc"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// copiedType is a type that the import propagates, as the cluster serves it.
type copiedType struct {
	resource schema.GroupVersionResource
	kind     string
}

// readCopiedTypes adds to state the metadata of every object that the plan might copy. It returns their types, except those not installed.
func (c *cluster) readCopiedTypes(ctx context.Context, state *hnc.State, plan *hnc.Plan) (map[schema.GroupResource]copiedType, error) {
	client, err := c.metadataClient()
	if err != nil {
		return nil, err
	}
	// The cluster is asked, because kubectl's cache may lack a new CRD.
	groups, err := restmapper.GetAPIGroupResources(c.kube.Discovery())
	if err != nil {
		return nil, fmt.Errorf("discovering the cluster's types: %w", err)
	}
	mapper := restmapper.NewDiscoveryRESTMapper(groups)
	served := map[schema.GroupResource]copiedType{}
	for resource := range plan.CopiedTypes() {
		kinds, err := mapper.KindsFor(resource.WithVersion(""))
		if err != nil && !meta.IsNoMatchError(err) {
			return nil, fmt.Errorf("looking up %s: %w", resource, err)
		}
		// The mapper takes an empty group for any group.
		i := slices.IndexFunc(kinds, func(kind schema.GroupVersionKind) bool { return kind.Group == resource.Group })
		if i < 0 {
			continue
		}
		found := copiedType{resource.WithVersion(kinds[i].Version), kinds[i].Kind}
		served[resource] = found
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.Resource(found.resource).List(ctx, options)
		})
		err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
			state.AddMetadata(resource, item.(*metav1.PartialObjectMetadata))
			return nil
		})
		if err != nil {
			return nil, cannotList(resource, err)
		}
	}
	return served, nil
}

// keepUncopied annotates the objects that HNC did not copy because of their finalizers, so that Copse does not either.
func (im *importer) keepUncopied(ctx context.Context, plan *hnc.Plan) error {
	client, err := im.metadataClient()
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, v1alpha1.NoneAnnotation)
	for _, key := range plan.Uncopied {
		of, isServed := im.copiedTypes[key.Resource]
		namespace, err := im.kube.CoreV1().Namespaces().Get(ctx, key.Namespace, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("reading namespace %s: %w", key.Namespace, err)
		}
		// Files may name what the cluster lacks. And once a namespace is in a tree, its objects follow Copse's rules.
		if !isServed || err != nil || metav1.HasLabel(namespace.ObjectMeta, v1alpha1.ParentLabel) {
			continue
		}
		err = im.record(of.kind, &metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, func() (action, error) {
			_, err := client.Resource(of.resource).Namespace(key.Namespace).Patch(ctx, key.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: im.dry.option()})
			return actionAnnotated, err
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
