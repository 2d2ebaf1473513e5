package accounting

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/expr"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Facts are all that any quota needs to know of one object. They never change.
type Facts struct {
	// FreesAt, if set, is when a terminating pod stops being charged for anything but its object count.
	FreesAt time.Time

	resource schema.GroupResource
	// usage is what the object takes, under each built-in quota name that applies to it.
	usage pairs[corev1.ResourceName, resource.Quantity]
	// classes has an entry for each quota scope that the object is in. The value is a class's name, or "" for a scope without classes.
	classes  pairs[corev1.ResourceQuotaScope, string]
	unstated pairs[corev1.ResourceName, string]
	measured Measurements
	// podClaim is set on a claim that says it was made for a pod's extended resources, and on a pod that names such a claim.
	podClaim *PodClaim
}

// Measurements holds the results of measures on one object, by their expressions.
type Measurements map[string]measurement

type measurement struct {
	amount resource.Quantity
	err    error
}

func whole(count int64) resource.Quantity { return *resource.NewQuantity(count, resource.DecimalSI) }

// Counted returns the facts of an object that is only counted.
func Counted(of schema.GroupResource) *Facts {
	f := &Facts{resource: of}
	f.keepUsage(corev1.ResourceList{})
	return f
}

// keepUsage adds the object's own count to usage, and stores the result in f.
func (f *Facts) keepUsage(usage corev1.ResourceList) {
	usage[countName(f.resource)] = whole(1)
	if f.resource.Group == "" && countAliases.Has(f.resource.Resource) {
		usage[corev1.ResourceName(f.resource.Resource)] = whole(1)
	}
	f.usage = slices.Grow(f.usage, len(usage))
	for name, amount := range usage {
		f.usage.add(name, bounded(amount))
	}
}

// ReadTyped works out an object's facts from its Go type. It runs no expressions.
func ReadTyped(of schema.GroupResource, object metav1.Object) *Facts {
	f, usage := &Facts{resource: of}, corev1.ResourceList{}
	switch typed := object.(type) {
	case *corev1.Pod:
		f.addPod(WithBoundedAmounts(typed), usage)
		f.podClaim = podClaimOfPod(typed)
	case *corev1.Service:
		addService(typed, usage)
	case *corev1.PersistentVolumeClaim:
		f.addVolumeClaim(typed, usage)
	case *resourcev1.ResourceClaim:
		addResourceClaim(typed, usage)
		f.podClaim = podClaimOfClaim(typed)
	}
	f.keepUsage(usage)
	return f
}

// Read works out an unstructured object's facts, with the results of the expressions. After an error the facts hold what could be read.
func Read(of schema.GroupResource, object map[string]any, expressions []string) (*Facts, error) {
	typed := emptyOf(of)
	var err error
	if typed != nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(withoutManagedFields(object), typed)
	}
	f := ReadTyped(of, typed)
	if len(expressions) > 0 {
		f.measured = Measurements{}
	}
	for _, expression := range expressions {
		f.measured.Run(expression, object)
	}
	return f, err
}

// Run adds the result of an expression on the object.
func (m Measurements) Run(expression string, object map[string]any) {
	amount, err := expr.Amount(expression, object)
	amount = bounded(amount)
	if err == nil && amount.Sign() < 0 {
		err = fmt.Errorf("the expression gives %s, and usage cannot be negative", amount.String())
	}
	m[expression] = measurement{amount, err}
}

// With returns the facts with the results of some measures.
func (f *Facts) With(measured Measurements) *Facts {
	with := *f
	with.measured = measured
	return &with
}

// withoutManagedFields returns the object less its managedFields, which the converter would spend time encoding as JSON again.
func withoutManagedFields(object map[string]any) map[string]any {
	metadata, _ := object["metadata"].(map[string]any)
	if metadata["managedFields"] == nil {
		return object
	}
	object, metadata = maps.Clone(object), maps.Clone(metadata)
	delete(metadata, "managedFields")
	object["metadata"] = metadata
	return object
}

// UsageUnder returns the object's usage of each limit of a quota; nothing if f is nil or out of the quota's scopes. A measure
// that has not been run counts as zero. So does one that failed, and its error is returned.
func (f *Facts) UsageUnder(spec *v1alpha1.TreeQuotaSpec) (usage corev1.ResourceList, err error) {
	if f == nil || !f.isInScope(spec) {
		return nil, nil
	}
	usage = corev1.ResourceList{}
	for name, amount := range f.usage.all {
		if _, isLimited := spec.Hard[name]; isLimited && !amount.IsZero() {
			usage[name] = amount
		}
	}
	for _, measure := range spec.Measures {
		if result := f.measured[measure.Expression]; TypeOf(measure) != f.resource {
			continue
		} else if result.err != nil {
			err = errors.Join(err, fmt.Errorf("cannot measure %s: %w", measure.Name, result.err))
		} else if !result.amount.IsZero() {
			usage[measure.Name] = result.amount
		}
	}
	return usage, err
}

// CheckStated returns an error for a pod in the quota's scopes that does not state the cpu or memory that the quota limits.
func (f *Facts) CheckStated(spec *v1alpha1.TreeQuotaSpec) error {
	if !f.isInScope(spec) {
		return nil
	}
	return f.checkStated(spec.Hard)
}
