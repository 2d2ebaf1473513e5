package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// acceptAnnotation, on the ConfigMap storeRecord, accepts a lost store. Each refusal by such a store names it.
	acceptAnnotation = "copse.dev/accept-store"
	storeRecord      = "copse-store"
	// acceptTime is how long a store that is being accepted is waited for. Copse takes about 10 s.
	acceptTime = 30 * time.Second
)

// ErrStoreLost says that the cluster is up, but that Copse waits for an admin to restore or accept its store.
var ErrStoreLost = errors.New("the cluster is up, but Copse cannot serve until you recover its etcd")

// awaitAvailableOrLost is AwaitAvailable, but returns ErrStoreLost, with Copse's cure, where waiting cannot help.
func (c *Cluster) awaitAvailableOrLost(ctx context.Context) error {
	var loss error
	var acceptedBy time.Time
	err := c.await(ctx, "kube-apiserver", func(ctx context.Context) error {
		refusal := c.checkAvailable(ctx)
		if refusal == nil || !strings.Contains(refusal.Error(), acceptAnnotation) {
			return refusal
		}
		record, err := c.admin.CoreV1().ConfigMaps(Namespace).Get(ctx, storeRecord, metav1.GetOptions{})
		if err == nil && record.Annotations[acceptAnnotation] != "" && acceptedBy.IsZero() {
			acceptedBy = time.Now().Add(acceptTime)
		}
		if time.Now().Before(acceptedBy) {
			return refusal
		}
		loss = fmt.Errorf("%w: %w", ErrStoreLost, refusal)
		return nil
	})
	return errors.Join(err, loss)
}
