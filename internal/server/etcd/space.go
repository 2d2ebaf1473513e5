package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
)

const (
	// DefaultSize is the size at which etcd is full, unless it is told another.
	DefaultSize = 2 << 30

	measureInterval = 2 * time.Second
	// measureDelay gathers the requests for a new measurement.
	measureDelay  = 50 * time.Millisecond
	statusTimeout = time.Second
	// warnShare is the share of the limit from which the doctor warns. The alert CopseEtcdAlmostFull has the same.
	warnShare = 0.75
)

// Keeper says who defragments an etcd and clears its alarm.
type Keeper int

const (
	// KeptByAdmin is someone else's etcd. Copse only says what to run.
	KeptByAdmin Keeper = iota
	// KeptByReplicas is an etcd that the replicas take turns to look after, such as the chart's.
	KeptByReplicas
	// KeptByProcess is the embedded etcd.
	KeptByProcess
)

// Member is the size of one etcd member's database, in bytes. The member is full when Allocated reaches Limit.
type Member struct {
	InUse, Allocated, Limit int64

	endpoint string
	isLeader bool
}

func (m Member) share(bytes int64) float64 { return float64(bytes) / float64(m.Limit) }

// Usage is one measurement of etcd.
type Usage struct {
	// Members are those that answered. The fullest comes first.
	Members []Member
	// IsFull says that etcd has raised its NOSPACE alarm.
	IsFull bool
	// WriteErr is the error of a trial write.
	WriteErr error

	revision int64
	began    time.Time
}

// Space measures how full etcd is, and whether it takes writes. Every replica runs one.
type Space struct {
	kv          clientv3.KV
	maintenance clientv3.Maintenance
	endpoints   []string
	probeKey    string
	keeper      Keeper
	// measured is called after each measurement.
	measured func()
	job      *work.Single
	changed  work.Signal

	mu     sync.Mutex // guards latest
	latest Usage
}

func newSpace(client *clientv3.Client, prefix string, keeper Keeper) *Space {
	s := &Space{kv: client, maintenance: client, endpoints: client.Endpoints(), probeKey: path.Join("/", prefix, "probe"), keeper: keeper, measured: func() {}}
	s.job = work.NewSingle("store_space", measureDelay, s.update)
	return s
}

func (s *Space) update(ctx context.Context) error {
	s.job.TriggerAfter(measureInterval)
	next := s.measure(ctx)
	switch wasFull := s.Latest().IsFull; {
	case next.IsFull && !wasFull:
		klog.FromContext(ctx).Error(s.fullError(next), "Copse's etcd is full")
	case wasFull && next.WriteErr == nil:
		klog.FromContext(ctx).Info("Copse's etcd accepts writes again")
	}
	s.mu.Lock()
	s.latest = next
	s.mu.Unlock()
	s.changed.Fire()
	s.measured()
	return nil
}

func (s *Space) measure(ctx context.Context) Usage {
	usage := Usage{began: time.Now()}
	writing, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	_, usage.WriteErr = s.kv.Put(writing, s.probeKey, "")
	usage.IsFull = errors.Is(usage.WriteErr, rpctypes.ErrNoSpace)

	for i, status := range s.statuses(ctx) {
		if status == nil {
			continue
		}
		usage.Members = append(usage.Members, Member{
			InUse: status.DbSizeInUse, Allocated: status.DbSize, Limit: limitOf(status),
			endpoint: s.endpoints[i], isLeader: status.Leader == status.Header.MemberId,
		})
		usage.revision = max(usage.revision, status.Header.Revision)
		hasAlarm := slices.ContainsFunc(status.Errors, func(text string) bool { return strings.Contains(text, etcdserverpb.AlarmType_NOSPACE.String()) })
		usage.IsFull = usage.IsFull || hasAlarm && usage.WriteErr != nil
	}
	slices.SortFunc(usage.Members, func(a, b Member) int { return cmp.Compare(b.share(b.Allocated), a.share(a.Allocated)) })
	return usage
}

// statuses has the status of each endpoint, or nil for one that does not answer.
func (s *Space) statuses(ctx context.Context) []*clientv3.StatusResponse {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	statuses := make([]*clientv3.StatusResponse, len(s.endpoints))
	var requests sync.WaitGroup
	for i, endpoint := range s.endpoints {
		requests.Go(func() { statuses[i], _ = s.maintenance.Status(ctx, endpoint) })
	}
	requests.Wait()
	return statuses
}

