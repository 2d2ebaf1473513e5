package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// claimsFlag is doctor's flag --print-claims.
type claimsFlag string

const (
	claimMissing claimsFlag = "missing"
	claimAll     claimsFlag = "all"
)

func (f *claimsFlag) addFlag(command *cobra.Command) {
	const name = "print-claims"
	command.Flags().StringVar((*string)(f), name, "", "Run no checks, and print manifests for the missing Subnamespaces; =all includes retained namespaces")
	command.Flags().Lookup(name).NoOptDefVal = string(claimMissing)
	completeFlag(command, name, string(claimMissing), string(claimAll))
}

// unclaimed holds the namespaces that a Subnamespace in their present parent made or claimed, and that have none now.
type unclaimed struct {
	// missing are those whose Subnamespace may have been lost with the store. retained are those whose Subnamespace was deleted on purpose.
	missing, retained []*tree.Namespace
}

// findUnclaimed sorts out the namespaces with no Subnamespace.
func findUnclaimed(namespaces []*tree.Namespace, subs []v1alpha1.Subnamespace) (found unclaimed) {
	stored, live := sets.New[objects.Key](), sets.New[string]()
	for _, sub := range subs {
		stored.Insert(objects.KeyOf(&sub))
	}
	for _, namespace := range namespaces {
		if namespace.DeletionTimestamp == nil {
			live.Insert(namespace.Name)
		}
	}
	for _, namespace := range namespaces {
		parent := namespace.Labels[v1alpha1.ParentLabel]
		hasMoved := namespace.Annotations[v1alpha1.SubnamespaceOfAnnotation] != parent
		switch {
		case hasMoved, !live.HasAll(namespace.Name, parent), stored.Has(objects.Key{Namespace: parent, Name: namespace.Name}):
		case namespace.Annotations[v1alpha1.RetainedAnnotation] == "true":
			found.retained = append(found.retained, namespace)
		default:
			found.missing = append(found.missing, namespace)
		}
	}
	return found
}

// readUnclaimed reads the Subnamespaces between two lists of the namespaces, and looks only at those that are in both.
// A Subnamespace is stored before its namespace is made, and deleted after that is deleted or marked. So none that comes or goes meanwhile looks lost.
func (c *cluster) readUnclaimed(ctx context.Context) (unclaimed, error) {
	inTrees := metav1.ListOptions{LabelSelector: v1alpha1.ParentLabel}
	before, err := c.kube.CoreV1().Namespaces().List(ctx, inTrees)
	if err != nil {
		return unclaimed{}, err
	}
	subs, err := c.copse.Subnamespaces(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return unclaimed{}, err
	}
	after, err := c.kube.CoreV1().Namespaces().List(ctx, inTrees)
	if err != nil {
		return unclaimed{}, err
	}
	earlier := sets.New[types.UID]()
	for i := range before.Items {
		earlier.Insert(before.Items[i].UID)
	}
	var namespaces []*tree.Namespace
	for i := range after.Items {
		if earlier.Has(after.Items[i].UID) {
			namespaces = append(namespaces, tree.NamespaceOf(&after.Items[i]))
		}
	}
	return findUnclaimed(namespaces, subs.Items), nil
}

func (c *cluster) examineSubnamespaces(ctx context.Context) (string, error) {
	found, err := c.readUnclaimed(ctx)
	switch {
	case err != nil:
		return "", err
	case len(found.missing) > 0:
		problem := fmt.Errorf("these namespaces have no Subnamespace, and are not marked as retained: %s", strings.Join(underParents(found.missing), ", "))
		return "", concern{withCure(problem, "If a namespace was kept on purpose, annotate it %s=true. "+
			"If Copse's etcd has lost data, restore your backup, and then create the Subnamespaces that are still missing: kubectl copse doctor --print-claims | kubectl create -f -", v1alpha1.RetainedAnnotation)}
	case len(found.retained) > 0:
		return "no Subnamespace is missing; these namespaces were retained on purpose: " + conditions.FirstFew(underParents(found.retained)), nil
	}
	return "no Subnamespace is missing", nil
}

func underParents(namespaces []*tree.Namespace) (names []string) {
	for _, namespace := range namespaces {
		names = append(names, namespace.Name+" (in "+namespace.Labels[v1alpha1.ParentLabel]+")")
	}
	return names
}

// print writes the Subnamespaces that claim the namespaces.
func (f *claimsFlag) print(ctx context.Context, s *session, c *cluster, output outputFormat) error {
	if *f != claimMissing && *f != claimAll {
		return withCure(fmt.Errorf("--print-claims cannot be %q", *f), "Use it alone, or with =all.")
	}
	found, err := c.readUnclaimed(ctx)
	if err != nil {
		return fmt.Errorf("finding the namespaces with no Subnamespace: %w", err)
	}
	namespaces := found.missing
	if *f == claimAll {
		namespaces = slices.Concat(found.missing, found.retained)
	}
	claims := []v1alpha1.Subnamespace{}
	for _, namespace := range namespaces {
		claims = append(claims, claimOf(namespace))
	}
	if len(claims) == 0 {
		s.errOut.line("No Subnamespace is missing.")
	} else {
		s.warn("each Subnamespace has the deletionPolicy Retain and no ttl, because its earlier settings are not known")
	}
	return output.print(s.out, map[string]any{"apiVersion": "v1", "kind": "List", "items": claims})
}

// claimOf returns a Subnamespace that changes nothing on its namespace. One with an empty spec would take off the labels and allow-lists that the lost one had set.
func claimOf(namespace *tree.Namespace) v1alpha1.Subnamespace {
	_, asked := tree.Own(namespace)
	return v1alpha1.Subnamespace{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: "Subnamespace"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Labels[v1alpha1.ParentLabel], Name: namespace.Name},
		Spec:       v1alpha1.SubnamespaceSpec{Labels: asked.Labels, Annotations: asked.Annotations, DeletionPolicy: v1alpha1.DeletionPolicyRetain},
	}
}
