package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// settle brings one quota's record in line with its spec and with the objects that exist.
func (e *Engine) settle(ctx context.Context, key objects.Key) error {
	quota, exists := e.Quotas.Get(key)
	var record *ledger.Record
	for _, held := range e.Ledger.RecordsNamed(key.String()).Records {
		if exists && held.Quota.UID == quota.UID {
			record = held
		} else if err := e.dropIfDeleted(ctx, held.Quota); err != nil {
			return err
		}
	}
	overdue, next := e.ages.overdue(key, record, e.ReservationLife, time.Now())
	if !exists {
		return nil
	}
	if next > 0 {
		e.settling.AddAfter(key, next)
	}
	// An attempt that cannot be checked stays, and must not keep the count from being written.
	expiries, readErr := e.readOverdue(ctx, overdue)
	err := e.recount(ctx, quota, append(expiries, e.withdrawnFrom(record)...))
	if errors.Is(err, ledger.ErrConflict) {
		e.settling.AddAfter(key, max(settleDelay, e.delayAt(key.Namespace)))
		err = nil
	}
	return errors.Join(readErr, err)
}

// dropIfDeleted removes a record whose quota this replica does not know, unless the replica is just behind.
func (e *Engine) dropIfDeleted(ctx context.Context, quota ledger.Quota) error {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	live, err := e.Reader.TreeQuota(ctx, keyOf(quota))
	if apierrors.IsNotFound(err) || err == nil && live.GetUID() != quota.UID {
		return e.Ledger.Delete(ctx, quota.UID)
	}
	return err
}

func (e *Engine) recount(ctx context.Context, quota *v1alpha1.TreeQuota, expiries []expiry) error {
	path := e.Forest.Position(quota.Namespace).Path()
	if path == nil {
		return nil // the forest is behind, and touches the quota when it catches up
	}
	defer e.trees.take(path[0])()

	spec := specOf(quota)
	snapshot := e.Ledger.RecordsNamed(spec.String())
	held := recordOf(snapshot, quota)
	record := ledger.New(spec)
	if held != nil {
		record = held.With(spec, typeNames(spec))
	}
	changed := record != held
	// The record may be ahead of this replica's informer, so its own spec decides.
	types, _ := accounting.Types(record.Quota.TreeQuotaSpec)
	for _, resource := range types {
		e.tallyOf(resource).hold(func(count func(ledger.Quota) ledger.Count) {
			draft, err := ledger.Settle(record, resource.String(), count(record.Quota))
			if err != nil {
				return // a watch is behind, and touches the quota when it catches up
			}
			if draft.IsRoutine && len(expiries) == 0 && e.pace.isKeptUp(path[0], quota.UID, resource.String(), record.Accounts[resource.String()].Revision) {
				e.settling.AddAfter(keyOf(spec), busyDelay)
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
		return e.Ledger.Create(ctx, record)
	case changed:
		return e.commit(ctx, snapshot, []*ledger.Record{record})
	}
	return nil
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

// expiry is an attempt that can no longer land and, if age is the reason, what a consistent read of its key then found.
type expiry struct {
	resource, key, id string
	found             *ledger.Seen
}

// withdraw frees the room of a request that was not admitted, and so will never be written.
// The ID is remembered, because the commit that charges it may itself be still on its way.
func (e *Engine) withdraw(w *waiter) {
	e.withdrawn.Set(w.attempt.ID, nil, e.ReservationLife)
	e.touchAbove(e.Forest.Position(w.key.Namespace).Path(), settleDelay)
}

func (e *Engine) withdrawnFrom(record *ledger.Record) (withdrawn []expiry) {
	for attempt := range attemptsIn(record) {
		if _, found := e.withdrawn.Get(attempt.id); found {
			withdrawn = append(withdrawn, attempt)
		}
	}
	return withdrawn
}

// attemptsIn takes a nil record for one with no attempts.
func attemptsIn(record *ledger.Record) iter.Seq[expiry] {
	return func(yield func(expiry) bool) {
		if record == nil {
			return
		}
		for resource, account := range record.Accounts {
			for key, reservation := range account.Reservations {
				for _, attempt := range reservation.Attempts {
					if !yield(expiry{resource: resource, key: key, id: attempt.ID}) {
						return
					}
				}
			}
		}
	}
}

func (e *Engine) readOverdue(ctx context.Context, overdue []expiry) (read []expiry, err error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	for _, attempt := range overdue {
		var readErr error
		if attempt.found, readErr = e.find(ctx, schema.ParseGroupResource(attempt.resource), parseKey(attempt.key)); readErr == nil || apierrors.IsNotFound(readErr) {
			read = append(read, attempt)
		} else {
			err = fmt.Errorf("checking whether %s %s was written: %w", attempt.resource, attempt.key, readErr)
		}
	}
	return read, err
}

func (e *Engine) find(ctx context.Context, resource schema.GroupResource, key objects.Key) (*ledger.Seen, error) {
	if resource == accounting.Namespaces {
		if _, err := e.Reader.Object(ctx, namespacesV1, objects.Key{Name: key.Name}); err != nil {
			return nil, err
		}
		return seenNamespace(key.Name), nil
	}
	// Not the watch's version: a NotFound for one that is no longer served would pass for an absent object.
	of, err := e.Watches.Resolve(ctx, resource)
	if err != nil {
		return nil, err
	}
	found, err := e.Reader.Object(ctx, of.GroupVersionResource, key)
	if err != nil {
		return nil, err
	}
	return &ledger.Seen{UID: found.GetUID(), Revision: objects.Revision(found.GetResourceVersion())}, nil
}

// ages remembers when this replica first saw each attempt. No time is stored in
// the ledger, so replicas' clocks need not agree.
type ages struct {
	mu        sync.Mutex // guards firstSeen
	firstSeen map[objects.Key]map[string]time.Time
}

// overdue lists a record's attempts that are older than life, and says when to look again; zero if there are none at all.
func (a *ages) overdue(quota objects.Key, record *ledger.Record, life time.Duration, now time.Time) (overdue []expiry, next time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	known := a.firstSeen[quota]
	delete(a.firstSeen, quota)
	current := map[string]time.Time{}
	next = life
	for attempt := range attemptsIn(record) {
		since := cmp.Or(known[attempt.id], now)
		current[attempt.id] = since
		if left := life - now.Sub(since); left > 0 {
			next = min(next, left)
		} else {
			overdue = append(overdue, attempt)
		}
	}
	if len(current) == 0 {
		return nil, 0
	}
	if a.firstSeen == nil {
		a.firstSeen = map[objects.Key]map[string]time.Time{}
	}
	a.firstSeen[quota] = current
	return overdue, next
}
