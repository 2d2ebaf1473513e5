package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/counter"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// pledgeTime is how long a guarantee or a move waits for a verdict.
const pledgeTime = 8 * time.Second

// pledging is a guarantee or a move that asks the quotas above it to set room aside.
type pledging struct {
	ledger.Pledge
	// path leads to the lowest namespace whose quotas are above it.
	path     []string
	isDryRun bool
	// refuse words the refusal.
	refuse func(error) error
}

// pledgeOfGuarantee returns the request that records a quota's guarantee in the quotas above it.
func (a *admitter) pledgeOfGuarantee(spec ledger.Quota, isDryRun bool) pledging {
	spec.TreeQuotaSpec = v1alpha1.TreeQuotaSpec{Target: spec.Target, Guaranteed: spec.Guaranteed}
	return pledging{
		Pledge: ledger.Pledge{ID: string(uuid.NewUUID()), Guarantor: &spec}, path: pathAbove(spec, a.Forest.Path), isDryRun: isDryRun,
		refuse: func(err error) error {
			return apierrors.NewForbidden(v1alpha1.Resource("treequotas"), spec.Name,
				fmt.Errorf("spec.guaranteed does not fit: %w; lower the guarantee, or ask for a higher limit in that quota", err))
		},
	}
}

// pathAbove leads to the parent of a quota's top. While its target is not below it, the path leads to the quota's own namespace.
func pathAbove(quota ledger.Quota, pathOf func(string) []string) []string {
	if path := pathOf(quota.Top()); quota.Binds(path) {
		return path[:len(path)-1]
	}
	return pathOf(quota.Namespace)
}

// AdmitMove sets room aside for a move within a tree, in each quota that binds both places.
// The move may take usage out of a guarantee, or one guarantee out of another. Its errors are those of Admit.
func (a *admitter) AdmitMove(ctx context.Context, from, to tree.Position, isDryRun bool) error {
	if !from.InTree || !to.InTree || from.Parent == to.Parent || len(sharedBy(from.Ancestors, to.Ancestors)) == 0 {
		return nil
	}
	var newest uint64
	for _, namespace := range slices.Concat(from.Above, to.Above, []*tree.Namespace{from.Namespace}) {
		newest = max(newest, tree.RevisionOf(namespace))
	}
	if err := a.Forest.Await(ctx, newest); err != nil {
		return undecided(err)
	}
	return a.pledge(ctx, pledgeOfMove(from, to.Ancestors, isDryRun))
}

func pledgeOfMove(from tree.Position, newAncestors []string, isDryRun bool) pledging {
	name, shared := from.Namespace.Name, sharedBy(from.Ancestors, newAncestors)
	move := &ledger.Move{Namespace: name, Base: tree.RevisionOf(from.Namespace), To: newAncestors[len(newAncestors)-1], Within: shared[len(shared)-1]}
	return pledging{
		Pledge: ledger.Pledge{ID: string(uuid.NewUUID()), Move: move}, path: shared, isDryRun: isDryRun,
		refuse: func(err error) error {
			return apierrors.NewForbidden(accounting.Namespaces, name,
				fmt.Errorf("the namespace leaves a guaranteed share, and its usage does not fit outside that share: %w; delete some of its objects, or lower the guarantee", err))
		},
	}
}

// sharedBy returns the start that two paths have in common.
func sharedBy(one, other []string) []string {
	var length int
	for length < min(len(one), len(other)) && one[length] == other[length] {
		length++
	}
	return one[:length]
}

