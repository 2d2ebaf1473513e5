package membership

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// reportedSurvivors bounds the reads of one delete. kube-apiserver would cut further warnings short in any case.
const reportedSurvivors = 10

// describeSurvivors gives a warning for each namespace that a delete retains, and says who will still have access there.
func (r *reader) describeSurvivors(d decision) (warnings []string, err error) {
	reported := d.survivors[:min(len(d.survivors), reportedSurvivors)]
	for _, name := range reported {
		bindings, err := r.Host.RbacV1().RoleBindings(name).List(r.ctx, metav1.ListOptions{})
		if err != nil {
			return warnings, readError(err, "listing the RoleBindings in "+name)
		}
		var kept, withdrawn []string
		for _, binding := range bindings.Items {
			if slices.Contains(d.deleted, binding.Labels[v1alpha1.InheritedFromLabel]) {
				withdrawn = append(withdrawn, describeBinding(binding))
			} else {
				kept = append(kept, describeBinding(binding))
			}
		}
		warnings = append(warnings, fmt.Sprintf("namespace %s is retained, cut off from its tree until it is moved; the RoleBindings that still give access there: %s", name, listOrNone(kept)))
		if len(withdrawn) > 0 {
			warnings = append(warnings, fmt.Sprintf("namespace %s loses the RoleBindings of the deleted namespaces: %s", name, listOrNone(withdrawn)))
		}
	}
	if rest := d.survivors[len(reported):]; len(rest) > 0 {
		warnings = append(warnings, "these namespaces are retained too, with their own RoleBindings: "+conditions.FirstFew(rest))
	}
	return warnings, nil
}

func describeBinding(binding rbacv1.RoleBinding) string {
	var subjects []string
	for _, subject := range binding.Subjects {
		subjects = append(subjects, fmt.Sprintf("%s %q", subject.Kind, subject.Name))
	}
	return fmt.Sprintf("%q (%s %q for %s)", binding.Name, binding.RoleRef.Kind, binding.RoleRef.Name, listOrNone(subjects))
}

func listOrNone(items []string) string {
	if len(items) == 0 {
		return "none"
	}
	return conditions.FirstFew(items)
}

// recordDeletedAncestors notes, on a namespace that outlives its Subnamespace, which ancestors are being deleted.
// The parent's deletion cannot finish before the Subnamespace is gone, so the leader always finds the note in time.
// Without it, a parent that is gone would look like one that a restore has yet to bring, and its access would stay.
func (r *reader) recordDeletedAncestors(sub *v1alpha1.Subnamespace, dryRun []string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		r := r.again(false)
		parent, err := r.namespace(sub.Namespace)
		if err != nil || parent == nil || parent.DeletionTimestamp == nil {
			return err
		}
		kept, err := r.namespace(sub.Name)
		if err != nil || !owns(r.rules, sub, kept) {
			return err
		}
		position, err := r.decider().locate(kept)
		if err != nil {
			return err
		}
		deleted := sets.New(position.DeletedAncestors()...).Delete(kept.Name)
		// An ancestor that took the parent with it may be gone already. The depth labels still name it.
		for _, name := range position.LabelledPath() {
			ancestor, err := r.namespace(name)
			if err != nil {
				return err
			}
			if ancestor == nil {
				deleted.Insert(name)
			}
		}
		noted := *kept
		noted.Annotations = labels.Merge(kept.Annotations, labels.Set{tree.DeletedAncestorsAnnotation: strings.Join(sets.List(deleted), ",")})
		_, err = client.WriteNamespaceKeys(r.ctx, r.Host.CoreV1().Namespaces(), kept, &noted, dryRun)
		return err
	})
}
