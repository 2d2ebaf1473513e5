package cli

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// noSubnamespace is the error that --ignore-not-found ignores.
type noSubnamespace struct{ error }

// findSubnamespace finds the Subnamespace of a name, and its parent. If only its namespace is left, terminating, the Subnamespace is nil.
// The current namespace is tried first. If -n gave that, no other parent will do.
func (c *cluster) findSubnamespace(ctx context.Context, name string, isParentGiven bool) (sub *v1alpha1.Subnamespace, parent string, err error) {
	sub, missing := c.copse.Subnamespaces(c.namespace).Get(ctx, name, metav1.GetOptions{})
	if !apierrors.IsNotFound(missing) && !apierrors.IsForbidden(missing) {
		return sub, c.namespace, missing
	}
	mine, err := c.forestToSearch(ctx, name, isParentGiven)
	if err != nil {
		return nil, "", err
	}
	parent, isTerminating := mine.parentOf(name)
	switch {
	case parent != "" && parent != c.namespace && isParentGiven:
		return nil, "", withCure(fmt.Errorf("namespace %s is below %s, but -n names %s as its parent", name, parent, c.namespace), "Leave -n out, or give -n %s.", parent)
	case parent != "":
		sub, missing = c.copse.Subnamespaces(parent).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsForbidden(missing) && !isTerminating {
			return nil, "", withCure(missing, "Deleting %s requires permission to get and delete subnamespaces in its parent. Ask an admin of %s.", name, parent)
		}
		if !apierrors.IsNotFound(missing) && !apierrors.IsForbidden(missing) {
			return sub, parent, missing
		}
	case isParentGiven && apierrors.IsForbidden(missing):
		return nil, "", missing
	}
	switch {
	case isTerminating:
		return nil, parent, nil
	case mine.has(name):
		return nil, "", withCure(noSubnamespace{fmt.Errorf("no Subnamespace owns namespace %s, so it was not deleted", name)}, "To delete it, use kubectl delete namespace.")
	case isParentGiven:
		return nil, "", withCure(noSubnamespace{fmt.Errorf("there is no Subnamespace %s in namespace %s", name, c.namespace)}, notFoundCure)
	}
	sub, err = c.searchSubnamespace(ctx, mine, name)
	if err != nil {
		return nil, "", err
	}
	return sub, sub.Namespace, nil
}

// forestToSearch reads no more of the caller's namespaces than it takes to find a name's parent.
func (c *cluster) forestToSearch(ctx context.Context, name string, isParentGiven bool) (forest, error) {
	own, err := c.selectedForest(ctx, withField(metav1.ObjectNameField, name))
	switch {
	case err != nil, own.has(name):
		return own, err
	case isParentGiven:
		return c.selectedForest(ctx, withField(metav1.ObjectNameField, c.namespace))
	}
	return c.forest(ctx)
}

const notFoundCure = "kubectl copse tree shows your namespaces. To delete a namespace that no Subnamespace owns, use kubectl delete namespace."

// parentOf returns the parent of a namespace that the caller can see, or that one of the caller's reports as terminating.
func (f forest) parentOf(name string) (parent string, isTerminating bool) {
	if f.has(name) {
		return f.members[name].Status.Parent, isReportedBy(f.members[name], name)
	}
	at := slices.IndexFunc(f.names, func(other string) bool { return isReportedBy(f.members[other], name) })
	if at < 0 {
		return "", false
	}
	return f.names[at], true
}

func isReportedBy(reporter v1alpha1.MyNamespace, name string) bool {
	return slices.ContainsFunc(reporter.Status.Terminating, func(t v1alpha1.TerminatingNamespace) bool { return t.Name == name })
}

// searchSubnamespace looks in all the caller's namespaces for a Subnamespace whose own namespace is gone or hidden.
func (c *cluster) searchSubnamespace(ctx context.Context, mine forest, name string) (*v1alpha1.Subnamespace, error) {
	found, err := readEverywhereOr(ctx, mine.names, func(ctx context.Context, namespace string) ([]v1alpha1.Subnamespace, error) {
		list, err := c.copse.Subnamespaces(namespace).List(ctx, withField(metav1.ObjectNameField, name))
		return list.Items, err
	})
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, withCure(noSubnamespace{fmt.Errorf("there is no Subnamespace %s in the namespaces that you may read", name)}, notFoundCure)
	case len(found) == 1:
		return &found[0], nil
	}
	var parents []string
	for _, sub := range found {
		parents = append(parents, sub.Namespace)
	}
	return nil, withCure(fmt.Errorf("there is a Subnamespace %s in each of %s", name, conditions.FirstFew(parents)), "Name the parent with -n.")
}

// standing is how a Subnamespace's namespace stands now.
type standing struct {
	// isOwned is set if the namespace is live and belongs to the Subnamespace.
	isOwned       bool
	isTerminating bool
	// labels are the namespace's, or nil if the caller cannot read them.
	labels map[string]string
}

// isDisowned reports whether a Subnamespace's condition reason says that its namespace is gone, or no longer belongs to it.
func isDisowned(reason string) bool { return reason == "NotOwned" || reason == "NamespaceMissing" }

// standingOf reads the namespace itself if the caller may, because a Subnamespace's status can be behind.
func (c *cluster) standingOf(ctx context.Context, sub *v1alpha1.Subnamespace) (standing, error) {
	namespace, err := c.kube.CoreV1().Namespaces().Get(ctx, sub.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return standing{}, nil
	case apierrors.IsForbidden(err):
		return c.standingByViews(ctx, sub)
	case err != nil:
		return standing{}, err
	}
	isSame := namespace.UID == sub.Status.NamespaceUID || namespace.Annotations[v1alpha1.SubnamespaceOfAnnotation] == sub.Namespace
	belongs := isSame && namespace.Labels[v1alpha1.ParentLabel] == sub.Namespace
	isLive := namespace.DeletionTimestamp == nil
	return standing{isOwned: belongs && isLive, isTerminating: belongs && !isLive, labels: namespace.Labels}, nil
}

func (c *cluster) standingByViews(ctx context.Context, sub *v1alpha1.Subnamespace) (standing, error) {
	parent, err := c.copse.MyNamespaces().Get(ctx, sub.Namespace, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return standing{}, err
	}
	if err == nil && isReportedBy(*parent, sub.Name) {
		return standing{isTerminating: true}, nil
	}
	isOwned := !isDisowned(stateOf(sub.Status.Progress).Reason)
	own, err := c.copse.MyNamespaces().Get(ctx, sub.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return standing{isOwned: isOwned}, nil
	}
	if err != nil {
		return standing{}, err
	}
	return standing{isOwned: isOwned && own.Status.Parent == sub.Namespace, labels: own.Labels}, nil
}
