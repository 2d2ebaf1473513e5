package propagation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func (w *tenants) editNamespace(name string, edit func(*corev1.Namespace)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	namespace := w.namespaces[name].DeepCopy()
	edit(namespace)
	w.putNamespace(namespace)
}

func (w *tenants) setList(name, entries string) {
	w.editNamespace(name, func(namespace *corev1.Namespace) {
		if namespace.Annotations == nil {
			namespace.Annotations = map[string]string{}
		}
		namespace.Annotations[allow.Registries.Key()] = entries
	})
}

// having counts the namespaces in which a label or an annotation has a value.
func (w *tenants) having(key, value string, names ...string) (count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		if w.namespaces[name].Annotations[key] == value || w.namespaces[name].Labels[key] == value {
			count++
		}
	}
	return count
}

func TestListsArePacedForWhoeverChangedThem(t *testing.T) {
	const padding = 20 << 10
	withTenants(t, "a", 20, func(t *testing.T, w *tenants) {
		w.limitBytes()
		for _, child := range w.children {
			w.editNamespace(child, func(namespace *corev1.Namespace) {
				namespace.Annotations = map[string]string{"padding": strings.Repeat("x", padding)}
			})
		}
		listOf := func(setter string) string { return setter + "." + allow.Registries.Key() }
		written := 0
		churn := func() (last string) {
			for round := range 10 {
				last = fmt.Sprintf("a.io/%d/%d", time.Now().Unix(), round)
				w.setList("noisy", last)
				time.Sleep(time.Second)
				written += w.having(listOf("noisy"), last, w.children...)
			}
			return last
		}
		reaches := func(key, value string, names ...string) {
			t.Helper()
			time.Sleep(time.Second)
			if got := w.having(key, value, names...); got != len(names) {
				t.Errorf("%s is %q in %d of %d namespaces", key, value, got, len(names))
			}
		}
		last := churn()
		if most := (allowance + allowance/16) / padding; written > most {
			t.Errorf("%d namespaces were written, want at most %d", written, most)
		}
		for _, child := range w.children {
			got := w.verdict(child)
			if w.having(listOf("noisy"), last, child) == 0 && (got.Reason != "CopiesPaced" || !strings.Contains(got.Message, "noisy or its whole tree has used up")) {
				t.Errorf("%s waits with the verdict %+v", child, got)
			}
		}

		// The tenant's debt holds up no neighbour's list, none from above, and no other inherited key.
		w.setList("quiet", "b.io")
		reaches(listOf("quiet"), "b.io", "shop")
		w.setList("a", "a.io")
		reaches(listOf("a"), "a.io", w.children...)
		churn()
		w.editNamespace("a", func(namespace *corev1.Namespace) { namespace.Labels["colour"] = "red" })
		reaches("colour", "red", w.children...)

		// A move rewrites the lists too. One within the tenant waits, and one to another tenant does not.
		last = churn()
		moveAll := func(parent string) {
			for _, child := range w.children[1:] {
				w.editNamespace(child, func(namespace *corev1.Namespace) { namespace.Labels[v1alpha1.ParentLabel] = parent })
			}
		}
		moveAll(w.children[0])
		time.Sleep(time.Second)
		if got := w.having("noisy"+v1alpha1.DepthLabelSuffix, "2", w.children...); got > 2 {
			t.Errorf("%d namespaces were written for a move, with no bytes left", got)
		}
		moveAll("quiet")
		reaches(listOf("quiet"), "b.io", w.children[1:]...)
		time.Sleep(allowanceRefill)
		reaches(listOf("noisy"), last, w.children[0])
	})
}
