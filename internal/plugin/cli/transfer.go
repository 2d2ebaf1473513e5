package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"copse.dev/copse/internal/plugin/transfer"
)

// unsafeInFileName matches the slashes and colons of a cloud's context names, among others.
var unsafeInFileName = regexp.MustCompile(`[^\w.-]+`)

func newTransfer(s *session) *cobra.Command {
	var request transfer.Transfer
	var flags lifecycleFlags
	var output outputFormat
	var toContext, toKubeconfig string
	command := &cobra.Command{
		Use:   "transfer NAMESPACE --to-context CONTEXT",
		Short: "Move a subtree to another cluster",
		Long: `Move a namespace and all the namespaces below it from the current cluster (the source) to
another (the target). The command checks the target, migrates the extension objects, saves a
snapshot, and restores it in the target. It deletes the old subtree only with --delete-source.
With that flag, it refuses to start if you may not list a type whose objects would be lost.

If the command stops for any reason, run it again, and it continues where it stopped.
See docs/admin/transfer.md.

--as applies in both clusters, but --server and --token apply only to the source. The output of
-o json and -o yaml is as for restore, with "snapshot" and "sourceDeleted" added.`,
		Example: "  kubectl copse transfer team-a --to-context paris --parent acme --dry-run\n" +
			"  kubectl copse transfer team-a --to-context paris --parent acme --delete-source",
		Args: arguments(1, 1),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			if toContext == "" {
				return withCure(errors.New("--to-context must name the target"), "kubectl config get-contexts lists those that you have.")
			}
			config, err := s.flagsFor(toContext, toKubeconfig).ToRESTConfig()
			if err != nil {
				return withCure(fmt.Errorf("--to-context: %w", err), "kubectl config get-contexts lists those that you have.")
			}
			if request.Source, err = flags.connect(s, c.config); err != nil {
				return err
			}
			if request.Target, err = flags.connect(s, config); err != nil {
				return err
			}
			request.Top = args[0]
			request.File = cmp.Or(request.File, unsafeInFileName.ReplaceAllString(request.Top+".to-"+toContext, "_")+".snapshot.json")
			ctx, cancel := flags.limit(ctx)
			defer cancel()
			if err := request.Run(ctx); err != nil {
				if request.IsUnderWay {
					s.warn("the transfer is under way, and %s holds what was saved; run the same command again to go on", request.File)
				}
				return err
			}
			if output != forPeople {
				return output.print(s.out, s.transferReport(&request))
			}
			s.showTransfer(&request, toContext)
			return nil
		}),
	}
	command.Flags().StringVar(&toContext, "to-context", "", "The kubeconfig context of the target cluster")
	command.Flags().StringVar(&toKubeconfig, "to-kubeconfig", "", "The kubeconfig file that has the target's context, if that is a different file")
	command.Flags().StringVar(&request.File, "snapshot", "", "The file that keeps the snapshot, Secrets included (default NAMESPACE.to-CONTEXT.snapshot.json)")
	command.Flags().BoolVar(&request.DeleteSource, "delete-source", false, "Delete the subtree from the source cluster once the target is verified")
	command.Flags().BoolVar(&request.Wait, "wait", true, "Wait for every object that was ready in the source cluster. If false, wait only for extension objects")
	addSavingFlags(command, &request.Options)
	addRestoringFlags(command, &request.Options)
	addMachineStateFlag(command, &request.Options)
	output.addFlag(command)
	flags.addFlags(command, 30*time.Minute)
	return command
}

// flagsFor returns kubectl's flags for a second cluster. --as applies there too, so that the caller never acts with more rights
// than they asked for; --server, --token and the like do not, so that no credential goes to the wrong cluster.
func (s *session) flagsFor(contextName, kubeconfig string) *genericclioptions.ConfigFlags {
	flags := genericclioptions.NewConfigFlags(true).WithWrapConfigFn(s.tune)
	flags.Context, flags.KubeConfig = &contextName, new(cmp.Or(kubeconfig, *s.flags.KubeConfig))
	flags.Impersonate, flags.ImpersonateUID = s.flags.Impersonate, s.flags.ImpersonateUID
	flags.ImpersonateGroup, flags.ImpersonateUserExtra = s.flags.ImpersonateGroup, s.flags.ImpersonateUserExtra
	flags.Timeout = s.flags.Timeout
	return flags
}

const holdsSecrets = "%s holds the subtree's Secrets and is not encrypted; delete it when you no longer need it."

func (s *session) transferReport(transfer *transfer.Transfer) transferReport {
	report := transferReport{restoreReport: newRestoreReport(transfer.Saved, transfer.Changes, transfer.DryRun)}
	if !transfer.DryRun {
		report.Snapshot, report.SourceDeleted = transfer.File, transfer.Saved.RemovingSource
		s.warn(holdsSecrets, transfer.File)
	}
	return report
}

func (s *session) showTransfer(transfer *transfer.Transfer, target string) {
	if transfer.DryRun {
		listSnapshot(s.out, transfer.Saved)
		s.out.line("Transferred %s to %s (dry run)", summarizeSnapshot(transfer.Saved), target)
		showChanges(s.out, transfer.Saved, transfer.Changes)
		return
	}
	s.out.line("Transferred %s to %s", summarizeSnapshot(transfer.Saved), target)
	showChanges(s.out, transfer.Saved, transfer.Changes)
	if transfer.DeleteSource {
		s.out.line("The source's namespaces are being deleted.")
	} else if !transfer.Saved.RemovingSource {
		s.out.line("The source cluster still has the subtree, with its extension objects migrated and its workloads running. To delete it, run this again with --delete-source.")
	}
	s.out.line(holdsSecrets, transfer.File)
}
