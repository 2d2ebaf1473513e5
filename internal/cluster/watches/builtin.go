package watches

import (
	"context"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/core/objects"
)

func newBuiltInClient(host *rest.Config) (rest.Interface, error) {
	config := rest.CopyConfig(host)
	config.ContentType, config.NegotiatedSerializer = runtime.ContentTypeProtobuf, scheme.Codecs.WithoutConversion()
	return rest.UnversionedRESTClientFor(config)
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
