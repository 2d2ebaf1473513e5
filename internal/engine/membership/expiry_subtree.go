package membership

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/teardown"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/expiry"
	teardownrules "copse.dev/copse/internal/core/teardown"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// turnLength is the time after which a turn starts on no further namespace, so that other subtrees get theirs.
const turnLength = time.Second

// Teardown deletes the objects that must go before their namespace does. Its methods are documented on *teardown.Client.
type Teardown interface {
	Discover(context.Context) (teardown.Types, error)
	Inspect(ctx context.Context, types teardown.Types, namespace string) teardown.Report
	Pass(ctx context.Context, types teardown.Types, namespace string, staying ...string) teardown.Report
}

// look is what was last found in a leaf of a subtree that expires.
type look struct {
	obstacle
	at time.Time
	// fewest is the fewest objects that have held the namespace, or zero if they were never counted.
	// Only a new low is progress, since a controller may make them again.
	fewest int
}

// emptySubtree works on the leaves of the subtree. It returns no obstacle once only the top namespace is left, and nothing holds that.
func (t *expiryTurn) emptySubtree(r *reader) (obstacle, error) {
	below, err := descendants(r, t.sub.Name)
	if err != nil {
		return obstacle{}, err
	}
	if !expiry.HasBegun(t.sub) {
		if err := t.begin(r.ctx, below); err != nil {
			return obstacle{}, err
		}
	}
	parents := map[string]string{t.sub.Name: t.sub.Namespace}
	for _, member := range below {
		parents[member.Name] = member.Labels[v1alpha1.ParentLabel]
	}
	live := sets.KeySet(parents)
	for parent := range live {
		for _, child := range t.Forest.Children(parent) {
			if !live.Has(child) { // it is terminating, and may need what is in its parent until it is gone
				parents[child] = parent
			}
		}
	}
	leaves := teardownrules.Leaves(parents)
	known := len(t.leaves)
	maps.DeleteFunc(t.leaves, func(name string, _ look) bool { return parents[name] == "" })
	if len(t.leaves) < known {
		t.progressed = time.Now()
	}

	discover := sync.OnceValues(func() (teardown.Types, error) { return t.Teardown.Discover(r.ctx) })
	began := time.Now()
	for _, name := range slices.SortedStableFunc(slices.Values(leaves), func(a, b string) int { return t.leaves[a].at.Compare(t.leaves[b].at) }) {
		if time.Since(began) > turnLength {
			t.hurries = t.hurries || t.leaves[name].at.IsZero()
			break
		}
		found := t.leaves[name]
		found.obstacle = t.describeTerminating(name)
		if live.Has(name) {
			found.obstacle, err = t.emptyLeaf(r, name, parents[name], &found, discover)
			if err != nil {
				found.obstacle = obstacleOf(err)
			}
		}
		found.at = time.Now()
		t.leaves[name] = found
	}
	return t.worstOf(leaves), nil
}

// begin stores that the expiry has begun, unless a policy of the cluster protects some namespace below, or its Subnamespace.
func (t *expiryTurn) begin(ctx context.Context, below []*tree.Namespace) error {
	trial := metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	for _, member := range below {
		err := t.Own.Subnamespaces(member.Labels[v1alpha1.ParentLabel]).Delete(ctx, member.Name, trial)
		// Its own allowCascadingDeletion has no say in the delete of an ancestor. That refusal comes before the namespace is tried.
		if apierrors.HasStatusCause(err, metav1.CauseTypeFieldValueRequired) {
			err = t.Host.CoreV1().Namespaces().Delete(ctx, member.Name, trial)
		}
		if err != nil {
			return fmt.Errorf("namespace %s is below it, and cannot be deleted: %w", member.Name, err)
		}
	}
	t.progressed = time.Now()
	return t.commit(ctx, conditions.Reconciling(expiry.ReasonExpiring, "its ttl has run out, and Copse is deleting it from the leaves up"))
}

