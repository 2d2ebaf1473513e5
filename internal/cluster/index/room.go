package index

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/tree"
)

// An index takes memory for each object, and that follows the size of the cluster. What a tenant could multiply is capped:
// selections of the same object, the fields that are kept of it, and watches of types that do not exist.
const (
	// DefaultTreeBytes is the default of Options.TreeBytes.
	DefaultTreeBytes = 48 << 20
	// freeSelections is how many selections may select an object without being charged for it. Ancestors' and older ones come first.
	freeSelections = 3
	// maxUnreadTypes is how many types a tenant's selections may name that cannot be read, or not yet. A tree may name twice as many.
	maxUnreadTypes = 128

	// RetryInterval is how long a selection that had no room waits until a drain tries again.
	RetryInterval = 10 * time.Second
	// ReasonNoRoom is the reason of a condition that reports ErrNoRoom.
	ReasonNoRoom = "NoRoom"
)

// ErrNoRoom says that a selection has dropped all its objects, and that its owner must drop them too. The next drain that succeeds gives all of them anew.
var ErrNoRoom = errors.New("Copse cannot track the selected objects")

// account sums up the selections of one tenant, or of one tree.
type account[Facts any] struct {
	key             accountKey
	bytes, maxBytes int64
	maxUnreadTypes  int
	selections      sets.Set[*Selection[Facts]]
}

type accountKey struct {
	tree.Tenant
	isTree bool
}

func (k accountKey) String() string {
	switch {
	case k.isTree:
		return "the tree " + k.Root
	case k.Child == "":
		return "the namespace " + k.Root
	}
	return "the subtree of " + k.Child
}

// setPath moves a selection to the accounts of a path of namespaces. With an empty path it has none, and so no cap.
func (s *Selection[Facts]) setPath(path []string) {
	x, bytes := s.index, s.bytes
	s.charge(-bytes)
	for _, a := range s.accounts {
		if a.selections.Delete(s).Len() == 0 {
			delete(x.accounts, a.key)
		}
	}
	s.path, s.accounts = path, nil
	if len(path) > 0 {
		// A tenant leaves a quarter of the tree's room to its siblings.
		s.join(account[Facts]{key: accountKey{Tenant: tree.TenantOf(path)}, maxBytes: x.TreeBytes / 4 * 3, maxUnreadTypes: maxUnreadTypes})
		s.join(account[Facts]{key: accountKey{tree.Tenant{Root: path[0]}, true}, maxBytes: x.TreeBytes, maxUnreadTypes: 2 * maxUnreadTypes})
	}
	s.charge(bytes)
}

func (s *Selection[Facts]) join(empty account[Facts]) {
	a := s.index.accounts[empty.key]
	if a == nil {
		a, empty.selections = &empty, sets.New[*Selection[Facts]]()
		s.index.accounts[a.key] = a
	}
	a.selections.Insert(s)
	s.accounts = append(s.accounts, a)
}

// charge adds bytes to a selection and its accounts. The caller must call makeRoom before it unlocks the index.
func (s *Selection[Facts]) charge(bytes int64) {
	s.bytes += bytes
	for _, a := range s.accounts {
		a.bytes += bytes
		if bytes > 0 && a.bytes > a.maxBytes {
			s.index.overdrawn.Insert(a)
		}
	}
}

// recharge sets one of a selection's counts of bytes, and charges the difference.
func (s *Selection[Facts]) recharge(count *int64, bytes int64) {
	s.charge(bytes - *count)
	*count = bytes
}

// Hold charges the selection for memory that its owner keeps beside the selected objects, in place of what it last said.
func (s *Selection[Facts]) Hold(bytes int64) {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	s.recharge(&s.heldBytes, bytes)
	s.index.makeRoom()
}

// IsActive reports whether the selection is neither stopped nor without room.
func (s *Selection[Facts]) IsActive() bool {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	return s.refusal == nil
}

// makeRoom refuses selections until no account is over its cap.
func (x *Index[Facts]) makeRoom() {
	for x.overdrawn.Len() > 0 {
		a, _ := x.overdrawn.PopAny()
		for a.bytes > a.maxBytes {
			s := firstToRefuse(a.selections.UnsortedList(), 1)
			if s == nil {
				break
			}
			s.refuse(a.fullError())
		}
	}
}

func (a *account[Facts]) fullError() error {
	return fmt.Errorf("%w: %s has used up its %d MiB of memory for them; "+
		"delete checks or policies that select the same objects, select fewer objects, or make rules read smaller fields",
		ErrNoRoom, a.key, a.maxBytes>>20)
}

