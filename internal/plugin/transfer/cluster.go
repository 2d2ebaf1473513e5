// Package transfer saves a subtree of namespaces, restores it, and moves it between clusters, with the caller's own rights.
//
// Each step looks at what is there before it writes, so any of them can be run again after a kill.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/pkg/generated/clientset/versioned"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
	"copse.dev/copse/pkg/lifecycle"
)

const (
	parallelRequests = 16
	// catchUpTime is how long a write is retried while something that it depends on is still being set up.
	catchUpTime = 15 * time.Second
)

// Options are the flags of the commands snapshot, restore and transfer.
type Options struct {
	// Parent, if set, replaces the parent of the subtree's top namespace. "" makes that namespace a root.
	Parent *string
	// IntoExisting accepts namespaces in the target that a restore did not make.
	IntoExisting bool
	// SkipUnreadable continues even if some types cannot be listed.
	SkipUnreadable bool
	// WithoutVolumeData continues even if there are PersistentVolumeClaims, whose data is not saved.
	WithoutVolumeData bool
	// WithoutOwnedData leaves out the Secrets and ConfigMaps that a controller owns.
	WithoutOwnedData bool
	// WithoutMachineState continues even if there are Workers of Gardener's, whose machines are not saved.
	WithoutMachineState bool
	SkipQuotaCheck      bool
	// Wait waits until everything that was ready when it was saved is ready again.
	Wait         bool
	DeleteSource bool
	DryRun       bool
}

// Reporter shows what is going on. It may be called concurrently, with any text, and with the same warning twice.
type Reporter interface {
	Step(text string)
	Warn(text string)
}

// Cluster holds the caller's clients for one cluster.
type Cluster struct {
	Lifecycle *lifecycle.Client

	kube  kubernetes.Interface
	copse tenancyclient.TenancyV1alpha1Interface
	kinds *client.Resolver
	// lister is a client that hides warnings, because it lists every type, deprecated ones too.
	lister dynamic.Interface
	report Reporter
}

// Connect builds the clients for a cluster. It sends no request.
func Connect(config *rest.Config, options lifecycle.Options, report Reporter) (*Cluster, error) {
	options.WithoutMachineState = true // this package refuses Workers itself, before it writes anything
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.Wrap(limitInFlight(maxInFlight))
	quiet := rest.CopyConfig(config)
	quiet.WarningHandlerWithContext = rest.NoWarnings{}

	kube, kubeErr := kubernetes.NewForConfig(config)
	copse, copseErr := versioned.NewForConfig(config)
	objects, objectsErr := dynamic.NewForConfig(config)
	lister, listerErr := dynamic.NewForConfig(quiet)
	if err := errors.Join(kubeErr, copseErr, objectsErr, listerErr); err != nil {
		return nil, err
	}
	return &Cluster{
		Lifecycle: lifecycle.New(objects, kube.DiscoveryClient, options),
		kube:      kube, copse: copse.TenancyV1alpha1(), lister: lister, report: report,
		kinds: &client.Resolver{Dynamic: objects, Discovery: kube.DiscoveryClient},
	}, nil
}

// problems gathers every failure of a step, so that one hides no other. It is safe for concurrent use.
type problems struct {
	mu     sync.Mutex // guards byText
	byText map[string]error
}

func (p *problems) add(err error) {
	if err == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byText == nil {
		p.byText = map[string]error{}
	}
	p.byText[err.Error()] = err
}

// err returns one error that lists the problems under a heading, one to a line, or nil if there are none.
func (p *problems) err(heading string) error {
	const most = 50
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.byText) == 0 {
		return nil
	}
	lines := slices.Sorted(maps.Keys(p.byText))
	for i, line := range lines {
		lines[i] = strings.ReplaceAll(line, "\n", " ")
	}
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("and %d more", len(lines)-most))
	}
	return fmt.Errorf("%s:\n%s", heading, strings.Join(lines, "\n"))
}

// forEach calls do for every item, at most limit at a time, and adds the errors to found. Waits pass -1 (no limit), so that none holds up another.
func forEach[T any](found *problems, limit int, items []T, do func(T) error) {
	var group errgroup.Group
	group.SetLimit(limit)
	for _, item := range items {
		group.Go(func() error {
			found.add(do(item))
			return nil
		})
	}
	_ = group.Wait() // none returns an error
}

// retryTransient retries a write, for up to catchUpTime, while it fails with an error that is transient in a new namespace.
func retryTransient(ctx context.Context, write func() error) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, catchUpTime, true, func(context.Context) (bool, error) {
		err = write()
		return err == nil || !isTransient(err), nil
	})
	return err
}

func isTransient(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) ||
		lacksAccount(err) || apierrors.IsForbidden(err) && strings.Contains(err.Error(), "status unknown for quota")
}

func lacksAccount(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "error looking up service account")
}

// isNotFoundOrForbidden reports whether an error is NotFound or Forbidden. A tenant is told Forbidden whether or not a namespace exists.
func isNotFoundOrForbidden(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}

// may reports whether the caller has a right. The resource may end in a subresource, as in an RBAC rule.
func (c *Cluster) may(ctx context.Context, right access.Right) (bool, error) {
	resource, subresource, _ := strings.Cut(right.Resource.Resource, "/")
	review, err := c.kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: right.Verb, Group: right.Resource.Group, Resource: resource, Subresource: subresource, Namespace: right.Namespace, Name: right.Name,
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("asking whether you may %s: %w", right, err)
	}
	return review.Status.Allowed, nil
}

// rights is the set of permissions that a step will need.
type rights map[access.Right]bool

func (r rights) need(resource schema.GroupResource, namespace string, verbs ...string) {
	for _, verb := range verbs {
		r[access.Right{Verb: verb, Resource: resource, Namespace: namespace}] = true
	}
}

func (c *Cluster) checkRights(ctx context.Context, found *problems, where string, needed rights) {
	forEach(found, parallelRequests, slices.Collect(maps.Keys(needed)), func(right access.Right) error {
		if allowed, err := c.may(ctx, right); err != nil || allowed {
			return err
		}
		if resource, subresource, isSub := strings.Cut(right.Resource.Resource, "/"); isSub {
			right.Verb, right.Resource.Resource = right.Verb+" the "+subresource+" of", resource
		}
		return fmt.Errorf("in the %s, you may not %s; ask an admin to grant you that permission, or to run this command", where, right)
	})
}

// Count formats a number with its noun, such as "1 object" or "2 objects".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
