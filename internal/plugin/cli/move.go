package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func newSetParent(s *session) *cobra.Command {
	return withMove(s, &cobra.Command{
		Use:   "set-parent NAMESPACE PARENT",
		Short: "Add a namespace to a tree, or move it with its subtree",
		Long: `Add a namespace to a tree, or move it with its subtree, and wait until the move has taken
effect. You need the move right (docs/concepts/trees.md), also in the namespace itself.

The command lists the copies that the subtree gains and loses, and the quotas that start to
apply. It warns of each label, annotation and allow-list that changes, and of each quota that
stops applying. Use --dry-run for a preview.

If a Subnamespace owns the namespace, the command moves the Subnamespace to the new parent, and
its ttl starts again. If you keep that Subnamespace in Git, make the same change there.`,
		Example: `  kubectl copse set-parent shop team-b --dry-run
  kubectl copse set-parent shop team-b`,
		Args:              arguments(2, 2),
		ValidArgsFunction: s.completeArguments(allNamespaceNames, myNamespaceNames),
	})
}

func newSetRoot(s *session) *cobra.Command {
	return withMove(s, &cobra.Command{
		Use:   "set-root NAMESPACE",
		Short: "Make a namespace the root of a tree (for cluster admins)",
		Long: `Make a namespace the root of a tree. Only a cluster admin may do this.

The output is the same as for set-parent. If a Subnamespace owns the namespace, the command
deletes the Subnamespace and keeps the namespace.`,
		Example: `  kubectl copse set-root acme
  kubectl copse set-root team-a --dry-run`,
		Args:              arguments(1, 1),
		ValidArgsFunction: s.completeArguments(allNamespaceNames),
	})
}

// withMove adds the flags and RunE of a move to a command. The arguments are a namespace and, unless it is to be a root, its new parent.
func withMove(s *session, command *cobra.Command) *cobra.Command {
	var (
		output outputFormat
		dry    dryRun
	)
	output.addFlag(command)
	dry.addFlag(command)
	command.RunE = s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
		name, parent, outcome := args[0], "", "is a root"
		if len(args) > 1 {
			parent, outcome = args[1], "is under "+args[1]
		}
		if args[len(args)-1] == "" {
			return withCure(errors.New("a namespace's name is empty"), "To make a root, use kubectl copse set-root NAMESPACE.")
		}
		owner := c.ownerOf(ctx, name)
		move, err := c.copse.NamespaceMoves(name).Create(ctx, &v1alpha1.NamespaceMove{Spec: v1alpha1.NamespaceMoveSpec{Parent: &parent}}, metav1.CreateOptions{DryRun: dry.option()})
		if err != nil {
			return fmt.Errorf("moving %s: %w", name, err)
		}
		if output != forPeople {
			err = output.print(s.out, move)
		} else {
			showMove(s.out, move.Status)
			s.out.line("namespace/%s %s%s", name, outcome, dry.note())
		}
		if owner == nil || owner.Namespace == parent {
			return err
		}
		if owner.Spec.TTL != nil && parent != "" {
			s.warn("the new Subnamespace %s in %s keeps the ttl of %s, and that time starts again now", name, parent, owner.Spec.TTL.Duration)
		}
		if dry {
			return err
		}
		return errors.Join(err, c.moveOwner(ctx, owner, parent))
	})
	return command
}

// ownerOf returns the Subnamespace that owns a namespace, or nil if there is none or the caller cannot read it.
// An unreadable Subnamespace is left where it is, and its own status reports the move.
func (c *cluster) ownerOf(ctx context.Context, name string) *v1alpha1.Subnamespace {
	namespace, err := c.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	parent := namespace.Labels[v1alpha1.ParentLabel]
	if parent == "" || namespace.Annotations[v1alpha1.SubnamespaceOfAnnotation] != parent {
		return nil
	}
	sub, err := c.copse.Subnamespaces(parent).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return sub
}

// successorOf returns a new Subnamespace with the name and the settings of an old one.
func successorOf(old *v1alpha1.Subnamespace) v1alpha1.Subnamespace {
	next := v1alpha1.Subnamespace{Spec: old.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: old.Name, Labels: objects.WithoutOwnership(old.Labels), Annotations: objects.WithoutOwnership(old.Annotations),
	}}
	delete(next.Annotations, v1alpha1.MoveFromAnnotation) // it was about an earlier move
	return next
}

// createSuccessor gives a moved namespace a Subnamespace in its new parent. An earlier move may have left one there.
// If either has a ttl, that one takes the settings of old, or the namespace would lose its end or get another's.
func (c *cluster) createSuccessor(ctx context.Context, old *v1alpha1.Subnamespace, parent string) error {
	subs, next := c.copse.Subnamespaces(parent), successorOf(old)
	_, refusal := subs.Create(ctx, &next, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(refusal) {
		return refusal
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		left, err := subs.Get(ctx, old.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return refusal // it is the claim of the namespace that was refused
		}
		if err != nil || left.Spec.TTL == nil && old.Spec.TTL == nil {
			return err
		}
		left.Spec = old.Spec
		markRenewed(left)
		_, err = subs.Update(ctx, left, metav1.UpdateOptions{})
		return err
	})
}

// moveOwner creates a Subnamespace for the moved namespace in its new parent, and removes the old one, which no longer owns it.
func (c *cluster) moveOwner(ctx context.Context, old *v1alpha1.Subnamespace, parent string) error {
	if parent != "" {
		if err := c.createSuccessor(ctx, old, parent); err != nil {
			ttl := ""
			if old.Spec.TTL != nil {
				ttl = " --ttl " + old.Spec.TTL.Duration.String()
			}
			return withCure(fmt.Errorf("the namespace has moved, but its Subnamespace is still in %s: %w", old.Namespace, err),
				"Run kubectl copse create %s -n %s%s, and then kubectl copse delete %[1]s -n %[4]s.", old.Name, parent, ttl, old.Namespace)
		}
	}
	// Orphaning keeps the namespace even if someone has moved it back meanwhile.
	options := metav1.NewPreconditionDeleteOptions(string(old.UID))
	options.PropagationPolicy = new(metav1.DeletePropagationOrphan)
	if err := c.copse.Subnamespaces(old.Namespace).Delete(ctx, old.Name, *options); err != nil && !apierrors.IsNotFound(err) {
		return withCure(fmt.Errorf("the namespace has moved, but its old Subnamespace is left: %w", err), "Run kubectl copse delete %s -n %s.", old.Name, old.Namespace)
	}
	return nil
}

func showMove(out *terminal, status v1alpha1.NamespaceMoveStatus) {
	rows := [][]styled{heading("CHANGE", "NAMESPACE", "OBJECT", "FROM")}
	add := func(change styled, copies []v1alpha1.MovedCopy) {
		for _, moved := range copies {
			rows = append(rows, []styled{change, plain(moved.Namespace), plain(objectName(moved.Group, moved.Resource, moved.Name)), plain(moved.From)})
		}
	}
	add(red("lost"), status.Lost)
	add(green("gained"), status.Gained)
	if len(rows) > 1 {
		out.table("", rows)
	} else {
		out.line("No copy is gained or lost.")
	}
	for _, quota := range status.Quotas {
		out.line("The quota %s/%s starts to apply.", quota.Namespace, quota.Name)
	}
}
