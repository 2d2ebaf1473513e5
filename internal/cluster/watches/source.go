package watches

import (
	"context"
	"errors"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"copse.dev/copse/internal/core/objects"
)

// clients has a client for each form.
type clients struct {
	metadata metadata.Interface
	builtIn  rest.Interface
	dynamic  dynamic.Interface
}

func newClients(host *rest.Config) (clients, error) {
	protobuf := rest.CopyConfig(host)
	protobuf.ContentType, protobuf.NegotiatedSerializer = runtime.ContentTypeProtobuf, scheme.Codecs.WithoutConversion()
	ofMetadata, metadataErr := metadata.NewForConfig(host)
	ofBuiltIn, builtInErr := rest.UnversionedRESTClientFor(protobuf)
	ofAny, dynamicErr := dynamic.NewForConfig(host)
	return clients{ofMetadata, ofBuiltIn, ofAny}, errors.Join(metadataErr, builtInErr, dynamicErr)
}

func (c clients) source(of objects.Type, target Target, needed form) *cache.ListWatch {
	switch {
	case needed == asMetadata:
		return listWatch(c.metadata.Resource(of.GroupVersionResource).Namespace(target.Namespace), target)
	case needed == asBuiltIn && isBuiltIn(of):
		return listWatch(builtInSource{c.builtIn, of, target.Namespace}, target)
	}
	return listWatch(c.dynamic.Resource(of.GroupVersionResource).Namespace(target.Namespace), target)
}

type listerWatcher[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// listWatch narrows a client to a target's name and labels.
func listWatch[List runtime.Object](client listerWatcher[List], target Target) *cache.ListWatch {
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		if target.Name != "" {
			options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, target.Name).String()
		}
		options.LabelSelector = target.Labels
		return options
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, narrow(options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return client.Watch(ctx, narrow(options))
		},
	}
}

func isBuiltIn(of objects.Type) bool {
	return of.Version == "v1" && scheme.Scheme.Recognizes(of.GroupVersion().WithKind(of.Kind))
}

// builtInSource lists and watches any built-in type.
type builtInSource struct {
	client    rest.Interface
	of        objects.Type
	namespace string
}

func (s builtInSource) request(options metav1.ListOptions) *rest.Request {
	root := "/api"
	if s.of.Group != "" {
		root = path.Join("/apis", s.of.Group)
	}
	return s.client.Get().AbsPath(root, s.of.Version).NamespaceIfScoped(s.namespace, s.namespace != "").Resource(s.of.Resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (s builtInSource) List(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	return s.request(options).Do(ctx).Get()
}

func (s builtInSource) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return s.request(options).Watch(ctx)
}
