// Package membership decides who is in which tree: it guards namespaces, makes and
// deletes subnamespaces, moves namespaces, and tells users which ones are theirs.
//
// Its decisions rest on consistent reads, never on a watch, and those that could
// clash take turns through etcd.
package membership

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
)

const (
	// inForceTimeout is how long a create or a move waits for its effect before it answers with a warning.
	inForceTimeout = 10 * time.Second
	// statusDelay lets a new namespace fill, so that its Subnamespace's status is written once and not for each copy.
	statusDelay = 100 * time.Millisecond
	// pollInterval paces the waits that no watch can end.
	pollInterval = 10 * time.Millisecond
)

// Rights says what a user may do.
type Rights interface {
	Allows(context.Context, user.Info, access.Right) (bool, error)
}

// Copies is what this engine needs of the propagation engine: what namespaces would gain and lose at other positions.
type Copies interface {
	Preview(context.Context, []tree.Position) (gained, lost []v1alpha1.MovedCopy, err error)
	// SinglesOut reports whether a source in home names a namespace in its exceptions.
	SinglesOut(ctx context.Context, home, name string) (bool, error)
}

// Budgets is what this engine needs of the quota engine.
type Budgets interface {
	// Entering lists the quotas that a move puts a subtree under. misfit gives the reason if the subtree does not fit in one.
	Entering(ctx context.Context, from, to tree.Position) (quotas []v1alpha1.QuotaReference, misfit string, err error)
	// Leaving lists the quotas that a move takes a subtree out of, and those that it separates from their target.
	Leaving(from, to tree.Position) (left, unbound []v1alpha1.QuotaReference)
	// QuotaLabels returns the labels that the quotas on a path need on its last namespace, or nil while the cluster has no quota.
	QuotaLabels(ctx context.Context, path []string) (tree.QuotaLabels, error)
	// AdmitNamespace reserves room for a new child.
	AdmitNamespace(ctx context.Context, position tree.Position, isDryRun bool) error
	// AdmitMove reserves room for what a move takes out of a guaranteed share.
	AdmitMove(ctx context.Context, from, to tree.Position, isDryRun bool) error
	// AppliedIf lists the quotas that bind a namespace, and that isWanted accepts.
	AppliedIf(ctx context.Context, namespace string, isWanted func(*metav1.ObjectMeta) bool) ([]v1alpha1.AppliedQuota, error)
}

// Config is what the engine needs.
type Config struct {
	Forest        *forest.Forest
	Watches       *watches.Manager
	Subnamespaces watches.Stored[*v1alpha1.Subnamespace]
	Effective     *view.Store[*v1alpha1.EffectiveHierarchyConfig]
	Checks        *view.Store[*v1alpha1.ReadinessStatus]
	Host          kubernetes.Interface
	Own           tenancyclient.TenancyV1alpha1Interface
	Rights        Rights
	Intents       Intents
	Copies        Copies
	Budgets       Budgets
	Teardown      Teardown
	// StoreLoss returns an error while Copse's store is lost. Nothing is copied to a namespace then.
	StoreLoss func() error
	// RevisionSeen returns the revision of a namespace that kube-apiserver's admission reads. Without it, nothing waits for that cache.
	RevisionSeen func(ctx context.Context, namespace string) (uint64, error)
	// StoreAcceptedAt returns when an admin last accepted a lost store, or the zero time.
	StoreAcceptedAt func(context.Context) (time.Time, error)
	// ProbeRenewals returns nil if a tenant could renew a Subnamespace now.
	ProbeRenewals func(context.Context) error
	// OwnUser is the name under which the cluster knows Copse.
	OwnUser string
}

// Engine answers requests on every replica, and keeps Subnamespaces up to date on the leader.
type Engine struct {
	Config
	terminations terminations

	grants      *grants
	reconciling work.Queue[objects.Key]
	statusPace  view.StatusPace[*v1alpha1.Subnamespace]
	expirer     *expirer
}

// New returns an engine.
func New(config Config) *Engine {
	e := &Engine{Config: config, grants: newGrants()}
	e.reconciling = work.Queue[objects.Key]{Name: "subnamespaces", Workers: 4, Keys: e.Subnamespaces.Keys, Path: e.Forest.PathOf, Job: e.reconcile}
	e.statusPace = view.NewStatusPace[*v1alpha1.Subnamespace](&e.reconciling)
	e.expirer = newExpirer(e)
	e.Subnamespaces.IndexByName()
	e.initTerminations()
	return e
}

