// Package certs looks after Copse's registration with the aggregation layer:
// the serving certificate, and the CA bundle by which kube-apiserver trusts it.
package certs

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Name is the name of Copse's APIService.
const Name = "v1alpha1." + v1alpha1.GroupName

// APIService holds the fields that Copse reads of its own APIService object.
type APIService struct {
	uid types.UID
	// caBundle is in base64.
	caBundle string
}

// OwnerReference returns a reference that makes the garbage collector delete an object along with the APIService.
func (s *APIService) OwnerReference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: objects.APIServices.GroupVersion().String(), Kind: "APIService", Name: Name, UID: s.uid}
}

// Watch follows the APIService, under the key Name, for as long as the manager runs.
func Watch(manager *watches.Manager, changed func()) *watches.Cache[APIService] {
	cache := watches.NewCache(func(objects.Key, *APIService, *APIService) { changed() }, changed)
	watches.Subscribe(manager, watches.Target{GroupResource: objects.APIServices.GroupResource(), Name: Name},
		watches.FromObject(func(_ objects.Type, object *unstructured.Unstructured) *APIService {
			caBundle, _, _ := unstructured.NestedString(object.Object, "spec", "caBundle")
			return &APIService{uid: object.GetUID(), caBundle: caBundle}
		}), cache)
	return cache
}
