package membership

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/caps"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// reader implements state for one request, with consistent reads. It reads each namespace and asks for each right once.
type reader struct {
	*Engine
	ctx    context.Context
	who    user.Info
	rules  *tree.Rules
	rights map[access.Right]bool
	read   map[string]*tree.Namespace
	// isPreliminary lets the reader use the cached forest in place of a costly list. A write that reshapes the forest is decided again.
	isPreliminary bool
}

func (e *Engine) newReader(ctx context.Context) (*reader, error) {
	config, err := e.Own.HierarchyConfigs().Get(ctx, v1alpha1.HierarchyConfigName, metav1.GetOptions{})
	if err != nil {
		config = &v1alpha1.HierarchyConfig{}
	}
	r := &reader{Engine: e, ctx: ctx, rules: e.Forest.Rules().With(config.Spec), rights: map[access.Right]bool{}, read: map[string]*tree.Namespace{}}
	r.who, _ = request.UserFrom(ctx)
	return r, readError(err, "reading the HierarchyConfig")
}

// again returns a reader for the same request that has read no namespace yet.
func (r *reader) again(isPreliminary bool) *reader {
	next := *r
	next.read, next.isPreliminary = map[string]*tree.Namespace{}, isPreliminary
	return &next
}

func (r *reader) decider() decider { return decider{state: r, rules: r.rules, user: r.who.GetName()} }

// readError turns the error of a read into a 429. NotFound is no error.
func readError(err error, doing string) error {
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	return undecided(fmt.Errorf("%s: %w", doing, err))
}

func (r *reader) namespace(name string) (*tree.Namespace, error) {
	// A parent label's value may be no valid name, which kube-apiserver cannot be asked for.
	if found, isRead := r.read[name]; isRead || len(content.IsDNS1123Label(name)) > 0 {
		return found, nil
	}
	live, err := r.Host.CoreV1().Namespaces().Get(r.ctx, name, metav1.GetOptions{})
	switch {
	case err == nil:
		r.read[name] = tree.NamespaceOf(live)
	case apierrors.IsNotFound(err):
		r.read[name] = nil
	}
	return r.read[name], readError(err, "reading namespace "+name)
}

func (r *reader) subnamespace(parent, name string) (*v1alpha1.Subnamespace, error) {
	sub, err := r.Own.Subnamespaces(parent).Get(r.ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, readError(err, "reading Subnamespace "+name)
	}
	return sub, nil
}

// kube-apiserver reads every namespace for each list by label. So the children of many parents
// are picked from one list of all tree namespaces, and those of fewer are asked for by name.
const parentsPerList, manyParents = 100, 1000

func (r *reader) children(parents ...string) (children []*tree.Namespace, err error) {
	selectors := []string{v1alpha1.ParentLabel}
	if len(parents) < manyParents {
		selectors = nil
		for some := range slices.Chunk(parents, parentsPerList) {
			selectors = append(selectors, fmt.Sprintf("%s in (%s)", v1alpha1.ParentLabel, strings.Join(some, ",")))
		}
	}
	wanted := sets.New(parents...)
	for _, selector := range selectors {
		list, err := r.Host.CoreV1().Namespaces().List(r.ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return nil, readError(err, "listing namespaces")
		}
		for i := range list.Items {
			child := &list.Items[i]
			if wanted.Has(child.Labels[v1alpha1.ParentLabel]) && child.DeletionTimestamp == nil && !r.rules.Excludes(child.Name) {
				children = append(children, tree.NamespaceOf(child))
			}
		}
	}
	return children, nil
}

// mayHaveChildren trusts the cached forest in a preliminary pass, because kube-apiserver may serve only one consistent list in 100 ms.
func (r *reader) mayHaveChildren(name string) bool {
	return !r.isPreliminary || len(r.Forest.Children(name)) > 0
}

// depthsBelow lists the subtree live for a move downward: the watch may miss new children, and no policy reaches a namespace that is too deep.
func (r *reader) depthsBelow(from, to tree.Position) (map[string]int, error) {
	top := to.Namespace.Name
	depths := map[string]int{top: 0}
	if from.InTree && len(to.Ancestors) > len(from.Ancestors) && !r.isPreliminary {
		below, err := descendants(r, top)
		for _, member := range below {
			depths[member.Name] = depths[member.Labels[v1alpha1.ParentLabel]] + 1
		}
		return depths, err
	}
	subtree, _ := r.Forest.Subtree(top)
	for _, member := range subtree.Members {
		depths[member] = len(r.Forest.Position(member).Ancestors) - len(from.Ancestors)
	}
	return depths, nil
}

func (r *reader) allows(right access.Right) (bool, error) {
	// Copse's own deletes, as when a ttl runs out, are judged as a tenant's: no guard is waived for them.
	if caps.IsOwn(r.ctx) {
		return false, nil
	}
	if _, isKnown := r.rights[right]; !isKnown {
		isAllowed, err := r.Rights.Allows(r.ctx, r.who, right)
		if err != nil {
			return false, undecided(err)
		}
		r.rights[right] = isAllowed
	}
	return r.rights[right], nil
}

func (r *reader) singlesOut(home, name string) (bool, error) {
	isNamed, err := r.Copies.SinglesOut(r.ctx, home, name)
	return isNamed, readError(err, "reading the sources in "+home)
}

func (r *reader) isGrantedOutside(parent, name string) (bool, error) {
	subtree, _ := r.Forest.Subtree(parent)
	isGranted, err := r.grants.reachAccountsIn(r.ctx, name, subtree)
	return isGranted, readError(err, "reading the cluster's bindings")
}

func (r *reader) entering(from, to tree.Position) ([]v1alpha1.QuotaReference, string, error) {
	quotas, misfit, err := r.Budgets.Entering(r.ctx, from, to)
	return quotas, misfit, readError(err, "reading the quotas")
}

func (r *reader) volumeClaimIn(namespace string) (string, error) {
	claims, err := r.Host.CoreV1().PersistentVolumeClaims(namespace).List(r.ctx, metav1.ListOptions{Limit: 1})
	if err != nil || len(claims.Items) == 0 {
		return "", readError(err, "listing PersistentVolumeClaims")
	}
	return claims.Items[0].Name, nil
}
