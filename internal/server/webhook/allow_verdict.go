package webhook

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"copse.dev/copse/internal/core/conditions"
)

// policyLoadTime is how long kube-apiserver is given to load a policy that was just written. It looks for changes once a second.
const policyLoadTime = 2 * time.Second

var policiesPending = conditions.Reconciling("PoliciesPending", "the admission policies that enforce allow-lists are not active yet; if this lasts, have a cluster admin run kubectl copse doctor")

// listsState is what one replica knows about the policies that enforce allow-lists.
type listsState struct {
	// differed says what the last comparison found, and mendedAt is when one first found the policies right again. Only checkLists uses them.
	differed bool
	mendedAt time.Time

	mu      sync.Mutex // guards verdict
	verdict conditions.Verdict
}

// ListsVerdict says whether the policies that enforce allow-lists are in place.
func (r *Registrar) ListsVerdict() conditions.Verdict {
	r.lists.mu.Lock()
	defer r.lists.mu.Unlock()
	return r.lists.verdict
}

// checkLists works out the ListsVerdict. Every replica does so whenever a policy or a binding changes.
func (r *Registrar) checkLists(ctx context.Context) error {
	all, err := r.comparePolicies(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(all, func(found comparison) bool {
		return strings.HasPrefix(found.Name, allowPolicyPrefix) && found.difference != ""
	})
	differs := len(all) == 0 || at >= 0
	// With nothing to compare, the APIService is not read yet, which says nothing about the policies.
	if len(all) > 0 {
		if r.lists.differed && !differs {
			r.lists.mendedAt = time.Now()
		}
		r.lists.differed = differs
	}

	verdict := policiesPending
	loading := time.Until(r.lists.mendedAt.Add(policyLoadTime))
	switch {
	case at >= 0 && all[at].difference != isMissing:
		verdict = conditions.Stalled("PolicyAltered", fmt.Sprintf(
			"allow-lists may not be enforced, because %s differs from what Copse writes (%s); have a cluster admin run kubectl copse doctor", all[at].Registration, all[at].difference))
	case differs:
	case loading > 0:
		r.checkingLists.TriggerAfter(loading)
	default:
		verdict = conditions.Ready("Enforced", "admission enforces allow-lists")
	}

	r.lists.mu.Lock()
	isChanged := r.lists.verdict != verdict
	r.lists.verdict = verdict
	r.lists.mu.Unlock()
	if isChanged && r.ListsVerdictChanged != nil {
		r.ListsVerdictChanged()
	}
	return nil
}
