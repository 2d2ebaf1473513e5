package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const cascadeFlag = "allow-cascading-deletion"

func newCreate(s *session) *cobra.Command {
	var (
		output outputFormat
		dry    dryRun
		sub    v1alpha1.Subnamespace
	)
	command := &cobra.Command{
		Use:   "create NAME -n PARENT",
		Short: "Create a subnamespace, and return when it can be used",
		Example: `  kubectl copse create checkout -n team-a
  kubectl copse create checkout -n team-a --labels env=prod --deletion-policy Retain
  kubectl copse create checkout -n team-a --dry-run -o yaml`,
		Args:              arguments(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			sub.Name = args[0]
			created, err := c.copse.Subnamespaces(c.namespace).Create(ctx, &sub, metav1.CreateOptions{DryRun: dry.option()})
			if err != nil {
				return fmt.Errorf("creating %s in %s: %w", sub.Name, c.namespace, err)
			}
			if output != forPeople {
				return output.print(s.out, created)
			}
			s.out.line("namespace/%s created in %s%s", created.Name, c.namespace, dry.note())
			return nil
		}),
	}
	flags := command.Flags()
	flags.StringToStringVar(&sub.Spec.Labels, "labels", nil, "Labels of the namespace, as key=value,...; the HierarchyConfig must allow each key")
	flags.StringToStringVar(&sub.Spec.Annotations, "annotations", nil, "Annotations of the namespace, likewise")
	flags.StringVar((*string)(&sub.Spec.DeletionPolicy), "deletion-policy", string(v1alpha1.DeletionPolicyDelete), "Delete or Retain the namespace when its Subnamespace is deleted")
	flags.BoolVar(&sub.Spec.AllowCascadingDeletion, cascadeFlag, false, "Let it be deleted while it has children or volume claims")
	completeFlag(command, "deletion-policy", string(v1alpha1.DeletionPolicyDelete), string(v1alpha1.DeletionPolicyRetain))
	output.addFlag(command)
	dry.addFlag(command)
	return command
}
