package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/transfer"
	"copse.dev/copse/pkg/lifecycle"
)

// lifecycleFlags are the flags of every command that waits for controllers.
type lifecycleFlags struct {
	timeout, severeThreshold time.Duration
}

func (f *lifecycleFlags) addFlags(command *cobra.Command, timeout time.Duration) {
	command.Flags().DurationVar(&f.timeout, "timeout", timeout, "How long the whole command may take; 0 is no limit")
	command.Flags().DurationVar(&f.severeThreshold, "severe-threshold", 30*time.Second, "How long an object may report an error before the command stops waiting for it")
}

func (f *lifecycleFlags) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if f.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, f.timeout)
}

func (f *lifecycleFlags) connect(s *session, config *rest.Config) (*transfer.Cluster, error) {
	if f.timeout < 0 || f.severeThreshold <= 0 {
		return nil, errors.New("--timeout must not be negative, and --severe-threshold must be positive, such as 30s")
	}
	return s.connectTransfer(config, f.severeThreshold)
}

// connectTransfer builds a transfer.Cluster that reports progress on the standard error, which leaves the standard output to results.
func (s *session) connectTransfer(config *rest.Config, severeThreshold time.Duration) (*transfer.Cluster, error) {
	return transfer.Connect(config, lifecycle.Options{SevereThreshold: severeThreshold, Progress: s.progress}, s)
}

// Step prints the name of the step that a command is starting.
func (s *session) Step(text string) { s.errOut.line("%s", bold(text)) }

func (s *session) progress(object *unstructured.Unstructured, message string) {
	s.errOut.line("  %s: %s", objects.Name(object), faint(message))
}

func addSavingFlags(command *cobra.Command, options *transfer.Options) {
	command.Flags().BoolVar(&options.WithoutVolumeData, "without-volume-data", false, "Continue even if there are PersistentVolumeClaims. The data in their volumes is not saved")
	command.Flags().BoolVar(&options.WithoutOwnedData, "without-owned-data", false, "Leave out the Secrets and ConfigMaps that a controller owns. It may then generate other passwords")
	command.Flags().BoolVar(&options.SkipUnreadable, "skip-unreadable", false, "Continue even if some types cannot be listed. Their objects are not saved")
}

func addMachineStateFlag(command *cobra.Command, options *transfer.Options) {
	command.Flags().BoolVar(&options.WithoutMachineState, "without-machine-state", false, "Continue even if there are Gardener Workers. The state of their machines is not carried over")
}

func addRestoringFlags(command *cobra.Command, options *transfer.Options) {
	command.Flags().Func("parent", "The `namespace` in the target to put the subtree under, in place of its old parent; \"\" makes it a root", func(parent string) error {
		options.Parent = &parent
		return nil
	})
	command.Flags().BoolVar(&options.IntoExisting, "into-existing", false, "Restore into namespaces that already exist in the target. No object is overwritten")
	command.Flags().BoolVar(&options.SkipQuotaCheck, "skip-quota-check", false, "Do not check beforehand that the subtree fits in the quotas. The quotas are still enforced")
	(*dryRun)(&options.DryRun).addFlag(command)
}
