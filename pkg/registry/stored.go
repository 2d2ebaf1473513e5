package registry

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	storagenames "k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"copse.dev/copse/internal/cluster/caps"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// storedKind describes a kind that lives in etcd, with a spec and a status.
type storedKind[T conditions.Object] struct {
	names
	clusterScoped bool
	validate      func(T) field.ErrorList
	// validateChange and warnings may be nil.
	validateChange func(next, old T) field.ErrorList
	warnings       func(T) []string
	// alwaysWarns repeats the warnings for a write that leaves the spec as it was.
	alwaysWarns bool
	// prepareCreate, prepareUpdate and prepareStatus have the last word on the status that each kind of write stores. They may be nil.
	prepareCreate                func(T)
	prepareUpdate, prepareStatus func(next, old T)
	columns                      []column[T]
}

// stored serves a stored kind.
type stored struct {
	*genericregistry.Store
	names
}

// addStored serves a kind and its status subresource.
func addStored[T conditions.Object](g *group, kind storedKind[T]) *stored {
	writes := strategy[T]{ObjectTyper: g.scheme, NameGenerator: storagenames.SimpleNameGenerator, kind: kind}
	store := &genericregistry.Store{
		NewFunc:                   g.maker(kind.kind),
		NewListFunc:               g.maker(kind.kind + "List"),
		DefaultQualifiedResource:  kind.resource(),
		SingularQualifiedResource: v1alpha1.Resource(strings.ToLower(kind.kind)),
		CreateStrategy:            writes,
		UpdateStrategy:            writes,
		DeleteStrategy:            writes,
		ResetFieldsStrategy:       writes,
		TableConvertor:            newTable(kind.columns),
	}
	g.fail(store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: cappedEtcd{g.etcd, g.usage}}))

	statusStore := *store
	statusStore.UpdateStrategy, statusStore.ResetFieldsStrategy = statusStrategy[T]{writes}, statusStrategy[T]{writes}
	result := &stored{Store: store, names: kind.names}
	g.storage[kind.plural] = result
	g.storage[kind.plural+"/status"] = &status{store: &statusStore}
	return result
}

// Watch starts a watch, but answers 410 to a revision that etcd has not reached, which is from before a wipe or a
// restore. The generic store would accept it, and stay silent about every change up to that revision.
func (s *stored) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	from, err := parseRevision(options.ResourceVersion)
	if err != nil || from == 0 {
		return s.Store.Watch(ctx, options)
	}
	reading, cancel := context.WithTimeout(ctx, twinReadTimeout)
	defer cancel()
	current, err := s.Storage.Storage.GetCurrentResourceVersion(reading)
	if err != nil {
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("Copse cannot read its etcd's revision, try again: %v", err), 1)
	}
	if from > current {
		return nil, apierrors.NewResourceExpired(fmt.Sprintf("resourceVersion %d is from before Copse's etcd lost data; etcd is now at %d, so list again", from, current))
	}
	return s.Store.Watch(ctx, options)
}

// twin reads an object from etcd, in the request's namespace.
func (s *stored) twin(ctx context.Context, name string) (metav1.Object, error) {
	object, err := s.Get(ctx, name, &metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return object.(metav1.Object), nil
}

// strategy is the write policy of every stored kind.
type strategy[T conditions.Object] struct {
	runtime.ObjectTyper
	storagenames.NameGenerator
	kind storedKind[T]
}

// specOf and statusOf use reflection, because Go's generics cannot name a struct field. Every stored kind has both fields.
func specOf(object runtime.Object) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName("Spec")
}

func statusOf(object runtime.Object) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName("Status")
}

func (s strategy[T]) NamespaceScoped() bool { return !s.kind.clusterScoped }

func (s strategy[T]) PrepareForCreate(_ context.Context, object runtime.Object) {
	created := object.(T)
	created.SetGeneration(1)
	statusOf(created).SetZero()
	// Tools take an object with no conditions to be ready.
	*created.GetProgress() = conditions.Reconciling("Pending", "Copse has not looked at this object yet").At(0)
	conditions.SetTransitionTimes(created.GetProgress(), nil, metav1.Now())
	if s.kind.prepareCreate != nil {
		s.kind.prepareCreate(created)
	}
}