// SubnamespaceChanged enqueues a Subnamespace that was written or deleted.
func (e *Engine) SubnamespaceChanged(key objects.Key) {
	e.reconciling.Add(key)
	e.expirer.changed(key)
}

// ForestChanged enqueues the Subnamespaces of the namespaces that changed, and notes which of those are terminating.
func (e *Engine) ForestChanged(change forest.Change) {
	e.trackTerminations(change.Below)
	e.reconciling.Add(e.Subnamespaces.KeysNamed(change.Below...)...)
}

// EffectiveConfigChanged enqueues the Subnamespaces of a namespace whose EffectiveHierarchyConfig was computed anew.
func (e *Engine) EffectiveConfigChanged(changed objects.Key) {
	for _, key := range e.Subnamespaces.KeysNamed(changed.Name) {
		e.reconciling.AddAfter(key, statusDelay)
	}
}

// Run watches RoleBindings and ClusterRoleBindings, and reads what holds terminating namespaces, until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	e.grants.follow(ctx, e.Watches)
	e.terminations.explaining.Run(ctx)
}

// Lead keeps each Subnamespace's keys and status up to date, and ends those whose ttl has run out, until ctx ends.
func (e *Engine) Lead(ctx context.Context) { work.Together(ctx, e.reconciling.Run, e.expirer.lead) }

// awaitInForce waits until a namespace has all that it inherits, as of the revision written or later, and otherwise
// says what is missing. After a later move or delete, it does not go on waiting for the place that the namespace has left.
func (e *Engine) awaitInForce(ctx context.Context, name string, written uint64) (missing string) {
	if e.StoreLoss() != nil {
		return "Copse's etcd has lost data, so Copse copies nothing until a cluster admin restores or accepts the data"
	}
	isSeen := e.Forest.Await(ctx, written) == nil
	isGoing := func() bool {
		now := e.Forest.Position(name)
		return isSeen && (!now.InTree || now.Namespace.DeletionTimestamp != nil)
	}
	isCurrent := func(effective *v1alpha1.EffectiveHierarchyConfig) bool {
		return isSeen && effective != nil && slices.Equal(effective.Status.Ancestors, e.Forest.Position(name).Ancestors)
	}
	if isGoing() {
		return ""
	}
	effective, err := e.Effective.Await(ctx, objects.Key{Namespace: name, Name: name}, tree.RevisionOf(e.Forest.Namespace(name)),
		func(effective *v1alpha1.EffectiveHierarchyConfig) bool {
			return isGoing() || isCurrent(effective) && conditions.VerdictOf(effective.Status.Progress).Condition != v1alpha1.ConditionReconciling
		})
	if isGoing() {
		return ""
	}
	if err != nil && !isCurrent(effective) {
		return fmt.Sprintf("Copse has not yet caught up with namespace %s", name)
	}
	if verdict := conditions.VerdictOf(effective.Status.Progress); verdict.Condition != v1alpha1.ConditionReady {
		return fmt.Sprintf("namespace %s is not Ready: %s", name, verdict.Message)
	}
	return ""
}

// awaitListsSeen waits until kube-apiserver judges the writes in some namespaces by the allow-lists that are now written on them,
// and otherwise says so. Its cache gets the changes in order, so only the namespace that changed last needs asking about.
func (e *Engine) awaitListsSeen(ctx context.Context, names ...string) (missing string) {
	var last *tree.Namespace
	for _, name := range names {
		namespace := e.Forest.Namespace(name)
		if tree.HasAllowLists(namespace) && namespace.DeletionTimestamp == nil && tree.RevisionOf(namespace) > tree.RevisionOf(last) {
			last = namespace
		}
	}
	if last == nil || e.RevisionSeen == nil {
		return ""
	}
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		seen, err := e.RevisionSeen(ctx, last.Name)
		return seen >= tree.RevisionOf(last), err
	})
	if err != nil {
		return fmt.Sprintf("kube-apiserver may not have seen the allow-lists of namespace %s yet: %v", last.Name, err)
	}
	return ""
}
