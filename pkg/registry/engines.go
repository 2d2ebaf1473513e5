package registry

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// memberships is what the registry needs of the membership engine. The methods are documented there.
type memberships interface {
	CheckCreate(ctx context.Context, sub *v1alpha1.Subnamespace, isDryRun bool) error
	Provide(ctx context.Context, sub *v1alpha1.Subnamespace) error
	CheckUpdate(ctx context.Context, sub, old *v1alpha1.Subnamespace, isDryRun bool) (done func(), err error)
	AwaitUpdate(ctx context.Context, sub, old *v1alpha1.Subnamespace)
	Release(ctx context.Context, sub *v1alpha1.Subnamespace, asksToOrphan bool, dryRun []string) (done func(), err error)
	Move(ctx context.Context, name, parent string, dryRun []string) (v1alpha1.NamespaceMoveStatus, error)
	MyNamespace(ctx context.Context, name string) ([]v1alpha1.MyNamespace, error)
	MyNamespaces(ctx context.Context, within objects.Subtree, isSelected func(*v1alpha1.MyNamespace) bool) ([]v1alpha1.MyNamespace, error)
	Summarize(ctx context.Context, mine []v1alpha1.MyNamespace) error
}

// budgets is what the registry needs of the quota engine.
type budgets interface {
	AppliedIf(ctx context.Context, namespace string, isWanted func(*metav1.ObjectMeta) bool) ([]v1alpha1.AppliedQuota, error)
}

// storeUsage is what the registry needs of caps.Usage.
type storeUsage interface {
	Admit(ctx context.Context, resource string, next, old metav1.Object) (done func(revision uint64), err error)
}

// checks is what the registry needs of the readiness engine.
type checks interface {
	CatchUp(ctx context.Context, key objects.Key) error
}
