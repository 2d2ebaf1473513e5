package hnc

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

// node is a namespace as either system sees it.
type node struct {
	Parent          string
	Owned, Cascades bool
	Labels          map[string]string
}

// resolve gives what is in force: the highest ancestor's label wins.
func resolve(nodes map[string]node, cascadeFlowsDown bool) map[string]node {
	resolved := map[string]node{}
	for name, n := range nodes {
		n.Labels = map[string]string{}
		for at := name; at != ""; at = nodes[at].Parent {
			maps.Copy(n.Labels, nodes[at].Labels)
			n.Cascades = n.Cascades || cascadeFlowsDown && nodes[at].Cascades
		}
		resolved[name] = n
	}
	return resolved
}

// drawForest returns a forest under HNC, and the manifests that a cluster or a repository would hold of it.
func drawForest(t *rapid.T, isCluster bool) (nodes map[string]node, manifests []string) {
	nodes = map[string]node{}
	names := rapid.Permutation([]string{"a", "b", "c", "d", "e", "f"}).Draw(t, "names")
	for i, name := range names {
		n := node{Cascades: proptest.OneOf(t, "cascades", false, false, true)}
		if i%4 > 0 { // each root's next is its child, so that none is alone
			n.Parent, n.Owned = names[i-rapid.IntRange(1, i%4).Draw(t, "parent")], rapid.Bool().Draw(t, "owned")
		}
		n.Labels = rapid.MapOf(rapid.SampledFrom([]string{"env", "tier"}), rapid.SampledFrom([]string{"x", "z", ""})).Draw(t, "labels")
		nodes[name] = n
		var pairs, annotations string
		for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
			pairs += fmt.Sprintf("{key: %s, value: %q},", key, n.Labels[key])
		}
		stated := fmt.Sprintf("parent: %q, labels: [%s]", n.Parent, pairs)
		if n.Owned {
			manifests, annotations = append(manifests, anchor(n.Parent, name, "spec: {labels: ["+pairs+"]}")), subnamespaceOfAnnotation+": "+n.Parent
			if !isCluster {
				stated = ""
			}
		}
		manifests = append(manifests, hierarchy(name, fmt.Sprintf("spec: {allowCascadingDeletion: %t, %s}", n.Cascades, stated)))
		if isCluster {
			manifests = append(manifests, namespace(name, "annotations: {"+annotations+"}"))
		}
	}
	return nodes, manifests
}

func TestWhatWasInForceUnderHNCIsUnderCopse(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		isCluster := rapid.Bool().Draw(t, "cluster")
		before, manifests := drawForest(t, isCluster)
		plan, err := translate(isCluster, manifests...)
		if err != nil {
			t.Fatal(err)
		}
		after := map[string]node{}
		for _, member := range plan.Members {
			var n node
			if sub := member.Subnamespace; sub != nil {
				n = node{sub.Namespace, true, sub.Spec.AllowCascadingDeletion, maps.Clone(sub.Spec.Labels)}
			} else {
				labels := member.Namespace.Labels
				n = node{labels[v1alpha1.ParentLabel], false, member.Namespace.Annotations[v1alpha1.AllowCascadingDeletionAnnotation] == "true", maps.Clone(labels)}
			}
			maps.DeleteFunc(n.Labels, func(key, _ string) bool {
				return !slices.Contains(plan.Config.Spec.InheritLabels, key) || !slices.Contains(plan.Config.Spec.TenantLabels, key)
			})
			if _, isWritten := after[n.Parent]; n.Parent != "" && !isWritten {
				t.Fatalf("%s comes before its parent", member.Name)
			}
			after[member.Name] = n
		}
		if diff := cmp.Diff(resolve(before, true), resolve(after, false)); diff != "" {
			t.Fatalf("(-HNC +Copse):\n%s", diff)
		}
		shuffled, err := translate(isCluster, rapid.Permutation(manifests).Draw(t, "order")...)
		if diff := cmp.Diff(plan, shuffled); err != nil || diff != "" {
			t.Fatalf("the order matters: %v\n%s", err, diff)
		}
	})
}
