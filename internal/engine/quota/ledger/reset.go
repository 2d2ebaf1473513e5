package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

// parallelResets is how many records ForgetCounts writes at a time, so that they share etcd's writes to its disk.
const parallelResets = 16

// HostRevisions returns, by type, the highest of the cluster's revisions that any count rests on.
func (e *Etcd) HostRevisions() map[string]uint64 {
	highest := map[string]uint64{}
	for _, quota := range e.Quotas() {
		for _, record := range e.RecordsNamed(quota.String()).Records {
			for resource, account := range record.Accounts {
				highest[resource] = max(highest[resource], account.Revision)
				highest["namespaces"] = max(highest["namespaces"], account.Members.Epoch)
			}
		}
	}
	return highest
}

// ForgetCounts drops every count, with the cluster's revisions that it rests on. Each quota admits nothing until it is counted again.
// Reservations stay, since their writes may yet land. The ledger must be loaded, and nobody may be writing counts.
func (e *Etcd) ForgetCounts(ctx context.Context) error {
	resets, ctx := errgroup.WithContext(ctx)
	resets.SetLimit(parallelResets)
	for _, quota := range e.Quotas() {
		resets.Go(func() error { return e.forgetCountsOf(ctx, quota.String()) })
	}
	return resets.Wait()
}

func (e *Etcd) forgetCountsOf(ctx context.Context, name string) error {
	for {
		read := e.RecordsNamed(name)
		if !slices.ContainsFunc(read.Records, (*Record).hasCounts) {
			return nil
		}
		records := make([]*Record, len(read.Records))
		for i, record := range read.Records {
			records[i] = record.withoutCounts()
		}
		err := e.Commit(ctx, read, records)
		if err == nil {
			return nil
		}
		if !errors.Is(err, ErrConflict) {
			return fmt.Errorf("dropping the counts of %s: %w", name, err)
		}
	}
}

func (r *Record) hasCounts() bool {
	for _, account := range r.Accounts {
		if account.Generation != 0 || account.Revision != 0 || account.Members != (Members{}) {
			return true
		}
	}
	return r.SetAside != nil && r.SetAside.Epoch+r.SetAside.MovedAt != 0
}

func (r *Record) withoutCounts() *Record {
	next := *r
	next.Accounts = map[string]*Account{}
	for resource, account := range r.Accounts {
		reservations := map[string]Reservation{}
		for key, reservation := range account.Reservations {
			reservation.Credit = nil // it was a part of the count
			reservations[key] = reservation
		}
		next.Accounts[resource] = &Account{Reservations: reservations}
	}
	// The guarantees are in Copse's own store, so their pledges hold. A move's refers to a revision of the cluster.
	if r.SetAside != nil {
		pledges := slices.DeleteFunc(slices.Clone(r.SetAside.Pledges), func(pledge Pledge) bool { return pledge.Move != nil })
		next.SetAside = &SetAside{Specs: r.SetAside.Specs, Pledges: pledges}
	}
	return &next
}
