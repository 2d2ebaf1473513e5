package webhook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	apply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/server/certs"
)

// policy is a ValidatingAdmissionPolicy, and the binding of the same name that puts it in force.
type policy struct {
	name    string
	spec    *apply.ValidatingAdmissionPolicySpecApplyConfiguration
	binding *apply.ValidatingAdmissionPolicyBindingSpecApplyConfiguration
}

func newPolicy(name string, spec *apply.ValidatingAdmissionPolicySpecApplyConfiguration, action registrationv1.ValidationAction) policy {
	return policy{name, spec, apply.ValidatingAdmissionPolicyBindingSpec().WithPolicyName(name).WithValidationActions(action)}
}

// ownPolicies returns all the policies that Copse writes.
func ownPolicies(ownUser string) []policy {
	return append([]policy{
		newPolicy(copyGuardName, copyGuard(ownUser), registrationv1.Deny),
		newPolicy(copyWarningName, copyWarning(ownUser), registrationv1.Warn),
	}, allowPolicies(ownUser)...)
}

// writePolicies brings the admission policies and their bindings up to date.
func (r *Registrar) writePolicies(ctx context.Context) error {
	all, err := r.comparePolicies(ctx)
	for _, found := range all {
		err = errors.Join(err, r.contests.correct(ctx, found, r.guarding))
	}
	return err
}

// comparePolicies compares the stored policies and bindings with those that Copse writes. After the emergency exit there are none.
// It reads them afresh, because a cache that is behind would make Copse's own write look undone.
func (r *Registrar) comparePolicies(ctx context.Context) ([]comparison, error) {
	owner := r.apiService.Get(objects.Key{Name: certs.Name})
	if owner == nil {
		return nil, nil
	}
	policies, policiesErr := r.Host.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(ctx, metav1.ListOptions{})
	bindings, bindingsErr := r.Host.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().List(ctx, metav1.ListOptions{})
	if err := errors.Join(policiesErr, bindingsErr); err != nil {
		return nil, fmt.Errorf("reading the admission policies and their bindings: %w", err)
	}
	var all []comparison
	for _, wanted := range ownPolicies(r.User) {
		all = append(all, r.comparePolicy(wanted, policies.Items, bindings.Items, owner.OwnerReference())...)
	}
	return all, nil
}

// comparePolicy compares one policy and its binding with their namesakes among those that are stored.
func (r *Registrar) comparePolicy(
	wanted policy, storedPolicies []registrationv1.ValidatingAdmissionPolicy, storedBindings []registrationv1.ValidatingAdmissionPolicyBinding, owner metav1.OwnerReference,
) []comparison {
	policies, bindings := r.Host.AdmissionregistrationV1().ValidatingAdmissionPolicies(), r.Host.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
	name, spec, bound := wanted.name, wanted.spec, wanted.binding
	ownedBy := metaapply.OwnerReference().WithAPIVersion(owner.APIVersion).WithKind(owner.Kind).WithName(owner.Name).WithUID(owner.UID)
	optOut, options := map[string]string{enforcerDisabled: "true"}, metav1.ApplyOptions{FieldManager: "copse", Force: true}
	policy := comparison{Registration: Registration{policyKind, name}, wanted: string(owner.UID), difference: isMissing}
	policy.write = func(ctx context.Context) error {
		applied, err := policies.Apply(ctx, apply.ValidatingAdmissionPolicy(name).WithOwnerReferences(ownedBy).WithLabels(optOut).WithAnnotations(optOut).WithSpec(spec), options)
		if err == nil && specDifference(applied.Spec, spec) != "" {
			_, err = policies.Patch(ctx, name, types.JSONPatchType, replaceSpec(spec), metav1.PatchOptions{FieldManager: options.FieldManager})
		}
		return err
	}
	for _, stored := range storedPolicies {
		if stored.Name == name {
			policy.difference = cmp.Or(specDifference(stored.Spec, spec), metadataDifference(stored.ObjectMeta, owner))
		}
	}

	binding := comparison{Registration: Registration{bindingKind, name}, wanted: string(owner.UID), difference: isMissing}
	binding.write = func(ctx context.Context) error {
		applied, err := bindings.Apply(ctx, apply.ValidatingAdmissionPolicyBinding(name).WithOwnerReferences(ownedBy).WithLabels(optOut).WithAnnotations(optOut).WithSpec(bound), options)
		if err == nil && specDifference(applied.Spec, bound) != "" {
			_, err = bindings.Patch(ctx, name, types.JSONPatchType, replaceSpec(bound), metav1.PatchOptions{FieldManager: options.FieldManager})
		}
		return err
	}
	for _, stored := range storedBindings {
		if stored.Name == name {
			binding.difference = cmp.Or(specDifference(stored.Spec, bound), metadataDifference(stored.ObjectMeta, owner))
		}
	}
	return []comparison{policy, binding}
}

// replaceSpec returns a JSON Patch that also removes the fields which others have added. An apply leaves those.
func replaceSpec[Applied any](spec Applied) []byte {
	text, err := json.Marshal(spec)
	utilruntime.Must(err)
	return fmt.Appendf(nil, `[{"op":"replace","path":"/spec","value":%s}]`, text)
}

// specDifference describes the first difference between a stored spec and its apply configuration, or returns "".
func specDifference[Spec, Applied any](stored Spec, applied Applied) string {
	var wanted Spec
	text, err := json.Marshal(applied)
	utilruntime.Must(errors.Join(err, json.Unmarshal(text, &wanted))) // the two types have the same JSON
	if field := differingField(stored, wanted); field != "" {
		return "it has a different spec." + field
	}
	return ""
}
