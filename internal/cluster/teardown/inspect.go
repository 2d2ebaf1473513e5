// Package teardown clears a namespace of what has finalizers, by the rules of core/teardown, so that it can then be deleted without hanging.
//
// Nothing here waits or keeps state between calls, and nothing takes off a finalizer. The plugin and the server repeat Pass until the namespace may go.
package teardown

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/core/objects"
	rules "copse.dev/copse/internal/core/teardown"
	"copse.dev/copse/pkg/lifecycle"
)

const (
	// parallelRequests is how many requests one call sends at a time.
	parallelRequests = 8
	pageSize         = 500
	// explainedHolders is how many holders one call reads in full, for their last error.
	explainedHolders = 10
)

// Client acts with one user's rights. It is safe for concurrent use.
type Client struct {
	metadata  metadata.Interface
	dynamic   dynamic.Interface
	discovery discovery.ServerResourcesInterfaceWithContext
	lifecycle *lifecycle.Client
}

// New returns a Client. It sends no request.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.WarningHandlerWithContext = rest.NoWarnings{} // it lists deprecated types that nobody asked for
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{}
	c.metadata, err = metadata.NewForConfigAndClient(config, transport)
	if err != nil {
		return nil, err
	}
	c.dynamic, err = dynamic.NewForConfigAndClient(config, transport)
	if err != nil {
		return nil, err
	}
	c.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, transport)
	if err != nil {
		return nil, err
	}
	c.lifecycle = lifecycle.New(c.dynamic, c.discovery, lifecycle.Options{})
	return c, nil
}

// Types are the namespaced types that can be listed and deleted. One value serves many namespaces.
type Types struct {
	// Failed names the API groups that do not answer. No namespace may go while there is one, so call Discover again.
	Failed []Failure

	served map[schema.GroupResource]objects.Type
}

// Discover reads the cluster's types, from no cache.
func (c *Client) Discover(ctx context.Context) (Types, error) {
	lists, err := c.discovery.ServerPreferredNamespacedResourcesWithContext(ctx)
	down, isPartial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !isPartial {
		return Types{}, fmt.Errorf("discovering the cluster's types: %w", err)
	}
	found := Types{served: map[schema.GroupResource]objects.Type{}}
	for version, err := range down {
		found.Failed = append(found.Failed, Failure{"the API " + version.String(), err})
	}
	slices.SortFunc(found.Failed, func(a, b Failure) int { return cmp.Compare(a.What, b.What) })
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return Types{}, err
		}
		for _, served := range list.APIResources {
			resource := version.WithResource(served.Name)
			// Events are many, and no controller has to clean up after one.
			isEvent := served.Name == "events" && (version.Group == "" || version.Group == "events.k8s.io")
			if !isEvent {
				found.served[resource.GroupResource()] = objects.Type{GroupVersionResource: resource, Kind: served.Kind, Namespaced: true}
			}
		}
	}
	return found, nil
}

// Inspect reports on a namespace, and changes nothing. What it cannot read is in the report, so there is no error.
func (c *Client) Inspect(ctx context.Context, types Types, namespace string) Report {
	resources := slices.SortedFunc(maps.Keys(types.served), objects.CompareResources)
	listed, errs := make([][]rules.Object, len(resources)), make([]error, len(resources))
	inParallel(len(resources), func(i int) {
		listed[i], errs[i] = c.list(ctx, types.served[resources[i]], namespace)
	})
	report := Report{Objects: slices.Concat(listed...), Failed: slices.Clone(types.Failed)}
	for i, err := range errs {
		switch {
		case err == nil, apierrors.IsNotFound(err): // the type has been removed since discovery
		case apierrors.IsForbidden(err):
			report.Forbidden = append(report.Forbidden, resources[i])
		default:
			report.Failed = append(report.Failed, Failure{resources[i].String(), err})
		}
	}
	for _, object := range report.Objects {
		if object.IsChild() {
			report.Children = append(report.Children, object.Name)
		}
	}
	report.plan = rules.PlanFor(report.Objects)
	for i, object := range report.plan.Holders {
		report.Holders = append(report.Holders, Holder{Object: object, Target: report.plan.Targets[object.UID], IsDue: i < report.plan.Due})
	}
	inParallel(min(len(report.Holders), explainedHolders), func(i int) {
		holder := &report.Holders[i]
		if holder.IsDeleted && holder.IsCustom() {
			holder.LastError = c.lastError(ctx, types.served[holder.Resource], namespace, holder.Name)
		}
	})
	return report
}

// list reads the metadata of one type's objects, a page at a time.
func (c *Client) list(ctx context.Context, served objects.Type, namespace string) (found []rules.Object, err error) {
	options := metav1.ListOptions{Limit: pageSize}
	for {
		page, err := c.metadata.Resource(served.GroupVersionResource).Namespace(namespace).List(ctx, options)
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			found = append(found, rules.ObjectOf(served.GroupResource(), &page.Items[i]))
		}
		options.Continue = page.Continue
		if options.Continue == "" {
			return found, nil
		}
	}
}

// lastError returns an extension object's last error. It only explains a wait, so it is empty if the object cannot be read.
func (c *Client) lastError(ctx context.Context, served objects.Type, namespace, name string) string {
	object, err := c.dynamic.Resource(served.GroupVersionResource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	status, err := objects.ReadExtension(object)
	if err != nil || status.LastError == nil {
		return ""
	}
	return status.LastError.String()
}

// inParallel calls do for each number below count, a few at a time.
func inParallel(count int, do func(i int)) {
	var running errgroup.Group
	running.SetLimit(parallelRequests)
	for i := range count {
		running.Go(func() error {
			do(i)
			return nil
		})
	}
	_ = running.Wait()
}
