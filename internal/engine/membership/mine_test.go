package membership

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// unusedBudgets stands for the methods that a list does not call.
type unusedBudgets = Budgets

// listing is an engine for the root acme, which has the team with its shop, and many other children. The user lead is bound in all of them.
type listing struct {
	*Engine
	unusedBudgets

	// reviews counts those about one namespace, asked the namespaces whose quotas were asked for, and computed the quotas that were returned.
	reviews         atomic.Int64
	asked, computed int
	// onWork is called at each review and each question about quotas.
	onWork func()
}

func newListing(others int) *listing {
	l := &listing{onWork: func() {}}
	views := view.NewStores(time.Now())
	views.Readiness.MarkSynced()
	l.Engine = &Engine{grants: newGrants(), Config: Config{
		Forest: forest.New("copse-system", func(forest.Change) {}), Effective: views.Hierarchy, Checks: views.Readiness, Rights: l, Budgets: l,
	}}
	l.Subnamespaces.Informer = cache.NewSharedIndexInformer(nil, &v1alpha1.Subnamespace{}, 0, nil)
	parents := map[string]string{"acme": "", "team": "acme", "shop": "team"}
	for i := range others {
		parents[fmt.Sprint("other-", i)] = "acme"
	}
	all, bindings := map[objects.Key]*tree.Namespace{}, map[objects.Key]*grantees{}
	for name, parent := range parents {
		all[objects.Key{Name: name}] = &tree.Namespace{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}}
		bindings[objects.Key{Namespace: name, Name: "lead"}] = &grantees{{name: "lead"}}
	}
	l.Forest.Replace(watches.List[*tree.Namespace]{Items: all})
	l.grants.namespaced.cache.Replace(watches.List[*grantees]{Items: bindings})
	l.grants.clusterWide.cache.Replace(watches.List[*grantees]{})
	return l
}

func (l *listing) Allows(_ context.Context, who user.Info, right access.Right) (bool, error) {
	if right.Namespace == "" {
		return who.GetName() == "admin", nil
	}
	l.reviews.Add(1)
	l.onWork()
	return true, nil
}

// AppliedIf has one quota, on the root.
func (l *listing) AppliedIf(_ context.Context, namespace string, isWanted func(*metav1.ObjectMeta) bool) ([]v1alpha1.AppliedQuota, error) {
	l.asked++
	l.onWork()
	quota := v1alpha1.AppliedQuota{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "acme.budget"}}
	if !isWanted(&quota.ObjectMeta) {
		return nil, nil
	}
	l.computed++
	return []v1alpha1.AppliedQuota{quota}, nil
}

func asUser(ctx context.Context, name string) context.Context {
	return request.WithUser(ctx, &user.DefaultInfo{Name: name})
}

func selectsAll(*v1alpha1.MyNamespace) bool { return true }

func TestOnlyTheSelectedNamespacesCostAReview(t *testing.T) {
	for _, c := range []struct {
		user, top  string
		isSelected func(*v1alpha1.MyNamespace) bool
		want       string
	}{
		{"lead", "team", selectsAll, "[shop team] in 2 reviews"},
		{"lead", "", func(item *v1alpha1.MyNamespace) bool { return item.Status.Parent == "team" }, "[shop] in 1 reviews"},
		{"lead", "missing", selectsAll, "[] in 0 reviews"},
		{"admin", "team", selectsAll, "[shop team] in 0 reviews"},
		{"admin", "missing", selectsAll, "[] in 0 reviews"},
		{"stranger", "team", selectsAll, "[] in 0 reviews"},
	} {
		l := newListing(100)
		mine, err := l.MyNamespaces(asUser(t.Context(), c.user), objects.Subtree{Top: c.top}, c.isSelected)
		var names []string
		for _, item := range mine {
			names = append(names, item.Name)
		}
		if got := fmt.Sprint(names, " in ", l.reviews.Load(), " reviews"); got != c.want || err != nil {
			t.Errorf("%s, below %q: got %s and %v, want %s", c.user, c.top, got, err, c.want)
		}
	}
}

func TestARootQuotaIsComputedOnceForAWholeList(t *testing.T) {
	l, ctx := newListing(100), asUser(t.Context(), "admin")
	mine, err := l.MyNamespaces(ctx, objects.Subtree{}, selectsAll)
	if err != nil || len(mine) != 103 {
		t.Fatalf("got %d namespaces and %v", len(mine), err)
	}
	err = l.Summarize(ctx, mine)
	if err != nil || l.computed != 1 || len(mine[0].Status.Quotas) != 1 {
		t.Errorf("computed %d quotas, the root shows %d, and the error is %v", l.computed, len(mine[0].Status.Quotas), err)
	}
}

func TestAListStopsWhenItsCallerLeaves(t *testing.T) {
	l := newListing(100)
	ctx, leave := context.WithCancel(asUser(t.Context(), "lead"))
	l.onWork = leave
	// One more review may be waiting for its turn when the caller leaves.
	if _, err := l.MyNamespaces(ctx, objects.Subtree{}, selectsAll); err == nil || l.reviews.Load() > concurrentReviews+1 {
		t.Errorf("got %v after %d reviews", err, l.reviews.Load())
	}

	ctx, leave = context.WithCancel(asUser(t.Context(), "admin"))
	l.onWork = leave
	mine, err := l.MyNamespaces(ctx, objects.Subtree{}, selectsAll)
	if err != nil {
		t.Fatal(err)
	}
	if err := l.Summarize(ctx, mine); err == nil || l.asked != 1 {
		t.Errorf("got %v after summing up %d namespaces", err, l.asked)
	}
}

func TestTheChildrenOfManyParentsTakeOneList(t *testing.T) {
	var held []runtime.Object
	for name, parent := range map[string]string{"first": "team-0", "second": "team-150", "elsewhere": "other"} {
		held = append(held, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}}})
	}
	for count, wantLists := range map[int]int{200: 2, 2000: 1} {
		var parents, names []string
		for i := range count {
			parents = append(parents, fmt.Sprint("team-", i))
		}
		host := kubefake.NewClientset(held...)
		r := &reader{Engine: &Engine{Config: Config{Host: host}}, ctx: t.Context(), rules: rules}
		children, err := r.children(parents...)
		for _, child := range children {
			names = append(names, child.Name)
		}
		slices.Sort(names)
		if err != nil || !slices.Equal(names, []string{"first", "second"}) || len(host.Actions()) != wantLists {
			t.Errorf("%d parents: got %v and %v in %d lists, want %d lists", count, names, err, len(host.Actions()), wantLists)
		}
	}
}
