package cli

import (
	"context"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

const (
	// pageSize is how many objects one request lists, as in kubectl.
	pageSize = 500

	// listCost and watchCost say how many objects take about as much work as one more list, or one more watch.
	listCost, watchCost = 10, 100
)

// readPlan says where a type is listed in order to cover some namespaces.
type readPlan struct {
	resource schema.GroupVersionResource
	// places holds those namespaces, or only metav1.NamespaceAll.
	places []string
	// objects is how many the cluster has, if it is listed as a whole.
	objects int
}

func (p readPlan) isClusterWide() bool { return slices.Equal(p.places, []string{metav1.NamespaceAll}) }

// planRead chooses one cluster-wide request over one for each namespace if the caller has the right, and the objects that it
// would read in vain cost less than the requests that it saves. It takes objects to be spread evenly over the cluster's namespaces.
func (c *cluster) planRead(ctx context.Context, resource schema.GroupVersionResource, namespaces []string, requestCost int) readPlan {
	oneByOne := readPlan{resource: resource, places: namespaces}
	if len(namespaces) <= parallelReads {
		return oneByOne
	}
	objects, isKnown := c.countEverywhere(ctx, resource)
	if !isKnown {
		return oneByOne
	}
	saved, inVain := requestCost*len(namespaces), objects
	if inVain > saved {
		all, _ := c.countEverywhere(ctx, corev1.SchemeGroupVersion.WithResource("namespaces"))
		if all > 0 {
			inVain = int(float64(objects) * float64(all-len(namespaces)) / float64(all))
		}
	}
	if inVain > saved {
		return oneByOne
	}
	return readPlan{resource: resource, places: []string{metav1.NamespaceAll}, objects: objects}
}

// countEverywhere asks for the metadata of one object, which comes with the number of the others.
func (c *cluster) countEverywhere(ctx context.Context, resource schema.GroupVersionResource) (count int, isKnown bool) {
	client, err := c.metadataClient()
	if err != nil {
		return 0, false
	}
	first, err := client.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil || first.Continue != "" && first.RemainingItemCount == nil {
		return 0, false
	}
	return len(first.Items) + int(ptr.Deref(first.RemainingItemCount, 0)), true
}

// may asks kube-apiserver whether the caller has a right. An empty namespace or name stands for all.
func (c *cluster) may(ctx context.Context, verb string, resource schema.GroupResource, namespace, name string) (bool, error) {
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: verb, Group: resource.Group, Resource: resource.Resource, Namespace: namespace, Name: name}
	review, err := c.kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// mayEverywhere reports whether the caller is known to have a right cluster-wide.
func (c *cluster) mayEverywhere(ctx context.Context, verb string, resource schema.GroupResource) bool {
	isAllowed, _ := c.may(ctx, verb, resource, metav1.NamespaceAll, "")
	return isAllowed
}

// listPages reads a list a page at a time. read takes one page, and returns its length and its continue token.
// If onPage is not nil, it is told each page's length.
func listPages(options metav1.ListOptions, onPage func(length int), read func(metav1.ListOptions) (length int, next string, err error)) error {
	options.Limit = pageSize
	for {
		length, next, err := read(options)
		if err != nil {
			return err
		}
		if onPage != nil {
			onPage(length)
		}
		if next == "" {
			return nil
		}
		options.Continue = next
	}
}

// readAsPlanned is readEach over a plan's places, with progress on a terminal. list passes onPage to listPages.
func readAsPlanned[T any](
	ctx context.Context, errOut *terminal, plan readPlan, list func(ctx context.Context, namespace string, onPage func(length int)) ([]T, error),
) (items []T, forbidden []string, err error) {
	defer errOut.clearStatus()
	activity := "Listing " + plan.resource.Resource
	if plan.isClusterWide() {
		count := errOut.startCount(activity, plan.objects, "in the cluster")
		return readEach(ctx, plan.places, func(ctx context.Context, namespace string) ([]T, error) { return list(ctx, namespace, count.add) })
	}
	count := errOut.startCount(activity, len(plan.places), "namespaces")
	return readEach(ctx, plan.places, func(ctx context.Context, namespace string) ([]T, error) {
		defer count.add(1)
		return list(ctx, namespace, nil)
	})
}

// findSubtree is subtree, with progress on a terminal.
func (c *cluster) findSubtree(ctx context.Context, errOut *terminal) (forest, error) {
	errOut.showStatus("Finding the namespaces below %s", c.namespace)
	defer errOut.clearStatus()
	return c.subtree(ctx, c.namespace)
}