func (s strategy[T]) PrepareForUpdate(_ context.Context, object, old runtime.Object) {
	statusOf(object).Set(statusOf(old.DeepCopyObject()))
	if !equality.Semantic.DeepEqual(specOf(object).Interface(), specOf(old).Interface()) {
		object.(T).SetGeneration(old.(T).GetGeneration() + 1)
	}
	if s.kind.prepareUpdate != nil {
		s.kind.prepareUpdate(object.(T), old.(T))
	}
}

func (s strategy[T]) Validate(_ context.Context, object runtime.Object) field.ErrorList {
	errs := apivalidation.ValidateObjectMetaAccessor(object.(T), s.NamespaceScoped(), apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
	return append(errs, s.kind.validate(object.(T))...)
}

// ValidateUpdate validates the spec only if it has changed, so that a stricter release never traps an object behind its finalizers.
func (s strategy[T]) ValidateUpdate(_ context.Context, object, old runtime.Object) field.ErrorList {
	if object.(T).GetGeneration() == old.(T).GetGeneration() {
		return nil
	}
	errs := s.kind.validate(object.(T))
	if s.kind.validateChange != nil {
		errs = append(errs, s.kind.validateChange(object.(T), old.(T))...)
	}
	return errs
}

func (strategy[T]) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return resetFields("status")
}

func (s strategy[T]) WarningsOnCreate(_ context.Context, object runtime.Object) []string {
	if s.kind.warnings == nil {
		return nil
	}
	return s.kind.warnings(object.(T))
}

func (s strategy[T]) WarningsOnUpdate(ctx context.Context, object, old runtime.Object) []string {
	if object.(T).GetGeneration() == old.(T).GetGeneration() && !s.kind.alwaysWarns {
		return nil
	}
	return s.WarningsOnCreate(ctx, object)
}

func (strategy[T]) Canonicalize(runtime.Object)                   {}
func (strategy[T]) AllowCreateOnUpdate(context.Context) bool      { return false }
func (strategy[T]) AllowUnconditionalUpdate(context.Context) bool { return true }

type statusStrategy[T conditions.Object] struct{ strategy[T] }

func (s statusStrategy[T]) PrepareForUpdate(_ context.Context, object, old runtime.Object) {
	specOf(object).Set(specOf(old.DeepCopyObject()))
	metav1.ResetObjectMetaForStatus(object.(T), old.(T))
	if s.kind.prepareStatus != nil {
		s.kind.prepareStatus(object.(T), old.(T))
	}
}

func (statusStrategy[T]) WarningsOnUpdate(context.Context, runtime.Object, runtime.Object) []string {
	return nil
}

func (statusStrategy[T]) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return resetFields("spec")
}

func resetFields(name string) map[fieldpath.APIVersion]*fieldpath.Set {
	return map[fieldpath.APIVersion]*fieldpath.Set{
		fieldpath.APIVersion(v1alpha1.SchemeGroupVersion.String()): fieldpath.NewSet(fieldpath.MakePathOrDie(name)),
	}
}

// status serves a status subresource, which only Copse itself may write.
type status struct {
	store *genericregistry.Store
}

func (s *status) New() runtime.Object { return s.store.New() }
func (s *status) Destroy()            {} // the main resource owns the storage

func (s *status) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return s.store.Get(ctx, name, options)
}

func (s *status) Update(
	ctx context.Context, name string, updated rest.UpdatedObjectInfo,
	createValidation rest.ValidateObjectFunc, updateValidation rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	if !caps.IsOwn(ctx) {
		return nil, false, apierrors.NewForbidden(s.store.DefaultQualifiedResource, name, errors.New("only Copse writes the status; change the spec instead"))
	}
	return s.store.Update(ctx, name, updated, createValidation, updateValidation, false, options)
}

func (s *status) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return s.store.GetResetFields()
}

func (s *status) ConvertToTable(ctx context.Context, object, options runtime.Object) (*metav1.Table, error) {
	return s.store.ConvertToTable(ctx, object, options)
}
