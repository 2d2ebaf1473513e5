package membership

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/warning"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// write describes a write that is to be decided.
type write struct {
	namespace string
	kind      writeKind
	isDryRun  bool
}

type writeKind int

const (
	// byCopse is a write that Copse makes to the Namespace, with all the keys that it should have.
	byCopse writeKind = iota
	// rehearsal is a dry run of such a write, which the real one follows.
	rehearsal
	// byAPIServer is a write to the Namespace that kube-apiserver makes as its sender asked.
	byAPIServer
	// toSubnamespace is a write to a Subnamespace that leaves its namespace as it is.
	toSubnamespace
)

// turn is an allowed write's place in the queue of intents.
type turn struct {
	decision
	// reader has the namespaces that the decision rests on.
	reader *reader
	// status says what a move changes.
	status v1alpha1.NamespaceMoveStatus
	// done must be called once the write has landed or failed.
	done func()
}

// takeTurn decides on a write. If the write would reshape the forest, it then announces an intent,
// waits for the earlier intents that clash, and decides again on the state that they left.
func (r *reader) takeTurn(w write, decide func(*reader) (decision, error)) (t turn, err error) {
	var announced Intent
	t.done = func() {}
	for {
		t.reader = r.again(w.kind == rehearsal || !w.isDryRun && announced.Namespace == "")
		t.decision, err = decide(t.reader)
		if err != nil {
			break
		}
		reads := sets.KeySet(t.reader.read).Insert(t.deleted...).Insert(t.survivors...)
		needed := Intent{Namespace: w.namespace, Base: tree.RevisionOf(t.reader.read[w.namespace]), Reads: sets.List(reads), IsSubnamespaceWrite: w.kind == toSubnamespace}
		needed.IsDelete = t.isDelete
		if w.isDryRun || !t.reshapes || !t.reader.isPreliminary && needed.Base == announced.Base && slices.Equal(needed.Reads, announced.Reads) {
			t.status, err = t.reader.conclude(w, t.decision)
			break
		}
		t.done()
		t.done, err = r.Intents.Announce(r.ctx, needed, r.isOver)
		if err != nil {
			return turn{}, undecided(err)
		}
		announced = needed
	}
	if err != nil {
		t.done()
		return turn{}, err
	}
	return t, nil
}

// conclude runs once for an allowed write: it adds the warnings, marks a moving subtree, and reserves quota for it or for a new namespace.
func (r *reader) conclude(w write, d decision) (status v1alpha1.NamespaceMoveStatus, err error) {
	status.Quotas = []v1alpha1.QuotaReference{}
	warnings, err := r.describeSurvivors(d)
	if d.isMove() && w.kind != rehearsal { // after a rehearsal, the real write reports the move
		status, warnings, err = r.describeEffects(d)
		if err == nil && !w.isDryRun {
			err = r.markMoving(d, w.kind)
		}
		if err == nil {
			err = r.Budgets.AdmitMove(r.ctx, d.from, d.to, w.isDryRun)
		}
	}
	if err != nil {
		return status, err
	}
	for _, text := range slices.Concat(d.warnings, warnings) {
		warning.AddWarning(r.ctx, "", text)
	}
	// Only a new child reserves quota. In a broken tree it does not, and only a restore gets this far there.
	if !d.isNew || d.to.Parent == "" || d.to.Fault != nil {
		return status, nil
	}
	return status, r.Budgets.AdmitNamespace(r.ctx, d.to, w.isDryRun)
}

// isOver reports whether an announced write has landed, or no longer can.
func (e *Engine) isOver(ctx context.Context, other Intent) (bool, error) {
	if other.IsSubnamespaceWrite {
		return false, nil
	}
	live, err := e.Host.CoreV1().Namespaces().Get(ctx, other.Namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return other.Base != 0, nil
	}
	return err == nil && tree.RevisionOf(&live.ObjectMeta) != other.Base, err
}
