package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"copse.dev/copse/test/cluster"
)

// The faults that some guarantee asks about.
const (
	rollingRestart = "rolling-restart"
	partitionEtcd  = "partition-etcd"
	fillEtcd       = "fill-etcd"
	restoreHost    = "restore-host"
	restoreEtcd    = "restore-etcd"
	wipeEtcd       = "wipe-etcd"
)

// holdTime is how long a fault lasts, unless it lasts until something has happened.
const holdTime = 2500 * time.Millisecond

// fault is one kind. inject returns once it is undone.
type fault struct {
	name string
	// weight is how often it is drawn. The slow ones are rare.
	weight int
	// prepare, if any, comes before the workload starts. It may change the state from which the round starts.
	prepare func(*trial, context.Context, *round) error
	inject  func(injector, context.Context) error
}

// faults starts with the one that is judged most strictly when nothing came before it,
// and ends with those that need the backup which kill-etcd takes.
var faults = []fault{
	{name: rollingRestart, weight: 2, inject: injector.restartInTurn},
	{name: "kill-replica", weight: 6, inject: injector.killReplica},
	{name: "kill-leader", weight: 6, inject: injector.killLeader},
	{name: "freeze-replica", weight: 6, inject: injector.freezeReplica},
	{name: "freeze-leader", weight: 1, inject: injector.freezeLeader},
	{name: "kill-etcd-member", weight: 6, inject: injector.killEtcdMember},
	{name: "kill-etcd", weight: 4, inject: injector.killEtcd},
	{name: "kill-apiserver", weight: 2, inject: func(in injector, ctx context.Context) error { return in.RestartAPIServer(ctx) }},
	{name: "stall-watch", weight: 4, inject: injector.stallWatch},
	{name: "stall-next-leader", weight: 2, inject: injector.stallNextLeader},
	{name: partitionEtcd, weight: 4, inject: injector.partitionEtcd},
	{name: fillEtcd, weight: 2, inject: injector.fillEtcd},
	hostRestore(restoreHost, cluster.HostRestore{}),
	hostRestore(restoreHost+"-bumped", cluster.HostRestore{Bump: 1e9}),
	{name: restoreEtcd, weight: 1, inject: func(in injector, ctx context.Context) error { return in.loseStore(ctx, in.RestoreCopseEtcd) }},
	{name: wipeEtcd, weight: 1, inject: func(in injector, ctx context.Context) error { return in.loseStore(ctx, in.WipeCopseEtcd) }},
}

// schedule has each kind once, and then draws by weight.
func schedule(random *rand.Rand, count int) []fault {
	planned := slices.Clone(faults)
	middle := planned[1 : len(planned)-2]
	random.Shuffle(len(middle), func(i, j int) { middle[i], middle[j] = middle[j], middle[i] })
	var lots []fault
	for _, each := range faults {
		lots = append(lots, slices.Repeat([]fault{each}, each.weight)...)
	}
	for len(planned) < count {
		planned = append(planned, pick(random, lots...))
	}
	return planned[:count]
}

// injector is what a fault acts on. leader and followers are as of its start.
type injector struct {
	*cluster.Cluster
	workload *workload
	// replicas reach one each, past kube-apiserver.
	replicas  []user
	random    *rand.Rand
	leader    int
	followers []int
}

func hold(ctx context.Context) {
	select {
	case <-time.After(holdTime):
	case <-ctx.Done():
	}
}

// without runs a step while a replica is down.
func (in injector) without(ctx context.Context, replica int, signal syscall.Signal, step func() error) error {
	if err := in.Signal(ctx, cluster.Replica(replica), signal); err != nil {
		return err
	}
	return errors.Join(step(), in.StartReplica(ctx, replica))
}

