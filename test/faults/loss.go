package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

var acceptCommand = regexp.MustCompile(`kubectl (annotate configmap .*accept-store=\w+)`)

// loseStore replaces what etcd holds, and then does what Copse tells the admin to do.
func (in injector) loseStore(ctx context.Context, replace func() error) error {
	command, err := in.replaceStore(ctx, replace)
	if err != nil {
		return err
	}
	if output, err := in.Kubectl(ctx, strings.Fields(command)...).CombinedOutput(); err != nil {
		return fmt.Errorf("kubectl %s: %w\n%s", command, err, output)
	}
	return nil
}

// replaceStore holds up the tenants' writes of stored kinds, so that the admin's copy of them is whole. All else goes on.
func (in injector) replaceStore(ctx context.Context, replace func() error) (command string, err error) {
	w := in.workload
	w.storing.Lock()
	defer w.storing.Unlock()
	kept, err := w.admin.readStored(ctx)
	if err != nil {
		return "", err
	}
	if err := errors.Join(in.stopEtcd(ctx), replace(), in.startEtcd(ctx)); err != nil {
		return "", err
	}
	for i := range in.Replicas {
		if err := await(ctx, "each replica to report the loss", func(ctx context.Context) error {
			config, err := in.Direct(ctx, i)
			if err != nil {
				return err
			}
			_, err = newUser(config, "").list(ctx, config.Host, quotaUsages)
			match := acceptCommand.FindStringSubmatch(fmt.Sprint(err))
			if match == nil {
				return errors.Join(fmt.Errorf("replica %d names no command", i), err)
			}
			command = match[1]
			return nil
		}); err != nil {
			return "", err
		}
	}
	since := time.Now()
	err = await(ctx, "the stored kinds to be applied", func(ctx context.Context) error { return in.applyAgain(ctx, kept) })
	w.record(request{action: storeLost, start: since, outcome: done})
	return command, err
}

// applyAgain makes the store hold what it did.
func (in injector) applyAgain(ctx context.Context, kept state) error {
	admin := in.workload.admin
	held, err := admin.readStored(ctx)
	if err := errors.Join(err, admin.configure(ctx)); err != nil {
		return err
	}
	var writes errgroup.Group
	for k := range held {
		if _, isKept := kept[k]; !isKept {
			writes.Go(func() error { return admin.delete(ctx, k) })
		}
	}
	for k, wanted := range kept {
		if _, isHeld := held[k]; !isHeld {
			writes.Go(func() error { return in.createAgain(ctx, k, wanted) })
		}
	}
	return writes.Wait()
}

func (in injector) createAgain(ctx context.Context, k key, wanted object) error {
	admin := in.workload.admin
	if k.resource == treeQuotas {
		return admin.createQuota(ctx, k.namespace, k.name, wanted.limits, wanted.guaranteed)
	}
	if k.resource != subnamespaces {
		return admin.create(ctx, k)
	}
	namespace, err := admin.kube.CoreV1().Namespaces().Get(ctx, k.name, get)
	if apierrors.IsNotFound(err) || err == nil && namespace.DeletionTimestamp != nil {
		// An earlier fault cut its create or delete short. To apply it would make a namespace.
		in.workload.record(request{action: "leave out", about: k, writes: map[key]value{k: absent}, start: time.Now(), outcome: done})
		return nil
	} else if err != nil {
		return err
	}
	return admin.create(ctx, k)
}
