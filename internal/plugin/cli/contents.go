package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const volumeClaims = "persistentvolumeclaims"

// These types and objects are in every namespace and nobody would miss them, so they are not shown.
var (
	derivedTypes    = []string{"events", "events.events.k8s.io", "endpoints", "endpointslices.discovery.k8s.io"}
	standardObjects = []string{"serviceaccounts/default", "configmaps/kube-root-ca.crt"}
)

// contents lists a namespace's own objects, which would be deleted with it.
type contents struct {
	Name string `json:"name"`
	// Objects maps each resource.group to object names. Copies are left out, and so are types that the caller may not list.
	Objects map[string][]string `json:"objects"`
}

// contentsBelow lists what is in a Subnamespace's namespace and below it.
func (c *cluster) contentsBelow(ctx context.Context, sub *v1alpha1.Subnamespace) ([]contents, error) {
	mine, err := c.forest(ctx)
	if err != nil {
		return nil, err
	}
	if mine.has(sub.Name) && mine.members[sub.Name].Status.Parent != sub.Namespace {
		return []contents{}, nil
	}
	resources, err := c.deletableTypes()
	if err != nil {
		return nil, err
	}
	client, err := c.metadataClient()
	if err != nil {
		return nil, err
	}
	var all []contents
	for _, namespace := range append([]string{sub.Name}, slices.DeleteFunc(mine.subtree(sub.Name).names, func(name string) bool { return name == sub.Name })...) {
		found, _, err := readEach(ctx, resources, func(ctx context.Context, resource schema.GroupVersionResource) ([][2]string, error) {
			list, err := client.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: "!" + v1alpha1.InheritedFromLabel})
			if err != nil {
				return nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
			}
			var objects [][2]string
			for _, item := range list.Items {
				objects = append(objects, [2]string{resource.GroupResource().String(), item.Name})
			}
			return objects, nil
		})
		if err != nil {
			return nil, err
		}
		held := contents{namespace, map[string][]string{}}
		for _, object := range found {
			if resource, name := object[0], object[1]; !slices.Contains(standardObjects, resource+"/"+name) {
				held.Objects[resource] = append(held.Objects[resource], name)
			}
		}
		all = append(all, held)
	}
	return all, nil
}

// metadataClient returns a metadata client that hides warnings, because it lists types that the user did not ask for.
func (c *cluster) metadataClient() (metadata.Interface, error) {
	config := rest.CopyConfig(c.config)
	config.WarningHandlerWithContext = rest.NoWarnings{}
	return metadata.NewForConfig(config)
}

// deletableTypes returns the namespaced types that can be listed and deleted. It bypasses kubectl's discovery cache, which may lack a new CRD.
func (c *cluster) deletableTypes() ([]schema.GroupVersionResource, error) {
	lists, err := c.kube.Discovery().ServerPreferredNamespacedResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists))
	return slices.DeleteFunc(slices.Collect(maps.Keys(resources)), func(resource schema.GroupVersionResource) bool {
		return slices.Contains(derivedTypes, resource.GroupResource().String())
	}), err
}

func showContents(out *terminal, sub *v1alpha1.Subnamespace, namespaces []contents) {
	switch {
	case sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyRetain:
		out.line("Only the Subnamespace goes: its deletionPolicy retains namespace %s.", sub.Name)
		return
	case len(namespaces) == 0:
		out.line("Only the Subnamespace goes: it no longer owns a namespace.")
		return
	}
	out.line("These namespaces go, with all that is in them. Copies, and what you may not list, are not shown.")
	var rows [][]styled
	for _, namespace := range namespaces {
		if len(namespace.Objects) == 0 {
			rows = append(rows, []styled{bold(namespace.Name), faint("nothing")})
		}
		label := namespace.Name
		for _, resource := range slices.Sorted(maps.Keys(namespace.Objects)) {
			colour := plain
			if resource == volumeClaims {
				colour = red
			}
			rows, label = append(rows, []styled{bold(label), colour(resource), colour(conditions.FirstFew(namespace.Objects[resource]))}), ""
		}
	}
	out.table("  ", rows)
}
