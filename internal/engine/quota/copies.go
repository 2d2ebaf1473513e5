package quota

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/engine/quota/ledger"
)

// A copy is exempt from each quota whose subtree lies below the copy's source: it is charged there,
// and never refused. Tenants write those quotas, so the caps below limit the delay that they can cause.
// A quota that the caps leave out counts the copy once the watch has seen it.
const (
	// maxExemptMeasures is how many measures of such quotas are run on one copy.
	maxExemptMeasures = 64
	// exemptChargeTime is how long a copy waits for the commit that charges such quotas.
	exemptChargeTime = 2 * time.Second
)

// isExemptFrom reports whether the write is a copy from above the quota's subtree. The quota must bind the last namespace of the path.
func (w *waiter) isExemptFrom(quota ledger.Quota, path []string) bool {
	if w.source == "" {
		return false
	}
	source := slices.Index(path, w.source)
	return source >= 0 && source < slices.Index(path, quota.Top())
}

// recordsAmong picks the records that a write is judged by or charged to. Of those that a copy is
// exempt from, it takes as many as one commit can hold. The highest come first, so that the
// quotas which a tenant writes cannot crowd out those that bind the tenant.
func (w *waiter) recordsAmong(records []*ledger.Record, path []string) []*ledger.Record {
	var judging, exempt []*ledger.Record
	for _, record := range records {
		switch {
		case !record.Quota.Binds(path):
		case !w.isExemptFrom(record.Quota, path):
			judging = append(judging, record)
		case !w.leavesOutExempt:
			exempt = append(exempt, record)
		}
	}
	slices.SortStableFunc(exempt, func(a, b *ledger.Record) int {
		return cmp.Compare(slices.Index(path, a.Quota.Top()), slices.Index(path, b.Quota.Top()))
	})
	room := max(ledger.MaxRecordsPerCommit-len(judging), 0)
	return append(judging, exempt[:min(len(exempt), room)]...)
}

// narrowForCopies keeps only the records that recordsAmong picks for some copy, so that no others can overfill the commit or make it conflict.
func narrowForCopies(snapshot *ledger.Snapshot, batch []*waiter, paths [][]string) *ledger.Snapshot {
	picked := sets.New[types.UID]()
	for i, w := range batch {
		for _, record := range w.recordsAmong(snapshot.Records, paths[i]) {
			picked.Insert(record.Quota.UID)
		}
	}
	return snapshot.Only(picked)
}
