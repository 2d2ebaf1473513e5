package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/work"
)

// These are shares of a member's limit.
const (
	// tightShare is where Copse starts to make room, well before the alarm.
	tightShare = 0.7
	// worthDefragmenting is how much of the file must be free. A member answers nobody while it is defragmented.
	worthDefragmenting = 0.2
	// worthCompacting is how much the data must have grown since the last try.
	worthCompacting = 0.05
	// roomyShare is the largest file with which the alarm is cleared.
	roomyShare = 0.95
)

const (
	// fullRetry is how often a full etcd is tried again although nothing has been deleted.
	fullRetry = 30 * time.Second
	// restFactor, times the length of a try, is the pause after it. So etcd is free for deletes most of the time.
	restFactor     = 4
	reclaimTimeout = 10 * time.Minute
)

// reclaimer compacts and defragments an etcd that is Copse's own, and clears its alarm.
type reclaimer struct {
	space *Space
	// hold runs a function while no other replica does. It skips it if one does.
	hold func(context.Context, func(context.Context) error) error
	job  *work.Single

	// leastInUse is the smallest that the data has been since the last compaction.
	leastInUse int64
	// tried is when the last try ended, and triedAt is etcd's revision when it began.
	tried, restUntil time.Time
	triedAt          int64
}

func newReclaimer(space *Space, hold func(context.Context, func(context.Context) error) error) *reclaimer {
	r := &reclaimer{space: space, hold: hold}
	r.job = work.NewSingle("store_reclaim", 0, r.reconcile)
	return r
}

// plan is what a try does, in this order.
type plan struct {
	compacts    bool
	defragments []Member
	clearsAlarm bool
}

func (p plan) isEmpty() bool { return !p.compacts && len(p.defragments) == 0 && !p.clearsAlarm }

func (r *reclaimer) plan(usage Usage) (p plan) {
	if len(usage.Members) == 0 {
		return p
	}
	fullest := usage.Members[0]
	if usage.IsFull && fullest.share(fullest.Allocated) < roomyShare {
		return plan{clearsAlarm: true}
	}
	if time.Now().Before(r.restUntil) {
		return p
	}
	// A full etcd does not know how much it could free, so it is tried after each delete.
	isRescue := usage.IsFull && (usage.revision != r.triedAt || time.Since(r.tried) > fullRetry)
	p.compacts = isRescue || fullest.share(fullest.Allocated) > tightShare && fullest.share(fullest.InUse-r.leastInUse) > worthCompacting
	// With one member away, defragmenting another would stop all writes. A full etcd has none to lose.
	if len(usage.Members) < len(r.space.endpoints) && !usage.IsFull {
		return p
	}
	for _, m := range usage.Members {
		if m.share(m.Allocated) > tightShare && (isRescue || m.share(m.Allocated-m.InUse) > worthDefragmenting) {
			p.defragments = append(p.defragments, m)
		}
	}
	// The leader goes last, when the others have their room.
	if i := slices.IndexFunc(p.defragments, func(m Member) bool { return m.isLeader }); i >= 0 {
		last := len(p.defragments) - 1
		p.defragments[i], p.defragments[last] = p.defragments[last], p.defragments[i]
	}
	return p
}

func (r *reclaimer) reconcile(ctx context.Context) error {
	usage := r.space.Latest()
	if len(usage.Members) > 0 {
		r.leastInUse = min(r.leastInUse, usage.Members[0].InUse)
	}
	if r.plan(usage).isEmpty() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout)
	defer cancel()
	return r.hold(ctx, func(ctx context.Context) error {
		defer r.space.job.Trigger()
		usage := r.space.measure(ctx) // another replica may just have done the work
		p := r.plan(usage)
		if p.clearsAlarm {
			return r.clearAlarm(ctx)
		}
		if p.isEmpty() {
			return nil
		}
		began := time.Now()
		err := r.makeRoom(ctx, usage, p)
		r.tried, r.triedAt = time.Now(), usage.revision
		r.restUntil = r.tried.Add(max(restFactor*time.Since(began), measureInterval))
		return err
	})
}

func (r *reclaimer) makeRoom(ctx context.Context, usage Usage, p plan) error {
	logger := klog.FromContext(ctx)
	if p.compacts {
		// The usual compaction keeps recent history, and needs a write. A watch that loses its history here lists again.
		_, err := r.space.kv.Compact(ctx, usage.revision, clientv3.WithCompactPhysical())
		if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return fmt.Errorf("compacting etcd up to revision %d: %w", usage.revision, err)
		}
		r.leastInUse = usage.Members[0].InUse
		logger.Info("Compacted etcd to free space", "revision", usage.revision)
	}
	for _, member := range p.defragments {
		began := time.Now()
		if _, err := r.space.maintenance.Defragment(ctx, member.endpoint); err != nil {
			return fmt.Errorf("defragmenting etcd member %s, which needs space on its volume for a copy of the data: %w", member.endpoint, err)
		}
		logger.Info("Defragmented an etcd member", "endpoint", member.endpoint, "took", time.Since(began))
	}
	return nil
}

// clearAlarm clears the NOSPACE alarms. It leaves any other, such as the one for corrupt data.
func (r *reclaimer) clearAlarm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	raised, err := r.space.maintenance.AlarmList(ctx)
	if err != nil {
		return fmt.Errorf("listing etcd's alarms: %w", err)
	}
	for _, alarm := range raised.Alarms {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			continue
		}
		if _, err := r.space.maintenance.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
			return fmt.Errorf("clearing etcd's NOSPACE alarm: %w", err)
		}
	}
	return nil
}
