package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/work"
)

// entry is a record as etcd held it at one revision. The record is nil once deleted.
type entry struct {
	uid      types.UID
	record   *Record
	revision int64
}

// changes are whole etcd transactions, in order.
type changes struct {
	topology int64 // zero if it did not change
	entries  []entry
	// revision is that of a list of the whole ledger.
	revision int64
}

// mirror is this replica's copy of the ledger. Only the watch adds and removes
// records and changes their specs, so that the set of records always matches the topology revision.
type mirror struct {
	// notify is called for each record that is made, changed or removed.
	notify  func(Quota)
	changed work.Signal

	mu       sync.RWMutex // guards the rest
	loaded   bool
	topology int64
	latest   int64
	entries  map[types.UID]entry
	byName   index[string]
	// byPlace is keyed by a quota's namespace and its top, so that one whose target is a stranger's costs that stranger nothing.
	byPlace index[[2]string]
	// guaranteeing has the quotas with a guarantee.
	guaranteeing sets.Set[types.UID]
	// guarantors is nil from a change to a guarantee until it is next asked for.
	guarantors *Guarantors
}

type index[K comparable] map[K]sets.Set[types.UID]

func (x index[K]) set(key K, uid types.UID, isPresent bool) {
	switch {
	case !isPresent:
		if x[key].Delete(uid).Len() == 0 {
			delete(x, key)
		}
	case x[key] == nil:
		x[key] = sets.New(uid)
	default:
		x[key].Insert(uid)
	}
}

func newMirror(notify func(Quota)) *mirror {
	return &mirror{notify: notify, entries: map[types.UID]entry{}, byName: index[string]{}, byPlace: index[[2]string]{}, guaranteeing: sets.New[types.UID]()}
}

// Snapshot is a set of records as of one moment, with the revisions that Commit compares.
type Snapshot struct {
	// Records are sorted by namespace and name. They are shared: do not change them.
	Records   []*Record
	topology  int64
	revisions map[types.UID]int64
	// namespaces are those on the paths that were read. A quota that is new on one of them makes the snapshot out of date.
	namespaces sets.Set[string]
}

// Only narrows a snapshot to some quotas. A commit then neither compares nor may write the others.
func (s *Snapshot) Only(uids sets.Set[types.UID]) *Snapshot {
	narrowed := &Snapshot{topology: s.topology, namespaces: s.namespaces, revisions: map[types.UID]int64{}}
	for _, record := range s.Records {
		if uid := record.Quota.UID; uids.Has(uid) {
			narrowed.Records = append(narrowed.Records, record)
			narrowed.revisions[uid] = s.revisions[uid]
		}
	}
	return narrowed
}

// hasSpecOf reports whether etcd holds a record's spec already, under a key of its own.
func (s *Snapshot) hasSpecOf(record *Record) bool {
	return slices.ContainsFunc(s.Records, func(read *Record) bool {
		return read.Quota.UID == record.Quota.UID && read.Quota.Generation == record.Quota.Generation && read.Version == record.Version
	})
}

// RecordsOn returns the records of the quotas that bind the last namespace of any of the paths.
func (m *mirror) RecordsOn(paths ...[]string) *Snapshot {
	m.mu.RLock()
	defer m.mu.RUnlock()
	uids, namespaces := sets.New[types.UID](), sets.New[string]()
	for _, path := range paths {
		namespaces.Insert(path...)
		for level, top := range path {
			for _, home := range path[:level+1] {
				maps.Copy(uids, m.byPlace[[2]string{home, top}])
			}
		}
	}
	snapshot := m.snapshot(uids)
	snapshot.namespaces = namespaces
	return snapshot
}

// RecordsNamed returns the records of a "namespace/name". A deleted quota's may linger beside its successor's.
func (m *mirror) RecordsNamed(name string) *Snapshot {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.snapshot(m.byName[name])
}

func (m *mirror) quotaOf(uid types.UID) Quota {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if record := m.entries[uid].record; record != nil {
		return record.Quota
	}
	return Quota{}
}

func (m *mirror) hasSeen(uid types.UID, revision int64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.entries[uid].revision >= revision
}

