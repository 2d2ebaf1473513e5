// Package hnc translates the objects of the Hierarchical Namespace Controller into
// Copse's. It is pure: objects in, a plan out.
package hnc

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	strictjson "sigs.k8s.io/json"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// These are names that HNC uses.
const (
	Group = "hnc.x-k8s.io"
	// Namespace is where HNC's manifests install it.
	Namespace = "hnc-system"
	// InheritedFromLabel marks the copies that HNC made.
	InheritedFromLabel = Group + "/inherited-from"

	subnamespaceOfAnnotation = Group + "/subnamespace-of"
	managedByAnnotation      = Group + "/managed-by"
	depthLabelSuffix         = ".tree." + Group + "/depth"
)

// GroupVersion is the only API version that HNC 1.x serves.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha2"}

type object[Spec any] struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec   Spec `json:"spec"`
	Status struct {
		// State is set only on a SubnamespaceAnchor.
		State      string             `json:"status"`
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

type pair struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

type managedKeys struct {
	Labels      []pair `json:"labels"`
	Annotations []pair `json:"annotations"`
}

type hierarchySpec struct {
	managedKeys

	Parent                 string `json:"parent"`
	AllowCascadingDeletion bool   `json:"allowCascadingDeletion"`
}

type configSpec struct {
	Resources []struct {
		Group    string                   `json:"group"`
		Resource string                   `json:"resource"`
		Mode     v1alpha1.PropagationMode `json:"mode"`
	} `json:"resources"`
}

type quotaSpec struct {
	// Hard has pointers, so that a limit with no value is not read as zero.
	Hard map[corev1.ResourceName]*resource.Quantity `json:"hard"`
}

// State is what is known of a cluster that HNC manages. The zero value is empty.
type State struct {
	// Complete says that the whole cluster was read, so a namespace that was not added does not exist.
	Complete bool

	// These maps are keyed by namespace/name, so that the later of two objects wins, as with kubectl apply.
	namespaces  map[string]*metav1.PartialObjectMetadata
	hierarchies map[string]*object[hierarchySpec]
	anchors     map[string]*object[managedKeys]
	configs     map[string]*object[configSpec]
	quotas      map[string]*object[quotaSpec]
	managers    map[string]*appsv1.Deployment
	bindings    map[string]*rbacv1.RoleBinding
	roles       map[string]*rbacv1.Role

	// finalized holds the annotations of each object that has a finalizer, and copied names the sources that have a copy.
	finalized map[ObjectKey]map[string]string
	copied    sets.Set[ObjectKey]

	notes []Note
}

// Add records one object of the input. It ignores kinds that do not matter to the import.
func (s *State) Add(item *unstructured.Unstructured) error {
	if err := s.add(item); err != nil {
		return fmt.Errorf("%s: %w", describe(item.GetKind(), item), err)
	}
	return nil
}

func (s *State) add(item *unstructured.Unstructured) error {
	kind := item.GroupVersionKind()
	plural, _ := meta.UnsafeGuessKindToResource(kind) // files give no plural; with a cluster, AddMetadata is called again
	s.AddMetadata(plural.GroupResource(), item)
	switch kind.GroupKind() {
	case schema.GroupKind{Kind: "Namespace"}:
		item = item.DeepCopy()
		item.SetNamespace("") // kustomize may have set one
		return store(&s.namespaces, item)
	case schema.GroupKind{Group: rbacv1.GroupName, Kind: "RoleBinding"}:
		return store(&s.bindings, item)
	case schema.GroupKind{Group: rbacv1.GroupName, Kind: "Role"}, schema.GroupKind{Group: rbacv1.GroupName, Kind: "ClusterRole"}:
		return store(&s.roles, item)
	case schema.GroupKind{Group: appsv1.GroupName, Kind: "Deployment"}:
		if item.GetNamespace() == Namespace || strings.Contains(item.GetName(), "hnc-controller-manager") {
			return store(&s.managers, item)
		}
	}
	switch {
	case kind.Group != Group && !slices.Contains(kinds, kind.Kind):
		return nil
	case kind.GroupVersion() != GroupVersion:
		return fmt.Errorf("apiVersion is %q; only %s can be read", item.GetAPIVersion(), GroupVersion)
	case kind.Kind == "HNCConfiguration":
		return storeOwn(s, &s.configs, item, "config")
	case item.GetNamespace() == "":
		return fmt.Errorf("metadata.namespace is missing; set it, or pass --namespace")
	case kind.Kind == "HierarchyConfiguration":
		return storeOwn(s, &s.hierarchies, item, "hierarchy")
	case kind.Kind == "SubnamespaceAnchor":
		return storeOwn(s, &s.anchors, item, item.GetName())
	case kind.Kind == "HierarchicalResourceQuota":
		return storeOwn(s, &s.quotas, item, item.GetName())
	}
	return fmt.Errorf("kind must be one of %s", strings.Join(kinds, ", "))
}

var kinds = []string{"HNCConfiguration", "HierarchyConfiguration", "SubnamespaceAnchor", "HierarchicalResourceQuota"}

func store[T any](into *map[string]*T, item *unstructured.Unstructured) error {
	typed := new(T)
	if _, err := decode(item.Object, typed); err != nil {
		return err
	}
	if *into == nil {
		*into = map[string]*T{}
	}
	(*into)[item.GetNamespace()+"/"+item.GetName()] = typed
	return nil
}

// storeOwn stores one of HNC's objects, and reports the fields that the import does not know.
func storeOwn[Spec any](s *State, into *map[string]*object[Spec], item *unstructured.Unstructured, name string) error {
	switch {
	case item.GetName() == "":
		return fmt.Errorf("metadata.name is missing; set it")
	case item.GetName() != name:
		return fmt.Errorf("metadata.name must be %q, the only one that HNC reads", name)
	}
	if err := store(into, item); err != nil {
		return err
	}
	var known struct {
		metav1.TypeMeta

		Metadata json.RawMessage `json:"metadata"`
		Spec     Spec            `json:"spec"`
		Status   json.RawMessage `json:"status"`
	}
	unknown, err := decode(item.Object, &known)
	for _, field := range unknown {
		s.notes = append(s.notes, Note{About: describe(item.GetKind(), item), Text: field.Error() + " has no equivalent, and is left out"})
	}
	return err
}

func decode(fields map[string]any, into any) (unknown []error, err error) {
	encoded, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	return strictjson.UnmarshalStrict(encoded, into)
}

func (s *State) namespace(name string) *metav1.PartialObjectMetadata { return s.namespaces["/"+name] }

// hierarchy returns a namespace's HierarchyConfiguration, or an empty one if it has none.
func (s *State) hierarchy(namespace string) *object[hierarchySpec] {
	return cmp.Or(s.hierarchies[namespace+"/hierarchy"], &object[hierarchySpec]{})
}

func describe(kind string, item metav1.Object) string {
	return strings.TrimSpace(kind + " " + strings.TrimPrefix(item.GetNamespace()+"/"+item.GetName(), "/"))
}
