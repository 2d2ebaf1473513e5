package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/test/cluster"
)

const (
	// patience only bounds a failing run. It outlasts a reservation, and the namespace controller's longest pause.
	patience     = 2 * time.Minute
	checkTimeout = 20 * time.Second
)

func await(ctx context.Context, what string, check func(context.Context) error) error {
	return awaitEvery(ctx, 100*time.Millisecond, what, check)
}

func awaitEvery(ctx context.Context, interval time.Duration, what string, check func(context.Context) error) error {
	var last error
	said := time.Now()
	if wait.PollUntilContextTimeout(ctx, interval, patience, true, func(context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		last = check(ctx)
		if last != nil && time.Since(said) > 30*time.Second {
			log.Printf("    still waiting for %s: %.300s", what, last)
			said = time.Now()
		}
		return last == nil, nil
	}) != nil {
		return fmt.Errorf("gave up waiting for %s:\n%w", what, last)
	}
	return nil
}

// trial takes one cluster through its faults.
type trial struct {
	users
	cluster  *cluster.Cluster
	seed     uint64
	history  io.Writer
	recorder *recorder
	watchers []watcher
	// replicas reach one each, past kube-apiserver.
	replicas []user
}

func (t *trial) setUp(ctx context.Context) (err error) {
	t.users = newUsers(t.cluster.Admin)
	if t.recorder, err = newRecorder(ctx, t.cluster.HostEtcdURL()); err != nil {
		return err
	}
	for i := range t.cluster.Replicas {
		config, err := t.cluster.Direct(ctx, i)
		if err != nil {
			return err
		}
		t.replicas = append(t.replicas, newUser(config, ""))
	}
	if err := t.admin.plant(ctx); err != nil {
		return err
	}
	t.watchers = startWatchers(ctx, t.users)
	return nil
}

// run goes on after a broken guarantee, but not once the cluster is stuck.
func (t *trial) run(ctx context.Context, planned []fault) (broken error) {
	var r round
	if err := t.settle(ctx, &r); err != nil {
		return err
	}
	filled := pressure{}
	for i, next := range planned {
		start := time.Now()
		r = round{fault: next.name, before: r.after, earlier: append(r.earlier, r.requests...)}
		t.recorder.changes = nil
		err := t.disturb(ctx, i+1, next, &r)
		if err == nil {
			err = t.settle(ctx, &r)
		}
		if err := errors.Join(err, t.write(i+1, r)); err != nil {
			return errors.Join(broken, fmt.Errorf("fault %d, %s: %w", i+1, next.name, err))
		}
		unsure := slices.DeleteFunc(slices.Clone(r.requests), func(sent request) bool { return sent.outcome == done || sent.outcome == refused })
		log.Printf("%3d %-18s %4.1f s, %3d requests, %3d failed", i+1, next.name, time.Since(start).Seconds(), len(r.requests), len(unsure))
		if err := judgeHistory(r); err != nil {
			log.Print(err)
			broken = errors.Join(broken, fmt.Errorf("fault %d, %s, broke a guarantee", i+1, next.name))
		}
		filled.add(r)
	}
	requests := tallyOf(append(r.earlier, r.requests...))
	log.Printf("Requests:\n%s\nCreates that took a quota's last place, and what else the guarantees had to judge: %s", requests, filled)
	return errors.Join(broken, workloadWasReal(requests, filled), await(ctx, "nothing to linger", t.checkRest))
}

// disturb injects one fault into a workload that makes progress before it and after it.
func (t *trial) disturb(ctx context.Context, number int, next fault, r *round) error {
	if next.prepare != nil {
		if err := next.prepare(t, ctx, r); err != nil {
			return err
		}
	}
	in := injector{Cluster: t.cluster, replicas: t.replicas, random: rand.New(rand.NewPCG(t.seed, uint64(number)<<16))}
	if err := await(ctx, "a leader", func(ctx context.Context) (err error) {
		in.leader, err = t.cluster.Leader(ctx)
		if err == nil && in.leader < 0 {
			err = errors.New("the lease is free")
		}
		return err
	}); err != nil {
		return err
	}
	in.followers = []int{(in.leader + 1) % replicas, (in.leader + 2) % replicas}
	in.workload = startWorkload(ctx, t.users, t.seed, number, r.before)
	defer func() { r.requests = in.workload.stop() }()
	if err := in.workload.awaitStart(); err != nil {
		return err
	}
	if err := next.inject(in, ctx); err != nil {
		return err
	}
	return in.workload.awaitProgress()
}

// settle waits for everything to converge, so that no later restart can mend what this fault broke.
func (t *trial) settle(ctx context.Context, r *round) error {
	return await(ctx, "everything to converge", func(ctx context.Context) (err error) {
		r.watchers, r.replicas = nil, nil
		for _, w := range t.watchers {
			r.watchers = append(r.watchers, w.look())
		}
		for i, replica := range t.replicas {
			for _, resource := range views {
				seen, err := replica.list(ctx, cluster.Replica(i), resource)
				if err != nil {
					return err
				}
				r.replicas = append(r.replicas, seen)
			}
		}
		kinds, err := t.admin.readStored(ctx)
		if err != nil {
			return err
		}
		if r.after, err = t.recorder.catchUp(ctx); err != nil {
			return err
		}
		maps.Copy(r.after, kinds)
		if r.alarms, err = readAlarms(ctx, t.cluster); err != nil {
			return err
		}
		r.changes, r.ended = t.recorder.changes, time.Now()
		return judgeEnd(*r)
	})
}

func (t *trial) checkRest(ctx context.Context) error {
	now, hostErr := t.recorder.catchUp(ctx)
	usages, err := t.admin.copse.QuotaUsages("").List(ctx, metav1.ListOptions{})
	if err := errors.Join(hostErr, err); err != nil {
		return err
	}
	reserved := map[key]int{}
	for _, usage := range usages.Items {
		for _, count := range countsOf(usage.Status.Reserved) {
			reserved[key{quotaUsages, usage.Namespace, usage.Name}] += count
		}
	}
	return nothingLingers(now, reserved)
}

// write keeps a round for whoever must find out what went wrong.
func (t *trial) write(number int, r round) error {
	text := fmt.Appendf(nil, "== fault %d, %s\n", number, r.fault)
	for _, sent := range r.requests {
		text = fmt.Appendln(text, sent)
	}
	for _, c := range r.changes {
		text = fmt.Appendf(text, "revision %d: %s %+v\n", c.revision, c.key, c.next)
	}
	return errorOf(t.history.Write(text))
}
