package server

import (
	"context"
	"fmt"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// probeRenewals returns nil if a tenant could renew a Subnamespace now: the store is the
// cluster's own, answers and has room, and kube-apiserver gets through to some replica.
func (e *engines) probeRenewals(ctx context.Context) error {
	for _, check := range []func(context.Context) error{e.store.Guard.AwaitHost, e.store.Guard.Confirm, e.store.Space.Full} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	discovery := e.host.typed.Discovery().RESTClient().Get().AbsPath("/apis", v1alpha1.SchemeGroupVersion.String()).MaxRetries(0)
	if err := discovery.Do(ctx).Error(); err != nil {
		return fmt.Errorf("reaching Copse through kube-apiserver: %w", err)
	}
	return nil
}
