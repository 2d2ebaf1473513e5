package webhook

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota"
)

// alterationLinger is how long an alteration still counts after it was undone. kube-apiserver needs a moment
// to load the repair, and a quota must not say Enforced in the moment before the other writer is back.
const alterationLinger = 2 * time.Second

// alteration is how the stored webhooks of one need send Copse less than they should.
type alteration struct {
	// problem is set if a write from any namespace may get past them.
	problem string
	// addedTerms are the terms that someone has added to their namespace selectors. Only a namespace that fails one gets past.
	addedTerms labels.Requirements
	// undoneAt is when the webhooks were first seen whole again, or zero.
	undoneAt time.Time
}

// alterationsOf returns the needs that the stored webhooks do not fully cover.
func (r *Registrar) alterationsOf(stored []registrationv1.ValidatingWebhook, needs sets.Set[quota.Need]) map[quota.Need]alteration {
	byName := map[string]registrationv1.ValidatingWebhook{}
	for _, webhook := range stored {
		byName[webhook.Name] = webhook
	}
	guard := namespaceGuards(r.Forest.Rules(), r.User)[0]
	gapInGuard := gapInNamespaceGuard(byName[guard.Name], guard)
	altered := map[quota.Need]alteration{}
	for need := range needs {
		found := alteration{problem: gapInGuard}
		for _, wanted := range quotaWebhooks(sets.New(need), r.Namespace, func(schema.GroupResource) string { return "*" }) {
			webhook, exists := byName[wanted.Name]
			if !exists {
				found.problem = cmp.Or(found.problem, fmt.Sprintf("the webhook %s is missing", wanted.Name))
				continue
			}
			if field := narrowedField(webhook, wanted); field != "" {
				found.problem = cmp.Or(found.problem, fmt.Sprintf("the webhook %s has a different %s", wanted.Name, field))
			}
			found.addedTerms = append(found.addedTerms, without(termsOf(webhook), slices.Concat(termsOf(wanted), found.addedTerms))...)
		}
		if found.problem != "" || len(found.addedTerms) > 0 {
			altered[need] = found
		}
	}
	return altered
}

// gapInNamespaceGuard says how the stored guard may let a namespace leave its tree, and so its quotas, or returns "".
// Any added term counts, since one write can both set a label that fails the term and remove the parent label.
func gapInNamespaceGuard(stored, wanted registrationv1.ValidatingWebhook) string {
	const effect = ", so a namespace could leave its tree"
	if stored.Name == "" {
		return fmt.Sprintf("the webhook %s is missing%s", wanted.Name, effect)
	}
	if added := without(termsOf(stored), termsOf(wanted)); len(added) > 0 {
		return fmt.Sprintf("the webhook %s applies only to the namespaces that match %q%s", wanted.Name, added[0].String(), effect)
	}
	// The expressions follow the HierarchyConfig, so they differ for a moment after each change of that.
	if slices.EqualFunc(stored.MatchConditions, wanted.MatchConditions, func(a, b registrationv1.MatchCondition) bool { return a.Name == b.Name }) {
		stored.MatchConditions = wanted.MatchConditions
	}
	stored.NamespaceSelector, stored.TimeoutSeconds = wanted.NamespaceSelector, wanted.TimeoutSeconds
	if field := differingField(stored, wanted); field != "" {
		return fmt.Sprintf("the webhook %s has a different %s%s", wanted.Name, field, effect)
	}
	return ""
}

// narrowedField names a field, other than the namespace selector, by which a stored webhook may let through what the wanted one takes.
func narrowedField(stored, wanted registrationv1.ValidatingWebhook) string {
	for _, rule := range wanted.Rules {
		// The version is left out: it follows discovery, and kube-apiserver sends the writes at all others too.
		isTaken := slices.ContainsFunc(stored.Rules, func(other registrationv1.RuleWithOperations) bool {
			return slices.Contains(other.Resources, rule.Resources[0]) && slices.Contains(other.APIGroups, rule.APIGroups[0]) &&
				slices.Contains(other.Operations, rule.Operations[0]) && ptr.Equal(other.Scope, rule.Scope)
		})
		if !isTaken {
			return "list of rules"
		}
	}
	stored.Rules, stored.NamespaceSelector, stored.TimeoutSeconds = wanted.Rules, wanted.NamespaceSelector, wanted.TimeoutSeconds
	return differingField(stored, wanted)
}

func termsOf(webhook registrationv1.ValidatingWebhook) labels.Requirements {
	selector, err := metav1.LabelSelectorAsSelector(webhook.NamespaceSelector)
	if err != nil {
		return nil // kube-apiserver stores no invalid selector
	}
	terms, _ := selector.Requirements()
	return terms
}

func without(terms, others labels.Requirements) labels.Requirements {
	return slices.DeleteFunc(terms, func(term labels.Requirement) bool { return slices.ContainsFunc(others, term.Equal) })
}

// setAlterations takes over the alterations that were just found. It adds the earlier ones that still linger.
func (r *Registrar) setAlterations(found map[quota.Need]alteration) {
	former := r.currentAlterations()
	next, changed := map[quota.Need]alteration{}, sets.New[quota.Need]()
	for need, earlier := range former {
		if _, lasts := found[need]; lasts {
			continue
		}
		earlier.undoneAt = cmp.Or(earlier.undoneAt, time.Now())
		if left := alterationLinger - time.Since(earlier.undoneAt); left > 0 {
			next[need] = earlier
			r.probing.TriggerAfter(left)
		} else {
			changed.Insert(need)
		}
	}
	for need, now := range found {
		next[need] = now
		if now.problem != former[need].problem || !slices.EqualFunc(now.addedTerms, former[need].addedTerms, labels.Requirement.Equal) {
			changed.Insert(need)
		}
	}
	r.mu.Lock()
	r.alterations = next
	r.mu.Unlock()
	if changed.Len() > 0 {
		r.VerdictChanged(resourcesOf(changed))
	}
}

func (r *Registrar) currentAlterations() map[quota.Need]alteration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.alterations
}

// IsAltered reports whether someone else has changed the webhooks. Verdict may then change with any label of a namespace.
func (r *Registrar) IsAltered() bool { return len(r.currentAlterations()) > 0 }

// gapIn says how an alteration lets writes from the subtree of top get past Copse, or returns "".
func (r *Registrar) gapIn(top string, needs []quota.Need) string {
	altered := r.currentAlterations()
	var terms labels.Requirements
	for _, need := range needs {
		if altered[need].problem != "" {
			return altered[need].problem
		}
		terms = append(terms, without(slices.Clone(altered[need].addedTerms), terms)...)
	}
	if len(terms) == 0 {
		return ""
	}
	subtree, _ := r.Forest.Subtree(top)
	for _, name := range subtree.Members {
		held := labels.Set(tree.Labels.Of(r.Forest.Namespace(name)))
		for _, term := range terms {
			if !term.Matches(held) {
				return fmt.Sprintf("they apply only to the namespaces that match %q, which leaves out %s", term.String(), name)
			}
		}
	}
	return ""
}
