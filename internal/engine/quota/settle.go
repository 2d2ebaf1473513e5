package quota

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// settleDelay lets several changes to a tree be settled together, and spaces the tries after a conflict.
const settleDelay = 50 * time.Millisecond

// settler keeps each quota's record in line with its spec and with the objects that exist.
type settler struct {
	*Config
	counters *counter.Set
	writer   *writer
	busy     busyTrees
	queue    work.Queue[objects.Key]
	ages     ages
	// withdrawn has the IDs of the attempts that this replica may have written, and then did not admit.
	withdrawn *utilcache.Expiring
	// lastCounts has, by quota and type, the revision of the record's count when it was last settled here.
	lastCounts *utilcache.Expiring

	mu sync.Mutex // guards behind
	// behind has, by type, the quotas whose records hold a newer count than this replica has.
	behind map[schema.GroupResource]sets.Set[objects.Key]
}

func newSettler(config *Config, counters *counter.Set, writer *writer, busy busyTrees) *settler {
	s := &settler{Config: config, counters: counters, writer: writer, busy: busy, withdrawn: utilcache.NewExpiring(), lastCounts: utilcache.NewExpiring()}
	s.behind = map[schema.GroupResource]sets.Set[objects.Key]{}
	s.queue = work.Queue[objects.Key]{Name: "quota_records", Workers: 8, Keys: s.keys, Path: s.Forest.PathOf, Job: s.settle}
	return s
}

// keys lists every quota, and also the records whose quota is gone.
func (s *settler) keys() []objects.Key {
	keys := s.Quotas.Keys()
	for _, quota := range s.Ledger.Quotas() {
		keys = append(keys, keyOf(quota))
	}
	return keys
}

// settle brings one quota's record up to date.
func (s *settler) settle(ctx context.Context, key objects.Key) error {
	quota, exists := s.Quotas.Get(key)
	var record *ledger.Record
	for _, held := range s.Ledger.RecordsNamed(key.String()).Records {
		if exists && held.Quota.UID == quota.UID {
			record = held
		} else if err := s.dropIfDeleted(ctx, held.Quota); err != nil {
			return err
		}
	}
	overdue, next := s.ages.overdue(key, record, s.ReservationLife, time.Now())
	if !exists {
		return nil
	}
	if next > 0 {
		s.queue.AddAfter(key, next)
	}
	// An attempt that cannot be checked stays, and must not keep the count from being written.
	expiries, readErr := s.readOverdue(ctx, overdue)
	err := s.recount(ctx, quota, append(expiries, s.withdrawnFrom(record)...))
	if errors.Is(err, ledger.ErrConflict) {
		s.queue.AddAfter(key, max(settleDelay, s.busy.delayAt(s.Forest.Position(key.Namespace).Path())))
		err = nil
	}
	return errors.Join(readErr, err)
}

// dropIfDeleted removes the record of a quota that is not in this replica's cache, if a consistent read confirms that the quota is gone.
func (s *settler) dropIfDeleted(ctx context.Context, quota ledger.Quota) error {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	live, err := s.Reader.TreeQuota(ctx, keyOf(quota))
	if apierrors.IsNotFound(err) || err == nil && live.GetUID() != quota.UID {
		return s.Ledger.Delete(ctx, quota)
	}
	return err
}

func (s *settler) recount(ctx context.Context, quota *v1alpha1.TreeQuota, expiries []expiry) error {
	path := s.Forest.Position(quota.Namespace).Path()
	if path == nil {
		return nil // the forest is behind, and enqueues the quota when it catches up
	}
	defer s.writer.lockTree(path)()

	spec := specOf(quota)
	snapshot := s.Ledger.RecordsNamed(spec.String())
	held := recordOf(snapshot, quota)
	record := ledger.New(spec)
	if held != nil {
		record = held.With(spec, typeNames(spec))
	}
	for _, overdue := range expiries {
		if overdue.pledge != nil {
			record = record.WithoutPledge(overdue.id)
		}
	}
	changed := record != held
	// The record may be ahead of this replica's informer, so its own spec decides.
	types, _ := accounting.Types(record.Quota.TreeQuotaSpec)
	for _, resource := range types {
		s.counters.Hold(resource, func(counts counter.Counts) {
			draft := openDraft(record, resource, counts)
			if !draft.IsCurrent {
				s.noteBehind(resource, keyOf(spec))
			}
			// It may be behind in the namespaces or in the ledger's specs, and no event marks the end of that.
			if !draft.IsCurrent && record.SetAside != nil {
				s.queue.AddAfter(keyOf(spec), busyDelay)
			}
			if draft.Uncounted != nil {
				return
			}
			if draft.IsRoutine && len(expiries)+len(record.Pledges()) == 0 && s.hasNewCount(record, resource) && s.busy.delayAt(path) > 0 {
				s.queue.AddAfter(keyOf(spec), busyDelay)
				return
			}
			for _, overdue := range expiries {
				if overdue.resource == resource.String() {
					draft.Expire(overdue.key, overdue.id, overdue.found)
				}
			}
			record, changed = draft.Record, changed || draft.Changed
		})
	}
	switch {
	case held == nil:
		ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
		defer cancel()
		return s.Ledger.Create(ctx, record)
	case changed:
		return s.writer.commit(ctx, snapshot, []*ledger.Record{record})
	}
	return nil
}

func (s *settler) noteBehind(resource schema.GroupResource, key objects.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.behind[resource] == nil {
		s.behind[resource] = sets.New[objects.Key]()
	}
	s.behind[resource].Insert(key)
}

// wake enqueues the quotas that wait for the watch of a type to reach a later revision.
func (s *settler) wake(resource schema.GroupResource) {
	s.mu.Lock()
	waiting := s.behind[resource]
	delete(s.behind, resource)
	s.mu.Unlock()
	s.queue.Add(waiting.UnsortedList()...)
}

// hasNewCount reports whether some batch or replica has written a new count of a type since this replica last asked.
func (s *settler) hasNewCount(record *ledger.Record, resource schema.GroupResource) bool {
	key, revision := [2]string{string(record.Quota.UID), resource.String()}, record.Accounts[resource.String()].Revision
	last, found := s.lastCounts.Get(key)
	s.lastCounts.Set(key, revision, 2*busyDelay)
	return found && last != revision
}

func typeNames(quota ledger.Quota) []string {
	types, _ := accounting.Types(quota.TreeQuotaSpec)
	names := make([]string, len(types))
	for i, resource := range types {
		names[i] = resource.String()
	}
	return names
}

func recordOf(snapshot *ledger.Snapshot, quota *v1alpha1.TreeQuota) *ledger.Record {
	for _, record := range snapshot.Records {
		if record.Quota.UID == quota.UID {
			return record
		}
	}
	return nil
}
