package server

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
)

const (
	leaseName     = "copse"
	leaseDuration = 15 * time.Second
	// releaseTimeout bounds the wait at shutdown. A lease that is not released runs out by itself.
	releaseTimeout = 5 * time.Second
)

// campaign runs lead whenever this replica holds the lease, until ctx ends. A
// restarted process has its old identity, so it takes its own lease back at once.
func campaign(ctx context.Context, leases coordinationclient.LeasesGetter, namespace, identity string, lead func(context.Context)) {
	lock := &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: leaseName}, Client: leases, LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
	// The library does not wait for a term's work to end. Neither the next term nor another replica's must overlap with it.
	term := make(chan struct{}, 1) // is full while a term's work runs
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Name: leaseName, Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) {
					term <- struct{}{}
					defer func() { <-term }()
					if ctx.Err() == nil {
						lead(ctx)
					}
				},
				OnStoppedLeading: func() {},
			},
		})
	}
	term <- struct{}{}
	defer func() { <-term }()
	if err := release(context.WithoutCancel(ctx), lock); err != nil {
		klog.FromContext(ctx).Error(err, "Could not release the lease, so the next leader waits until it runs out")
	}
}

// release frees the lease, if this replica holds it, so that another can take over at once.
func release(ctx context.Context, lock resourcelock.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := lock.Get(ctx)
		if apierrors.IsNotFound(err) || err == nil && record.HolderIdentity != lock.Identity() {
			return nil
		}
		if err != nil {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		return lock.Update(ctx, *record)
	})
}