// limitOf returns the size at which a member is full. Before 3.6, etcd does not say. A negative one means no limit.
func limitOf(status *clientv3.StatusResponse) int64 {
	if status.DbSizeQuota < 0 {
		return 1 << 62
	}
	return cmp.Or(status.DbSizeQuota, DefaultSize)
}

// Latest returns the latest measurement.
func (s *Space) Latest() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}

// Current returns a measurement that began after the call. Many callers share one.
func (s *Space) Current(ctx context.Context) (Usage, error) {
	asked := time.Now()
	s.job.Trigger()
	err := s.changed.Until(ctx, func() bool { return s.Latest().began.After(asked) })
	return s.Latest(), err
}

// Full returns an error that says what to do if etcd is full, and otherwise nil.
func (s *Space) Full(ctx context.Context) error {
	if !s.Latest().IsFull {
		return nil
	}
	if usage, _ := s.Current(ctx); usage.IsFull { // if ctx has ended, the latest will do
		return s.fullError(usage)
	}
	return nil
}

// explain adds the cure to an error that says that etcd is full, and returns any other as it is.
func (s *Space) explain(err error) error {
	if !errors.Is(err, rpctypes.ErrNoSpace) {
		return err
	}
	usage := s.Latest()
	if !usage.IsFull {
		s.job.Trigger()
	}
	return s.fullError(usage)
}

func (s *Space) fullError(usage Usage) error {
	return fmt.Errorf("only deletes can succeed, because Copse's etcd is full (%w). %s", rpctypes.ErrNoSpace, s.cure(usage))
}

func (s *Space) cure(usage Usage) string {
	const deleting = "delete objects that are not needed (kubectl get readinesschecks,bindingpolicies,treequotas,subnamespaces -A)"
	switch s.keeper {
	case KeptByProcess:
		return "Copse frees space by itself. If etcd stays full, a cluster admin must " + deleting + ", or enlarge the volume and raise Copse's --embedded-etcd-size."
	case KeptByReplicas:
		return "Copse frees space by itself. If etcd stays full, a cluster admin must " + deleting + ", or enlarge the volumes and raise etcd's --quota-backend-bytes."
	}
	etcdctl := "etcdctl --endpoints=" + strings.Join(s.endpoints, ",")
	return fmt.Sprintf("The admin of that etcd must run these commands, with ETCDCTL_CACERT, ETCDCTL_CERT and ETCDCTL_KEY set if it needs a client certificate: "+
		"%[1]s compact --physical %[2]d; %[1]s defrag --cluster --command-timeout=5m; %[1]s alarm disarm. "+
		"If that frees too little, first %[3]s, or raise etcd's --quota-backend-bytes.", etcdctl, usage.revision, deleting)
}

// Check makes a trial write, and says whether etcd took it and has room.
func (s *Space) Check(ctx context.Context) objects.SelfCheck {
	usage, err := s.Current(ctx)
	size := "no member reported its size"
	var fullest Member
	if len(usage.Members) > 0 {
		fullest = usage.Members[0]
		size = fmt.Sprintf("its file takes %d MiB of the %d MiB allowed, and holds %d MiB of data", fullest.Allocated>>20, fullest.Limit>>20, fullest.InUse>>20)
	}
	const checkMembers = "Check etcd's members and their volumes, and that etcd accepts Copse's client certificate."
	switch err = cmp.Or(err, usage.WriteErr); {
	case usage.IsFull:
		return objects.SelfCheck{Message: "Copse's etcd is full, and accepts only deletes; " + size, Cure: s.cure(usage)}
	case err != nil:
		return objects.SelfCheck{Message: "Copse's etcd did not accept a test write: " + err.Error(), Cure: checkMembers}
	case len(usage.Members) > 0 && fullest.share(fullest.Allocated) > warnShare:
		return objects.SelfCheck{Message: "Copse's etcd is almost full; " + size, Cure: s.cure(usage), IsWarning: true}
	case len(usage.Members) < len(s.endpoints):
		message := fmt.Sprintf("Copse's etcd accepted a test write, but only %d of its %d members answered", len(usage.Members), len(s.endpoints))
		return objects.SelfCheck{Message: message, Cure: checkMembers, IsWarning: true}
	}
	return objects.SelfCheck{Message: "Copse's etcd accepted a test write; " + size}
}
