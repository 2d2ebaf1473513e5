package propagation

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/watches"
)

// step is one write to a namespace.
type step struct {
	of   watches.Type
	name string
	// source is nil to withdraw the copy. It lies in the namespace from, at a level of the path; the root's is 0.
	source *object
	from   string
	level  int
	strip  stripping
	// held is the object that the step replaces or withdraws, if any.
	held *object
	// why is the reason for a withdrawal. It is empty if the same source's copy is made again at once.
	why string
	// role names the Role that the step writes or grants. If such a step fails, the later ones for that Role must wait.
	role string
}

func (s step) String() string { return fmt.Sprintf("%s %q", s.of.GroupResource(), s.name) }

// outcome names what the step brings about.
func (s step) outcome() string {
	if s.source == nil {
		return fmt.Sprintf("the copy of %s to go", s)
	}
	return fmt.Sprintf("the copy of %s", s)
}

// The phases of a plan, in order. A binding never meets a Role other than the one it was written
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

func (s step) phase() int {
	resource := s.of.GroupResource()
	switch {
	case resource == roleBindings && s.source == nil:
		return phaseRevoke
	case resource == roleBindings:
		return phaseAccess
	case workloads.Has(resource) && s.source != nil:
		return phaseWorkloads
	}
	return phasePolicies
}

func (s step) creates() bool { return s.source != nil && s.held == nil }

// releases reports whether the step ends a copy that holds data, which therefore stays.
func (s step) releases() bool { return s.source == nil && s.held.holdsData && !s.held.terminating }

// swapsRole reports whether the step puts another ancestor's Role under an old name.
func (s step) swapsRole() bool {
	return s.of.GroupResource() == roles && s.source != nil && s.held != nil && s.held.from != s.from
}
