package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"
)

var orphaning = metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}

func (a *actor) patchSubnamespace(ctx context.Context, parent, name, patch string) error {
	return errorOf(a.copse.Subnamespaces(parent).Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

// branch makes a Subnamespace that may be deleted with all below it, and one below it.
func (a *actor) branch(t *testing.T, root string) (middle, leaf string) {
	t.Helper()
	middle = unique("middle")
	a.apply(t, root, own("Subnamespace", middle, "{allowCascadingDeletion: true}"))
	return middle, a.subnamespace(t, middle)
}

// A namespace whose parent is gone keeps its copies, and is under no quota.
func TestTenantCannotCutANamespaceOffByDeletingItsParent(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	middle, kept := unique("middle"), unique("kept")
	tenant.apply(t, root, own("Subnamespace", middle, "{allowCascadingDeletion: true}"))
	tenant.apply(t, middle, own("Subnamespace", kept, "{deletionPolicy: Retain}"))
	check(t, failsWith(tenant.copse.Subnamespaces(root).Delete(t.Context(), middle, remove), apierrors.IsForbidden, "would be retained with no parent"))

	tenant.apply(t, middle, own("Subnamespace", kept, "{deletionPolicy: Delete}"))
	check(t, tenant.copse.Subnamespaces(root).Delete(t.Context(), middle, remove))
	// The namespace controller may come first to either, with the same result.
	check(t, equal(tenant.patchSubnamespace(t.Context(), middle, kept, `{"spec":{"deletionPolicy":"Retain"}}`) == nil, false))
	_ = tenant.copse.Subnamespaces(middle).Delete(t.Context(), kept, orphaning)
	awaitGone(t, admin.kube.CoreV1().Namespaces(), kept)
}

// The tenant could lift the finalizer as soon as the parent's deletion was admitted.
func TestTenantCannotCutANamespaceOffWithAFinalizer(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	middle, leaf := tenant.branch(t, root)
	check(t, tenant.patchSubnamespace(t.Context(), middle, leaf, `{"metadata":{"finalizers":["example.com/hold"]}}`))
	check(t, tenant.copse.Subnamespaces(middle).Delete(t.Context(), leaf, orphaning))
	check(t, failsWith(tenant.copse.Subnamespaces(root).Delete(t.Context(), middle, remove), apierrors.IsForbidden, "namespace "+leaf+" is below it"))
}

func TestTenantCannotCutANamespaceOffWhileItsParentsDeletionIsInFlight(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	for name, keep := range map[string]func(ctx context.Context, middle, leaf string) error{
		"retain": func(ctx context.Context, middle, leaf string) error {
			return tenant.patchSubnamespace(ctx, middle, leaf, `{"spec":{"deletionPolicy":"Retain"}}`)
		},
		"orphan": func(ctx context.Context, middle, leaf string) error {
			return tenant.copse.Subnamespaces(middle).Delete(ctx, leaf, orphaning)
		},
	} {
		t.Run(name, func(t *testing.T) {
			middle, leaf := tenant.branch(t, root)
			arrived, released := holdDeletion(t, middle)
			deleted := make(chan error, 1)
			go func() {
				deleted <- tenant.copse.Subnamespaces(root).Delete(t.Context(), middle, remove)
				arrived.open()
			}()
			arrived.hold(t.Context())
			waiting, giveUp := context.WithTimeout(t.Context(), time.Second)
			defer giveUp()
			kept := keep(waiting, middle, leaf)
			released.open()
			check(t, errors.Join(<-deleted, failsWith(kept, func(err error) bool { return !apierrors.IsForbidden(err) })))
			awaitGone(t, admin.kube.CoreV1().Namespaces(), leaf)
		})
	}
}

// holdDeletion installs a webhook at which a namespace's deletion waits, after Copse has decided on it.
func holdDeletion(t *testing.T, namespace string) (arrived, released gate) {
	t.Helper()
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		expect(t, json.NewDecoder(r.Body).Decode(&review))
		if review.Request == nil {
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: !*review.Request.DryRun}
		if review.Response.Allowed {
			arrived.open()
			released.hold(r.Context())
		}
		_ = json.NewEncoder(w).Encode(review) // kube-apiserver reports a broken answer
	}))
	t.Cleanup(webhook.Close)
	arrived, released = newGate(t), newGate(t)
	succeeds(admin.kube.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "hold.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			FailurePolicy: new(registrationv1.Ignore), TimeoutSeconds: new(int32(30)),
			ClientConfig:   registrationv1.WebhookClientConfig{URL: &webhook.URL, CABundle: succeeds(certutil.EncodeCertificates(webhook.Certificate()))(t)},
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Delete},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"namespaces"}},
			}},
		}},
	}, create))(t)
	eventually(t, func() error {
		return failsWith(admin.kube.CoreV1().Namespaces().Delete(t.Context(), namespace, metav1.DeleteOptions{DryRun: dryRun.DryRun}), func(error) bool { return true }, "hold.example.com")
	})
	return arrived, released
}
