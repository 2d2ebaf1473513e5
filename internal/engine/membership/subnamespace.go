package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// CheckCreate says whether the user in ctx could create a Subnamespace now. It changes nothing.
// Unless the create is a dry run, Provide has the last word.
func (e *Engine) CheckCreate(ctx context.Context, sub *v1alpha1.Subnamespace, isDryRun bool) error {
	r := e.newReview(ctx)
	r.isRehearsal = !isDryRun
	_, err := r.provide(sub, []string{metav1.DryRunAll})
	return err
}

// Provide makes or claims the namespace of a Subnamespace that was just stored, and
// returns when the user in ctx can use it. After an error there is no new namespace.
func (e *Engine) Provide(ctx context.Context, sub *v1alpha1.Subnamespace) error {
	r := e.newReview(ctx)
	position, err := r.provide(sub, nil)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, inForceTimeout)
	defer cancel()
	missing := e.awaitInForce(waiting, sub.Name, tree.RevisionOf(position.Namespace))
	if missing == "" {
		missing = r.awaitUsable(waiting, sub.Name)
	}
	if missing != "" {
		warning.AddWarning(ctx, "", fmt.Sprintf("namespace %s exists, but %s", sub.Name, missing))
	}
	return nil
}

func (r *review) provide(sub *v1alpha1.Subnamespace, dryRun []string) (position tree.Position, err error) {
	api := r.Host.CoreV1().Namespaces()
	// A namesake that appears between the check and the write is judged like any other.
	lostRace := false
	err = retry.OnError(retry.DefaultRetry, func(error) bool { return lostRace }, func() error {
		lostRace = false
		done, err := r.inTurn(sub.Name, len(dryRun) > 0, func() (err error) {
			position, err = r.checkCreate(sub)
			return err
		})
		if err != nil {
			return err
		}
		defer done()
		var written metav1.Object
		if old := r.namespace(sub.Name); old == nil {
			written, err = api.Create(r.ctx, &corev1.Namespace{ObjectMeta: *position.DesiredAs(sub)}, metav1.CreateOptions{DryRun: dryRun})
		} else {
			written, err = client.WriteNamespaceKeys(r.ctx, api, old, position.DesiredAs(sub), dryRun)
		}
		if lostRace = apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err); err == nil {
			position.Namespace = tree.NamespaceOf(written)
		}
		return err
	})
	return position, err
}

func (r *review) checkCreate(sub *v1alpha1.Subnamespace) (tree.Position, error) {
	if _, inTree := r.rules.ParentOf(r.namespace(sub.Namespace)); !inTree {
		return tree.Position{}, invalid(sub, field.Invalid(field.NewPath("metadata", "namespace"), sub.Namespace,
			fmt.Sprintf(`a Subnamespace needs a tree namespace; ask a cluster admin to label it %s=PARENT, or %[1]s="" to make it a root`, v1alpha1.ParentLabel)))
	}
	old := r.namespace(sub.Name)
	next := withParent(cmp.Or(old, &tree.Namespace{Name: sub.Name}), sub.Namespace)
	if err := r.checkNames(next); err != nil {
		return tree.Position{}, invalid(sub, field.Invalid(field.NewPath("metadata", "name"), sub.Name, err.Error()))
	}
	position := r.locate(next)
	if err := r.checkTenantKeys(sub, &v1alpha1.Subnamespace{}, position); err != nil {
		return position, err
	}
	if old != nil {
		if err := r.checkClaim(sub, old, next); err != nil {
			taken := apierrors.NewAlreadyExists(namespaces, sub.Name)
			taken.ErrStatus.Message += ", and " + err.Error()
			return position, taken
		}
		return position, nil
	}
	err := checkPrefixes(sub.Name, position.Above)
	if err == nil {
		err = r.checkPlace(tree.Position{}, position)
	}
	if err != nil {
		return position, apierrors.NewForbidden(subnamespaces, sub.Name, err)
	}
	return position, nil
}

// checkClaim decides whether an existing namespace may be taken over, and with it the power to delete it.
func (r *review) checkClaim(sub *v1alpha1.Subnamespace, old, next *tree.Namespace) error {
	parent, inTree := r.rules.ParentOf(old)
	_, isMade := old.Annotations[v1alpha1.SubnamespaceOfAnnotation]
	switch {
	case old.DeletionTimestamp != nil:
		return errors.New("is being deleted; try again when it is gone")
	// Outside a tree no right to move it stands guard, so the mark is not enough.
	case (!isMade || !inTree) && !r.may(access.Right{Verb: "delete", Resource: namespaces, Namespace: old.Name, Name: old.Name}):
		return errors.New("is not yours to claim; choose another name")
	}
	if err := r.checkParent(old, next); err != nil {
		return fmt.Errorf("cannot be claimed: %w; or choose another name", err)
	}
	// A restore under another name has every right, and must still not take the live namespace.
	// This comes last, so that only those who may move the namespace learn where it is.
	from, isMove := sub.Annotations[v1alpha1.MoveFromAnnotation]
	if inTree && parent != sub.Namespace && (!isMove || from != parent) {
		place := "is under " + parent
		if parent == "" {
			place = "is a root"
		}
		return fmt.Errorf("%s; choose another name or, to move it here, annotate the Subnamespace %s=%q", place, v1alpha1.MoveFromAnnotation, parent)
	}
	return nil
}

