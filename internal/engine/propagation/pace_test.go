package propagation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
)

// The tests scale sources and allowances down alike: here a tenant may write 16 large copies at once.
const (
	large     = 40 << 10
	allowance = 32 * (large + 1<<10)
)

func (w *tenants) limitBytes() {
	w.engine.pacer.mu.Lock()
	defer w.engine.pacer.mu.Unlock()
	scaled := newPacer(allowance, nil)
	w.engine.pacer.reserve = scaled.reserve
	w.engine.pacer.all, w.engine.pacer.large, w.engine.pacer.narrowing = scaled.all, scaled.large, scaled.narrowing
}

func (w *tenants) storedAtMost(want int) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stored > want {
		w.t.Errorf("%d bytes were stored, want at most %d", w.stored, want)
	}
}

func TestLargeEditsArePacedAndCoalesce(t *testing.T) {
	asRootsAndSiblings(t, 25, func(t *testing.T, w *tenants) {
		w.limitBytes()
		for i := range 8 {
			w.edit(configMaps, "noisy", "big", large, fmt.Sprint(i))
			time.Sleep(time.Minute / 8)
		}
		w.storedAtMost(allowance/2 + allowance/8)
		paced := 0
		for _, child := range w.children {
			got := w.verdict(child)
			if got.Reason == "CopiesPaced" && strings.Contains(got.Message, `configmaps "big": noisy or its whole tree has used up its allowance of bytes for large copies`) {
				paced++
			}
		}
		if want := len(w.children) - w.holding(configMaps, "big", "7", w.children...); paced != want || w.engine.PacedNamespaces() != want || want == 0 {
			t.Errorf("%d views and %d in the gauge say that copies are paced, want %d", paced, w.engine.PacedNamespaces(), want)
		}

		w.quietIsServed()
		w.edit(configMaps, "quiet", "big", 10*large, "one")
		w.arrives(4*writeTime, configMaps, "big", "one", "shop")
		w.edit(configMaps, "noisy", "small", 1<<10, "one")
		w.arrives(time.Second, configMaps, "small", "one", w.children...)
		w.addNamespace("new", "noisy")
		w.arrives(time.Second, configMaps, "big", "7", "new")

		w.arrives(2*allowanceRefill, configMaps, "big", "7", w.children...)
		time.Sleep(time.Minute)
		if got := w.verdict("noisy-24"); got.Reason != "Propagated" || w.engine.PacedNamespaces() > 0 {
			t.Errorf("at the end: got %+v, and %d paced namespaces", got, w.engine.PacedNamespaces())
		}
	})
}

func TestManySourcesInManyNamespacesDoNotMultiplyTheAllowance(t *testing.T) {
	for parent, shares := range map[string]int{"": copies.TreeShares, "a": 1} {
		withTenants(t, parent, 20, func(_ *testing.T, w *tenants) {
			w.limitBytes()
			for _, child := range w.children {
				w.addNamespace(child+"-leaf", child)
				for i := range 10 {
					w.edit(configMaps, child, fmt.Sprint("map-", i), large/2, "one")
				}
			}
			time.Sleep(allowanceRefill / 8)
			w.storedAtMost(shares * (allowance + allowance/8))
			w.quietIsServed()
		})
	}
}

func TestATenantWithNoBytesLeftKeepsNoAncestorsCopyOut(t *testing.T) {
	withTenants(t, "a", 4, func(_ *testing.T, w *tenants) {
		w.limitBytes()
		churn := func(rounds int) {
			for round := range rounds {
				for i := range 3 {
					w.edit(configMaps, "noisy", fmt.Sprint("hot-", i), large/2, fmt.Sprint(round))
				}
				time.Sleep(3 * time.Second)
			}
		}
		churn(10)
		w.edit(configMaps, "a", "policy", 1<<10, "one")
		w.arrives(time.Second, configMaps, "policy", "one", w.children...)
		w.edit(configMaps, "noisy", "later", large/2, "one")
		churn(40)
		w.arrives(0, configMaps, "later", "one", w.children...)
	})
}

func TestNarrowingNeverWaitsAndIsNotFree(t *testing.T) {
	withTenants(t, "", 10, func(_ *testing.T, w *tenants) {
		w.limitBytes()
		subjects := strings.Fields("a b c d e f g h i j k l m n")
		for len(subjects) > 0 {
			w.edit(copies.RoleBindings, "noisy", "team", large, strings.Join(subjects, " "))
			time.Sleep(time.Second)
			if len(subjects) < 14 {
				held := w.holding(copies.RoleBindings, "team", strings.Join(subjects, " "), w.children...) + w.holding(copies.RoleBindings, "team", "", w.children...)
				if held != len(w.children) {
					w.t.Fatalf("with the subjects %v, only %d copies are narrowed or gone", subjects, held)
				}
			}
			subjects = subjects[1:]
		}
		w.storedAtMost(allowance)
		w.arrives(allowanceRefill, copies.RoleBindings, "team", "n", w.children...)
	})
}

