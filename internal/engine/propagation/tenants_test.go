package propagation

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// writeTime is how long each write takes, on the clock of a synctest bubble.
const writeTime = 5 * time.Millisecond

// tenants is a running world with the namespaces noisy, which has children, and quiet, which has one.
type tenants struct {
	*world
	t        *testing.T
	children []string
	// stored is the sum of the bytes that the engine has written. The host's mutex guards it.
	stored int
}

// asRootsAndSiblings runs a test with noisy and quiet as roots, and again as children of the root a.
func asRootsAndSiblings(t *testing.T, children int, test func(t *testing.T, w *tenants)) {
	for name, parent := range map[string]string{"roots": "", "siblings": "a"} {
		t.Run(name, func(t *testing.T) { withTenants(t, parent, children, test) })
	}
}

func withTenants(t *testing.T, parent string, children int, test func(t *testing.T, w *tenants)) {
	synctest.Test(t, func(t *testing.T) {
		w := &tenants{world: newWorld(), t: t}
		w.delay = func(objectKey) { time.Sleep(writeTime) }
		w.written = func(_ objectKey, _, after *unstructured.Unstructured) {
			if after != nil {
				w.stored += len(text(after.Object, "padding"))
			}
		}
		w.addNamespace("noisy", parent)
		w.addNamespace("quiet", parent)
		w.addNamespace("shop", "quiet")
		for i := range children {
			w.children = append(w.children, fmt.Sprint("noisy-", i))
			w.addNamespace(w.children[i], "noisy")
		}
		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			work.Together(ctx, w.engine.Run, w.engine.write)
		}()
		defer func() {
			stop()
			<-stopped
		}()
		time.Sleep(time.Minute)
		synctest.Wait()
		test(t, w)
	})
}

func (w *tenants) addNamespace(name, parent string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.putNamespace(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Now(), Labels: map[string]string{v1alpha1.ParentLabel: parent}}})
}

// overdraw uses up a tenant's allowances of writes, so that all its work for the next copies.MaxDebt is a backlog.
func (w *tenants) overdraw(namespace string) {
	spender := turn{job: job{lane: onlyWithdrawals}, scheduler: w.engine.scheduler, tenant: tree.TenantOf(w.forest.Path(namespace))}
	spender.spend(2 * tierLimits[1].writes * writeCost)
}

func keyOf(resource schema.GroupResource, namespace, name string) objectKey {
	return objectKey{resource, objects.Key{Namespace: namespace, Name: name}}
}

// edit creates or replaces a source of some size. Its words are its body and, for a RoleBinding, its subjects.
func (w *tenants) edit(resource schema.GroupResource, namespace, name string, size int, words string) {
	item := objectWith(map[string]any{"name": name})
	item.SetCreationTimestamp(metav1.Now())
	item.Object["body"], item.Object["padding"] = words, strings.Repeat("x", size)
	var subjects []any
	for word := range strings.FieldsSeq(words) {
		subjects = append(subjects, map[string]any{"name": word})
	}
	item.Object["subjects"] = subjects
	w.mu.Lock()
	defer w.mu.Unlock()
	w.put(keyOf(resource, namespace, name), item)
}

func (w *tenants) remove(resource schema.GroupResource, namespace, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.put(keyOf(resource, namespace, name), nil)
}

// holding counts the namespaces whose object has these words. A missing object has none.
func (w *tenants) holding(resource schema.GroupResource, name, words string, namespaces ...string) (count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, namespace := range namespaces {
		held := w.objects[keyOf(resource, namespace, name)]
		if held == nil && words == "" || held != nil && held.Object["body"] == words {
			count++
		}
	}
	return count
}

// arrives fails unless each namespace holds the words within a time of the bubble's clock.
func (w *tenants) arrives(within time.Duration, resource schema.GroupResource, name, words string, namespaces ...string) {
	w.t.Helper()
	for began := time.Now(); w.holding(resource, name, words, namespaces...) < len(namespaces); time.Sleep(within / 50) {
		if time.Since(began) > within {
			w.t.Fatalf("after %s, %s %s is %q in only %d of %d namespaces", within, resource, name, words, w.holding(resource, name, words, namespaces...), len(namespaces))
		}
	}
}

// quietIsServed checks that a grant, a narrowing, a revocation and a new namespace each take at most twice their writes' time.
func (w *tenants) quietIsServed() {
	w.t.Helper()
	for _, words := range []string{"ann bob", "ann"} {
		w.edit(copies.RoleBindings, "quiet", "team", 0, words)
		w.arrives(2*writeTime, copies.RoleBindings, "team", words, "shop")
	}
	name := fmt.Sprint("new-", time.Now().UnixNano())
	w.addNamespace(name, "quiet")
	w.arrives(2*writeTime, copies.RoleBindings, "team", "ann", name)
	w.remove(copies.RoleBindings, "quiet", "team")
	w.arrives(2*writeTime, copies.RoleBindings, "team", "", "shop", name)
}

// keepQuietActive has quiet make an everyday change now, and then four each second for some time.
func (w *tenants) keepQuietActive(lasting time.Duration) {
	for began := time.Now(); time.Since(began) <= lasting; time.Sleep(250 * time.Millisecond) {
		w.edit(configMaps, "quiet", "pulse", 0, time.Now().String())
	}
}

func (w *world) verdict(namespace string) conditions.Verdict {
	effective, _ := w.engine.Views.Get(objects.Key{Namespace: namespace, Name: namespace})
	return conditions.VerdictOf(effective.Status.Progress)
}