func (in injector) restartInTurn(ctx context.Context) error {
	for _, replica := range in.random.Perm(in.Replicas) {
		if err := in.without(ctx, replica, syscall.SIGTERM, func() error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

func (in injector) killReplica(ctx context.Context) error {
	return in.without(ctx, pick(in.random, in.followers...), syscall.SIGKILL, in.workload.awaitProgress)
}

// killLeader brings it back within its lease, as a kubelet would.
func (in injector) killLeader(ctx context.Context) error {
	return in.without(ctx, in.leader, syscall.SIGKILL, in.workload.awaitProgress)
}

func (in injector) freezeReplica(ctx context.Context) error {
	name := cluster.Replica(pick(in.random, in.followers...))
	err := in.Send(name, syscall.SIGSTOP)
	hold(ctx)
	return errors.Join(err, in.Send(name, syscall.SIGCONT))
}

// freezeLeader outlasts the lease, so it wakes a replica that wrongly believes that it leads.
func (in injector) freezeLeader(ctx context.Context) error {
	name := cluster.Replica(in.leader)
	return errors.Join(in.Send(name, syscall.SIGSTOP), in.awaitNextLeader(ctx), in.Send(name, syscall.SIGCONT))
}

func (in injector) awaitNextLeader(ctx context.Context) error {
	return await(ctx, "another replica to lead", func(ctx context.Context) error {
		leader, err := in.Leader(ctx)
		if err == nil && !slices.Contains(in.followers, leader) {
			err = fmt.Errorf("the lease names replica %d", leader)
		}
		return err
	})
}

func (in injector) killEtcdMember(ctx context.Context) error {
	return errors.Join(in.Signal(ctx, pick(in.random, in.CopseEtcdMembers()...), syscall.SIGKILL), in.workload.awaitProgress(), in.startEtcd(ctx))
}

// killEtcd also takes the backup, which thus has writes in flight.
func (in injector) killEtcd(ctx context.Context) error {
	err := errors.Join(in.stopEtcd(ctx), in.BackUpCopseEtcd())
	hold(ctx)
	return errors.Join(err, in.startEtcd(ctx))
}

func (in injector) stopEtcd(ctx context.Context) (err error) {
	for _, member := range in.CopseEtcdMembers() {
		err = errors.Join(err, in.Send(member, syscall.SIGKILL))
	}
	for _, member := range in.CopseEtcdMembers() {
		err = errors.Join(err, in.Signal(ctx, member, syscall.SIGKILL))
	}
	return err
}

// startEtcd returns once every member serves.
func (in injector) startEtcd(ctx context.Context) error {
	err := in.StartCopseEtcd()
	for _, url := range in.CopseEtcdURLs() {
		err = errors.Join(err, await(ctx, "etcd at "+url, func(ctx context.Context) error {
			// gRPC waits a second before it connects again, so each try has a client of its own and little time.
			ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
			defer cancel()
			return withEtcd(url, func(client *clientv3.Client) error { return errorOf(client.Get(ctx, "/")) })
		}))
	}
	return err
}

// stall holds back some watches of replicas during a step, and until there has been something to hold back.
func (in injector) stall(ctx context.Context, replicas []int, resources []string, step func() error) error {
	relays := make([]*cluster.Relay, len(replicas))
	for i, replica := range replicas {
		relays[i] = in.Relays[replica]
		defer relays[i].Hold(resources...)()
	}
	return errors.Join(await(ctx, fmt.Sprint("an event of ", resources, " to hold back"), func(context.Context) error {
		if !slices.ContainsFunc(relays, (*cluster.Relay).IsDelaying) {
			return errors.New("there has been none")
		}
		return nil
	}), step())
}

func (in injector) stallWatch(ctx context.Context) error {
	resources := pick(in.random, []string{pods}, []string{pods, namespaces}, []string{namespaces}, []string{configMaps, roles, roleBindings})
	return in.stall(ctx, []int{in.random.IntN(in.Replicas)}, resources, func() error { hold(ctx); return nil })
}

// stallNextLeader hands the lead to a replica that has missed some of what its predecessor acted on.
func (in injector) stallNextLeader(ctx context.Context) error {
	return in.stall(ctx, in.followers, pick(in.random, []string{namespaces}, []string{roles}), func() error {
		if err := errors.Join(in.Signal(ctx, cluster.Replica(in.leader), syscall.SIGTERM), in.awaitNextLeader(ctx)); err != nil {
			return err
		}
		var holding sync.WaitGroup
		defer holding.Wait()
		holding.Go(func() { hold(ctx) })
		return in.StartReplica(ctx, in.leader)
	})
}
