package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/transfer"
)

const notAsked = "does not follow the extension protocol, so no request was made"

// extStep runs one step of the extension protocol on one object. It returns the words to print if the step succeeds.
type extStep func(context.Context, *transfer.Cluster, *unstructured.Unstructured) (outcome string, err error)

func newExt(s *session) *cobra.Command {
	waits := true
	reconcile := newExtStep(s, "reconcile", "Ask an object's controller to reconcile it, and wait for the result", false,
		func(ctx context.Context, c *transfer.Cluster, object *unstructured.Unstructured) (string, error) {
			requested, err := c.Lifecycle.Reconcile(ctx, object)
			if err != nil {
				return "", err
			}
			if waits {
				_, err = c.Lifecycle.Wait(ctx, requested, nil)
			}
			switch isAsked := objects.Operation(requested) == objects.Reconcile; {
			case !isAsked && waits:
				return "is ready; it " + notAsked, err
			case !isAsked:
				return notAsked, err
			case !waits:
				return "is to be reconciled", err
			}
			return "reconciled", err
		})
	reconcile.Flags().BoolVar(&waits, "wait", true, "Wait for the result")

	command := &cobra.Command{
		Use:   "ext",
		Short: "Reconcile, wait for, migrate or delete Gardener-style extension objects",
		Long: `Run one step of Gardener's extension protocol, on one object or on many at once. The steps
reconcile, wait and delete also work on ordinary objects, such as Deployments.

Each object gets its own result. With -o json or -o yaml, the output has "succeeded", "message"
and "codes" for each object, even if some fail. --dry-run lists the selected objects, and checks
that you may patch them.

docs/reference/extensions.md describes the protocol.`,
		Example: `  kubectl copse ext reconcile infrastructure/main -n shop
  kubectl copse ext wait dnsrecords -l app=shop -A -o json`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(reconcile,
		newExtStep(s, "wait", "Wait until an object is ready and its latest request has succeeded", false,
			func(ctx context.Context, c *transfer.Cluster, object *unstructured.Unstructured) (string, error) {
				_, err := c.Lifecycle.Wait(ctx, objects.Ref(object.GroupVersionKind(), object.GetNamespace(), object.GetName()), nil)
				return "is ready", err
			}),
		newExtStep(s, "migrate", "Ask a controller to release an object and keep its external resource, and wait until it has", true,
			func(ctx context.Context, c *transfer.Cluster, object *unstructured.Unstructured) (string, error) {
				switch current, err := c.Get(ctx, object); {
				case apierrors.IsNotFound(err):
					return "is gone", nil
				case err == nil && !objects.IsExtension(current):
					return notAsked, nil
				}
				return "migrated", c.Lifecycle.Migrate(ctx, object)
			}),
		newExtStep(s, "delete", "Confirm the deletion, delete, and wait until the object is gone", true,
			func(ctx context.Context, c *transfer.Cluster, object *unstructured.Unstructured) (string, error) {
				return "is gone", c.Lifecycle.Delete(ctx, object)
			}),
	)
	return command
}

// newExtStep builds a subcommand of ext. If takesAway is set (migrate, delete), it needs a name, -l or --all, and succeeds if nothing matches.
func newExtStep(s *session, name, short string, takesAway bool, step extStep) *cobra.Command {
	var flags lifecycleFlags
	var selection extSelection
	var dry dryRun
	var accepted transfer.Options
	var output outputFormat
	command := &cobra.Command{
		Use:     name + " TYPE[/NAME]",
		Short:   short,
		Example: fmt.Sprintf("  kubectl copse ext %s infrastructure/main -n shop\n  kubectl copse ext %[1]s dnsrecords -l app=shop -n shop", name),
		Args:    arguments(1, 2),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			ref, selector, err := selection.parse(c, strings.Join(args, "/"), takesAway)
			if err != nil {
				return err
			}
			if name == "migrate" {
				if err := transfer.CheckMachineState(ref, accepted); err != nil {
					return err
				}
			}
			connected, err := flags.connect(s, c.config)
			if err != nil {
				return err
			}
			ctx, cancel := flags.limit(ctx)
			defer cancel()
			take := step
			if dry {
				take = c.dryRunStep(name)
			}
			var outcomes outcomes
			run := func(ctx context.Context, object *unstructured.Unstructured) error {
				words, err := take(ctx, connected, object)
				outcomes.add(object, words, err)
				if err == nil && output == forPeople {
					s.out.line("%s %s", objects.Name(object), words)
				}
				return err
			}
			var failure error
			if ref.GetName() != "" {
				failure = run(ctx, ref)
			} else {
				matches := func(object *unstructured.Unstructured) bool { return selector.Matches(labels.Set(object.GetLabels())) }
				results, err := connected.Lifecycle.Each(ctx, ref.GroupVersionKind(), ref.GetNamespace(), matches, run)
				if err != nil {
					return err
				}
				failure = failuresOf(results)
				if len(results) == 0 {
					failure = s.selectedNothing(ref.GetKind(), takesAway)
				}
			}
			if output == forPeople {
				return failure
			}
			return errors.Join(failure, output.print(s.out, extReport{DryRun: bool(dry), Objects: outcomes.sorted()}))
		}),
	}
	flags.addFlags(command, 3*time.Minute)
	if name != "wait" {
		dry.addFlag(command)
	}
	if name == "migrate" {
		addMachineStateFlag(command, &accepted)
	}
	output.addFlag(command)
	command.Flags().StringVarP(&selection.selector, "selector", "l", "", "Select the objects that match this label selector")
	command.Flags().BoolVar(&selection.all, "all", false, "Select every object of the type")
	command.Flags().BoolVarP(&selection.allNamespaces, "all-namespaces", "A", false, "Select in every namespace")
	return command
}

// dryRunStep returns the dry run of a step. The server checks that the object exists and that the caller may write to it, as each step does first.
func (c *cluster) dryRunStep(step string) extStep {
	return func(ctx context.Context, _ *transfer.Cluster, object *unstructured.Unstructured) (string, error) {
		mapper, err := c.ToRESTMapper()
		if err != nil {
			return "", err
		}
		mapping, err := mapper.RESTMapping(object.GroupVersionKind().GroupKind(), object.GroupVersionKind().Version)
		if err == nil {
			_, err = c.dynamic.Resource(mapping.Resource).Namespace(object.GetNamespace()).
				Patch(ctx, object.GetName(), types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		}
		return "is selected for " + step + " (dry run)", err
	}
}