// worstOf returns the gravest obstacle that has been found in some leaves.
func (t *expiryTurn) worstOf(leaves []string) (worst obstacle) {
	for _, name := range leaves {
		found := t.leaves[name].obstacle
		if found.message != "" && (worst.message == "" || found.gravity > worst.gravity) {
			worst = found
		}
	}
	if len(leaves) > 1 {
		worst.message += fmt.Sprintf(" (and %d more namespaces are not gone yet)", len(leaves)-1)
	}
	return worst
}

// emptyLeaf asks for the next deletes in a namespace that has no children. Once nothing holds one below the top, it deletes that too.
func (t *expiryTurn) emptyLeaf(r *reader, name, parent string, last *look, discover func() (teardown.Types, error)) (obstacle, error) {
	decide := func(r *reader) (decision, error) { return r.decider().decideLeaf(t.sub, name) }
	if err := r.deleteAsDecided(name, []string{metav1.DryRunAll}, decide); err != nil {
		return obstacle{}, err
	}
	isNew, err := t.bind(r.ctx, name)
	if err != nil {
		return obstacle{}, err
	}
	if isNew {
		t.hurries = t.hurries || last.at.IsZero() // only once, since a tenant can keep deleting the binding
		t.unbinding.TriggerAfter(unbindInterval)
		return obstacle{message: fmt.Sprintf("Copse has just created the RoleBinding %s in namespace %s, and needs it to empty the namespace; do not delete it", ExpiryRole, name)}, nil
	}
	served, err := discover()
	if err != nil {
		return obstacle{}, err
	}
	// A pass would go by what it may see. It must see everything, or it could delete a controller ahead of the objects that need it.
	report := t.Teardown.Inspect(r.ctx, served, name)
	if len(report.Forbidden) == 0 && len(report.Holders) > 0 {
		report = t.Teardown.Pass(r.ctx, served, name, report.Children...) // it has no children, so these Subnamespaces own nothing
	}
	report.Children = nil
	if len(report.Forbidden) > 0 {
		return obstacle{message: fmt.Sprintf("Copse may not list %s in namespace %s, although it has bound the ClusterRole %s there; if that lasts, a cluster admin must install that role from Copse's manifests",
			conditions.FirstOf(report.Forbidden[0].String(), len(report.Forbidden)), name, ExpiryRole)}, nil
	}
	if count := len(report.Holders); count > 0 && (last.fewest == 0 || count < last.fewest) {
		last.fewest, t.progressed = count, time.Now()
	}
	if !report.MayGo() {
		return obstacleIn(name, report), nil
	}
	if name == t.sub.Name {
		return obstacle{}, nil
	}
	owner, err := t.Own.Subnamespaces(parent).Get(r.ctx, name, metav1.GetOptions{})
	if err == nil {
		err = r.deleteAsDecided(name, nil, decide)
	}
	if err == nil {
		t.progressed = time.Now()
		err = t.Own.Subnamespaces(parent).Delete(r.ctx, name, *metav1.NewPreconditionDeleteOptions(string(owner.UID)))
	}
	return t.describeTerminating(name), err
}

// obstacleIn says what holds a namespace. It leaves out what an object says of itself, since
// Copse has read that with its own rights, and whoever can read the Subnamespace may lack them.
func obstacleIn(namespace string, report teardown.Report) obstacle {
	for i := range report.Holders {
		report.Holders[i].LastError = ""
	}
	if at := slices.IndexFunc(report.Holders, func(holder teardown.Holder) bool { return isDenial(holder.Refusal) }); at >= 0 {
		return obstacle{fmt.Sprintf("in namespace %s, %s", namespace, report.Holders[at]), needsHelp}
	}
	reasons := report.Reasons()
	return obstacle{message: fmt.Sprintf("in namespace %s, %s", namespace, conditions.FirstOf(reasons[0], len(reasons)))}
}

// describeTerminating says what holds a namespace that is being deleted, once that has lasted for long.
func (t *expiryTurn) describeTerminating(name string) obstacle {
	if entry, _ := t.terminations.get(name); entry.heldBy != "" {
		return obstacle{fmt.Sprintf("namespace %s is stuck terminating: %s", name, entry.heldBy), needsHelp}
	}
	return obstacle{fmt.Sprintf("namespace %s is terminating", name), takesTime}
}
