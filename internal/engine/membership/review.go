package membership

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var (
	namespaces     = corev1.Resource("namespaces")
	subnamespaces  = v1alpha1.Resource("subnamespaces")
	namespaceMoves = v1alpha1.Resource("namespacemoves")
)

// review is one request's knowledge of the cluster. A read that fails gives a
// harmless answer and sets err, which overrides whatever is then decided.
type review struct {
	*Engine
	ctx    context.Context
	who    user.Info
	rules  *tree.Rules
	rights map[access.Right]bool
	err    error
	// isRehearsal is set for a dry run that the real write follows.
	isRehearsal bool
	// writesRecord is set if the write is to a Subnamespace, and leaves its namespace as it is.
	writesRecord bool
	// isOthersWrite is set if kube-apiserver makes the write as its sender asked, so that Copse adds no keys to it.
	isOthersWrite bool

	// The rest belongs to one pass of a decision.
	read map[string]*tree.Namespace
	// isPreliminary is set if a write that reshapes the forest will be decided again.
	isPreliminary bool
	// reshapes is set if the write changes the shape of the forest.
	reshapes bool
	// newChild is set if it makes a namespace in a tree.
	newChild *tree.Position
	// move is set if it gives a namespace that exists another place, and status says what that changes.
	move   *move
	status v1alpha1.NamespaceMoveStatus
	// deleted are the namespaces that a delete takes, and survivors are those below that it leaves, cut off from their tree.
	deleted, survivors []string
	warnings           []string
}

func (e *Engine) newReview(ctx context.Context) *review {
	r := &review{Engine: e, ctx: ctx, rights: map[access.Right]bool{}, read: map[string]*tree.Namespace{}}
	r.who, _ = request.UserFrom(ctx)
	config, err := e.Own.HierarchyConfigs().Get(ctx, v1alpha1.HierarchyConfigName, metav1.GetOptions{})
	if !r.found(err, "reading the HierarchyConfig") {
		config = &v1alpha1.HierarchyConfig{}
	}
	r.rules = e.Forest.Rules().With(config.Spec)
	return r
}

// found reports whether a read succeeded, and notes any error but NotFound.
func (r *review) found(err error, doing string) bool {
	if err != nil && !apierrors.IsNotFound(err) {
		r.err = cmp.Or(r.err, fmt.Errorf("%s: %w", doing, err))
	}
	return err == nil
}

// verdict is a decision, unless a read that it rests on failed.
func (r *review) verdict(refusal error) error {
	if r.err != nil {
		return undecided(r.err)
	}
	return refusal
}

func undecided(cause error) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf("Copse could not decide in time, try again: %v", cause), 1)
}

// namespace returns nil for one that does not exist.
func (r *review) namespace(name string) *tree.Namespace {
	if _, isRead := r.read[name]; !isRead {
		r.read[name] = nil
		// A label's value need not be a name that can be asked for.
		if len(content.IsDNS1123Label(name)) > 0 {
			return nil
		}
		if live, err := r.Host.CoreV1().Namespaces().Get(r.ctx, name, metav1.GetOptions{}); r.found(err, "reading namespace "+name) {
			r.read[name] = tree.NamespaceOf(live)
		}
	}
	return r.read[name]
}

// locate gives the position that a namespace would have if it were as given.
func (r *review) locate(namespace *tree.Namespace) tree.Position {
	return r.rules.Locate(namespace.Name, func(name string) *tree.Namespace {
		if name == namespace.Name {
			return namespace
		}
		return r.namespace(name)
	})
}

// children lists the namespaces under any of the parents, less those that are being deleted.
func (r *review) children(parents ...string) []*tree.Namespace {
	var children []*tree.Namespace
	for some := range slices.Chunk(parents, 100) {
		selector := fmt.Sprintf("%s in (%s)", v1alpha1.ParentLabel, strings.Join(some, ","))
		list, err := r.Host.CoreV1().Namespaces().List(r.ctx, metav1.ListOptions{LabelSelector: selector})
		if !r.found(err, "listing namespaces") {
			return nil
		}
		for i := range list.Items {
			if child := tree.NamespaceOf(&list.Items[i]); child.DeletionTimestamp == nil && !r.rules.Excludes(child.Name) {
				children = append(children, child)
			}
		}
	}
	return children
}

