package server

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"copse.dev/copse/internal/cluster/work"
)

func TestTheLeaseIsReleasedOnlyOnceTheWorkersHaveStopped(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	synctest.Test(t, func(t *testing.T) {
		leases := fake.NewClientset().CoordinationV1()
		holder := func() string {
			lease, err := leases.Leases(defaultNamespace).Get(t.Context(), leaseName, metav1.GetOptions{})
			if err != nil {
				t.Fatal(err)
			}
			return *lease.Spec.HolderIdentity
		}
		ctx, shutDown := context.WithCancel(t.Context())
		lastWrite := make(chan struct{})
		queue := work.NewSingle("test", 0, func(context.Context) error {
			<-lastWrite
			return nil
		})
		var running sync.WaitGroup
		running.Go(func() { campaign(ctx, leases, defaultNamespace, "self", queue.Run) })
		synctest.Wait()

		shutDown()
		synctest.Wait()
		if got := holder(); got != "self" {
			t.Errorf("while a worker is still writing, the holder is %q", got)
		}
		close(lastWrite)
		running.Wait()
		if got := holder(); got != "" {
			t.Errorf("after the shutdown, the holder is %q", got)
		}
	})
}
