package forest

import (
	"fmt"
	"slices"
	"testing"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func put(forest *Forest, name, parent string) {
	forest.Set(objects.Key{Name: name}, &tree.Namespace{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}}, 1)
}

func TestDepthIsCapped(t *testing.T) {
	forest := New(ownNamespace, func(Change) {})
	put(forest, "0", "")
	for depth := 1; depth <= tree.MaxDepth+1; depth++ {
		put(forest, fmt.Sprint(depth), fmt.Sprint(depth-1))
	}
	if fault := forest.Position(fmt.Sprint(tree.MaxDepth)).Fault; fault != nil {
		t.Errorf("at the cap: got %+v", fault)
	}
	if fault := forest.Position(fmt.Sprint(tree.MaxDepth + 1)).Fault; fault == nil || fault.Reason != "TooDeep" {
		t.Errorf("below the cap: got %+v, want TooDeep", fault)
	}
}

func TestEventTouchesNoMoreThanItMust(t *testing.T) {
	var change Change
	forest := New(ownNamespace, func(c Change) { change = c })
	put(forest, "acme", "")
	put(forest, "shop", "acme")
	put(forest, "other", "")
	subtree, _ := forest.Subtree("acme")

	put(forest, "elsewhere", "other")
	put(forest, "acme", "")
	if change.Moved || len(change.Above) > 0 || !slices.Equal(change.Below, []string{"acme"}) {
		t.Errorf("a write that changed no label gave %+v", change)
	}
	if again, _ := forest.Subtree("acme"); again != subtree {
		t.Error("the subtree was computed again, though its members are the same")
	}
}

// The ledger stores these digests, and a replica of an earlier release compares them with its own.
func TestDigestsAreThoseThatTheLedgerHolds(t *testing.T) {
	forest := New(ownNamespace, func(Change) {})
	put(forest, "acme", "")
	put(forest, "shop", "acme")
	forest.Subtree("acme")
	put(forest, "blog", "acme")
	if subtree, _ := forest.Subtree("acme"); subtree.Digest() != "d8046021e7f47156d3181396c0b9b58e" {
		t.Errorf("the digest of %v is %s", subtree.Members, subtree.Digest())
	}
	if digest := tree.Unbound.Digest(); digest != "unbound" {
		t.Errorf("the digest of no subtree is %s", digest)
	}
}

// oneMore returns a function that adds a namespace to a tree of some size, reads what the engines then read, and removes it again.
func oneMore(size int) func() {
	forest := New(ownNamespace, func(Change) {})
	put(forest, "acme", "")
	for i := range size {
		put(forest, fmt.Sprint("team-", i), "acme")
	}
	return func() {
		put(forest, "shop", "acme")
		subtree, _ := forest.Subtree("acme")
		subtree.Digest()
		forest.Children("acme")
		forest.ChildCounts("acme")
		forest.Delete(objects.Key{Name: "shop"}, nil, 1)
	}
}

// A walk of the tree shows in the allocations, since its set and its queue grow.
func TestANewNamespaceCostsNoWalkOfItsTree(t *testing.T) {
	small, large := testing.AllocsPerRun(10, oneMore(100)), testing.AllocsPerRun(10, oneMore(10_000))
	if large > small+2 {
		t.Errorf("it takes %v allocations among 10,000, and %v among 100", large, small)
	}
}

func BenchmarkOneMoreNamespace(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("among=", size), func(b *testing.B) {
			run := oneMore(size)
			for b.Loop() {
				run()
			}
		})
	}
}
