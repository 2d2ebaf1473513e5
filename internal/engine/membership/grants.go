package membership

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/ptr"
	"k8s.io/utils/third_party/forked/golang/btree"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
)

// grantee is a subject of a binding. A ServiceAccount goes by its user name.
type grantee struct {
	isGroup bool
	name    string
}

// grantees are a binding's subjects.
type grantees []grantee

// grant says that a binding names a subject.
type grant struct {
	grantee
	binding objects.Key
}

func (a grant) isBefore(b grant) bool {
	if a.isGroup != b.isGroup {
		return b.isGroup
	}
	return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.binding.Namespace, b.binding.Namespace), cmp.Compare(a.binding.Name, b.binding.Name)) < 0
}

// grantIndex keeps one type of binding sorted by subject, so that a question about one user does not read everyone's bindings.
type grantIndex struct {
	cache  *watches.Cache[grantees]
	listed work.Signal

	mu     sync.RWMutex // guards the rest
	state  objects.WatchState
	sorted *btree.BTree[grant]
}

func newGrantIndex() *grantIndex {
	x := &grantIndex{}
	x.cache = watches.NewCache(x.update, x.rebuild)
	x.rebuild()
	return x
}

func (x *grantIndex) rebuild() {
	const degree = 16
	sorted := btree.New(degree, grant.isBefore)
	x.cache.Each(func(binding objects.Key, subjects *grantees) {
		for _, subject := range *subjects {
			sorted.ReplaceOrInsert(grant{subject, binding})
		}
	})
	state := x.cache.State()
	x.mu.Lock()
	x.state, x.sorted = state, sorted
	x.mu.Unlock()
	x.listed.Fire()
}

func (x *grantIndex) update(binding objects.Key, before, after *grantees) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, subject := range ptr.Deref(before, nil) {
		x.sorted.Delete(grant{subject, binding})
	}
	for _, subject := range ptr.Deref(after, nil) {
		x.sorted.ReplaceOrInsert(grant{subject, binding})
	}
}

// await returns once the bindings are listed, or with the reason why they cannot be.
func (x *grantIndex) await(ctx context.Context) error {
	var state objects.WatchState
	err := x.listed.Until(ctx, func() bool {
		x.mu.RLock()
		defer x.mu.RUnlock()
		state = x.state
		return !state.Loading()
	})
	if state.Problem != nil {
		return errors.New(state.Problem.Message)
	}
	return err
}

// collect adds to found the namespace of each binding that names a subject in a span.
func (x *grantIndex) collect(found sets.Set[string], within span) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	x.sorted.AscendGreaterOrEqual(grant{grantee: within.grantee}, func(next grant) bool {
		isWithin := within.has(next.grantee)
		if isWithin {
			found.Insert(next.binding.Namespace)
		}
		return isWithin
	})
}

// span is one subject or, if isPrefix is set, all whose names begin with its name.
type span struct {
	grantee
	isPrefix bool
}

func (s span) has(subject grantee) bool {
	return subject == s.grantee || s.isPrefix && subject.isGroup == s.isGroup && strings.HasPrefix(subject.name, s.name)
}

// grants caches the subjects of every RoleBinding and ClusterRoleBinding.
type grants struct {
	namespaced, clusterWide *grantIndex
}

func newGrants() *grants { return &grants{newGrantIndex(), newGrantIndex()} }

func (g *grants) follow(ctx context.Context, manager *watches.Manager) {
	for resource, index := range map[string]*grantIndex{"rolebindings": g.namespaced, "clusterrolebindings": g.clusterWide} {
		context.AfterFunc(ctx, watches.Subscribe(manager, watches.Target{GroupResource: rbacv1.Resource(resource)}, watches.FromObject(granteesOf), index.cache))
	}
}

func granteesOf(_ objects.Type, object *unstructured.Unstructured) *grantees {
	var binding rbacv1.RoleBinding // a ClusterRoleBinding has the same fields
	utilruntime.HandleError(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding))
	result := make(grantees, 0, len(binding.Subjects))
	for _, subject := range binding.Subjects {
		name := subject.Name
		if subject.Kind == rbacv1.ServiceAccountKind {
			name = serviceaccount.MakeUsername(cmp.Or(subject.Namespace, binding.Namespace), subject.Name)
		}
		result = append(result, grantee{isGroup: subject.Kind == rbacv1.GroupKind, name: name})
	}
	return &result
}

// where returns the namespaces, "" for cluster-wide, with a binding for a subject in one of the spans.
func (g *grants) where(ctx context.Context, spans ...span) (sets.Set[string], error) {
	found := sets.New[string]()
	for _, index := range []*grantIndex{g.namespaced, g.clusterWide} {
		if err := index.await(ctx); err != nil {
			return nil, err
		}
		for _, within := range spans {
			index.collect(found, within)
		}
	}
	return found, nil
}

// reachAccountsIn reports whether a binding outside a subtree names ServiceAccounts in a namespace.
func (g *grants) reachAccountsIn(ctx context.Context, namespace string, subtree *tree.Subtree) (bool, error) {
	accounts := span{grantee: grantee{name: serviceaccount.MakeUsername(namespace, "")}, isPrefix: true}
	group := span{grantee: grantee{isGroup: true, name: serviceaccount.MakeNamespaceGroupName(namespace)}}
	found, err := g.where(ctx, accounts, group)
	return slices.ContainsFunc(found.UnsortedList(), func(name string) bool { return !subtree.Has(name) }), err
}

// naming returns the namespaces with a binding for a user, or for one of their groups.
func (g *grants) naming(ctx context.Context, who user.Info) (sets.Set[string], error) {
	spans := []span{{grantee: grantee{name: who.GetName()}}}
	for _, group := range who.GetGroups() {
		spans = append(spans, span{grantee: grantee{isGroup: true, name: group}})
	}
	return g.where(ctx, spans...)
}
