// Package lifecycle reconciles, awaits, deletes, migrates, saves and restores objects of any kind.
//
// It uses Gardener's extension protocol for the objects that follow it: those of the group
// extensions.gardener.cloud, and custom resources with a status.lastOperation. For all other
// objects it uses ordinary Kubernetes requests.
//
// An object that is passed in needs only its apiVersion, kind, namespace and name, and is not
// changed. Every wait lasts until its context ends, and requires permission to list and to watch.
package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/objects"
)

// Options tune a Client. The zero value is ready to use.
type Options struct {
	// SevereThreshold is how long an error may last before it ends a wait. The default is 30 s.
	SevereThreshold time.Duration
	// Progress, if set, is told what a wait is waiting for, each time that changes.
	// It may be called concurrently. The message can hold any text that a controller wrote.
	Progress func(object *unstructured.Unstructured, message string)
	// WithoutMachineState lets Migrate, Save and Restore take Gardener's Workers, although their machines stay behind.
	WithoutMachineState bool
}

// Client acts on one cluster. It is safe for concurrent use.
type Client struct {
	kinds   *client.Resolver
	options Options
}

// New returns a Client. It sends no request.
func New(objects dynamic.Interface, served discovery.ServerResourcesInterfaceWithContext, options Options) *Client {
	options.SevereThreshold = cmp.Or(options.SevereThreshold, 30*time.Second)
	if options.Progress == nil {
		options.Progress = func(*unstructured.Unstructured, string) {}
	}
	return &Client{kinds: &client.Resolver{Dynamic: objects, Discovery: served}, options: options}
}

// Result is the outcome for one object of a bulk call.
type Result struct {
	// Object is the object as it was listed.
	Object *unstructured.Unstructured
	Err    error
}

// Each runs a step, such as Delete or Migrate, on every object of a kind that matches. An empty
// namespace means all, and a nil predicate matches all. The steps run at once, so that one that is
// stuck holds up no other; the client's own limits space their requests. There is a result for each
// object, in the server's order. The error is only that of listing them.
func (c *Client) Each(
	ctx context.Context, kind schema.GroupVersionKind, namespace string,
	matches func(*unstructured.Unstructured) bool, step func(context.Context, *unstructured.Unstructured) error,
) ([]Result, error) {
	client, err := c.kinds.For(ctx, objects.Ref(kind, namespace, ""))
	if err != nil {
		return nil, err
	}
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", client.GroupResource, err)
	}
	var results []Result
	for i := range list.Items {
		if object := &list.Items[i]; matches == nil || matches(object) {
			results = append(results, Result{Object: object})
		}
	}
	var running sync.WaitGroup
	for i := range results {
		running.Go(func() { results[i].Err = step(ctx, results[i].Object) })
	}
	running.Wait()
	return results, nil
}

// act calls do with the client for an object's type, and adds the object's name to any error.
func (c *Client) act(ctx context.Context, object *unstructured.Unstructured, do func(client.Resource) error) error {
	client, err := c.kinds.For(ctx, object)
	switch {
	case err != nil:
	case object.GetName() == "" || client.Namespaced && object.GetNamespace() == "":
		err = errUnnamed
	default:
		err = do(client)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", objects.Name(object), err)
	}
	return nil
}
