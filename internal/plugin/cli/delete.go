package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

type deleteOptions struct {
	output             outputFormat
	dry                dryRun
	cascades, isAgreed bool
}

// deletion is the output of kubectl copse delete -o.
type deletion struct {
	// Namespaces are those deleted with the Subnamespace. There are none if it retains its namespace, or no longer owns it.
	Namespaces []contents `json:"namespaces"`
	Deleted    bool       `json:"deleted"`
}

func newDelete(s *session) *cobra.Command {
	var o deleteOptions
	command := &cobra.Command{
		Use:   "delete NAME -n PARENT",
		Short: "Show what would go with a subnamespace, then delete it",
		Example: `  kubectl copse delete checkout -n team-a
  kubectl copse delete checkout -n team-a --dry-run
  kubectl copse delete checkout -n team-a --allow-cascading-deletion --yes`,
		Args:              arguments(1, 1),
		ValidArgsFunction: s.completeArguments(namesOf("subnamespaces")),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			return o.run(ctx, s, c, args[0])
		}),
	}
	command.Flags().BoolVar(&o.cascades, cascadeFlag, false, "Also delete the namespaces below it, and volume claims")
	command.Flags().BoolVarP(&o.isAgreed, "yes", "y", false, "Do not ask")
	o.output.addFlag(command)
	o.dry.addFlag(command)
	return command
}

func (o *deleteOptions) run(ctx context.Context, s *session, c *cluster, name string) error {
	sub, err := c.copse.Subnamespaces(c.namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return withCure(fmt.Errorf("in namespace %s: %w", c.namespace, err),
			"Name the parent with -n. A namespace that no Subnamespace owns is deleted with kubectl delete namespace.")
	} else if err != nil {
		return err
	}
	result := deletion{Namespaces: []contents{}}
	if sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyDelete && !isDisowned(stateOf(sub.Status.Progress).Reason) {
		if result.Namespaces, err = c.contentsBelow(ctx, sub); err != nil {
			return fmt.Errorf("finding what would go: %w", err)
		}
	}
	forEyes := s.out
	if o.output != forPeople {
		forEyes = s.errOut
	}
	showContents(forEyes, sub, result.Namespaces)

	if err := o.check(ctx, c, sub); err != nil {
		return err
	}
	if !o.dry {
		if !o.isAgreed && !s.agrees(ctx, "Delete "+name+"?") {
			return withCure(errors.New("nothing was deleted"), "Answer y, or pass --yes.")
		}
		if err := o.delete(ctx, c, sub, len(result.Namespaces) > 0); err != nil {
			return err
		}
		result.Deleted = true
	}
	if o.output != forPeople {
		return o.output.print(s.out, result)
	}
	s.out.line("subnamespace/%s deleted from %s%s", name, c.namespace, o.dry.note())
	return nil
}

// isDisowned reports whether a Subnamespace's condition reason says that its namespace is gone, or no longer belongs to it.
func isDisowned(reason string) bool { return reason == "NotOwned" || reason == "NamespaceMissing" }

// check dry-runs the delete on the server, before the user is asked to confirm it.
func (o *deleteOptions) check(ctx context.Context, c *cluster, sub *v1alpha1.Subnamespace) error {
	err := c.copse.Subnamespaces(sub.Namespace).Delete(ctx, sub.Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	// The server looks at this field last, so nothing else stands in the way.
	if cause, found := apierrors.StatusCause(err, metav1.CauseTypeFieldValueRequired); found && cause.Field == "spec.allowCascadingDeletion" {
		if o.cascades {
			return nil
		}
		return withCure(err, "--%s does that.", cascadeFlag)
	}
	return err
}

func (o *deleteOptions) delete(ctx context.Context, c *cluster, sub *v1alpha1.Subnamespace, takesNamespace bool) error {
	client := c.copse.Subnamespaces(sub.Namespace)
	allowCascade := func(ctx context.Context, allowed bool) error {
		if !o.cascades || sub.Spec.AllowCascadingDeletion {
			return nil
		}
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"allowCascadingDeletion":%t}}`, sub.UID, allowed)
		_, err := client.Patch(ctx, sub.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	// What was shown rests on the spec, which may have changed while the question was open.
	now, err := client.Get(ctx, sub.Name, metav1.GetOptions{})
	if err == nil && now.Generation != sub.Generation {
		return withCure(fmt.Errorf("the Subnamespace %s has changed, and nothing was deleted", sub.Name), "Run the command again.")
	}
	if err == nil {
		err = allowCascade(ctx, true)
	}
	if err != nil {
		return err
	}
	options := metav1.NewPreconditionDeleteOptions(string(sub.UID))
	if !takesNamespace && sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyDelete {
		options.PropagationPolicy = new(metav1.DeletePropagationOrphan) // the status that called the namespace disowned may be stale
	}
	if err := client.Delete(ctx, sub.Name, *options); err != nil {
		return errors.Join(err, allowCascade(context.WithoutCancel(ctx), false))
	}
	return nil
}

// agrees asks a question, and reports whether the user answers yes. The end of the input counts as no.
func (s *session) agrees(ctx context.Context, question string) bool {
	_, _ = fmt.Fprint(s.errOut, printable(question), " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(s.in).ReadString('\n')
		answers <- answer
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		s.errOut.line("")
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
