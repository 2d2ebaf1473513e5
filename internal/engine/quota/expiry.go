package quota

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// expiry names an attempt or a pledge that can no longer land. If that is due to its age, found is what a consistent read of its key then returned.
type expiry struct {
	resource, key, id string
	found             *ledger.Seen
	// pledge is set in place of resource and key.
	pledge *ledger.Pledge
}

// withdraw frees the room of a request that was not admitted, and so will never be written.
// The ID is remembered, because the commit that charges it may itself be still on its way.
func (s *settler) withdraw(id string, path []string) {
	s.withdrawn.Set(id, nil, s.ReservationLife)
	for _, record := range s.Ledger.RecordsOn(path).Records {
		s.queue.AddAfter(keyOf(record.Quota), settleDelay)
	}
}

func (s *settler) withdrawnFrom(record *ledger.Record) (withdrawn []expiry) {
	for attempt := range attemptsIn(record) {
		if _, found := s.withdrawn.Get(attempt.id); found {
			withdrawn = append(withdrawn, attempt)
		}
	}
	return withdrawn
}

// attemptsIn yields every attempt and pledge in a record, which may be nil.
func attemptsIn(record *ledger.Record) iter.Seq[expiry] {
	return func(yield func(expiry) bool) {
		if record == nil {
			return
		}
		for _, pledge := range record.Pledges() {
			if !yield(expiry{id: pledge.ID, pledge: &pledge}) {
				return
			}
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

func (s *settler) readOverdue(ctx context.Context, overdue []expiry) (read []expiry, err error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	for _, attempt := range overdue {
		if attempt.pledge != nil {
			hasLanded, readErr := s.hasLanded(ctx, attempt.pledge)
			if !hasLanded && (readErr == nil || apierrors.IsNotFound(readErr)) {
				read = append(read, attempt)
			} else if readErr != nil {
				err = fmt.Errorf("checking whether a guarantee or a move was written: %w", readErr)
			}
			continue
		}
		var readErr error
		attempt.found, readErr = s.find(ctx, schema.ParseGroupResource(attempt.resource), counter.ParseKey(attempt.key))
		if readErr == nil || apierrors.IsNotFound(readErr) {
			read = append(read, attempt)
		} else {
			err = fmt.Errorf("checking whether %s %s was written: %w", attempt.resource, attempt.key, readErr)
		}
	}
	return read, err
}

// hasLanded reports whether a consistent read shows a pledge's write. Such a pledge stays until it is counted.
func (s *settler) hasLanded(ctx context.Context, pledge *ledger.Pledge) (bool, error) {
	if move := pledge.Move; move != nil {
		live, err := s.Reader.Object(ctx, namespacesV1, objects.Key{Name: move.Namespace})
		return err == nil && live.GetLabels()[v1alpha1.ParentLabel] == move.To, err
	}
	live, err := s.Reader.TreeQuota(ctx, keyOf(*pledge.Guarantor))
	if err != nil {
		return false, err
	}
	return live.UID == pledge.Guarantor.UID && live.Generation >= pledge.Guarantor.Generation && len(live.Spec.Guaranteed) > 0, nil
}

func (s *settler) find(ctx context.Context, resource schema.GroupResource, key objects.Key) (*ledger.Seen, error) {
	if resource == accounting.Namespaces {
		if _, err := s.Reader.Object(ctx, namespacesV1, objects.Key{Name: key.Name}); err != nil {
			return nil, err
		}
		return counter.SeenNamespace(key.Name), nil
	}
	// The watch's version may no longer be served, and that NotFound would pass for an absent object.
	of, err := s.Reader.Resolve(ctx, resource)
	if err != nil {
		return nil, err
	}
	found, err := s.Reader.Object(ctx, of.GroupVersionResource, key)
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

// overdue lists a record's attempts that are older than life. next is the time until the next check, or zero if there are no attempts.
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
