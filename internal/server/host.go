package server

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/teardown"
	"copse.dev/copse/internal/cluster/watches"
)

// host is the cluster that Copse serves.
type host struct {
	typed    kubernetes.Interface
	dynamic  dynamic.Interface
	metadata metadata.Interface
	teardown *teardown.Client
	watches  *watches.Manager
	forest   *forest.Forest
	rights   access.Reviewer
	events   record.EventRecorder
	// user is the name under which the cluster knows Copse.
	user string
}

// connect returns the host. Its watches end with ctx.
func connect(ctx context.Context, kubeconfig, ownNamespace string, forestChanged func(forest.Change)) (*host, error) {
	config, err := rest.InClusterConfig()
	if kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("finding the cluster (outside a pod, set --kubeconfig): %w", err)
	}
	config.QPS = -1 // the number of workers bounds the load, and the host's priority and fairness shares it out
	// kube-apiserver would compress each event of a watch by itself, which costs both sides more than it saves within a cluster.
	config.DisableCompression = true
	h := &host{forest: forest.New(ownNamespace, forestChanged)}
	if h.typed, err = kubernetes.NewForConfig(config); err != nil {
		return nil, fmt.Errorf("making the client: %w", err)
	}
	if h.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, fmt.Errorf("making the dynamic client: %w", err)
	}
	if h.metadata, err = metadata.NewForConfig(config); err != nil {
		return nil, fmt.Errorf("making the metadata client: %w", err)
	}
	if h.teardown, err = teardown.New(config); err != nil {
		return nil, fmt.Errorf("making the client that empties namespaces: %w", err)
	}
	self, err := h.typed.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("asking the cluster who Copse is: %w", err)
	}
	h.user, h.rights = self.Status.UserInfo.Username, access.Reviewer{Reviews: h.typed.AuthorizationV1().SubjectAccessReviews()}

	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: h.typed.CoreV1().Events("")})
	h.events = events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "copse"})
	h.watches, err = watches.NewManager(ctx, config)
	return h, err
}

// serves reports whether the cluster has a type.
func (h *host) serves(ctx context.Context, resource schema.GroupVersionResource) (bool, error) {
	found, err := h.watches.Resolve(ctx, resource.GroupResource())
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("asking the cluster whether it serves %s: %w", resource.GroupResource(), err)
	}
	return found.GroupVersionResource == resource, nil
}

// treeNamespace reads a namespace consistently, and answers NotFound if it is in no tree.
func (h *host) treeNamespace(ctx context.Context, name string) (metav1.Object, error) {
	namespace, err := h.typed.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if _, inTree := h.forest.Rules().ParentOf(&namespace.ObjectMeta); !inTree {
		return nil, apierrors.NewNotFound(corev1.Resource("namespaces"), name)
	}
	return namespace, nil
}
