package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
)

const (
	// lockAnnotation, on the ConfigMap, names the process that is making room in etcd, and the time at which its turn runs out.
	lockAnnotation = "copse.dev/defragmenting"
	lockLife       = 20 * time.Second
	lockRenewal    = 5 * time.Second
)

var errLockHeld = errors.New("another replica is freeing space in etcd")

// lock lets one replica at a time make room. It is in the cluster, because a full etcd grants no
// lock. It is not the leader's lease, because nobody leads while the store is lost, and accepting a store takes writes.
type lock struct {
	records coreclient.ConfigMapInterface
	holder  string
}

// hold runs do if it can take the lock, and cancels it if the lock cannot be kept.
func (l lock) hold(ctx context.Context, do func(context.Context) error) error {
	if err := l.set(ctx, true); errors.Is(err, errLockHeld) {
		return nil
	} else if err != nil {
		return err
	}
	holding, stop := context.WithCancelCause(ctx)
	var renewals sync.WaitGroup
	renewals.Go(func() { stop(l.renew(holding)) })
	err := do(holding)
	if err != nil {
		err = errors.Join(err, context.Cause(holding))
	}
	stop(nil)
	renewals.Wait()
	// After an error a member may still be at work, so the lock is left to run out.
	if err != nil {
		return err
	}
	if err := l.set(ctx, false); err != nil {
		klog.FromContext(ctx).V(1).Info("The lock on defragmenting will run out by itself", "err", err)
	}
	return nil
}

func (l lock) renew(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(lockRenewal):
		}
		if err := l.set(ctx, true); err != nil {
			return err
		}
	}
}

// set takes, renews or releases the lock, unless another process holds it.
func (l lock) set(ctx context.Context, isHeld bool) error {
	ctx, cancel := context.WithTimeout(ctx, lockRenewal)
	defer cancel()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, err := l.records.Get(ctx, RecordName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		holder, end, _ := strings.Cut(record.Annotations[lockAnnotation], " until ")
		until, _ := time.Parse(time.RFC3339, end) // a damaged lock has run out
		if holder != l.holder && time.Now().Before(until) {
			return errLockHeld
		}
		delete(record.Annotations, lockAnnotation)
		if isHeld {
			metav1.SetMetaDataAnnotation(&record.ObjectMeta, lockAnnotation, l.holder+" until "+time.Now().Add(lockLife).UTC().Format(time.RFC3339))
		}
		_, err = l.records.Update(ctx, record, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("writing the annotation %s of ConfigMap %s: %w", lockAnnotation, RecordName, err)
	}
	return nil
}
