package counter

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/guarantees"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
)

// descendants counts namespaces, from the forest. A namespace is keyed as "parent/name", and
// its name stands in for its UID, which is not known when Copse is about to create it.
type descendants struct{ forest *forest.Forest }

func namespaces(count int) corev1.ResourceList {
	return corev1.ResourceList{accounting.Descendants: *resource.NewQuantity(int64(count), resource.DecimalSI)}
}

// SeenNamespace returns the ledger's form of an existing namespace, in which the name stands in for the UID.
func SeenNamespace(name string) *ledger.Seen { return &ledger.Seen{UID: types.UID(name), Revision: 1} }

func (d descendants) hold(use func(Counts)) { use(Counts{Of: d.count}) }

func (d descendants) count(quota ledger.Quota) ledger.Count {
	subtree, revision := d.forest.Subtree(quota.Top())
	return ledger.Count{
		// The members are the count, so the revision alone orders two counts.
		Members: ledger.Members{Digest: "descendants", Epoch: revision}, Revision: revision, Used: namespaces(len(subtree.Members) - 1),
		Contents: subtree.Digest(), UsedIn: d.usedIn,
		SawDeleted: func(types.UID) bool { return false },
		Find: func(key string) (*ledger.Seen, bool) {
			name := ParseKey(key).Name
			seen := SeenNamespace(name)
			if subtree.Has(name) {
				seen.Usage = namespaces(1)
			} else if at := tree.RevisionOf(d.forest.Namespace(name)); at == 0 || at > revision {
				seen = nil // the namespace is absent, or newer than the count
			}
			return seen, true
		},
	}
}

// usedIn counts the namespaces in each part. A guarantee, like a limit, is for the namespaces below its top.
func (d descendants) usedIn(parts []guarantees.Part) []corev1.ResourceList {
	used := make([]corev1.ResourceList, len(parts))
	for i, part := range parts {
		count := len(membersOf(d.forest, part).Members)
		if !part.IsMoving {
			count = max(count-1, 0)
		}
		used[i] = namespaces(count)
	}
	return used
}

// usage charges each namespace to its parent. That includes top, if it is the top of a subtree that is moving in.
func (d descendants) usage(quota ledger.Quota, top string) (map[string]corev1.ResourceList, int) {
	subtree, _ := d.forest.Subtree(top)
	children := d.forest.ChildCounts(top)
	// If the parent is a member, which takes a cycle, top is among the children already.
	if parent := d.forest.Position(top).Parent; !subtree.Has(parent) {
		children[parent]++
	}
	if subtree.Has(quota.Top()) {
		children[d.forest.Position(quota.Top()).Parent]--
	}
	usage := map[string]corev1.ResourceList{}
	for parent, count := range children {
		if count > 0 {
			usage[parent] = namespaces(count)
		}
	}
	return usage, 0
}

func (descendants) state(ledger.Quota) objects.WatchState { return objects.WatchState{Listed: true} }
