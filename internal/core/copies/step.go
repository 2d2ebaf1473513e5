package copies

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
)

// Step is one write to a namespace: it creates, updates or withdraws a copy.
type Step struct {
	Type objects.Type
	Name string
	// Source is the object to copy, or nil to withdraw the copy. From is its namespace, and level that namespace's index in the path.
	Source *Object
	From   string
	level  int
	Strip  Stripping
	values values
	// Existing is the object that the step replaces or withdraws, if any.
	Existing *Object
	// Why is the reason for a withdrawal. It is empty if the same source's copy is made again at once.
	Why string
	// Role names the Role that the step writes or grants. If such a step fails, the later ones for that Role must wait.
	Role string
	// Rank orders the steps that withdraw access, least first. It is the level that the existing copy came from, or that of a step which this one has to follow.
	Rank int
}

// String names the step's object, as in: secrets "token".
func (s Step) String() string { return fmt.Sprintf("%s %q", s.Type.GroupResource(), s.Name) }

// outcome describes the step's result, to follow "waiting for" in a message.
func (s Step) outcome() string {
	if s.Source == nil {
		return fmt.Sprintf("the copy of %s to be deleted", s)
	}
	return fmt.Sprintf("the copy of %s", s)
}

// These are the phases of a plan, in order. A binding never meets a Role other than the one it was written
// for, and whatever lets someone run code in a namespace comes after the policies that confine it.
const (
	phaseRevoke = iota
	phasePolicies
	phaseWorkloads
	phaseAccess
)

var workloads = sets.New(
	jobs, statefulSets,
	schema.GroupResource{Resource: "replicationcontrollers"},
	schema.GroupResource{Group: "batch", Resource: "cronjobs"},
	schema.GroupResource{Group: "apps", Resource: "deployments"},
	schema.GroupResource{Group: "apps", Resource: "replicasets"},
	schema.GroupResource{Group: "apps", Resource: "daemonsets"},
)

func (s Step) phase() int {
	resource := s.Type.GroupResource()
	switch {
	case resource == RoleBindings && s.Source == nil:
		return phaseRevoke
	case resource == RoleBindings:
		return phaseAccess
	case workloads.Has(resource) && s.Source != nil:
		return phaseWorkloads
	}
	return phasePolicies
}

func (s Step) creates() bool { return s.Source != nil && s.Existing == nil }

// WithdrawsAccess reports whether the step removes a copied Role or RoleBinding, or takes a rule or a subject out of one.
func (s Step) WithdrawsAccess() bool {
	if !IsAccess(s.Type.GroupResource()) || s.Existing == nil {
		return false
	}
	return s.Source == nil || s.Existing.IsCopy && s.Source.grantsLessThan(s.Existing)
}

// Releases reports whether the step withdraws a copy that holds data. Such an object is not deleted, and only stops being a copy.
func (s Step) Releases() bool {
	return s.Source == nil && s.Existing.HoldsData && !s.Existing.Terminating
}

// SwapsRole reports whether the step replaces a Role by one of the same name that comes from another namespace.
func (s Step) SwapsRole() bool {
	return s.Type.GroupResource() == Roles && s.Source != nil && s.Existing != nil && s.Existing.From != s.From
}

// TakesAway reports whether a step withdraws a copy, or overwrites an object that did not come from the step's source namespace.
func (s Step) TakesAway() bool {
	return s.Source == nil || s.Existing != nil && s.Existing.From != s.From
}
