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
