package counter

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/utils/lru"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/guarantees"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota/ledger"
)

const cachedLayouts = 1024

// Specs gives the quotas that have a guarantee, and the ledger's topology revision at which that holds.
type Specs func() (*ledger.Guarantors, int64)

// layouts says how the guarantees lie below each quota.
type layouts struct {
	forest *forest.Forest
	specs  Specs
	cache  *lru.Cache // of *arranged, by the namespace at the top
}

// arranged is a layout, with all that it depends on. The forest gives a new subtree after each move within it.
type arranged struct {
	guarantors *ledger.Guarantors
	subtree    *tree.Subtree
	path       []string

	layout *guarantees.Layout
	digest string
}

func (l layouts) below(of ledger.Quota) ledger.Below {
	below := ledger.Below{Forest: l.forest}
	below.Guarantors, below.Specs = l.specs()
	if len(below.Guarantors.ByUID) == 0 || !of.KeepsGuarantees() {
		return below
	}
	subtree, _ := l.forest.Subtree(of.Top())
	path := l.forest.Path(of.Top())
	if !of.Binds(path) {
		return below
	}
	cached, _ := l.cache.Get(of.Top())
	held, _ := cached.(*arranged)
	if held == nil || held.guarantors != below.Guarantors || held.subtree != subtree || !slices.Equal(held.path, path) {
		held = &arranged{guarantors: below.Guarantors, subtree: subtree, path: path}
		l.arrange(held, of.Top())
		l.cache.Add(of.Top(), held)
	}
	below.Layout, below.Digest = held.layout, held.digest
	return below
}

func (l layouts) arrange(into *arranged, top string) {
	var uids []types.UID
	for uid, guarantor := range into.guarantors.ByUID {
		if into.subtree.Has(guarantor.Namespace) || into.subtree.Has(guarantor.Top()) {
			uids = append(uids, uid)
		}
	}
	// Of two equal amounts, such as 1Ki and 1024, every replica must pick the same one, or their digests differ.
	slices.Sort(uids)
	near := make([]guarantees.Guarantee, len(uids))
	for i, uid := range uids {
		near[i] = into.guarantors.ByUID[uid].Guarantee()
	}
	layout := guarantees.Arrange(top, near, nil, l.forest.Path)
	if len(layout.Parts) == 0 {
		return
	}
	var text []byte
	for _, part := range layout.Parts {
		text = fmt.Appendln(text, part.Top, part.AwaitedBy, membersOf(l.forest, part).Digest(), accounting.Describe(part.Amounts, quotamath.ResourceNames(part.Amounts)))
	}
	sum := sha256.Sum256(text)
	into.layout, into.digest = layout, hex.EncodeToString(sum[:12])
}

// membersOf returns the namespaces of a part. One whose target is awaited has none.
func membersOf(forest *forest.Forest, part guarantees.Part) *tree.Subtree {
	if part.AwaitedBy != "" {
		return tree.Unbound
	}
	subtree, _ := forest.Subtree(part.Top)
	return subtree
}

// addTo has a function that counts also give the guarantees below each quota.
func (l layouts) addTo(count func(ledger.Quota) ledger.Count) func(ledger.Quota) ledger.Count {
	if count == nil {
		return nil
	}
	return func(of ledger.Quota) ledger.Count {
		result := count(of)
		result.Below = l.below(of)
		return result
	}
}

// GuaranteesBelow returns the layout of the guarantees below a quota, or nil if there are none.
func (s *Set) GuaranteesBelow(of ledger.Quota) *guarantees.Layout { return s.layouts.below(of).Layout }