// CheckUpdate decides on an update of a Subnamespace. The caller calls done once that has landed or failed.
func (e *Engine) CheckUpdate(ctx context.Context, sub, old *v1alpha1.Subnamespace, isDryRun bool) (done func(), err error) {
	if sub.Generation == old.Generation {
		return func() {}, nil
	}
	r := e.newReview(ctx)
	if err := r.verdict(r.checkTenantKeys(sub, old, r.placeOf(sub))); err != nil {
		return nil, err
	}
	if sub.Spec.DeletionPolicy == old.Spec.DeletionPolicy || sub.Spec.DeletionPolicy != v1alpha1.DeletionPolicyRetain {
		return func() {}, nil
	}
	if done, err = r.keep(sub, isDryRun); errors.Is(err, errMustGo) {
		return nil, apierrors.NewForbidden(subnamespaces, sub.Name, err)
	}
	return done, err
}

// placeOf is the position of a Subnamespace's namespace, whether or not that exists.
func (r *review) placeOf(sub *v1alpha1.Subnamespace) tree.Position {
	if namespace := r.namespace(sub.Name); owns(r.rules, sub, namespace) {
		return r.locate(namespace)
	}
	return r.locate(withParent(&tree.Namespace{Name: sub.Name}, sub.Namespace))
}

// checkTenantKeys lets a cluster admin through, because a restore may bring the config last. The status then names the keys.
func (r *review) checkTenantKeys(sub, old *v1alpha1.Subnamespace, position tree.Position) error {
	errs := refusedKeys(r.rules, sub, old, position)
	if key := position.OlderPin(old.Spec.Labels, sub.Spec.Labels); key != "" && len(errs) == 0 {
		errs = append(errs, field.Forbidden(field.NewPath("spec", "labels").Key(key), olderPinRefusal))
	}
	if len(errs) == 0 || r.isClusterAdmin() {
		return nil
	}
	return invalid(sub, errs...)
}

// refusedKeys lists the keys, of those that differ from old's, that would not reach the namespace.
func refusedKeys(rules *tree.Rules, sub, old *v1alpha1.Subnamespace, position tree.Position) field.ErrorList {
	var errs field.ErrorList
	asked, held := tree.TenantKeys(sub), tree.TenantKeys(old)
	overriding := position.Overriding(asked)
	for _, part := range tree.Parts {
		for _, key := range slices.Sorted(maps.Keys(asked[part])) {
			path := field.NewPath("spec", string(part)).Key(key)
			before, isOld := held[part][key]
			inForce, isOverridden := overriding[part][key]
			switch {
			case isOld && before == asked[part][key]:
			case !rules.TenantMaySet(part, key):
				errs = append(errs, field.Forbidden(path, fmt.Sprintf("remove this key, or ask a cluster admin to allow it in the HierarchyConfig's tenant%s%s",
					strings.ToUpper(string(part[:1])), part[1:])))
			case !isOverridden:
			case slices.Contains(tree.KeptKeys(position.Namespace), key):
				errs = append(errs, field.Forbidden(path, fmt.Sprintf("the namespace keeps its own value, by its annotation %s; remove this key", v1alpha1.KeepOwnKeysAnnotation)))
			case inForce == nil:
				errs = append(errs, field.Forbidden(path, "it goes with the Pod Security level, which is inherited from an ancestor; remove this key"))
			default:
				errs = append(errs, field.Forbidden(path, fmt.Sprintf("the value %q is inherited from an ancestor; remove this key", *inForce)))
			}
		}
	}
	return errs
}

func invalid(sub *v1alpha1.Subnamespace, errs ...*field.Error) error {
	return apierrors.NewInvalid(v1alpha1.SchemeGroupVersion.WithKind("Subnamespace").GroupKind(), sub.Name, errs)
}

// awaitUsable waits for kube-apiserver to honour the copied bindings, by a right that
// the caller has in the parent, and for the account without which no pod is admitted.
func (r *review) awaitUsable(ctx context.Context, name string) (missing string) {
	_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		if allowed, _ := r.Rights.Allows(ctx, r.who, access.Right{Verb: "create", Resource: subnamespaces, Namespace: name}); !allowed {
			missing = "your rights in the parent have not reached it; see whether their RoleBinding is kept from being copied"
		} else if _, err := r.Host.CoreV1().ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{}); err != nil {
			missing = "it has no default ServiceAccount yet"
		} else {
			missing = ""
		}
		return missing == "", nil
	})
	return missing
}