// pledge writes a pledge in every quota above it, or in none.
func (a *admitter) pledge(ctx context.Context, p pledging) (err error) {
	if len(p.path) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pledgeTime)
	defer cancel()
	var mayHoldRoom bool
	defer func() {
		if err != nil && mayHoldRoom {
			a.withdraw(p.ID, p.path)
		}
	}()
	var lastDelay error
	for start, pause := time.Now(), retryPause; ; pause = min(2*pause, longestRetryPause) {
		if down := a.Forest.Problem(); down != nil {
			return undecided(errors.New(down.Message))
		}
		result := a.pledgeOnce(ctx, p)
		mayHoldRoom = mayHoldRoom || result.isOutage
		switch {
		case result.refusal != nil && time.Since(start) >= releaseGrace:
			return p.refuse(result.refusal)
		case result.refusal == nil && result.delay == nil:
			for _, text := range result.warnings {
				warning.AddWarning(ctx, "", text)
			}
			return nil
		case ctx.Err() != nil:
			return undecided(cmp.Or(lastDelay, ctx.Err()))
		case a.isStuck(result.delay):
			return apierrors.NewTooManyRequests(result.delay.Error(), 0)
		case errors.Is(result.delay, ledger.ErrConflict):
			pause = retryPause / 2 // a busy tree's batches must not keep it out
		}
		lastDelay = result.delay
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// pledgeOnce judges a pledge from one snapshot, which etcd then confirms.
func (a *admitter) pledgeOnce(ctx context.Context, p pledging) (result outcome) {
	defer a.batcher.writer.lockTree(p.path)()
	snapshot := a.Ledger.RecordsOn(p.path)
	keeping := sets.New[types.UID]()
	for _, record := range snapshot.Records {
		if record.Quota.KeepsGuarantees() {
			keeping.Insert(record.Quota.UID)
		}
	}
	if keeping.Len() > ledger.MaxRecordsPerCommit {
		return outcome{refusal: errTooManyQuotas}
	}
	snapshot = snapshot.Only(keeping)
	var changed []*ledger.Record
	for _, record := range snapshot.Records {
		next, err := a.withPledge(record, p.Pledge)
		switch verdictFor(causeOf(err), record.Quota.Enforcement) {
		case admitWithWarning:
			result.warnings = append(result.warnings, err.Error())
		case retry:
			result.delay = cmp.Or(result.delay, err)
		case refuse:
			result.refusal = cmp.Or(result.refusal, err)
		}
		if next != nil {
			changed = append(changed, next)
		}
	}
	if result.refusal != nil || result.delay != nil || p.isDryRun {
		changed = nil
	}
	err := a.batcher.writer.commit(ctx, snapshot, changed)
	switch {
	case errors.Is(err, ledger.ErrTooLarge):
		return outcome{refusal: err}
	case err != nil:
		return outcome{delay: err, isOutage: !errors.Is(err, ledger.ErrConflict)}
	}
	return result
}

// withPledge returns a record with a pledge's room set aside. The record is nil if the pledge does not concern it, or does not fit.
func (a *admitter) withPledge(record *ledger.Record, pledge ledger.Pledge) (*ledger.Record, error) {
	concerned := record.Unused()
	if pledge.Guarantor != nil {
		// Every write below rewrites the record, so it gets only the names that its quota limits.
		narrowed := *pledge.Guarantor
		narrowed.Guaranteed = record.Quota.Limited(narrowed.Guarantee().Amounts)
		pledge.Guarantor, concerned = &narrowed, narrowed.Guaranteed
	}
	// A move is recorded even where there is no guarantee yet, since one may be admitted before the move lands.
	if len(concerned) == 0 && pledge.Move == nil {
		return nil, nil
	}
	next, err := record.WithPledge(pledge, a.Forest.Path)
	for _, resource := range typesOf(concerned) {
		if err != nil {
			break
		}
		a.counters.Hold(resource, func(counts counter.Counts) {
			draft := openDraft(next, resource, counts)
			next, err = draft.Record, draft.CheckPledge(pledge)
		})
	}
	if err != nil {
		return nil, err
	}
	return next, nil
}

// typesOf lists the types that some built-in limits are on.
func typesOf(amounts corev1.ResourceList) (resources []schema.GroupResource) {
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		resource, _, _ := accounting.NativeType(name)
		if !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	return resources
}

// raisesGuarantee reports whether a write of a quota guarantees more of anything. old is nil for a create.
func raisesGuarantee(next, old *v1alpha1.TreeQuota) bool {
	before := cmp.Or(old, &v1alpha1.TreeQuota{}).Spec.Guaranteed
	return !quotamath.IsZero(quotamath.SubtractWithNonNegativeResult(next.Spec.Guaranteed, before))
}
