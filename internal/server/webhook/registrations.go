package webhook

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

const (
	configurationKind = "ValidatingWebhookConfiguration"
	policyKind        = "ValidatingAdmissionPolicy"
	bindingKind       = "ValidatingAdmissionPolicyBinding"

	// enforcerDisabled, as a label or an annotation, tells the admissions enforcer of AKS to leave an object's selectors alone.
	// The terms that it adds would let through any namespace with the label control-plane.
	enforcerDisabled = "admissions.enforcer/disabled"

	// The self-check looks checkTries times, checkPause apart, so that it does not report a change that the leader is about to write.
	checkTries = 10
	checkPause = 300 * time.Millisecond

	contestCure = "Find the other writer in the audit log, and have it leave Copse's objects alone. " +
		"If there is no other writer, read the log of Copse's leader."
)

// Registration names one of the objects through which Copse takes part in kube-apiserver's admission.
type Registration struct{ Kind, Name string }

func (r Registration) String() string { return r.Kind + " " + r.Name }

// Registrations lists them all.
var Registrations = func() []Registration {
	all := []Registration{{configurationKind, configurationName}}
	for _, own := range ownPolicies("") {
		all = append(all, Registration{policyKind, own.name}, Registration{bindingKind, own.name})
	}
	return all
}()

// comparison is how a stored registration compares with what Copse would write.
type comparison struct {
	Registration
	// wanted changes whenever Copse would write something else.
	wanted string
	// difference is empty if the object is as Copse would write it.
	difference string
	write      func(context.Context) error
}

const isMissing = "it is missing"

// metadataDifference says which of Copse's own entries an object's metadata lacks, or returns "". Others' entries make no difference.
func metadataDifference(stored metav1.ObjectMeta, owner metav1.OwnerReference) string {
	if stored.Labels[enforcerDisabled] != "true" || stored.Annotations[enforcerDisabled] != "true" {
		return "it lacks the label or the annotation " + enforcerDisabled
	}
	if !slices.ContainsFunc(stored.OwnerReferences, func(other metav1.OwnerReference) bool { return other.UID == owner.UID }) {
		return "it is not owned by Copse's APIService"
	}
	return ""
}

// IsContested reports whether this replica leads, and has backed off from an object because something else keeps changing it.
func (r *Registrar) IsContested(object Registration) bool { return r.contests.isOn(object) }

// Check says whether the registrations are as Copse writes them. Any replica can tell.
func (r *Registrar) Check(ctx context.Context) objects.SelfCheck {
	var lasting []comparison
	isFirst := true
	err := wait.ExponentialBackoffWithContext(ctx, wait.Backoff{Duration: checkPause, Steps: checkTries}, func(ctx context.Context) (bool, error) {
		differing, err := r.differing(ctx)
		if !isFirst {
			differing = slices.DeleteFunc(differing, func(found comparison) bool {
				return !slices.ContainsFunc(lasting, func(earlier comparison) bool { return earlier.Registration == found.Registration })
			})
		}
		lasting, isFirst = differing, false
		return len(lasting) == 0, err
	})
	if err != nil && (!wait.Interrupted(err) || ctx.Err() != nil) {
		return objects.SelfCheck{Message: "Copse cannot tell whether something else has changed its webhooks: " + err.Error(), Cure: "If this lasts, read Copse's log."}
	}
	var findings []string
	for _, found := range lasting {
		findings = append(findings, fmt.Sprintf("%s (%s)", found.Registration, found.difference))
	}
	if len(findings) > 0 {
		return objects.SelfCheck{Message: "these objects differ from what Copse writes, so requests may bypass Copse's checks: " + conditions.FirstFew(findings), Cure: contestCure}
	}
	if at := slices.IndexFunc(Registrations, r.IsContested); at >= 0 {
		return objects.SelfCheck{Message: fmt.Sprintf("something else keeps changing %s, and Copse has just written it back", Registrations[at]), Cure: contestCure, IsWarning: true}
	}
	return objects.SelfCheck{Message: "the webhook configuration and the admission policies match what Copse writes"}
}

// differing lists the registrations that are not as this replica would write them.
func (r *Registrar) differing(ctx context.Context) ([]comparison, error) {
	webhooks, isKnown := r.compareConfiguration(ctx)
	if !isKnown {
		return nil, fmt.Errorf("Copse has not yet read its quotas, its APIService or the %s", configurationKind)
	}
	policies, err := r.comparePolicies(ctx)
	all := append([]comparison{webhooks}, policies...)
	return slices.DeleteFunc(all, func(found comparison) bool { return found.difference == "" }), err
}
