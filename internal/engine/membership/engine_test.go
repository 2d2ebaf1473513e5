package membership

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// shop was under red, and a write at revision 5 has moved it to blue.
func TestTheWaitForAMoveEndsWithWhatOvertakesIt(t *testing.T) {
	ready, pending := conditions.Ready("Propagated", "done"), conditions.Reconciling("Propagating", "waiting for a copy")
	for name, c := range map[string]struct {
		parent        string
		revision      uint64
		isTerminating bool
		verdict       conditions.Verdict
		missing       string
	}{
		"in force":            {"blue", 5, false, ready, ""},
		"not yet seen":        {"red", 4, false, ready, "not yet caught up"},
		"not yet carried out": {"blue", 5, false, pending, "waiting for a copy"},
		"moved on":            {"green", 6, false, ready, ""},
		"deleted":             {"blue", 6, true, pending, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := &Engine{Config: Config{Forest: forest.New("copse-system", func(forest.Change) {}), Effective: view.NewStores(time.Now()).Hierarchy}}
				e.StoreLoss = func() error { return nil }
				under := func(name, parent string) *tree.Namespace {
					return &tree.Namespace{Name: name, ResourceVersion: strconv.FormatUint(c.revision, 10), Labels: map[string]string{v1alpha1.ParentLabel: parent}}
				}
				shop := under("shop", c.parent)
				if c.isTerminating {
					shop.DeletionTimestamp = new(metav1.Now())
				}
				e.Forest.Replace(watches.List[*tree.Namespace]{Items: map[objects.Key]*tree.Namespace{{Name: c.parent}: under(c.parent, ""), {Name: "shop"}: shop}, Revision: c.revision})
				e.Effective.Set(&v1alpha1.EffectiveHierarchyConfig{
					ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "shop"},
					Status:     v1alpha1.EffectiveHierarchyConfigStatus{Progress: c.verdict.At(0), Ancestors: []string{c.parent}},
				}, c.revision)

				ctx, cancel := context.WithTimeout(t.Context(), inForceTimeout)
				defer cancel()
				missing := e.awaitInForce(ctx, "shop", 5)
				if (ctx.Err() == nil) != (c.missing == "") || (missing == "") != (c.missing == "") || !strings.Contains(missing, c.missing) {
					t.Errorf("got %q and %v, want %q", missing, ctx.Err(), c.missing)
				}
			})
		})
	}
}

// A restore would otherwise take 10 s for each Subnamespace.
func TestNothingIsAwaitedWhileTheStoreIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &Engine{Config: Config{Forest: forest.New("copse-system", func(forest.Change) {}), Effective: view.NewStores(time.Now()).Hierarchy}}
		e.StoreLoss = func() error { return errors.New("lost") }
		ctx, cancel := context.WithTimeout(t.Context(), inForceTimeout)
		defer cancel()
		if missing := e.awaitInForce(ctx, "shop", 5); ctx.Err() != nil || !strings.Contains(missing, "etcd has lost data") {
			t.Errorf("got %q and %v", missing, ctx.Err())
		}
	})
}