func (r *review) may(right access.Right) bool {
	if _, isKnown := r.rights[right]; !isKnown {
		allowed, err := r.Rights.Allows(r.ctx, r.who, right)
		r.rights[right], r.err = allowed, cmp.Or(r.err, err)
	}
	return r.rights[right]
}

// moveRight is the right to reshape the tree below a namespace or, for "", anywhere.
func moveRight(namespace string) access.Right {
	return access.Right{Verb: "create", Resource: namespaceMoves, Namespace: namespace}
}

// isClusterAdmin reports whether the caller may reshape any tree, as a restore must.
func (r *review) isClusterAdmin() bool { return r.may(moveRight("")) }

// require explains a missing right. action completes "to ...".
func (r *review) require(right access.Right, action string) error {
	if r.may(right) {
		return nil
	}
	ask := "a cluster admin"
	if right.Namespace != "" {
		ask = "an admin of " + right.Namespace
	}
	return fmt.Errorf("to %s, user %q must be allowed to %s; ask %s", action, r.who.GetName(), right, ask)
}

// inTurn decides on a write to a namespace. If that would reshape the forest, it then
// announces the write, waits for those that clash, and decides again on what they left.
// The caller calls done once the write has landed or failed.
func (r *review) inTurn(name string, isDryRun bool, decide func() error) (done func(), err error) {
	var announced Intent
	done = func() {}
	for {
		r.startPass()
		r.isPreliminary = r.isRehearsal || !isDryRun && announced.Namespace == ""
		if err := r.verdict(decide()); err != nil {
			done()
			return nil, err
		}
		needed := Intent{Namespace: name, Base: tree.RevisionOf(r.read[name]), Reads: slices.Sorted(maps.Keys(r.read)), OfRecord: r.writesRecord}
		if isDryRun || !r.reshapes || !r.isPreliminary && needed.Base == announced.Base && slices.Equal(needed.Reads, announced.Reads) {
			if err := r.conclude(isDryRun); err != nil {
				done()
				return nil, err
			}
			return done, nil
		}
		done()
		if done, err = r.Intents.Announce(r.ctx, needed, r.isOver); err != nil {
			return nil, undecided(err)
		}
		announced = needed
	}
}

// startPass forgets what an earlier pass of the decision has read and found.
func (r *review) startPass() {
	r.read, r.reshapes, r.newChild, r.move = map[string]*tree.Namespace{}, false, nil, nil
	r.deleted, r.survivors, r.warnings = nil, nil, nil
	r.status = v1alpha1.NamespaceMoveStatus{Quotas: []v1alpha1.QuotaReference{}}
}

// conclude does what must be done only once, and only for a write that is otherwise allowed.
func (r *review) conclude(isDryRun bool) error {
	if r.isRehearsal {
		r.move = nil // the real write reports it
	}
	if r.move != nil {
		r.reportMove()
	}
	r.reportSurvivors()
	if r.err != nil {
		return undecided(r.err)
	}
	if r.move != nil && !isDryRun {
		if err := r.markMoving(); err != nil {
			return err
		}
	}
	for _, text := range r.warnings {
		warning.AddWarning(r.ctx, "", text)
	}
	// Only a restore gets this far under a fault.
	if r.newChild == nil || r.newChild.Parent == "" || r.newChild.Fault != nil {
		return nil
	}
	return r.Budgets.AdmitNamespace(r.ctx, *r.newChild, isDryRun)
}

// isOver reports whether an announced write has landed, or no longer can.
func (e *Engine) isOver(ctx context.Context, other Intent) (bool, error) {
	if other.OfRecord {
		return false, nil
	}
	live, err := e.Host.CoreV1().Namespaces().Get(ctx, other.Namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return other.Base != 0, nil
	}
	return err == nil && tree.RevisionOf(&live.ObjectMeta) != other.Base, err
}
