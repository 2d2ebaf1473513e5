package propagation

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"

	"copse.dev/copse/internal/core/copies"
)

// nameContests bounds how often Copse takes a copy's name back from a tenant who keeps creating it.
const nameContests = 10

// recreate deletes the existing object and creates the copy anew, when an update is refused or would not work.
func (e *Engine) recreate(ctx context.Context, client dynamic.ResourceInterface, namespace string, s copies.Step, content *unstructured.Unstructured, refusal error) (*unstructured.Unstructured, error) {
	// A finalizer on a custom resource is how its controller says that something else goes with it, such as a database.
	isCustom := !scheme.Scheme.IsGroupRegistered(s.Type.Group)
	if s.Existing.HoldsData || isCustom && s.Existing.HasFinalizers {
		return nil, fmt.Errorf("it cannot be updated, and recreating it could lose data; save that data and have a cluster admin delete the copy, or give the source another name: %w", refusal)
	}
	if digest, found := e.recreated.Get(s.Existing.UID); found && digest == s.Digest() {
		return nil, fmt.Errorf("Copse recreated the copy, and a webhook or a controller changed it again; make that webhook or controller skip copies: %w", refusal)
	}
	// The dry run is skipped for another source's copy, which the namespace loses in any case.
	if !s.Existing.IsCopy || s.Existing.From == s.From {
		if err := e.tryCreate(ctx, client, namespace, content); err != nil {
			return nil, err
		}
	}
	if err := withdraw(ctx, client, s); err != nil {
		return nil, err
	}
	created, err := createAgain(ctx, client, s, content)
	if err == nil {
		e.recreated.Add(created.GetUID(), s.Digest())
	}
	return created, err
}

// createAgain creates the new copy, and deletes any object that has taken its name since the old one went. That
// object would have been refused a moment earlier, and as a conflict it would keep the copy out for good.
func createAgain(ctx context.Context, client dynamic.ResourceInterface, s copies.Step, content *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	for contest := 0; ; contest++ {
		created, err := client.Create(ctx, content, metav1.CreateOptions{FieldManager: copies.FieldManager})
		if !apierrors.IsAlreadyExists(err) || contest == nameContests {
			return created, err
		}
		live, readErr := client.Get(ctx, s.Name, metav1.GetOptions{})
		if readErr != nil {
			return nil, readErr
		}
		s.Existing = copies.ObjectOf(s.Type, live)
		if s.Existing.IsCopy {
			return nil, err
		}
		if err := withdraw(ctx, client, s); err != nil {
			return nil, err
		}
	}
}

// tryCreate returns the error that a new copy would meet once the old one is gone. An admission
// policy answers Invalid just as an immutable field does, and an old copy is better than none.
func (e *Engine) tryCreate(ctx context.Context, client dynamic.ResourceInterface, namespace string, content *unstructured.Unstructured) error {
	_, refusal := client.Create(ctx, content.DeepCopy(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if refusal == nil || apierrors.IsAlreadyExists(refusal) {
		return nil
	}
	// A ResourceQuota's refusal has no type of its own.
	if !apierrors.IsForbidden(refusal) || !strings.Contains(refusal.Error(), "exceeded quota") {
		return refusal
	}
	// A quota that is just full has room once the old copy is gone. One that is past its limit does not.
	quotas, err := e.Host.Resource(corev1.SchemeGroupVersion.WithResource("resourcequotas")).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("reading the ResourceQuotas: %w", err)
	}
	for _, item := range quotas.Items {
		var quota corev1.ResourceQuota
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &quota); err != nil {
			return fmt.Errorf("reading the ResourceQuota %s: %w", item.GetName(), err)
		}
		_, exceeded := quotamath.LessThanOrEqual(quota.Status.Used, quota.Status.Hard)
		for _, name := range exceeded {
			if strings.Contains(refusal.Error(), string(name)+"=") {
				return refusal
			}
		}
	}
	return nil
}