func (m *mirror) snapshot(uids sets.Set[types.UID]) *Snapshot {
	snapshot := &Snapshot{topology: m.topology, revisions: map[types.UID]int64{}}
	for uid := range uids {
		snapshot.Records = append(snapshot.Records, m.entries[uid].record)
		snapshot.revisions[uid] = m.entries[uid].revision
	}
	slices.SortFunc(snapshot.Records, func(a, b *Record) int {
		return cmp.Or(cmp.Compare(a.Quota.Namespace, b.Quota.Namespace), cmp.Compare(a.Quota.Name, b.Quota.Name))
	})
	return snapshot
}

// Quotas lists every quota that has a record.
func (m *mirror) Quotas() []Quota {
	m.mu.RLock()
	defer m.mu.RUnlock()
	quotas := make([]Quota, 0, len(m.entries))
	for _, held := range m.entries {
		quotas = append(quotas, held.record.Quota)
	}
	return quotas
}

// Guarantors returns the quotas that have a guarantee, and the topology revision at which that holds.
func (m *mirror) Guarantors() (*Guarantors, int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.guarantors == nil {
		m.guarantors = &Guarantors{ByUID: map[types.UID]Quota{}}
		for uid := range m.guaranteeing {
			m.guarantors.ByUID[uid] = m.entries[uid].record.Quota
		}
	}
	return m.guarantors, m.topology
}

// Loaded reports whether the ledger has been read in full.
func (m *mirror) Loaded() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.loaded
}

// Revision returns the etcd revision of the latest write that the mirror has seen.
func (m *mirror) Revision() int64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return max(m.latest, m.topology)
}

func (m *mirror) awaitTopology(ctx context.Context, revision int64) error {
	err := m.changed.Until(ctx, func() bool {
		m.mu.RLock()
		defer m.mu.RUnlock()
		return m.topology >= revision
	})
	if err != nil {
		return fmt.Errorf("waiting to learn of a new or deleted quota: %w", err)
	}
	return nil
}

func (m *mirror) replace(all changes) {
	m.update(func() (changed []Quota) {
		for _, held := range m.entries {
			changed = append(changed, held.record.Quota)
		}
		clear(m.entries)
		clear(m.byName)
		clear(m.byPlace)
		clear(m.guaranteeing)
		m.guarantors = nil
		m.loaded, m.topology = true, all.topology
		return append(changed, m.put(all.entries)...)
	})
}

func (m *mirror) apply(batch changes) {
	m.update(func() []Quota {
		m.topology = max(m.topology, batch.topology)
		return m.put(batch.entries)
	})
}

// refresh stores newer versions of known records, without waiting for the watch to deliver them.
// It leaves a new spec to the watch, which needs the old one to read the versions before it.
func (m *mirror) refresh(entries []entry) {
	m.update(func() []Quota {
		return m.put(slices.DeleteFunc(entries, func(next entry) bool {
			held := m.entries[next.uid].record
			return held == nil || held.Quota.Generation != next.record.Quota.Generation
		}))
	})
}

func (m *mirror) update(change func() []Quota) {
	m.mu.Lock()
	changed := change()
	m.mu.Unlock()
	m.changed.Fire()
	for _, quota := range changed {
		m.notify(quota)
	}
}

func (m *mirror) put(entries []entry) (changed []Quota) {
	for _, next := range entries {
		held := m.entries[next.uid]
		m.latest = max(m.latest, next.revision)
		if next.revision <= held.revision || next.record == nil && held.record == nil {
			continue
		}
		// A quota's name and target never change.
		quota := cmp.Or(next.record, held.record).Quota
		m.byName.set(quota.String(), next.uid, next.record != nil)
		m.byPlace.set([2]string{quota.Namespace, quota.Top()}, next.uid, next.record != nil)
		m.noteGuarantee(held, next)
		m.entries[next.uid] = next
		if next.record == nil {
			delete(m.entries, next.uid)
		}
		changed = append(changed, quota)
	}
	return changed
}

func (m *mirror) noteGuarantee(held, next entry) {
	hasOne := next.record != nil && len(next.record.Quota.Guaranteed) > 0
	hadOne := m.guaranteeing.Has(next.uid)
	if hasOne == hadOne && (!hasOne || held.record.Quota.Generation == next.record.Quota.Generation) {
		return
	}
	m.guarantors = nil
	m.guaranteeing.Delete(next.uid)
	if hasOne {
		m.guaranteeing.Insert(next.uid)
	}
}
