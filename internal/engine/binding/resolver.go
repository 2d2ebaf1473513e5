package binding

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// facts are what is kept of each object of a watched type, beside its labels and version.
type facts struct {
	uid           types.UID
	isTerminating bool
}

type object = index.Object[facts]

func project(item metav1.Object) *object {
	return &object{ResourceVersion: item.GetResourceVersion(), Labels: item.GetLabels(), Facts: facts{item.GetUID(), item.GetDeletionTimestamp() != nil}}
}

// resolver is one generation of a policy, with what it selects.
type resolver struct {
	policy           *v1alpha1.BindingPolicy
	clauses          []selector.Clause
	clusterSelectors selector.Labels
	// reasons has the text of each of clusterSelectors, which all its decisions share.
	reasons []string

	// isResolved is set once the objects have been drained.
	isResolved bool
	types      []index.TypeState
	// objects and decisions are sorted. Views share them, so they are replaced and never changed.
	objects   []v1alpha1.BoundObject
	decisions []v1alpha1.ClusterDecision // nil until known
	// sum adds up the objects' hashes, so that a change hashes only the old and the new version of one object.
	sum [2]uint64
	// unlabelled are the objects that should have the singleton label, and do not yet.
	unlabelled sets.Set[index.ID]
	// decidedFrom is the input from which decisions were last computed.
	decidedFrom choice
}

func newResolver(policy *v1alpha1.BindingPolicy) (*resolver, error) {
	r := &resolver{policy: policy, objects: []v1alpha1.BoundObject{}, unlabelled: sets.New[index.ID]()}
	for i, written := range policy.Spec.Downsync {
		clause, err := selector.Parse(written.ObjectSelector)
		if err != nil {
			return nil, fmt.Errorf("spec.downsync[%d]: %w", i, err)
		}
		clause.IsMarked = written.WantSingletonReportedState || policy.Spec.WantSingletonReportedState
		r.clauses = append(r.clauses, clause)
	}
	var err error
	if r.clusterSelectors, err = selector.ParseLabels(policy.Spec.ClusterSelectors); err != nil {
		return nil, fmt.Errorf("spec.clusterSelectors: %w", err)
	}
	for _, clusterSelector := range r.clusterSelectors {
		r.reasons = append(r.reasons, cmp.Or(clusterSelector.String(), "any cluster"))
	}
	return r, nil
}

func (r *resolver) forgetObjects() {
	r.objects, r.sum, r.unlabelled = []v1alpha1.BoundObject{}, [2]uint64{}, sets.New[index.ID]()
}

func (r *resolver) wantsSingleton() bool {
	return slices.ContainsFunc(r.clauses, func(c selector.Clause) bool { return c.IsMarked })
}

func idOf(o v1alpha1.BoundObject) index.ID {
	return index.ID{Resource: schema.GroupResource{Group: o.Group, Resource: o.Resource}, Key: objects.Key{Namespace: o.Namespace, Name: o.Name}}
}

func find(objects []v1alpha1.BoundObject, id index.ID) (at int, found bool) {
	return slices.BinarySearchFunc(objects, id, func(o v1alpha1.BoundObject, id index.ID) int { return idOf(o).Compare(id) })
}

