package server

import (
	"context"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"copse.dev/copse/internal/engine/membership"
	"copse.dev/copse/internal/engine/quota"
	"copse.dev/copse/internal/server/webhook"
)

// sparingExpiry lets the RoleBinding with which Copse empties a namespace past every TreeQuota, which then counts it like any other.
// Otherwise previews that have filled a quota on RoleBindings could never expire. A tenant cannot
// make such a binding, because RBAC refuses it to anyone who lacks the rights of its ClusterRole.
type sparingExpiry struct{ webhook.Quota }

func (s sparingExpiry) Admit(ctx context.Context, write quota.Write) error {
	if write.Resource.GroupResource() != rbacv1.Resource("rolebindings") || write.Object.GetName() != membership.ExpiryRole {
		return s.Quota.Admit(ctx, write)
	}
	fields, err := write.Object.Fields()
	if err != nil {
		return err
	}
	var binding rbacv1.RoleBinding
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &binding); err != nil {
		return err
	}
	if membership.IsExpiryBinding(&binding) {
		return nil
	}
	return s.Quota.Admit(ctx, write)
}