// firstToRefuse goes down from one level of the tree, each time into the subtree that takes the most. There it picks the newest selection that takes any.
func firstToRefuse[Facts any](selections []*Selection[Facts], level int) *Selection[Facts] {
	// The selections whose scope is above the level go under "".
	groups, bytes := map[string][]*Selection[Facts]{}, map[string]int64{}
	for _, s := range selections {
		var child string
		if level < len(s.path) {
			child = s.path[level]
		}
		bytes[child] += s.bytes
		if s.bytes > 0 && s.refusal == nil {
			groups[child] = append(groups[child], s)
		}
	}
	if len(groups) == 0 {
		return nil
	}
	largest := slices.MaxFunc(slices.Sorted(maps.Keys(groups)), func(a, b string) int { return cmp.Compare(bytes[a], bytes[b]) })
	if largest == "" {
		return slices.MaxFunc(groups[""], (*Selection[Facts]).compare)
	}
	return firstToRefuse(groups[largest], level+1)
}

// compare orders selections by their claim to an object: ancestors' first, and then the older. Cluster-wide ones, which have no cap, come last.
func (s *Selection[Facts]) compare(other *Selection[Facts]) int {
	switch {
	case len(s.path) == len(other.path):
		return cmp.Or(s.created.Compare(other.created), cmp.Compare(s.name, other.name))
	case len(s.path) == 0:
		return 1
	case len(other.path) == 0:
		return -1
	}
	return cmp.Compare(len(s.path), len(other.path))
}

// refuse drops all that a selection holds, and keeps it empty until it starts again. Its types stay watched.
func (s *Selection[Facts]) refuse(why error) {
	for len(s.selected) > 0 {
		t := s.selected[len(s.selected)-1]
		t.isKnown = false
		t.retest(nil)
	}
	s.selected, s.departures, s.lost, s.scan = nil, nil, sets.New[ID](), scan[Facts]{}
	s.refundOwner()
	s.refusal, s.retryAt = why, time.Time{}
	s.enqueueOnce()
}

// refundOwner takes back the charges for what the selection's owner keeps, or has yet to drain.
func (s *Selection[Facts]) refundOwner() {
	for _, count := range []*int64{&s.heldBytes, &s.departingBytes, &s.drainedBytes} {
		s.recharge(count, 0)
	}
}

// start lets a selection watch its types and select objects, if its accounts have room.
func (s *Selection[Facts]) start() {
	x := s.index
	s.refusal, s.retryAt = nil, time.Time{}
	resources := x.typesOf(s.clauses)
	watched := resources.Clone()
	maps.DeleteFunc(watched, func(resource schema.GroupResource, _ sets.Empty) bool { return x.types[resource] == nil })
	for _, a := range s.accounts {
		// An account stays over its cap only by what the owners of refused selections hold. They may try again, to let go of it.
		if a.bytes > a.maxBytes && !a.key.isTree && s.heldBytes == 0 {
			s.refusal = a.fullError()
		}
		if watched.Len() < resources.Len() && a.unreadTypes(resources) > a.maxUnreadTypes {
			s.refusal = fmt.Errorf("%w: the checks or policies in %s may name at most %d types that Copse cannot read; remove the types that the cluster does not serve",
				ErrNoRoom, a.key, a.maxUnreadTypes)
			resources = watched
		}
	}
	x.setTypes(s, resources)
	hasObjects := slices.ContainsFunc(watched.UnsortedList(), func(resource schema.GroupResource) bool { return x.types[resource].count > 0 })
	s.scan.isAllDirty = s.refusal == nil && hasObjects
}

// unreadTypes counts the types, among those of an account's selections and more, that have no working watch.
func (a *account[Facts]) unreadTypes(more sets.Set[schema.GroupResource]) int {
	unread := sets.New[schema.GroupResource]()
	for s := range a.selections {
		note := func(resource schema.GroupResource) {
			if watched := s.index.types[resource]; watched == nil || !watched.state.Listed || watched.state.Problem != nil {
				unread.Insert(resource)
			}
		}
		for resource := range s.traits {
			note(resource)
		}
		for resource := range more {
			note(resource)
		}
		more = nil
	}
	return unread.Len()
}

// retryIfDue starts a refused selection again once RetryInterval has passed since its owner was told. It returns the refusal that then stands.
func (s *Selection[Facts]) retryIfDue() error {
	if !s.retryAt.IsZero() && !time.Now().Before(s.retryAt) {
		s.start()
	}
	if errors.Is(s.refusal, ErrNoRoom) && s.retryAt.IsZero() {
		s.retryAt = time.Now().Add(RetryInterval)
	}
	return s.refusal
}
