package server

import (
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/server/etcd"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// whileStoreIsLost serves only what it takes to restore the store, and to finish deleting namespaces:
// reads of the stored kinds, and writes by those who hold the right cluster-wide. Views get a 503, since they would be falsely empty.
func whileStoreIsLost(next http.Handler, guard *etcd.Guard, rights access.Reviewer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		if info == nil || !info.IsResourceRequest || info.Resource == "mynamespaces" {
			next.ServeHTTP(w, r)
			return
		}
		isServed, loss := slices.Contains(objects.StoredResources, info.Resource), guard.Loss()
		if !isServed {
			loss = guard.AwaitHost(r.Context()) // a view from before a restore of the cluster must not pass for current
		}
		if loss == nil {
			next.ServeHTTP(w, r)
			return
		}
		if who, _ := request.UserFrom(r.Context()); isServed && r.Method != http.MethodGet {
			// If the review fails, the loss is still the best thing to say.
			isServed, _ = rights.Allows(r.Context(), who, access.Right{Verb: info.Verb, Resource: v1alpha1.Resource(info.Resource)})
		}
		if !isServed {
			writeStatus(w, apierrors.NewServiceUnavailable(loss.Error()))
			return
		}
		warning.AddWarning(r.Context(), "", loss.Error())
		next.ServeHTTP(w, r)
	})
}

// whileStoreIsFull gives the cure with each write of a stored kind that a full etcd refuses. An update gets
// it as a warning and goes on, since one that takes off the last finalizer is a delete, which etcd still takes.
func whileStoreIsFull(next http.Handler, space *etcd.Space) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		if info == nil || !slices.Contains(objects.StoredResources, info.Resource) || info.Subresource != "" || !slices.Contains([]string{"create", "update", "patch"}, info.Verb) {
			next.ServeHTTP(w, r)
			return
		}
		full := space.Full(r.Context())
		if full != nil && info.Verb == "create" {
			writeStatus(w, apierrors.NewServiceUnavailable(full.Error()))
			return
		}
		if full != nil {
			warning.AddWarning(r.Context(), "", full.Error())
		}
		next.ServeHTTP(w, r)
	})
}

// guardedByStore serves the API as far as the state of the store allows, and the self-checks in any state.
func (e *engines) guardedByStore(api http.Handler) http.Handler {
	return e.withSelfChecks(whileStoreIsLost(whileStoreIsFull(api, e.store.Space), e.store.Guard, e.host.rights))
}

func writeStatus(w http.ResponseWriter, err *apierrors.StatusError) {
	status := responsewriters.ErrorToAPIStatus(err)
	responsewriters.WriteRawJSON(int(status.Code), status, w)
}

// confirming is the informers' transport. It has the guard confirm the store after each successful
// response, because an informer would take a list of a lost store for the deletion of everything.
type confirming struct {
	http.RoundTripper
	guard *etcd.Guard
}

func confirmingConfig(loopback *rest.Config, guard *etcd.Guard) *rest.Config {
	config := rest.CopyConfig(loopback)
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return confirming{next, guard} })
	return config
}

func (c confirming) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.RoundTripper.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	if err := c.guard.Confirm(r.Context()); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

// reportWritesToGuard reports an informer's events to the guard, which raises the store's mark after each change of a spec, and each renewal.
func reportWritesToGuard(guard *etcd.Guard, informer cache.SharedIndexInformer) {
	saw := func(item any, isEdit bool) {
		if object, ok := item.(metav1.Object); ok {
			guard.ObserveWrite(int64(objects.Revision(object.GetResourceVersion())), isEdit)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(item any, isInitial bool) { saw(item, !isInitial) },
		UpdateFunc: func(old, item any) {
			before, after := old.(metav1.Object), item.(metav1.Object)
			isRenewal := before.GetAnnotations()[v1alpha1.RenewAnnotation] != after.GetAnnotations()[v1alpha1.RenewAnnotation]
			saw(item, isRenewal || before.GetGeneration() != after.GetGeneration())
		},
		DeleteFunc: func(item any) { saw(item, true) },
	})
	utilruntime.Must(err)
}