// update merges changes into r.objects, and returns the objects whose singleton label may now be wrong.
func (r *resolver) update(changes []index.Match[facts], states []index.TypeState) (relabel []index.ID) {
	r.types, r.isResolved = states, true
	if len(changes) == 0 {
		return nil
	}
	versions := map[schema.GroupResource]string{}
	for _, of := range states {
		versions[of.Resource] = of.Type.Version
	}
	slices.SortFunc(changes, func(a, b index.Match[facts]) int { return a.Compare(b.ID) })
	rest, merged := r.objects, make([]v1alpha1.BoundObject, 0, len(r.objects)+len(changes))
	for i, change := range changes {
		if i%index.Batch == 0 {
			readAhead(changes[i:min(i+index.Batch, len(changes))])
		}
		at, found := find(rest, change.ID)
		merged, rest = append(merged, rest[:at]...), rest[at:]
		var before, after v1alpha1.BoundObject
		if found {
			before, rest = rest[0], rest[1:]
			r.addHash(before, -1)
		}
		r.unlabelled.Delete(change.ID)
		if change.Object != nil {
			after = r.bind(change, versions[change.Resource])
			merged = append(merged, after)
			r.addHash(after, 1)
			if after.WantSingletonReportedState && nextLabel(change.Object, true) != "" {
				r.unlabelled.Insert(change.ID)
			}
		}
		if r.unlabelled.Has(change.ID) || before.WantSingletonReportedState && !after.WantSingletonReportedState {
			relabel = append(relabel, change.ID)
		}
	}
	merged = append(merged, rest...)
	r.objects = merged
	return relabel
}

// readAhead has the processor fetch the objects that are about to be hashed, all at once.
func readAhead(batch []index.Match[facts]) {
	index.ReadAhead(batch, func(match *index.Match[facts]) string { return match.Name })
	index.ReadAhead(batch, func(match *index.Match[facts]) string {
		if match.Object == nil {
			return ""
		}
		return string(match.Object.Facts.uid)
	})
}

func (r *resolver) bind(match index.Match[facts], version string) v1alpha1.BoundObject {
	bound := v1alpha1.BoundObject{
		Group: match.Resource.Group, Version: version, Resource: match.Resource.Resource,
		Namespace: match.Namespace, Name: match.Name, UID: match.Object.Facts.uid, ResourceVersion: match.Object.ResourceVersion,
	}
	for _, i := range match.Clauses {
		bound.CreateOnly = bound.CreateOnly || r.policy.Spec.Downsync[i].CreateOnly
		bound.WantSingletonReportedState = bound.WantSingletonReportedState || r.clauses[i].IsMarked
	}
	return bound
}

func (r *resolver) addHash(o v1alpha1.BoundObject, sign int) {
	text := make([]byte, 0, 256)
	// The slash is a safe separator, because no part contains one.
	for _, part := range []string{o.Group, o.Version, o.Resource, o.Namespace, o.Name, string(o.UID), o.ResourceVersion} {
		text = append(append(text, part...), '/')
	}
	hash := sha256.Sum256(strconv.AppendBool(strconv.AppendBool(text, o.CreateOnly), o.WantSingletonReportedState))
	for i := range r.sum {
		r.sum[i] += uint64(sign) * binary.BigEndian.Uint64(hash[8*i:])
	}
}

func (r *resolver) digest() string {
	text := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.sum[0]), r.sum[1])
	for _, decision := range r.decisions {
		text = strconv.AppendQuote(strconv.AppendQuote(text, decision.ClusterName), decision.Reason)
	}
	hash := sha256.Sum256(text)
	return hex.EncodeToString(hash[:16])
}

// choice is what a policy chooses its clusters from.
type choice struct {
	clusters *[]cluster
	// allowed is the label selector that the namespace's annotations add up to.
	allowed string
}

func (r *resolver) decide(from choice, allowed labels.Selector) {
	if r.decisions != nil && from == r.decidedFrom {
		return
	}
	r.decisions, r.decidedFrom = []v1alpha1.ClusterDecision{}, from
	for _, c := range *from.clusters {
		matched := slices.IndexFunc(r.clusterSelectors, func(s labels.Selector) bool { return s.Matches(labels.Set(c.labels)) })
		if matched >= 0 && allowed.Matches(labels.Set(c.labels)) {
			r.decisions = append(r.decisions, v1alpha1.ClusterDecision{ClusterName: c.name, Reason: r.reasons[matched]})
		}
	}
	// Two of Argo CD's Secrets may give the same name.
	r.decisions = slices.CompactFunc(r.decisions, func(a, b v1alpha1.ClusterDecision) bool { return a.ClusterName == b.ClusterName })
}