func TestARefusedCopyUsesUpNoBytes(t *testing.T) {
	withTenants(t, "a", 20, func(_ *testing.T, w *tenants) {
		w.limitBytes()
		w.refuses = func(key objectKey) error {
			if strings.HasPrefix(key.Namespace, "noisy") {
				return apierrors.NewForbidden(configMaps, key.Name, errors.New("exceeded quota"))
			}
			return nil
		}
		w.edit(configMaps, "a", "big", large, "one")
		time.Sleep(time.Minute + 5*time.Second)
		w.edit(configMaps, "a", "big", large, "two")
		w.arrives(2*time.Second, configMaps, "big", "two", "quiet", "shop")
	})
}

func TestAReplicaThatDoesNotLeadSaysWhyCopiesWait(t *testing.T) {
	withTenants(t, "", 20, func(t *testing.T, w *tenants) {
		w.limitBytes()
		follower := newWorld()
		follower.engine.pacer = newPacer(allowance, follower.engine.scheduler.hasActiveNeighbour)
		for _, namespace := range w.namespaces {
			follower.putNamespace(namespace.DeepCopy())
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go follower.engine.Run(ctx)
		time.Sleep(time.Minute)
		w.written = func(key objectKey, _, after *unstructured.Unstructured) { follower.put(key, after.DeepCopy()) }
		w.edit(configMaps, "noisy", "big", large, "one")
		w.mu.Lock()
		follower.put(keyOf(configMaps, "noisy", "big"), w.objects[keyOf(configMaps, "noisy", "big")].DeepCopy())
		w.mu.Unlock()
		time.Sleep(pacedCheckDelay + time.Second)
		for _, child := range w.children {
			if got, want := follower.verdict(child), w.verdict(child); got != want {
				t.Errorf("%s: got %+v, but the leader says %+v", child, got, want)
			}
		}
		if w.engine.PacedNamespaces() == 0 {
			t.Error("no copy is waiting")
		}
	})
}

func TestTheCacheOfSourcesIsBoundedByBytes(t *testing.T) {
	cache, reads := newContents(), 0
	for _, uid := range strings.Split("a b a c a b", " ") {
		_, err := cache.get(t.Context(), sourceVersion{uid: types.UID(uid)}, func() ([]byte, error) {
			reads++
			return make([]byte, cachedBytes/2), nil
		})
		if err != nil || cache.bytes > cachedBytes {
			t.Fatalf("got %d bytes and the error %v", cache.bytes, err)
		}
	}
	if reads != 4 {
		t.Errorf("got %d reads, want 4", reads)
	}
}

func TestACopyThatAnEarlierGrantCoversIsStillWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, path := newPacer(allowance, nil), []string{"root", "shop"}
		for _, paced := range []pacedCopy{{stepName{name: "a"}, 2000}, {stepName{name: "b"}, 1000}} {
			p.await("shop", path, map[copies.Charge][]pacedCopy{{Payer: tree.TenantOf(path)}: {paced}})
			if granted, _ := p.grant(); len(granted) != 1 {
				t.Errorf("for %s, it woke %v", paced.name.name, granted)
			}
		}
	})
}

func TestAChildWithManyNamespacesCostsItsSiblingsNoCopy(t *testing.T) {
	withTenants(t, "a", 150, func(_ *testing.T, w *tenants) {
		w.limitBytes()
		w.written = func(key objectKey, _, after *unstructured.Unstructured) {
			if after == nil && !strings.HasPrefix(key.Namespace, "noisy") {
				w.t.Errorf("the copy in %s was removed", key.Namespace)
			}
		}
		subjects := strings.Fields("a b c")
		for ; len(subjects) > 0; subjects = subjects[1:] {
			w.edit(copies.RoleBindings, "a", "team", 7<<10, strings.Join(subjects, " "))
			w.arrives(500*time.Millisecond, copies.RoleBindings, "team", strings.Join(subjects, " "), "quiet", "shop")
			time.Sleep(2 * time.Second)
		}
	})
}

func TestLargeCopiesAreSpacedOutOnlyBesideANeighbour(t *testing.T) {
	asRootsAndSiblings(t, 10, func(_ *testing.T, w *tenants) {
		w.edit(configMaps, "noisy", "big", 1e6, "one")
		w.arrives(200*time.Millisecond, configMaps, "big", "one", w.children...)
		time.Sleep(time.Minute)
		w.keepQuietActive(0)
		w.edit(configMaps, "noisy", "big", 1e6, "two")
		w.keepQuietActive(3 * time.Second)
		if got := w.holding(configMaps, "big", "two", w.children...); got < 2 || got > 4 {
			w.t.Errorf("%d copies were written in 3 s", got)
		}
		w.arrives(2*time.Second, configMaps, "big", "two", w.children...)
	})
}
