package guarantees

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"pgregory.net/rapid"

	"copse.dev/copse/test/proptest"
)

func pods(count int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(count, resource.DecimalSI)}
}

// model is a tree under n0, in plain numbers.
type model struct {
	parents    map[string]string
	held       map[string]int64
	guarantees []Guarantee
}

func (m model) path(name string) (path []string) {
	for ; name != ""; name = m.parents[name] {
		path = append([]string{name}, path...)
	}
	return path
}

// taken is what a subtree holds, with what its children and its awaited targets are charged.
func (m model) taken(top string) int64 {
	total, awaited := m.held[top], map[string]int64{}
	for _, guarantee := range m.guarantees {
		if guarantee.Home == top && !slices.Contains(m.path(guarantee.Top), top) {
			awaited[guarantee.Top] = max(awaited[guarantee.Top], guarantee.Amounts.Pods().Value())
		}
	}
	for _, amount := range awaited {
		total += amount
	}
	for child, parent := range m.parents {
		if parent != top {
			continue
		}
		charge := m.taken(child)
		for _, guarantee := range m.guarantees {
			if guarantee.Top == child && slices.Contains(m.path(child), guarantee.Home) {
				charge = max(charge, guarantee.Amounts.Pods().Value())
			}
		}
		total += charge
	}
	return total
}

func (m model) heldUnder(top string) (total int64) {
	for name, amount := range m.held {
		if slices.Contains(m.path(name), top) {
			total += amount
		}
	}
	return total
}

func drawModel(t *rapid.T) (m model, names []string) {
	m, names = model{parents: map[string]string{}, held: map[string]int64{}}, []string{"n0"}
	for i := range rapid.IntRange(2, 8).Draw(t, "namespaces") {
		name := fmt.Sprint("n", i+1)
		m.parents[name], m.held[name] = proptest.OneOf(t, "parent", names...), rapid.Int64Range(0, 5).Draw(t, "held")
		names = append(names, name)
	}
	for range rapid.IntRange(0, 6).Draw(t, "guarantees") {
		top := proptest.OneOf(t, "top", names...)
		home := proptest.OneOf(t, "home", append(m.path(top), proptest.OneOf(t, "elsewhere", names...))...)
		m.guarantees = append(m.guarantees, Guarantee{Home: home, Top: top, Amounts: pods(rapid.Int64Range(0, 12).Draw(t, "guaranteed"))})
	}
	return m, names
}

// unusedBothWays works out what is unused from each part's total, and from each namespace's amount.
func unusedBothWays(t *rapid.T, m model, layout *Layout) int64 {
	used, byNamespace := make([]corev1.ResourceList, len(layout.Parts)), map[string]corev1.ResourceList{}
	for i, part := range layout.Parts {
		if part.AwaitedBy == "" {
			used[i] = pods(m.heldUnder(part.Top))
		}
	}
	for name, amount := range m.held {
		byNamespace[name] = pods(amount)
	}
	one, other := layout.Unused(used, maps.All(map[string]corev1.ResourceList{})).Total(), layout.Unused(nil, maps.All(byNamespace)).Total()
	if !one.Pods().Equal(*other.Pods()) {
		t.Fatalf("the parts' totals give %s, and the namespaces' amounts %s", one.Pods(), other.Pods())
	}
	return one.Pods().Value()
}

func TestUnusedAgreesWithTheModel(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		m, names := drawModel(t)
		top := proptest.OneOf(t, "quota", names...)
		if got, want := unusedBothWays(t, m, Arrange(top, m.guarantees, nil, m.path)), m.taken(top)-m.heldUnder(top); got != want {
			t.Fatalf("%d are unused below %s, and the model has %d", got, top, want)
		}
	})
}

func TestAMoveLeavesRoomOnEitherSide(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		before, names := drawModel(t)
		moved := proptest.OneOf(t, "moved", names[1:]...)
		to := proptest.OneOf(t, "to", slices.DeleteFunc(names, func(name string) bool { return slices.Contains(before.path(name), moved) })...)
		shared := slices.DeleteFunc(before.path(to), func(name string) bool { return !slices.Contains(before.path(moved), name) })
		after, during := before, before
		after.parents, during.parents = maps.Clone(before.parents), maps.Clone(before.parents)
		after.parents[moved], during.parents[moved] = to, shared[len(shared)-1]
		for _, seen := range []model{before, after} {
			layout := Arrange("n0", seen.guarantees, []Move{{moved, during.parents[moved]}}, seen.path)
			charged := unusedBothWays(t, seen, layout) + seen.heldUnder("n0")
			if charged != during.taken("n0") || charged < max(before.taken("n0"), after.taken("n0")) {
				t.Fatalf("%d are charged; the model has %d before, %d during and %d after", charged, before.taken("n0"), during.taken("n0"), after.taken("n0"))
			}
		}
	})
}

func TestANamespaceCanTakeExactlyWhatIsUnusedForIt(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		m, names := drawModel(t)
		byNamespace := map[string]corev1.ResourceList{}
		for name, amount := range m.held {
			byNamespace[name] = pods(amount)
		}
		writer, before := proptest.OneOf(t, "writer", names...), m.taken("n0")
		spare := Arrange("n0", m.guarantees, nil, m.path).Unused(nil, maps.All(byNamespace)).For(writer)
		m.held[writer] += spare.Pods().Value()
		within := m.taken("n0")
		m.held[writer]++
		if within != before || m.taken("n0") != before+1 {
			t.Fatalf("%s pods in %s take the charge from %d to %d, and one more to %d", spare.Pods(), writer, before, within, m.taken("n0"))
		}
	})
}
