package e2e

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const registriesKey = v1alpha1.AllowAnnotationPrefix + "registries"

// allowing takes lists' names and entries in turn, and returns the annotations that set them.
func allowing(pairs ...string) map[string]string {
	annotations := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		annotations[v1alpha1.AllowAnnotationPrefix+pairs[i]] = pairs[i+1]
	}
	return annotations
}

func (a *actor) annotate(t *testing.T, namespace string, annotations map[string]string) error {
	return a.patchNamespace(t, namespace, string(succeeds(json.Marshal(metav1.ObjectMeta{Annotations: annotations}))(t)))
}

func (a *actor) createAnnotatedSubnamespace(t *testing.T, parent, name string, annotations map[string]string) error {
	sub := &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.SubnamespaceSpec{Annotations: annotations}}
	return errorOf(a.copse.Subnamespaces(parent).Create(t.Context(), sub, create))
}

func podWithImage(image string) *corev1.Pod {
	result := pod("probe")
	result.Spec.Containers[0].Image = image
	return result
}

func (a *actor) tryImage(t *testing.T, namespace, image string) error {
	return errorOf(a.kube.CoreV1().Pods(namespace).Create(t.Context(), podWithImage(image), dryRun))
}

// isRefusedBy checks that an error is the refusal of a list that a namespace sets.
func isRefusedBy(err error, list, setter string, parts ...string) error {
	return failsWith(err, apierrors.IsForbidden, append(parts, "allow-list "+list+" of namespace "+setter+",")...)
}

// awaitImageRefused returns once the registries that setter lists keep an image out of a namespace.
func (a *actor) awaitImageRefused(t *testing.T, namespace, image, setter string) {
	t.Helper()
	eventually(t, func() error { return isRefusedBy(a.tryImage(t, namespace, image), "registries", setter, image) })
}

// parsed returns the object that a manifest describes, and a client for its type. It is much quicker than kubectl.
func (a *actor) parsed(t *testing.T, namespace, manifest string) (dynamic.ResourceInterface, *unstructured.Unstructured) {
	t.Helper()
	object := &unstructured.Unstructured{}
	check(t, yaml.Unmarshal([]byte("{"+manifest+"}"), object))
	if object.GetName() == "" {
		object.SetName("probe")
	}
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return a.dynamic.Resource(resource).Namespace(namespace), object
}

func (a *actor) tryCreate(t *testing.T, namespace, manifest string, options metav1.CreateOptions) error {
	t.Helper()
	client, object := a.parsed(t, namespace, manifest)
	return errorOf(client.Create(t.Context(), object, options))
}

// awaitAllowed returns once a namespace is Ready with these lists, each written as NAME@FROM=ENTRIES.
func (a *actor) awaitAllowed(t *testing.T, namespace string, want ...string) {
	t.Helper()
	awaitObject(t, a.copse.EffectiveHierarchyConfigs(namespace), namespace, func(view *v1alpha1.EffectiveHierarchyConfig) error {
		var got []string
		for _, list := range view.Status.Allowed {
			got = append(got, list.Name+"@"+list.From+"="+strings.Join(list.Entries, ","))
		}
		return errors.Join(equal(got, want), hasVerdict(view, "Ready", "Propagated"))
	})
}
