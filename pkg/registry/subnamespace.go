package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/dryrun"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

// provideTimeout bounds a create's work on the namespace, which goes on even if its client has gone.
const provideTimeout = 25 * time.Second

func addSubnamespaces(g *group, members memberships) {
	records := addStored(g, subnamespaceKind())
	g.storage[records.plural] = subnamespaces{records, members}
}

func subnamespaceKind() storedKind[*v1alpha1.Subnamespace] {
	type sub = *v1alpha1.Subnamespace
	return storedKind[sub]{
		names:    names{"Subnamespace", "subnamespaces", "subns"},
		validate: validation.ValidateSubnamespace,
		warnings: func(s sub) []string {
			if s.Spec.TTL == nil || s.Spec.DeletionPolicy != v1alpha1.DeletionPolicyRetain {
				return nil
			}
			return []string{"spec.ttl: with deletionPolicy Retain, only the Subnamespace expires, and its namespace stays; to delete the namespace too, set deletionPolicy to Delete"}
		},
		// The end is stored in the same write as its cause, so no reader sees a stale one.
		prepareCreate: func(s sub) { expiry.Start(s, time.Now()) },
		prepareUpdate: func(next, old sub) {
			if expiry.IsRenewal(next, old) {
				expiry.Start(next, time.Now())
			}
		},
		prepareStatus: expiry.KeepEnd,
		columns: []column[sub]{
			text("On Delete", "What happens to the namespace when the Subnamespace is deleted.", func(s sub) string { return string(s.Spec.DeletionPolicy) }),
			text("Time Left", "The time until the Subnamespace expires.", func(s sub) string { return expiry.TimeLeft(s.Status.ExpiresAt, time.Now()) }),
			text("Cascade", "Whether deleting the Subnamespace may also delete child namespaces and volume claims.", func(s sub) string { return strconv.FormatBool(s.Spec.AllowCascadingDeletion) }).wide(),
		},
	}
}

// subnamespaces serves Subnamespace, and ties each stored object (the record) to its namespace. The record is
// written first and deleted last, so that undoing a failure never means deleting a namespace.
type subnamespaces struct {
	*stored
	members memberships
}

func (s subnamespaces) Create(ctx context.Context, object runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	created, err := s.stored.Create(ctx, object, s.thenCheckCreate(admit, options.DryRun), options)
	if err != nil || dryrun.IsDryRun(options.DryRun) {
		return created, err
	}
	return created, s.provide(ctx, created.(*v1alpha1.Subnamespace))
}

func (s subnamespaces) Update(
	ctx context.Context, name string, updated rest.UpdatedObjectInfo,
	admitCreate rest.ValidateObjectFunc, admitUpdate rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	endTurn := func() {}
	defer func() { endTurn() }()
	var replaced *v1alpha1.Subnamespace
	thenCheckUpdate := func(ctx context.Context, object, old runtime.Object) error {
		endTurn() // ends the turn of an earlier attempt that met a conflict
		endTurn = func() {}
		if err := admitUpdate(ctx, object, old); err != nil {
			return err
		}
		replaced = old.(*v1alpha1.Subnamespace)
		done, err := s.members.CheckUpdate(ctx, object.(*v1alpha1.Subnamespace), replaced, dryrun.IsDryRun(options.DryRun))
		if err == nil {
			endTurn = done
		}
		return err
	}
	written, created, err := s.stored.Update(ctx, name, updated, s.thenCheckCreate(admitCreate, options.DryRun), thenCheckUpdate, mayCreate, options)
	if err != nil || dryrun.IsDryRun(options.DryRun) {
		return written, created, err
	}
	if created {
		return written, true, s.provide(ctx, written.(*v1alpha1.Subnamespace))
	}
	endTurn() // so that no other write waits along with this one
	endTurn = func() {}
	s.members.AwaitUpdate(ctx, written.(*v1alpha1.Subnamespace), replaced)
	return written, false, nil
}

func (s subnamespaces) thenCheckCreate(admit rest.ValidateObjectFunc, dryRun []string) rest.ValidateObjectFunc {
	return func(ctx context.Context, object runtime.Object) error {
		if err := admit(ctx, object); err != nil {
			return err
		}
		return s.members.CheckCreate(ctx, object.(*v1alpha1.Subnamespace), dryrun.IsDryRun(dryRun))
	}
}

func (s subnamespaces) provide(ctx context.Context, sub *v1alpha1.Subnamespace) error {
	providing, cancel := context.WithTimeout(context.WithoutCancel(ctx), provideTimeout)
	defer cancel()
	refusal := s.members.Provide(providing, sub)
	if refusal == nil {
		return nil
	}
	undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), twinReadTimeout)
	defer cancel()
	// Delete straight from storage, bypassing finalizers and admission: to its author, the record never existed.
	key, err := s.KeyFunc(ctx, sub.Name)
	if err == nil {
		err = s.Storage.Delete(undoing, key, s.New(), storage.NewUIDPreconditions(string(sub.UID)), storage.ValidateAllObjectFunc, false, nil, storage.DeleteOptions{})
	}
	if err != nil && !storage.IsNotFound(err) {
		return apierrors.NewInternalError(fmt.Errorf("the namespace was not created, and Copse could not remove the Subnamespace; delete the Subnamespace yourself: %w", errors.Join(refusal, err)))
	}
	return refusal
}

// Delete releases the namespace, and then deletes the record. It reads the record itself,
// because the generic store may try a cached version first, whose deletionPolicy is out of date.
func (s subnamespaces) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	held, err := s.twin(ctx, name)
	if err != nil {
		return nil, false, err
	}
	options = cmp.Or(options, &metav1.DeleteOptions{}).DeepCopy()
	options.Preconditions = cmp.Or(options.Preconditions, &metav1.Preconditions{})
	options.Preconditions.UID = cmp.Or(options.Preconditions.UID, new(held.GetUID()))

	trial := options.DeepCopy()
	trial.DryRun = []string{metav1.DryRunAll}
	if _, _, err := s.stored.Delete(ctx, name, admit, trial); err != nil {
		return nil, false, err
	}
	asksToOrphan := ptr.Deref(options.PropagationPolicy, "") == metav1.DeletePropagationOrphan ||
		ptr.Deref(options.OrphanDependents, false) //nolint:staticcheck // older clients still send it
	done, err := s.members.Release(ctx, held.(*v1alpha1.Subnamespace), asksToOrphan, options.DryRun)
	if err != nil {
		return nil, false, err
	}
	defer done()
	// The preconditions held a moment ago, and releasing the namespace changes the status, and so the resourceVersion.
	options.Preconditions.ResourceVersion = nil
	return s.stored.Delete(ctx, name, rest.ValidateAllObjectFunc, options)
}

// DeleteCollection checks every item as a delete of its own, and all of them before it deletes any.
func (s subnamespaces) DeleteCollection(
	ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, selection *internalversion.ListOptions,
) (runtime.Object, error) {
	list, err := s.List(ctx, selection)
	if err != nil {
		return nil, err
	}
	trial := options.DeepCopy()
	trial.DryRun = []string{metav1.DryRunAll}
	for _, pass := range []*metav1.DeleteOptions{trial, options} {
		for _, item := range list.(*v1alpha1.SubnamespaceList).Items {
			if _, _, err := s.Delete(ctx, item.Name, admit, pass); err != nil && !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return list, nil
}
