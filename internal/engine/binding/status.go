package binding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

const (
	reasonLabelRefused    = "LabelRefused"
	reasonNamespaceUnseen = "NamespaceNotSeen"
)

// resolutionInputs are the inputs of a resolution other than its selected objects.
type resolutionInputs struct {
	// clusters are sorted by name. The pointer changes whenever they do.
	clusters  *[]cluster
	inventory objects.WatchState
	// isRemote says that the inventory is on another API server.
	isRemote bool
	// position is that of the policy's namespace. It is nil for a ClusterBindingPolicy.
	position *tree.Position
	// stored is the policy's status.
	stored v1alpha1.BindingPolicyStatus
	// labelFailure says why one of the unlabelled objects cannot be labelled, if that is known.
	labelFailure string
	// noRoom is set while the index has no room for the objects. isServingObjects then says that the policy's present resolution has some.
	noRoom           error
	isServingObjects bool
}

// isUnknown reports whether there may be objects that the watch has never seen.
func isUnknown(state objects.WatchState) bool {
	return !state.Listed && state.Problem.Reason != objects.ReasonTypeNotFound
}

// status computes the resolution's status. isPartial is set if clusters or objects that the policy had are missing
// only because they cannot be read: a consumer of such a resolution would delete them.
func (r *resolver) status(around resolutionInputs) (status v1alpha1.BindingResolutionStatus, isPartial bool) {
	allowed, problem := allowedClusters(around.position)
	switch {
	case len(r.clusterSelectors) == 0:
		r.decisions, problem = []v1alpha1.ClusterDecision{}, nil
	case problem == nil:
		problem = around.inventory.Problem
		if problem != nil {
			problem = &objects.WatchProblem{Reason: problem.Reason, Message: "Copse cannot read its inventory of clusters, which a cluster admin must fix: " + problem.Message}
		}
		if !isUnknown(around.inventory) {
			r.decide(choice{around.clusters, allowed.String()}, allowed)
		}
	}
	isPartial = r.decisions == nil && around.stored.SelectsClusters
	// Another server can be down at any time, so also when a policy is written anew whose workloads already run somewhere.
	areClustersUnknown := around.isRemote && len(r.clusterSelectors) > 0 && isUnknown(around.inventory)
	isPartial = isPartial || areClustersUnknown

	var skipped []index.TypeState
	for _, of := range r.types {
		hadObjects := slices.Contains(around.stored.SelectedTypes, of.Resource.String())
		switch {
		case of.Problem == nil, !of.IsNamed && of.Problem.Reason == objects.ReasonTypeNotFound:
		case hadObjects && isUnknown(of.WatchState):
			problem, isPartial = of.Problem, true
		case of.IsNamed || hadObjects:
			problem = cmp.Or(problem, of.Problem)
		default:
			skipped = append(skipped, of)
		}
	}

	if around.noRoom != nil {
		problem = &objects.WatchProblem{Reason: index.ReasonNoRoom, Message: around.noRoom.Error()}
		isPartial = isPartial || !r.isResolved && (around.isServingObjects || len(around.stored.SelectedTypes) > 0)
	}

	status = v1alpha1.BindingResolutionStatus{Decisions: r.decisions, Digest: r.digest(), ObjectCount: int32(len(r.objects)), Objects: r.objects}
	if status.Decisions == nil {
		status.Decisions = []v1alpha1.ClusterDecision{}
	}
	verdict := conditions.Ready("Resolved", "the clusters and objects are up to date")
	if len(r.clusterSelectors) > 0 && len(r.decisions) == 0 {
		verdict.Message += "; no cluster matches"
	}
	if r.decidedFrom.allowed != "" {
		verdict.Message += fmt.Sprintf("; the annotation %s allows only the clusters with %s", v1alpha1.ClustersAnnotation, r.decidedFrom.allowed)
	}
	switch {
	case problem != nil && problem.Reason == reasonNamespaceUnseen:
		verdict = conditions.Reconciling(problem.Reason, problem.Message)
	case problem != nil:
		verdict = conditions.Stalled(problem.Reason, problem.Message)
	case r.unlabelled.Len() > 0 && around.labelFailure != "":
		verdict = conditions.Stalled(reasonLabelRefused, around.labelFailure)
	case r.unlabelled.Len() > 0:
		verdict = conditions.Reconciling("Labelling", "Copse is writing the label "+v1alpha1.SingletonLabel)
	}
	status.Progress = verdict.At(r.policy.Generation)
	status.Conditions = append(status.Conditions, r.extraConditions(status.Decisions, areClustersUnknown, skipped)...)
	return status, isPartial
}

