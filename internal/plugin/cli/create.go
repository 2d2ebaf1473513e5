package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

const (
	cascadeFlag = "allow-cascading-deletion"
	policyFlag  = "deletion-policy"
)

type createOptions struct {
	output  outputFormat
	dry     dryRun
	timeout time.Duration
	// spec holds the flags' values, and flags says which were given.
	spec  v1alpha1.SubnamespaceSpec
	flags *pflag.FlagSet
}

func newCreate(s *session) *cobra.Command {
	var o createOptions
	command := &cobra.Command{
		Use:   "create NAME -n PARENT",
		Short: "Create or renew a subnamespace, and wait until it can be used",
		Long: `Create or renew a subnamespace, and wait until it can be used. A CI job can run the same
command twice, and two jobs can run it at once.

If the Subnamespace already exists, the command applies the flags that you give, and leaves
everything else alone. That requires permission to get and patch the Subnamespace. Each run
with --ttl starts the time again (docs/concepts/expiry.md).

If an earlier namespace of that name is still being deleted, the command waits, and then
creates a new one. If only the Subnamespace is left, the command creates both again with the
same settings. It fails if the namespace has moved or belongs to someone else.`,
		Example: `  kubectl copse create checkout -n team-a
  kubectl copse create pr-123 -n previews --ttl 72h --labels env=preview
  kubectl copse create checkout -n team-a --labels env=prod --deletion-policy Retain
  kubectl copse create checkout -n team-a --dry-run -o yaml`,
		Args:              arguments(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			return o.run(ctx, s, c, args[0])
		}),
	}
	o.flags = command.Flags()
	o.flags.StringToStringVar(&o.spec.Labels, "labels", nil, "Labels for the namespace, as key=value,...; the HierarchyConfig must allow each key")
	o.flags.StringToStringVar(&o.spec.Annotations, "annotations", nil, "Annotations for the namespace, in the same form as --labels")
	o.flags.StringVar((*string)(&o.spec.DeletionPolicy), policyFlag, string(v1alpha1.DeletionPolicyDelete), "Delete or Retain the namespace when its Subnamespace is deleted")
	o.flags.BoolVar(&o.spec.AllowCascadingDeletion, cascadeFlag, false, "Allow the namespace to be deleted while it has children or volume claims")
	o.flags.Func("ttl", "Delete the namespace after this `duration`, such as 72h; requires permission to delete it", o.setTTL)
	o.flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "How long to wait for the namespace; 0 means no limit")
	completeFlag(command, policyFlag, string(v1alpha1.DeletionPolicyDelete), string(v1alpha1.DeletionPolicyRetain))
	o.output.addFlag(command)
	o.dry.addFlag(command)
	return command
}

func (o *createOptions) setTTL(text string) error {
	ttl, isValid := validation.ParseTTL(text)
	if !isValid {
		return errors.New(validation.TTLAdvice)
	}
	o.spec.TTL = &metav1.Duration{Duration: ttl}
	return nil
}

// applyTo sets what the flags give, and leaves the rest.
func (o *createOptions) applyTo(spec *v1alpha1.SubnamespaceSpec) {
	spec.Labels = labels.Merge(spec.Labels, o.spec.Labels)
	spec.Annotations = labels.Merge(spec.Annotations, o.spec.Annotations)
	if o.flags.Changed(policyFlag) {
		spec.DeletionPolicy = o.spec.DeletionPolicy
	}
	if o.flags.Changed(cascadeFlag) {
		spec.AllowCascadingDeletion = o.spec.AllowCascadingDeletion
	}
	if o.spec.TTL != nil {
		spec.TTL = o.spec.TTL
	}
}

func (o *createOptions) run(ctx context.Context, s *session, c *cluster, name string) error {
	e := &ensurer{createOptions: o, s: s, c: c, client: c.copse.Subnamespaces(c.namespace), template: v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	if err := e.ensure(ctx); err != nil {
		return fmt.Errorf("creating %s in %s: %w", name, c.namespace, err)
	}
	if o.spec.TTL != nil && e.result.Status.ExpiresAt == nil {
		return withCure(fmt.Errorf("the server did not keep the ttl, so %s does not expire", name),
			"Older releases of Copse do not support a ttl. Run the command again once every replica of Copse is upgraded.")
	}
	if o.output != forPeople {
		return o.output.print(s.out, e.result)
	}
	until := ""
	if end := e.result.Status.ExpiresAt; end != nil {
		until = ", expires at " + end.UTC().Format(time.RFC3339)
	}
	s.out.line("namespace/%s %s in %s%s%s", e.result.Name, e.outcome, c.namespace, until, o.dry.note())
	return nil
}
