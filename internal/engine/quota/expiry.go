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
)

// expiry names an attempt that can no longer land. If that is due to its age, found is what a consistent read of its key then returned.
type expiry struct {
	resource, key, id string
	found             *ledger.Seen
}

// withdraw frees the room of a request that was not admitted, and so will never be written.
// The ID is remembered, because the commit that charges it may itself be still on its way.
func (s *settler) withdraw(w *waiter) {
	s.withdrawn.Set(w.attempt.ID, nil, s.ReservationLife)
	for _, record := range s.Ledger.RecordsOn(s.Forest.Position(w.key.Namespace).Path()).Records {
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

// attemptsIn yields every attempt in a record, which may be nil.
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

func (s *settler) readOverdue(ctx context.Context, overdue []expiry) (read []expiry, err error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	for _, attempt := range overdue {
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
