package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/membership"
)

const (
	intentVersion      = 1
	intentPollInterval = 10 * time.Millisecond
	// withdrawTimeout bounds the removal of an intent, which otherwise ends with its lease.
	withdrawTimeout = 2 * time.Second
)

// Intents is a queue in etcd. A change waits for the earlier ones that it clashes
// with, and only for earlier ones, so there is no deadlock and unrelated changes do not wait.
type Intents struct {
	client *clientv3.Client
	prefix string
}

// Announce queues an intent, and returns once each earlier one that clashes is withdrawn or isOver reports true for it.
func (q *Intents) Announce(ctx context.Context, mine membership.Intent, isOver func(context.Context, membership.Intent) (bool, error)) (withdraw func(), err error) {
	mine.Version = intentVersion
	value, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	lease, err := q.client.Grant(ctx, int64(objects.LongestWrite.Seconds()))
	if err != nil {
		return nil, fmt.Errorf("reaching etcd: %w", err)
	}
	withdraw = func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
		defer cancel()
		if _, err := q.client.Revoke(ctx, lease.ID); err != nil {
			klog.FromContext(ctx).V(1).Info("An intent will end with its lease", "namespace", mine.Namespace, "err", err)
		}
	}
	if err := q.takeTurn(ctx, mine, clientv3.OpPut(q.prefix+strconv.FormatInt(int64(lease.ID), 16), string(value), clientv3.WithLease(lease.ID)), isOver); err != nil {
		withdraw()
		return nil, err
	}
	return withdraw, nil
}

func (q *Intents) takeTurn(ctx context.Context, mine membership.Intent, put clientv3.Op, isOver func(context.Context, membership.Intent) (bool, error)) error {
	response, err := q.client.Txn(ctx).Then(clientv3.OpGet(q.prefix, clientv3.WithPrefix()), put).Commit()
	if err != nil {
		return fmt.Errorf("reaching etcd: %w", err)
	}
	for _, kv := range response.Responses[0].GetResponseRange().GetKvs() {
		var earlier membership.Intent
		if err := json.Unmarshal(kv.Value, &earlier); err != nil {
			return fmt.Errorf("reading etcd key %s: %w", kv.Key, err)
		}
		if !mine.Clashes(earlier) {
			continue
		}
		if err := wait.PollUntilContextCancel(ctx, intentPollInterval, true, func(ctx context.Context) (bool, error) {
			held, err := q.client.Get(ctx, string(kv.Key), clientv3.WithCountOnly())
			if err != nil || held.Count == 0 {
				return true, err
			}
			return isOver(ctx, earlier)
		}); err != nil {
			return fmt.Errorf("waiting for an earlier change to namespace %s: %w", earlier.Namespace, err)
		}
	}
	return nil
}
