package binding

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
)

// ExplainRemoteInventory says why the inventory cannot be read from another API server. A watch reports each reason only
// once in a row, so each cause has its own. None is TypeNotFound, which would mean that there
// are no clusters: a 404 may also come from a wrong address, or from a proxy on the way.
func ExplainRemoteInventory(target watches.Target, err error) objects.WatchProblem {
	const server = "the API server in --inventory-kubeconfig"
	problem := func(reason, format string, args ...any) objects.WatchProblem {
		return objects.WatchProblem{Reason: reason, Message: fmt.Sprintf(format, args...)}
	}
	var status apierrors.APIStatus
	switch {
	case apierrors.IsUnauthorized(err):
		return problem("InventoryUnauthorized", "%s does not accept the credentials in that file; renew them", server)
	case apierrors.IsForbidden(err):
		where := "cluster-wide"
		if target.Namespace != "" {
			where = "in the namespace " + target.Namespace
		}
		return problem("InventoryForbidden", "%s denied access; allow the kubeconfig's user to list and watch %s %s: %v", server, target.GroupResource, where, err)
	case apierrors.IsNotFound(err):
		return problem("InventoryNotServed", "%s does not serve %s; check its address and --inventory, or install the CustomResourceDefinition there", server, target.GroupResource)
	case errors.Is(err, watches.ErrStalled), errors.Is(err, context.DeadlineExceeded):
		return problem("InventoryTimedOut", "%s does not answer in time; check that it is up, and that Copse's pods can reach it", server)
	case errors.As(err, &status):
		return problem(objects.ReasonInventoryUnavailable, "%s answers with an error: %v", server, err)
	}
	return problem(objects.ReasonInventoryUnreachable, "Copse cannot reach %s: %v", server, err)
}