// extraConditions returns the conditions that only some policies have: SingleCluster, AllTypesWatched and AllFieldsSupported.
func (r *resolver) extraConditions(decisions []v1alpha1.ClusterDecision, areClustersUnknown bool, skipped []index.TypeState) (entries []metav1.Condition) {
	add := func(name string, status metav1.ConditionStatus, reason, message string) {
		entries = append(entries, metav1.Condition{Type: name, Status: status, Reason: reason, Message: conditions.Clip(message), ObservedGeneration: r.policy.Generation})
	}
	const needsOne = "; wantSingletonReportedState needs exactly one cluster, so change spec.clusterSelectors"
	switch {
	case !r.wantsSingleton():
	case areClustersUnknown:
		add(v1alpha1.ConditionSingleCluster, metav1.ConditionUnknown, "InventoryUnknown", "Copse has not been able to read the inventory of clusters")
	case len(decisions) == 0:
		add(v1alpha1.ConditionSingleCluster, metav1.ConditionFalse, "NoCluster", "the policy selects no cluster"+needsOne)
	case len(decisions) > 1:
		add(v1alpha1.ConditionSingleCluster, metav1.ConditionFalse, "SeveralClusters", fmt.Sprintf("the policy selects %d clusters%s", len(decisions), needsOne))
	default:
		add(v1alpha1.ConditionSingleCluster, metav1.ConditionTrue, "OneCluster", "")
	}
	if len(skipped) > 0 {
		var names []string
		for _, of := range skipped {
			names = append(names, of.Resource.String())
		}
		add(v1alpha1.ConditionAllTypesWatched, metav1.ConditionFalse, skipped[0].Problem.Reason,
			fmt.Sprintf("%s; the wildcard leaves out %d types: %s", skipped[0].Problem.Message, len(names), strings.Join(names, ", ")))
	} else if slices.ContainsFunc(r.clauses, selector.Clause.HasWildcard) {
		add(v1alpha1.ConditionAllTypesWatched, metav1.ConditionTrue, "Watched", "")
	}
	if unsupported := validation.BindingPolicyWarnings(r.policy.Spec); len(unsupported) > 0 {
		add(v1alpha1.ConditionAllFieldsSupported, metav1.ConditionFalse, "NotSupported", conditions.FirstOf(unsupported[0], len(unsupported)))
	}
	return entries
}

// allowedClusters combines the cluster selectors annotated on a namespace and its ancestors. It returns a problem if any is unknown or invalid.
func allowedClusters(position *tree.Position) (labels.Selector, *objects.WatchProblem) {
	allowed := labels.NewSelector()
	switch {
	case position == nil:
		return allowed, nil
	case position.Namespace == nil:
		return nil, &objects.WatchProblem{Reason: reasonNamespaceUnseen, Message: "Copse has not seen the policy's namespace yet"}
	case position.Fault != nil && position.Fault.Reason != tree.ReasonAncestorTerminating:
		return nil, &objects.WatchProblem{Reason: position.Fault.Reason, Message: "the selected clusters are not updated while the namespace's tree is broken: " + position.Fault.Message}
	}
	for _, namespace := range append(slices.Clip(position.Above), position.Namespace) {
		requirements, err := labels.ParseToRequirements(namespace.Annotations[v1alpha1.ClustersAnnotation])
		if err != nil {
			return nil, &objects.WatchProblem{Reason: "InvalidAnnotation", Message: fmt.Sprintf(
				"the selected clusters are not updated, because the annotation %s of namespace %s is invalid; set it to a label selector such as region=eu: %v",
				v1alpha1.ClustersAnnotation, namespace.Name, err)}
		}
		allowed = allowed.Add(requirements...)
	}
	return allowed, nil
}

// NoteSources records in a policy's status whether its resolution has clusters, and which types it has objects of.
func NoteSources(resolution v1alpha1.BindingResolutionStatus, stored *v1alpha1.BindingPolicyStatus) {
	stored.SelectsClusters, stored.SelectedTypes = len(resolution.Decisions) > 0, nil
	for i, o := range resolution.Objects {
		if i == 0 || idOf(o).Resource != idOf(resolution.Objects[i-1]).Resource {
			stored.SelectedTypes = append(stored.SelectedTypes, idOf(o).Resource.String())
		}
	}
}
